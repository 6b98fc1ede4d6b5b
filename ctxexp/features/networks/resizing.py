"""timm's evaluation resize and center crop, with the pixels of Pillow's resampling, without importing torch.

Pillow resizes the whole image one pixel at a time. This computes only the crop, and both passes run along
contiguous rows, which the compiler vectorizes. The weights and the rounding are the same.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from PIL import Image

from ctxexp.kernels import kernel

WEIGHT_BITS = 22
"""The number of fractional bits in a fixed-point filter weight."""
FILTER_RADII = {"bilinear": 1, "bicubic": 2}
MAX_SIDE = 2048
"""Pillow resizes any larger image, since it needs no copy of the pixels."""
TILE_SIDE = 16


@dataclass(frozen=True)
class CenterCrop:
    """Scales an image's shorter side (with `squash`, both sides) to `scaled_side`, and crops to `side`."""

    side: int
    scaled_side: int
    interpolation: str
    squash: bool

    @classmethod
    def from_preprocessing(cls, preprocessing: Mapping[str, Any]) -> Self | None:
        """Return the equivalent of timm's transform for `preprocessing`, or None if there is none."""
        _, height, width = preprocessing["input_size"]
        crop_mode, interpolation = preprocessing.get("crop_mode") or "center", preprocessing["interpolation"]
        scaled_side = math.floor(height / preprocessing["crop_pct"])
        is_supported = crop_mode in ("center", "squash") and interpolation in FILTER_RADII
        if not is_supported or height != width or scaled_side < height:
            return None
        return cls(height, scaled_side, interpolation, crop_mode == "squash")

    def crop_image(self, image: Image.Image, output: np.ndarray) -> None:
        """Write the crop of the RGB `image` to `output`, which is uint8 [side, side, 3]."""
        short_side, long_side = sorted(image.size)
        width, height = (
            self.scaled_side if self.squash else int(self.scaled_side * length / short_side)
            for length in image.size
        )
        left, top = round((width - self.side) / 2), round((height - self.side) / 2)
        # Pillow runs its vertical pass first on these tall images, which rounds differently.
        is_tall = image.height - height > max(0, 2 * (image.width - width))
        if is_tall or long_side > MAX_SIDE:
            resized = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
            output[:] = resized.crop((left, top, left + self.side, top + self.side))
            return
        pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint32).reshape(image.height, image.width)
        column_filter = _compute_filter(image.width, width, left, self.side, self.interpolation)
        row_filter = _compute_filter(image.height, height, top, self.side, self.interpolation)
        _resample_crop(pixels, *column_filter, *row_filter, output)


@lru_cache(maxsize=1024)
def _compute_filter(
    input_length: int, output_length: int, offset: int, crop_length: int, interpolation: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the input range [crop_length, 2] and the fixed-point weights of each position in the crop."""
    scale = input_length / output_length
    stretch = max(scale, 1.0)
    radius = FILTER_RADII[interpolation] * stretch
    centers = (np.arange(offset, offset + crop_length)[:, None] + 0.5) * scale
    ranges = (np.hstack([centers - radius, centers + radius]) + 0.5).astype(np.int64).clip(0, input_length)
    positions = ranges[:, :1] + np.arange(2 * math.ceil(radius) + 1)
    x = np.abs((positions - centers + 0.5) * (1 / stretch))
    if interpolation == "bilinear":
        weights = np.maximum(1 - x, 0)
    else:  # Keys' cubic with a = −0.5
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2))
    weights *= positions < ranges[:, 1:]
    weights = weights / weights.sum(axis=1, keepdims=True) * (1 << WEIGHT_BITS)
    return ranges, (weights + np.copysign(0.5, weights)).astype(np.int32)


@kernel
def _resample_crop(
    pixels: np.ndarray,
    column_ranges: np.ndarray,
    column_weights: np.ndarray,
    row_ranges: np.ndarray,
    row_weights: np.ndarray,
    output: np.ndarray,
) -> None:
    top, bottom, left, right = row_ranges[0, 0], row_ranges[-1, 1], column_ranges[0, 0], column_ranges[-1, 1]
    columns = _resample_rows(
        _transpose_region(pixels, top, bottom, left, right), column_ranges, column_weights
    )
    rows = _transpose_region(columns, 0, len(columns), 0, bottom - top)
    rgbx, rgb = _resample_rows(rows, row_ranges, row_weights).ravel().view(np.uint8), output.reshape(-1)
    for index in range(len(rgb) // 3):
        for channel in range(3):
            rgb[3 * index + channel] = rgbx[4 * index + channel]


@kernel
def _transpose_region(pixels: np.ndarray, top: int, bottom: int, left: int, right: int) -> np.ndarray:
    transposed = np.empty((right - left, bottom - top), np.uint32)
    for start in range(top, bottom, TILE_SIDE):
        for x in range(np.uint64(left), np.uint64(right)):  # unsigned indices need no wraparound check
            for y in range(np.uint64(start), np.uint64(min(start + TILE_SIDE, bottom))):
                transposed[x - np.uint64(left), y - np.uint64(top)] = pixels[y, x]
    return transposed


@kernel
def _resample_rows(pixels: np.ndarray, ranges: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a weighted sum of the rows of `pixels` for each range; row 0 is the first range's start."""
    resampled = np.empty((len(ranges), pixels.shape[1]), np.uint32)
    input_bytes, output_bytes = pixels.view(np.uint8), resampled.view(np.uint8)
    sums = np.empty(input_bytes.shape[1], np.int32)
    for row in range(len(ranges)):
        sums[:] = 1 << (WEIGHT_BITS - 1)
        for tap in range(ranges[row, 1] - ranges[row, 0]):
            input_row, weight = input_bytes[ranges[row, 0] - ranges[0, 0] + tap], weights[row, tap]
            for index in range(len(sums)):
                sums[index] += weight * input_row[index]
        output_row = output_bytes[row]
        for index in range(len(sums)):
            output_row[index] = min(max(np.int32(sums[index] >> WEIGHT_BITS), np.int32(0)), np.int32(255))
    return resampled
