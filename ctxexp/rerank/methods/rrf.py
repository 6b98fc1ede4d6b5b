"""Reciprocal rank fusion.

Cormack, Clarke and Büttcher, SIGIR 2009.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from ctxexp.kernels.sorting import ScoredLists
from ctxexp.parameters import Range
from ctxexp.rerank.common.rank_fusion import estimate_fusion_memory, fuse_reciprocal_ranks
from ctxexp.rerank.method import method
from ctxexp.space import Ranking


@method(fuses=True, renumber="never", memory=estimate_fusion_memory)
def rrf(inputs: Sequence[Ranking], *, k: Annotated[int, Range(0)] = 60) -> ScoredLists:
    """Fuse the inputs' lists by their reciprocal ranks.

    Args:
        k: The damping constant, which reduces the lead of the first ranks. It is not a neighborhood size.

    Scores:
        The sum of 1 / (k + rank) over the inputs that list the item.
    """
    return fuse_reciprocal_ranks([ranking.lists for ranking in inputs], np.float64(k))
