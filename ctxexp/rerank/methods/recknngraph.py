"""ReckNNGraph: reciprocal rank distances, reduced by the authority of the lists that contain both items.

Pedronette, Penatti and Torres, Image and Vision Computing 32(2), 2014, doi:10.1016/j.imavis.2013.12.009.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.overlap import build_inverted_index
from ctxexp.kernels.ranks import reverse_ranks
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import (
    PADDING_KEY,
    ScoredLists,
    map_scored_rows,
    pack_sort_key,
    partition_smallest,
    unpack_scores,
)
from ctxexp.kernels.sparse import CsrArrays
from ctxexp.parameters import Fraction, Neighbours
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    estimate_final_k,
    estimate_peak,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking


class Graph(NamedTuple):
    """One or more inputs, stacked: item q of input f is row f·n + q."""

    lists: np.ndarray
    reverse_ranks: np.ndarray
    top_ids: np.ndarray
    postings: CsrArrays
    """The inverted index of `top_ids`."""
    support: np.ndarray
    """[q, r]: Σ a_s² over s > r, which list q adds to C for two items whose larger column is r."""


def estimate_memory(size: ProblemSize, *, k: int, epsilon: float) -> float:
    """Return the peak bytes that `recknngraph` allocates."""
    lists, input_count = compute_array_bytes(size, size.depth), size.input_count
    # The float64 authority and support, the top ids and their inverted index, for the first or the last k.
    graph = 7 * compute_array_bytes(size, max(input_count * k, estimate_final_k(size, k, epsilon)))
    return estimate_peak(
        size,
        (3 * input_count + 1) * lists
        + graph,  # The stacked lists, and the reverse ranks while they are stacked.
        (2 * input_count + 3) * lists + graph,  # The last sort.
    )


@method(
    title="ReckNNGraph",
    fuses=True,
    memory=estimate_memory,
    udlf=Udlf("RECKNNGRAPH", {"k": "K", "epsilon": "EPSILON"}),
)
def recknngraph(inputs: Sequence[Ranking], *, k: Neighbours = 15, epsilon: Fraction = 0.0125) -> ScoredLists:
    """Reduce the reciprocal rank distance of items that occur together in densely connected top-`k` lists.

    Args:
        k: Initial neighborhood size, including the query. It grows by 1 per iteration, up to the depth.
        epsilon: The iterations stop when the mean authority (the fraction of a neighborhood's references
            that point into it) increases by at most this value.

    Scores:
        The negated distance: 0 for the query, between −1 and 0 for an item that shares a top-`k` list with
        it, and minus the previous rank for other items. If a fusion stops after one iteration, it is the
        geometric mean over the inputs, divided by the depth.
    """
    lists, previous_mean = inputs[-1].lists, 0.0
    for current_k in count(k):
        authority = _compute_authority(lists, current_k)
        mean, graph_lists, authorities = authority.mean(), [lists], [authority]
        if current_k == k and len(inputs) > 1:
            lists = _sort_by_distance(lists, _build_graph(graph_lists, authorities))
            graph_lists = [ranking.lists for ranking in inputs]
            authorities[:0] = (_compute_authority(other_lists, k) for other_lists in graph_lists[:-1])
        if mean - previous_mean <= epsilon or current_k == inputs[0].depth:
            break
        lists, previous_mean = _sort_by_distance(lists, _build_graph(graph_lists, authorities)), mean
    return _sort_by_distance_with_scores(lists, _build_graph(graph_lists, authorities))


def _compute_authority(lists: np.ndarray, k: int) -> np.ndarray:
    """Return a_s in column s − 1: the fraction of the top s's references that point into it. a_1 is 0."""
    item_count, top_ids = len(lists), lists[:, :k].astype(np.uint32)

    def compute_block(rows: np.ndarray) -> np.ndarray:
        return _compute_block_authority(top_ids, rows, get_scratch_buffer("slot", item_count, np.uint32))

    return map_rows(compute_block, item_count, k, np.float64)


def _build_graph(inputs: list[np.ndarray], authorities: list[np.ndarray]) -> Graph:
    (item_count, depth), k = inputs[0].shape, authorities[0].shape[1]
    support = np.cumsum(np.vstack(authorities)[:, ::-1] ** 2, axis=1)[:, ::-1].copy()
    postings = build_inverted_index(
        np.vstack([lists[:, :k] + index * item_count for index, lists in enumerate(inputs)]), k
    )
    stacked = np.vstack(inputs).view(np.uint32)
    reverse = np.vstack([reverse_ranks(lists, depth) for lists in inputs])
    return Graph(stacked, reverse, stacked[:, :k].copy(), postings, support)


def _sort_by_distance(lists: np.ndarray, graph: Graph) -> np.ndarray:
    """Sort by the increasing product of the inputs' D. In a tie, unlisted items come last, by id."""
    return map_rows(lambda rows: _decode_ids(lists, rows, _sort_keys(lists, graph, rows)), *lists.shape)


def _sort_by_distance_with_scores(lists: np.ndarray, graph: Graph) -> ScoredLists:
    def sort_rows(rows: np.ndarray) -> ScoredLists:
        keys = _sort_keys(lists, graph, rows)
        return ScoredLists(_decode_ids(lists, rows, keys), unpack_scores(keys[:, : lists.shape[1]]))

    return map_scored_rows(sort_rows, *lists.shape)


def _sort_keys(lists: np.ndarray, graph: Graph, rows: np.ndarray) -> np.ndarray:
    scratch = get_scratch_buffer("rows", 2 * len(lists), np.float64).reshape(2, -1)
    keys = _build_sort_keys(lists.view(np.uint32), graph, rows, scratch)
    keys.sort(axis=1)
    return keys


@kernel
def _compute_block_authority(top_ids: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
    k = top_ids.shape[1]
    result, counts = np.zeros((len(rows), k)), np.empty((k, k + 1), np.uint32)
    for i in range(len(rows)):
        neighbors = top_ids[rows[i]]
        for r in range(k):
            slots[neighbors[r]] = k - r
        counts[:] = 0
        for r in range(k):
            # A reference counts from the largest of its three ranks. Slot 0 means outside the top k.
            for t in range(k):
                counts[t, np.uint32(min(np.int64(slots[top_ids[neighbors[r], t]]), k - max(r, t)))] += 1
        total = 1
        for s in range(2, k + 1):
            for t in range(s):
                total += counts[t, k + 1 - s]
            result[i, s - 1] = total / s**2
        for neighbor in neighbors:
            slots[neighbor] = 0
    return result


@kernel
def _compute_row_distances(
    graph: Graph, q: int, sums: np.ndarray, ids: np.ndarray, distances: np.ndarray
) -> int:
    """Write row `q` of D to `ids` and `distances`: the list, then the unlisted items with C > 0.

    Returns the number of entries. D = max(r_q(j), r_j(q)) / (L·(1 + C)) where C > 0, and r_q(j) elsewhere.
    An unlisted item has rank L.
    """
    indptr, list_ids, positions = graph.postings
    entry_count = depth = graph.lists.shape[1]
    for r in range(depth):
        ids[r] = graph.lists[q, r]
        sums[ids[r]] = 1
    for p in range(indptr[q], indptr[q + 1]):
        list_id, position = list_ids[p], positions[p]
        for r in range(graph.top_ids.shape[1]):
            j = graph.top_ids[list_id, r]
            if not sums[j]:
                ids[entry_count], sums[j] = j, 1
                entry_count += 1
            sums[j] += min(graph.support[list_id, r], graph.support[list_id, position])
    for r in range(entry_count):
        rank, total = max(r + 1, graph.reverse_ranks[q, r]) if r < depth else depth, sums[ids[r]]
        distances[r], sums[ids[r]] = rank / (depth * total) if total > 1 else r + 1, 0
    return entry_count


@kernel
def _build_sort_keys(lists: np.ndarray, graph: Graph, rows: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """Return sort keys that include the L nearest candidates. An unlisted item has position L + id."""
    (item_count, depth), (sums, products) = lists.shape, (scratch[0], scratch[1])
    input_count = len(graph.lists) // item_count
    input_ids, fused_ids = np.empty(item_count, np.uint32), np.empty(item_count, np.uint32)
    values, row_keys = np.empty(item_count, np.float32), np.empty(item_count, np.int64)
    bits = values.view(np.int32)
    keys, width = np.full((len(rows), 2 * depth), PADDING_KEY), depth
    for i in range(len(rows)):
        if input_count == 1:
            ids = input_ids
            entry_count = _compute_row_distances(graph, rows[i], sums, ids, values)
        else:
            ids = fused_ids
            entry_count = _fuse_row_distances(lists[rows[i]], graph, sums, products, input_ids, ids, values)
        values[0] = 0
        for r in range(entry_count):
            values[r] = -values[r]
        for r in range(entry_count):
            row_keys[r] = pack_sort_key(bits[r], r if r < depth else depth + np.int64(ids[r]))
        if entry_count > 2 * depth:
            partition_smallest(row_keys, entry_count, depth)
            entry_count = depth
        for r in range(entry_count):
            keys[i, r] = row_keys[r]
        width = max(width, entry_count)
    return keys[:, :width]


@kernel
def _fuse_row_distances(
    listed: np.ndarray,
    graph: Graph,
    sums: np.ndarray,
    products: np.ndarray,
    input_ids: np.ndarray,
    fused_ids: np.ndarray,
    distances: np.ndarray,
) -> int:
    """Write the geometric mean of the inputs' D / L to `fused_ids` and `distances`, and return the count.

    The mean has the same order as the product, and does not underflow in float32.
    """
    entry_count = depth = len(listed)
    for r in range(depth):
        fused_ids[r], products[listed[r]] = listed[r], 1
    for q in range(np.int64(listed[0]), len(graph.lists), len(sums)):
        for r in range(_compute_row_distances(graph, q, sums, input_ids, distances)):
            j = input_ids[r]
            if not products[j]:
                fused_ids[entry_count], products[j] = j, 1
                entry_count += 1
            products[j] = max(products[j] * distances[r] / depth, 1e-300)
    for r in range(entry_count):
        distances[r], products[fused_ids[r]] = products[fused_ids[r]] ** (len(sums) / len(graph.lists)), 0
    return entry_count


@kernel
def _decode_ids(lists: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    depth = lists.shape[1]
    result = np.empty((len(rows), depth), np.int32)
    for i in range(len(rows)):
        for r in range(depth):
            position = np.uint32(keys[i, r])
            result[i, r] = lists[rows[i], position] if position < depth else position - depth
    return result
