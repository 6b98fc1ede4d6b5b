"""Rank fusion: each input assigns points to every item in the union of a query's lists."""

from collections.abc import Callable, Sequence

import numpy as np

from ctxexp.kernels.ranks import lookup_ranks, make_ranks, merge_lists
from ctxexp.kernels.sorting import ScoredLists, map_scored_rows, select_top_k, sort_block_with_scores
from ctxexp.pipeline.steps import ProblemSize

PointsFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps ranks [m, w], which are 0 for unlisted items, and the sizes of the unions [m, 1] to points [m, w]."""


def fuse_by_points(
    input_lists: Sequence[np.ndarray],
    compute_points: PointsFunction,
    weights: Sequence[float] | None = None,
    query_count: int = 0,
) -> ScoredLists:
    """Sort the union of each query's lists by the sum of its points, and truncate it to the inputs' depth.

    Args:
        input_lists: The int32 [n, L] lists of each input.
        compute_points: The points that one input assigns.
        weights: A weight for each input. With weights, the weighted mean of the points replaces their sum.
        query_count: If positive, only this many last rows are fused and returned. They are separate queries.
    """
    item_count, depth = input_lists[0].shape
    row_count = query_count or item_count

    def fuse_block(block: np.ndarray) -> ScoredLists:
        rows = block + (item_count - row_count)
        ids, valid_mask = merge_lists(input_lists, rows)
        union_sizes = valid_mask.sum(axis=1, keepdims=True)
        points = [compute_points(lookup_ranks(lists, rows, ids, 0), union_sizes) for lists in input_lists]
        scores = sum(points) if weights is None else np.average(points, axis=0, weights=weights)
        scores = np.where(valid_mask, scores, -np.inf)
        if not query_count:
            return sort_block_with_scores(rows, ids, scores, depth)
        columns = select_top_k(scores, depth)
        return ScoredLists(
            np.take_along_axis(ids, columns, axis=1), np.take_along_axis(scores, columns, axis=1)
        )

    return map_scored_rows(fuse_block, row_count, depth)


def fuse_reciprocal_ranks(
    input_lists: Sequence[np.ndarray],
    damping: np.floating,
    weights: Sequence[float] | None = None,
    query_count: int = 0,
) -> ScoredLists:
    """Apply `fuse_by_points` with 1 / (`damping` + r) points at rank r, in the precision of `damping`."""
    points_by_rank = np.pad(1 / (damping + make_ranks(input_lists[0].shape[1])), (1, 0))
    return fuse_by_points(input_lists, lambda ranks, _: points_by_rank[ranks], weights, query_count)


def estimate_fusion_memory(size: ProblemSize, **_: object) -> float:
    """Return the peak bytes of `fuse_by_points`: the result, and each thread's block of unions."""
    return 9 * size.item_count * size.depth + size.thread_count * 6e6 * size.input_count**2
