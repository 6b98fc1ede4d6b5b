"""The parts of a Revisited Oxford or Paris file that define the items: `imlist`, `qimlist` and `bbx`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.datasets.items import Items
from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.io.images import ImageSource
from ctxexp.io.judgements import JudgementFile
from ctxexp.io.matching import map_keys_to_ids

BOX_TOLERANCE = 2
"""Pixels by which rounding may move the side of a box."""


def apply_image_lists(
    file: JudgementFile, gallery: Items, queries: Items | None
) -> tuple[Items, Items | None]:
    """Return the gallery that `imlist` defines, and the queries of `qimlist`, cropped to their `bbx`."""
    if file.query_names and queries is None and gallery.names and file.query_names != file.gallery_names:
        queries = replace(gallery, warnings=[])  # the official archive has the queries among the other images
    if queries and queries.names and file.query_names:
        queries = queries.select_rows(_find_rows(file.query_names, queries, file.source, "qimlist"))
    if queries and queries.images and len(file.boxes) == queries.item_count:
        images = [
            _crop_image(image, box, file.source)
            for image, box in zip(queries.images, file.boxes, strict=True)
        ]
        queries = replace(queries, images=images)
    return _restrict_gallery(file, gallery) if file.gallery_names else gallery, queries


def _restrict_gallery(file: JudgementFile, gallery: Items) -> Items:
    listed_count, file_name = len(file.gallery_names or ()), Path(file.source).name
    excess_count = gallery.item_count - listed_count
    if gallery.names:
        rows = np.sort(_find_rows(file.gallery_names or [], gallery, file.source, "imlist"))
        warning = (
            f"{excess_count:,} items are not in the imlist of {file_name}, and were removed from the gallery."
        )
        return gallery.select_rows(rows).add_warning(warning) if excess_count else gallery
    if excess_count < 0 or excess_count == len(file.query_names or ()) > 0:
        raise InputError(
            f"{gallery.source}: {gallery.item_count:,} items, but the imlist of {file_name} has "
            f"{listed_count:,}; save those items in that order, or set {format_parameter('dataset.names')}"
        )
    warning = f"The {excess_count:,} items after those in the imlist of {file_name} are distractors."
    return gallery.add_warning(warning) if excess_count else gallery


def _find_rows(listed_names: list[str], items: Items, source: str, list_name: str) -> np.ndarray:
    ids = map_keys_to_ids(items.names or (), listed_names)
    if missing := [name for name in listed_names if name not in ids]:
        raise InputError(
            f"{source}: {format_truncated_list(missing)} of {list_name} not found in {items.source}; "
            f"add those items, or remove {list_name}"
        )
    if len(set(ids.values())) < len(listed_names):
        raise InputError(f"{source}: {list_name} repeats an item; list each once")
    return np.array([ids[name] for name in listed_names])


def _crop_image(image: ImageSource, box: Any, source: str) -> ImageSource:
    if box is None:
        return image
    try:
        left, top, right, bottom = map(round, box)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{source}: bbx {str(box)[:80]} is not a box; expected [x1, y1, x2, y2]") from error
    width, height = image.read_size()
    if max(abs(right - left - width), abs(bottom - top - height)) <= BOX_TOLERANCE:
        return image  # already cropped
    is_inside = max(-left, -top, right - width, bottom - height) <= BOX_TOLERANCE
    if not (is_inside and max(left, 0) < min(right, width) and max(top, 0) < min(bottom, height)):
        raise InputError(
            f"{source}: bbx {box} is outside {image.path}, which is {width}×{height}; "
            "use the images at their original size, or remove bbx"
        )
    return ImageSource(image.path, (max(left, 0), max(top, 0), min(right, width), min(bottom, height)))
