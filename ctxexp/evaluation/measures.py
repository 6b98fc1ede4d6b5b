"""The measures of one query, from the ranks r_1 < r_2 < … of its R relevant items.

Ignored items are deleted and the gaps closed. A relevant item without a rank adds nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ctxexp.evaluation.relevance import IGNORED, RELEVANT, Relevance
from ctxexp.evaluation.tail import PlainScorer, find_tail_ranks
from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import split_rows
from ctxexp.utils.parallel import run_parallel


class Formula(IntEnum):
    """h is the number of relevant items in the top k."""

    PRECISION = 0  # h / k
    RECALL = 1  # h / R
    HIT = 2  # whether h > 0
    AP = 3  # Σ (i / r_i) / R
    CAPPED_AP = 4  # Σ (i / r_i) / min(k, R)
    TRAPEZOID_AP = 5  # Σ ((i − 1) / (r_i − 1) + i / r_i) / 2R, with 0 / 0 = 1
    CAPPED_PRECISION = 6  # the precision at min(k, r_R)
    RECIPROCAL_RANK = 7  # 1 / r_1
    NDCG = 8  # Σ 1 / log2(r_i + 1), divided by its maximum
    GRADED_NDCG = 9  # Σ grade_i / log2(r_i + 1), divided by its maximum


CUTOFF_R = 0
"""The cutoff that stands for each query's own R."""


@dataclass(frozen=True)
class Measure:
    name: str
    formula: Formula
    cutoff: int
    relevance: Relevance
    is_class_mean: bool = False
    """Whether the mean is over the classes' means."""


def compute_measures(
    measures: Sequence[Measure], lists: np.ndarray, score_gallery: PlainScorer | None = None
) -> dict[str, np.ndarray]:
    """Return each measure's float32 values in percent, with NaN for a query without relevant items.

    With `score_gallery`, each list is followed by the remaining items in that order.
    """
    lists = np.ascontiguousarray(lists, np.int32)
    relevances = list(dict.fromkeys(measure.relevance for measure in measures))
    tails = find_tail_ranks(relevances, lists, score_gallery) if score_gallery else None
    values: dict[str, np.ndarray] = {}
    for index, relevance in enumerate(relevances):
        group = [measure for measure in measures if measure.relevance is relevance]
        table = _compute_table(relevance, group, lists, tails[index] if tails else None)
        values.update(zip((measure.name for measure in group), table, strict=True))
    return {measure.name: values[measure.name] for measure in measures}


def _compute_table(
    relevance: Relevance, measures: Sequence[Measure], lists: np.ndarray, tails: list[np.ndarray] | None
) -> np.ndarray:
    """Return the values [len(measures), query_count]."""
    formulas = np.array([measure.formula for measure in measures], np.int64)
    cutoffs = np.array([measure.cutoff for measure in measures], np.int64)
    graded_indices = np.flatnonzero(formulas == Formula.GRADED_NDCG).tolist()
    table = np.empty((len(measures), len(lists)), np.float32)
    discounts = 1 / np.log2(np.arange(2, lists.shape[1] + 2))
    tail_indptr = np.cumsum([0, *map(len, tails)]) if tails else np.zeros(len(lists) + 1, np.int64)
    tail_ranks = np.concatenate(tails or [np.empty(0, np.int32)]).astype(np.int32)

    def compute_block(rows: np.ndarray) -> None:
        span = slice(rows[0], rows[-1] + 1)
        marks, counts = relevance(rows, lists[span]), relevance.relevant_counts[span]
        table[:, span] = _measure_queries(
            marks, counts, tail_indptr[span.start :], tail_ranks, formulas, cutoffs, discounts
        )
        for index in graded_indices:
            for row in rows[counts > 0]:
                top = lists[row, marks[row - span.start] != IGNORED][: cutoffs[index]]
                table[index, row] = 100 * _compute_graded_ndcg(
                    relevance, row, top, discounts[: cutoffs[index]]
                )

    run_parallel(compute_block, split_rows(*lists.shape))
    return table


def _compute_graded_ndcg(relevance: Relevance, row: int, top: np.ndarray, discounts: np.ndarray) -> float:
    grades = relevance.find_grades(row)
    _, ranks, indices = np.intersect1d(top, relevance.find_relevant(row), True, return_indices=True)
    ideal = np.sort(grades)[::-1][: len(discounts)]
    return float(grades[indices] @ discounts[ranks] / (ideal @ discounts[: len(ideal)]))


@kernel
def _measure_queries(
    marks: np.ndarray,
    relevant_counts: np.ndarray,
    tail_indptr: np.ndarray,
    tail_ranks: np.ndarray,
    formulas: np.ndarray,
    cutoffs: np.ndarray,
    discounts: np.ndarray,
) -> np.ndarray:
    values = np.empty((len(formulas), len(marks)), np.float32)
    ranks = np.empty(max(marks.shape[1], relevant_counts.max()) + 1, np.int32)
    for q in range(len(marks)):
        rank = ranked_count = 0
        for column in range(marks.shape[1]):
            rank += marks[q, column] != IGNORED
            ranks[np.uint32(ranked_count)] = rank
            ranked_count += marks[q, column] == RELEVANT
        for index in range(tail_indptr[q], tail_indptr[q + 1]):
            ranks[ranked_count] = rank + tail_ranks[index]
            ranked_count += 1
        relevant_count = relevant_counts[q]
        for m in range(len(formulas)):
            k, hit_count = relevant_count if cutoffs[m] == CUTOFF_R else cutoffs[m], 0
            while hit_count < ranked_count and ranks[hit_count] <= k:
                hit_count += 1
            value = _evaluate_formula(formulas[m], ranks, hit_count, k, relevant_count, discounts)
            values[m, q] = 100 * value if relevant_count else np.nan
    return values


@kernel
def _evaluate_formula(
    formula: int, ranks: np.ndarray, hit_count: int, k: int, relevant_count: int, discounts: np.ndarray
) -> float:
    if hit_count == 0:
        return 0.0
    if formula == Formula.PRECISION:
        return hit_count / k
    if formula == Formula.RECALL:
        return hit_count / relevant_count
    if formula == Formula.HIT:
        return 1.0
    if formula == Formula.CAPPED_PRECISION:
        return hit_count / (ranks[hit_count - 1] if hit_count == relevant_count else k)
    if formula == Formula.RECIPROCAL_RANK:
        return 1 / ranks[0]
    total = ideal = 0.0
    if formula == Formula.NDCG:
        for i in range(hit_count):
            total += discounts[ranks[i] - 1]
        for i in range(min(k, relevant_count)):
            ideal += discounts[i]
        return total / ideal
    for i in range(hit_count):
        total += (i + 1) / ranks[i]
    if formula == Formula.TRAPEZOID_AP:
        for i in range(hit_count):
            total += i / (ranks[i] - 1) if ranks[i] > 1 else 1.0
        total /= 2
    return total / (min(k, relevant_count) if formula == Formula.CAPPED_AP else relevant_count)
