"""A deterministic 2-D layout of a graph, in time linear in its edge count.

Random vectors that are repeatedly averaged over neighbors approach the graph's leading eigenvectors, which
give the initial coordinates. Edges then attract and random pairs repel, as in LargeVis (Tang et al., WWW
2016).
"""

import numpy as np
from scipy import sparse

from ctxexp.kernels import kernel
from ctxexp.neighbors.search import search_neighbors
from ctxexp.space import VectorSpace

EMBEDDING_DIMENSIONS = 16
SAMPLE_NEIGHBOR_COUNT = 12
NEGATIVE_SAMPLE_COUNT = 5
"""The number of repelling random pairs for each edge."""


def compute_force_layout(
    sources: np.ndarray, targets: np.ndarray, node_count: int, ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lay out the nodes `ids` of the graph with edges `sources[i]` – `targets[i]`.

    Returns:
        The subset of `ids` that has an edge, and its coordinates, of shape [len(subset), 2].
    """
    rng = np.random.default_rng(0)
    weights = np.ones(len(sources), np.float32)
    graph = sparse.csr_array((weights, (sources, targets)), shape=(node_count, node_count))
    graph = graph + graph.T
    degrees = graph.sum(axis=1)
    ids = ids[degrees[ids] > 0]
    vectors = _smooth_random_vectors(graph, degrees, rng)[ids]
    if len(ids) == np.count_nonzero(degrees):
        sources, targets = graph[ids][:, ids].nonzero()
    else:  # a sample's induced subgraph has few edges, so use the kNN graph of the smoothed vectors
        neighbor_ids = search_neighbors(VectorSpace(vectors, "cosine"), min(SAMPLE_NEIGHBOR_COUNT, len(ids)))
        sources, targets = np.repeat(np.arange(len(ids)), neighbor_ids.shape[1]), neighbor_ids.ravel()

    xy = _initialize_coordinates(vectors, rng)
    edges = rng.permutation(np.column_stack([sources, targets]).astype(np.int32))
    epoch_count = int(np.clip(1e7 // len(edges), 30, 150))
    for epoch in range(epoch_count):
        negative_ids = rng.integers(len(ids), size=(len(edges), NEGATIVE_SAMPLE_COUNT), dtype=np.int32)
        _apply_forces(xy, edges, negative_ids, 1 - epoch / epoch_count)
    return ids, xy


def _smooth_random_vectors(
    graph: sparse.csr_array, degrees: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    vectors = rng.standard_normal((len(degrees), EMBEDDING_DIMENSIONS), dtype=np.float32)
    for _ in range(int(np.clip(1e8 // graph.nnz, 12, 60))):
        vectors += graph @ vectors / np.maximum(degrees, 1)[:, None]
        vectors /= 2
    return vectors


def _initialize_coordinates(vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Project onto two principal axes. Noise separates a component's nodes, whose vectors have converged."""
    centered = vectors.astype(np.float64) - vectors.mean(axis=0, dtype=np.float64)
    centered /= np.linalg.norm(centered, axis=1, keepdims=True) + 1e-12
    axes = np.linalg.eigh(np.einsum("ij,ik->jk", centered, centered)).eigenvectors[:, -2:]
    return np.round(10 * centered @ axes, 3) + rng.normal(scale=0.1, size=(len(vectors), 2))


@kernel
def _apply_forces(xy: np.ndarray, edges: np.ndarray, negative_ids: np.ndarray, learning_rate: float) -> None:
    """Run one epoch of stochastic gradient descent on `xy`, in place."""
    for edge_index in range(len(edges)):
        i, j = edges[edge_index, 0], edges[edge_index, 1]
        dx, dy = xy[i, 0] - xy[j, 0], xy[i, 1] - xy[j, 1]
        attraction = 0.5 * learning_rate / (1 + dx * dx + dy * dy)
        x, y = xy[i, 0] - attraction * dx, xy[i, 1] - attraction * dy
        xy[j, 0] += attraction * dx
        xy[j, 1] += attraction * dy
        for negative_id in negative_ids[edge_index]:
            dx, dy = x - xy[negative_id, 0], y - xy[negative_id, 1]
            squared_distance = dx * dx + dy * dy
            repulsion = (
                learning_rate * (negative_id != i) / ((0.05 + squared_distance) * (1 + squared_distance))
            )
            x, y = x + repulsion * dx, y + repulsion * dy
        xy[i, 0], xy[i, 1] = x, y
