"""CSV, neighbors and TREC files."""

import csv
import json
import os
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pytest
from pytest import approx
from support import make_blobs

from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.protocols import build_scorer
from ctxexp.experiment.neighbors_csv import write_neighbors
from ctxexp.experiment.trec import encode_name, write_trec
from ctxexp.io.csv_writer import unescape_cell, write_csv
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.stages import Stage
from ctxexp.space import VectorSpace

SPECIAL_NAMES = [
    "a b",
    "a%20b",
    "a,b",
    'say "x"',
    "café",
    "=1+1",
    "+1",
    "-1",
    "@x",
    " =x",
    "'=x",
    "a\nb",
    "a\rb",
]
SPECIAL_NAMES += ["\tx", "%s", "#1", "a\u00a0b"]

RANX = """
import json, sys
from ranx import Qrels, Run, evaluate
for directory in sys.argv[2:]:
    files = Qrels.from_file(f"{directory}/qrels.trec"), Run.from_file(f"{directory}/run.trec")
    print(json.dumps(evaluate(*files, sys.argv[1].split(), make_comparable=True)))
"""


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def make_tied_scores(lists):
    """Return scores that fall from positive through zero to negative, in runs of equal values."""
    return np.tile(2 - np.arange(lists.shape[1], dtype=np.float32) // 5, (len(lists), 1))


def make_collection(query_count):
    """Names, points, labels and full lists of the gallery."""
    points, labels = make_blobs((40, 25, 10, 4, 1), spread=2)
    names = SPECIAL_NAMES + [f"item {i}" for i in range(len(SPECIAL_NAMES), len(points))]
    distances = np.linalg.norm(points[-query_count:, None] - points[: len(points) - query_count], axis=2)
    return names, points, labels.astype(str), distances.argsort(axis=1).astype(np.int32)


def test_csv_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    write_csv(
        tmp_path / "t.csv", ["=name", "a", "b", "c"], ([x, -1, np.float32(-0.5), None] for x in SPECIAL_NAMES)
    )
    header, *rows = read_csv_rows(tmp_path / "t.csv")
    assert header[0] == "'=name"
    assert [unescape_cell(row[0]) for row in rows] == SPECIAL_NAMES
    assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in rows)
    assert all(row[1:] == ["-1", "-0.5", ""] for row in rows)


def test_a_failed_write_leaves_no_file(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "t.csv", ["a"], ([1 / x] for x in (1, 0)))
    assert not list(tmp_path.iterdir())


def test_undecodable_file_names_are_written(tmp_path):
    name = b"caf\xe9".decode(errors="surrogateescape")
    write_csv(tmp_path / "t.csv", ["name"], [[name]])
    assert read_csv_rows(tmp_path / "t.csv")[1] == ["caf\\udce9"]
    assert encode_name(name) == "caf%E9"


@pytest.mark.parametrize(("query_count", "depth"), [(0, 25), (35, 25), (0, 3)])
def test_neighbors_csv_has_names_ranks_distances_and_scores(tmp_path, query_count, depth):
    names, points, _, lists = make_collection(query_count)
    baseline, final = lists[:, :depth], np.random.default_rng(0).permuted(lists, axis=1)[:, :depth]
    source = PipelineInput.from_stacked(VectorSpace(points), query_count, "", "")
    scores = -np.sort(np.random.default_rng(1).random(final[:, :20].shape, np.float32))
    write_neighbors(tmp_path / "n.csv", names, final, scores, Stage("baseline", "", baseline, None, source))
    header, *rows = read_csv_rows(tmp_path / "n.csv")
    assert header == ["query", "rank", "neighbor", "baseline_rank", "distance", "score"]
    for row, ((q, r), j) in zip(rows, np.ndenumerate(final[:, :20]), strict=True):
        item, baseline_ids = len(names) - len(final) + q, baseline[q].tolist()
        assert [unescape_cell(row[0]), int(row[1]), unescape_cell(row[2])] == [names[item], r + 1, names[j]]
        assert row[3] == (str(baseline_ids.index(j) + 1) if j in baseline_ids else "")
        assert float(row[4]) == approx(np.linalg.norm(points[item] - points[j]), rel=1e-5)
        assert float(row[5]) == approx(scores[q, r], rel=1e-5)


@pytest.mark.parametrize("query_count", [0, 20])
def test_trec_keeps_names_and_order(tmp_path, query_count):
    names, _, _, lists = make_collection(query_count)
    scores = make_tied_scores(lists)
    write_trec(tmp_path, names, lists, scores, None)
    lines = [line.split() for line in (tmp_path / "run.trec").read_text("utf-8").splitlines()]
    assert [unquote(line[2]) for line in lines] == [names[j] for j in lists.ravel()]
    assert [unquote(line[0]) for line in lines[:: lists.shape[1]]] == names[-query_count:]
    written = np.reshape([np.float32(line[4]) for line in lines], lists.shape)
    assert (np.diff(written) < 0).all() and written == approx(scores, abs=1e-4)
    assert not (tmp_path / "qrels.trec").exists()


def test_ranx_gives_the_same_measures_from_the_export(tmp_path):
    common = {"P@5": "precision@5", "MAP": "map", "nDCG@10": "ndcg@10"}
    cases = {
        "udlf": (0, 45, common),
        "metric": (0, 45, common | {"Recall@2": "hit_rate@2", "R-precision": "r-precision", "MRR": "mrr"}),
        "reid": (20, 15, common | {"CMC@1": "hit_rate@1", "Recall@8": "recall@8", "MRR": "mrr"}),
        "revisited": (20, 30, {"MAP": "map", "nDCG@10": "ndcg@10", "MRR": "mrr"}),
        "auto": (20, 30, common | {"MRR": "mrr"}),  # numeric grades
    }
    rng, actual = np.random.default_rng(0), {}
    grades = [dict(zip(("easy", "hard", "junk"), rng.permutation(60)[:15].reshape(3, 5), strict=True))] * 20
    for name, (query_count, depth, _) in cases.items():
        names, _, labels, lists = make_collection(query_count)
        settings = {"name": name, "precision": 5} | {
            "reid": {"recall": 8},
            "revisited": {"ap": "plain"},
            "auto": {"ap": "plain"},
        }.get(name, {})
        truth = GroundTruth(labels, rng.integers(3, size=len(names)).astype(str), grades)
        if name == "auto":
            qrels = [{"easy": rng.permutation(60)[:12], "gains": rng.integers(1, 4, 12)} for _ in range(20)]
            truth = GroundTruth(judgements=qrels)
        scorer = build_scorer(settings, truth, len(names), query_count, depth)
        write_trec(tmp_path / name, names, lists[:, :depth], make_tied_scores(lists[:, :depth]), scorer)
        actual[name] = scorer(lists[:, :depth]).values

    metric_names = " ".join({key for *_, measures in cases.values() for key in measures.values()})
    # Compiling ranx would take longer than all the other tests.
    env = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONUTF8": "1", "IR_DATASETS_HOME": str(tmp_path)}
    command = [sys.executable, "-c", RANX, metric_names, *cases]
    output = subprocess.run(command, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE).stdout
    for (name, (*_, measures)), line in zip(cases.items(), output.splitlines(), strict=True):
        expected = json.loads(line)
        for measure, key in measures.items():
            assert actual[name][measure] == approx(100 * expected[key]), (name, measure)
