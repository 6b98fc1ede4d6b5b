import numpy as np
import pytest
from formulas import (
    assert_matches_udlf,
    assert_similar_results,
    make_noisy_lists,
    make_rank_matrix,
    make_top_k_matrix,
    run_method,
    scatter_to_dense,
    sort_descending,
    sort_with_scores,
)
from support import needs_shared

from ctxexp.rerank import rdpac

P, PL = 0.7, 0.95


def normalize_columns(matrix):
    return matrix / matrix.sum(axis=0)


def compute_mutual_weights(lists, diffusion_depth, base_scores=0):
    q = scatter_to_dense(lists, PL ** np.arange(1, diffusion_depth + 1)).astype(np.float32)
    return np.where(np.tri(len(q)), base_scores + q.T + q, base_scores + q + q.T)


def compute_scores(lists, k, diffusion_depth, iterations):
    item_count, depth = lists.shape
    x = scatter_to_dense(lists, P ** np.arange(1, k + 1))
    w, mask = normalize_columns(x), make_top_k_matrix(lists, diffusion_depth)
    for _ in range(iterations):
        x = 0.95 * (normalize_columns(x) @ w.T) * mask + 0.05 * np.eye(item_count)
    x, ranks = normalize_columns(x), make_rank_matrix(lists, 0)
    z = x @ x * make_top_k_matrix(lists, depth)
    for rank in range(1, depth + 1):
        z = np.where(ranks == rank, x @ z, z)
    return z


def run_reference(inputs, k, diffusion_depth, iterations):
    inputs = [sort_descending(lists, compute_mutual_weights(lists, diffusion_depth)) for lists in inputs]
    lists = inputs[-1]
    if len(inputs) > 1:
        a = np.float32(0)
        for input_lists in inputs:
            terms = np.where(
                make_top_k_matrix(input_lists, diffusion_depth),
                PL ** make_rank_matrix(input_lists, 0),
                compute_scores(input_lists, k, diffusion_depth, iterations),
            )
            a = (a + (1 + terms) * make_top_k_matrix(input_lists, lists.shape[1])).astype(np.float32)
        lists = sort_descending(lists, a)
        lists = sort_descending(lists, compute_mutual_weights(lists, diffusion_depth, a))
    return sort_with_scores(lists, compute_scores(lists, k, diffusion_depth, iterations))


@pytest.mark.parametrize(
    ("input_count", "depth", "multiplier", "diffusion_depth", "iterations"),
    [(1, 42, 2, 21, None), (1, 90, 1, 90, 2), (1, 9, 3, 6, 3), (3, 41, 2, 20, None)],
)
def test_rdpac_matches_dense_reference(input_count, depth, multiplier, diffusion_depth, iterations):
    inputs = make_noisy_lists(input_count, depth)
    result = run_method(rdpac, inputs, k=6, p=P, pl=PL, multiplier=multiplier, iterations=iterations)
    assert_similar_results(result, run_reference(inputs, 6, diffusion_depth, iterations or 6))


@needs_shared
@pytest.mark.parametrize("case", ["rdpac", "rdpac_fusion"])
def test_rdpac_matches_udlf(case):
    assert_matches_udlf(rdpac, case)
