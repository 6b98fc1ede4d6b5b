import numpy as np
import pytest
from reference_implementations import (
    assert_best_first,
    make_mutual_matrix,
    make_ranking,
    normalize_graph,
    normalize_rows,
    run_on_ranking,
)
from scipy.sparse.linalg import cg

from ctxexp.rerank import diffusion


def compute_reference(ranking, k=50, gamma=3.0, alpha=0.99):
    """Return the diffusion vectors of the gallery, and the weights of all pairs."""
    vectors, gallery_size = normalize_rows(ranking.space.vectors), ranking.gallery_size
    weights, lists = np.maximum(vectors @ vectors[:gallery_size].T, 0) ** gamma, ranking.lists[:gallery_size]
    system = np.eye(gallery_size) - alpha * normalize_graph(
        make_mutual_matrix(lists, k) * weights[:gallery_size] * (1 - np.eye(gallery_size))
    )
    diffused = np.zeros((gallery_size, gallery_size))
    for i, j in enumerate(lists):
        diffused[i, j] = cg(system[np.ix_(j, j)], np.eye(len(j))[0], rtol=1e-6, maxiter=20)[0]
    return diffused, weights


@pytest.mark.parametrize(("depth", "parameters"), [(150, {}), (40, {"k": 8, "gamma": 1.0, "alpha": 0.8})])
def test_diffusion_compares_diffusion_vectors(depth, parameters):
    ranking = make_ranking(depth)
    diffused = normalize_rows(compute_reference(ranking, **parameters)[0])
    assert_best_first(run_on_ranking(diffusion, ranking, **parameters), diffused @ diffused.T, tolerance=1e-4)


def test_diffusion_sums_neighbor_vectors_for_separate_queries():
    ranking = make_ranking(50, queries=30)
    diffused, weights = compute_reference(ranking)
    neighbor_ids = ranking.lists[120:, :10]
    scores = np.einsum(
        "qi,qij->qj", np.take_along_axis(weights[120:], neighbor_ids, axis=1), diffused[neighbor_ids]
    )
    assert_best_first(run_on_ranking(diffusion, ranking)[120:], scores, separate=True, tolerance=1e-4)
