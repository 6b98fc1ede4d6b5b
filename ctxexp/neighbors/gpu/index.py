"""The `NeighborIndex` of a torch device."""

from functools import cached_property
from typing import Self

import numpy as np

from ctxexp.neighbors.base import NeighborIndex
from ctxexp.neighbors.exact import ExactIndex
from ctxexp.neighbors.scaling import Scaler
from ctxexp.space import Metric


class GpuIndex(NeighborIndex):
    """Exact search on `device`, for the Euclidean, cosine and Hamming metrics."""

    _scaler: Scaler | None

    def __init__(self, metric: Metric, device: str) -> None:
        super().__init__(metric)
        self.device = device

    def fit(self, gallery: np.ndarray) -> Self:
        from ctxexp.neighbors.gpu.searcher import DeviceSearcher

        # The cosine needs unit vectors, and MPS has no float64. Other vectors are uploaded unchanged.
        needs_scaler = self.metric == "cosine" or self.device.startswith("mps")
        self._scaler, points = Scaler.fit_transform(gallery, self.metric) if needs_scaler else (None, gallery)
        self._searcher = DeviceSearcher(points, self.device)
        vars(self).pop("_cpu_index", None)
        return super().fit(gallery)

    def search_ids(self, queries: np.ndarray, k: int) -> np.ndarray:
        return self._searcher.search(self._scaler.transform(queries) if self._scaler else queries, k)

    def _search_gallery(self, k: int) -> np.ndarray:
        return self._searcher.search(None, k)

    def score_gallery(self, queries: np.ndarray) -> np.ndarray:
        return self._cpu_index.score_gallery(queries)

    @cached_property
    def _cpu_index(self) -> ExactIndex:
        return ExactIndex(self.metric).fit(self.gallery)
