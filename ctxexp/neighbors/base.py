"""The interface of nearest-neighbor search."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.pairs import compute_pair_distances
from ctxexp.kernels.ranks import move_query_first
from ctxexp.space import Metric


class NeighborIndex(ABC):
    """Fitted on a gallery, then searched with queries. Ties go to the lower id."""

    is_approximate = False
    gallery: np.ndarray

    def __init__(self, metric: Metric = "euclidean") -> None:
        self.metric = metric

    def fit(self, gallery: np.ndarray) -> Self:
        """Index the validated, C-contiguous `gallery` [n, d], which must not change afterwards."""
        self.gallery = gallery
        return self

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 distances and int32 ids [m, k] of the `k` nearest items, for `k` <= n."""
        ids = self.search_ids(queries, k)
        return self.compute_distances(queries, ids), ids

    @abstractmethod
    def search_ids(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Return only the ids of `search`, which is faster."""

    def search_gallery(self, k: int) -> np.ndarray:
        """Return the ids [n, k] of each gallery item's neighbors: itself first, also among duplicates."""
        lists = self._search_gallery(k)
        return lists if (lists[:, 0] == np.arange(len(lists))).all() else move_query_first(lists)

    @abstractmethod
    def score_gallery(self, queries: np.ndarray) -> np.ndarray:
        """Return float32 scores [m, n] of every gallery item for a block of `queries`. Higher is nearer."""

    def compute_distances(self, queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the distances of the neighbors `ids` [m, k]. Near ties are evened so that none falls."""

        def compute_block(rows: np.ndarray) -> np.ndarray:
            return np.maximum.accumulate(self._compute_distances(queries, rows, ids[rows]), axis=1)

        return map_rows(compute_block, len(ids), ids.shape[1], np.float32)

    def _compute_distances(self, queries: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return compute_pair_distances(queries, rows, self.gallery, ids, self.metric)

    def _search_gallery(self, k: int) -> np.ndarray:
        return self.search_ids(self.gallery, k)
