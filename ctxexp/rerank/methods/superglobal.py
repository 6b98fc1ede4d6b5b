"""SuperGlobal's re-ranking.

Shao, Chen, Karpur, Cui, Araujo and Cao, ICCV 2023, arXiv:2308.06954.
"""

from dataclasses import dataclass

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import TILE, compute_locality_order, split_rows
from ctxexp.kernels.dots import compute_dot, compute_dots, compute_listed_dots
from ctxexp.kernels.ranks import move_query_first
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoredLists, argsort_descending, select_top_k
from ctxexp.kernels.sparse import build_knn_graph
from ctxexp.neighbors.scaling import normalize_l2
from ctxexp.parameters import Fraction, Neighbours, Others
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.base_scores import get_unit_vectors
from ctxexp.rerank.method import method
from ctxexp.rerank.models import get_gallery, get_queries, prepend_gallery
from ctxexp.space import Ranking
from ctxexp.utils.parallel import run_parallel


@dataclass(frozen=True)
class SuperGlobalModel:
    """The gallery's lists and their cosines, which give each item's neighbors. It implements `Reranker`."""

    vectors: np.ndarray
    """Unit vectors [n, d]."""
    lists: np.ndarray
    listed_cosines: np.ndarray
    k: int
    top: int
    beta: float

    @staticmethod
    def fit(gallery: Ranking, *, k: int, top: int, beta: float) -> SuperGlobalModel:
        """Compute the cosine of every listed pair."""
        vectors, lists = get_unit_vectors(gallery), gallery.lists
        return SuperGlobalModel(
            vectors, lists, compute_listed_dots(vectors, lists), min(k, top - 1), top, beta
        )

    def rerank_lists(self, queries: np.ndarray, lists: np.ndarray) -> ScoredLists:
        return self.rerank_in_order(normalize_l2(queries), lists, np.argsort(lists[:, 0]))

    def rerank_in_order(self, queries: np.ndarray, lists: np.ndarray, row_order: np.ndarray) -> ScoredLists:
        """Re-rank for unit `queries`. It is fastest if `row_order` puts similar queries together."""
        result, top = ScoredLists(lists.copy(), np.empty(lists.shape, np.float32)), self.top

        def rerank_block(rows: np.ndarray) -> None:
            ids = lists[rows, :top]
            scores = self._score_items(queries[rows], ids)
            order = argsort_descending(scores)
            scores = np.take_along_axis(scores, order, axis=1)
            result.lists[rows, :top] = np.take_along_axis(ids, order, axis=1)
            result.scores[rows, :top], result.scores[rows, top:] = scores, scores[:, -1:]

        run_parallel(rerank_block, split_rows(row_order, top * (self.k + 1)))
        return result

    def _score_items(self, queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the scores [m, top] of each query's items `ids`."""
        vectors, k, slots = self.vectors, self.k, get_scratch_buffer("slot", len(self.vectors), np.uint32)
        positions, cosines = _find_neighbors_in_rows(self.lists, self.listed_cosines, vectors, ids, k, slots)
        weights = self.beta * np.maximum(cosines, 0)
        weights[:, 0] = 1
        weights /= weights.sum(axis=1, keepdims=True)
        # The refined vectors are refinement · vectors[ids]. Only the k + 1 best are materialized.
        refinement = build_knn_graph(positions, weights)

        def score_refined(probes: np.ndarray) -> np.ndarray:
            return (refinement @ compute_dots(probes, vectors, ids).ravel()).reshape(ids.shape)

        query_scores = score_refined(queries)
        best = (select_top_k(query_scores, k + 1) + self.top * np.arange(len(ids))[:, None]).ravel()
        refined = build_knn_graph(ids.ravel()[positions[best]], weights[best], len(vectors)) @ vectors
        return query_scores + score_refined(refined.reshape(len(ids), k + 1, -1).max(axis=1))


def estimate_memory(size: ProblemSize, *, k: int, top: int, **_: object) -> float:
    """Return the peak bytes: the unit vectors, the listed cosines, the result, and each thread's block."""
    block_bytes = max(1e7, 40 * TILE * top * (k + 1))
    return size.item_count * (17 * size.depth + 4 * size.dimension_count) + size.thread_count * block_bytes


@method(
    title="SuperGlobal", needs="vectors", independent=True, memory=estimate_memory, fit=SuperGlobalModel.fit
)
def superglobal(
    ranking: Ranking, *, k: Others = 9, top: Neighbours = 400, beta: Fraction = 0.15
) -> ScoredLists:
    """Refine the vectors of each query's first items with their neighbors, and sort those items again.

    Args:
        k: The number of neighbors, among the query's first `top` items, that refine an item.
        top: The number of items that are re-ranked.
        beta: A neighbor's weight is beta times its cosine with the item, whose weight is 1.

    Scores:
        The sum of a refined vector's inner products with the query, and with the elementwise maximum of the
        k + 1 best refined vectors. Items after the first `top` repeat the last score.
    """
    model = SuperGlobalModel.fit(get_gallery(ranking), k=k, top=top, beta=beta)
    if ranking.queries:
        return prepend_gallery(model.lists, model.rerank_lists(*get_queries(ranking)))
    lists, scores = model.rerank_in_order(model.vectors, model.lists, compute_locality_order(model.lists))
    return ScoredLists(move_query_first(lists), scores)


@kernel
def _find_neighbors_in_rows(
    lists: np.ndarray,
    listed_cosines: np.ndarray,
    vectors: np.ndarray,
    ids: np.ndarray,
    k: int,
    slots: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat positions and the cosines of each of `ids` and of its `k` nearest in the same row."""
    positions, cosines = np.empty((ids.size, k + 1), np.int32), np.empty((ids.size, k + 1), np.float32)
    top = ids.shape[1]
    for i in range(len(ids)):
        for r in range(top):
            slots[ids[i, r]] = i * top + r + 1
        for position in range(i * top, (i + 1) * top):
            j, match_count = np.uint32(ids[i, position - i * top]), np.uint32(0)
            for r in range(lists.shape[1]):
                slot = slots[np.uint32(lists[j, r])]
                positions[position, match_count] = slot - 1
                cosines[position, match_count] = listed_cosines[j, r]
                match_count = np.uint32(match_count + (slot > 0))
                if match_count > k:
                    break
            if match_count <= k:
                _complete_neighbors(
                    vectors, ids[i], i * top, positions[position], cosines[position], int(match_count)
                )
        for j in ids[i]:
            slots[j] = 0
    return positions, cosines


@kernel
def _complete_neighbors(
    vectors: np.ndarray,
    ids: np.ndarray,
    offset: int,
    positions: np.ndarray,
    cosines: np.ndarray,
    match_count: int,
) -> None:
    """Select the remaining neighbors by cosine, where an item's list contains only `match_count` of `ids`."""
    item_vector, row_cosines = vectors[ids[positions[0] - offset]], np.empty(len(ids), np.float32)
    for r in range(len(ids)):
        row_cosines[r] = compute_dot(item_vector, vectors[ids[r]])
    for r in range(len(positions)):
        if r >= match_count:
            positions[r] = offset + row_cosines.argmax()
            cosines[r] = row_cosines[positions[r] - offset]
        row_cosines[positions[r] - offset] = -np.inf
