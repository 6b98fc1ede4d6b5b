"""Assembly of a dataset from its gallery, queries and judgements."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctxexp.datasets import Dataset, PrecomputedInput
from ctxexp.datasets.items import Items
from ctxexp.datasets.overlap import find_query_gallery_ids
from ctxexp.datasets.revisited import apply_image_lists
from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.io.judgements import read_judgements, resolve_judgements
from ctxexp.utils.filesystem import hash_arrays

JUNK_IDENTITY = "-1"


def build_dataset(
    gallery: Items, queries: Items | None = None, judgements_path: str | None = None
) -> Dataset:
    """Return the dataset of `gallery` followed by `queries`, with ground truth and fingerprints."""
    judgements = None
    if judgements_path:
        judgement_file = read_judgements(judgements_path)
        gallery, queries = apply_image_lists(judgement_file, gallery, queries)
        judged = queries or gallery
        judgements = resolve_judgements(
            judgement_file, gallery.names, gallery.item_count, judged.names, judged.item_count
        )
    else:
        gallery = _remove_junk(gallery)
    if gallery.item_count < 2:
        raise InputError(f"{gallery.source}: contains {gallery.item_count} item; ranking needs at least 2")

    names = list(gallery.names or map(str, range(gallery.item_count)))
    labels, cameras, warnings = gallery.labels, gallery.cameras, gallery.warnings
    images, arrays, query_gallery_ids = gallery.images, gallery.arrays, None
    summary = _format_summary(gallery, "items" if queries is None else "gallery items")
    if queries is not None:
        names += _make_query_names(queries, names)
        labels, cameras = (
            _concatenate_sets(labels, queries.labels),
            _concatenate_sets(cameras, queries.cameras),
        )
        images = images and [*images, *(queries.images or ())]
        arrays = _stack_arrays(arrays, queries.arrays)
        warnings = warnings + queries.warnings + ([] if judgements else _check_labels(gallery, queries))
        summary += f"; {_format_summary(queries, 'queries')}"
        if labels is not None or judgements:
            query_gallery_ids = find_query_gallery_ids(gallery, queries)
        if query_gallery_ids is not None:
            overlap_count = np.count_nonzero(query_gallery_ids >= 0)
            warnings.append(
                f"{overlap_count:,} queries are also gallery items, and do not count as their own match."
            )
    if judgements_path:
        summary += f"; judgements: {Path(judgements_path).name}"
    if labels is not None:
        warnings = warnings + _find_similar_labels(labels)
    ground_truth = GroundTruth(labels, None if labels is None else cameras, judgements, query_gallery_ids)
    return Dataset(
        names,
        None if labels is None and judgements is None else ground_truth,
        images,
        [replace(data, fingerprint=_compute_fingerprint(data)) for data in arrays],
        queries.item_count if queries else 0,
        list(dict.fromkeys(warnings)),
        summary,
    )


def _compute_fingerprint(data: PrecomputedInput) -> str:
    return f"{data.kind}-{hash_arrays(data.array, *([] if data.distances is None else [data.distances]))}"


def _remove_junk(gallery: Items) -> Items:
    """In re-identification, which has cameras, the identity -1 marks detections that are not to be ranked."""
    if gallery.labels is None or gallery.cameras is None:
        return gallery
    rows = np.flatnonzero(gallery.labels != JUNK_IDENTITY)
    if len(rows) in (0, gallery.item_count):
        return gallery
    warning = f"{gallery.item_count - len(rows):,} junk items (identity -1) were removed from the gallery."
    return gallery.select_rows(rows).add_warning(warning)


def _make_query_names(queries: Items, gallery_names: list[str]) -> list[str]:
    names, used_names = (
        list(queries.names or (f"q{row}" for row in range(queries.item_count))),
        set(gallery_names),
    )
    while not used_names.isdisjoint(names):
        names = [f"query/{name}" for name in names]
    return names


def _concatenate_sets(gallery: np.ndarray | None, queries: np.ndarray | None) -> np.ndarray | None:
    return None if gallery is None or queries is None else np.concatenate([gallery, queries])


def _stack_arrays(
    galleries: Sequence[PrecomputedInput], queries: Sequence[PrecomputedInput]
) -> list[PrecomputedInput]:
    queries_key, path_key = format_parameter("dataset.queries"), format_parameter("dataset.path")
    if len(galleries) != len(queries):
        raise InputError(
            f"{queries_key} has {len(queries)} files and {path_key} has {len(galleries)}; "
            "expected equal counts"
        )
    stacked = []
    for gallery, query in zip(galleries, queries, strict=True):
        if gallery.array.shape[1] != query.array.shape[1]:
            remedy = "compute both with one model, with a row per item"
            if len(gallery.array) == len(query.array):
                remedy = f"if each column is an item, set {format_parameter('dataset.transpose', True)}"
            raise InputError(
                f"{queries_key}: {query.name} has {query.array.shape[1]:,} values per item, but "
                f"{gallery.name} has {gallery.array.shape[1]:,}; {remedy}"
            )
        stacked.append(replace(gallery, array=np.concatenate([gallery.array, query.array])))
    return stacked


def _check_labels(gallery: Items, queries: Items) -> list[str]:
    """Raise InputError for incompatible labels or cameras. Return a warning if the run cannot be scored."""
    if gallery.labels is None or queries.labels is None:
        key = format_parameter("dataset.query_labels" if queries.labels is None else "dataset.labels")
        warning = f"Only one of the two sets has labels, so nothing is scored; set {key}."
        return [] if gallery.labels is queries.labels else [warning]
    gallery_classes, query_classes = np.unique(gallery.labels).tolist(), np.unique(queries.labels).tolist()
    if set(gallery_classes).isdisjoint(query_classes):
        raise InputError(
            f"{queries.source}: no query's label ({format_truncated_list(query_classes, 3)}) is among the "
            f"gallery's ({format_truncated_list(gallery_classes, 3)}); spell them alike in "
            f"{format_parameter('dataset.labels')} and {format_parameter('dataset.query_labels')}"
        )
    if (gallery.cameras is None) != (queries.cameras is None):
        key = format_parameter("dataset.query_cameras" if queries.cameras is None else "dataset.cameras")
        raise InputError(f"only one of the gallery and the queries has cameras; set {key} too")
    return []


def _find_similar_labels(labels: np.ndarray) -> list[str]:
    """Return a warning about classes whose labels differ only in letter case, width or a final period."""
    spellings = defaultdict(list)
    for label in sorted(set(labels.tolist())):
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    groups = [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    return [
        f"Labels that are spelled differently are separate classes: {format_truncated_list(groups, 3)}."
    ] * bool(groups)


def _format_summary(items: Items, noun: str) -> str:
    """Return text such as `60 items (8 dimensions: x.npy; names: row numbers; labels: none)`."""
    formats = {"vectors": "{:,} dimensions", "distances": "distances", "lists": "lists of {:,}"}
    shapes = " + ".join(formats[data.kind].format(data.array.shape[1]) for data in items.arrays)
    origins = {"name": "row numbers", "label": "none"} | items.origins
    parts = [f"{shapes or 'images'}: {origins['data']}"]
    parts += [f"{role}s: {origins[role]}" for role in ("name", "label", "camera") if role in origins]
    return f"{items.item_count:,} {noun} ({'; '.join(parts)})"
