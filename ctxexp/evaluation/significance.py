"""Significance tests of the difference between two methods."""

import numpy as np
from numpy.typing import ArrayLike

from ctxexp.evaluation.relevance import encode_categories

RESAMPLE_COUNT = 9_999
"""The smallest p is then 0.0001, which stays under 0.05 in a family of up to 500 comparisons."""

MAX_RESAMPLED_GROUPS = 200
"""Above this, the t distribution replaces the resampled one, which it then matches."""


def compute_paired_p_value(before: ArrayLike, after: ArrayLike, groups: ArrayLike | None = None) -> float:
    """Return the two-sided p of a permutation test that swaps `before` and `after` for groups of queries.

    `groups` has each query's group; with None, each query is one. Queries with NaN are dropped.
    """
    gains = np.subtract(after, before, dtype=np.float64)
    is_valid = ~np.isnan(gains)
    sums = (
        gains[is_valid]
        if groups is None
        else np.bincount(encode_categories(np.asarray(groups)[is_valid]), gains[is_valid])
    )
    sums = sums[sums != 0]  # swapping these changes nothing
    if len(sums) < 2:
        return 1.0

    from scipy import stats

    if len(sums) > MAX_RESAMPLED_GROUPS and np.ptp(sums) > 1e-9:
        return float(stats.ttest_1samp(sums, 0).pvalue)
    test = stats.permutation_test(
        (sums,),
        lambda signed, axis: np.abs(signed.sum(axis=axis)),
        permutation_type="samples",
        alternative="greater",
        n_resamples=RESAMPLE_COUNT,
        batch=max(1, 200_000 // len(sums)),
        rng=0,
    )
    return float(test.pvalue)


def adjust_holm(p_values: ArrayLike) -> np.ndarray:
    """Return Holm's adjusted `p_values`, in their order. NaN stays NaN and is not a comparison."""
    p = np.array(p_values, np.float64)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return p
