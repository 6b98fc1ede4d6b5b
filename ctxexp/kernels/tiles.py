"""Chains of sparse products on a few rows at a time, whose intermediate results are never stored in full."""

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.simd import LANES, broadcast_scalar, load_vector, store_vector
from ctxexp.kernels.sparse import CsrArrays


class Tile:
    """Up to `LANES` rows of a matrix, dense over the items in their lists.

    The dense form is float32 [1 + len(items), LANES], with one matrix row per SIMD lane. Its row 0 is zero,
    and represents every item outside the tile.
    """

    def __init__(self, listed: np.ndarray, item_count: int) -> None:
        """`listed` is int32 [row_count, depth]: the rows' lists, with ids below `item_count`."""
        self._item_count = item_count
        self.items, self._positions = find_unique_ids(listed.view(np.uint32), item_count)

    def add_neighbors(self, matrix: CsrArrays) -> int:
        """Append to `items` the columns that `matrix` stores in their rows. Return the previous length."""
        previous_count = len(self.items)
        if previous_count < self._item_count:
            self.items = _append_neighbors(self.items, matrix, self._get_slots())
        return previous_count

    def scatter_values(self, values: np.ndarray) -> np.ndarray:
        """Return the dense form of float32 `values` [row_count, width] at the first ranks of the lists."""
        return _scatter_values(self._positions, values, self._allocate_dense())

    def gather_values(self, dense: np.ndarray) -> np.ndarray:
        """Return the entries [row_count, depth] of `dense` on the rows' lists."""
        return _gather_values(self._positions, dense)

    def multiply_matrix(self, dense: np.ndarray, matrix: CsrArrays, item_count: int) -> np.ndarray:
        """Return dense · matrix, reading the first `item_count` items. Their neighbors must be in `items`."""
        slots, result = self._get_slots(), self._allocate_dense()
        return _multiply_tile(self.items, item_count, dense, matrix, False, slots, result)

    def multiply_transposed(self, dense: np.ndarray, matrix: CsrArrays, item_count: int) -> np.ndarray:
        """Return dense · matrixᵀ for the first `item_count` items, and 0 for the others."""
        slots, result = self._get_slots(), self._allocate_dense()
        return _multiply_tile(self.items, item_count, dense, matrix, True, slots, result)

    def _get_slots(self) -> np.ndarray:
        return get_scratch_buffer("slot", self._item_count, np.uint32)

    def _allocate_dense(self) -> np.ndarray:
        """Return a dense form of zeros, aligned to 64 bytes for vector loads."""
        length = (len(self.items) + 1) * LANES
        buffer = np.zeros(length + 16, np.float32)
        return buffer[-buffer.ctypes.data % 64 // 4 :][:length].reshape(-1, LANES)


def split_into_tiles(lists: np.ndarray) -> list[np.ndarray]:
    """Partition the row indices of `lists` into groups of up to `LANES` whose lists overlap."""
    return np.split(compute_locality_order(lists), range(LANES, len(lists), LANES))


@kernel
def sum_columns(lists: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the float64 column sums [n] of the matrix with `values` [n, width] at the first ranks."""
    sums = np.zeros(len(lists))
    for q in range(len(lists)):
        for r in range(values.shape[1]):
            sums[np.uint32(lists[q, r])] += values[q, r]
    return sums


def find_unique_ids(ids: np.ndarray, item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Deduplicate uint32 `ids` [row_count, width], which are below `item_count`.

    Returns the distinct ids in order of first occurrence, and every id's one-based position among them.
    """
    return _enumerate_ids(ids, get_scratch_buffer("slot", item_count, np.uint32))


@kernel
def _enumerate_ids(ids: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    items, positions, unique_count = np.empty(ids.size, np.uint32), np.empty(ids.shape, np.uint32), 0
    for lane in range(len(ids)):
        for r in range(ids.shape[1]):
            j = ids[lane, r]
            if not slots[j]:
                items[unique_count], slots[j] = j, unique_count + 1
                unique_count += 1
            positions[lane, r] = slots[j]
    for j in items[:unique_count]:
        slots[j] = 0
    return items[:unique_count].copy(), positions


@kernel
def _append_neighbors(items: np.ndarray, matrix: CsrArrays, slots: np.ndarray) -> np.ndarray:
    indptr, indices, _ = matrix
    extended, length = np.empty(len(slots) + 1, np.uint32), len(items)
    for index in range(length):
        extended[index], slots[items[index]] = items[index], 1
    for item in items:
        for j in indices[indptr[item] : indptr[item + 1]]:
            extended[np.uint64(length)] = j
            length += slots[j] == 0
            slots[j] = 1
    for j in extended[:length]:
        slots[j] = 0
    return extended[:length].copy()


@kernel
def _scatter_values(positions: np.ndarray, values: np.ndarray, dense: np.ndarray) -> np.ndarray:
    for lane in range(len(positions)):
        for r in range(values.shape[1]):
            dense[positions[lane, r], lane] = values[lane, r]
    return dense


@kernel
def _gather_values(positions: np.ndarray, dense: np.ndarray) -> np.ndarray:
    values = np.empty(positions.shape, np.float32)
    for lane in range(len(positions)):
        for r in range(positions.shape[1]):
            values[lane, r] = dense[positions[lane, r], lane]
    return values


@kernel
def _multiply_tile(
    items: np.ndarray,
    item_count: int,
    dense: np.ndarray,
    matrix: CsrArrays,
    transpose: bool,
    slots: np.ndarray,
    result: np.ndarray,
) -> np.ndarray:
    indptr, indices, data = matrix
    for index in range(len(items)):
        slots[items[index]] = index + 1
    for slot in range(1, item_count + 1):
        entries = range(np.uint64(indptr[items[slot - 1]]), np.uint64(indptr[items[slot - 1] + 1]))
        if transpose:
            total = load_vector(dense, 0)
            for p in entries:
                total = total + broadcast_scalar(data[p]) * load_vector(dense, slots[indices[p]])
            store_vector(result, slot, total)
        elif dense[slot].any():
            source = load_vector(dense, slot)
            for p in entries:
                target = slots[indices[p]]
                store_vector(result, target, load_vector(result, target) + broadcast_scalar(data[p]) * source)
    for j in items:
        slots[j] = 0
    return result
