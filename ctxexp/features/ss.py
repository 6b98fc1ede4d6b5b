"""Segment saliences. Torres and Falcão, "Contour salience descriptors for effective image retrieval and
analysis", Image and Vision Computing 2007.

A convex contour segment has a larger influence area outside the shape than inside; a concave one, a smaller.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from ctxexp.features.contour import extract_silhouette, trace_boundary_pixels
from ctxexp.features.extractor import Extractor, make_descriptor_extractor
from ctxexp.features.matching import compute_pairwise_distances
from ctxexp.io.images import DecodableImage
from ctxexp.kernels import kernel

SEGMENT_COUNT = 30
RADIUS = 5

_SQUARE_OFFSETS = sorted(
    product(range(RADIUS, -RADIUS - 1, -1), repeat=2), key=lambda offset: np.dot(offset, offset)
)
DISK_OFFSETS = np.array([offset for offset in _SQUARE_OFFSETS if np.dot(offset, offset) <= RADIUS**2])
"""Sorted by length. Ties between contour pixels resolve to the leftmost, then the topmost."""


def make_ss_extractor() -> Extractor:
    """Return the segment saliences extractor, whose rows have `SEGMENT_COUNT` values."""

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        mask = extract_silhouette(image)
        outside, inside = _compute_influence_areas(mask, trace_boundary_pixels(mask), DISK_OFFSETS)
        return 100 * (outside / outside.sum() - inside / inside.sum())

    return make_descriptor_extractor(compute_descriptor, "SS")


def compute_distances(rows: np.ndarray, report_progress: Callable[[int], object]) -> np.ndarray:
    """Return the [n, n] minimum mean absolute difference, over all start segments and both directions."""
    shifts = np.add.outer(range(SEGMENT_COUNT), range(SEGMENT_COUNT)) % SEGMENT_COUNT
    permutations = np.vstack([shifts, shifts[:, ::-1]])

    def compute_block(left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
        sums = cdist(left_rows[:, permutations].reshape(-1, SEGMENT_COUNT), right_rows, "cityblock")
        return sums.reshape(len(left_rows), len(permutations), -1).min(axis=1) / SEGMENT_COUNT

    return compute_pairwise_distances(rows, compute_block, report_progress)


@kernel
def _compute_influence_areas(mask: np.ndarray, pixels: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Count the pixels within `RADIUS` that are nearest to each segment, outside and inside the shape."""
    areas = np.zeros((2, SEGMENT_COUNT), np.int64)
    is_assigned = np.zeros(mask.shape, np.bool_)
    for dx, dy in offsets:
        for i in range(len(pixels) - 1, -1, -1):  # a pixel that is visited twice is in the later segment
            x, y = pixels[i, 0] + dx, pixels[i, 1] + dy
            if not is_assigned[y, x]:
                is_assigned[y, x] = True
                areas[int(mask[y, x]), SEGMENT_COUNT * i // len(pixels)] += 1
    return areas
