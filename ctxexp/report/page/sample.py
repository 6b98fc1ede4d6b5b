"""Selecting the queries and items that a page contains."""

from typing import NamedTuple

import numpy as np

from ctxexp.report.queries import QueryResults

MAX_ITEMS = 25_000
"""The limit on a page's queries, and on its items if they have images."""
MAX_ITEMS_WITHOUT_IMAGES = 100_000
EXTREME_QUERY_COUNT = 12


class Sample(NamedTuple):
    rows: np.ndarray
    """Query rows, ascending."""
    ids: np.ndarray
    """Item ids, ascending. They include those queries and all their results."""


def select_sample(queries: QueryResults) -> Sample:
    """Select everything up to `MAX_ITEMS`; above it, the extreme queries and then random ones that fit."""
    item_count, query_count = queries.run.record["items"], queries.query_count
    if item_count <= MAX_ITEMS:
        return Sample(np.arange(query_count), np.arange(item_count))
    random_rows = np.random.default_rng(0).choice(query_count, min(query_count, MAX_ITEMS), replace=False)
    required_rows = np.concatenate(
        [[queries.find_median_row()], *queries.find_extreme_rows(EXTREME_QUERY_COUNT)]
    )
    rows = np.array([*dict.fromkeys([*required_rows.tolist(), *random_rows.tolist()])][:MAX_ITEMS])
    ids = np.column_stack([rows + queries.first_id, *(top[rows] for top in queries.top_lists.values())])
    first_occurrences = np.unique(ids, return_index=True)[1] // ids.shape[1]
    cumulative_item_counts = np.bincount(first_occurrences, minlength=len(rows)).cumsum()
    item_limit = MAX_ITEMS if queries.run.items["pictures"] else MAX_ITEMS_WITHOUT_IMAGES
    row_count = np.count_nonzero(cumulative_item_counts <= item_limit)
    return Sample(np.sort(rows[:row_count]), np.unique(ids[:row_count]))
