"""Borda count.

Aslam and Montague, Models for metasearch, SIGIR 2001.
"""

from collections.abc import Sequence

import numpy as np

from ctxexp.kernels.sorting import ScoredLists
from ctxexp.rerank.common.rank_fusion import estimate_fusion_memory, fuse_by_points
from ctxexp.rerank.method import method
from ctxexp.space import Ranking


@method(title="Borda", fuses=True, renumber="never", memory=estimate_fusion_memory)
def borda(inputs: Sequence[Ranking]) -> ScoredLists:
    """Fuse the inputs' lists by the Borda count.

    Of the c items in the union of a query's lists, an input assigns c − r + 1 points to the item at rank r.
    The items that it does not list share the remaining points equally.

    Scores:
        The sum of an item's points over the inputs.
    """
    depth = inputs[0].depth

    def compute_points(ranks: np.ndarray, union_sizes: np.ndarray) -> np.ndarray:
        return np.where(ranks, union_sizes + 1 - ranks, (union_sizes - depth + 1) / 2)

    return fuse_by_points([ranking.lists for ranking in inputs], compute_points)
