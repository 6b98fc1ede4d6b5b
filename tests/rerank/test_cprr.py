import numpy as np
import pytest
from formulas import (
    assert_similar_results,
    make_mutual_score_matrix,
    make_noisy_lists,
    make_top_k_matrix,
    run_method,
    scatter_to_dense,
    sort_all_items,
    sort_descending,
    sort_with_scores,
)
from support import make_blobs

from ctxexp import rank
from ctxexp.rerank import cprr


def compute_cartesian_product(lists, k):
    f = scatter_to_dense(lists, np.arange(k, 0, -1))
    g = f - np.diag(f.diagonal())
    return 2 * (f.T @ f + g @ g.T)


def run_reference(lists, k, iterations):
    """Return the result, and the score matrices of all sorts: A, then C of every iteration."""
    matrices = [make_mutual_score_matrix(lists)]
    for _ in range(iterations):
        lists = sort_descending(lists, matrices[-1])
        matrices.append(compute_cartesian_product(lists, k))
    return sort_with_scores(lists, matrices[-1]), matrices


def run_fusion_reference(inputs, k, iterations):
    masks, total = [make_top_k_matrix(lists, lists.shape[1]) for lists in inputs], 0
    for lists, is_listed in zip(inputs, masks, strict=True):
        matrices = run_reference(lists, k, iterations)[1]
        total = total + np.where(is_listed, matrices[-1], sum(matrices))
    lists = sort_all_items(inputs, np.where(sum(masks), total, -np.inf)).lists
    lists = sort_descending(lists, total + compute_cartesian_product(lists, k))
    return sort_with_scores(lists, compute_cartesian_product(lists, k))


@pytest.mark.parametrize("seed", range(3))
def test_cprr_equals_dense_reference(seed):
    k, lists = 5 + 6 * seed, rank(make_blobs(seed=seed)[0], depth=50)
    expected = run_reference(lists, k, 2)[0]
    assert (cprr(lists, k=k) == expected.lists).all()
    assert_similar_results(run_method(cprr, [lists], k=k), expected)


@pytest.mark.parametrize(("input_count", "depth", "iterations"), [(2, 30, 1), (3, 12, 4), (2, 90, 2)])
def test_cprr_fusion_equals_dense_reference(input_count, depth, iterations):
    inputs = make_noisy_lists(input_count, depth)
    result = run_method(cprr, inputs, k=8, iterations=iterations)
    expected = run_fusion_reference(inputs, 8, iterations)
    assert (result.lists == expected.lists).all()
    assert_similar_results(result, expected)
