"""CAS: cluster-aware similarity diffusion.

Luo, Yao and Xu, ICML 2024, arXiv:2406.02343.
"""

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels.blocks import compute_locality_order, map_rows
from ctxexp.kernels.graphs import (
    build_pruned_knn_graph,
    expand_reciprocal_neighbors,
    fill_pattern,
    is_mutual,
    normalize_rows_l1,
    normalize_symmetric,
)
from ctxexp.kernels.product import Product
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.kernels.sparse import build_knn_graph, lookup_values, replace_values, transpose_csr
from ctxexp.parameters import Fraction, Neighbours, Others, Positive, Top
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.base_scores import (
    estimate_relative_distance_bytes,
    make_relative_distance,
    sort_by_blended_score,
)
from ctxexp.rerank.common.graph_memory import compute_array_bytes, estimate_peak
from ctxexp.rerank.common.sparsity import estimate_union_size
from ctxexp.rerank.method import method
from ctxexp.rerank.methods.cas.geodesics import compute_jensen_shannon, make_geodesic_candidates
from ctxexp.space import Ranking

DIFFUSION_ITERATIONS = 10
GEODESIC_DEGREE = 100
"""The number of top ranks that become edges of the shortest-path graph."""
MAX_PATH_LENGTH = 50.0


def estimate_memory(size: ProblemSize, *, k: int, k2: int, k3: int, k4: int, k5: int, **_: float) -> float:
    """Return the peak bytes of `cas`."""
    diffusion_width = 5 * size.depth + 4 * k + 2 * k2  # the old and new matrices, and the new values
    cluster_entries = estimate_union_size(size, k2, k4)
    encoding_width = (
        2 * size.depth + 4 * k3 + 8 * k2 + 4 * max(cluster_entries, estimate_union_size(size, k3, k))
    )
    encoding_entries = estimate_union_size(size, k5, k5 / 2)
    degree = min(GEODESIC_DEGREE, size.depth)
    # The directed edges, their transpose, and the undirected graph, which is allocated for both.
    search_width = 4 * encoding_entries + 2 * k5 + 9 * degree + 2 * size.depth
    width = max(k, k3) + max(diffusion_width, encoding_width, search_width)
    return estimate_peak(size, estimate_relative_distance_bytes(size) + compute_array_bytes(size, width))


@method(needs="distances", memory=estimate_memory)
def cas(
    ranking: Ranking,
    *,
    k: Neighbours = 5,
    k2: Others = 20,
    k3: Neighbours = 25,
    k4: Top = 6,
    k5: Top = 25,
    sigma: Positive = 0.3,
    mu: Positive = 0.23,
    lam: Fraction = 0.3,
) -> ScoredLists:
    """Diffuse similarity within each item's local cluster, and compare the results along shortest paths.

    Args:
        k: Number of top ranks, including the query, that are edges of the diffusion graph.
        k2: Number of nearest neighbors among which the reciprocal ones form an item's cluster.
        k3: Number of top ranks in the transition matrix that smooths the diffused similarities.
        k4: Number of top ranks over which the smoothed similarities are averaged.
        k5: Number of largest entries per row that the final propagation keeps.
        sigma: Bandwidth of the Gaussian kernel that converts distances to edge weights.
        mu: Regularization weight of the diffusion. A larger value keeps more similarity on the item itself.
        lam: Weight of the input distance in the score.

    Scores:
        The negated distance (1 − lam)·P + lam·D, at most 0. P is the length of the shortest path over
        Jensen–Shannon divergences, capped at 50, and D is the squared input distance divided by the query's
        largest one.
    """
    lists, order = ranking.lists, compute_locality_order(ranking.lists)
    compute_distances, width = make_relative_distance(ranking.space), max(k, k3)

    def compute_affinities(rows: np.ndarray) -> np.ndarray:
        return np.exp(-compute_distances(rows, lists[rows, :width]) / sigma / sigma)

    affinities = map_rows(compute_affinities, order, width, np.float32)
    affinities[:, 0] = 0
    encodings = _encode_clusters(lists, affinities, order, k=k, k2=k2, k3=k3, k4=k4, mu=mu)
    transitions = normalize_rows_l1(_keep_top_entries(Product(encodings, encodings), k5, order))
    encodings = normalize_rows_l1(Product(transitions, transitions).to_csr(order))

    neighbor_ids = lists[:, :GEODESIC_DEGREE]
    find_candidates = make_geodesic_candidates(
        neighbor_ids, compute_jensen_shannon(encodings, neighbor_ids, order), MAX_PATH_LENGTH
    )
    return sort_by_blended_score(lists, find_candidates, lambda rows, ids: -compute_distances(rows, ids), lam)


def _encode_clusters(
    lists: np.ndarray,
    affinities: np.ndarray,
    order: np.ndarray,
    *,
    k: int,
    k2: int,
    k3: int,
    k4: int,
    mu: float,
) -> csr_array:
    """Return V: the diffused similarities within each cluster, smoothed and averaged over neighbors."""
    mutual_mask = is_mutual(lists, k)
    mutual = build_pruned_knn_graph(lists, mutual_mask)
    clusters = expand_reciprocal_neighbors(lists, k2, k2 // 2 + 1, order)

    weights = build_pruned_knn_graph(lists, (1 + mutual_mask) * affinities[:, :k] / 2)
    diffused = _diffuse_similarities(weights + transpose_csr(weights), lists, mu, order)
    transitions = normalize_rows_l1(build_pruned_knn_graph(lists, affinities[:, :k3]))
    omega = _compute_agreement(transitions, mutual, clusters, order)
    values = fill_pattern(clusters, lambda rows, ids: lookup_values(diffused, rows, ids), order).data
    mean_residuals = replace_values(clusters, values * (1 - omega)).sum(axis=1) / clusters.sum(axis=1)
    smoothed = replace_values(clusters, values * omega + np.repeat(mean_residuals, np.diff(clusters.indptr)))

    averaging = build_knn_graph(lists, np.full(k4, 1 / k4)) + 2 * normalize_rows_l1(mutual)
    return normalize_rows_l1(Product(averaging, normalize_rows_l1(smoothed)).to_csr(order))


def _diffuse_similarities(weights: csr_array, lists: np.ndarray, mu: float, order: np.ndarray) -> csr_array:
    """Iterate F ← ((FS + SF)/2 + μI) / (1 + μ) on the listed pairs, from F = W. S is the normalized W."""
    transitions, diffused = normalize_symmetric(weights) / np.float32(2 * (1 + mu)), weights

    def diffuse_rows(rows: np.ndarray) -> np.ndarray:
        listed_ids = lists[rows]
        values = right_product.compute_entries(rows, listed_ids) + left_product.compute_entries(
            rows, listed_ids
        )
        values[:, 0] += mu / (1 + mu)
        return values

    for _ in range(DIFFUSION_ITERATIONS):
        right_product, left_product = Product(diffused, transitions), Product(transitions, diffused)
        diffused = build_pruned_knn_graph(lists, map_rows(diffuse_rows, order, lists.shape[1], np.float32))
    return diffused


def _compute_agreement(
    transitions: csr_array, mutual: csr_array, clusters: csr_array, order: np.ndarray
) -> np.ndarray:
    """Return ω for each entry (q, j) of `clusters`, at most 1.

    It is the probability that two `transitions` lead from j to the `mutual` neighbors of q, divided by the
    probability that they lead from those neighbors back to themselves.
    """
    transposed, mutual_counts = transpose_csr(transitions), np.diff(mutual.indptr)
    return_probabilities = mutual @ transitions.multiply(transposed).sum(axis=1)
    two_steps = Product(Product(mutual, transposed).to_csr(order), transposed)
    non_mutual_counts = np.diff(clusters.indptr) - mutual.multiply(clusters).sum(axis=1)
    is_eligible = (mutual_counts >= 2) & (non_mutual_counts >= 2) & (return_probabilities > 0)

    def compute_omega(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        arrivals, returns = two_steps.compute_entries(rows, ids), return_probabilities[rows, None]
        is_damped = is_eligible[rows, None] & (lookup_values(mutual, rows, ids) == 0) & (arrivals < returns)
        return np.divide(arrivals, returns, out=np.ones_like(arrivals), where=is_damped)

    return fill_pattern(clusters, compute_omega, order).data


def _keep_top_entries(product: Product, entry_count: int, order: np.ndarray) -> csr_array:
    """Return `product` with only the `entry_count` largest entries of each row."""
    values = np.zeros((len(order), entry_count), np.float32)

    def select_columns(rows: np.ndarray) -> np.ndarray:
        _, ids, top_values = product.find_top_unlisted(rows, np.empty((len(rows), 0), np.int32), entry_count)
        values[rows, : ids.shape[1]] = np.maximum(top_values, 0)
        return np.pad(ids, ((0, 0), (0, entry_count - ids.shape[1])))

    return build_pruned_knn_graph(map_rows(select_columns, order, entry_count), values)
