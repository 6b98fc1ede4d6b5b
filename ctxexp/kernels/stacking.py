"""Parallel assembly of a float32 CSR matrix from smaller matrices or from blocks of rows."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import split_range
from ctxexp.kernels.sparse import CsrArrays, build_csr_matrix, compute_mean_row_length, get_csr_arrays
from ctxexp.utils.parallel import run_parallel


class _CsrBuilder:
    """A matrix with known row lengths, whose entries are copied in by any number of threads."""

    def __init__(self, row_lengths: np.ndarray) -> None:
        self._row_lengths, entry_count = row_lengths, row_lengths.sum()
        self.row_starts = np.cumsum(row_lengths) - row_lengths
        self._indices, self._data = np.empty(entry_count, np.int32), np.empty(entry_count, np.float32)

    def copy_rows(self, source: CsrArrays, targets: np.ndarray, column_offset: int = 0) -> None:
        """Copy row i of `source` to the offset `targets[i]`, and add `column_offset` to its columns."""
        _copy_rows(source, targets, column_offset, self._indices, self._data)

    def copy_matrix(self, matrix: csr_array, targets: np.ndarray, column_offset: int = 0) -> None:
        """Run `copy_rows` on all rows of `matrix`, in parallel."""
        indptr, indices, data = get_csr_arrays(matrix)
        run_parallel(
            lambda rows: self.copy_rows((indptr[rows.start :], indices, data), targets[rows], column_offset),
            split_range(matrix.shape[0], compute_mean_row_length(matrix)),
        )

    def build_matrix(self, column_count: int) -> csr_array:
        return build_csr_matrix(self._row_lengths, self._indices, self._data, column_count)


def stack_horizontally(matrices: Sequence[csr_array]) -> csr_array:
    """Concatenate the columns of `matrices`, which have equal row counts."""
    row_lengths = [np.diff(matrix.indptr) for matrix in matrices]
    builder = _CsrBuilder(np.sum(row_lengths, axis=0, dtype=np.int64))
    targets, column_count = builder.row_starts, 0
    for matrix, lengths in zip(matrices, row_lengths, strict=True):
        builder.copy_matrix(matrix, targets, column_count)
        targets, column_count = targets + lengths, column_count + matrix.shape[1]
    return builder.build_matrix(column_count)


def stack_vertically(matrices: Sequence[csr_array]) -> csr_array:
    """Concatenate the rows of `matrices`, which have equal column counts."""
    builder = _CsrBuilder(np.concatenate([np.diff(matrix.indptr) for matrix in matrices], dtype=np.int64))
    row_count = 0
    for matrix in matrices:
        builder.copy_matrix(matrix, builder.row_starts[row_count:])
        row_count += matrix.shape[0]
    return builder.build_matrix(matrices[0].shape[1])


def stack_blocks(
    compute_block: Callable[[np.ndarray], CsrArrays], blocks: Sequence[np.ndarray], shape: tuple[int, int]
) -> csr_array:
    """Compute a matrix of `shape` block by block, in parallel.

    Args:
        compute_block: Maps row indices to their int64 row lengths, int32 columns and float32 values.
        blocks: A partition of the row indices, in any order.
        shape: The row and column counts.
    """
    row_lengths = np.empty(shape[0], np.int64)
    block_matrices: dict[int, CsrArrays] = {}

    def store_block(index: int) -> None:
        lengths, indices, data = compute_block(blocks[index])
        row_lengths[blocks[index]] = lengths
        block_matrices[index] = (
            np.cumulative_sum(lengths, include_initial=True),
            indices.view(np.uint32),
            data,
        )

    run_parallel(store_block, range(len(blocks)))
    builder = _CsrBuilder(row_lengths)
    run_parallel(
        lambda index: builder.copy_rows(block_matrices.pop(index), builder.row_starts[blocks[index]]),
        range(len(blocks)),
    )
    return builder.build_matrix(shape[1])


@kernel
def _copy_rows(
    source: CsrArrays, targets: np.ndarray, column_offset: int, indices: np.ndarray, data: np.ndarray
) -> None:
    source_indptr, source_indices, source_data = source
    for i in range(len(targets)):
        source_start, target_start = np.uint64(source_indptr[i]), np.uint64(targets[i])
        for index in range(np.uint64(source_indptr[i + 1] - source_indptr[i])):
            indices[target_start + index] = source_indices[source_start + index] + column_offset
            data[target_start + index] = source_data[source_start + index]
