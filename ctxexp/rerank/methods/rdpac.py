"""RDPAC: rank-based diffusion with assured convergence.

Pedronette, Valem and Latecki, Journal of Imaging 7(3), 2021, doi:10.3390/jimaging7030049.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order, map_rows, split_rows
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import lookup_ranks, reverse_ranks
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoredLists, sort_block, sort_by, sort_by_with_scores
from ctxexp.kernels.sparse import CsrArrays, build_csr_matrix, build_knn_graph, get_csr_arrays, transpose_csr
from ctxexp.kernels.tiles import Tile, split_into_tiles, sum_columns
from ctxexp.parameters import Count, Iterations, Neighbours, Share
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    count_product_tile_items,
    estimate_peak,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking
from ctxexp.utils.parallel import map_parallel, run_parallel

ALPHA = 0.95
"""The weight of the diffused term in an iteration. The identity has weight 1 − ALPHA."""


def estimate_memory(size: ProblemSize, *, k: int, multiplier: int, **_: Any) -> float:
    """Return the peak bytes that `rdpac` allocates."""
    lists, top_k = compute_array_bytes(size, size.depth), compute_array_bytes(size, k)
    x = compute_array_bytes(size, max(size.depth // multiplier, k))
    fusion = size.input_count * lists if size.input_count > 1 else 0  # The other inputs' lists, and A.
    return estimate_peak(
        size,
        fusion + lists + 6 * x + 3 * top_k,  # Diffusion: X, its ids, the tiles, col(X) and W.
        fusion + 6 * lists + 2 * x,  # The lists, Z, and the inverted index before and after transposition.
        tile_items=count_product_tile_items(size),
    )


@method(
    fuses=True,
    memory=estimate_memory,
    udlf=Udlf("RDPAC", {"k": "K_END", "p": "P", "pl": "PL", "multiplier": "L_MULT"}),
)
def rdpac(
    inputs: Sequence[Ranking],
    *,
    k: Neighbours = 15,
    iterations: Iterations | None = None,
    p: Share = 0.6,
    pl: Share = 0.99,
    multiplier: Count = 2,
) -> ScoredLists:
    """Diffuse similarity over the top-`k` graph, restricted to the first ranks of every list.

    Args:
        k: Neighborhood size, including the query.
        iterations: Number of diffusion steps. None uses `k`.
        p: Decay of the edge weights: the neighbor at rank r has weight `p` to the power r.
        pl: Decay of the rank weights in the initial sort by reciprocal ranks.
        multiplier: Diffusion is restricted to the first depth / `multiplier` ranks, and at least `k`.

    Scores:
        The non-negative similarity that diffuses from the item to the query, on the scale of a transition
        probability. It is 0 for an item that the diffusion does not reach.
    """
    diffusion_depth = max(inputs[0].depth // multiplier, k)
    rank_weights = (pl ** np.arange(1.0, diffusion_depth + 1)).astype(np.float32)
    compute_scores = partial(
        _compute_scores,
        edge_weights=p ** np.arange(float(k)),
        diffusion_depth=diffusion_depth,
        iterations=iterations or k,
    )
    lists = _normalize_ranks(inputs[-1].lists, rank_weights)
    if len(inputs) > 1:
        other_inputs = (_normalize_ranks(ranking.lists, rank_weights) for ranking in inputs[:-1])
        lists = _fuse_inputs([*other_inputs, lists], rank_weights, compute_scores)
    return sort_by_with_scores(lists, compute_scores(lists))


def _normalize_ranks(
    lists: np.ndarray, rank_weights: np.ndarray, base_scores: np.ndarray | None = None
) -> np.ndarray:
    """Sort by `base_scores` + Q + Qᵀ, where Q has `rank_weights` at the first ranks and 0 elsewhere."""
    weight_by_rank = np.pad(rank_weights, (1, lists.shape[1] - len(rank_weights)))
    reverse = reverse_ranks(lists, 0)

    def sort_rows(rows: np.ndarray) -> np.ndarray:
        ids, q, q_t = lists[rows], weight_by_rank[1:], weight_by_rank.take(reverse[rows])
        if base_scores is None:
            return sort_block(rows, ids, q + q_t)
        # Rounding decides many near ties here. As in UDLF, the term of the lower id is added first.
        base = base_scores[rows]
        return sort_block(rows, ids, np.where(ids < rows[:, None], base + q_t + q, base + q + q_t))

    return map_rows(sort_rows, *lists.shape)


def _fuse_inputs(
    inputs: list[np.ndarray], rank_weights: np.ndarray, compute_scores: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Sort the last input's lists by A. Every input adds 1 + Q at its first ranks and 1 + Z at the rest."""
    last_lists = inputs[-1]
    total = np.zeros(last_lists.shape, np.float32)

    def add_input_scores(lists: np.ndarray, z: np.ndarray, rows: np.ndarray) -> None:
        score_by_rank = np.pad(z[rows], ((0, 0), (1, 0)), constant_values=-1) + np.float64(1)
        score_by_rank[:, 1 : len(rank_weights) + 1] = rank_weights + np.float64(1)
        ranks = lookup_ranks(lists, rows, last_lists[rows], 0)
        total[rows] += np.take_along_axis(score_by_rank, ranks, axis=1)

    for lists in inputs:
        run_parallel(partial(add_input_scores, lists, compute_scores(lists)), split_rows(*lists.shape))
    return _normalize_ranks(sort_by(last_lists, total), rank_weights, np.sort(total)[:, ::-1])


def _compute_scores(
    lists: np.ndarray, edge_weights: np.ndarray, diffusion_depth: int, iterations: int
) -> np.ndarray:
    """Return Z = X·Y′ on listed pairs. In a column, Y′ is Z at smaller ranks, and Y = X·X at the others."""
    item_count, depth = lists.shape
    top_ids = np.ascontiguousarray(lists[:, :diffusion_depth])
    x, order = _run_diffusion(top_ids, edge_weights, iterations), compute_locality_order(lists)
    z = _compute_listed_square(build_knn_graph(top_ids, x), lists, order)
    postings = _build_postings_by_rank(lists)
    compact_ids = top_ids.astype(np.uint16 if item_count <= 1 << 16 else np.uint32)  # Memory-bound loop.

    def update_block(items: np.ndarray) -> None:
        _update_columns(compact_ids, x, postings, items, z, get_scratch_buffer("row", item_count, np.float32))

    run_parallel(update_block, split_rows(order, depth))
    return z


def _compute_listed_square(x: csr_array, lists: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return X·X on listed pairs."""
    square = Product(x, x)
    return map_rows(lambda rows: square.compute_entries(rows, lists[rows]), order, lists.shape[1], np.float32)


def _build_postings_by_rank(lists: np.ndarray) -> CsrArrays:
    """Return an inverted index: for every item, its positions in increasing order and the lists' rows."""
    item_count, depth = lists.shape
    list_ids = np.tile(np.arange(item_count, dtype=np.uint32), depth)
    index = transpose_csr(build_csr_matrix(np.full(depth, item_count), lists.T.ravel(), list_ids, item_count))
    return index.indptr, index.indices.view(f"u{index.indices.itemsize}"), index.data


def _run_diffusion(lists: np.ndarray, edge_weights: np.ndarray, iterations: int) -> np.ndarray:
    """Iterate X ← α·col(X)·Wᵀ + (1 − α)·I on listed pairs, and return col(X).

    col normalizes the columns, and W is col of the initial X.
    """
    k, x = len(edge_weights), np.zeros(lists.shape, np.float32)
    x[:, :k] = edge_weights
    indptr, indices, data = get_csr_arrays(
        build_knn_graph(lists, ALPHA * _normalize_columns(lists, x[:, :k].copy()))
    )
    tiles = list(map_parallel(lambda rows: (rows, Tile(lists[rows], len(lists))), split_into_tiles(lists)))

    def update_tile(factor: CsrArrays, rows_and_tile: tuple[np.ndarray, Tile]) -> None:
        rows, tile = rows_and_tile
        x[rows] = tile.gather_values(
            tile.multiply_transposed(tile.scatter_values(x[rows]), factor, len(tile.items))
        )

    for _ in range(iterations):
        factor = indptr, indices, data / sum_columns(lists, x).astype(np.float32)[indices]
        run_parallel(partial(update_tile, factor), tiles)
        x[:, 0] += 1 - ALPHA
    return _normalize_columns(lists, x)


def _normalize_columns(lists: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Divide `values`, which are at the first ranks of `lists`, by the sums of their matrix columns."""
    return values / sum_columns(lists, values).astype(np.float32)[lists[:, : values.shape[1]]]


@kernel
def _update_columns(
    top_ids: np.ndarray,
    x: np.ndarray,
    postings: CsrArrays,
    items: np.ndarray,
    z: np.ndarray,
    column: np.ndarray,
) -> None:
    """Replace Y by Z in the columns `items` of `z`, by increasing rank. The columns are independent.

    `column` is a scratch buffer of zeros.
    """
    indptr, positions, list_ids = postings
    for j in items:
        next_update = indptr[j]
        for p in range(indptr[j], indptr[j + 1]):
            column[list_ids[p]] = z[list_ids[p], positions[p]]
        for p in range(indptr[j], indptr[j + 1]):
            while positions[next_update] < positions[p]:
                column[list_ids[next_update]] = z[list_ids[next_update], positions[next_update]]
                next_update += 1
            z[list_ids[p], positions[p]] = _compute_sparse_dot(x[list_ids[p]], top_ids[list_ids[p]], column)
        for p in range(indptr[j], indptr[j + 1]):
            column[list_ids[p]] = 0


# Reassociation lets LLVM vectorize the sum. Its order is fixed at compile time, so results are reproducible.
@kernel(fastmath={"reassoc", "contract"})
def _compute_sparse_dot(values: np.ndarray, ids: np.ndarray, column: np.ndarray) -> np.float32:
    total = np.float32(0)
    for r in range(len(ids)):
        total += values[r] * column[ids[r]]
    return total
