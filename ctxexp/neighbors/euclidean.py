"""The base of the indexes whose metric has the Euclidean order of centered points."""

from abc import abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.pairs import compute_pair_distances
from ctxexp.kernels.sorting import select_top_k
from ctxexp.neighbors.base import NeighborIndex
from ctxexp.neighbors.inner_product import get_block_size, run_blocks
from ctxexp.neighbors.scaling import Scaler

EUCLIDEAN_METRICS = ("euclidean", "cosine", "hamming")
LOW_DIMENSION_COUNT = 8
"""Up to here, distances come from differences and not from inner products."""
PROBE_RANK = 10
MIN_RELATIVE_DISTANCE = 2.0**-6
"""A query whose neighbor at `PROBE_RANK` is nearer than this share of its norm is rescored."""
MIN_NORM = 2.0**-40
"""Squares of smaller norms can underflow in float32."""


class EuclideanIndex(NeighborIndex):
    """Searches float32 points by the score q·x − |x|²/2, and rescores the queries for which that cancels."""

    def fit(self, gallery: np.ndarray) -> Self:
        self.scaler, self.points = Scaler.fit_transform(gallery, self.metric)
        vars(self).pop("half_norms", None)
        return super().fit(gallery)

    @cached_property
    def half_norms(self) -> np.ndarray:
        """Half of each gallery point's squared norm."""
        return np.einsum("ij,ij->i", self.points, self.points) / 2

    @property
    def relative_error(self) -> float:
        """A score is within this multiple of |q|² + |x|²/2 of its exact value."""
        return float((4 + np.sqrt(self.points.shape[1])) * np.finfo(np.float32).eps)

    def search_ids(self, queries: np.ndarray, k: int) -> np.ndarray:
        points = self.scaler.transform(queries)
        return self._rescore_imprecise_rows(queries, points, self._search_queries(queries, points, k))

    def score_gallery(self, queries: np.ndarray) -> np.ndarray:
        return self.scaler.transform(queries) @ self.points.T - self.half_norms

    def _search_gallery(self, k: int) -> np.ndarray:
        return self._rescore_imprecise_rows(self.gallery, self.points, self._search_gallery_points(k))

    @abstractmethod
    def _search_points(self, points: np.ndarray, k: int) -> np.ndarray:
        """Return the int32 ids [m, k] of the gallery points that are nearest to `points`."""

    def _search_queries(self, queries: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
        return self._search_points(points, k)

    def _search_gallery_points(self, k: int) -> np.ndarray:
        return self._search_points(self.points, k)

    def _rescore_imprecise_rows(
        self, queries: np.ndarray, points: np.ndarray, lists: np.ndarray
    ) -> np.ndarray:
        """Search again for the points that are much nearer to their neighbors than to the center."""
        if points.shape[1] <= LOW_DIMENSION_COUNT and not self.scaler.exponent:
            return lists
        probe_ids = lists[:, min(PROBE_RANK, lists.shape[1] - 1), None]

        def compute_probe_distances(rows: np.ndarray) -> np.ndarray:
            return compute_pair_distances(points, rows, self.points, probe_ids[rows], "euclidean")

        distances = map_rows(compute_probe_distances, len(points), 1, np.float32)[:, 0]
        is_imprecise = distances < MIN_RELATIVE_DISTANCE * np.sqrt(compute_squared_norms(points))
        self._rescore_rows(queries, points, lists, np.flatnonzero(is_imprecise))
        return lists

    def _rescore_rows(
        self, queries: np.ndarray, points: np.ndarray, lists: np.ndarray, rows: np.ndarray
    ) -> None:
        """Replace `lists[rows]` by the exact order of the candidates that the scores' error bound allows."""
        if not len(rows):
            return
        half_norms, query_norms = self.half_norms, compute_squared_norms(points)

        def rescore_block(block: slice) -> None:
            for row, products in zip(rows[block], points[rows[block]] @ self.points.T, strict=True):
                scores, errors = products - half_norms, self.relative_error * (half_norms + query_norms[row])
                threshold = (scores - errors)[lists[row]].min()
                candidates = np.flatnonzero(~(scores + errors < threshold)).astype(np.int32)
                distances = self._compute_scaled_distances(
                    queries, np.array([row], np.int32), candidates[None]
                )
                lists[row] = candidates[select_top_k(-distances, lists.shape[1])[0]]

        run_blocks(rescore_block, len(rows), get_block_size(len(self.points)))

    def _compute_scaled_distances(self, queries: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the term-by-term distances, times a factor that keeps tiny ones from underflowing."""
        scale = 2.0 ** -min(self.scaler.exponent, 0)
        return compute_pair_distances(queries, rows, self.gallery, ids, self.metric, scale)


def compute_squared_norms(points: np.ndarray) -> np.ndarray:
    """Return the squared norm of each row, with a floor that covers underflow."""
    return np.einsum("ij,ij->i", points, points) + np.float32(MIN_NORM**2)
