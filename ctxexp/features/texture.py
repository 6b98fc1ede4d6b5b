"""Texture descriptors that are histograms over 3×3 neighborhoods. Both use the L1 distance."""

from typing import Literal

import numpy as np

from ctxexp.features.extractor import Extractor, make_descriptor_extractor
from ctxexp.features.planes import load_gray_plane, load_value_plane
from ctxexp.io.images import DecodableImage
from ctxexp.kernels import kernel

NEIGHBOR_OFFSETS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
WHITESPACE = b"\t\n\v\f\r "


def make_lbp_extractor(*, form: Literal["plain", "cumulative", "published"] = "plain") -> Extractor:
    """Return the rotation-invariant uniform LBP extractor. Ojala, Pietikäinen and Mäenpää, TPAMI 2002.

    `form="cumulative"` follows Penatti, Valle and Torres. `form="published"` also reproduces a bug in their
    file reader, which parses leading values as whitespace; use it only to reproduce their results.
    """
    codes = [bits.bit_count() if _count_bit_transitions(bits) <= 2 else 9 for bits in range(256)]

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        counts = np.bincount(codes, _count_patterns(load_gray_plane(image)))
        total = max(counts.sum(), 1)
        if form == "plain":
            return counts / total
        values = (255 * counts.cumsum() // total).astype(np.uint8)
        if form == "cumulative":
            return values
        return np.frombuffer(values.tobytes().lstrip(WHITESPACE).ljust(len(values), b"\n"), np.uint8)

    return make_descriptor_extractor(compute_descriptor, "LBP" if form == "plain" else f"LBP ({form} form)")


def make_las_extractor() -> Extractor:
    """Return the local activity spectrum extractor. Tao and Dickinson, JVCIR 2000."""

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        plane = load_value_plane(image)
        return _count_activities(np.pad(plane, 1)) / plane.size

    return make_descriptor_extractor(compute_descriptor, "LAS")


def _count_bit_transitions(bits: int) -> int:
    """Count the transitions in the circular 8-bit pattern `bits`."""
    return (bits ^ (bits >> 1 | (bits & 1) << 7)).bit_count()


@kernel
def _count_patterns(plane: np.ndarray) -> np.ndarray:
    counts = np.zeros(256, np.int64)
    for y in range(1, plane.shape[0] - 1):
        for x in range(1, plane.shape[1] - 1):
            bits = 0
            for dy, dx in NEIGHBOR_OFFSETS:
                bits = 2 * bits + (plane[y + dy, x + dx] >= plane[y, x])
            counts[bits] += 1
    return counts


@kernel
def _count_activities(padded: np.ndarray) -> np.ndarray:
    counts = np.zeros(256, np.int64)
    for y in range(1, padded.shape[0] - 1):
        for x in range(1, padded.shape[1] - 1):
            center, bin_index = np.int64(padded[y, x]), 0
            for dy, dx in DIRECTIONS:
                activity = abs(padded[y + dy, x + dx] - center) + abs(padded[y - dy, x - dx] - center)
                bin_index = 4 * bin_index + min(activity // 25, 3)
            counts[bin_index] += 1
    return counts
