"""Color descriptors, as defined by Penatti, Valle and Torres, "Comparative study of global color and
texture descriptors for web image retrieval", JVCIR 2012. All use the L1 distance.
"""

import numpy as np

from ctxexp.features.extractor import Extractor, make_descriptor_extractor
from ctxexp.features.planes import compute_histogram, count_cooccurrences, quantize_colors
from ctxexp.io.images import DecodableImage
from ctxexp.kernels import kernel

LEVEL_COUNT = 4
COLOR_COUNT = LEVEL_COUNT**3
PIXEL_DISTANCES = (1, 3, 5, 7)


def make_gch_extractor() -> Extractor:
    """Return the global color histogram extractor. Swain and Ballard, "Color indexing", IJCV 1991."""

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        plane = quantize_colors(image, LEVEL_COUNT)
        return 255 * compute_histogram(plane, COLOR_COUNT) // plane.size

    return make_descriptor_extractor(compute_descriptor, "GCH")


def make_acc_extractor() -> Extractor:
    """Return the color autocorrelogram extractor. Huang et al., CVPR 1997."""

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        plane = quantize_colors(image, LEVEL_COUNT)
        same_color_counts = [
            count_cooccurrences(plane, COLOR_COUNT, distance).diagonal() for distance in PIXEL_DISTANCES
        ]
        return _quantize_logarithmically(np.column_stack(same_color_counts), 4 * plane.size)

    return make_descriptor_extractor(compute_descriptor, "ACC")


def make_bic_extractor() -> Extractor:
    """Return the border/interior classification extractor. Stehling, Nascimento and Falcão, CIKM 2002."""

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        plane = quantize_colors(image, LEVEL_COUNT)
        return _quantize_logarithmically(_count_interior_and_border(plane), plane.size)

    return make_descriptor_extractor(compute_descriptor, "BIC")


def _quantize_logarithmically(counts: np.ndarray, total: int) -> np.ndarray:
    """With v = 255 · count / total, return 0 for v = 0, 1 for v < 1, and otherwise 2 + ⌊log₂ v⌋."""
    return np.digitize(255 * counts, [1, *(total * 2**power for power in range(8))])


@kernel
def _count_interior_and_border(plane: np.ndarray) -> np.ndarray:
    counts = np.zeros((2, COLOR_COUNT), np.int64)
    height, width = plane.shape
    for y in range(height):
        above, row, below = plane[max(y - 1, 0)], plane[y], plane[min(y + 1, height - 1)]
        for x in range(width):
            left, color, right = row[max(x - 1, 0)], row[x], row[min(x + 1, width - 1)]
            is_border = (above[x] != color) | (below[x] != color) | (left != color) | (right != color)
            counts[int(is_border), color] += 1
    return counts
