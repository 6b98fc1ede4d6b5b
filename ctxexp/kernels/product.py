"""Sparse matrix products that are evaluated on demand, and stored only by `Product.to_csr`.

Neighboring items have nearly the same columns. So `TILE` rows of the left factor are gathered into one dense
tile, with one row in each SIMD lane, and each entry of the right factor is read once for the whole tile.
Callers should pass rows in the order of `compute_locality_order`, as the sorts do.
"""

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import TILE, split_rows
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.simd import broadcast_scalar, load_vector, store_vector
from ctxexp.kernels.sorting import PADDING_KEY, pack_sort_key, partition_smallest, unpack_scores
from ctxexp.kernels.sparse import CsrArrays, get_csr_arrays
from ctxexp.kernels.stacking import stack_blocks, stack_horizontally, stack_vertically

_TileBuffers = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The slot of each column, the left and the product's column of each slot, and their values by slot."""


class Product:
    """The float32 product `left` · `right`.

    `compute_entries` is a `ScoreFunction`, and `find_candidates` is a `CandidateFunction`.
    """

    def __init__(self, left: csr_array, right: csr_array) -> None:
        self.shape = left.shape[0], right.shape[1]
        self._slot_count = max(right.shape) + 1
        self._factors = get_csr_arrays(left), get_csr_arrays(right)

    @staticmethod
    def from_sum(*terms: tuple[csr_array, csr_array]) -> Product:
        """Return the sum of the products of the (left, right) pairs `terms`, as one product."""
        left_factors, right_factors = zip(*terms, strict=True)
        return Product(stack_horizontally(left_factors), stack_vertically(right_factors))

    def compute_entries(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the entries (`rows[i]`, `ids[i, r]`), float32 [m, w]."""
        return self._evaluate_rows(rows, ids, 0)[0]

    def find_top_unlisted(
        self, rows: np.ndarray, ids: np.ndarray, unlisted_count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find up to `unlisted_count` largest positive entries of each row whose columns are not in `ids`.

        Returns:
            The result of `compute_entries`, and the columns and values of the unlisted entries. These are in
            descending order, with ties by increasing column, and padded with column 0 and value -inf.
        """
        listed_scores, keys, key_count = self._evaluate_rows(rows, ids, unlisted_count)
        keys = np.sort(keys[:, :key_count], axis=1)
        return listed_scores, keys.astype(np.int32), unpack_scores(keys)

    def find_candidates(self, rows: np.ndarray, listed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `listed_ids` followed by the unlisted items that could enter them, and their entries."""
        scores, unlisted_ids, unlisted_scores = self.find_top_unlisted(rows, listed_ids, listed_ids.shape[1])
        return np.hstack([listed_ids, unlisted_ids]), np.hstack([scores, unlisted_scores])

    def to_csr(self, row_order: np.ndarray | None = None) -> csr_array:
        """Return all nonzero entries. If the rows are items, `row_order` should be their locality order."""
        blocks = split_rows(self.shape[0] if row_order is None else row_order, 512)
        return stack_blocks(
            lambda rows: _compute_nonzeros(*self._factors, rows, self._get_buffers()), blocks, self.shape
        )

    def _evaluate_rows(
        self, rows: np.ndarray, ids: np.ndarray, unlisted_count: int
    ) -> tuple[np.ndarray, np.ndarray, int]:
        ids = np.ascontiguousarray(ids, np.int32)
        return _evaluate_rows(*self._factors, rows, ids, unlisted_count, self._get_buffers())

    def _get_buffers(self) -> _TileBuffers:
        slots, left_columns, product_columns = (
            get_scratch_buffer(name, self._slot_count, np.uint32)
            for name in ("slot", "left_columns", "product_columns")
        )
        left_values, sums = (
            get_scratch_buffer(name, self._slot_count * TILE, np.float32).reshape(-1, TILE)
            for name in ("left_values", "product_values")
        )
        return slots, left_columns, product_columns, left_values, sums


@kernel
def _multiply_tile(left: CsrArrays, right: CsrArrays, rows: np.ndarray, buffers: _TileBuffers) -> int:
    """Write entry (`rows[lane]`, j) to `sums[slots[j], lane]`, and return the number of slots in use.

    Slots start at 1, so `sums[0]` is the zero value of all other columns. `product_columns[slots[j]]` is j.
    The caller must reset `slots` to zero.
    """
    slots, left_columns, product_columns, left_values, sums = buffers
    indptr, indices, data = left
    left_count, zeros = 0, broadcast_scalar(0)
    for lane in range(len(rows)):
        for offset in range(np.uint64(indptr[rows[lane]]), np.uint64(indptr[rows[lane] + 1])):
            column = indices[offset]
            if not slots[column]:
                left_count += 1
                slots[column], left_columns[left_count] = left_count, column
                store_vector(left_values, left_count, zeros)
            left_values[slots[column], lane] += data[offset]
    for left_slot in range(1, left_count + 1):
        slots[left_columns[left_slot]] = 0

    indptr, indices, data = right
    slot_count = 0
    for left_slot in range(1, left_count + 1):
        factors, right_row = load_vector(left_values, left_slot), left_columns[left_slot]
        for offset in range(np.uint64(indptr[right_row]), np.uint64(indptr[right_row + 1])):
            j = indices[offset]
            if not slots[j]:
                slot_count += 1
                slots[j], product_columns[slot_count] = slot_count, j
                store_vector(sums, slot_count, zeros)
            slot = slots[j]
            store_vector(sums, slot, load_vector(sums, slot) + broadcast_scalar(data[offset]) * factors)
    return slot_count


@kernel
def _evaluate_rows(
    left: CsrArrays,
    right: CsrArrays,
    rows: np.ndarray,
    ids: np.ndarray,
    unlisted_count: int,
    buffers: _TileBuffers,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the entries at `ids`, the unsorted keys of the top unlisted entries, and the most in any row."""
    slots, _, product_columns, _, sums = buffers
    sum_bits = sums.view(np.int32)
    listed_scores, keys = np.empty(ids.shape, np.float32), np.empty((len(rows), unlisted_count), np.int64)
    row_keys, max_key_count = np.empty(4 * unlisted_count, np.int64), 0
    for start in range(0, len(rows), TILE):
        slot_count = _multiply_tile(left, right, rows[start : start + TILE], buffers)
        for i in range(start, min(start + TILE, len(rows))):
            lane = np.uint64(i - start)
            for column in range(ids.shape[1]):
                listed_scores[i, column] = sums[slots[np.uint32(ids[i, column])], lane]
            if not unlisted_count:
                continue
            for j in ids[i]:
                sums[slots[np.uint32(j)], lane] = 0
            key_count, threshold = 0, 0  # The keys of positive values are negative.
            for slot in range(1, slot_count + 1):
                row_keys[key_count] = pack_sort_key(sum_bits[slot, lane], np.int64(product_columns[slot]))
                key_count += row_keys[key_count] < threshold
                if key_count == len(row_keys) or (slot == slot_count and key_count > unlisted_count):
                    partition_smallest(row_keys, key_count, unlisted_count)
                    key_count, threshold = unlisted_count, row_keys[unlisted_count - 1]
            for column in range(unlisted_count):
                keys[i, column] = row_keys[column] if column < key_count else PADDING_KEY
            max_key_count = max(max_key_count, key_count)
        for slot in range(1, slot_count + 1):
            slots[product_columns[slot]] = 0
    return listed_scores, keys, max_key_count


@kernel
def _compute_nonzeros(
    left: CsrArrays, right: CsrArrays, rows: np.ndarray, buffers: _TileBuffers
) -> CsrArrays:
    """Return the row lengths, columns and values of the nonzero entries in `rows`."""
    slots, _, product_columns, _, sums = buffers
    row_lengths, indices, data = np.empty(len(rows), np.int64), np.empty(0, np.int32), np.empty(0, np.float32)
    entry_count = 0
    for start in range(0, len(rows), TILE):
        slot_count = _multiply_tile(left, right, rows[start : start + TILE], buffers)
        if entry_count + slot_count * TILE >= len(indices):
            capacity = 2 * (entry_count + slot_count * TILE) + 1
            old_indices, old_data = indices, data
            indices, data = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
            for offset in range(entry_count):
                indices[offset], data[offset] = old_indices[offset], old_data[offset]
        for i in range(start, min(start + TILE, len(rows))):
            row_start = entry_count
            for slot in range(1, slot_count + 1):
                value = sums[slot, np.uint64(i - start)]
                indices[np.uint64(entry_count)], data[np.uint64(entry_count)] = product_columns[slot], value
                entry_count += value != 0
            row_lengths[i] = entry_count - row_start
        for slot in range(1, slot_count + 1):
            slots[product_columns[slot]] = 0
    return row_lengths, indices[:entry_count].copy(), data[:entry_count].copy()
