import numpy as np
import pytest
from formulas import (
    assert_similar_results,
    make_log_weight_matrix,
    make_mutual_score_matrix,
    make_top_k_matrix,
    run_method,
    sort_descending,
    sort_with_scores,
)
from support import compute_reference_map, make_blobs

from ctxexp import rank
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.rerank import lhrr


def run_reference(lists, k, outsiders):
    """Run one iteration."""
    item_count, depth = lists.shape
    lists = sort_descending(lists, make_mutual_score_matrix(lists))
    r, b = make_log_weight_matrix(lists, k), make_top_k_matrix(lists, k)
    h = np.eye(item_count) + r @ r
    cartesian = h.T * np.sort(h, axis=1)[:, -k:].sum(axis=1) @ h
    s = (1 + cartesian) * (h @ h.T) * (h @ h).T
    np.fill_diagonal(s, np.inf)
    is_candidate = ((b @ b).T @ (b @ b) > 0) & (make_top_k_matrix(lists, depth) == 0)
    result = sort_with_scores(lists, s)
    for q in range(item_count):
        candidates = np.flatnonzero(is_candidate[q])
        candidates = candidates[np.argsort(-cartesian[q, candidates], kind="stable")][:depth]
        entries = list(zip(result.lists[q], result.scores[q], strict=True))
        if outsiders == "rescored":
            entries += zip(candidates, s[q, candidates], strict=True)
            entries.sort(key=lambda entry: -entry[1])
        else:
            position = 0
            for candidate, score in zip(candidates, np.float32(1 + cartesian[q, candidates]), strict=True):
                position = max(position + 1, (result.scores[q] >= score).sum())
                entries.insert(position, (candidate, score))
        result.lists[q], result.scores[q] = zip(*entries[:depth], strict=True)
    result.scores[:, 0] = result.scores[:, 1]
    return ScoredLists(result.lists, np.minimum.accumulate(result.scores, axis=1))


@pytest.mark.parametrize("outsiders", ["udlf", "rescored"])
def test_lhrr_matches_dense_reference_on_full_lists(outsiders):
    lists = rank(make_blobs()[0])
    expected = run_reference(lists, 12, outsiders)
    assert (lhrr(lists, k=12, iterations=1, outsiders=outsiders) == expected.lists).mean() > 0.999
    assert_similar_results(run_method(lhrr, [lists], k=12, iterations=1, outsiders=outsiders), expected)


@pytest.mark.parametrize("outsiders", ["udlf", "rescored"])
def test_lhrr_inserts_unlisted_items_as_dense_reference(outsiders):
    lists = rank(make_blobs()[0], depth=25)
    result = run_method(lhrr, [lists], k=12, iterations=1, outsiders=outsiders)
    assert (np.sort(result.lists) != np.sort(lists)).any()
    assert_similar_results(result, run_reference(lists, 12, outsiders))


def test_lhrr_rescored_outsiders_raise_map_on_short_lists():
    vectors, labels = make_blobs((60,) * 6, spread=1.5)
    lists = rank(vectors, depth=60)
    rescored_map = compute_reference_map(lhrr(lists, outsiders="rescored"), labels)
    assert rescored_map > compute_reference_map(lhrr(lists), labels) + 1
