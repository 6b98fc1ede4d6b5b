"""CorrelationGraph: a graph of correlated lists and its strongly connected components, at many thresholds.

Pedronette and Torres, Neurocomputing 208, 2016, doi:10.1016/j.neucom.2016.03.081.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from scipy.sparse import csr_array

from ctxexp.errors import format_parameter, make_parameter_error
from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.distance_matrix import select_top_entries
from ctxexp.kernels.graphs import build_pruned_knn_graph
from ctxexp.kernels.overlap import build_rank_biased_overlap
from ctxexp.kernels.scratch import get_scratch_buffer, reset_entries
from ctxexp.kernels.sorting import ScoredLists, map_scored_rows
from ctxexp.kernels.sparse import CsrArrays, get_csr_arrays, transpose_csr
from ctxexp.parameters import Fraction, Neighbours, Range, Share
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.distances import DistanceReader, estimate_reader_bytes, make_distance_reader
from ctxexp.rerank.common.graph_memory import compute_array_bytes, estimate_peak
from ctxexp.rerank.method import Udlf, method
from ctxexp.rerank.methods.corgraph.fusion import Fusion, fuse_distances
from ctxexp.rerank.methods.corgraph.hierarchy import (
    Hierarchy,
    build_hierarchy,
    build_range_minimum_table,
    find_shared_levels,
    find_top_component_members,
)
from ctxexp.rerank.methods.corgraph.pearson import compute_pearson
from ctxexp.space import Ranking

UDLF_KEYS = {"k": "K", "threshold_step": "THRESHOLD_INC"} | {
    name: name.upper() for name in ("threshold_start", "threshold_end", "correlation")
}


def estimate_memory(
    size: ProblemSize, *, k: int, threshold_start: float, correlation: str, **_: object
) -> float:
    """Return the peak bytes of `corgraph`."""
    # The share of the listed pairs that reach `threshold_start`. It depends on the data.
    if correlation == "pearson":
        edge_share = min(1, (1 - threshold_start) / 0.65)
        correlation_width = 10 * size.depth + 3 * k  # three float64 sums per pair, and an inverted index
    else:
        edge_share = min(1, 4 * k / size.depth) * max(0, 1 - threshold_start / 0.5) ** 2
        correlation_width = size.depth + 4 * k
    # `build_hierarchy` sorts the edges by level, and condenses the graph.
    graph_width = size.depth * max(4 + 2 * edge_share, 2 + 14 * edge_share) + 4 * size.item_count.bit_length()
    reader_bytes = size.input_count * estimate_reader_bytes(size)
    if size.input_count > 1:  # the fused lists, and each input's transposed ranks
        transposed_count = 0 if size.dimension_count else size.input_count
        reader_bytes += compute_array_bytes(size, (1 + 2 * transposed_count) * size.depth)
    return estimate_peak(size, reader_bytes + compute_array_bytes(size, max(correlation_width, graph_width)))


@method(
    needs="distances",
    fuses=True,
    renumber="unfused",
    udlf=Udlf("CORGRAPH", UDLF_KEYS),
    title="CorrelationGraph",
    memory=estimate_memory,
)
def corgraph(
    inputs: Sequence[Ranking],
    *,
    k: Neighbours = 25,
    threshold_start: Fraction = 0.35,
    threshold_end: Share = 1.0,
    threshold_step: Annotated[float, Range(1e-4, 1)] = 0.005,
    correlation: Literal["pearson", "rbo"] = "pearson",
    fusion: Fusion = "auto",
) -> ScoredLists:
    """Link items whose correlation reaches a threshold, and score pairs by their connectivity at each one.

    Args:
        k: Number of top ranks, including the query, over which two items are correlated.
        threshold_start: The lowest threshold.
        threshold_end: The exclusive upper bound of the thresholds.
        threshold_step: The increment between thresholds.
        correlation: `pearson` correlates the distances to both items' neighbors, and `rbo` is the rank-biased
            overlap of their lists.
        fusion: How several inputs are weighted per item. `udlf` uses the distances to the lowest ids, and so
            depends on the item order. `nearest` uses those to the nearest items. `auto` is `nearest` if an
            input has distances or vectors, and weights all items equally if the inputs are only lists.

    Scores:
        The sum of the thresholds at which the pair is an edge, has a common predecessor, or shares a
        strongly connected component, divided by the listed item's total over all queries. It is in [0, 1].
    """
    thresholds = _make_thresholds(threshold_start, threshold_end, threshold_step)
    if len(inputs) > 1:
        reader, lists = fuse_distances(inputs, k, fusion)
    else:
        reader, lists = make_distance_reader(inputs[0].space), inputs[0].lists
    graph = _build_level_graph(reader, lists, k, correlation, thresholds)
    return _rank_by_graph(lists, graph, np.append(0, thresholds))


def _build_level_graph(
    reader: DistanceReader, lists: np.ndarray, k: int, correlation: str, thresholds: np.ndarray
) -> csr_array:
    """Return the graph of listed pairs, whose values count the `thresholds` that a correlation reaches."""
    if correlation == "pearson":
        strengths = np.nan_to_num((1 + compute_pearson(reader, lists, k)) / 2, copy=False, nan=-1)
    else:
        overlap = build_rank_biased_overlap(lists, k, 0.95)
        strengths = map_rows(
            lambda rows: overlap.compute_entries(rows, lists[rows]), len(lists), lists.shape[1], np.float32
        )
    strengths[:, 0] = 1
    levels = map_rows(lambda rows: np.searchsorted(thresholds, strengths[rows], "right"), *lists.shape)
    return build_pruned_knn_graph(lists, levels)


def _make_thresholds(start: float, end: float, step: float) -> np.ndarray:
    if start >= end:
        expected = f"less than {format_parameter('rerank.threshold_end', end)}"
        raise make_parameter_error("rerank.threshold_start", start, "leaves no threshold", expected)
    thresholds = np.cumsum([start] + [step] * int((end - start) / step + 1))
    return thresholds[thresholds < end]


def _rank_by_graph(lists: np.ndarray, graph: csr_array, thresholds: np.ndarray) -> ScoredLists:
    """Select each row's top items among all, by the column-normalized S = Σ θ·(G + GᵀG + Γ).

    An edge's value in `graph` is its level: the number of thresholds that it reaches. Each term of S exists
    up to some level, so it is a cumulative sum of `thresholds`.
    """
    item_count, depth = lists.shape
    out_edges, in_edges = get_csr_arrays(graph), get_csr_arrays(transpose_csr(graph))
    hierarchy, column_sums = build_hierarchy(graph, thresholds)
    _add_edge_column_sums(out_edges, thresholds, column_sums)
    column_sums[column_sums == 0] = 1
    costs, gains = column_sums[hierarchy.order], np.cumsum(thresholds)
    arguments = out_edges, in_edges, gains, column_sums, hierarchy, costs, build_range_minimum_table(costs)

    def rank_block(rows: np.ndarray) -> ScoredLists:
        sums = get_scratch_buffer("row", item_count, np.float64)
        seen = get_scratch_buffer("seen", item_count, np.int32)
        return select_top_entries(_score_candidates(rows, lists[rows], *arguments, sums, seen), depth)

    return map_scored_rows(rank_block, hierarchy.order, depth)


@kernel
def _add_edge_column_sums(edges: CsrArrays, thresholds: np.ndarray, column_sums: np.ndarray) -> None:
    """Add the column sums of Σ θ·(G + GᵀG). At each level, an edge adds θ·(1 + its source's out-degree)."""
    indptr, indices, levels = edges
    edge_counts, level_sums = np.zeros(len(thresholds), np.int64), np.zeros(len(thresholds))
    for q in range(len(column_sums)):
        degree = indptr[q + 1] - indptr[q]
        for p in range(indptr[q], indptr[q + 1]):
            edge_counts[np.uint32(levels[p])] += 1
        for level in range(1, len(thresholds)):
            level_sums[level] = level_sums[level - 1] + thresholds[level] * (1 + degree)
            degree, edge_counts[level] = degree - edge_counts[level], 0
        for p in range(indptr[q], indptr[q + 1]):
            column_sums[indices[p]] += level_sums[np.uint32(levels[p])]


@kernel
def _score_candidates(
    rows: np.ndarray,
    listed_ids: np.ndarray,
    out_edges: CsrArrays,
    in_edges: CsrArrays,
    gains: np.ndarray,
    column_sums: np.ndarray,
    hierarchy: Hierarchy,
    costs: np.ndarray,
    cost_table: np.ndarray,
    sums: np.ndarray,
    seen: np.ndarray,
) -> CsrArrays:
    """Score each row's list, then the unlisted items that could enter it. The query gets the maximum."""
    indptr, indices, levels = out_edges
    item_count, depth, capacity = len(column_sums), listed_ids.shape[1], 1
    for x in rows:
        max_length = 2 * depth
        for q in in_edges[1][in_edges[0][x] : in_edges[0][x + 1]]:
            max_length += indptr[q + 1] - indptr[q]
        capacity += min(item_count, max_length)
    ids, scores = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    offsets, length = np.zeros(len(rows) + 1, np.int64), np.uint64(0)
    for i in range(len(rows)):
        x, row_tag = rows[i], np.int32(i + 1)
        for j in listed_ids[i]:
            ids[length], seen[j] = j, row_tag
            length += np.uint64(1)
        for p in range(indptr[x], indptr[x + 1]):
            sums[indices[p]] = gains[np.uint32(levels[p])]
        for in_edge in range(in_edges[0][x], in_edges[0][x + 1]):
            q, level = in_edges[1][in_edge], in_edges[2][in_edge]
            for p in range(np.uint64(indptr[q]), np.uint64(indptr[q + 1])):
                ids[length] = y = indices[p]
                length += np.uint64(seen[y] != row_tag)
                seen[y] = row_tag
                sums[y] += gains[np.uint32(min(level, levels[p]))]
        for member in find_top_component_members(hierarchy, x, gains, costs, cost_table, depth):
            ids[length] = member
            length += np.uint64(seen[member] != row_tag)
        row_ids, max_score = ids[offsets[i] : length], 0.0
        for c, level in enumerate(find_shared_levels(hierarchy, x, row_ids, len(gains) - 1)):
            y = row_ids[c]
            score = (sums[y] + gains[level]) / column_sums[y]
            scores[offsets[i] + c], sums[y], max_score = score, 0, max(max_score, score)
        scores[offsets[i]], offsets[i + 1] = max_score, length
    reset_entries(seen, ids[:length])
    return offsets, ids, scores
