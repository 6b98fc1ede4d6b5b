"""EGT: explore-exploit graph traversal.

Chang, Yu, Liu and Volkovs, CVPR 2019.
"""

import heapq
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.dots import compute_dots, compute_listed_dots
from ctxexp.kernels.ranks import move_query_first
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoredLists, map_scored_rows, pack_sort_key
from ctxexp.neighbors.scaling import normalize_l2
from ctxexp.parameters import Others, Range
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.base_scores import get_unit_vectors
from ctxexp.rerank.method import method
from ctxexp.rerank.models import get_gallery, get_queries, prepend_gallery
from ctxexp.space import Ranking

Cosine = Annotated[float, Range(-1, 1)]

UNSEEN, QUEUED, RANKED = 0, 1, 2


@dataclass(frozen=True)
class EgtModel:
    """The gallery's graph of nearest neighbors. It implements `Reranker`."""

    vectors: np.ndarray
    """Unit vectors [n, d]."""
    neighbors: np.ndarray
    """int32 [n, k + 1]: each item, and its k nearest."""
    cosines: np.ndarray
    threshold: float

    @staticmethod
    def fit(gallery: Ranking, *, k: int, threshold: float) -> EgtModel:
        """Compute the cosine of each item with its `k` nearest."""
        vectors, neighbors = get_unit_vectors(gallery), np.ascontiguousarray(gallery.lists[:, : k + 1])
        return EgtModel(vectors, neighbors, compute_listed_dots(vectors, neighbors), threshold)

    def rerank_lists(self, queries: np.ndarray, lists: np.ndarray) -> ScoredLists:
        queries, seeds = normalize_l2(queries), lists[:, : self.neighbors.shape[1] - 1]

        def traverse_block(rows: np.ndarray) -> ScoredLists:
            return self.traverse_graph(lists[rows], compute_dots(queries[rows], self.vectors, seeds[rows]))

        return map_scored_rows(traverse_block, len(lists), lists.shape[1])

    def traverse_graph(self, lists: np.ndarray, seed_cosines: np.ndarray) -> ScoredLists:
        """Rank a block of queries, whose cosines with the first items of `lists` are `seed_cosines`."""
        states = get_scratch_buffer("egt_states", len(self.vectors), np.uint8)
        priorities = get_scratch_buffer("egt_priorities", len(self.vectors), np.float32)
        threshold = np.float32(self.threshold)
        ids, scores = _traverse(
            self.neighbors, self.cosines, threshold, lists, seed_cosines, states, priorities
        )
        return ScoredLists(ids, np.minimum.accumulate(scores, axis=1))


def estimate_memory(size: ProblemSize, *, k: int, **_: object) -> float:
    """Return the peak bytes: the unit vectors, the graph, the result and its copy, and the blocks."""
    return size.item_count * (14 * size.depth + 9 * k + 4 * size.dimension_count) + size.thread_count * 5e6


def get_fit_depth(depth: int, *, k: int, **_: object) -> int:
    return min(depth, k + 1)


@method(needs="vectors", independent=True, memory=estimate_memory, fit=EgtModel.fit, fit_depth=get_fit_depth)
def egt(ranking: Ranking, *, k: Others = 250, threshold: Cosine = 0.42) -> ScoredLists:
    """Grow each list along the strongest edges of the gallery's graph of nearest neighbors.

    Args:
        k: The number of each item's neighbors in the graph.
        threshold: All the items that an edge with a greater cosine reaches are appended at once. If there is
            none, the one with the strongest edge is. The result is sensitive to it, and the default is the
            paper's for its landmark features.

    Scores:
        The lowest cosine among the edges that reached the item and the items before it. Items that no edge
        reaches follow in the plain order, with a score of -1.
    """
    model, lists = EgtModel.fit(get_gallery(ranking), k=k, threshold=threshold), ranking.lists
    if ranking.queries:
        return prepend_gallery(lists[: ranking.gallery_size], model.rerank_lists(*get_queries(ranking)))
    ids, scores = map_scored_rows(
        lambda rows: model.traverse_graph(lists[rows], model.cosines[rows]),
        compute_locality_order(lists),
        ranking.depth,
    )
    return ScoredLists(move_query_first(ids), scores)


@kernel
def _traverse(
    neighbors: np.ndarray,
    cosines: np.ndarray,
    threshold: np.float32,
    lists: np.ndarray,
    seed_cosines: np.ndarray,
    states: np.ndarray,
    priorities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the items in the order of traversal, and the priority that each had. `states` is left zero."""
    depth = lists.shape[1]
    ids, scores = np.empty(lists.shape, np.int32), np.full(lists.shape, -1, np.float32)
    for i in range(len(lists)):
        heap = [np.int64(0) for _ in range(0)]
        _raise_priorities(lists[i], seed_cosines[i], heap, states, priorities)
        ranked_count = expanded_count = 0
        while ranked_count < depth:
            # A raised item is in the heap several times; its best entry comes first.
            while heap and states[np.uint32(heap[0])] == RANKED:
                heapq.heappop(heap)
            is_exploiting = len(heap) > 0 and priorities[np.uint32(heap[0])] > threshold
            if heap and (is_exploiting or expanded_count == ranked_count):
                item = np.uint32(heapq.heappop(heap))
                ids[i, ranked_count], scores[i, ranked_count] = item, priorities[item]
                states[item], ranked_count = RANKED, ranked_count + 1
            elif expanded_count == ranked_count:
                break
            else:
                for j in ids[i, expanded_count:ranked_count]:
                    _raise_priorities(neighbors[j], cosines[j], heap, states, priorities)
                expanded_count = ranked_count
        for j in lists[i]:
            if ranked_count < depth and states[j] != RANKED:
                ids[i, ranked_count], ranked_count = j, ranked_count + 1
        for key in heap:
            states[np.uint32(key)] = UNSEEN
        for j in ids[i]:
            states[j] = UNSEEN
    return ids, scores


@kernel
def _raise_priorities(
    ids: np.ndarray, weights: np.ndarray, heap: list[np.int64], states: np.ndarray, priorities: np.ndarray
) -> None:
    """Raise the priority of each unranked one of the first len(weights) `ids` to its weight, and queue it."""
    for r in range(len(weights)):
        j = np.uint32(ids[r])
        if states[j] == UNSEEN or (states[j] == QUEUED and weights[r] > priorities[j]):
            states[j], priorities[j] = QUEUED, weights[r]
            heapq.heappush(heap, pack_sort_key(np.float32(weights[r]).view(np.int32), np.int64(j)))
