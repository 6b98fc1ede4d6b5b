"""Color co-occurrence matrix. Kovalev and Volmer, "Color co-occurrence descriptors for querying-by-example",
MMM 1998.

A few dozen of the 46,656 cells are nonzero, so a row contains (cell, weight) pairs, padded with zeros.
The weight of a cell above the diagonal includes that of its transpose.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ctxexp.features.extractor import Extractor, make_descriptor_extractor
from ctxexp.features.matching import compute_pairwise_distances
from ctxexp.features.planes import count_cooccurrences, quantize_colors
from ctxexp.io.images import DecodableImage
from ctxexp.kernels import kernel

LEVEL_COUNT = 6
COLOR_COUNT = LEVEL_COUNT**3
MIN_WEIGHT, MAX_WEIGHT = 0.002, 0.2
MAX_CELL_COUNT = (round(4 / MIN_WEIGHT) + COLOR_COUNT) // 2
"""The weights sum to less than 4, and off-diagonal weights occur in symmetric pairs."""

MODEL_NAMES = {"zero": "CCOM", "clip": "CCOM (clipped at the upper limit)", "none": "CCOM (no upper limit)"}


def make_ccom_extractor(*, upper_limit: Literal["zero", "clip", "none"] = "zero") -> Extractor:
    """Return the CCOM extractor. `upper_limit` handles weights above 0.2, which the paper sets to zero."""

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        plane = quantize_colors(image, LEVEL_COUNT)
        weights = count_cooccurrences(plane, COLOR_COUNT, 1).ravel() / plane.size
        cells = np.flatnonzero(weights > MIN_WEIGHT)
        cell_weights = weights[cells]
        if upper_limit != "none":
            cell_weights[cell_weights > MAX_WEIGHT] = MAX_WEIGHT if upper_limit == "clip" else 0
        cell_weights *= 1 + np.sign(cells % COLOR_COUNT - cells // COLOR_COUNT)
        entries = np.column_stack([cells, cell_weights])[cell_weights > 0]
        return np.pad(entries, ((0, MAX_CELL_COUNT - len(entries)), (0, 0)))

    return make_descriptor_extractor(compute_descriptor, MODEL_NAMES[upper_limit])


def compute_distances(rows: np.ndarray, report_progress: Callable[[int], object]) -> np.ndarray:
    """Return the [n, n] Bray–Curtis distances Σ|W − W′| / (ΣW + ΣW′); 1 if either matrix is empty."""
    return compute_pairwise_distances(
        rows.reshape(len(rows), MAX_CELL_COUNT, 2), _compute_block, report_progress
    )


@kernel
def _compute_block(left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
    block = np.ones((len(left_rows), len(right_rows)), np.float32)
    for left in range(len(left_rows)):
        dense, left_sum = np.zeros(COLOR_COUNT**2, np.float32), 0.0
        for cell, weight in left_rows[left]:
            dense[int(cell)] += weight
            left_sum += weight
        for right in range(len(right_rows)):
            intersection = right_sum = 0.0
            for entry in range(MAX_CELL_COUNT):
                weight = right_rows[right, entry, 1]
                if not weight:
                    break
                intersection += min(weight, dense[int(right_rows[right, entry, 0])])
                right_sum += weight
            if intersection:
                block[left, right] = 1 - 2 * intersection / (left_sum + right_sum)
    return block
