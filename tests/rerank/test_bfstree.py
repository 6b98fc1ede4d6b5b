import numpy as np
import pytest
from formulas import (
    assert_matches_udlf,
    assert_similar_results,
    make_mutual_score_matrix,
    make_noisy_lists,
    make_rank_matrix,
    make_rbo_matrix,
    make_top_k_matrix,
    run_method,
    sort_descending,
    sort_with_scores,
)
from support import needs_shared

from ctxexp.rerank import bfstree


def run_reference(lists, k):
    depth = lists.shape[1]
    a = make_mutual_score_matrix(lists)
    lists = sort_descending(lists, a)
    p = depth + 1 - make_rank_matrix(lists, depth + 1)
    lists = sort_descending(lists, np.minimum(np.minimum(a, p), np.where(p.T, p.T, np.inf)))
    u = make_rbo_matrix(lists, k, 0.7) * make_top_k_matrix(lists, k)
    v = np.linalg.matrix_power(u - np.diag(u.diagonal()), 2)
    s = u.T @ u + v.T @ v + u.T @ v
    s /= 1 + s.sum(axis=0)
    y = (s * make_top_k_matrix(lists, depth)) @ s.T * make_top_k_matrix(lists, depth)
    return sort_with_scores(lists, y / (1 + y.sum(axis=0)))


@pytest.mark.parametrize(("depth", "k"), [(40, 8), (90, 20), (5, 2), (6, 6)])
def test_bfstree_matches_dense_reference(depth, k):
    inputs = make_noisy_lists(1, depth)
    assert_similar_results(run_method(bfstree, inputs, k=k), run_reference(*inputs, k))


@pytest.mark.parametrize("hub_threshold", [0, 1.5], ids=["maximum hub count", "few hubs"])
def test_bfstree_result_is_independent_of_hub_threshold(hub_threshold, monkeypatch):
    monkeypatch.setattr("ctxexp.rerank.methods.bfstree.HUB_THRESHOLD", hub_threshold)
    inputs = make_noisy_lists(1, 40)
    assert_similar_results(run_method(bfstree, inputs, k=8), run_reference(*inputs, 8))


@needs_shared
def test_bfstree_matches_udlf():
    assert_matches_udlf(bfstree, "bfstree")
