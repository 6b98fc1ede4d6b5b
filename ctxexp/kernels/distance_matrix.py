"""A mutable matrix of pairwise distances, in dense or sparse storage.

Kernels read both forms through one interface, a row at a time: `load_row`, then `unload_row`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import TILE, split_rows
from ctxexp.kernels.scratch import get_filled_buffer, get_scratch_buffer, reset_entries
from ctxexp.kernels.sorting import ScoredLists, select_top_k
from ctxexp.kernels.sparse import CsrArrays, build_csr_matrix, get_csr_arrays, pad_rows, transpose_csr
from ctxexp.utils.parallel import map_parallel, run_parallel

DistanceArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.float32]
"""`indptr`, `indices`, `data`, and the fill value of unstored pairs. A dense matrix has empty `indices`."""

AffineUpdate = tuple[np.float32, np.float32]
"""The `shift` and `divisor` of D ← shift + D/divisor."""

UpdateFunction = Callable[[np.ndarray], CsrArrays]
"""Maps a block of rows to their new entries, without duplicates. It may read the old values of those rows."""

IDENTITY_UPDATE = np.float32(0), np.float32(1)

UPDATE_WIDTH = 1024
"""The row width that `split_rows` assumes for the blocks of an update."""


class DistanceMatrix(ABC):
    """float32 distances [n, n]. Kernels receive `arrays`."""

    arrays: DistanceArrays

    @property
    def item_count(self) -> int:
        return len(self.arrays[0]) - 1

    @abstractmethod
    def get_maximum(self) -> float:
        """Return the largest distance."""

    @abstractmethod
    def to_transposed(self) -> DistanceMatrix:
        """Return a transposed copy."""

    @abstractmethod
    def apply_update(self, compute_entries: UpdateFunction, shift: float, divisor: float = 1) -> None:
        """Set D ← min(D′, D′ᵀ) with a zero diagonal.

        D′ has the entries that `compute_entries` returns, and `shift` + D/`divisor` elsewhere.
        """

    def read_entries(self, rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the distances from rows[i] to indices[indptr[i] : indptr[i + 1]], concatenated."""
        row_buffer = get_scratch_buffer("read", self.item_count, np.float32)
        return _read_entries(self.arrays, rows, indptr, indices, row_buffer)

    def get_row_buffer(self) -> np.ndarray:
        """Return this thread's buffer [n] for `load_row`, set to the fill value."""
        return get_filled_buffer("distance_row", self.item_count, self.arrays[3])

    def find_nearest(self, primary_lists: np.ndarray, secondary_lists: np.ndarray, depth: int) -> np.ndarray:
        """Return each item's `depth` nearest items, int32 [n, depth].

        Ties follow the order of `primary_lists`, then of `secondary_lists`, then of the stored columns.
        """
        lists = np.empty((self.item_count, depth), np.int32)
        self._sort_rows(primary_lists, secondary_lists, lists)
        return lists

    def to_scored_lists(
        self, primary_lists: np.ndarray, secondary_lists: np.ndarray, depth: int
    ) -> ScoredLists:
        """Return the lists of `find_nearest` and their negated distances. This invalidates the matrix."""
        result = ScoredLists(self._get_output_buffer(depth), np.empty((self.item_count, depth), np.float32))
        self._sort_rows(primary_lists, secondary_lists, *result)
        return result

    def _sort_rows(
        self,
        primary_lists: np.ndarray,
        secondary_lists: np.ndarray,
        lists: np.ndarray,
        scores: np.ndarray | None = None,
    ) -> None:
        """Write the nearest items to `lists`, and their negated distances to `scores` unless it is None."""
        tie_orders = np.ascontiguousarray(primary_lists), np.ascontiguousarray(secondary_lists)
        depth = lists.shape[1]

        def sort_block(rows: np.ndarray) -> None:
            buffers = self.get_row_buffer(), get_scratch_buffer("seen", self.item_count, np.int32)
            candidates = _collect_candidates(self.arrays, rows, *tie_orders, depth, *buffers)
            ids, values, order = _select_padded(candidates, depth)
            block = slice(rows[0], rows[-1] + 1)
            _gather_columns(ids, order, lists[block])
            if scores is not None:
                _gather_columns(values, order, scores[block])

        run_parallel(sort_block, split_rows(self.item_count, max(depth, secondary_lists.shape[1])))

    def _get_output_buffer(self, depth: int) -> np.ndarray:
        return np.empty((self.item_count, depth), np.int32)


class DenseDistanceMatrix(DistanceMatrix):
    """Stores all pairs in `values`, a C-contiguous float32 array [n, n] that updates modify in place."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        indptr = len(values) * np.arange(len(values) + 1, dtype=np.int64)
        self.arrays = indptr, np.empty(0, np.uint32), values.ravel(), np.float32(0)

    def get_maximum(self) -> float:
        return float(self.values.max())

    def to_transposed(self) -> DenseDistanceMatrix:
        return DenseDistanceMatrix(self.values.T.copy())

    def apply_update(self, compute_entries: UpdateFunction, shift: float, divisor: float = 1) -> None:
        affine, blocks = (np.float32(shift), np.float32(divisor)), split_rows(self.item_count, UPDATE_WIDTH)
        run_parallel(
            lambda rows: _update_dense_rows(self.values, rows, compute_entries(rows), affine), blocks
        )
        run_parallel(lambda rows: _symmetrize_dense_rows(self.values, rows[0], rows[-1] + 1), blocks)

    def _get_output_buffer(self, depth: int) -> np.ndarray:
        # `_sort_rows` reads a row for the last time just before it writes that row's list.
        return self.values.view(np.int32) if depth == self.item_count else super()._get_output_buffer(depth)


class SparseDistanceMatrix(DistanceMatrix):
    """Unstored pairs have `fill_value`, which no stored pair exceeds. `matrix` must store its diagonal."""

    def __init__(self, matrix: csr_array, fill_value: float | np.float32) -> None:
        self.arrays = *get_csr_arrays(matrix), np.float32(fill_value)

    def get_maximum(self) -> float:
        return float(self.arrays[3])

    def to_transposed(self) -> SparseDistanceMatrix:
        indptr, indices, data, fill_value = self.arrays
        matrix = build_csr_matrix(np.diff(indptr), indices.view(np.int32), data, self.item_count)
        return SparseDistanceMatrix(transpose_csr(matrix), fill_value)

    def apply_update(self, compute_entries: UpdateFunction, shift: float, divisor: float = 1) -> None:
        affine, blocks = (np.float32(shift), np.float32(divisor)), split_rows(self.item_count, UPDATE_WIDTH)
        self._append_entries(blocks, self._update_stored(blocks, compute_entries, affine, use_minimum=False))
        self.arrays = *self.arrays[:3], affine[0] + self.arrays[3] / affine[1]
        # The transpose is a temporary, so it is freed before the matrix grows.
        new_entries = self._update_stored(
            blocks, _make_row_slicer(self.to_transposed().arrays), IDENTITY_UPDATE, use_minimum=True
        )
        self._append_entries(blocks, new_entries)

    def _update_stored(
        self,
        blocks: list[np.ndarray],
        compute_entries: UpdateFunction,
        affine: AffineUpdate,
        use_minimum: bool,
    ) -> list[CsrArrays]:
        """Update stored pairs in place, since allocation is slow, and return each block's unstored pairs."""

        def update_block(rows: np.ndarray) -> CsrArrays:
            entries = compute_entries(rows)
            positions = get_scratch_buffer("positions", self.item_count, np.int32)
            return _update_sparse_rows(self.arrays, rows, entries, affine, use_minimum, positions)

        return list(map_parallel(update_block, blocks))

    def _append_entries(self, blocks: list[np.ndarray], new_entries: list[CsrArrays]) -> None:
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(entries[0]) for entries in new_entries)]))
        if offsets[-1]:
            indptr = self.arrays[0] + offsets
            extended = indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)
            run_parallel(
                lambda index: _concatenate_rows(self.arrays, blocks[index], new_entries[index], extended),
                range(len(blocks)),
            )
            self.arrays = *extended, self.arrays[3]


def select_top_entries(candidates: CsrArrays, depth: int) -> ScoredLists:
    """Return the columns and values [m, depth] of each row's highest entries. The sort is stable."""
    ids, values, order = _select_padded(candidates, depth)
    result = ScoredLists(np.empty(order.shape, np.int32), np.empty(order.shape, np.float32))
    _gather_columns(ids, order, result.lists)
    _gather_columns(values, order, result.scores)
    return result


def _select_padded(candidates: CsrArrays, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the padded columns and values [m, w], and the positions [m, depth] of the highest values."""
    ids, values = pad_rows(candidates, np.arange(len(candidates[0]) - 1, dtype=np.int32), depth)
    return ids, values, select_top_k(values, depth)


def stack_rows(blocks: Iterable[CsrArrays], column_count: int) -> csr_array:
    """Stack blocks of rows vertically into one matrix with `column_count` columns."""
    indptrs, indices, data = zip(*blocks, strict=True)
    lengths = np.concatenate([np.diff(indptr) for indptr in indptrs])
    return build_csr_matrix(
        lengths, np.concatenate(indices).view(np.int32), np.concatenate(data), column_count
    )


def _make_row_slicer(matrix: DistanceArrays) -> UpdateFunction:
    def slice_rows(rows: np.ndarray) -> CsrArrays:
        indptr = matrix[0][rows[0] : rows[-1] + 2]
        return indptr - indptr[0], matrix[1][indptr[0] : indptr[-1]], matrix[2][indptr[0] : indptr[-1]]

    return slice_rows


@kernel
def load_row(matrix: DistanceArrays, q: int, row_buffer: np.ndarray) -> np.ndarray:
    """Return row q as a dense array [n], valid until `unload_row`. `row_buffer` is `get_row_buffer()`."""
    indptr, indices, data, _ = matrix
    if not len(indices):
        return data[indptr[q] : indptr[q + 1]]
    for p in range(np.uint64(indptr[q]), np.uint64(indptr[q + 1])):
        row_buffer[indices[p]] = data[p]
    return row_buffer


@kernel
def unload_row(matrix: DistanceArrays, q: int, row_buffer: np.ndarray) -> None:
    """Restore the fill value in the entries of `row_buffer` that `load_row` wrote for row q."""
    indptr, indices, _, fill_value = matrix
    for j in indices[indptr[q] : indptr[q + 1]]:
        row_buffer[j] = fill_value


@kernel
def _read_entries(
    matrix: DistanceArrays, rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray, row_buffer: np.ndarray
) -> np.ndarray:
    """`row_buffer` needs no initial value: each entry is written before it is read."""
    distances = np.empty(len(indices), np.float32)
    for i in range(len(rows)):
        requested = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        for p in requested:
            row_buffer[indices[p]] = matrix[3]
        row = load_row(matrix, rows[i], row_buffer)
        for p in requested:
            distances[p] = row[indices[p]]
    return distances


@kernel
def _collect_candidates(
    matrix: DistanceArrays,
    rows: np.ndarray,
    primary_lists: np.ndarray,
    secondary_lists: np.ndarray,
    depth: int,
    row_buffer: np.ndarray,
    seen: np.ndarray,
) -> CsrArrays:
    """Return a superset of each row's `depth` nearest items, in tie-break order, with negated distances."""
    indptr, indices, _, _ = matrix
    item_count, primary_depth, secondary_depth = (
        len(indptr) - 1,
        primary_lists.shape[1],
        secondary_lists.shape[1],
    )
    all_ids, capacity = np.arange(0 if len(indices) else item_count).astype(np.uint32), 0
    for q in rows:
        capacity += min(item_count, primary_depth + secondary_depth + indptr[q + 1] - indptr[q])
    ids, scores = np.empty(capacity + 1, np.uint32), np.empty(capacity + 1, np.float32)
    zero = np.float32(0)  # Subtracting from it negates a distance without producing -0.0.
    result_indptr, length = np.zeros(len(rows) + 1, np.int64), np.uint64(0)
    for i in range(len(rows)):
        q, threshold = rows[i], np.float32(0 if primary_depth >= depth else np.inf)
        row, row_tag = load_row(matrix, q, row_buffer), np.int32(i + 1)
        for j in primary_lists[q].view(np.uint32):
            ids[length], scores[length], seen[j], threshold = (
                j,
                zero - row[j],
                row_tag,
                max(threshold, row[j]),
            )
            length += np.uint64(1)
        stored_ids = indices[indptr[q] : indptr[q + 1]] if len(indices) else all_ids
        # After a list of all items, the remaining sources have no unseen id.
        stored_ids = stored_ids[: 0 if secondary_depth == item_count else item_count]
        for source in (secondary_lists[q].view(np.uint32), stored_ids):
            for j in source[: 0 if primary_depth == item_count else item_count]:
                if row[j] <= threshold and seen[j] != row_tag:
                    ids[length], scores[length], seen[j] = j, zero - row[j], row_tag
                    length += np.uint64(1)
        unload_row(matrix, q, row_buffer)
        result_indptr[i + 1] = length
    reset_entries(seen, ids[:length])
    return result_indptr, ids, scores


@kernel
def _gather_columns(values: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    """Write `take_along_axis(values, order, 1)` to `out`, without converting `order` to 64 bits."""
    for i in range(len(order)):
        for r in range(order.shape[1]):
            out[i, r] = values[i, np.uint32(order[i, r])]


@kernel
def _update_dense_rows(
    values: np.ndarray, rows: np.ndarray, entries: CsrArrays, affine: AffineUpdate
) -> None:
    """Apply `affine` to `rows`, overwrite them with `entries`, and zero their diagonal."""
    (indptr, indices, data), (shift, divisor) = entries, affine
    for i in range(len(rows)):
        row = values[rows[i]]
        for j in range(len(row)):
            row[j] = shift + row[j] / divisor
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            row[indices[p]] = data[p]
        row[rows[i]] = 0


@kernel
def _symmetrize_dense_rows(values: np.ndarray, start: int, stop: int) -> None:
    """Set both directions of a pair to their minimum, for the pairs whose lower id is in [start, stop)."""
    row_start, row_stop = np.uint64(start), np.uint64(stop)
    for column_start in range(start, len(values), TILE):
        column_stop = np.uint64(min(column_start + TILE, len(values)))
        for q in range(row_start, row_stop):
            for j in range(np.uint64(column_start), column_stop):
                values[q, j] = values[j, q] = min(values[q, j], values[j, q])


@kernel
def _update_sparse_rows(
    matrix: DistanceArrays,
    rows: np.ndarray,
    entries: CsrArrays,
    affine: AffineUpdate,
    use_minimum: bool,
    positions: np.ndarray,
) -> CsrArrays:
    """Apply `affine` to `rows`, overwrite them with `entries`, and return the entries that are not stored.

    With `use_minimum`, an entry replaces only a larger value. `positions` is zero before and after the call.
    """
    (indptr, indices, data, _), (shift, divisor) = matrix, affine
    new_indices, new_data = np.empty(len(entries[1]), np.uint32), np.empty(len(entries[1]), np.float32)
    new_indptr, length = np.zeros(len(rows) + 1, np.int64), 0
    for i in range(len(rows)):
        start, stop = indptr[rows[i]], indptr[rows[i] + 1]
        stored_ids, row = indices[start:stop], data[start:stop]
        for r in range(len(row)):
            row[r], positions[stored_ids[r]] = shift + row[r] / divisor, r + 1
        for p in range(np.uint64(entries[0][i]), np.uint64(entries[0][i + 1])):
            j, value = entries[1][p], entries[2][p]
            if positions[j]:
                position = np.uint32(positions[j] - 1)
                row[position] = min(value, row[position]) if use_minimum else value
            else:
                new_indices[length], new_data[length] = j, value
                length += 1
        row[positions[rows[i]] - 1], new_indptr[i + 1] = 0, length
        reset_entries(positions, stored_ids)
    return new_indptr, new_indices[:length].copy(), new_data[:length].copy()


@kernel
def _concatenate_rows(
    matrix: DistanceArrays, rows: np.ndarray, new_entries: CsrArrays, out: CsrArrays
) -> None:
    """Write each row's stored pairs to `out`, followed by its `new_entries`."""
    for i in range(len(rows)):
        offset = np.uint64(out[0][rows[i]])
        for (indptr, indices, data), q in ((matrix[:3], np.int64(rows[i])), (new_entries, i)):
            for p in range(np.uint64(indptr[q]), np.uint64(indptr[q + 1])):
                out[1][offset], out[2][offset] = indices[p], data[p]
                offset += np.uint64(1)
