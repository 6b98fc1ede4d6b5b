"""Conversion of distances or similarities to non-negative float32 distances in the same order."""

from collections.abc import Callable

import numpy as np

from ctxexp.errors import InputError, format_parameter

type Transform = Callable[[np.ndarray], np.ndarray]


def select_transform(
    low: float, high: float, similarities: bool, self_score: float, sample: np.ndarray
) -> Transform | None:
    """Return the function that maps float64 scores to distances, or None if they are valid distances.

    `low` and `high` bound the scores of distinct items, `self_score` is the largest score of an item with
    itself, and `sample` contains typical scores.
    """
    spread = high - low
    scale = 1 / spread if spread and not 1e-15 < spread < 1e15 else 1
    if not similarities:
        shift = low if low < 0 or low > 1e15 or 0 < spread < 1e-3 * low else 0
        return (lambda scores: (scores - shift) * scale) if shift or scale != 1 else None
    top = self_score if high < self_score <= high + 100 * spread else high
    if low >= 0 and np.mean((sample > 0) & (sample < 1e-4 * top)) > 0.01:
        # Kernels such as exp(-d²) span many magnitudes, which a subtraction would collapse.
        floor = np.finfo(np.float64).smallest_subnormal
        return lambda scores: np.log(top) - np.log(np.maximum(scores, floor))
    return lambda scores: (top - scores) * scale


def convert_scores(scores: np.ndarray, transform: Transform | None, similarities: bool) -> np.ndarray:
    """Return float32 distances for float64 `scores` [n, m]. Scores that differ within a row stay different.

    Where rounding would tie two of them, the larger distance moves up to the next float32 value.
    """
    distances = np.abs(transform(scores) if transform else scores).astype(np.float32, "C")  # abs clears -0.0
    # Non-negative floats are ordered as their bit patterns, in which 1 is the smallest increment.
    bits = distances.view(np.int32)
    sorted_bits = np.sort(bits, axis=1)
    rows = np.flatnonzero((sorted_bits[:, 1:] == sorted_bits[:, :-1]).any(axis=1))
    sorted_bits = sorted_bits[rows]
    may_move = _separate_ties(sorted_bits, np.arange(bits.shape[1], dtype=np.int32)) != sorted_bits
    for row, row_bits, row_may_move in zip(rows, sorted_bits, may_move, strict=True):
        # A hash table selects the few entries near a tie, which saves an argsort of the whole row.
        is_candidate = np.zeros(1 << 16, bool)
        is_candidate[row_bits[row_may_move].astype(np.uint16)] = True
        columns = np.flatnonzero(is_candidate.take(bits[row].astype(np.uint16)))
        keys = -scores[row, columns] if similarities else scores[row, columns]
        order = keys.argsort()
        columns, keys = columns[order], keys[order]
        dense_ranks = np.cumulative_sum(keys[1:] > keys[:-1], dtype=np.int32, include_initial=True)
        bits[row, columns] = _separate_ties(bits[row, columns], dense_ranks)
    return distances


def _separate_ties(sorted_bits: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the smallest values from `sorted_bits` upward that increase wherever `ranks` does."""
    return np.maximum.accumulate(sorted_bits - ranks, axis=-1) + ranks


def make_direction_error(source: str, similarities: bool) -> InputError:
    """Return the error for scores that are evidently not of the declared kind."""
    actual, declared = ("distances", "similarities") if similarities else ("similarities", "distances")
    remedy = format_parameter("dataset.similarities", not similarities)
    return InputError(f"{source}: the values look like {actual}, not {declared}; set {remedy}")
