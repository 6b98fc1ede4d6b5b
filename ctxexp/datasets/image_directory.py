"""`dataset=folder`: the images of a directory at any depth, or those embedded in Parquet."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctxexp.datasets import Dataset
from ctxexp.datasets.assembly import build_dataset
from ctxexp.datasets.embedded_images import load_embedded_images
from ctxexp.datasets.items import Items, check_query_keys
from ctxexp.datasets.path_labels import LabelsFrom, label_by_path
from ctxexp.datasets.walk import list_visible_files
from ctxexp.errors import InputError, format_truncated_list
from ctxexp.features.readability import find_decodable_images
from ctxexp.io import parquet
from ctxexp.io.dialect import TableOptions
from ctxexp.io.images import ImageSource, is_image
from ctxexp.parameters import File
from ctxexp.utils.cache import Cache
from ctxexp.utils.progress import logger


def load_image_directory(
    cache: Cache,
    *,
    path: File,
    labels: File | None = None,
    labels_from: LabelsFrom = "auto",
    cameras: File | None = None,
    queries: File | None = None,
    query_labels: File | None = None,
    query_cameras: File | None = None,
    judgements: File | None = None,
    skip_unreadable: bool = False,
    name_column: int | str | None = None,
    label_column: int | str | None = None,
) -> Dataset:
    """Load the images of a gallery and of any separate queries. The keywords are the config keys."""
    check_query_keys(queries, query_labels=query_labels, query_cameras=query_cameras)
    options = TableOptions(name_column=name_column, label_column=label_column)

    def load_items(
        source: str,
        excluded: str | None,
        labels_path: str | None,
        cameras_path: str | None,
        gallery_classes: set[str],
    ) -> Items:
        all_items = _list_images(source, excluded, cache, replace(options, has_side_files=bool(labels_path)))
        rows = _find_readable_rows(all_items, cache) if skip_unreadable else np.arange(all_items.item_count)
        items = all_items
        if skipped_count := all_items.item_count - len(rows):
            items = all_items.select_rows(rows).add_warning(
                f"Skipped {skipped_count:,} unreadable images in {Path(source).name}."
            )
        if items.names and (labels_from == "reid" or (not labels_path and items.labels is None)):
            items = label_by_path(items, labels_from, gallery_classes)
        if skipped_count:  # a file without names may have a line for each skipped image too
            try:
                annotated = all_items.add_annotations(labels_path, cameras_path, options).select_rows(rows)
            except InputError:
                return items.add_annotations(labels_path, cameras_path, options)
            return _merge_annotations(items, annotated)
        return items.add_annotations(labels_path, cameras_path, options)

    gallery = load_items(path, queries, labels, cameras, set())
    classes = set() if gallery.labels is None else set(gallery.labels.tolist())
    query_items = load_items(queries, None, query_labels, query_cameras, classes) if queries else None
    return build_dataset(gallery, query_items, judgements)


def _merge_annotations(items: Items, annotated: Items) -> Items:
    return replace(
        items,
        labels=items.labels if annotated.labels is None else annotated.labels,
        cameras=items.cameras if annotated.cameras is None else annotated.cameras,
        origins=items.origins | annotated.origins,
        warnings=items.warnings + annotated.warnings,
    )


def _list_images(source: str, excluded: str | None, cache: Cache, options: TableOptions) -> Items:
    """Return the images at `source`, without those under `excluded`, which are queries inside the gallery."""
    path = Path(source).resolve()
    root, files = (path.parent, [path.name]) if path.is_file() else (path, list_visible_files(path))
    if (
        excluded
        and (excluded_path := Path(excluded).resolve()) != root
        and excluded_path.is_relative_to(root)
    ):
        files = [file for file in files if not (root / file).is_relative_to(excluded_path)]
    run_prefixes = tuple(
        file.removesuffix("run.json")
        for file in files
        if file.endswith("/run.json") and _is_run_record(root / file)
    )
    images, other_names = {}, []
    for file in (file for file in files if not file.startswith(run_prefixes)):
        # A name is written as one line of UTF-8, whatever bytes the file system has.
        name = os.fsencode(file).decode(errors="backslashreplace").replace("\n", "\\n").replace("\r", "\\r")
        if is_image(f"{root}/{file}"):
            images[name] = ImageSource(f"{root}/{file}")
        else:
            other_names.append(name)
    if not images and any(name.lower().endswith(parquet.SUFFIXES) for name in other_names):
        return load_embedded_images(path, cache.root / "images", options)
    if not images:
        contents = f" (only {format_truncated_list(other_names, 3)})" if other_names else ""
        raise InputError(
            f"{path}: no images that Pillow reads{contents}; expected a directory of JPEG, PNG or the like"
        )
    origins = {"data": path.name, "name": "paths"}
    items = Items(
        source, len(images), list(images), images=list(images.values()), row_order="sorted", origins=origins
    )
    if not other_names:
        return items
    logger.info(f"{path.name}: not images that Pillow reads: {format_truncated_list(other_names)}")
    return items.add_warning(f"Ignored {len(other_names):,} files in {path.name} that are not images.")


def _is_run_record(path: Path) -> bool:
    """Return whether `path` is in the directory of an earlier run, whose figures are not items."""
    return path.with_name("rankings.npy").exists()


def _find_readable_rows(items: Items, cache: Cache) -> np.ndarray:
    """Return the indices of the images that decode, and log the names of the others."""
    images = items.images or ()
    rows = np.flatnonzero([os.access(image.path, os.R_OK) for image in images])
    accessible_images = [images[row] for row in rows.tolist()]
    rows = rows[find_decodable_images(cache, accessible_images)]
    if not len(rows):
        raise InputError(f"{items.source}: none of its {len(images):,} images can be read; replace them")
    names = items.names or list(map(str, range(len(images))))
    if skipped_names := [names[row] for row in np.setdiff1d(np.arange(len(images)), rows)]:
        logger.info(f"{Path(items.source).name}: skipped as unreadable: {', '.join(skipped_names)}")
    return rows
