"""Construction of one weighted graph from the inputs' nearest neighbors."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels.blocks import compute_locality_order, map_rows
from ctxexp.kernels.ranks import make_ranks, reverse_ranks, sort_by_mutual_rank
from ctxexp.kernels.sorting import ScoreFunction
from ctxexp.kernels.sparse import build_knn_graph, transpose_csr
from ctxexp.rerank.common.rank_fusion import fuse_reciprocal_ranks

DAMPING = np.float32(10)
"""The damping constant of reciprocal rank fusion."""
WEIGHT_EXPONENT = 4
"""An input's weight in the fusion is the mean support of its edges to this power."""
MIN_SUPPORT = 0.01
"""Added to each edge's support, so that an item without any supported edge stays in the graph."""


def fuse_lists(
    input_lists: Sequence[np.ndarray], weights: Sequence[float], query_count: int = 0
) -> np.ndarray:
    """Return the lists of `fuse_reciprocal_ranks`. A single input is returned without a copy."""
    if len(input_lists) == 1:
        return input_lists[0][-query_count:]
    return fuse_reciprocal_ranks(input_lists, DAMPING, weights, query_count).lists


def fuse_neighbor_lists(input_lists: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """Return `fuse_lists` of the lists, each sorted by mutual rank. A single input is not sorted."""
    if len(input_lists) == 1:
        return input_lists[0]
    return fuse_lists([sort_by_mutual_rank(lists) for lists in input_lists], weights)


def compute_input_weights(
    input_lists: Sequence[np.ndarray], edge_count: int, score_overlap: ScoreFunction | None
) -> list[float]:
    """Return each input's weight in the fusion, from the support of its edges; all 1 without an overlap."""
    if len(input_lists) == 1 or score_overlap is None:
        return [1] * len(input_lists)
    supports = [float(compute_support(lists, edge_count, score_overlap).mean()) for lists in input_lists]
    return [support**WEIGHT_EXPONENT for support in supports]


def compute_support(lists: np.ndarray, edge_count: int, score_overlap: ScoreFunction) -> np.ndarray:
    """Return [n, edge_count]: the overlap of each item with its nearest neighbors, plus `MIN_SUPPORT`."""
    neighbor_ids = lists[:, 1 : edge_count + 1]
    order = compute_locality_order(lists)
    return MIN_SUPPORT + map_rows(
        lambda rows: score_overlap(rows, neighbor_ids[rows]), order, edge_count, np.float32
    )


def compute_edge_weights(lists: np.ndarray, edge_count: int, rank_offset: float) -> np.ndarray:
    """Return [n, edge_count]: the `weight_edges` of each item's nearest neighbors in `lists`."""
    return weight_edges(reverse_ranks(lists, lists.shape[1] + 1)[:, 1 : edge_count + 1] - 1, rank_offset)


def weight_edges(reverse: np.ndarray, rank_offset: float) -> np.ndarray:
    """Return 1 / ((r + offset)(r′ + offset)) for the neighbor in column r, counted from 1.

    `reverse` [m, w] contains r′, the row's rank among that neighbor's neighbors, so hubs get low weights.
    """
    return 1 / ((make_ranks(reverse.shape[1]) + rank_offset) * (reverse + rank_offset))


def build_undirected_graph(lists: np.ndarray, weights: np.ndarray) -> csr_array:
    """Return the symmetric graph that links each item to its nearest neighbors with `weights`."""
    edges = build_knn_graph(lists[:, 1:], weights)
    return edges + transpose_csr(edges)
