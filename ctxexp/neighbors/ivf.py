"""Approximate search in faiss's inverted file."""

from typing import Self

import numpy as np

from ctxexp.neighbors.exact import ExactIndex
from ctxexp.neighbors.inner_product import get_block_size, run_blocks

TARGET_RECALL = 0.97
SAMPLE_SIZE = 512


def compute_recall(lists: np.ndarray, exact_lists: np.ndarray) -> float:
    """Return the mean share of each row of `exact_lists` that the same row of `lists` contains."""
    return float(np.mean([np.isin(exact, row).mean() for row, exact in zip(lists, exact_lists, strict=True)]))


class IvfIndex(ExactIndex):
    """Probes as many cells as `TARGET_RECALL` needs on a sample of the gallery."""

    is_approximate = True

    def fit(self, gallery: np.ndarray) -> Self:
        import faiss

        gallery_size, dimension_count = super().fit(gallery).points.shape
        cell_count = max(1, min(int(2 * gallery_size**0.5), gallery_size // 40))
        self._centroids = faiss.IndexFlatL2(dimension_count)
        self._index = faiss.IndexIVFFlat(self._centroids, dimension_count, cell_count)
        self._index.cp.max_points_per_centroid = 64
        self._index.train(self.points)
        self._index.add(self.points)
        self._probe_counts: dict[int, int] = {}
        return self

    def measure_recall(self, queries: np.ndarray, lists: np.ndarray) -> float:
        """Return the recall of `lists`, the result for `queries`, on another sample than that of tuning."""
        rows = np.random.default_rng(1).choice(len(queries), min(SAMPLE_SIZE, len(queries)), replace=False)
        exact_lists = super()._search_points(self.scaler.transform(queries[rows]), lists.shape[1])
        return compute_recall(lists[rows], exact_lists)

    def _search_points(self, points: np.ndarray, k: int) -> np.ndarray:
        import faiss

        if k not in self._probe_counts:
            self._probe_counts[k] = self._tune_probe_count(k)
        lists = np.empty((len(points), k), np.int32)
        # Queries of one cell read the same vectors, which then stay in the CPU cache.
        order = np.argsort(self._centroids.assign(points, 1).ravel(), kind="stable")

        def search_block(block: slice) -> None:
            thread_count = faiss.omp_get_max_threads()
            faiss.omp_set_num_threads(1)  # for this thread alone: each core has one
            try:
                lists[order[block]] = self._probe_cells(points[order[block]], k, self._probe_counts[k])
            finally:
                faiss.omp_set_num_threads(thread_count)

        run_blocks(search_block, len(points), get_block_size(len(self.points)))
        incomplete = np.flatnonzero(lists[:, -1] < 0)
        lists[incomplete] = super()._search_points(points[incomplete], k)
        return lists

    def _search_gallery_points(self, k: int) -> np.ndarray:
        return self._search_points(self.points, k)

    def _probe_cells(self, points: np.ndarray, k: int, probe_count: int) -> np.ndarray:
        import faiss

        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = probe_count
        return self._index.search(points, k, params=parameters)[1]

    def _tune_probe_count(self, k: int) -> int:
        gallery_size, cell_count = len(self.points), self._index.nlist
        rows = np.random.default_rng(0).choice(gallery_size, min(SAMPLE_SIZE, gallery_size), replace=False)
        sample, probe_count = self.points[rows], 1
        exact_lists = super()._search_points(sample, k)
        while probe_count < cell_count:
            if compute_recall(self._probe_cells(sample, k, probe_count), exact_lists) >= TARGET_RECALL:
                break
            probe_count = min(cell_count, probe_count + 1 + probe_count // 4)
        return probe_count
