import numpy as np
import pytest
from formulas import make_top_k_matrix
from reference_implementations import (
    assert_matches_reference,
    compute_relative_distances,
    make_expanded_matrix,
    make_ranking,
    normalize_rows,
    run_with_scores,
)
from scipy.spatial.distance import cdist

from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank import kreciprocal
from ctxexp.space import MatrixSpace, Ranking, VectorSpace


def compute_reference_scores(lists, distances, k=20, k2=6, lam=0.3):
    encodings = (
        make_top_k_matrix(lists, k2)
        @ normalize_rows(make_expanded_matrix(lists, k, round(k / 2) + 1) * np.exp(-distances), 1)
        / k2
    )
    overlaps = np.minimum(encodings[:, None], encodings[None]).sum(axis=2)
    return 1 - lam - ((1 - lam) * (1 - overlaps / (2 - overlaps)) + lam * distances)


@pytest.mark.parametrize("parameters", [{}, {"k": 5, "k2": 1}, {"k": 7, "lam": 0.0}, {"lam": 1.0}])
@pytest.mark.parametrize("depth", [80, 150])
def test_kreciprocal_matches_dense_reference(parameters, depth):
    ranking = make_ranking(depth, seed=depth)
    scores = compute_reference_scores(
        ranking.lists, compute_relative_distances(ranking.space.vectors), **parameters
    )
    assert_matches_reference(run_with_scores(kreciprocal, [ranking], **parameters), scores)


def test_kreciprocal_promotes_unlisted_items():
    ranking = make_ranking(21)
    result = run_with_scores(kreciprocal, [ranking], lam=0.0)
    assert_matches_reference(
        result,
        compute_reference_scores(ranking.lists, compute_relative_distances(ranking.space.vectors), lam=0.0),
    )
    assert (np.sort(result.lists) != np.sort(ranking.lists)).any()


@pytest.mark.parametrize("metric", ["cosine", "cityblock"])
def test_kreciprocal_uses_space_metric(metric):
    space = VectorSpace(make_ranking(2).space.vectors, metric)
    ranking = Ranking(search_neighbors(space, 80), space)
    assert_matches_reference(
        run_with_scores(kreciprocal, [ranking]),
        compute_reference_scores(ranking.lists, compute_relative_distances(space.vectors, metric)),
    )


def test_kreciprocal_accepts_matrix_and_ranks():
    ranking = make_ranking(150)
    lists, vectors = ranking.lists, ranking.space.vectors
    matrix = MatrixSpace(cdist(vectors, vectors).astype(np.float32))
    assert_matches_reference(
        run_with_scores(kreciprocal, [Ranking(lists, matrix)]),
        compute_reference_scores(lists, compute_relative_distances(vectors)),
    )
    assert_matches_reference(
        run_with_scores(kreciprocal, [Ranking.of(lists)]),
        compute_reference_scores(lists, (np.argsort(lists) / 149) ** 2),
    )
