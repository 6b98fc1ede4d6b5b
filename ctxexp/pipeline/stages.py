"""The result of each stage, and the observer through which a front end caches, times and scores them."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.ranks import merge_distinct_ids
from ctxexp.kernels.sorting import ScoredLists, map_scored_rows
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.space import Embeddings, Ranking

type Computed = tuple[np.ndarray, dict[str, Any]]
"""An array, and JSON-serializable facts about it."""


@dataclass(frozen=True)
class Stage:
    name: str
    """`baseline`, `projection` or `rerank`; in fusion `input2`, `projection2`…; in a chain `step1`…."""
    label: str
    lists: np.ndarray
    """int32 [query_count, L] of gallery ids. With one set, every item is a query."""
    get_gallery_lists: Callable[[], np.ndarray]
    """Returns the gallery items' own lists. With separate queries, they may need a search."""
    source: PipelineInput | None = None
    """The input whose distances order `lists`, unless a method has re-ranked them."""
    method_scores: np.ndarray | None = None
    embeddings: Embeddings | None = None

    def compute_distances(self, depth: int | None = None) -> np.ndarray:
        """Return the distances of the first `depth` ranks in `source`, which do not fall along a row."""
        assert self.source
        space, ids = self.source.space, self.lists[:, :depth]
        first_row = len(space) - len(ids)

        def compute_block(rows: np.ndarray) -> np.ndarray:
            return np.maximum.accumulate(space.between(first_row + rows, ids[rows]), axis=1)

        return map_rows(compute_block, len(ids), ids.shape[1], np.float32)

    def compute_scores(self, depth: int | None = None) -> np.ndarray:
        """Return the scores of the first `depth` ranks, which do not rise along a row.

        They are the method's; for plain lists minus the distances; and else the reciprocal ranks.
        """
        if self.method_scores is not None:
            return self.method_scores[:, :depth]
        if self.source:
            return 0 - self.compute_distances(depth)
        query_count, depth = self.lists[:, :depth].shape
        return np.tile(1 / np.arange(1, depth + 1, dtype=np.float32), (query_count, 1))


class Observer:
    """Computes every stage, and records nothing."""

    def compute_array(
        self, kind: str, title: str, request: Mapping[str, Any], compute: Callable[[], Computed]
    ) -> tuple[np.ndarray, dict[str, Any], str]:
        """Return the result of `compute`, which `request` determines, and a key that identifies it."""
        return *compute(), ""

    def time_stage(self, name: str, title: str) -> AbstractContextManager[None]:
        return nullcontext()

    def observe_stage(self, create_stage: Callable[[], Stage]) -> None:
        """Called for every stage in order. A stage that is not created may need no computation."""


def remove_queries(ranking: Ranking, plain_lists: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the separate queries' lists and scores from a joint `ranking`, without the queries in them.

    The rows are refilled from `plain_lists` [query_count, L], with the lowest score of the row.
    """
    item_count, (query_count, depth) = len(ranking.lists), plain_lists.shape
    gallery_size = item_count - query_count

    def refill_block(rows: np.ndarray) -> ScoredLists:
        lists = ranking.lists[gallery_size + rows]
        ids, valid_mask = merge_distinct_ids(rows, [lists, plain_lists[rows]], item_count)
        is_kept = valid_mask & (ids < gallery_size)
        row_indices, columns = np.nonzero(is_kept & (is_kept.cumsum(axis=1) <= depth))
        scores = np.zeros(len(columns), np.float32)
        if ranking.scores is not None:
            scores = ranking.scores[gallery_size + rows[row_indices], np.minimum(columns, ranking.depth - 1)]
        return ScoredLists(ids[row_indices, columns].reshape(-1, depth), scores.reshape(-1, depth))

    lists, scores = map_scored_rows(refill_block, query_count, depth)
    return lists, None if ranking.scores is None else scores
