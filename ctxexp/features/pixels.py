"""Downscaled pixels as features."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ctxexp.features.extractor import Extractor
from ctxexp.io.images import DecodableImage
from ctxexp.parameters import Count


def make_pixels_extractor(*, size: Count = 32) -> Extractor:
    """Return the extractor of RGB values (0 to 255) of the image resized to `size` × `size`."""

    def extract_batch(batch: Sequence[DecodableImage]) -> np.ndarray:
        thumbnails = [image.load(8 * size).resize((size, size), Image.Resampling.BOX) for image in batch]
        return np.array([np.asarray(image).ravel() for image in thumbnails], dtype=np.float32)

    return Extractor(extract_batch, 64, {"model": f"pixels {size}×{size}"})
