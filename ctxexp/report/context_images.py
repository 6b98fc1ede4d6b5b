"""A figure of ContextRR's context images."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.io.images import ImageSource
from ctxexp.kernels.distance_matrix import DenseDistanceMatrix
from ctxexp.rerank.methods.contextrr.images import (
    filter_context_images,
    threshold_context_images,
    unpack_dark_pixels,
)
from ctxexp.space import Ranking
from ctxexp.utils.filesystem import write_atomically

STAGE_TITLES = ("Context image", "Thresholded", "Filtered")
OUTPUT_SUFFIXES = (".png", ".pdf")
PANEL_INCHES = 2.0
THUMBNAIL_PIXELS = 400
LABEL_STYLE = {"fontsize": 8, "parse_math": False}


def select_example_pairs(ranking: Ranking, query: int) -> list[tuple[int, int]]:
    """Return a similar and a dissimilar pair: `query` with the second and with the last item of its list."""
    _check_item_ids([query], ranking)
    return [(query, int(ranking.lists[query, position])) for position in (1, -1)]


def compute_context_stages(ranking: Ranking, pair: tuple[int, int], side: int) -> list[np.ndarray]:
    """Return the distances [side, side] of `pair`, and its light pixels before and after filtering."""
    row_ids, column_ids = (ranking.lists[item, :side] for item in pair)
    distances = ranking.space.between(row_ids, np.tile(column_ids, (side, 1)))
    # The kernels take a collection. With identity lists, the image of its items 0 and 1 is the whole matrix.
    lists = np.tile(np.arange(side, dtype=np.int32), (side, 1))
    matrix = DenseDistanceMatrix(np.ascontiguousarray(distances, np.float32))
    light_masks = [
        ~unpack_dark_pixels(build_images(matrix, lists, 1, side)[2][0, :, 0])
        for build_images in (threshold_context_images, filter_context_images)
    ]
    return [distances, *light_masks]


def draw_context_images(
    ranking: Ranking,
    names: Sequence[str],
    pairs: Sequence[tuple[int, int]],
    path: Path,
    side: int = 25,
    images: Sequence[ImageSource] | None = None,
) -> list[Path]:
    """Write a figure with one row of context images per pair, and return the paths of its PNG and PDF files.

    Args:
        ranking: The lists [n, L] and the space that gives their distances.
        names: The n item names, used as labels.
        pairs: Pairs of item ids.
        path: The output path, with or without the suffix `.png` or `.pdf`.
        side: Width and height of a context image, capped at L.
        images: The n items' images. If present, each row starts with the thumbnails of its pair.
    """
    from matplotlib.figure import Figure

    if not len(pairs):
        raise InputError("pairs is empty; pass at least one pair of item ids")
    if side < 2:
        raise InputError(f"side={side} is out of range; it must be at least 2")
    _check_item_ids(np.ravel(pairs), ranking)
    pair_stages = [compute_context_stages(ranking, pair, min(side, ranking.depth)) for pair in pairs]
    gray_range = _compute_gray_range(np.array([stages[0] for stages in pair_stages]))
    column_count = len(STAGE_TITLES) + (2 if images else 0)
    figure = Figure(
        figsize=(PANEL_INCHES * column_count, PANEL_INCHES * 1.2 * len(pairs)), layout="constrained"
    )
    axes_grid = figure.subplots(len(pairs), column_count, squeeze=False)
    for axes_row, pair, stages in zip(axes_grid, pairs, pair_stages, strict=True):
        if images:
            for axes, item in zip(axes_row[:2], pair, strict=True):
                _draw_thumbnail(axes, images[item], names[item])
        _draw_stages(axes_row[-len(STAGE_TITLES) :], stages, [names[item] for item in pair], gray_range)

    stem = path.with_suffix("") if path.suffix.lower() in OUTPUT_SUFFIXES else path
    output_paths = [stem.with_name(stem.name + suffix) for suffix in OUTPUT_SUFFIXES]
    path.parent.mkdir(parents=True, exist_ok=True)
    for output_path in output_paths:
        with write_atomically(output_path) as temporary_path:
            figure.savefig(temporary_path, dpi=200)
    return output_paths


def _check_item_ids(ids: Sequence[int] | np.ndarray, ranking: Ranking) -> None:
    for item in ids:
        if not 0 <= item < len(ranking.lists):
            raise InputError(f"item id {item} is out of range; use an id from 0 to {len(ranking.lists) - 1}")


def _compute_gray_range(distances: np.ndarray) -> tuple[float, float]:
    """Return the black and white points of all pairs: the smallest positive distance and the largest."""
    white = distances.max() or 1
    black = np.min(distances, where=distances > 0, initial=white)
    return black if black < white else 0, white


def _draw_thumbnail(axes: Any, source: ImageSource, name: str) -> None:
    image = source.load(THUMBNAIL_PIXELS)
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    axes.imshow(np.asarray(image))
    axes.set_title(_format_label(name), **LABEL_STYLE)
    axes.set_axis_off()


def _draw_stages(
    axes_row: Any, stages: list[np.ndarray], names: list[str], gray_range: tuple[float, float]
) -> None:
    value_ranges = [gray_range, (0, 1), (0, 1)]
    for axes, title, image, (low, high) in zip(axes_row, STAGE_TITLES, stages, value_ranges, strict=True):
        axes.imshow(image, cmap="gray", vmin=low, vmax=high, interpolation="none")
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=10)
    axes_row[0].set_ylabel(_format_label(names[0]), **LABEL_STYLE)
    axes_row[0].set_xlabel(_format_label(names[1]), **LABEL_STYLE)


def _format_label(name: str) -> str:
    """Wrap `name` at 26 characters, keeping only the end of a name longer than 52."""
    return fill(name if len(name) <= 52 else f"…{name[-51:]}", 26)
