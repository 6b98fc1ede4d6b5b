"""Distances between high-dimensional vectors by matrix multiplication (GEMM), for dense blocks of pairs."""

import numpy as np

from ctxexp.kernels.tiles import find_unique_ids
from ctxexp.neighbors.scaling import Scaler, compute_max_exponent, normalize_l2
from ctxexp.space import VectorSpace
from ctxexp.utils.parallel import limit_blas_threads, run_parallel

MIN_DIMENSION_COUNT = 32
BLOCK_SIZE = 256
CENTER_SAMPLE_SIZE = 64
GEMM_SPEEDUP = 8
"""The time of one pairwise distance divided by the time of one entry of a matrix product."""
CANCELLATION_RATIO = 64
"""A pair is recomputed if ‖a‖² + ‖b‖² is at least this multiple of its squared distance."""


def supports_gemm(space: VectorSpace) -> bool:
    """Return whether `GemmDistances` implements the metric and is faster at this number of dimensions."""
    return space.metric in ("euclidean", "cosine") and space.vectors.shape[1] >= MIN_DIMENSION_COUNT


class GemmDistances:
    """Computes distances from ‖a‖² + ‖b‖² − 2ab, and term by term where that suffers from cancellation."""

    def __init__(self, space: VectorSpace) -> None:
        self._space, self._is_cosine = space, space.metric == "cosine"
        vectors = space.vectors
        sample = vectors[np.linspace(0, len(vectors) - 1, CENTER_SAMPLE_SIZE, dtype=int)]
        center = (normalize_l2(sample) if self._is_cosine else sample).mean(axis=0)
        self._exponent = 0 if self._is_cosine else compute_max_exponent(vectors) - 1
        self._points = Scaler(center, self._exponent, self._is_cosine).transform(vectors)
        self._norms = np.einsum("ij,ij->i", self._points, self._points)

    def compute_matrix(self) -> np.ndarray:
        """Return the float32 distances [n, n] of all pairs."""
        item_count = len(self._space.vectors)
        matrix, ids = np.empty((item_count, item_count), np.float32), np.arange(item_count, dtype=np.int32)

        def fill_rows(row_start: int) -> None:
            rows = slice(row_start, row_start + BLOCK_SIZE)
            # Without the copy, NumPy uses SYRK for the diagonal block, which rounds differently.
            row_points = self._points[rows].copy()
            for column_start in range(row_start, item_count, BLOCK_SIZE):
                columns = slice(column_start, column_start + BLOCK_SIZE)
                dots = row_points @ self._points[columns].T
                norm_sums = self._norms[rows, None] + self._norms[columns]
                block = self._to_distances(dots, norm_sums, ids[rows, None], ids[columns])
                matrix[rows, columns] = block
                matrix[columns, rows] = block.T

        with limit_blas_threads():
            run_parallel(fill_rows, range(0, item_count, BLOCK_SIZE))
        return matrix

    def compute_entries(self, rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray | None:
        """Return the distances from rows[i] to indices[indptr[i] : indptr[i + 1]], concatenated.

        Returns None if the rows have too few columns in common for a product to be faster.
        """
        item_count = len(self._space.vectors)
        unique_ids, slots = find_unique_ids(indices[None].astype(np.uint32, copy=False), item_count)
        ids = unique_ids.view(np.int32)
        if len(rows) * len(ids) > GEMM_SPEEDUP * len(indices):
            return None
        row_points, block = self._points[rows], np.empty((len(rows), len(ids)), np.float32)
        for column_start in range(0, len(ids), BLOCK_SIZE):
            columns = slice(column_start, column_start + BLOCK_SIZE)
            np.matmul(row_points, self._points[ids[columns]].T, out=block[:, columns])
        lengths, positions = np.diff(indptr), np.subtract(slots[0], 1, dtype=np.intp)
        dots = block.take(np.repeat(len(ids) * np.arange(len(rows)), lengths) + positions)
        norm_sums = np.repeat(self._norms[rows], lengths) + self._norms[ids][positions]
        return self._to_distances(dots, norm_sums, np.repeat(rows, lengths), indices)

    def _to_distances(
        self, dots: np.ndarray, norm_sums: np.ndarray, row_ids: np.ndarray, column_ids: np.ndarray
    ) -> np.ndarray:
        """Convert inner products and sums of squared norms. The id arrays broadcast to their shape."""
        squares = np.maximum(norm_sums - 2 * dots, 0)
        distances = squares / 2 if self._is_cosine else np.sqrt(squares) * np.float32(2.0**self._exponent)
        inexact = np.unravel_index(np.flatnonzero(squares <= norm_sums / CANCELLATION_RATIO), dots.shape)
        rows, ids = (
            np.broadcast_to(ids, dots.shape)[inexact].astype(np.int32) for ids in (row_ids, column_ids)
        )
        distances[inexact] = self._space.between(rows, ids[:, None])[:, 0]
        return distances
