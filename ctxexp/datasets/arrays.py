"""Loading of users' array files: validated, named, and aligned with each other for fusion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.datasets import PrecomputedInput
from ctxexp.datasets.items import Items
from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.io.dialect import TableOptions
from ctxexp.io.formats import split_member
from ctxexp.io.matching import check_positional_match, match_names
from ctxexp.io.names import as_names, read_names
from ctxexp.io.roles import Kind, LoadedArray
from ctxexp.validation import as_distances, as_labels, as_padded_lists, as_scored_lists, as_vectors, is_sparse
from ctxexp.validation.conversion import Names

METRICS: dict[str | None, Any] = {
    "angular": "cosine",
    "cosine": "cosine",
    "euclidean": "euclidean",
    "hamming": "hamming",
}
"""The metric for each `distance` attribute of ann-benchmarks."""


@dataclass(frozen=True)
class ArrayLoader:
    """Loads the files of one kind of array."""

    kind: Kind
    read: Callable[[str], LoadedArray]
    options: TableOptions
    similarities: bool | None = None

    def load(
        self,
        paths: str | list[str],
        names_path: str | None,
        labels_path: str | None,
        cameras_path: str | None,
    ) -> Items:
        """Return the annotated items in the order of the first file, with an array per file."""
        paths = [paths] if isinstance(paths, str) else paths
        if not paths or not all(paths):
            raise InputError(
                f"{format_parameter('dataset.path')} is empty; set it to a file, or to files to fuse"
            )
        items, *others = (
            self._load_file(path, title, names_path)
            for path, title in zip(paths, _make_titles(paths), strict=True)
        )
        for other in others:
            items = _merge_items(items, _align_items(other, items))

        def annotate_items(item_count: int) -> Items:
            return replace(items, item_count=item_count).add_annotations(
                labels_path, cameras_path, self.options.side_file_options
            )

        return self._read_per_item(annotate_items, items.arrays[0].array.shape, paths[0])

    def _load_file(self, path: str, title: str, names_path: str | None) -> Items:
        loaded, file_name = self.read(path), Path(path).name
        warnings = list(loaded.warnings)
        origins = loaded.origins | {
            "data": ", ".join([file_name, *filter(None, [loaded.origins.get("data")])])
        }
        origins = {
            role: file_name for role in ("name", "label") if getattr(loaded, f"{role}s") is not None
        } | origins
        names = None if loaded.names is None else as_names(loaded.names, path, None)
        if names_path and names and self.kind != "lists":
            warnings.append(f"{file_name} names its items, so {Path(names_path).name} was not used for it.")
        elif names_path and not names:
            check_positional_match(names_path, None, loaded.row_ids, loaded.row_order)
            options, shape = self.options.side_file_options, self._get_shape(loaded.values)
            names = self._read_per_item(
                lambda item_count: read_names(names_path, item_count, options), shape, path
            )
        if names_path and (loaded.names is None or self.kind == "lists"):
            origins["name"] = Path(names_path).name
        data = self._validate_array(
            loaded, path, title, names, lambda message: warnings.append(message.replace(path, file_name))
        )
        shape = data.array.shape
        if names and len(names) != shape[0]:
            self._read_per_item(partial(as_names, names, path), shape, path)
        labels, cameras = (
            None if values is None else self._read_per_item(partial(as_labels, values, path), shape, path)
            for values in (loaded.labels, loaded.cameras)
        )
        return Items(
            path,
            shape[0],
            names,
            labels,
            cameras,
            None,
            [data],
            loaded.row_ids,
            loaded.row_order,
            origins,
            warnings,
        )

    def _validate_array(
        self, loaded: LoadedArray, path: str, title: str, names: Names, warn: Callable[[str], None]
    ) -> PrecomputedInput:
        """Return the input without its fingerprint, which describes the array of the assembled dataset."""
        if self.kind == "vectors":
            if loaded.metric and loaded.metric not in METRICS:
                warn(f"{path} declares the metric {loaded.metric[:40]!r}, which is not available.")
            return PrecomputedInput(
                title,
                "vectors",
                as_vectors(loaded.values, path, names),
                "",
                metric=METRICS.get(loaded.metric),
            )
        if loaded.scores is not None or is_sparse(loaded.values):
            similarities = self.similarities if loaded.similarities is None else loaded.similarities
            lists, distances = as_scored_lists(loaded.values, loaded.scores, path, similarities, names, warn)
            return PrecomputedInput(title, "lists", lists, "", distances)
        if self.kind == "lists":
            return PrecomputedInput(title, "lists", as_padded_lists(loaded.values, path, names, warn), "")
        return PrecomputedInput(
            title, "distances", as_distances(loaded.values, path, bool(self.similarities), names), ""
        )

    def _get_shape(self, values: Any) -> tuple[int, int]:
        """Return the shape that validation will give `values`."""
        shape = (
            tuple(values.shape)
            if hasattr(values, "shape")
            else (len(values), 2)
            if hasattr(values, "__len__")
            else ()
        )
        if self.kind == "vectors" and (len(shape) <= 1 or shape[:-1] == (1,)):
            return 1, 0
        lengths = [length for length in shape if length > 1] or [1]
        return lengths[0], lengths[-1]

    def _read_per_item[T](self, read: Callable[[int], T], shape: Sequence[int], path: str) -> T:
        """Return `read(item_count)`. If it only succeeds with the column count, report transposed vectors."""
        try:
            return read(shape[0])
        except InputError as error:
            if self.kind != "vectors" or shape[1] in (0, shape[0]):
                raise
            try:
                read(shape[1])
            except InputError:
                raise error from None
        raise InputError(
            f"{path}: {shape[0]:,} rows of {shape[1]:,} values, but the labels or names are for {shape[1]:,} "
            f"items; if each column is an item, set {format_parameter('dataset.transpose', True)}"
        )


def _make_titles(paths: Sequence[str]) -> list[str]:
    """Return the shortest names that distinguish the files."""
    files = [split_member(path) for path in paths]
    formatters: list[Callable[[Path], str]] = [
        lambda file: file.stem,
        lambda file: file.name,
        lambda file: f"{file.parent.name}/{file.stem}",
    ]
    for format_title in formatters:
        titles = [format_title(file) + (f":{member}" if member else "") for file, member in files]
        if len(set(titles)) == len(titles):
            return titles
    return [f"{file.stem}-{number}" for number, (file, _) in enumerate(files, 1)]


def _align_items(items: Items, reference: Items) -> Items:
    """Return `items` in the order of `reference`: by name, else by saved index, else as they are."""
    if items.item_count != reference.item_count:
        raise InputError(
            f"{items.source}: {items.item_count:,} items, but {reference.source} has "
            f"{reference.item_count:,}; files to fuse must describe the same items"
        )
    for keys, reference_keys in ((items.names, reference.names), (items.row_ids, reference.row_ids)):
        if keys and reference_keys:
            matches = match_names(reference_keys, keys)
            if missing := [key for key, rows in zip(reference_keys, matches, strict=True) if len(rows) != 1]:
                raise InputError(
                    f"{items.source}: lacks {format_truncated_list(missing)} of {reference.source}; "
                    "files to fuse must name the same items"
                )
            if keys == reference_keys:
                return items
            return replace(
                items.select_rows(np.ravel(matches)), names=reference.names if items.names else None
            )
    for first, second in ((items, reference), (reference, items)):
        check_positional_match(first.source, second.names, second.row_ids, second.row_order)
    return items


def _merge_items(items: Items, other: Items) -> Items:
    """Return the union of the arrays and annotations. Labels that disagree show that rows are misaligned."""
    if items.labels is not None and other.labels is not None:
        pairs = set(zip(items.labels.tolist(), other.labels.tolist(), strict=True))
        if len(pairs) > len(set(items.labels.tolist())):
            raise InputError(
                f"{other.source}: its labels differ from those of {items.source}; "
                "put the items in one order, or give both files a column of names"
            )
    return replace(
        items,
        names=items.names or other.names,
        labels=other.labels if items.labels is None else items.labels,
        cameras=other.cameras if items.cameras is None else items.cameras,
        arrays=[*items.arrays, *other.arrays],
        origins=other.origins
        | items.origins
        | {"data": f"{items.origins['data']} + {other.origins['data']}"},
        warnings=items.warnings + other.warnings,
    )
