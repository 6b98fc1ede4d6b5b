"""Properties that hold for any size and parameters."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_valid_lists

from ctxexp import cli, rank, rerank
from ctxexp.errors import InputError
from ctxexp.parameters import Range, find_markers, get_parameters

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@st.composite
def draw_vectors(draw, min_item_count=2):
    """Draw vectors with few or many distinct values, so that ties and duplicates occur."""
    shape = draw(st.integers(min_item_count, 90)), draw(st.integers(1, 12))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return rng.integers(1, 1 + draw(st.sampled_from([1, 2, 10_000])), shape).astype(np.float32)


def build_strategy(annotation):
    """Return a strategy for the valid values of a parameter's annotation."""
    if get_origin(annotation) is Literal:
        return st.sampled_from(get_args(annotation))
    if annotation is bool:
        return st.booleans()
    if get_origin(annotation) is not Annotated:
        return build_strategy(get_args(annotation)[0])
    limits = find_markers(annotation, Range)
    low, high = max(limit.low for limit in limits), min(limit.high for limit in limits)
    if get_args(annotation)[0] is int:
        return st.integers(int(low), int(min(high, low + 9)))
    values = st.integers(0, 20).map(lambda step: low + (min(high, low + 5) - low) * step / 20)
    return values.filter(lambda value: all(value in limit for limit in limits))


@pytest.mark.parametrize("name", rerank.NAMES)
@settings(max_examples=25)
@given(vectors=draw_vectors(), data=st.data())
def test_method_returns_valid_lists_or_rejects_its_parameters(name, vectors, data):
    method = getattr(rerank, name)
    strategies = {
        key: build_strategy(value.annotation) for key, value in get_parameters(method.function).items()
    }
    parameters = data.draw(st.fixed_dictionaries({}, optional=strategies))
    depth = data.draw(st.integers(min(len(vectors), 12), len(vectors)))
    features = [vectors, vectors[::-1]] if method.fuses and data.draw(st.booleans()) else vectors
    try:
        scores, lists = method(features=features, depth=depth, return_scores=True, **parameters)
    except InputError as error:
        assert any(key in str(error) for key in strategies)
    else:
        assert_valid_lists(lists, (len(vectors), depth))
        assert np.isfinite(scores).all() and (np.diff(scores) <= 0).all()


@settings(max_examples=12)
@given(
    vectors=draw_vectors(min_item_count=30),
    name=st.sampled_from(["cprr", "lhrr", "rfe", "bfstree", "recknngraph", "rkgraph"]),
    k=st.integers(2, 12),
    depth=st.integers(12, 30),
)
def test_front_ends_agree(vectors, name, k, depth):
    method, lists = getattr(rerank, name), rank(vectors, depth=depth)
    expected, prefix = method(lists, k=k), f"PARAM_{method.udlf.name}"
    assert (method(features=vectors, depth=depth, k=k) == expected).all()
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        np.save(directory / "x.npy", vectors)
        overrides = [f"rerank={name}", f"rerank.k={k}", f"ranking.depth={depth}", f"out={directory / 'run'}"]
        assert cli.main(["dataset=embeddings", f"dataset.path={directory / 'x.npy'}", *overrides]) == 0
        assert (np.load(directory / "run/rankings.npy") == expected).all()

        np.savetxt(directory / "lists.txt", lists, "%d")
        np.savetxt(directory / "names.txt", np.arange(len(lists)), "item%d")
        config = {
            "UDL_METHOD": method.udlf.name,
            "SIZE_DATASET": len(lists),
            "INPUT_FILE_FORMAT": "RK",
            "INPUT_FILE": directory / "lists.txt",
            "INPUT_FILE_LIST": directory / "names.txt",
            "OUTPUT_FILE_PATH": directory / "output",
            "OUTPUT_LOG_FILE_PATH": directory / "log.txt",
            "EFFECTIVENESS_EVAL": "FALSE",
            f"{prefix}_K": k,
            f"{prefix}_L": depth,
        }
        (directory / "config.ini").write_text("".join(f"{key} = {value}\n" for key, value in config.items()))
        assert cli.main(["udlf", str(directory / "config.ini")]) == 0
        assert (np.loadtxt(directory / "output.txt", np.int32) == expected).all()
