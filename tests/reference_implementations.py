"""Dense float64 reference implementations and assertions for the methods that UDLF lacks."""

import numpy as np
from formulas import make_top_k_matrix
from scipy.spatial.distance import cdist
from support import assert_valid_lists, make_blobs, search_with_queries

from ctxexp.space import VectorSpace


def make_ranking(depth, seed=0, queries=0, class_sizes=(25,) * 6):
    """Return a Euclidean ranking of unnormalized vectors, some of whose cosines are negative."""
    space = VectorSpace(make_blobs(class_sizes, spread=1.3, seed=seed)[0])
    return search_with_queries(space, depth, queries)


def run_on_ranking(method, ranking, **parameters):
    return run_with_scores(method, [ranking], **parameters).lists


def run_with_scores(method, inputs, **parameters):
    """Return the `Ranking` that `method` computes from the rankings in `inputs`."""
    return method.configure(parameters, inputs[0].depth, len(inputs)).run(inputs)


def make_mutual_matrix(lists, k):
    return make_top_k_matrix(lists, k) * make_top_k_matrix(lists, k).T


def make_expanded_matrix(lists, k, h):
    mutual, half_mutual = make_mutual_matrix(lists, k + 1), make_mutual_matrix(lists, h)
    is_merged = mutual * (3 * mutual @ half_mutual.T > 2 * half_mutual.sum(axis=1))
    return 1.0 * (mutual + is_merged @ half_mutual > 0)


def normalize_rows(matrix, order=2):
    norms = np.linalg.norm(np.float64(matrix), order, axis=-1, keepdims=True)
    return matrix / np.where(norms, norms, 1)


def normalize_graph(graph):
    degrees = graph.sum(axis=1) + 1e-12
    return graph / np.sqrt(np.outer(degrees, degrees))


def compute_relative_distances(vectors, metric="euclidean"):
    squares = cdist(vectors, vectors, metric) ** (1 if metric == "cosine" else 2)
    return squares / squares.max(axis=1, keepdims=True)


def assert_best_first(lists, scores, first=None, separate=False, tolerance=1e-5):
    """Assert that the `first` ranks have the highest `scores`, after the query unless it is `separate`."""
    if not separate:
        assert_valid_lists(lists, (len(scores), lists.shape[1]))
        scores = np.where(np.eye(len(scores)), np.inf, scores)
    actual = np.take_along_axis(scores, lists[:, :first], axis=1)
    np.testing.assert_allclose(
        actual, -np.sort(-scores)[:, : actual.shape[1]], rtol=tolerance, atol=tolerance / 10
    )


def assert_valid_scores(result):
    """Assert that `result.scores` is finite float32 of the lists' shape, and never increases along a row."""
    assert result.scores.shape == result.lists.shape and result.scores.dtype == np.float32
    assert np.isfinite(result.scores).all() and (np.diff(result.scores) <= 0).all()


def assert_matches_reference(result, scores, first=None, tolerance=1e-5, score_tolerance=None):
    """Assert that the `first` ranks of `result` have the highest of the dense `scores`, and report them."""
    assert_best_first(result.lists, scores, first, tolerance=tolerance)
    assert_valid_scores(result)
    expected = np.take_along_axis(scores, result.lists[:, :first], axis=1)
    expected[:, 0] = expected.max(axis=1)  # the query has the highest score of its row
    rtol = score_tolerance or tolerance
    np.testing.assert_allclose(result.scores[:, :first], expected, rtol=rtol, atol=rtol / 10)
