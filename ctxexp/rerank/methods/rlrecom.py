"""RL-Recom: ranked list recommendation, in which a cohesive list reduces the distances among its top items.

Valem, Pedronette, Torres, Borin and Almeida, ICMR 2015, doi:10.1145/2671188.2749336.
"""

from functools import partial
from typing import Any

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows, split_rows
from ctxexp.kernels.overlap import build_inverted_index
from ctxexp.kernels.ranks import make_ranks, score_reverse_ranks
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoredLists, argsort_descending
from ctxexp.kernels.sparse import CsrArrays
from ctxexp.parameters import Fraction, Others, Positive
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    estimate_final_k,
    estimate_peak,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking
from ctxexp.utils.parallel import run_parallel


def estimate_memory(size: ProblemSize, *, k: int, epsilon: float, **_: Any) -> float:
    """Return the peak bytes that `rlrecom` allocates."""
    # The top ids, and their inverted index before and after transposition.
    graph = 6 * compute_array_bytes(size, estimate_final_k(size, k, epsilon))
    return estimate_peak(size, 2 * compute_array_bytes(size, size.depth) + graph)


@method(
    title="RL-Recom",
    memory=estimate_memory,
    udlf=Udlf("RLRECOM", {"k": "K", "strength": "LAMBDA", "epsilon": "EPSILON"}),
)
def rlrecom(
    ranking: Ranking, *, k: Others = 8, strength: Positive = 2.0, epsilon: Fraction = 0.0125
) -> ScoredLists:
    """Reduce the distances among the top `k` items of every list, in proportion to the list's cohesion.

    Args:
        k: Initial neighborhood size. It grows by 1 per iteration, up to the depth minus 1.
        strength: Factor on the cohesion. A larger value reduces the distances faster.
        epsilon: The iterations stop when the mean cohesion (the weighted fraction of a neighborhood's
            references that point into it) increases by less than this fraction.

    Scores:
        The negated distance, at most 0. A distance starts as the sum of the two items' zero-based ranks in
        each other's lists, and only decreases.
    """
    depth = ranking.depth
    distances = score_reverse_ranks(
        ranking.lists, depth + 1, partial(np.add, make_ranks(depth) - 2, dtype=np.float32)
    )
    lists = ranking.lists.copy()  # Copying after the reverse ranks lowers the peak memory.
    previous_mean = 0.0
    for current_k in range(k, depth):
        cohesion = _compute_cohesion(lists, current_k)
        _apply_recommendations(lists, distances, strength * cohesion, current_k, is_sorted=current_k > k)
        mean = (previous_mean + cohesion.sum()) / len(lists)
        if mean - previous_mean < epsilon * mean:
            break
        previous_mean = mean
    return ScoredLists(lists, np.subtract(0, distances, out=distances))


def _compute_cohesion(lists: np.ndarray, k: int) -> np.ndarray:
    """Return the fraction of references from an item's `k` neighbors to those neighbors, weighted 1/rank."""
    item_count, neighbor_ids = len(lists), lists[:, 1 : k + 1].astype(np.uint32)
    weights = 1 / np.arange(2, k + 1)
    weights /= k * weights.sum()

    def compute_block(rows: np.ndarray) -> np.ndarray:
        is_neighbor = get_scratch_buffer("row", item_count, np.float64)
        return _sum_internal_references(neighbor_ids, weights, rows, is_neighbor)

    return map_rows(compute_block, item_count, 1, np.float64)[:, 0]


def _apply_recommendations(
    lists: np.ndarray, distances: np.ndarray, list_weights: np.ndarray, k: int, is_sorted: bool
) -> None:
    """Apply D[x, y] *= max(0, 1 − list_weights[q]·Ω[q, x]·Ω[q, y]) for every q, and sort, in place."""
    top_ids, postings = lists[:, :k].astype(np.uint32), build_inverted_index(lists, k)
    omega = 1 - np.arange(1, k + 1) / (k + 1)

    def update_block(rows: np.ndarray) -> None:
        scratch = get_scratch_buffer("recommended", len(lists), np.float32)
        width = _scale_distances(lists, distances, top_ids, postings, list_weights, omega, rows, scratch)
        # Distances only decrease, so the columns from `width` on of a sorted list keep their order.
        order = argsort_descending(-distances[rows, : width if is_sorted else None])
        _permute_rows(lists, distances, rows, order)

    run_parallel(update_block, split_rows(*lists.shape))


@kernel
def _sum_internal_references(
    neighbor_ids: np.ndarray, weights: np.ndarray, rows: np.ndarray, is_neighbor: np.ndarray
) -> np.ndarray:
    sums = np.empty((len(rows), 1))
    for i in range(len(rows)):
        neighbors, total = neighbor_ids[rows[i]], 0.0
        for x in neighbors:
            is_neighbor[x] = 1
        for x in neighbors:
            for r in range(len(weights)):
                total += weights[r] * is_neighbor[neighbor_ids[x, r]]
        for x in neighbors:
            is_neighbor[x] = 0
        sums[i, 0] = total
    return sums


@kernel
def _scale_distances(
    lists: np.ndarray,
    distances: np.ndarray,
    top_ids: np.ndarray,
    postings: CsrArrays,
    list_weights: np.ndarray,
    omega: np.ndarray,
    rows: np.ndarray,
    dense_row: np.ndarray,
) -> int:
    """Return the number of leading columns that contain every change. `dense_row` may have any content."""
    indptr, list_ids, positions = postings
    changed_width = 1
    for x in rows:
        for r in range(lists.shape[1]):
            dense_row[np.uint32(lists[x, r])] = distances[x, r]
        for p in range(indptr[x], indptr[x + 1]):
            q, weight = list_ids[p], list_weights[list_ids[p]] * omega[positions[p]]
            for r in range(len(omega)):
                dense_row[top_ids[q, r]] *= np.float32(max(0.0, 1 - weight * omega[r]))
        for r in range(lists.shape[1]):
            value = dense_row[np.uint32(lists[x, r])]
            if value != distances[x, r]:
                distances[x, r], changed_width = value, max(changed_width, r + 1)
    return changed_width


@kernel
def _permute_rows(lists: np.ndarray, distances: np.ndarray, rows: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(rows)):
        q, width = rows[i], order.shape[1]
        ids, values = lists[q, :width].copy(), distances[q, :width].copy()
        for r in range(width):
            lists[q, r], distances[q, r] = ids[np.uint32(order[i, r])], values[np.uint32(order[i, r])]
