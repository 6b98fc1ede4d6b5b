import pytest
from formulas import make_top_k_matrix
from reference_implementations import assert_matches_reference, make_ranking, normalize_rows, run_with_scores

from ctxexp.rerank import gnn


def compute_reference_scores(ranking, k=26, k2=7, lam=0.3):
    vectors, encodings = normalize_rows(ranking.space.vectors), make_top_k_matrix(ranking.lists, k)
    cosines = vectors @ vectors.T
    for _ in range(2 if k2 > 1 else 0):
        encodings = normalize_rows(
            (make_top_k_matrix(ranking.lists, k2) * cosines**2) @ (encodings + encodings.T)
        )
    return (1 - lam) * encodings @ encodings.T + lam * cosines


@pytest.mark.parametrize(
    ("depth", "parameters"), [(150, {}), (80, {"k": 10, "k2": 3}), (80, {"k2": 1}), (26, {"lam": 0.0})]
)
def test_gnn_matches_dense_reference(depth, parameters):
    ranking = make_ranking(depth, seed=depth)
    assert_matches_reference(
        run_with_scores(gnn, [ranking], **parameters),
        compute_reference_scores(ranking, **parameters),
        first=26,
    )
