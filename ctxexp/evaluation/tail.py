"""The ranks of relevant items beyond the end of a list, where the plain order follows it."""

from collections.abc import Callable, Sequence

import numpy as np

from ctxexp.evaluation.relevance import IGNORED, RELEVANT, Relevance
from ctxexp.kernels.sorting import argsort_descending
from ctxexp.utils.parallel import limit_blas_threads, map_parallel

BLOCK_SCORES = 1 << 24

type PlainScorer = Callable[[np.ndarray], np.ndarray]
"""Maps query rows [m] to their float32 scores [m, gallery_size] before re-ranking. Higher is nearer."""


def find_tail_ranks(
    relevances: Sequence[Relevance], lists: np.ndarray, score_gallery: PlainScorer
) -> list[list[np.ndarray]]:
    """Return, for each of `relevances` and each query, the ranks of its unlisted relevant items.

    The ranks start at 1 after the list, and skip listed and ignored items.
    """
    gallery_ids = np.arange(relevances[0].gallery_size, dtype=np.int32)[None]
    tail_ranks = [[np.empty(0, np.int32)] * len(lists) for _ in relevances]
    block_size = int(np.clip(BLOCK_SCORES // gallery_ids.size, 16, 256))

    def rank_block(start: int) -> None:
        rows = np.arange(start, min(start + block_size, len(lists)), dtype=np.int32)
        is_incomplete = [
            (relevance(rows, lists[rows]) == RELEVANT).sum(axis=1) < relevance.relevant_counts[rows]
            for relevance in relevances
        ]
        if not len(rows := rows[np.any(is_incomplete, axis=0)]):
            return
        for row, scores in zip(rows, score_gallery(rows), strict=True):
            for relevance, ranks in zip(relevances, tail_ranks, strict=True):
                marks = relevance(row[None], gallery_ids)[0]
                marks[lists[row]] = IGNORED
                threshold = scores[marks == RELEVANT].min(initial=np.inf)
                if len(ids := np.flatnonzero((marks != IGNORED) & (scores >= threshold))):
                    ids = ids[argsort_descending(scores[None, ids])[0]]
                    ranks[row] = 1 + np.flatnonzero(marks[ids] == RELEVANT).astype(np.int32)

    with limit_blas_threads():
        list(map_parallel(rank_block, range(0, len(lists), block_size)))
    return tail_ranks
