"""αQE: query expansion with weighted neighbors, and database-side augmentation (DBA).

Radenović, Tolias and Chum, TPAMI 2018, arXiv:1711.02512.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ctxexp.kernels.blocks import TILE, map_rows
from ctxexp.kernels.dots import compute_dots
from ctxexp.kernels.ranks import move_query_first
from ctxexp.kernels.sorting import ScoredLists, map_scored_rows, select_top_k
from ctxexp.kernels.sparse import build_knn_graph
from ctxexp.neighbors.inner_product import (
    get_block_size,
    run_blocks,
    search_block_by_inner_product,
    search_inner_products,
)
from ctxexp.neighbors.scaling import normalize_l2
from ctxexp.parameters import Exponent, Range, WithinDepth
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.base_scores import get_unit_vectors
from ctxexp.rerank.method import method
from ctxexp.rerank.models import get_gallery, get_queries, prepend_gallery
from ctxexp.space import Ranking

SPARE_RANKS = 16
"""The number of candidates beyond the depth, whose rounding errors could move them into a list."""

NeighborCount = Annotated[int, Range(0), WithinDepth(1)]


@dataclass(frozen=True)
class AqeModel:
    """The gallery after database-side augmentation. It implements `Reranker`."""

    gallery: np.ndarray
    """Unit vectors [n, d]."""
    k: int
    alpha: float
    is_augmented: bool

    @staticmethod
    def fit(gallery: Ranking, *, k: int, alpha: float, dba: int) -> AqeModel:
        """Add its `dba` nearest neighbors to each item of `gallery`."""
        vectors = get_unit_vectors(gallery)
        if dba:
            vectors = _expand_vectors(vectors, vectors, gallery.lists[:, 1 : dba + 1], alpha)
        return AqeModel(vectors, k, alpha, dba > 0)

    def rerank_lists(self, queries: np.ndarray, lists: np.ndarray) -> ScoredLists:
        return self.search_alone(self.expand_queries(queries, lists), lists)

    def expand_queries(self, queries: np.ndarray, lists: np.ndarray, is_gallery: bool = False) -> np.ndarray:
        """Return the expanded unit vectors. If `is_gallery`, query i is item i, and not its own neighbor."""
        queries, neighbor_ids = normalize_l2(queries), lists[:, : self.k + 1]
        if self.is_augmented:
            search = self.search_gallery if is_gallery else self.search_alone
            neighbor_ids = search(queries, neighbor_ids).lists
        neighbor_ids = move_query_first(neighbor_ids)[:, 1:] if is_gallery else neighbor_ids[:, : self.k]
        return _expand_vectors(queries, self.gallery, neighbor_ids, self.alpha)

    def search_gallery(self, queries: np.ndarray, input_lists: np.ndarray) -> ScoredLists:
        """Return lists by decreasing inner product. A zero query keeps its row of `input_lists`."""
        result = ScoredLists(np.empty(input_lists.shape, np.int32), np.empty(input_lists.shape, np.float32))
        # BLAS rounds a row by the shape of its block, which therefore depends only on the gallery.
        block_size = TILE * max(1, get_block_size(len(self.gallery)) // TILE)

        def search_block(rows: slice) -> None:
            block = np.resize(queries[rows], (block_size, queries.shape[1]))
            lists, scores = search_block_by_inner_product(block, self.gallery, input_lists.shape[1])
            is_zero = ~queries[rows].any(axis=1)
            result.lists[rows], result.scores[rows] = lists[: len(is_zero)], scores[: len(is_zero)]
            result.lists[rows][is_zero] = input_lists[rows][is_zero]

        run_blocks(search_block, len(queries), block_size)
        return result

    def search_alone(self, queries: np.ndarray, input_lists: np.ndarray) -> ScoredLists:
        """Return `search_gallery`, rescored pair by pair: BLAS rounds a row by its position in the batch."""
        depth = input_lists.shape[1]
        candidates = search_inner_products(queries, self.gallery, min(len(self.gallery), depth + SPARE_RANKS))

        def rescore_block(rows: np.ndarray) -> ScoredLists:
            ids = np.sort(candidates.lists[rows], axis=1)
            scores = compute_dots(queries[rows], self.gallery, ids)
            columns = select_top_k(scores, depth)
            is_nonzero = queries[rows].any(axis=1, keepdims=True)
            lists = np.where(is_nonzero, np.take_along_axis(ids, columns, axis=1), input_lists[rows])
            return ScoredLists(lists, np.take_along_axis(scores, columns, axis=1))

        return map_scored_rows(rescore_block, *input_lists.shape)


def estimate_memory(size: ProblemSize, *, dba: int, **_: object) -> float:
    """Return the peak bytes: the result, the unit and the expanded vectors, and a block for each thread."""
    block_bytes = 4 * get_block_size(size.item_count) * size.item_count
    row_bytes = 9 * size.depth + (13 if dba else 9) * size.dimension_count
    return 1.2 * (size.item_count * row_bytes + size.thread_count * block_bytes)


@method(
    title="αQE",
    needs="vectors",
    independent=True,
    renumber="never",
    max_query_count=500_000,
    memory=estimate_memory,
    fit=AqeModel.fit,
    fit_depth=lambda depth, *, dba, **_: dba + 1,
)
def aqe(ranking: Ranking, *, k: NeighborCount = 50, alpha: Exponent = 3.0, dba: NeighborCount = 0) -> Ranking:
    """Add a weighted sum of its nearest items to each query, and search again with the result.

    Args:
        k: The number of items that are added to a query.
        alpha: An item's weight is its cosine with the query to this power. 0 gives average query expansion.
        dba: The number of neighbors that are first added to each gallery item in the same way.

    Scores:
        The cosine between the expanded query and the augmented item.
    """
    gallery = get_gallery(ranking)
    model = AqeModel.fit(gallery, k=k, alpha=alpha, dba=dba)
    if not ranking.queries:
        assert ranking.space.vectors is not None
        vectors = model.expand_queries(ranking.space.vectors, ranking.lists, is_gallery=True)
        lists, scores = model.search_gallery(vectors, ranking.lists)
        if (lists[:, 0] != np.arange(len(lists))).any():
            lists = move_query_first(lists)
        return replace(Ranking.of(lists, vectors), scores=scores)
    queries, query_lists = get_queries(ranking)
    queries, gallery_lists = model.expand_queries(queries, query_lists), gallery.lists
    if dba:
        gallery_lists = move_query_first(model.search_gallery(model.gallery, gallery_lists).lists)
    lists, scores = prepend_gallery(gallery_lists, model.search_alone(queries, query_lists))
    return replace(Ranking.of(lists, np.vstack([model.gallery, queries])), scores=scores)


def _expand_vectors(
    vectors: np.ndarray, gallery: np.ndarray, neighbor_ids: np.ndarray, alpha: float
) -> np.ndarray:
    """Return x + Σ max(x · y, 0)^α · y at unit length, for each row x and its neighbors y."""

    def expand_block(rows: np.ndarray) -> np.ndarray:
        weights = np.clip(compute_dots(vectors[rows], gallery, neighbor_ids[rows]), 0, 1) ** alpha
        graph = build_knn_graph(neighbor_ids[rows], weights, len(gallery))
        return normalize_l2(vectors[rows] + graph @ gallery)

    return map_rows(expand_block, len(vectors), vectors.shape[1], np.float32)
