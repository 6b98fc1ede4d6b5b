"""Selection and sorting of candidates: a list's items and the unlisted items that could enter it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.sorting import (
    CandidateFunction,
    ScoredLists,
    pack_sort_key,
    partition_smallest,
    sort_candidates,
    sort_candidates_with_scores,
)


def sort_behind_query(lists: np.ndarray, candidates: CandidateFunction) -> np.ndarray:
    """Sort as `sort_candidates` does, but keep the query first: an item with a higher score comes second.

    The first candidate of each row must be the query.
    """
    return sort_candidates(lists, _replace_query_scores(candidates, lambda _: np.inf))


def sort_behind_query_with_scores(lists: np.ndarray, candidates: CandidateFunction) -> ScoredLists:
    """Return the lists of `sort_behind_query` and their scores. The query has its row's highest score."""
    return sort_candidates_with_scores(lists, _replace_query_scores(candidates, partial(np.max, axis=1)))


def _replace_query_scores(
    candidates: CandidateFunction, compute_query_scores: Callable[[np.ndarray], np.ndarray | float]
) -> CandidateFunction:
    def find_candidates(rows: np.ndarray, listed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, scores = candidates(rows, listed_ids)
        scores[:, 0] = compute_query_scores(scores)
        return ids, scores

    return find_candidates


@kernel
def collect_candidates(
    score_row: np.ndarray,
    touched_ids: np.ndarray,
    listed_ids: np.ndarray,
    ids: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Write one row's listed items and then its highest-scoring unlisted items to `ids` and `scores`.

    Args:
        score_row: Dense scores [n], positive at `touched_ids` and zero elsewhere. It is reset to zero.
        touched_ids: The indices of the nonzero entries of `score_row`.
        listed_ids: The row's list [L].
        ids: Output [w], padded with 0.
        scores: Output [w], padded with -inf.

    Returns:
        The number of candidates, without the padding.
    """
    depth = len(listed_ids)
    for position in range(depth):
        j = np.uint32(listed_ids[position])
        ids[position], scores[position], score_row[j] = j, score_row[j], 0
    keys, key_count = np.empty(len(touched_ids), np.int64), 0
    for j in touched_ids:
        if score_row[j] > 0:
            keys[key_count] = pack_sort_key(np.float32(score_row[j]).view(np.int32), np.int64(j))
            key_count += 1
    if key_count > len(ids) - depth:
        partition_smallest(keys, key_count, len(ids) - depth)
        key_count = len(ids) - depth
    for index in range(key_count):
        j = np.uint32(keys[index])
        ids[depth + index], scores[depth + index] = j, score_row[j]
    for position in range(depth + key_count, len(ids)):
        ids[position], scores[position] = 0, -np.inf
    for j in touched_ids:
        score_row[j] = 0
    return depth + key_count
