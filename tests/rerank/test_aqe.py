import numpy as np
import pytest
from formulas import make_top_k_matrix
from reference_implementations import assert_best_first, make_ranking, normalize_rows

from ctxexp.errors import InputError
from ctxexp.rerank import aqe
from ctxexp.space import RankSpace

CASES = [(50, 3.0, 0), (5, 0.0, 0), (10, 3.0, 8), (0, 1.0, 8)]


def expand_vectors(vectors, gallery, neighbor_matrix, alpha):
    return normalize_rows(
        vectors
        + (neighbor_matrix[: len(vectors), : len(gallery)] * np.maximum(vectors @ gallery.T, 0) ** alpha)
        @ gallery
    )


def compute_reference(ranking, k, alpha, dba):
    """Return the augmented gallery, and every item expanded as a query."""
    vectors, lists, gallery_size = normalize_rows(ranking.space.vectors), ranking.lists, ranking.gallery_size
    gallery = expand_vectors(
        vectors[:gallery_size], vectors[:gallery_size], make_top_k_matrix(lists[:, 1:], dba), alpha
    )
    if dba:
        lists = np.argsort(-(vectors @ gallery.T) - 9 * np.eye(len(vectors), gallery_size))
    return gallery, expand_vectors(
        vectors, gallery, make_top_k_matrix(lists if ranking.queries else lists[:, 1:], k), alpha
    )


@pytest.mark.parametrize(("k", "alpha", "dba"), CASES)
def test_aqe_returns_expanded_vectors(k, alpha, dba):
    ranking = make_ranking(60)
    result = aqe.configure({"k": k, "alpha": alpha, "dba": dba}, 60).run([ranking])
    gallery, queries = compute_reference(ranking, k, alpha, dba)
    assert_best_first(result.lists, queries @ gallery.T)
    assert isinstance(result.space, RankSpace)
    np.testing.assert_allclose(result.space.vectors, queries, atol=1e-6)


@pytest.mark.parametrize(("k", "alpha", "dba"), CASES)
def test_aqe_searches_augmented_gallery_for_separate_queries(k, alpha, dba):
    ranking = make_ranking(60, queries=30)
    result = aqe.configure({"k": k, "alpha": alpha, "dba": dba}, 60).run([ranking])
    gallery, queries = compute_reference(ranking, k, alpha, dba)
    assert_best_first(result.lists[120:], queries[120:] @ gallery.T, separate=True)
    np.testing.assert_allclose(result.space.vectors, np.vstack([gallery, queries[120:]]), atol=1e-6)


def test_aqe_rejects_too_many_queries_before_ranking():
    vectors = np.random.default_rng(0).normal(size=(500_001, 2))
    with pytest.raises(InputError, match="up to 500,000 queries, not 500,001"):
        aqe(features=vectors)
    with pytest.raises(InputError, match="not 500,001"):
        aqe.check_size(gallery_size=500_001, query_count=0)
    aqe.check_size(gallery_size=5_000_000, query_count=1_000)
