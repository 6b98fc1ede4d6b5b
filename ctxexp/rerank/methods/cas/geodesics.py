"""Jensen–Shannon divergences between the rows of a sparse matrix, and shortest paths over them."""

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.candidates import collect_candidates
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import CandidateFunction
from ctxexp.kernels.sparse import CsrArrays, build_knn_graph, get_csr_arrays, transpose_csr

MIN_EDGE_LENGTH = 1e-30
"""Replaces a length of zero, which sparse matrix operations drop."""


def compute_jensen_shannon(matrix: csr_array, ids: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the float32 divergences [n, w], in bits, between each row q of `matrix` and its rows ids[q].

    The rows of `matrix` must sum to 1. They are processed in `order`.
    """
    csr_arrays = get_csr_arrays(matrix)
    data = csr_arrays[2]
    entropy_terms = data * np.log2(np.maximum(data, np.finfo(np.float32).tiny), dtype=np.float64)

    def compute_block(rows: np.ndarray) -> np.ndarray:
        positions = get_scratch_buffer("positions", len(ids), np.uint64)
        return _compute_divergences(csr_arrays, entropy_terms, rows, ids[rows], positions)

    return map_rows(compute_block, order, ids.shape[1], np.float32)


def make_geodesic_candidates(ids: np.ndarray, lengths: np.ndarray, max_length: float) -> CandidateFunction:
    """Return a function that scores candidates by their negated shortest path, capped at `max_length`.

    The undirected graph has an edge of lengths[q, r] between q and ids[q, r]. A search stops after it has
    settled as many items as a list contains. Unsettled items get their shortest path up to that point.
    """
    item_count, edges = len(ids), build_knn_graph(ids, np.maximum(lengths, MIN_EDGE_LENGTH))
    graph = get_csr_arrays(edges.maximum(transpose_csr(edges)))

    def find_candidates(rows: np.ndarray, listed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        buffers = (
            get_scratch_buffer("row", item_count, np.float64),
            get_scratch_buffer("touched", item_count + 1, np.uint32),
            get_scratch_buffer("slot", item_count + 1, np.uint32),
        )
        candidate_ids, slack = _search_shortest_paths(graph, rows, listed_ids, max_length, *buffers)
        return candidate_ids, slack - max_length

    return find_candidates


@kernel
def _compute_divergences(
    matrix: CsrArrays, entropy_terms: np.ndarray, rows: np.ndarray, ids: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Compute 1 + ½Σ(p·lg p + q·lg q − (p + q)·lg(p + q)) over the columns that both rows store."""
    indptr, indices, data = matrix
    divergences = np.empty(ids.shape, np.float32)
    for i in range(len(rows)):
        row_entries = range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1]))
        for p in row_entries:
            positions[indices[p]] = (p + np.uint64(1)) * np.uint64(data[p] > 0)
        for r in range(ids.shape[1]):
            total = 0.0
            for q in range(np.uint64(indptr[ids[i, r]]), np.uint64(indptr[ids[i, r] + 1])):
                if positions[indices[q]]:
                    p = positions[indices[q]] - np.uint64(1)
                    mixture = data[p] + data[q]
                    total += entropy_terms[p] + entropy_terms[q] - mixture * np.log2(mixture)
            divergences[i, r] = 1 + total / 2
        for p in row_entries:
            positions[indices[p]] = 0
    return divergences


@kernel
def _search_shortest_paths(
    graph: CsrArrays,
    rows: np.ndarray,
    listed_ids: np.ndarray,
    max_length: float,
    slack: np.ndarray,
    touched_ids: np.ndarray,
    heap_positions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Run Dijkstra's algorithm on `slack`, which is `max_length` minus the path length, and 0 if unreached.

    heap[1 : heap_size + 1] is a max-heap by slack, and `heap_positions` maps an item to its index there.
    """
    indptr, indices, lengths = graph
    shape = len(rows), 2 * listed_ids.shape[1]
    ids, scores, width = np.empty(shape, np.int32), np.empty(shape, np.float64), 0
    heap = np.empty(len(heap_positions), np.uint32)
    for i in range(len(rows)):
        heap[1] = touched_ids[0] = rows[i]
        slack[rows[i]], heap_size, touched_count = max_length, 1, 1
        for _ in range(listed_ids.shape[1]):
            if not heap_size:
                break
            item, heap_size = heap[1], heap_size - 1
            _sift_down(heap, heap_positions, slack, heap[heap_size + 1], heap_size)
            item_slack = slack[item]
            for p in range(np.uint64(indptr[item]), np.uint64(indptr[item + 1])):
                j = indices[p]
                if item_slack - lengths[p] > slack[j]:
                    if slack[j] == 0:
                        heap_size += 1
                        heap_positions[j], touched_ids[touched_count] = heap_size, j
                        touched_count += 1
                    slack[j] = item_slack - lengths[p]
                    _sift_up(heap, heap_positions, slack, j)
        for j in touched_ids[:touched_count]:
            heap_positions[j] = 0
        length = collect_candidates(slack, touched_ids[:touched_count], listed_ids[i], ids[i], scores[i])
        width = max(width, length)
    return ids[:, :width], scores[:, :width]


@kernel
def _sift_up(heap: np.ndarray, heap_positions: np.ndarray, slack: np.ndarray, item: int) -> None:
    """Restore the heap order after the slack of `item` has increased."""
    index = heap_positions[item]
    while index > 1 and slack[heap[np.uint32(index >> 1)]] < slack[item]:
        parent = heap[np.uint32(index >> 1)]
        heap[index], heap_positions[parent] = parent, index
        index = np.uint32(index >> 1)
    heap[index], heap_positions[item] = item, index


@kernel
def _sift_down(
    heap: np.ndarray, heap_positions: np.ndarray, slack: np.ndarray, item: int, heap_size: int
) -> None:
    """Replace the root by `item`, and restore the heap order."""
    index = np.uint32(1)
    while 2 * index <= heap_size:
        child = np.uint32(2 * index)
        child = np.uint32(child + (child < heap_size and slack[heap[child + 1]] > slack[heap[child]]))
        if slack[heap[child]] <= slack[item]:
            break
        heap[index], heap_positions[heap[child]] = heap[child], index
        index = child
    heap[index], heap_positions[item] = item, index
