"""Validation of ranked lists of ids."""

from typing import Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.validation.conversion import (
    Names,
    compare_correlations,
    compute_bounds,
    convert_to_matrix,
    describe_invalid_rows,
    iterate_blocks,
    sample_rows,
)

PADDING = -1
EXPECTED_LISTS = "a list of ids per item, all of equal length"


def as_lists(x: Any, source: str, names: Names = None) -> np.ndarray:
    """Return int32 lists [n, L] in which row q starts with q. If all rows omit their query, L grows by 1."""
    from ctxexp.kernels.ranks import move_query_first

    lists = as_query_lists(x, source, None, names)
    queries = np.arange(len(lists), dtype=np.int32)
    if _is_order_reversed(lists):
        raise InputError(f"{source}: the lists run from worst to best; reverse each, best first")
    blocks = iterate_blocks(lists)
    if not any((block == queries[start : start + len(block), None]).any() for start, block in blocks):
        return np.hstack([queries[:, None], lists])
    return move_query_first(lists)


def as_query_lists(x: Any, source: str, gallery_size: int | None, names: Names = None) -> np.ndarray:
    """Return int32 lists [query_count, L] of ids below `gallery_size`, or with None, below the row count."""
    return convert_ids(convert_to_matrix(x, source, EXPECTED_LISTS), source, gallery_size, names, min_id=0)


def convert_ids(
    ids: np.ndarray, source: str, gallery_size: int | None, names: Names, min_id: int
) -> np.ndarray:
    """Return `ids` as int32, after checking that they are integers in range and unique within each row."""
    item_count = len(ids) if gallery_size is None else gallery_size
    if ids.dtype.kind == "f" and (
        rows := describe_invalid_rows(ids, lambda block, _: block != np.rint(block), names)
    ):
        raise InputError(
            f"{source}: values that are not integers in {rows}; "
            "expected lists of ids (a matrix of scores is distances or similarities)"
        )
    low, high = compute_bounds(ids)
    if low < min_id or high >= item_count:
        rows = describe_invalid_rows(ids, lambda block, _: (block < min_id) | (block >= item_count), names)
        remedy = "list gallery items only" if gallery_size else "expected a list for every item, in id order"
        if low == PADDING < min_id:
            remedy = "if -1 pads short lists, search again with a smaller depth or remove those columns"
        elif high == item_count and not (ids == 0).any():
            remedy = "the ids look 1-based, so subtract 1 from them"
        invalid_id = low if low < min_id else high
        raise InputError(
            f"{source}: id {invalid_id:.0f} is outside 0 to {item_count - 1}, in {rows}; {remedy}"
        )
    lists = np.ascontiguousarray(ids, np.int32)
    if rows := describe_invalid_rows(lists, lambda block, _: _find_repeats(block), names):
        raise InputError(f"{source}: an id is repeated in {rows}; a list contains each item once")
    return lists


def _find_repeats(lists: np.ndarray) -> np.ndarray:
    ids = np.sort(lists, axis=1)
    is_repeat = ids[:, 1:] == ids[:, :-1]
    return is_repeat & (ids[:, 1:] != PADDING) if is_repeat.any() else is_repeat


def _is_order_reversed(lists: np.ndarray) -> bool:
    """Return whether full lists end with their queries because they are reversed, not to exclude them."""
    item_count, depth = lists.shape
    if depth != item_count or depth < 12 or (lists[:, -1] == np.arange(item_count)).mean() <= 0.8:
        return False
    votes = [
        compare_correlations(lists[[query, lists[query, 0], lists[query, -2]]].argsort())
        for query in sample_rows(item_count)
    ]
    return bool(np.mean(votes) < -0.5)
