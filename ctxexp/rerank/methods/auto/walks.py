"""Walk profiles: rows of (I − αS)⁻¹, each solved on the subgraph around its item."""

import math

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import TILE, compute_locality_order, map_rows
from ctxexp.kernels.graphs import normalize_symmetric
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.simd import broadcast_scalar, get_vector_buffer, load_vector, store_vector
from ctxexp.kernels.sorting import ScoreFunction
from ctxexp.kernels.sparse import CsrArrays, build_knn_graph, get_csr_arrays

RELATIVE_ERROR = 0.02
"""The fraction of the initial error that remains when the iteration stops."""


def compute_profiles(graph: csr_array, lists: np.ndarray, alpha: float, profile_size: int) -> csr_array:
    """Return [n, n]: the square roots of the `profile_size` largest entries of each row, at unit length.

    S is the symmetric `graph`, divided by the square roots of its degrees. `TILE` neighboring items are
    solved together, on the subgraph of the items in their `lists`.
    """
    transitions = get_csr_arrays(alpha * normalize_symmetric(graph))
    momenta = _compute_chebyshev_momenta(alpha)
    values = np.empty((len(lists), profile_size), np.float32)

    def solve_block(rows: np.ndarray) -> np.ndarray:
        ids, mass = (
            np.empty((len(rows), profile_size), np.int32),
            np.empty((len(rows), profile_size), np.float32),
        )
        for start in range(0, len(rows), TILE):
            tile, slots = rows[start : start + TILE], get_scratch_buffer("slot", len(lists), np.uint32)
            node_ids, subgraph = _extract_subgraph(transitions, lists, tile, slots)
            visits = _solve_walks(subgraph, len(tile), momenta, *get_vector_buffer("walks", 2, len(node_ids)))
            order = np.argpartition(visits, -profile_size, axis=1)
            _gather_last_columns(
                order, node_ids, visits, ids[start : start + TILE], mass[start : start + TILE]
            )
        values[rows] = np.sqrt(mass / mass.sum(axis=1, keepdims=True))
        return ids

    return build_knn_graph(map_rows(solve_block, compute_locality_order(lists), profile_size), values)


def make_overlap_scorer(profiles: csr_array) -> ScoreFunction:
    """Return the inner product of rows of `profiles`. For few pairs per row, it is faster than `Product`."""
    csr_arrays, width = get_csr_arrays(profiles), profiles.shape[1]
    return lambda rows, ids: _compute_overlaps(
        csr_arrays, rows, ids, get_scratch_buffer("row", width, np.float32)
    )


def _compute_chebyshev_momenta(alpha: float) -> np.ndarray:
    """Return the momentum of each step of the Chebyshev iteration, for a spectrum within ±`alpha`."""
    rate = alpha / (1 + math.sqrt(1 - alpha**2))
    momenta = [2 / (2 - alpha**2)]
    while rate ** len(momenta) > RELATIVE_ERROR:
        momenta.append(1 / (1 - alpha**2 * momenta[-1] / 4))
    return np.array(momenta, np.float32)


@kernel
def _gather_last_columns(
    order: np.ndarray, node_ids: np.ndarray, visits: np.ndarray, ids: np.ndarray, mass: np.ndarray
) -> None:
    """Fill `ids` and `mass` with the nodes that the last columns of `order` select, and their `visits`."""
    for i in range(len(ids)):
        for r, column in enumerate(order[i, -ids.shape[1] :]):
            ids[i, r], mass[i, r] = node_ids[column], visits[i, column]


@kernel
def _compute_overlaps(
    profiles: CsrArrays, rows: np.ndarray, ids: np.ndarray, dense_row: np.ndarray
) -> np.ndarray:
    indptr, indices, data = profiles
    result = np.empty(ids.shape, np.float32)
    for i in range(len(rows)):
        row_entries = range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1]))
        for p in row_entries:
            dense_row[indices[p]] = data[p]
        for r in range(ids.shape[1]):
            total = np.float32(0)
            for p in range(np.uint64(indptr[ids[i, r]]), np.uint64(indptr[ids[i, r] + 1])):
                total += data[p] * dense_row[indices[p]]
            result[i, r] = total
        for p in row_entries:
            dense_row[indices[p]] = 0
    return result


@kernel
def _extract_subgraph(
    graph: CsrArrays, lists: np.ndarray, tile: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, CsrArrays]:
    """Return the ids in the lists of `tile`, beginning with `tile` itself, and their induced subgraph."""
    indptr, indices, data = graph
    node_ids = np.empty(len(tile) * lists.shape[1], np.int32)
    node_count = capacity = 0
    for r in range(lists.shape[1]):
        for q in tile:
            j = np.uint32(lists[q, r])
            if not slots[j]:
                node_ids[node_count] = j
                node_count += 1
                slots[j] = node_count
                capacity += indptr[j + 1] - indptr[j]
    local_indptr = np.zeros(node_count + 1, np.int64)
    local_indices, local_data = np.empty(capacity + 1, np.uint32), np.empty(capacity + 1, np.float32)
    edge_count = np.uint64(0)
    for i in range(node_count):
        for p in range(np.uint64(indptr[node_ids[i]]), np.uint64(indptr[node_ids[i] + 1])):
            slot = slots[indices[p]]
            local_indices[edge_count], local_data[edge_count] = slot - 1, data[p]
            edge_count += np.uint64(slot > 0)
        local_indptr[i + 1] = edge_count
    for i in range(node_count):
        slots[node_ids[i]] = 0
    return node_ids[:node_count], (local_indptr, local_indices, local_data)


@kernel
def _solve_walks(
    graph: CsrArrays, lane_count: int, momenta: np.ndarray, current: np.ndarray, previous: np.ndarray
) -> np.ndarray:
    """Solve x = e + graph · x for the first `lane_count` unit vectors e, and return max(x, 0) as rows."""
    indptr, indices, data = graph
    for i in range(len(current)):
        for lane in range(TILE):
            current[i, lane], previous[i, lane] = i == lane, 0
    for momentum in momenta:
        for i in range(len(current)):
            total = broadcast_scalar(0)
            for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                total = total + broadcast_scalar(data[p]) * load_vector(current, indices[p])
            inertia = broadcast_scalar(1 - momentum) * load_vector(previous, i)
            store_vector(previous, i, broadcast_scalar(momentum) * total + inertia)
        for lane in range(lane_count):
            previous[lane, lane] += momentum
        current, previous = previous, current
    result = np.empty((lane_count, len(current)), np.float32)
    for i in range(len(current)):
        for lane in range(lane_count):
            result[lane, i] = max(current[i, lane], 0)
    return result
