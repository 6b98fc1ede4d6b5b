"""Beam angle statistics. Arica and Yarman Vural, "BAS: a perceptual shape descriptor based on the beam angle
statistics", Pattern Recognition Letters 2003.

At each of `SAMPLE_COUNT` contour points, a row contains three moments over k of the angle between the beams
to the points k steps before and k steps after it.
"""

import math
from collections.abc import Callable

import numpy as np

from ctxexp.features.contour import extract_silhouette, trace_boundary_pixels
from ctxexp.features.extractor import Extractor, make_descriptor_extractor
from ctxexp.features.matching import compute_pairwise_distances
from ctxexp.kernels import kernel
from ctxexp.kernels.simd import (
    LANES,
    broadcast_scalar,
    get_vector_buffer,
    interleave_rows,
    load_vector,
    store_vector,
)

SAMPLE_COUNT = 40
GAP_PENALTY = 300
BAND_RADIUS = 4


def make_bas_extractor() -> Extractor:
    """Return the BAS extractor, whose rows have 3 · `SAMPLE_COUNT` values."""
    return make_descriptor_extractor(
        lambda image: _compute_moments(trace_boundary_pixels(extract_silhouette(image))), "BAS"
    )


def compute_distances(rows: np.ndarray, report_progress: Callable[[int], object]) -> np.ndarray:
    """Return the [n, n] minimum mean warping cost, over all start points and both directions."""

    def compute_block(left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
        costs, totals = (
            get_vector_buffer("costs", SAMPLE_COUNT, 2 * SAMPLE_COUNT),
            get_vector_buffer("totals", SAMPLE_COUNT + 1),
        )
        return _match_shapes(interleave_rows(left_rows), right_rows, costs, totals).T[: len(left_rows)]

    return compute_pairwise_distances(
        rows.reshape(len(rows), SAMPLE_COUNT, 3), compute_block, report_progress
    )


@kernel
def _compute_moments(pixels: np.ndarray) -> np.ndarray:
    pixel_count = len(pixels)
    moments, angles = np.empty((SAMPLE_COUNT, 3)), np.empty(max(pixel_count // 2 - 1, 2))
    for t in range(SAMPLE_COUNT):
        i = t * pixel_count // SAMPLE_COUNT
        for k in range(1, len(angles) + 1):
            angle = (
                _compute_direction(pixels, i, (i - k) % pixel_count)
                - _compute_direction(pixels, i, (i + k) % pixel_count)
            ) % 360
            angles[k - 1] = angle if k < 4 else angle - 360 * np.rint((angle - angles[k - 2]) / 360)
        mean, square_sum, cube_sum = angles.mean(), 0.0, 0.0
        for angle in angles:
            square_sum, cube_sum = square_sum + (angle - mean) ** 2, cube_sum + abs(angle - mean) ** 3
        moments[t, 0] = mean
        moments[t, 1] = (square_sum / (len(angles) - 1)) ** (1 / 2)
        moments[t, 2] = (cube_sum / (len(angles) - 1)) ** (1 / 3)
    return moments


@kernel
def _compute_direction(pixels: np.ndarray, i: int, j: int) -> float:
    return math.degrees(math.atan2(float(pixels[j, 1] - pixels[i, 1]), float(pixels[j, 0] - pixels[i, 0])))


@kernel
def _match_shapes(
    left_rows: np.ndarray, right_rows: np.ndarray, costs: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    block = np.empty((len(right_rows), LANES), np.float32)
    for b in range(len(right_rows)):
        for i in range(SAMPLE_COUNT):
            for j in range(SAMPLE_COUNT):
                cost = broadcast_scalar(0)
                for moment in range(3):
                    cost = cost + abs(
                        load_vector(left_rows, (i, moment)) - broadcast_scalar(right_rows[b, j, moment])
                    )
                store_vector(costs, (i, j), cost)
                store_vector(costs, (i, j + SAMPLE_COUNT), cost)
        min_cost = broadcast_scalar(np.inf)
        for start in range(SAMPLE_COUNT):
            _compute_warping_costs(costs, start, 1, totals)
            min_cost = min(min_cost, load_vector(totals, SAMPLE_COUNT))
            _compute_warping_costs(costs, start + SAMPLE_COUNT, -1, totals)
            min_cost = min(min_cost, load_vector(totals, SAMPLE_COUNT))
        store_vector(block, b, min_cost / broadcast_scalar(SAMPLE_COUNT))
    return block


@kernel
def _compute_warping_costs(costs: np.ndarray, start: int, step: int, totals: np.ndarray) -> None:
    """Write the last row of the warping table to `totals`; the right shape is read from `start` by `step`."""
    for j in range(SAMPLE_COUNT + 1):
        store_vector(totals, j, broadcast_scalar(j * GAP_PENALTY if j <= BAND_RADIUS else np.inf))
    for i in range(1, SAMPLE_COUNT + 1):
        first_column = max(1, i - BAND_RADIUS)
        diagonal, left = (
            load_vector(totals, first_column - 1),
            broadcast_scalar(i * GAP_PENALTY if i <= BAND_RADIUS else np.inf),
        )
        store_vector(totals, first_column - 1, left)
        for j in range(first_column, min(i + BAND_RADIUS, SAMPLE_COUNT) + 1):
            above = load_vector(totals, j)
            left = load_vector(costs, (i - 1, start + step * (j - 1))) + min(
                diagonal, min(above, left) + broadcast_scalar(GAP_PENALTY)
            )
            store_vector(totals, j, left)
            diagonal = above
