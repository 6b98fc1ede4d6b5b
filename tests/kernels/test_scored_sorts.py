"""The `*_with_scores` sorts return the lists of the unscored sorts, with finite, non-increasing scores."""

import numpy as np
import pytest

from ctxexp.kernels.candidates import sort_behind_query, sort_behind_query_with_scores
from ctxexp.kernels.ranks import sort_union, sort_union_with_scores
from ctxexp.kernels.sorting import (
    sort_block_with_scores,
    sort_by,
    sort_by_with_scores,
    sort_candidates,
    sort_candidates_with_scores,
)

ITEM_COUNT, DEPTH = 70, 9
ROWS = np.arange(ITEM_COUNT, dtype=np.int32)[:, None]
LISTS = (ROWS + np.arange(DEPTH, dtype=np.int32)) % ITEM_COUNT
WIDE_LISTS = (ROWS + np.arange(2 * DEPTH - 1, dtype=np.int32)) % ITEM_COUNT
SIMILARITIES = np.random.default_rng(0).integers(-9, 9, (ITEM_COUNT, ITEM_COUNT)).astype(np.float32)


def lookup_similarities(rows, ids):
    return SIMILARITIES[rows[:, None], ids]


def find_candidates(rows, _):
    return WIDE_LISTS[rows], lookup_similarities(rows, WIDE_LISTS[rows])


def compute_top_scores(ids):
    return -np.sort(-SIMILARITIES[ROWS, ids], axis=1)[:, :DEPTH]


@pytest.mark.parametrize(
    ("sort", "sort_with_scores", "arguments", "candidate_ids"),
    [
        (sort_by, sort_by_with_scores, (LISTS, lookup_similarities), LISTS),
        (sort_by, sort_by_with_scores, (LISTS, SIMILARITIES[ROWS, LISTS]), LISTS),
        (sort_candidates, sort_candidates_with_scores, (LISTS, find_candidates), WIDE_LISTS),
        (
            sort_union,
            sort_union_with_scores,
            ([LISTS, WIDE_LISTS[:, -DEPTH:]], lookup_similarities),
            WIDE_LISTS,
        ),
    ],
)
def test_scored_sort_returns_sorted_scores_by_position(sort, sort_with_scores, arguments, candidate_ids):
    lists, scores = sort_with_scores(*arguments)
    assert (lists.dtype, scores.dtype) == (np.int32, np.float32)
    np.testing.assert_array_equal(lists, sort(*arguments))
    np.testing.assert_array_equal(scores, compute_top_scores(candidate_ids))


def test_sort_behind_query_gives_query_the_highest_score():
    lists, scores = sort_behind_query_with_scores(LISTS, find_candidates)
    np.testing.assert_array_equal(lists, sort_behind_query(LISTS, find_candidates))
    np.testing.assert_array_equal(scores[:, 1:], SIMILARITIES[ROWS, lists[:, 1:]])
    np.testing.assert_array_equal(scores[:, 0], compute_top_scores(WIDE_LISTS)[:, 0])


def test_sort_block_clamps_non_finite_scores():
    scores = np.float32([[np.inf, 1, -np.inf, 3], [np.inf, -np.inf, -np.inf, np.inf], [2, np.nan, 1, 0]])
    result = sort_block_with_scores(ROWS[:3, 0], LISTS[:3, :4], scores)
    assert result.scores.tolist() == [[3, 3, 1, 1], [0, 0, 0, 0], [2, 2, 1, 0]]
