"""Rank lookups in ranked lists, and unions of lists. Ranks start at 1."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows, split_rows
from ctxexp.kernels.counting_sort import choose_part_count, compute_bucket_offsets
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import (
    CandidateFunction,
    ScoredLists,
    ScoreFunction,
    sort_by,
    sort_candidates,
    sort_candidates_with_scores,
)
from ctxexp.utils.parallel import run_parallel


def make_ranks(depth: int) -> np.ndarray:
    """Return 1, 2, …, `depth` as float32."""
    return np.arange(1, depth + 1, dtype=np.float32)


def lookup_ranks(lists: np.ndarray, rows: np.ndarray, ids: np.ndarray, outsider: int) -> np.ndarray:
    """Return the rank of `ids[i, r]` in `lists[rows[i]]`, or `outsider` if it is unlisted, int32 [m, w]."""
    rank_table = get_scratch_buffer("slot", len(lists), np.uint32)
    return _lookup_ranks(lists, rows, np.ascontiguousarray(ids), outsider, rank_table)


def find_positions(ids: np.ndarray, searched_ids: np.ndarray, item_count: int) -> np.ndarray:
    """Return the first index of `ids[i, r]` in `searched_ids[i]`, or -1. All ids are below `item_count`."""
    rows, rank_table = np.arange(len(ids), dtype=np.int32), get_scratch_buffer("slot", item_count, np.uint32)
    ranks = _lookup_ranks(np.ascontiguousarray(searched_ids), rows, np.ascontiguousarray(ids), 0, rank_table)
    return ranks - 1


def reverse_ranks(lists: np.ndarray, outsider: int) -> np.ndarray:
    """Return, for each listed pair (q, j), the rank of q in the list of j.

    Args:
        lists: Item ids, int32 [n, L].
        outsider: The rank to return where the list of j does not contain q.

    Returns:
        The ranks, int32 [n, L].
    """
    item_count, depth = lists.shape
    buckets = _group_pairs_by_item(lists)
    ranks = np.empty((item_count, depth), np.int32)

    def fill_block(rows: np.ndarray) -> None:
        rank_table = get_scratch_buffer("slot", item_count, np.uint32)
        _fill_reverse_ranks(lists, rows, buckets, outsider, rank_table, ranks)

    run_parallel(fill_block, split_rows(item_count, depth))
    return ranks


def _group_pairs_by_item(lists: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Counting-sort the listed pairs (q, j) by j.

    Returns:
        The bucket offsets [n + 1], the pairs encoded as `q << position_bits | position`, and `position_bits`.
    """
    item_count, depth = lists.shape
    part_count = choose_part_count(lists.size, item_count)
    bounds = np.arange(part_count + 1) * item_count // part_count
    ids = lists.astype(np.int32, copy=False).ravel().view(np.uint32)
    offsets, cursors = compute_bucket_offsets(ids, bounds * depth, item_count)
    position_bits = depth.bit_length()
    pairs = np.empty(lists.size, np.uint32 if item_count << position_bits < 2**32 else np.uint64)
    run_parallel(
        lambda i: _scatter_pairs(lists, bounds[i], bounds[i + 1], position_bits, cursors[i], pairs),
        range(part_count),
    )
    return offsets, pairs, position_bits


def score_reverse_ranks(
    lists: np.ndarray, outsider: int, score: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply `score` to each block of `reverse_ranks` in place, and return the scores, float32 [n, L]."""
    ranks = reverse_ranks(lists, outsider)

    def convert_block(rows: np.ndarray) -> None:
        block = ranks[rows[0] : rows[-1] + 1]
        block.view(np.float32)[:] = score(block)

    run_parallel(convert_block, split_rows(*lists.shape))
    return ranks.view(np.float32)


def compute_mutual_scores(lists: np.ndarray) -> np.ndarray:
    """Return P + Pᵀ at the listed pairs, float32 [n, L], where P is L − r + 1 at rank r."""
    depth = lists.shape[1]
    return score_reverse_ranks(
        lists, depth + 1, partial(np.subtract, 2 * depth + 2 - make_ranks(depth), dtype=np.float32)
    )


def sort_by_mutual_rank(lists: np.ndarray) -> np.ndarray:
    """Sort `lists` by `compute_mutual_scores`, which promotes the items that rank the query high."""
    return sort_by(lists, compute_mutual_scores(lists))


def merge_lists(inputs: Sequence[np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the union of the lists of `rows` in all `inputs`, as `merge_distinct_ids` does."""
    return merge_distinct_ids(rows, [lists[rows] for lists in inputs], len(inputs[0]))


def merge_distinct_ids(
    rows: np.ndarray, id_blocks: Sequence[np.ndarray], item_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `id_blocks` along each row, and keep the first occurrence of each id.

    Args:
        rows: The query id of each row [m].
        id_blocks: Arrays [m, any width] of ids below `item_count`.
        item_count: The number of items.

    Returns:
        The distinct ids [m, total width], padded with the query id, and a mask that is False at the padding.
    """
    is_seen = get_scratch_buffer("slot", item_count, np.uint32)
    return _deduplicate_rows(rows, np.concatenate(id_blocks, axis=1), is_seen)


def sort_union(inputs: Sequence[np.ndarray], score: ScoreFunction) -> np.ndarray:
    """Sort the union of the lists of `inputs` by `score`, and truncate it to the first input's depth."""
    return sort_candidates(inputs[0], _make_union_candidates(inputs, score))


def sort_union_with_scores(inputs: Sequence[np.ndarray], score: ScoreFunction) -> ScoredLists:
    """Return the lists of `sort_union` and their scores."""
    return sort_candidates_with_scores(inputs[0], _make_union_candidates(inputs, score))


def _make_union_candidates(inputs: Sequence[np.ndarray], score: ScoreFunction) -> CandidateFunction:
    def find_candidates(rows: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, valid_mask = merge_lists(inputs, rows)
        return ids, np.where(valid_mask, score(rows, ids), -np.inf)

    return find_candidates


def compute_log_weights(k: int) -> np.ndarray:
    """Return 1 − ln r / ln k for the ranks r = 1, …, `k`: 1 at the first rank and 0 at the last."""
    return 1 - np.log(np.arange(1, k + 1)) / np.log(k)


def move_query_first(lists: np.ndarray) -> np.ndarray:
    """Move each query to the front of its list; if it is unlisted, insert it and drop the last item."""
    if (lists[:, 0] == np.arange(len(lists))).all():
        return lists
    return map_rows(lambda rows: _move_query_first(lists, rows), *lists.shape)


@kernel
def _lookup_ranks(
    lists: np.ndarray, rows: np.ndarray, ids: np.ndarray, unlisted_rank: int, rank_table: np.ndarray
) -> np.ndarray:
    ranks = np.empty(ids.shape, np.int32)
    for i in range(len(rows)):
        listed_ids = lists[rows[i]]
        for position in range(len(listed_ids) - 1, -1, -1):
            rank_table[np.uint32(listed_ids[position])] = position + 1
        for column in range(ids.shape[1]):
            rank = rank_table[np.uint32(ids[i, column])]
            ranks[i, column] = rank if rank else unlisted_rank
        for j in listed_ids:
            rank_table[np.uint32(j)] = 0
    return ranks


@kernel
def _scatter_pairs(
    lists: np.ndarray, start: int, stop: int, position_bits: int, cursors: np.ndarray, pairs: np.ndarray
) -> None:
    for query in range(start, stop):
        for position in range(lists.shape[1]):
            j = np.uint32(lists[query, position])
            pairs[np.uint64(cursors[j])] = query << position_bits | position
            cursors[j] += 1


@kernel
def _fill_reverse_ranks(
    lists: np.ndarray,
    rows: np.ndarray,
    buckets: tuple[np.ndarray, np.ndarray, int],
    unlisted_rank: int,
    rank_table: np.ndarray,
    ranks: np.ndarray,
) -> None:
    offsets, pairs, position_bits = buckets
    position_mask = (1 << position_bits) - 1
    for query in rows:
        bucket = pairs[offsets[query] : offsets[query + 1]]
        for pair in bucket:
            rank_table[np.uint32(np.int64(pair) >> position_bits)] = (np.int64(pair) & position_mask) + 1
        for position in range(lists.shape[1]):
            ranks[query, position] = rank_table[np.uint32(lists[query, position])]
        for position in range(lists.shape[1]):  # A separate loop compiles to a select instead of a branch.
            ranks[query, position] += unlisted_rank * (ranks[query, position] == 0)
        for pair in bucket:
            rank_table[np.uint32(np.int64(pair) >> position_bits)] = 0


@kernel
def _deduplicate_rows(
    rows: np.ndarray, ids: np.ndarray, is_seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    valid_mask = np.zeros(ids.shape, np.bool_)
    for i in range(len(rows)):
        distinct_count = 0
        for j in ids[i]:
            if not is_seen[j]:
                is_seen[j] = 1
                ids[i, distinct_count], valid_mask[i, distinct_count] = j, True
                distinct_count += 1
        for column in range(ids.shape[1]):
            if column < distinct_count:
                is_seen[ids[i, column]] = 0
            else:
                ids[i, column] = rows[i]
    return ids, valid_mask


@kernel
def _move_query_first(lists: np.ndarray, rows: np.ndarray) -> np.ndarray:
    block_lists = np.empty((len(rows), lists.shape[1]), np.int32)
    for i in range(len(rows)):
        block_lists[i, 0], position = rows[i], 1
        for j in lists[rows[i]]:
            if j != rows[i] and position < lists.shape[1]:
                block_lists[i, position] = j
                position += 1
    return block_lists
