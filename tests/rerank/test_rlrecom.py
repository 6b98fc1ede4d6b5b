import numpy as np
import pytest
from formulas import (
    assert_matches_udlf,
    assert_similar_results,
    make_noisy_lists,
    make_rank_matrix,
    make_top_k_matrix,
    run_method,
    run_on_lists,
    scatter_to_dense,
    sort_with_scores,
)
from support import needs_shared

from ctxexp.rerank import rlrecom


def run_reference(lists, initial_k, strength, epsilon):
    item_count, depth = lists.shape
    ranks, identity = make_rank_matrix(lists, depth + 1), np.eye(item_count)
    distances, mean = (ranks + ranks.T - 2).astype(np.float32), 0
    for k in range(initial_k, depth):
        r = np.arange(1, k + 1)
        e, v = make_top_k_matrix(lists, k + 1) - identity, scatter_to_dense(lists, 1 / r) - identity
        cohesion = (e @ v * e).sum(axis=1) / (k * (1 / r[1:]).sum() or 1)
        for c, omega in zip(cohesion, scatter_to_dense(lists, 1 - r / (k + 1)), strict=True):
            distances *= np.maximum(0, 1 - strength * c * np.outer(omega, omega)).astype(np.float32)
        result = sort_with_scores(lists, -distances)
        lists, previous_mean, mean = result.lists, mean, (mean + cohesion.sum()) / item_count
        if mean - previous_mean < epsilon * mean:
            break
    return result


@pytest.mark.parametrize(
    ("depth", "k", "strength", "epsilon"), [(40, 5, 2, 0.0125), (90, 1, 0.5, 0.1), (8, 6, 2, 0), (9, 8, 5, 0)]
)
def test_rlrecom_matches_dense_reference_and_stops_at_depth(depth, k, strength, epsilon):
    inputs = make_noisy_lists(1, depth)
    result = run_method(rlrecom, inputs, k=k, strength=strength, epsilon=epsilon)
    assert_similar_results(result, run_reference(*inputs, k, strength, epsilon))


def test_rlrecom_does_not_modify_its_input():
    inputs = make_noisy_lists(1, 30)
    assert (run_on_lists(rlrecom, inputs) != inputs[0]).any()
    assert (inputs[0] == make_noisy_lists(1, 30)[0]).all()


@needs_shared
def test_rlrecom_matches_udlf():
    assert_matches_udlf(rlrecom, "rlrecom")
