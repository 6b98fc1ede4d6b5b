from itertools import combinations
from typing import get_args

import numpy as np
import pytest
from formulas import assert_similar_lists, make_noisy_lists, make_rank_matrix, run_on_lists, sort_descending
from reference_implementations import assert_valid_scores, run_with_scores
from support import assert_valid_lists, compute_reference_map, load_udlf_reference, needs_shared

from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank import rlsim
from ctxexp.rerank.common import distances
from ctxexp.rerank.methods.rlsim import Measure
from ctxexp.space import Ranking, VectorSpace

f32 = np.float32


def compute_reference_similarity(a, b, k, measure):
    """Return `measure` at depth `k`. `a` and `b` are the ranks of all items in two lists."""
    d = np.arange(1, k + 1)
    overlaps = (np.maximum(a, b) <= d[:, None]).sum(axis=1)
    if not overlaps[-1]:
        return 0
    union = np.flatnonzero(np.minimum(a, b) <= k)
    x, y = np.array(list(combinations(union, 2))).T
    discordant, min_ranks = (a[x] - a[y]) * (b[x] - b[y]) < 0, np.min([a[x], a[y], b[x], b[y]], axis=0)
    weights = 0.8 ** (min_ranks - 1) * np.minimum(2, (abs(a[x] - a[y]) + abs(b[x] - b[y])) / k)
    return {
        "intersection": overlaps.sum() / d.sum(),
        "rbo": 0.1 * (0.9 ** (d - 1) * overlaps / d).sum(),
        "jaccard": overlaps[-1] / (2 * k - overlaps[-1]),
        "jaccard_k": (overlaps / (2 * d - overlaps)).mean(),
        "kendall_tau": 1 / (1 + discordant.sum() / (k * (k - 1))),
        "kendall_tau_w": 1 / (1 + weights[discordant].sum() / (2 * k * (k - 1))),
        "spearman": 1 / (1 + abs(a - b)[union].sum() / (2 * k * len(a))),
        "goodman": 1 - discordant.mean(),
    }[measure]


def compute_reference_result(inputs, k, candidates, iterations, measure):
    lists, (item_count, depth) = inputs[0], inputs[0].shape
    all_ids = np.tile(np.arange(item_count), (item_count, 1))
    matrix = f32(make_rank_matrix(lists, depth + 1) - 1)
    if len(inputs) > 1:
        matrix = f32(
            np.prod([make_rank_matrix(input_lists, depth + 1) for input_lists in inputs], axis=0)
            ** (1 / len(inputs))
        )
        lists = sort_descending(all_ids, -matrix)
    for current_k in range(k, k + iterations):
        ranks, updated = make_rank_matrix(lists, depth + 1), matrix + 2
        for q in range(item_count):
            for j in lists[q, 1 : candidates + 1]:
                s = f32(compute_reference_similarity(ranks[q], ranks[j], current_k, measure))
                updated[q, j] = 1 / (1 + s) if s else matrix[q, j] + 1
        matrix = np.minimum(updated, updated.T) * (1 - np.eye(item_count, dtype=f32))
        lists = sort_descending(np.argsort(ranks, axis=1, kind="stable"), -matrix)[:, :depth]
    return lists, -np.take_along_axis(matrix, lists, axis=1)


@pytest.mark.parametrize("measure", get_args(Measure))
@pytest.mark.parametrize(("input_count", "depth"), [(1, 90), (1, 25), (3, 90)])
def test_rlsim_matches_dense_reference(measure, input_count, depth):
    inputs, parameters = (
        make_noisy_lists(input_count, depth),
        {"k": 5, "candidates": 12, "iterations": 2, "measure": measure},
    )
    result = run_with_scores(rlsim, [Ranking.of(lists) for lists in inputs], **parameters)
    expected_lists, expected_scores = compute_reference_result(inputs, **parameters)
    assert_valid_lists(result.lists, (90, depth))
    assert_similar_lists(result.lists, expected_lists)
    assert_valid_scores(result)
    np.testing.assert_allclose(result.scores, expected_scores, rtol=1e-5)


@pytest.mark.parametrize("measure", ["intersection", "spearman"])
@pytest.mark.parametrize("input_count", [1, 2])
def test_rlsim_sparse_matches_dense_storage(measure, input_count, monkeypatch):
    inputs = make_noisy_lists(input_count, 30)
    expected = run_on_lists(rlsim, inputs, k=6, candidates=20, measure=measure)
    monkeypatch.setattr(distances, "MAX_DENSE_RATIO", 1)
    assert_similar_lists(run_on_lists(rlsim, inputs, k=6, candidates=20, measure=measure), expected)


def test_rlsim_caps_candidates_at_depth():
    inputs = make_noisy_lists(1, 90)
    assert (run_on_lists(rlsim, inputs, candidates=90) == run_on_lists(rlsim, inputs, candidates=89)).all()


@pytest.mark.parametrize("measure", get_args(Measure))
@pytest.mark.parametrize(
    ("item_count", "depth", "input_count"), [(2, 2, 1), (3, 2, 2), (40, 40, 2), (40, 4, 1), (40, 4, 2)]
)
def test_rlsim_accepts_identical_items(measure, item_count, depth, input_count):
    space = VectorSpace(np.ones((item_count, 3), f32))
    inputs = [Ranking(search_neighbors(space, depth), space)] * input_count
    assert_valid_lists(
        rlsim.configure({"measure": measure}, depth, input_count).run(inputs).lists, (item_count, depth)
    )


@needs_shared
@pytest.mark.parametrize("name", ["rlsim", "rlsim_fusion"])
def test_rlsim_matches_udlf_reference(name):
    cases, arrays, expected_top_ids = load_udlf_reference()
    lists = run_on_lists(rlsim, [arrays[key].astype(np.int32) for key in cases[name]["inputs"]])
    assert abs(compute_reference_map(lists, arrays["labels"]) - cases[name]["map"]) < 0.1
    if name == "rlsim":  # UDLF's fusion breaks the ties of its initial lists in arbitrary order
        assert (lists[:, :40] == expected_top_ids[name]).all()
