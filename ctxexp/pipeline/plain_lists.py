"""The first ranking of one input, computed only as far as it is used."""

import sys
from functools import cached_property
from importlib.metadata import version

import numpy as np

from ctxexp.errors import emit_warning
from ctxexp.neighbors.base import NeighborIndex
from ctxexp.neighbors.ivf import IvfIndex
from ctxexp.neighbors.search import IndexKind, create_index, get_rows
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.stages import Computed, Observer
from ctxexp.space import MatrixSpace, Ranking, RankSpace, VectorSpace

ISOLATES_FAISS = sys.platform == "darwin"
"""On macOS, faiss and torch each bundle libomp, and crash when one process loads both."""


class PlainLists:
    """The nearest gallery items of an input's queries and of its gallery items."""

    def __init__(
        self, source: PipelineInput, depth: int, kind: IndexKind, device: str | None, observer: Observer
    ) -> None:
        self.source, self._depth, self._kind, self._device = source, depth, kind, device
        self._observer = observer

    @cached_property
    def gallery_lists(self) -> np.ndarray:
        if self.source.lists is not None:
            return np.ascontiguousarray(self.source.lists[:, : self._depth])
        return self._search_cached("gallery", self.source.gallery, None)

    @cached_property
    def query_lists(self) -> np.ndarray:
        if self.source.queries is None:
            return self.gallery_lists
        return self._search_cached("queries", self.source.gallery, self.source.queries)

    def create_ranking(self, is_joint: bool) -> Ranking:
        """Return a method's input. If `is_joint`, the separate queries are ranked as gallery items."""
        space, query_count = self.source.scaled_space, self.source.query_count
        if not query_count:
            is_ranks = isinstance(space, RankSpace)
            return Ranking.of(self.gallery_lists) if is_ranks else Ranking(self.gallery_lists, space)
        if is_joint:
            return Ranking(self._search_cached("all", space, None), space, joint_query_count=query_count)
        return Ranking(np.vstack([self.gallery_lists, self.query_lists]), space, query_count)

    def _search_cached(self, subset: str, gallery: object, queries: np.ndarray | None) -> np.ndarray:
        assert isinstance(gallery, VectorSpace | MatrixSpace)
        depth, query_count = min(self._depth, len(gallery)), None if queries is None else len(queries)
        index = create_index(gallery, depth, self._kind, self._device, query_count)
        request = {"of": self.source.key, "subset": subset, "queries": self.source.query_count}
        request |= {"depth": depth, "index": self._kind}
        if index.is_approximate:
            request["library"] = version("faiss-cpu")
        search = _search_in_child_process if index.is_approximate and ISOLATES_FAISS else _search_index
        lists, metadata, _ = self._observer.compute_array(
            "lists", "lists", request, lambda: search(index, get_rows(gallery), queries, depth)
        )
        if index.is_approximate:
            emit_warning(
                f"The lists{' of ' if self.source.name else ''}{self.source.name} are approximate (faiss): "
                f"on a sample of queries they contain {metadata['recall']:.1%} of the {depth} true neighbors."
            )
        return lists


def _search_index(index: NeighborIndex, gallery: np.ndarray, queries: np.ndarray | None, k: int) -> Computed:
    index.fit(gallery)
    lists = index.search_gallery(k) if queries is None else index.search_ids(queries, k)
    if isinstance(index, IvfIndex):
        return lists, {"recall": index.measure_recall(gallery if queries is None else queries, lists)}
    return lists, {}


def _search_in_child_process(
    index: NeighborIndex, gallery: np.ndarray, queries: np.ndarray | None, k: int
) -> Computed:
    # Unlike multiprocessing, loky does not import the caller's main module, which may import torch.
    from joblib.externals.loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1) as executor:
        return executor.submit(_search_index, index, gallery, queries, k).result()
