"""Row-wise sorting and top-k selection.

A score and a column index are packed into one 64-bit key, so NumPy's vectorized sort is both fast and stable.
Each `sort_*` function returns the sorted lists; its `*_with_scores` variant also returns the sorted scores.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order, map_rows

ScoreFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps a block's row indices [m] and item ids [m, w] to the scores of those pairs [m, w]."""

CandidateFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps a block's row indices [m] and lists [m, L] to candidate ids [m, w] and their scores [m, w].

The candidates include the listed items. Padding entries have the score -inf.
"""

PADDING_KEY = 0x7F800000 << 32
"""The sort key of the score -inf at index 0."""


class ScoredLists(NamedTuple):
    """Ranked lists and the scores that they were sorted by.

    Attributes:
        lists: Item ids, int32 [n, L].
        scores: The sorted scores by position, float32 [n, L]. They are finite and never increase along a row:
            a query that is moved to the front takes the row's highest score, and an infinite score is clamped
            to the range of the row's finite scores.
    """

    lists: np.ndarray
    scores: np.ndarray


def sort_by(lists: np.ndarray, score: ScoreFunction | np.ndarray) -> np.ndarray:
    """Sort each list by decreasing score, rounded to float32. The sort is stable.

    If the query is not first after sorting, it is swapped with the first item.

    Args:
        lists: Item ids [n, L].
        score: The scores of the listed pairs [n, L], or a `ScoreFunction` that computes them for one block.

    Returns:
        The sorted lists, int32 [n, L].
    """
    score_block, row_order = _make_block_scorer(lists, score)
    return map_rows(lambda rows: sort_block(rows, *score_block(rows, lists[rows])), row_order, lists.shape[1])


def sort_by_with_scores(lists: np.ndarray, score: ScoreFunction | np.ndarray) -> ScoredLists:
    """Return the lists of `sort_by` and their scores."""
    score_block, row_order = _make_block_scorer(lists, score)
    return map_scored_rows(
        lambda rows: sort_block_with_scores(rows, *score_block(rows, lists[rows])), row_order, lists.shape[1]
    )


def _make_block_scorer(
    lists: np.ndarray, score: ScoreFunction | np.ndarray
) -> tuple[CandidateFunction, int | np.ndarray]:
    """Return `score` as a `CandidateFunction`, and the row order (or row count) to evaluate it in."""
    if isinstance(score, np.ndarray):
        return lambda rows, ids: (ids, score[rows]), len(lists)
    return lambda rows, ids: (ids, score(rows, ids)), compute_locality_order(lists)


def sort_candidates(lists: np.ndarray, candidates: CandidateFunction, depth: int | None = None) -> np.ndarray:
    """Sort each row's `candidates` as `sort_by` does, and return the first `depth` (default: L) ids."""
    depth = depth or lists.shape[1]
    return map_rows(
        lambda rows: sort_block(rows, *candidates(rows, lists[rows]), depth),
        compute_locality_order(lists),
        depth,
    )


def sort_candidates_with_scores(
    lists: np.ndarray, candidates: CandidateFunction, depth: int | None = None
) -> ScoredLists:
    """Return the lists of `sort_candidates` and their scores."""
    depth = depth or lists.shape[1]
    return map_scored_rows(
        lambda rows: sort_block_with_scores(rows, *candidates(rows, lists[rows]), depth),
        compute_locality_order(lists),
        depth,
    )


def sort_block(rows: np.ndarray, ids: np.ndarray, scores: np.ndarray, depth: int | None = None) -> np.ndarray:
    """Sort one block as `sort_by` does.

    Args:
        rows: The query id of each row [m].
        ids: Candidate ids [m, w].
        scores: The candidates' scores [m, w].
        depth: The number of columns to return; w by default.

    Returns:
        The sorted lists, int32 [m, depth].
    """
    return _sort_block_keys(rows, ids, scores, depth)[0]


def sort_block_with_scores(
    rows: np.ndarray, ids: np.ndarray, scores: np.ndarray, depth: int | None = None
) -> ScoredLists:
    """Return the lists of `sort_block` and their scores."""
    lists, keys = _sort_block_keys(rows, ids, scores, depth)
    return ScoredLists(lists, _unpack_finite_scores(keys, lists.shape[1]))


def _sort_block_keys(
    rows: np.ndarray, ids: np.ndarray, scores: np.ndarray, depth: int | None
) -> tuple[np.ndarray, np.ndarray]:
    keys = _build_sorted_keys(scores)
    return _gather_sorted_ids(rows, np.ascontiguousarray(ids, np.int32), keys, depth or ids.shape[1]), keys


def map_scored_rows(
    sort_rows: Callable[[np.ndarray], ScoredLists], rows: int | np.ndarray, depth: int
) -> ScoredLists:
    """Run `map_rows` with a function that returns the `ScoredLists` [m, depth] of one block."""
    scores = np.empty((len(rows) if isinstance(rows, np.ndarray) else rows, depth), np.float32)

    def store_scores(block: np.ndarray) -> np.ndarray:
        block_lists, scores[block] = sort_rows(block)
        return block_lists

    return ScoredLists(map_rows(store_scores, rows, depth), scores)


def argsort_descending(scores: np.ndarray) -> np.ndarray:
    """Return the stable descending argsort of each row of `scores` [m, w], int32 [m, w]."""
    return _build_sorted_keys(scores).astype(np.int32)


def select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the column indices [m, k] of each row's `k` highest `scores` [m, w], in descending order.

    Ties are broken by the lower column index.
    """
    return select_top_keys(scores, k).astype(np.int32)


def select_top_keys(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the sorted `pack_sort_key` keys [m, k] of each row's `k` highest `scores` [m, w]."""
    scores = np.ascontiguousarray(scores, np.float32)
    column_count = scores.shape[1]
    if column_count <= 3 * k:
        return np.ascontiguousarray(_build_sorted_keys(scores)[:, :k])
    thresholds = np.partition(scores, column_count - k, axis=1)[:, column_count - k].copy()
    keys = _pack_top_keys(scores, scores.view(np.int32), thresholds, k)
    keys.sort(axis=1)
    return keys


def _build_sorted_keys(scores: np.ndarray) -> np.ndarray:
    keys = _pack_keys(np.ascontiguousarray(scores, np.float32).view(np.int32))
    keys.sort(axis=1)
    return keys


@kernel
def pack_sort_key(score_bits: int | np.integer, index: int | np.integer) -> np.int64:
    """Return a key that orders by decreasing float32 score (`score_bits`), then by increasing `index`."""
    magnitude = np.int64(score_bits) & 0x7FFFFFFF
    return ((magnitude if score_bits < 0 else -magnitude) << 32) | index


def unpack_scores(keys: np.ndarray) -> np.ndarray:
    """Return the float32 scores that `pack_sort_key` packed into `keys` [m, w]."""
    return _unpack_score_bits(keys, keys.shape[1]).view(np.float32)


@kernel
def _unpack_score_bits(keys: np.ndarray, depth: int) -> np.ndarray:
    score_bits = np.empty((len(keys), depth), np.int32)
    for i in range(len(keys)):
        for column in range(depth):
            high_word = keys[i, column] >> 32
            score_bits[i, column] = -high_word if high_word <= 0 else high_word - 2**31
    return score_bits


def _unpack_finite_scores(keys: np.ndarray, depth: int) -> np.ndarray:
    scores = _unpack_score_bits(keys, depth).view(np.float32)
    _clamp_to_finite(scores)
    return scores


@kernel
def _clamp_to_finite(scores: np.ndarray) -> None:
    """Replace the non-finite ends of each sorted row by its nearest finite score, or by 0 if it has none."""
    for row in scores:
        start, stop = 0, len(row)
        while start < stop and not np.isfinite(row[start]):
            start += 1
        while start < stop and not np.isfinite(row[stop - 1]):
            stop -= 1
        row[:start] = row[start] if start < stop else 0
        row[stop:] = row[stop - 1]


@kernel
def _pack_keys(score_bits: np.ndarray) -> np.ndarray:
    keys = np.empty(score_bits.shape, np.int64)
    for i in range(score_bits.shape[0]):
        for column in range(score_bits.shape[1]):
            keys[i, column] = pack_sort_key(score_bits[i, column], column)
    return keys


@kernel
def _pack_top_keys(scores: np.ndarray, score_bits: np.ndarray, thresholds: np.ndarray, k: int) -> np.ndarray:
    """Return the unsorted keys of each row's `k` highest scores; `thresholds` is the k-th highest."""
    keys = np.empty((len(scores), k), np.int64)
    selected_columns = np.empty(scores.shape[1], np.uint32)
    for i in range(len(scores)):
        row, threshold = scores[i], thresholds[i]
        selected_count = np.uint64(0)
        for j in range(len(row)):
            selected_columns[selected_count] = j
            selected_count += np.uint64(row[j] >= threshold)
        excess_tie_count, key_count = np.int64(selected_count) - k, 0
        for index in range(np.int64(selected_count) - 1, -1, -1):
            j = selected_columns[index]
            if excess_tie_count and row[j] == threshold:
                excess_tie_count -= 1
            else:
                keys[i, key_count] = pack_sort_key(score_bits[i, j], np.int64(j))
                key_count += 1
    return keys


@kernel
def _gather_sorted_ids(rows: np.ndarray, ids: np.ndarray, keys: np.ndarray, depth: int) -> np.ndarray:
    """Return the first `depth` of `ids` in the order of `keys`, with each query swapped to the front."""
    lists = np.empty((len(rows), depth), np.int32)
    for i in range(len(rows)):
        for position in range(depth):
            lists[i, position] = ids[i, np.uint32(keys[i, position])]
        if lists[i, 0] != rows[i]:
            for position in range(1, depth):
                if lists[i, position] == rows[i]:
                    lists[i, position] = lists[i, 0]
            lists[i, 0] = rows[i]
    return lists


@kernel
def partition_smallest(keys: np.ndarray, length: int, k: int) -> None:
    """Move the `k` smallest of `keys[:length]` to the front, with the largest of them at index `k` - 1."""
    low, high = 0, length - 1
    while low < high:
        pivot, i, j = keys[(low + high) // 2], low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j] = keys[j], keys[i]
                i, j = i + 1, j - 1
        if k - 1 <= j:
            high = j
        elif k - 1 >= i:
            low = i
        else:
            return
