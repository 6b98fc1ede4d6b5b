import numpy as np
import pytest
from formulas import make_top_k_matrix
from reference_implementations import (
    assert_matches_reference,
    compute_relative_distances,
    make_expanded_matrix,
    make_mutual_matrix,
    make_ranking,
    normalize_graph,
    normalize_rows,
    run_with_scores,
)
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path
from scipy.special import entr

from ctxexp.rerank import cas


def compute_reference_encodings(lists, distances, k=5, k2=20, k3=25, k4=6, k5=25, sigma=0.3, mu=0.23):
    """Return the matrix V. Single letters are the symbols of the formulas."""
    identity = np.identity(len(lists))
    g, m, e = (
        np.exp(-distances / sigma**2) * (1 - identity),
        make_mutual_matrix(lists, k),
        make_expanded_matrix(lists, k2, k2 // 2 + 1),
    )
    w = (make_top_k_matrix(lists, k) + m) * g
    f = (w + w.T) / 2
    s = normalize_graph(f)
    for _ in range(10):
        f = ((f @ s + s @ f) / 2 + mu * identity) / (1 + mu)
    t = np.linalg.matrix_power(normalize_rows(make_top_k_matrix(lists, k3) * g, 1), 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        omega = np.minimum(1, m @ t.T / (m @ t.diagonal())[:, None])
    omega[(m > 0) | ((m.sum(axis=1) < 2) | ((e > m).sum(axis=1) < 2))[:, None]] = 1
    v = normalize_rows(
        e * (f * omega + (normalize_rows(e, 1) * f * (1 - omega)).sum(axis=1, keepdims=True)), 1
    )
    v = normalize_rows((make_top_k_matrix(lists, k4) / k4 + 2 * normalize_rows(m, 1)) @ v, 1)
    z = normalize_rows(v @ v * make_top_k_matrix(np.argsort(-v @ v), k5), 1)
    return normalize_rows(z @ z, 1)


def compute_reference_scores(lists, distances, lam=0.3, **parameters):
    v = compute_reference_encodings(lists, distances, **parameters)
    entropies = entr(v).sum(axis=1)
    divergence = (
        np.array([entr((row + v) / 2).sum(axis=1) for row in v]) - (entropies + entropies[:, None]) / 2
    ) / np.log(2)
    edges = csgraph_from_dense(
        np.where(make_top_k_matrix(lists, 100), np.maximum(divergence, 0), np.inf), np.inf
    )
    return -((1 - lam) * np.minimum(shortest_path(edges, directed=False), 50) + lam * distances)


@pytest.mark.parametrize(
    ("depth", "rank_count", "parameters"),
    [(150, 150, {}), (150, 150, {"k": 8, "k2": 15, "k3": 10, "k4": 2, "k5": 12, "lam": 0.0}), (130, 10, {})],
)
def test_cas_matches_dense_reference(depth, rank_count, parameters):
    ranking = make_ranking(depth, seed=rank_count)
    scores = compute_reference_scores(
        ranking.lists, compute_relative_distances(ranking.space.vectors), **parameters
    )
    # Below full depth, the diffusion omits the unlisted pairs that the dense reference includes.
    score_tolerance = 1e-3 if depth == len(scores) else 1e-2
    result = run_with_scores(cas, [ranking], **parameters)
    assert_matches_reference(result, scores, rank_count, 1e-3, score_tolerance)
