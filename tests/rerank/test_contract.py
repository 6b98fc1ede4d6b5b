"""The contract of every built-in method. Methods are discovered from their modules."""

import re

import numpy as np
import pytest
from omegaconf import OmegaConf
from support import ROOT, assert_valid_lists, compute_reference_map, make_blobs

from ctxexp import chain, rank, rerank
from ctxexp.cli import HELP
from ctxexp.errors import InputError
from ctxexp.parameters import Range, WithinDepth, find_markers, get_parameters
from ctxexp.pipeline import reordering

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*is capped", "ignore:Queries influenced", "ignore:.* the lists", "error::RuntimeWarning"
)


@pytest.fixture(params=rerank.NAMES)
def method(request):
    return getattr(rerank, request.param)


def test_method_is_deterministic_and_does_not_modify_input(method, monkeypatch):
    vectors, labels = make_blobs((60, 50, 40, 90, 70), spread=1.3)
    lists = rank(vectors, depth=150)
    originals = vectors.copy(), lists.copy()
    results = []
    for thread_count in "13":
        monkeypatch.setenv("CTXEXP_THREADS", thread_count)
        results.append(method(lists, features=vectors))
    assert_valid_lists(results[0], lists.shape)
    assert (results[0] == results[1]).all()
    assert (vectors == originals[0]).all() and (lists == originals[1]).all()
    # A method can lower MAP, but not as far as a random order would.
    assert compute_reference_map(results[0], labels) > 0.85 * compute_reference_map(lists, labels)
    assert not np.shares_memory(results[0], lists)


@pytest.mark.parametrize("query_count", [0, 20])
def test_method_returns_sorted_finite_scores(method, query_count):
    vectors = make_blobs(spread=1.3)[0]
    arrays = {"features": vectors[query_count:], "queries": vectors[:query_count] if query_count else None}
    scores, lists = method(**arrays, depth=100, return_scores=True)
    assert np.array_equal(lists, method(**arrays, depth=100))
    assert scores.shape == lists.shape and scores.dtype == np.float32 and np.isfinite(scores).all()
    is_isolated = ~scores.any(axis=1) & (method.name == "rfe")  # an outlier has no affinity with any item
    assert (np.diff(scores, axis=1) <= 0).all() and is_isolated.sum() <= 2
    assert (scores[:, 0] > scores[:, -1])[~is_isolated].all()


def test_method_documents_parameters_and_scores(method):
    assert method.memory
    docstring = method.function.__doc__
    assert "Scores:" in docstring
    assert all(f"{name}:" in docstring for name in get_parameters(method.function))


def test_renumbering_changes_only_ties(method, monkeypatch):
    vectors = np.random.default_rng(0).permutation(make_blobs((60, 50, 40, 90, 70), spread=1.3)[0])
    calls = [{"features": vectors}, {"features": vectors[:280], "queries": vectors[280:]}]
    if method.needs != "vectors":
        calls.append({"lists": rank(vectors, depth=150)})
    if method.fuses:
        calls.append({"features": [vectors, vectors[:, :-2]]})
    expected = [method(**arguments, depth=150) for arguments in calls]
    has_many_ties = method.name in ("recknngraph", "rfe")
    monkeypatch.setattr(reordering, "MIN_ITEM_COUNT", 0)
    for arguments, expected_lists in zip(calls, expected, strict=True):
        actual = method(**arguments, depth=150)
        assert (actual[:, :10] == expected_lists[:, :10]).mean() > (0.75 if has_many_ties else 0.98)


def generate_degenerate_inputs():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(70, 12))
    yield points[:4], 4
    yield points, 3
    yield points, 70
    yield np.ones((40, 5)), 30
    yield np.repeat(points[:3], 25, axis=0), 20
    yield np.vstack([np.zeros(50), rng.normal(size=(60, 50))]), 30  # the origin is a hub


def test_method_returns_valid_lists_for_degenerate_input(method):
    for vectors, depth in generate_degenerate_inputs():
        assert_valid_lists(method(features=vectors, depth=depth), (len(vectors), depth))
        if method.fuses:
            assert_valid_lists(method(features=[vectors, vectors[::-1]], depth=depth), (len(vectors), depth))


def test_method_enforces_declared_inputs(method):
    lists = rank(make_blobs()[0], depth=60)
    for input_lists, is_valid, message in (
        (lists, method.needs != "vectors", "needs vectors"),
        ([lists] * 2, method.fuses, "one input"),
    ):
        if is_valid:
            assert_valid_lists(method(input_lists), lists.shape)
        else:
            with pytest.raises(InputError, match=message):
                method(input_lists)


def test_method_lists_gallery_items_for_separate_queries(method):
    vectors = make_blobs()[0]
    gallery, queries = vectors[:160], vectors[160:]
    lists = method(features=gallery, queries=queries, depth=170)
    assert lists.shape == (20, 160) and (np.sort(lists, axis=1) == np.arange(160)).all()
    if method.independent:
        assert (method(features=gallery, queries=queries[7], depth=170) == lists[7]).all()


def test_method_rejects_invalid_parameters(method):
    with pytest.raises(InputError, match=r"unknown key 'rerank\.nonsense'"):
        method.configure({"nonsense": 1}, 100)
    for name, parameter in get_parameters(method.function).items():
        out_of_range = [int(limits.low) - 1 for limits in find_markers(parameter.annotation, Range)]
        for value in [
            "text",
            *out_of_range,
            *([101] if find_markers(parameter.annotation, WithinDepth) else []),
        ]:
            with pytest.raises(InputError, match=f"rerank.{name}"):
                method.configure({name: value}, 100)


def test_method_appears_in_config_help_and_docs(method):
    config = OmegaConf.to_container(OmegaConf.load(ROOT / f"configs/rerank/{method.name}.yaml"))
    defaults = {
        name: None if find_markers(parameter.annotation, WithinDepth) else parameter.default
        for name, parameter in get_parameters(method.function).items()
    }
    assert config == {"method": f"ctxexp.rerank.{method.name}", **defaults}
    assert re.search(rf"\b{method.name}\b", HELP)
    row = next(
        line
        for line in (ROOT / "docs/methods.md").read_text().splitlines()
        if line.startswith(f"| `{method.name}`")
    )
    assert all(f"`{name}" in row for name in defaults)


def test_chain_passes_lists_and_new_vectors():
    vectors = make_blobs()[0]
    expanded = rerank.aqe(features=vectors, k=5, depth=90)
    assert (
        chain((rerank.aqe, {"k": 5}), (rerank.cprr, {"k": 9}), features=vectors, depth=90)
        == rerank.cprr(expanded, k=9)
    ).all()
    twice = chain((rerank.aqe, {"k": 5}), (rerank.aqe, {"k": 5}), features=vectors, depth=90)
    assert (twice != rerank.aqe(expanded, features=vectors, k=5)).any()
