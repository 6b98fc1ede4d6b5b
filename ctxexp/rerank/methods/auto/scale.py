"""Estimation of a collection's group size from its lists, and the parameters that follow from it."""

import math
from dataclasses import dataclass

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.ranks import reverse_ranks, sort_by_mutual_rank
from ctxexp.utils.parallel import get_thread_count, map_parallel

TEMPERATURE = 0.01
"""Of the soft maximum: a size whose reciprocity is this far below the highest has 1/e of its weight."""
MIN_EDGE_COUNT = 15
MAX_ROUND_COUNT = 3


@dataclass(frozen=True)
class AutoParameters:
    """The parameters that `auto` derives from the data."""

    group_size: float
    """The number of items in a typical group."""
    edge_count: int
    """The number of edges from each item."""
    round_count: int
    uses_support: bool = True
    """Whether later rounds multiply an edge's weight by the overlap of its ends."""
    learns_metric: bool = True
    """Whether later rounds search in a metric that is fitted to the groups."""
    anchor_weight: float = 0.25
    """Added to the overlap of mutual nearest neighbors, in case `group_size` is overestimated."""

    @staticmethod
    def from_lists(lists: np.ndarray, input_count: int = 1) -> AutoParameters:
        """Estimate the parameters from int32 [n, L] `lists`, the fusion of `input_count` inputs."""
        reciprocity = compute_reciprocity(lists)
        group_size = _estimate_group_size(reciprocity)
        # Where nearly all edges are mutual, as in two dimensions, walks need more edges to spread.
        one_way_fraction = 1 - reciprocity[:MIN_EDGE_COUNT][-1]
        edge_count = round(MIN_EDGE_COUNT * np.clip(0.2 / one_way_fraction, 1, 2))
        # A round relies on the previous round's groups, and small groups are too uncertain for that.
        round_count = int(np.clip(math.log2(group_size) - 1.5, 1, MAX_ROUND_COUNT))
        return AutoParameters(
            group_size,
            min(edge_count, len(reciprocity)),
            # Fusion needs more rounds to estimate the inputs' weights.
            MAX_ROUND_COUNT + 1 if input_count > 1 else round_count,
            learns_metric=round_count > 1,
        )

    @property
    def alpha(self) -> float:
        """The continuation probability of a walk, whose mean length is `group_size` / 2, up to 100 steps."""
        return min(self.group_size / (self.group_size + 2), 0.99)

    @property
    def rank_offset(self) -> float:
        """Added to ranks in edge weights: in a larger group, the order of the first ranks matters less."""
        return 0.15 * self.group_size

    @property
    def shrinkage(self) -> float:
        """The regularization of the whitening, which is stronger for smaller groups."""
        return 8 / self.group_size

    @property
    def max_score(self) -> float:
        """The greatest sum of an overlap and an anchor term, by which scores are divided."""
        return 1 + self.anchor_weight


def compute_reciprocity(lists: np.ndarray) -> np.ndarray:
    """Return, for k = 1, …, L − 1, the fraction of k-nearest neighbors that are mutual, minus chance."""
    item_count, depth = lists.shape
    reverse, k = reverse_ranks(sort_by_mutual_rank(lists), depth + 1), np.arange(1, depth)
    blocks = np.array_split(reverse, get_thread_count())
    pair_counts = np.sum(list(map_parallel(_count_pairs_by_mutual_depth, blocks)), axis=0)
    return np.cumsum(pair_counts[2:-1]) / (item_count * k) - k / (item_count - 1)


def _estimate_group_size(reciprocity: np.ndarray) -> float:
    """Return the soft argmax of `reciprocity`, which has a flat peak where k + 1 equals the group size."""
    k = np.arange(1, len(reciprocity) + 1)
    weights = np.exp((reciprocity - reciprocity.max()) / TEMPERATURE) / k  # a uniform prior on log k
    return math.exp(np.average(np.log(k + 1), weights=weights))


@kernel
def _count_pairs_by_mutual_depth(reverse: np.ndarray) -> np.ndarray:
    """Return the histogram of the greater of each pair's two ranks, given the `reverse` ranks [m, L]."""
    counts = np.zeros(reverse.shape[1] + 2, np.int64)
    for row in reverse:
        for column, reverse_rank in enumerate(row):
            counts[max(reverse_rank, column + 1)] += 1
    return counts
