"""What a method's `fit` returns: an immutable model of the gallery, which ranks each query alone.

The batch run and `Index` share these models. `Index` stores one field by field, so a model is a frozen
dataclass or a named tuple of arrays, JSON scalars and further such records.
"""

from typing import Protocol, Self, runtime_checkable

import numpy as np

from ctxexp.kernels.sorting import ScoredLists
from ctxexp.space import Ranking, VectorSpace


class Reranker(Protocol):
    """A model that re-ranks the lists of a neighbor search."""

    def rerank_lists(self, queries: np.ndarray, lists: np.ndarray) -> ScoredLists:
        """Return new lists [m, L] for `queries` [m, d], whose nearest items are `lists` [m, L]."""


@runtime_checkable
class Searcher(Protocol):
    """A model that has its own neighbor search, and accepts new items."""

    def search(
        self, queries: np.ndarray, k: int, live_mask: np.ndarray, result_mask: np.ndarray
    ) -> ScoredLists:
        """Return the `k` best items for each of `queries` [m, d].

        Args:
            queries: Vectors of the gallery's dtype.
            k: At least 1, and at most the number of items in `result_mask`.
            live_mask: bool [n], the items that have not been removed.
            result_mask: bool [n], the live items that can be returned.
        """

    def add(self, vectors: np.ndarray, live_mask: np.ndarray) -> Self:
        """Return the model with `vectors` [m, d] appended. `live_mask` [n + m] includes them."""

    def get_vectors(self) -> tuple[np.ndarray, ...]:
        """Return the vectors of all items, in consecutive parts."""


def get_gallery(ranking: Ranking) -> Ranking:
    """Return the lists and the vectors of `ranking` without its separate queries."""
    lists, space, gallery_size = ranking.lists[: ranking.gallery_size], ranking.space, ranking.gallery_size
    if isinstance(space, VectorSpace):
        return Ranking(lists, VectorSpace(space.vectors[:gallery_size], space.metric))
    return Ranking.of(lists, None if space.vectors is None else space.vectors[:gallery_size])


def get_queries(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors and the lists of the separate queries of a `ranking` with vectors."""
    assert ranking.space.vectors is not None
    return ranking.space.vectors[ranking.gallery_size :], ranking.lists[ranking.gallery_size :]


def prepend_gallery(gallery_lists: np.ndarray, query_result: ScoredLists) -> ScoredLists:
    """Return the result of a batch run: `gallery_lists`, with scores of 0, followed by `query_result`."""
    lists = np.vstack([gallery_lists, query_result.lists])
    scores = np.zeros(lists.shape, np.float32)
    scores[len(gallery_lists) :] = query_result.scores
    return ScoredLists(lists, scores)
