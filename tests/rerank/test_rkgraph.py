import numpy as np
import pytest
from formulas import (
    assert_matches_udlf,
    assert_similar_results,
    make_mutual_score_matrix,
    make_noisy_lists,
    make_rbo_matrix,
    make_top_k_matrix,
    run_method,
    sort_descending,
    sort_with_scores,
)
from support import needs_shared

from ctxexp.errors import InputError
from ctxexp.rerank import rkgraph


def compute_distances(lists, k, p):
    g = make_rbo_matrix(lists, k, p) * make_top_k_matrix(lists, k + 1)
    q = g * g * make_top_k_matrix(lists, k)
    return (1 / (1 + 2 * (g.T @ g + q + q.T))).astype(np.float32)


def run_reference(inputs, k, iterations, p):
    inputs = [sort_descending(lists, make_mutual_score_matrix(lists)) for lists in inputs]
    lists = inputs[-1]
    if len(inputs) > 1:
        distances = np.array([compute_distances(input_lists, k, p) for input_lists in inputs])
        lists = sort_descending(sort_descending(lists, -distances[-1]), -np.prod(1 + distances, axis=0))
    for _ in range(iterations):
        result = sort_with_scores(lists, -compute_distances(lists, k, p))
        lists = result.lists
    return result


@pytest.mark.parametrize(("input_count", "depth", "k"), [(1, 40, 8), (1, 90, 1), (1, 12, 11), (3, 40, 8)])
def test_rkgraph_matches_dense_reference(input_count, depth, k):
    inputs = make_noisy_lists(input_count, depth)
    result = run_method(rkgraph, inputs, k=k, iterations=2, p=0.9)
    assert_similar_results(result, run_reference(inputs, k, 2, 0.9))


def test_rkgraph_requires_depth_above_k():
    with pytest.raises(InputError, match=r"k=10 .*\b11\b"):
        rkgraph.configure({"k": 10}, 10)


def test_rkgraph_rejects_decay_of_one():
    with pytest.raises(InputError, match="above 0 and below 1"):
        rkgraph.configure({"p": 1}, 100)


@needs_shared
@pytest.mark.parametrize("case", ["rkgraph", "rkgraph_fusion"])
def test_rkgraph_matches_udlf(case):
    assert_matches_udlf(rkgraph, case)
