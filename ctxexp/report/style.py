"""Colors and thumbnails, shared by the pages and the figures."""

from colorsys import hls_to_rgb

import numpy as np
from PIL import Image

from ctxexp.errors import InputError
from ctxexp.io.images import ImageSource
from ctxexp.runs import Run

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which is distinguishable with color blindness."""
BASELINE_COLOR, IRRELEVANT_COLOR = "#6b7280", "#c62828"
MAX_PIXELATED_SIDE = 32
"""Images up to this side, in pixels, are stored losslessly and scaled without interpolation."""


def make_stage_colors(stage_count: int) -> list[str]:
    """Return gray for the baseline, then palette colors. The last stage always gets the first of those."""
    return [BASELINE_COLOR, *(PALETTE[index % len(PALETTE)] for index in reversed(range(stage_count - 1)))]


def make_class_colors(class_count: int) -> list[str]:
    """Return hexadecimal colors whose hues differ by the golden angle, in three lightness levels."""
    colors = (
        hls_to_rgb((0.57 + 0.381966 * index) % 1, (0.42, 0.58, 0.32)[index % 3], 0.68)
        for index in range(class_count)
    )
    return ["#" + bytes(round(255 * channel) for channel in color).hex() for color in colors]


def encode_classes(run: Run, ids: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the class names of the items `ids` (none without labels), and each item's index into them."""
    labels = run.load_array("labels")
    if labels is None:
        return [], np.zeros(len(ids), int)
    names, indices = np.unique(labels[ids].astype(str), return_inverse=True)
    order = np.argsort([len(name) if name.isdigit() else 0 for name in names], kind="stable")  # 9 before 10
    return names[order].tolist(), order.argsort()[indices]


def load_thumbnail(run: Run, item_id: int, max_side: int) -> Image.Image | None:
    """Return an item's image within `max_side` pixels, or None if it has none or the file is unreadable."""
    if not run.items["pictures"]:
        return None
    path, box = run.items["pictures"][item_id]
    try:
        image = ImageSource(path, box and tuple(box)).load(max_side * 2 // 3)
    except InputError:
        return None
    image.thumbnail((max_side, max_side), Image.Resampling.BICUBIC)
    return image
