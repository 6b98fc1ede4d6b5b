"""Validation of square matrices of distances or similarities."""

from typing import Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.utils.parallel import run_parallel
from ctxexp.validation.conversion import (
    Names,
    check_available_memory,
    compare_correlations,
    convert_to_matrix,
    describe_invalid_rows,
    is_sparse,
    iterate_blocks,
    sample_rows,
)
from ctxexp.validation.scores import convert_scores, make_direction_error, select_transform

MAX_MATRIX_ITEMS = 50_000
"""A matrix of this many items takes 10 GB as float32."""
MIN_ITEMS_FOR_STATISTICS = 12


def as_distances(x: Any, source: str, similarities: bool = False, names: Names = None) -> np.ndarray:
    """Return a dense square matrix as non-negative float32 distances [n, n] with a zero diagonal.

    With `similarities`, larger values of `x` are closer. The order within each row is preserved exactly.
    A sparse matrix is a kNN graph, which `as_scored_lists` converts.
    """
    if is_sparse(x):
        raise InputError(f"{source}: a sparse matrix is a kNN graph; expected a dense matrix of all pairs")
    if hasattr(x, "columns") and hasattr(x, "iloc") and x.index.is_unique and {*x.columns} == {*x.index}:
        x = x[list(x.index)]  # the columns in the order of the rows
    matrix = convert_to_matrix(x, source, "a square matrix")
    _check_shape(matrix, source)
    if similarities or matrix.dtype != np.float32:
        check_available_memory(matrix.shape, source)
    low, high = _compute_range(matrix, source, names)
    _check_structure(matrix, source, similarities)
    self_score, sample = float(matrix.diagonal().max()), matrix[sample_rows(len(matrix))].astype(np.float64)
    transform = select_transform(low, high, similarities, self_score, sample)
    is_exact = transform is None and np.can_cast(matrix.dtype, np.float32)
    if is_exact and not matrix.diagonal().any():
        return np.ascontiguousarray(matrix, np.float32)
    distances = np.empty(matrix.shape, np.float32)

    def convert_block(indexed_block: tuple[int, np.ndarray]) -> None:
        start, block = indexed_block
        scores = _replace_diagonal(block, start).astype(np.float64)
        distances[start : start + len(block)] = (
            scores if is_exact else convert_scores(scores, transform, similarities)
        )

    run_parallel(convert_block, iterate_blocks(matrix))
    np.fill_diagonal(distances, 0)
    return distances


def check_matrix_size(item_count: int, source: str) -> None:
    """Raise InputError if a dense matrix of `item_count` items exceeds the limit."""
    if item_count > MAX_MATRIX_ITEMS:
        raise InputError(
            f"{source}: a matrix of {item_count:,} items is over the limit of {MAX_MATRIX_ITEMS:,}; "
            "use embeddings, ranked lists or a sparse matrix"
        )


def _check_shape(matrix: np.ndarray, source: str) -> None:
    row_count, column_count = matrix.shape
    if row_count != column_count or row_count < 2:
        hint = "re-ranking needs the distances within the gallery too; vectors are embeddings"
        raise InputError(
            f"{source}: {row_count:,} rows of {column_count:,} values; expected a square matrix of all pairs "
            f"({'scipy.spatial.distance.squareform expands condensed distances' if row_count == 1 else hint})"
        )
    check_matrix_size(row_count, source)


def _compute_range(matrix: np.ndarray, source: str, names: Names) -> tuple[float, float]:
    """Return the finite bounds of the off-diagonal values. An infinite diagonal only excludes the query."""
    blocks = (_replace_diagonal(block, start) for start, block in iterate_blocks(matrix))
    bounds = np.array([(block.min(), block.max()) for block in blocks], np.float64)
    if not np.isfinite(bounds).all() or np.isnan(matrix.diagonal()).any():
        rows = describe_invalid_rows(
            matrix, lambda block, start: np.isnan(block) | np.isinf(_replace_diagonal(block, start)), names
        )
        raise InputError(f"{source}: NaN or infinite in {rows}; expected a finite value for every pair")
    if np.abs(bounds).max() > 1e300:
        raise InputError(f"{source}: values over 1e300 in magnitude; scale the matrix down")
    return float(bounds.min()), float(bounds.max())


def _check_structure(matrix: np.ndarray, source: str, similarities: bool) -> None:
    if len(matrix) > 3 and _is_triangular(matrix):
        raise InputError(f"{source}: only one triangle of the matrix is filled; add its transpose")
    if len(matrix) >= MIN_ITEMS_FOR_STATISTICS and _has_foreign_diagonal(matrix):
        raise InputError(
            f"{source}: the matrix is asymmetric and its diagonal does not compare each item with itself, as "
            "in a query-by-gallery matrix; re-ranking needs all pairs, so use the embeddings of both sets, "
            "or fill the diagonal with one value if the rows and columns are the same items"
        )
    if len(matrix) >= MIN_ITEMS_FOR_STATISTICS and not similarities and _has_zeros_for_absent_pairs(matrix):
        raise InputError(
            f"{source}: most distances are 0, as in a kNN graph that was made dense; keep it sparse "
            "(scipy.sparse.save_npz), or declare the values as similarities if they are"
        )
    if _is_order_reversed(matrix, -1 if similarities else 1):
        raise make_direction_error(source, similarities)


def _replace_diagonal(block: np.ndarray, start: int) -> np.ndarray:
    """Return a copy of the rows from `start` in which the adjacent value replaces each diagonal value."""
    rows, copy = np.arange(len(block)), block.copy()
    copy[rows, start + rows] = block[rows, start + rows - 1]
    return copy


def _is_triangular(matrix: np.ndarray) -> bool:
    rows = sample_rows(len(matrix))
    sample = matrix[np.ix_(rows, rows)]
    smaller, larger = sorted([np.count_nonzero(np.tril(sample, -1)), np.count_nonzero(np.triu(sample, 1))])
    return bool(smaller == 0 and larger > len(rows) * (len(rows) - 1) / 4)


def _has_foreign_diagonal(matrix: np.ndarray) -> bool:
    """Return whether the rows and the columns are evidently different items."""
    rows = sample_rows(len(matrix))
    sample, diagonal = matrix[rows].astype(np.float64), matrix[rows, rows]
    if (diagonal == diagonal[0]).all():
        return False
    is_extreme = (diagonal == sample.min(axis=1)) | (diagonal == sample.max(axis=1))
    square = sample[:, rows]
    np.fill_diagonal(square, 0)
    return bool(is_extreme.mean() < 0.8 and np.abs(square - square.T).mean() > 0.05 * square.std())


def _has_zeros_for_absent_pairs(matrix: np.ndarray) -> bool:
    """Return whether most values are 0 although the items are not duplicates, which have equal rows."""
    rows = sample_rows(len(matrix))
    is_zero = matrix[rows] == 0
    if is_zero.mean() <= 0.5:
        return False
    is_zero[np.arange(len(rows)), rows] = False
    mismatch_counts = ((matrix[is_zero.argmax(axis=1)] == 0) != (matrix[rows] == 0)).sum(axis=1)
    return bool(np.mean(mismatch_counts > 2) > 0.5)


def _is_order_reversed(matrix: np.ndarray, sign: int) -> bool:
    """Return whether `sign * matrix` evidently increases with closeness.

    The diagonal alone is not enough: affinities often have zeros there, and distances a huge value. But an
    item's row correlates better with the row of its nearest item than with that of its farthest.
    """
    item_count = len(matrix)
    votes: list[float] = []
    is_self_farthest: list[bool] = []
    for query in sample_rows(item_count):
        other_ids = np.delete(np.arange(item_count), query)
        row = sign * matrix[query, other_ids].astype(np.float64)
        is_self_farthest.append(bool(row.min() < row.max() <= sign * float(matrix[query, query]) < np.inf))
        nearest, farthest = other_ids[row.argmin()], other_ids[row.argmax()]
        if item_count >= MIN_ITEMS_FOR_STATISTICS:
            columns = other_ids[(other_ids != nearest) & (other_ids != farthest)]
            votes.append(compare_correlations(matrix[np.ix_([query, nearest, farthest], columns)]))
    mean_vote = np.mean(votes) if votes else 0
    return bool(mean_vote < -0.8 or (np.mean(is_self_farthest) > 0.8 and mean_vote < 0.5))
