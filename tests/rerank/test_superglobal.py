import numpy as np
import pytest
from formulas import make_top_k_matrix
from reference_implementations import assert_best_first, make_ranking, normalize_rows, run_on_ranking
from support import search_with_queries

from ctxexp.rerank import superglobal
from ctxexp.space import VectorSpace


def compute_reference_scores(vectors, query, ids, k, beta=0.15):
    cosines = vectors[ids] @ vectors[ids].T
    refinement = np.eye(len(ids)) + beta * np.maximum(cosines, 0) * make_top_k_matrix(
        np.argsort(-cosines)[:, 1:], k
    )
    refined = normalize_rows(refinement, 1) @ vectors[ids]
    query_scores = refined @ vectors[query]
    scores = np.full(len(vectors), -np.inf)
    scores[ids] = (query_scores + refined @ refined[np.argsort(-query_scores)[: k + 1]].max(axis=0)) / 2
    return scores


@pytest.mark.parametrize("query_count", [0, 30])
@pytest.mark.parametrize(("depth", "top", "k"), [(120, 50, 9), (15, 15, 9), (20, 6, 9), (30, 20, 2)])
def test_superglobal_matches_dense_reference(query_count, depth, top, k):
    space = VectorSpace(make_ranking(2).space.vectors, "cosine")
    ranking, first_query = search_with_queries(space, depth, query_count), 120 if query_count else 0
    lists = run_on_ranking(superglobal, ranking, top=top, k=k)
    vectors = normalize_rows(space.vectors)
    scores = np.array(
        [
            compute_reference_scores(vectors, q, ranking.lists[q, :top], min(k, top - 1))
            for q in range(first_query, 150)
        ]
    )
    assert_best_first(lists[first_query:], scores, first=top, separate=bool(query_count))
    assert (lists[:, top:] == ranking.lists[:, top:]).all()
