"""The baseline without re-ranking."""

from dataclasses import replace

import numpy as np

from ctxexp.kernels.blocks import map_rows
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking


def estimate_memory(size: ProblemSize) -> float:
    """Return the peak bytes: the lists, their scores, and a block for each thread."""
    return 9 * size.item_count * size.depth + size.thread_count * 4e6


@method(independent=True, renumber="never", memory=estimate_memory, udlf=Udlf("NONE", {}))
def none(ranking: Ranking) -> Ranking:
    """Return the lists unchanged.

    Scores:
        Minus the distance.
    """
    lists = ranking.lists.copy()

    def score_block(rows: np.ndarray) -> np.ndarray:
        return 0 - np.maximum.accumulate(ranking.space.between(rows, lists[rows]), axis=1)

    scores = (
        map_rows(score_block, len(lists), ranking.depth, np.float32)
        if ranking.scores is None
        else ranking.scores
    )
    return replace(ranking, lists=lists, scores=scores)
