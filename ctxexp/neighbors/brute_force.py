"""Search that reads or computes every distance, for any metric."""

import numpy as np

from ctxexp.kernels.sorting import select_top_k
from ctxexp.neighbors.base import NeighborIndex
from ctxexp.neighbors.inner_product import run_blocks

BLOCK_SIZE = 32


class BruteForceIndex(NeighborIndex):
    """Computes each distance term by term."""

    def search_ids(self, queries: np.ndarray, k: int) -> np.ndarray:
        lists = np.empty((len(queries), k), np.int32)

        def search_block(rows: slice) -> None:
            lists[rows] = select_top_k(self._score_rows(queries, rows), k)

        run_blocks(search_block, len(queries), BLOCK_SIZE)
        return lists

    def score_gallery(self, queries: np.ndarray) -> np.ndarray:
        return self._score_rows(queries, slice(None))

    def _score_rows(self, queries: np.ndarray, rows: slice) -> np.ndarray:
        row_ids = np.arange(*rows.indices(len(queries)), dtype=np.int32)
        all_ids = np.tile(np.arange(len(self.gallery), dtype=np.int32), (len(row_ids), 1))
        return -self._compute_distances(queries, row_ids, all_ids)


class PrecomputedIndex(BruteForceIndex):
    """The gallery [n, n] and the queries [m, n] are rows of distances to the gallery's items."""

    def _score_rows(self, queries: np.ndarray, rows: slice) -> np.ndarray:
        return -queries[rows]

    def _compute_distances(self, queries: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return queries[rows[:, None], ids]
