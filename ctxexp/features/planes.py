"""Full-resolution uint8 [height, width] planes of an image, and their histograms."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from ctxexp.io.images import DecodableImage
from ctxexp.kernels import kernel

STRIP_PIXEL_COUNT = 1 << 20


def load_gray_plane(image: DecodableImage) -> np.ndarray:
    """Return the luminance of each pixel."""
    return _convert_to_plane(image, lambda strip: np.asarray(strip.convert("L")))


def load_value_plane(image: DecodableImage) -> np.ndarray:
    """Return the maximum of each pixel's red, green and blue values."""
    return _convert_to_plane(
        image, lambda strip: np.maximum.reduce([np.asarray(band) for band in strip.split()])
    )


def quantize_colors(image: DecodableImage, level_count: int) -> np.ndarray:
    """Return each pixel's cell in an RGB cube of `level_count` cells a side; red is least significant."""
    lookup_table = [
        level_count**band * (level_count * value // 256) for band in range(3) for value in range(256)
    ]
    return _convert_to_plane(
        image, lambda strip: np.asarray(strip.point(lookup_table).convert("L", (1, 1, 1, 0)))
    )


def _convert_to_plane(image: DecodableImage, convert: Callable[[Image.Image], np.ndarray]) -> np.ndarray:
    """Apply `convert` in strips, to avoid full-size intermediate copies of a large image."""
    pixels = image.load()
    plane = np.empty((pixels.height, pixels.width), np.uint8)
    strip_height = max(1, STRIP_PIXEL_COUNT // pixels.width)
    for top in range(0, pixels.height, strip_height):
        plane[top : top + strip_height] = convert(
            pixels.crop((0, top, pixels.width, min(top + strip_height, pixels.height)))
        )
    return plane


@kernel
def compute_histogram(plane: np.ndarray, bin_count: int) -> np.ndarray:
    """Return `np.bincount` of `plane`, without making an int64 copy."""
    counts = np.zeros(bin_count, np.int64)
    for value in plane.ravel():
        counts[value] += 1
    return counts


@kernel
def count_cooccurrences(plane: np.ndarray, bin_count: int, distance: int) -> np.ndarray:
    """Count the ordered pixel pairs at horizontal or vertical `distance`, indexed by their two values."""
    counts = np.zeros((bin_count, bin_count), np.int64)
    height, width = plane.shape
    for y in range(height):
        for x in range(width):
            if x + distance < width:
                counts[plane[y, x], plane[y, x + distance]] += 1
            if y + distance < height:
                counts[plane[y, x], plane[y + distance, x]] += 1
    for a in range(bin_count):
        for b in range(a + 1):
            counts[a, b] = counts[b, a] = counts[a, b] + counts[b, a]
    return counts
