"""`ctxexp udlf` against outputs of the UDLF binary that recording.py has stored. It needs no binary."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import assert_valid_lists
from udlf.agreement import describe_miss, get_tolerance
from udlf.recording import CASES, RECORDING_PATH, compute_checksum, write_case

from ctxexp.cli.udlf import main
from ctxexp.rerank import corgraph


@pytest.fixture(scope="module")
def recording():
    with np.load(RECORDING_PATH) as archive:
        return dict(archive)


DOCUMENTED_DIFFERENCE = "CORGRAPH-fusion-MATRIX"
EXPECTED_FAILURE = pytest.mark.xfail(
    reason="with distances, ctxexp weights by the nearest items, and UDLF by the first ids",
    raises=AssertionError,
    strict=True,
)


@pytest.mark.parametrize(
    "case_name",
    [pytest.param(name, marks=[EXPECTED_FAILURE] * (name == DOCUMENTED_DIFFERENCE)) for name in CASES],
)
def test_method_matches_recorded_output(recording, tmp_path, monkeypatch, case_name):
    name, is_fused, input_format = CASES[case_name]
    write_case(tmp_path, recording["views"], name, is_fused, input_format)
    monkeypatch.chdir(tmp_path)
    assert main(["config.ini"]) == 0

    lists, labels = np.loadtxt("output.txt", np.int32), recording["labels"]
    assert_valid_lists(lists, (len(labels), len(labels) if name in ("CONTEXTRR", "RLSIM") else 100))
    tolerance = get_tolerance(name, is_fused)
    expected_top, expected_map = recording[f"{case_name}/top"], recording[f"{case_name}/map"]
    assert not describe_miss(lists, labels, expected_top, expected_map, tolerance)
    if not tolerance.max_map_difference:
        assert compute_checksum(lists) == recording[f"{case_name}/checksum"]


def test_corgraph_udlf_fusion_matches_recorded_output_on_distances(recording):
    distances = [cdist(points, points).round(5) for points in recording["views"]]
    lists = corgraph(distances=distances, depth=100, k=25, fusion="udlf")
    expected = recording[f"{DOCUMENTED_DIFFERENCE}/top"], recording[f"{DOCUMENTED_DIFFERENCE}/map"]
    assert not describe_miss(lists, recording["labels"], *expected, get_tolerance("CORGRAPH", True))
