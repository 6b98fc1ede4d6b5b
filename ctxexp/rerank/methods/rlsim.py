"""RL-Sim*: re-ranking by the rank correlation between ranked lists.

Okada, Pedronette and Torres, ICMR 2015, doi:10.1145/2671188.2749335.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.distance_matrix import DistanceArrays, DistanceMatrix, load_row, unload_row
from ctxexp.kernels.overlap import Overlap, build_rank_biased_overlap
from ctxexp.kernels.scratch import get_filled_buffer
from ctxexp.kernels.sorting import ScoredLists, ScoreFunction
from ctxexp.kernels.sparse import CsrArrays
from ctxexp.parameters import Count, Iterations, Neighbours
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.distances import (
    FusionFunction,
    build_initial_distances,
    compute_distance_scale,
    estimate_matrix_bytes,
    estimate_reader_bytes,
    should_use_dense_matrix,
    to_csr_pattern,
)
from ctxexp.rerank.common.graph_memory import compute_array_bytes, estimate_peak
from ctxexp.rerank.common.sparsity import SYMMETRIC_FACTOR, estimate_union_size
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking

Measure = Literal[
    "intersection", "rbo", "jaccard", "jaccard_k", "kendall_tau", "kendall_tau_w", "spearman", "goodman"
]
RANK_MEASURES = ("jaccard_k", "spearman", "kendall_tau_w", "kendall_tau", "goodman")
"""The measures that need the items' ranks in both lists, in the order of the kernels' constants."""
JACCARD_K, SPEARMAN, KENDALL_TAU_W, KENDALL_TAU, GOODMAN = range(len(RANK_MEASURES))


def estimate_memory(size: ProblemSize, *, measure: Measure, **_: int) -> float:
    """Return the peak bytes of `rlsim`."""
    listed_entries = estimate_union_size(size, size.depth, size.input_count)
    matrix_bytes = estimate_matrix_bytes(size, SYMMETRIC_FACTOR * listed_entries)
    list_bytes = compute_array_bytes(size, size.depth)
    rank_bytes = estimate_matrix_bytes(size, size.depth) if measure in RANK_MEASURES[1:] else 0
    initial_bytes = size.input_count * estimate_reader_bytes(size)
    if should_use_dense_matrix(size.item_count, size.depth):
        result_bytes = list_bytes * (1 if size.depth == size.item_count else 2)
        iteration_bytes = matrix_bytes + list_bytes + max(2 * rank_bytes, result_bytes)
        return estimate_peak(size, initial_bytes + size.input_count * matrix_bytes, iteration_bytes)
    # An update copies the sparse matrix once to transpose it, and once to extend it.
    iteration_bytes = 2 * matrix_bytes + rank_bytes + 2 * list_bytes
    return estimate_peak(
        size, initial_bytes + 2 * estimate_matrix_bytes(size, listed_entries), iteration_bytes
    )


@method(
    needs="distances",
    fuses=True,
    udlf=Udlf("RLSIM", {"k": "TOPK", "candidates": "CK", "iterations": "T", "measure": "METRIC"}),
    title="RL-Sim*",
    memory=estimate_memory,
)
def rlsim(
    inputs: Sequence[Ranking],
    *,
    k: Neighbours = 15,
    candidates: Count = 700,
    iterations: Iterations = 3,
    measure: Measure = "intersection",
) -> ScoredLists:
    """Replace the distance of two items by the dissimilarity of the top ranks of their lists, iteratively.

    Args:
        k: Number of top ranks, including the query, that the first iteration compares. Each later iteration
            compares one more.
        candidates: Number of items after the query in each list whose lists are compared with the query's.
        iterations: Number of times that the distances are recomputed and the lists sorted.
        measure: The rank correlation measure between two lists.

    Scores:
        The negated final distance. The query has 0, and a pair whose top ranks overlap has −1/(1 + s), where
        s is the measure, so between −1 and −0.5. Other pairs have −1 or less.
    """
    lists, depth, is_fusion = inputs[0].lists, inputs[0].depth, len(inputs) > 1
    distances = build_initial_distances(inputs, _make_geometric_mean(inputs) if is_fusion else None)
    if is_fusion:
        lists = distances.find_nearest(lists[:, :1], lists[:, :1], depth)
    for iteration in range(iterations):
        if iteration:
            lists = distances.find_nearest(lists, lists[:, :1], depth)
        compute_similarity = _make_similarity(lists, min(k + iteration, depth), measure)
        candidate_ids = lists[:, 1 : candidates + 1]
        distances.apply_update(partial(_compare_lists, distances, candidate_ids, compute_similarity), shift=2)
        del compute_similarity, candidate_ids  # The next sort can reuse their memory.
    return distances.to_scored_lists(lists, lists[:, :1], depth)


def _make_geometric_mean(inputs: Sequence[Ranking]) -> FusionFunction:
    """Return the elementwise geometric mean of 1 + D over `inputs`."""
    scales = [compute_distance_scale(ranking) for ranking in inputs]

    def compute_geometric_mean(input_distances: list[np.ndarray]) -> np.ndarray:
        product = np.ones(input_distances[0].shape)
        for scale, distances in zip(scales, input_distances, strict=True):
            product *= 1 + scale * distances
        return (product ** (1 / len(scales))).astype(np.float32)

    return compute_geometric_mean


def _compare_lists(
    distances: DistanceMatrix, candidate_ids: np.ndarray, compute_similarity: ScoreFunction, rows: np.ndarray
) -> CsrArrays:
    """Return the new distances from `rows` to their candidates: 1/(1 + s) where s > 0, else D + 1."""
    ids = candidate_ids[rows]
    indptr, indices = to_csr_pattern(ids)
    similarities = compute_similarity(rows, ids).ravel().astype(np.float32)
    old_distances = distances.read_entries(rows, indptr, indices)
    return indptr, indices, np.where(similarities > 0, 1 / (1 + similarities), old_distances + 1)


def _make_similarity(lists: np.ndarray, k: int, measure: Measure) -> ScoreFunction:
    """Return `measure` at depth `k`, which is 0 for two lists whose top `k` are disjoint."""
    if measure == "rbo":
        return build_rank_biased_overlap(lists, k, 0.9).compute_entries
    if measure == "intersection":
        cumulative_overlap = Overlap(lists, np.ones(k))
        return lambda rows, ids: cumulative_overlap.compute_entries(rows, ids) / (k * (k + 1) / 2)
    count_common = Overlap(lists, np.arange(k) == k - 1).compute_entries
    if measure == "jaccard":
        return lambda rows, ids: (common_counts := count_common(rows, ids)) / (2 * k - common_counts)
    ranked_ids = np.ascontiguousarray(lists[:, :k] if measure == "jaccard_k" else lists)
    reverse_ranks = build_initial_distances([Ranking.of(ranked_ids)]).to_transposed()
    arguments = ranked_ids.view(np.uint32), reverse_ranks.arrays, k, RANK_MEASURES.index(measure)

    def compute_similarity(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        overlaps = count_common(rows, ids)
        query_ranks = get_filled_buffer("query_ranks", len(lists), np.int32(ranked_ids.shape[1]))
        return _compute_rank_measures(
            *arguments, rows, ids, overlaps, query_ranks, reverse_ranks.get_row_buffer()
        )

    return compute_similarity


@kernel
def _compute_rank_measures(
    lists: np.ndarray,
    reverse_ranks: DistanceArrays,
    k: int,
    measure: int,
    rows: np.ndarray,
    ids: np.ndarray,
    similarities: np.ndarray,
    query_ranks: np.ndarray,
    row_buffer: np.ndarray,
) -> np.ndarray:
    """Replace each positive entry of `similarities` by `measure`, over the union of both lists' top `k`.

    Row x of `reverse_ranks` contains the rank of x in every list. Ranks are zero-based.
    """
    item_count, depth = lists.shape
    candidate_ranks = np.empty((ids.shape[1], k), np.int32)
    a, b = np.empty(2 * k, np.int32), np.empty(2 * k, np.int32)
    workspace, decay = np.empty(2 * k), 0.8 ** np.arange(k)
    for i in range(len(rows)):
        overlapping = np.flatnonzero(similarities[i])
        for r in range(depth):
            query_ranks[lists[rows[i], r]] = r
        for r in range(k):
            row = load_row(reverse_ranks, lists[rows[i], r], row_buffer)
            for c in overlapping:
                candidate_ranks[c, r] = row[ids[i, c]]
            unload_row(reverse_ranks, lists[rows[i], r], row_buffer)
        for c in overlapping:
            union_size = k
            for r in range(k):
                a[r], b[r] = r, candidate_ranks[c, r]
                a[union_size], b[union_size] = query_ranks[lists[ids[i, c], r]], r
                union_size += a[union_size] >= k
            similarities[i, c] = _compare_ranks(
                measure, a[:union_size], b[:union_size], k, item_count, decay, workspace
            )
        for x in lists[rows[i]]:
            query_ranks[x] = depth
    return similarities


@kernel
def _compare_ranks(
    measure: int,
    a: np.ndarray,
    b: np.ndarray,
    k: int,
    item_count: int,
    decay: np.ndarray,
    workspace: np.ndarray,
) -> float:
    """Return `measure` for `a` and `b`, the ranks of the same items in two lists. a[:k] is 0, …, k − 1."""
    union_size, total = len(a), 0.0
    if measure == SPEARMAN:
        for x in range(union_size):
            total += abs(a[x] - b[x])
        return 1 / (1 + total / (2 * k * item_count))
    if measure == JACCARD_K:
        workspace[:], common_count = 0, 0.0
        for x in range(k):
            workspace[min(k, max(a[x], b[x]))] += 1
        for d in range(k):
            common_count += workspace[d]
            total += common_count / (2 * d + 2 - common_count)
        return total / k
    if measure == KENDALL_TAU_W:
        for x in range(union_size):
            workspace[x] = decay[min(a[x], b[x])]
        for x in range(union_size):
            for y in range(x):
                span = min(2 * k, abs(a[x] - a[y]) + abs(b[x] - b[y]))
                total += ((a[x] - a[y]) * (b[x] - b[y]) < 0) * span * max(workspace[x], workspace[y])
        return 1 / (1 + total / k / (2 * k * (k - 1)))
    discordant_count = 0
    for x in range(union_size):
        for y in range(union_size):
            discordant_count += (a[x] < a[y]) & (b[x] > b[y])
    if measure == KENDALL_TAU:
        return 1 / (1 + discordant_count / (k * (k - 1)))
    return 1 - discordant_count / (union_size * (union_size - 1) / 2)
