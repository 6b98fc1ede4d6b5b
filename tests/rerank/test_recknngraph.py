import numpy as np
import pytest
from formulas import (
    assert_matches_udlf,
    assert_similar_lists,
    assert_similar_results,
    make_noisy_lists,
    make_rank_matrix,
    make_top_k_matrix,
    run_method,
    run_on_lists,
    sort_all_items,
)
from support import needs_shared

from ctxexp.kernels.sorting import ScoredLists
from ctxexp.rerank import recknngraph


def compute_distances(lists, k):
    """Return D and the mean authority."""
    item_count, depth = lists.shape
    c, mean = 0, 0
    for s in range(2, k + 1):
        b = make_top_k_matrix(lists, s)
        authority = (b @ b * b).sum(axis=1) / s**2
        c, mean = c + b.T * authority**2 @ b, mean + authority.sum() / (k * item_count)
    r = make_rank_matrix(lists, depth)
    return np.where(c > 0, np.maximum(r, r.T) / (depth * (1 + c)), r) * (1 - np.eye(item_count)), mean


def run_reference(inputs, initial_k, epsilon):
    lists, depth, previous_mean = inputs[-1], inputs[-1].shape[1], 0
    for k in range(initial_k, depth + 1):
        distances, mean = compute_distances(lists, k)
        lists, scores = sort_all_items([lists], -distances)
        if k == initial_k and len(inputs) > 1:
            product = np.prod([compute_distances(input_lists, k)[0] for input_lists in inputs], axis=0)
            lists, scores = sort_all_items([lists], -product)
            scores = -((-scores) ** (1 / len(inputs))) / depth
        if mean - previous_mean <= epsilon:
            break
        previous_mean = mean
    return ScoredLists(lists, scores)


@pytest.mark.parametrize(
    ("input_count", "depth", "k", "epsilon"),
    [(1, 40, 6, 0.02), (1, 90, 2, 0.02), (1, 8, 8, 0.02), (2, 30, 6, 0.02), (3, 7, 5, 0.02), (2, 30, 6, 1)],
)
def test_recknngraph_matches_dense_reference_and_stops_at_depth(input_count, depth, k, epsilon):
    inputs = make_noisy_lists(input_count, depth)
    assert_similar_results(
        run_method(recknngraph, inputs, k=k, epsilon=epsilon), run_reference(inputs, k, epsilon)
    )


def test_recknngraph_fuses_many_inputs_without_underflow():
    lists = make_noisy_lists(1, 60)[0]
    assert_similar_lists(
        run_on_lists(recknngraph, [lists] * 40, epsilon=1), run_on_lists(recknngraph, [lists], epsilon=1)
    )


@needs_shared
@pytest.mark.parametrize("case", ["recknngraph", "recknngraph_fusion"])
def test_recknngraph_matches_udlf(case):
    assert_matches_udlf(recknngraph, case)
