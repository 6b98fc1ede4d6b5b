"""Construction of sparse float32 matrices from lists, and lookups in them. Column indices may be unsorted."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows, split_range, split_rows
from ctxexp.kernels.counting_sort import choose_part_count, compute_bucket_offsets
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import argsort_descending
from ctxexp.utils.parallel import run_parallel

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The `indptr`, `indices` and `data` of a CSR matrix."""


def get_csr_arrays(matrix: csr_array) -> CsrArrays:
    """Return int64 `indptr`, uint32 `indices` and float32 `data`: the types that kernels are compiled for."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int64), indices, matrix.data.astype(np.float32, copy=False)


def build_csr_matrix(
    row_lengths: np.ndarray, indices: np.ndarray, data: np.ndarray, column_count: int
) -> csr_array:
    """Return the matrix whose row i contains the next `row_lengths[i]` entries of `indices` and `data`."""
    indptr = np.zeros(len(row_lengths) + 1, np.int32 if len(indices) < 2**31 else np.int64)
    np.cumsum(row_lengths, out=indptr[1:])
    return csr_array((data, indices, indptr), shape=(len(row_lengths), column_count))


def build_knn_graph(ids: np.ndarray, weights: np.ndarray, width: int | None = None) -> csr_array:
    """Return the matrix with `weights` at the first K ids of each row. Zero weights are stored.

    Args:
        ids: Column indices [n, at least K].
        weights: The values [n, K], or [K] if they are the same for every row.
        width: The number of columns; n by default.
    """
    row_count, k = len(ids), weights.shape[-1]
    indices, data = np.empty((row_count, k), np.int32), np.empty((row_count, k), np.float32)

    def copy_block(rows: slice) -> None:
        indices[rows], data[rows] = ids[rows, :k], weights if weights.ndim == 1 else weights[rows]

    run_parallel(copy_block, split_range(row_count, k))
    return build_csr_matrix(np.full(row_count, k), indices.ravel(), data.ravel(), width or row_count)


def transpose_csr(matrix: csr_array) -> csr_array:
    """Return the transpose of `matrix` in CSR format, with sorted column indices and the same dtype."""
    (row_count, column_count), entry_count = matrix.shape, matrix.nnz
    indptr, indices = (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32, copy=False).view(np.uint32),
    )
    part_count = choose_part_count(entry_count, column_count)
    row_bounds = np.searchsorted(indptr, np.arange(part_count + 1) * entry_count // part_count)
    offsets, cursors = compute_bucket_offsets(indices, indptr[row_bounds], column_count)
    new_indices, new_data = np.empty(entry_count, np.int32), np.empty(entry_count, matrix.dtype)

    def scatter_part(i: int) -> None:
        start, stop = row_bounds[i : i + 2]
        _scatter_columns((indptr, indices, matrix.data), start, stop, cursors[i], new_indices, new_data)

    run_parallel(scatter_part, range(part_count))
    return build_csr_matrix(np.diff(offsets), new_indices, new_data, row_count)


def scale_rows(matrix: csr_array, factors: np.ndarray) -> csr_array:
    """Return diag(`factors`) · `matrix`. The result shares the index arrays of `matrix`."""
    return combine_with_rows(np.multiply, matrix, factors.astype(np.float32))


def combine_with_rows(operation: np.ufunc, matrix: csr_array, row_values: np.ndarray) -> csr_array:
    """Return the matrix of `operation(matrix[i, j], row_values[i])`, sharing the indices of `matrix`."""
    indptr = matrix.indptr.astype(np.int64)
    data = np.empty(len(matrix.data), np.result_type(matrix.data, row_values))
    row_values = row_values.astype(data.dtype)

    def combine_block(rows: slice) -> None:
        _repeat_row_values(indptr, row_values, rows.start, rows.stop, data)
        entries = slice(indptr[rows.start], indptr[rows.stop])
        operation(matrix.data[entries], data[entries], out=data[entries])

    run_parallel(combine_block, split_range(len(row_values), compute_mean_row_length(matrix)))
    return replace_values(matrix, data)


def map_values(function: Callable[[np.ndarray], np.ndarray], matrix: csr_array) -> csr_array:
    """Apply the elementwise `function` to the stored values. The result shares the indices of `matrix`."""
    data = np.empty_like(matrix.data)

    def map_block(entries: slice) -> None:
        data[entries] = function(matrix.data[entries])

    run_parallel(map_block, split_range(len(data)))
    return replace_values(matrix, data)


def compute_mean_row_length(matrix: csr_array) -> int:
    """Return the mean number of stored entries in a row, rounded down."""
    return matrix.nnz // max(matrix.shape[0], 1)


def replace_values(matrix: csr_array, data: np.ndarray) -> csr_array:
    """Return a matrix with the values `data` that shares the index arrays of `matrix`."""
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def lookup_values(matrix: csr_array, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return `matrix[rows[i], ids[i, r]]`, float32 [m, w]. Of duplicate entries, the last is returned."""
    indices = matrix.indices.view(f"u{matrix.indices.itemsize}")
    dense_row = get_scratch_buffer("row", matrix.shape[1], np.float32)
    return _lookup_values(matrix.indptr, indices, matrix.data, rows, np.ascontiguousarray(ids), dense_row)


def find_largest_entries(matrix: csr_array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values [n, k] of each row's `k` largest stored entries, in descending order.

    Shorter rows are padded with column -1 and value 0.
    """
    csr_arrays = get_csr_arrays(matrix)
    top_values = np.empty((matrix.shape[0], k), np.float32)

    def select_entries(rows: np.ndarray) -> np.ndarray:
        columns, values = pad_rows(csr_arrays, rows, k)
        top_indices = argsort_descending(values)[:, :k]
        top_values[rows] = np.nan_to_num(np.take_along_axis(values, top_indices, axis=1), neginf=0)
        return np.take_along_axis(columns, top_indices, axis=1)

    return map_rows(select_entries, _order_rows_by_length(csr_arrays), k), top_values


def sum_largest_entries(matrix: csr_array, k: int) -> np.ndarray:
    """Return the sum of each row's `k` largest entries, float64 [n]. The entries must be non-negative."""
    csr_arrays = get_csr_arrays(matrix)
    sums = np.empty(matrix.shape[0])

    def sum_block(rows: np.ndarray) -> None:
        top_values = np.partition(pad_rows(csr_arrays, rows, k)[1], -k, axis=1)[:, -k:]
        sums[rows] = np.maximum(top_values, 0).sum(axis=1, dtype=np.float64)

    run_parallel(sum_block, split_rows(_order_rows_by_length(csr_arrays), compute_mean_row_length(matrix)))
    return sums


def _order_rows_by_length(matrix: CsrArrays) -> np.ndarray:
    """Return the row order that minimizes the padding of `pad_rows`."""
    return np.argsort(np.diff(matrix[0]))


@kernel
def _scatter_columns(
    matrix: CsrArrays,
    start: int,
    stop: int,
    cursors: np.ndarray,
    new_indices: np.ndarray,
    new_data: np.ndarray,
) -> None:
    """Append each entry of the rows from `start` to `stop` to its row of the transpose."""
    indptr, indices, data = matrix
    for row in range(start, stop):
        for offset in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = indices[offset]
            target = np.uint64(cursors[column])
            new_indices[target], new_data[target] = row, data[offset]
            cursors[column] += 1


@kernel
def _repeat_row_values(
    indptr: np.ndarray, row_values: np.ndarray, start: int, stop: int, data: np.ndarray
) -> None:
    """Do what `np.repeat` does, which holds the GIL."""
    for row in range(start, stop):
        value = row_values[row]
        for offset in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            data[offset] = value


@kernel
def _lookup_values(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    ids: np.ndarray,
    dense_row: np.ndarray,
) -> np.ndarray:
    values = np.empty(ids.shape, np.float32)
    for i in range(len(rows)):
        offsets = range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1]))
        for offset in offsets:
            dense_row[indices[offset]] = data[offset]
        for column in range(ids.shape[1]):
            values[i, column] = dense_row[np.uint32(ids[i, column])]
        for offset in offsets:
            dense_row[indices[offset]] = 0
    return values


@kernel
def pad_rows(matrix: CsrArrays, rows: np.ndarray, min_width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of `rows` as arrays [m, at least `min_width`], padded with (-1, -inf)."""
    indptr, indices, data = matrix
    width = min_width
    for row in rows:
        width = max(width, indptr[row + 1] - indptr[row])
    columns, values = np.empty((len(rows), width), np.int32), np.empty((len(rows), width), np.float32)
    for i in range(len(rows)):
        start, length = np.uint64(indptr[rows[i]]), indptr[rows[i] + 1] - indptr[rows[i]]
        for index in range(length):
            offset = start + np.uint64(index)
            columns[i, index], values[i, index] = indices[offset], data[offset]
        for index in range(length, width):
            columns[i, index], values[i, index] = -1, -np.inf
    return columns, values
