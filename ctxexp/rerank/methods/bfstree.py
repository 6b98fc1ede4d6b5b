"""BFSTree: a breadth-first search tree of ranking references, two levels deep.

Pedronette, Valem and Torres, Pattern Recognition 111, 2021, doi:10.1016/j.patcog.2020.107666.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows, split_rows
from ctxexp.kernels.overlap import build_rank_biased_overlap
from ctxexp.kernels.ranks import compute_mutual_scores, make_ranks, reverse_ranks
from ctxexp.kernels.sorting import ScoredLists, map_scored_rows, sort_block, sort_block_with_scores, sort_by
from ctxexp.kernels.sparse import build_knn_graph, get_csr_arrays, replace_values, transpose_csr
from ctxexp.kernels.tiles import Tile, split_into_tiles, sum_columns
from ctxexp.parameters import Neighbours
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    estimate_peak,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking
from ctxexp.utils.parallel import run_parallel

RBO_DECAY = 0.7

HUB_THRESHOLD = 50
"""An item is a hub if more than HUB_THRESHOLD·k² two-step paths end in it. This affects only the run time."""

LevelOperators = Sequence[Callable[[np.ndarray], np.ndarray]]


class Trees(NamedTuple):
    """M = UᵀU + VᵀV + UᵀV, where the first level is U = U₀ + diagonal·I and the second is V = U₀·U₀.

    M is nearly dense, and so is V for a large k. Products with M are therefore computed from U₀.
    """

    u0: csr_array
    diagonal: float

    def multiply_by_levels(
        self, x: np.ndarray, transpose: bool, to_parents: LevelOperators, to_children: LevelOperators
    ) -> np.ndarray:
        """Return x·M or x·Mᵀ. For both levels, `to_parents` multiplies by U₀ᵀ and `to_children` by U₀."""
        first_level = to_parents[0](x)
        xu, xv = first_level + self.diagonal * x, to_parents[1](first_level)
        u_operand, v_operand = (xu + xv, xv) if transpose else (xu, xu + xv)
        return to_children[0](to_children[1](v_operand) + u_operand) + self.diagonal * u_operand

    def multiply_vectors(self, x: np.ndarray, transpose: bool) -> np.ndarray:
        """Multiply every column of `x` [item_count, m], as a row vector, by M or Mᵀ."""
        return self.multiply_by_levels(x, transpose, [self.u0.dot] * 2, [self.u0.T.dot] * 2)


class Hubs(NamedTuple):
    indices: np.ndarray
    """[item_count]: every item's index among the hubs, or -1."""
    vectors: np.ndarray
    """[2, hub_count, item_count]: the hubs' rows and columns of M."""


def estimate_memory(size: ProblemSize, *, k: int) -> float:
    """Return the peak bytes that `bfstree` allocates."""
    lists, top_k = compute_array_bytes(size, size.depth), compute_array_bytes(size, k)
    # The lists and Y are live with either the result or the hubs' vectors, which take at most as much.
    # The overlap's inverted index, U₀ and its transpose take 8 arrays. A tile has 6 live dense forms.
    return estimate_peak(size, 4 * lists + 8 * top_k, tile_items=6 * min(size.item_count, 4 * size.depth * k))


@method(title="BFSTree", memory=estimate_memory, udlf=Udlf("BFSTREE", {"k": "K"}))
def bfstree(ranking: Ranking, *, k: Neighbours = 20) -> ScoredLists:
    """Score a pair by how similarly its items occur in the trees of neighbors and their neighbors.

    Args:
        k: Neighborhood size at both levels of a tree, including its root.

    Scores:
        The inner product of the two items' normalized co-occurrence vectors, divided by 1 plus the item's
        total over all lists. It is at least 0 and below 1.
    """
    lists = _normalize_ranks(ranking.lists)
    overlap = build_rank_biased_overlap(lists, k, RBO_DECAY)
    edge_weights = map_rows(
        lambda rows: overlap.compute_entries(rows, lists[rows, 1:k]), len(lists), k - 1, np.float32
    )
    y = _compute_similarities(lists, Trees(build_knn_graph(lists[:, 1:], edge_weights), 1 - RBO_DECAY**k))
    scale = (1 / (1 + sum_columns(lists, y))).astype(np.float32)
    return map_scored_rows(
        lambda rows: sort_block_with_scores(rows, ids := lists[rows], y[rows] * scale.take(ids)), *lists.shape
    )


def _normalize_ranks(lists: np.ndarray) -> np.ndarray:
    """Sort by A = P + Pᵀ, then by the minimum of A, the new P and, where it is listed, the new Pᵀ."""
    depth = lists.shape[1]
    mutual_scores = compute_mutual_scores(lists)
    lists = sort_by(lists, mutual_scores)
    reverse = reverse_ranks(lists, 0)

    def sort_by_minimum(rows: np.ndarray) -> np.ndarray:
        max_ranks = np.maximum(make_ranks(depth), reverse[rows], dtype=np.float32)
        scores = np.minimum(np.sort(mutual_scores[rows])[:, ::-1], depth + 1 - max_ranks)
        return sort_block(rows, lists[rows], scores)

    return map_rows(sort_by_minimum, *lists.shape)


def _compute_similarities(lists: np.ndarray, trees: Trees) -> np.ndarray:
    """Return Y = S·Sᵀ on listed pairs, with the left factor restricted to listed pairs.

    S is M with every column divided by 1 plus its sum.
    """
    item_count, u0 = len(lists), trees.u0
    scale = ((1 + trees.multiply_vectors(np.ones(item_count), transpose=False)) ** -2).astype(np.float32)
    hubs = _find_hubs(trees, lists.shape[1])
    # In a tile, every hub is replaced by the sentinel id `item_count`, which has no edges.
    tile_ids = np.where(hubs.indices < 0, np.arange(item_count), item_count).astype(np.int32)
    parents = get_csr_arrays(
        transpose_csr(csr_array((u0.data, u0.indices, u0.indptr), shape=(item_count, item_count + 1)))
    )
    y = np.empty(lists.shape, np.float32)

    def fill_tile(rows: np.ndarray) -> None:
        ids = lists[rows]
        tile = Tile(tile_ids.take(ids), item_count + 1)
        level_sizes = tile.add_neighbors(parents), tile.add_neighbors(parents)
        to_parents, to_children = (
            [partial(operation, matrix=parents, item_count=level_size) for level_size in level_sizes]
            for operation in (tile.multiply_matrix, tile.multiply_transposed)
        )

        def multiply_listed(values: np.ndarray, transpose: bool) -> np.ndarray:
            dense = trees.multiply_by_levels(tile.scatter_values(values), transpose, to_parents, to_children)
            result = tile.gather_values(dense)
            hub_rows, hub_columns = hubs.vectors[int(transpose)], hubs.vectors[1 - transpose]
            _add_hub_terms(ids, values, hubs.indices, hub_rows, hub_columns, result)
            return result

        m = multiply_listed(np.ones((len(rows), 1), np.float32), transpose=False)
        y[rows] = multiply_listed(m * scale.take(ids), transpose=True)

    run_parallel(fill_tile, split_into_tiles(lists))
    return y


def _find_hubs(trees: Trees, max_hub_count: int) -> Hubs:
    """Precompute M for the items that occur in very many trees, all of which a tile would have to visit."""
    item_count, adjacency = trees.u0.shape[0], replace_values(trees.u0, np.ones(trees.u0.nnz))
    path_counts = (1 + np.ones(item_count) @ adjacency) @ adjacency
    hub_count = min(
        max_hub_count, np.sum(path_counts > HUB_THRESHOLD * (1 + adjacency.nnz / item_count) ** 2)
    )
    hub_ids = np.argsort(-path_counts, kind="stable")[:hub_count]
    hubs = Hubs(np.full(item_count, -1), np.empty((2, hub_count, item_count), np.float32))
    hubs.indices[hub_ids] = np.arange(hub_count)

    def fill_block(block: np.ndarray) -> None:
        one_hot = np.equal.outer(np.arange(item_count), hub_ids[block]).astype(np.float32)
        hubs.vectors[0, block] = trees.multiply_vectors(one_hot, transpose=False).T
        hubs.vectors[1, block] = trees.multiply_vectors(one_hot, transpose=True).T

    run_parallel(fill_block, split_rows(len(hub_ids), item_count))
    return hubs


@kernel
def _add_hub_terms(
    ids: np.ndarray,
    values: np.ndarray,
    hub_indices: np.ndarray,
    hub_rows: np.ndarray,
    hub_columns: np.ndarray,
    result: np.ndarray,
) -> None:
    """Complete `result`, which is `values` times the matrix without `hub_rows` and `hub_columns`."""
    if not len(hub_rows):
        return
    for i in range(len(ids)):
        for r in range(values.shape[1]):
            hub = hub_indices[ids[i, r]]
            if hub >= 0:
                for c in range(ids.shape[1]):
                    result[i, c] += values[i, r] * hub_rows[hub, ids[i, c]]
        for c in range(ids.shape[1]):
            hub = hub_indices[ids[i, c]]
            if hub >= 0:
                total = 0.0
                for r in range(values.shape[1]):
                    total += values[i, r] * hub_columns[hub, ids[i, r]]
                result[i, c] = total
