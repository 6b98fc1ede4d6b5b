"""Exact search on the CPU, by inner products, differences or a tree."""

from typing import Any, Self

import numpy as np

from ctxexp.kernels.pairs import compute_negative_squared_distances
from ctxexp.kernels.sorting import argsort_descending, select_top_k
from ctxexp.neighbors.euclidean import LOW_DIMENSION_COUNT, EuclideanIndex, compute_squared_norms
from ctxexp.neighbors.inner_product import (
    CHUNK_SIZE,
    get_block_size,
    run_blocks,
    search_block_by_inner_product,
)
from ctxexp.neighbors.symmetric import search_symmetric_knn, should_use_symmetric_search
from ctxexp.utils.parallel import limit_blas_threads

EXTRA_CANDIDATES = 8
"""Separate queries search this much deeper, to see the near ties at their last rank."""


class ExactIndex(EuclideanIndex):
    """Scores every pair."""

    def _search_points(self, points: np.ndarray, k: int) -> np.ndarray:
        lists = np.empty((len(points), k), np.int32)
        if points.shape[1] <= LOW_DIMENSION_COUNT:
            columns = np.ascontiguousarray(self.points.T)

            def search_block(rows: slice) -> None:
                lists[rows] = select_top_k(compute_negative_squared_distances(points[rows], columns), k)

            block_size = 2 * CHUNK_SIZE
        else:
            half_norms = self.half_norms

            def search_block(rows: slice) -> None:
                # BLAS rounds the rows of a partial tile differently, so every block has the same shape.
                block = np.resize(points[rows], (block_size, points.shape[1]))
                ids = search_block_by_inner_product(block, self.points, k, half_norms).lists
                lists[rows] = ids[: len(lists[rows])]

            block_size = get_block_size(len(self.points))
        run_blocks(search_block, len(points), block_size)
        return lists

    def _search_queries(self, queries: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
        """Order near ties by their exact distances, since BLAS rounds a query by its position in a block."""
        if points.shape[1] <= LOW_DIMENSION_COUNT or self.is_approximate:
            return self._search_points(points, k)
        half_norms, query_norms = self.half_norms, compute_squared_norms(points)
        width = min(k + EXTRA_CANDIDATES, len(half_norms))
        lists, is_unresolved = np.empty((len(points), k), np.int32), np.zeros(len(points), bool)

        def search_block(rows: slice) -> None:
            ids, scores = search_block_by_inner_product(points[rows], self.points, width, half_norms)
            errors = self.relative_error * (half_norms[ids].max(axis=1) + query_norms[rows])
            is_near_tie = ~(scores[:, :-1] - scores[:, 1:] > 2 * errors[:, None])
            is_unresolved[rows] = width < len(half_norms) and is_near_tie[:, k - 1 :].all(axis=1)
            self._sort_near_ties(queries, rows.start, ids, is_near_tie)
            lists[rows] = ids[:, :k]

        run_blocks(search_block, len(points), get_block_size(len(half_norms)))
        self._rescore_rows(queries, points, lists, np.flatnonzero(is_unresolved))
        return lists

    def _sort_near_ties(
        self, queries: np.ndarray, first_row: int, ids: np.ndarray, is_near_tie: np.ndarray
    ) -> None:
        """Sort each run of `ids` [m, w] whose adjacent pairs are `is_near_tie` [m, w - 1], in place."""
        continues_run = np.pad(is_near_tie, ((0, 0), (1, 0)))
        rows, columns = np.nonzero(continues_run | np.pad(is_near_tie, ((0, 0), (0, 1))))
        tied_ids = ids[rows, columns]
        distances = self._compute_scaled_distances(
            queries, (first_row + rows).astype(np.int32), tied_ids[:, None]
        )
        run_numbers = np.cumsum(~continues_run[rows, columns])
        ids[rows, columns] = tied_ids[np.lexsort((tied_ids, distances[:, 0], run_numbers))]

    def _search_gallery_points(self, k: int) -> np.ndarray:
        if not should_use_symmetric_search(len(self.points), self.points.shape[1], k):
            return self._search_points(self.points, k)
        lists = np.empty((len(self.points), k), np.int32)
        with limit_blas_threads():
            remaining = search_symmetric_knn(self.points, self.half_norms, lists)
        lists[remaining] = self._search_points(self.points[remaining], k)
        return lists


class KdTreeIndex(EuclideanIndex):
    """SciPy's k-d tree, which is the fastest for short lists in few dimensions."""

    def fit(self, gallery: np.ndarray) -> Self:
        self._tree = self._build_tree(super().fit(gallery).points)
        return self

    def _build_tree(self, points: np.ndarray) -> Any:
        from scipy.spatial import KDTree

        return KDTree(points)

    def _search_points(self, points: np.ndarray, k: int) -> np.ndarray:
        lists = np.empty((len(points), k), np.int32)

        def search_block(rows: slice) -> None:
            distances, ids = (array.reshape(-1, k) for array in self._tree.query(points[rows], k))
            id_order = np.argsort(ids, axis=1)
            order = argsort_descending(-np.take_along_axis(distances, id_order, axis=1))
            lists[rows] = np.take_along_axis(ids, np.take_along_axis(id_order, order, axis=1), axis=1)

        run_blocks(search_block, len(points), get_block_size(len(self.points)))
        return lists


class BallTreeIndex(KdTreeIndex):
    """scikit-learn's ball tree, which the SIBGRAPI 2024 paper used."""

    def _build_tree(self, points: np.ndarray) -> Any:
        from sklearn.neighbors import BallTree

        return BallTree(points)
