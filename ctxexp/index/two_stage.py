"""The `Searcher` of methods that re-rank the lists of an exact neighbor search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.pairs import compute_pair_distances
from ctxexp.kernels.ranks import merge_distinct_ids
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.neighbors.base import NeighborIndex
from ctxexp.neighbors.search import create_index
from ctxexp.rerank.models import Reranker
from ctxexp.space import Ranking, VectorSpace

MAX_HIDDEN_FRACTION = 0.125
"""Up to this fraction of masked items, a search filters longer lists. Beyond it, it indexes the others."""
BLOCK_ENTRIES = 1 << 22
"""The number of list entries that a search of many queries holds at a time."""
COPY_SEARCH_DEPTH = 16
"""An item that equals the query is looked for among this many nearest."""


@dataclass(frozen=True)
class TwoStageSearcher:
    """An exact neighbor search, followed by a `Reranker` if there is one."""

    space: VectorSpace
    lists: np.ndarray
    """The gallery's own lists, as deep as the fit needs them."""
    depth: int
    """The length of the lists that are re-ranked."""
    reranker: Reranker | None
    fit_reranker: Callable[[Ranking], Reranker] | None

    @cached_property
    def neighbor_index(self) -> NeighborIndex:
        return _fit_exact_index(self.space, self.depth)

    def search(
        self, queries: np.ndarray, k: int, live_mask: np.ndarray, result_mask: np.ndarray
    ) -> ScoredLists:
        """See `Searcher.search`. Removed items remain as context for the re-ranking."""
        search_allowed = self._make_masked_search(k, result_mask)
        block_size = max(1, BLOCK_ENTRIES // max(k, self.depth, int(MAX_HIDDEN_FRACTION * len(live_mask))))
        blocks = [
            self._search_block(queries[start : start + block_size], k, result_mask, search_allowed)
            for start in range(0, len(queries), block_size)
        ]
        return ScoredLists(*map(np.vstack, zip(*blocks, strict=True)))

    def add(self, vectors: np.ndarray, live_mask: np.ndarray) -> TwoStageSearcher:
        """See `Searcher.add`. The lists are updated without a new search for the earlier items."""
        space = replace(self.space, vectors=np.vstack([self.space.vectors, vectors]))
        if self.fit_reranker is None:
            return replace(self, space=space)
        lists = _extend_lists(space, self.lists, self.depth)
        return replace(self, space=space, lists=lists, reranker=self.fit_reranker(Ranking(lists, space)))

    def get_vectors(self) -> tuple[np.ndarray, ...]:
        return (self.space.vectors,)

    def _make_masked_search(self, k: int, mask: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from queries to the ids [m, k] of their nearest items in `mask`."""
        hidden_count = len(mask) - int(np.count_nonzero(mask))
        if hidden_count > MAX_HIDDEN_FRACTION * len(mask):
            rows = np.flatnonzero(mask).astype(np.int32)
            subset_index = _fit_exact_index(replace(self.space, vectors=self.space.vectors[rows]), k)
            return lambda queries: rows[subset_index.search_ids(queries, k)]

        def search_and_filter(queries: np.ndarray) -> np.ndarray:
            ids = self.neighbor_index.search_ids(queries, k + hidden_count)
            return np.take_along_axis(ids, _find_first_columns(mask[ids], k), axis=1)

        return search_and_filter

    def _search_block(
        self,
        queries: np.ndarray,
        k: int,
        mask: np.ndarray,
        search_allowed: Callable[[np.ndarray], np.ndarray],
    ) -> ScoredLists:
        if self.reranker is None:
            nearest_ids = search_allowed(queries)
            return ScoredLists(nearest_ids, 0 - self.neighbor_index.compute_distances(queries, nearest_ids))
        plain_lists = self.neighbor_index.search_ids(queries, min(len(mask), max(k, self.depth)))
        lists, scores = self.reranker.rerank_lists(queries, plain_lists)
        columns = _find_first_columns(mask[lists], k)
        lists = np.take_along_axis(lists, columns, axis=1)
        is_allowed = mask[lists]
        scores = np.where(is_allowed, np.take_along_axis(scores, columns, axis=1), scores[:, -1:])
        # Rows with too few allowed items continue with the nearest allowed ones.
        fallback_ids = lists if is_allowed.all() else search_allowed(queries)
        lists = np.where(is_allowed, lists, fallback_ids[:, :1])
        candidates = np.hstack([plain_lists[:, :COPY_SEARCH_DEPTH], lists[:, :1]])
        is_copy = np.column_stack([(self.space.vectors[ids] == queries).all(axis=1) for ids in candidates.T])
        is_copy[:, -1] = True  # without a copy of the query, the first item stays first
        first_ids = np.take_along_axis(candidates, _find_first_columns(is_copy & mask[candidates], 1), axis=1)
        rows = np.arange(len(queries), dtype=np.int32)
        return ScoredLists(
            merge_distinct_ids(rows, [first_ids, lists, fallback_ids], len(mask))[0][:, :k], scores
        )


def _fit_exact_index(space: VectorSpace, k: int) -> NeighborIndex:
    return create_index(space, k, "exact").fit(space.vectors)


def _find_first_columns(mask: np.ndarray, k: int) -> np.ndarray:
    """Return the first `k` true columns of each row of `mask`, followed by false ones if there are fewer."""
    return np.argsort(~mask, axis=1, kind="stable")[:, :k]


def _extend_lists(space: VectorSpace, lists: np.ndarray, search_depth: int) -> np.ndarray:
    """Return lists for all items of `space`, from the `lists` of its first items.

    Each new item is inserted into the lists of the earlier items among its `search_depth` nearest.
    """
    earlier_count, depth = lists.shape
    new_ids = np.arange(earlier_count, len(space), dtype=np.int32)
    nearest_ids = _fit_exact_index(space, search_depth).search_ids(
        space.vectors[earlier_count:], search_depth
    )
    new_lists = merge_distinct_ids(new_ids, [new_ids[:, None], nearest_ids], len(space))[0][:, :depth]
    new_indices, columns = np.nonzero(nearest_ids < earlier_count)
    rows, ids = nearest_ids[new_indices, columns], new_ids[new_indices]

    def compute_distances(others: np.ndarray) -> np.ndarray:
        def compute_block(block: np.ndarray) -> np.ndarray:
            return compute_pair_distances(
                space.vectors, rows[block], space.vectors, others[block, None], space.metric
            )

        return map_rows(compute_block, len(rows), 1, np.float32)[:, 0]

    # A binary search for the last column that is no farther than the new item, for all pairs at once.
    distances, positions = compute_distances(ids), np.zeros(len(rows), np.int64)
    for bit in reversed(range((depth - 1).bit_length())):
        probes = np.minimum(positions + (1 << bit), depth - 1)
        positions = np.where(compute_distances(lists[rows, probes]) <= distances, probes, positions)
    order, result = np.lexsort((-ids, -distances, -positions)), np.vstack([lists, new_lists])
    _insert_ids(result, rows[order], positions[order] + 1, ids[order])
    return result


@kernel
def _insert_ids(lists: np.ndarray, rows: np.ndarray, columns: np.ndarray, ids: np.ndarray) -> None:
    """Insert `ids[i]` at `lists[rows[i], columns[i]]`, dropping the last id. `columns` does not rise."""
    for i in range(len(rows)):
        row, carried_id = lists[rows[i]], ids[i]
        for r in range(columns[i], len(row)):
            row[r], carried_id = carried_id, row[r]
