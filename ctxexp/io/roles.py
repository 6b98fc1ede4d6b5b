"""Assignment of roles (data, names, labels, cameras) to the columns of a table or an archive's arrays.

A column or an array is used only if its role is evident. Whatever is ambiguous is an error that names it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ctxexp.errors import InputError, format_parameter
from ctxexp.io.archives import Archive
from ctxexp.io.dialect import TableOptions, is_range
from ctxexp.io.headings import HEADINGS, ITEM_HEADINGS, ITEM_ROLES, ItemRole, find_heading, normalize_heading
from ctxexp.io.table import RowOrder, Table

type Kind = Literal["vectors", "distances", "lists"]

MAX_METADATA_SERIES_LENGTH = 8
"""Numbered headings such as x1, x2 may be metadata; a longer series is a part of the vectors."""
METADATA_HEADINGS = {
    "width",
    "height",
    "size",
    "year",
    "date",
    "timestamp",
    "split",
    "fold",
    "cluster",
    "index",
}
QUERY_QUALIFIERS = {"query", "test", "probe", "val", "valid", "validation"}
_TOKEN_ALIASES = {
    "q": "query",
    "queries": "query",
    "qf": "query",
    "xq": "query",
    "g": "gallery",
    "gf": "gallery",
}
_ROLE_TOKENS = {"f", *ITEM_HEADINGS, *HEADINGS["vectors"], *HEADINGS["distances"], *HEADINGS["lists"]} - {
    "query"
}


@dataclass(frozen=True)
class LoadedArray:
    """The contents of a file, with a row per item, before validation."""

    values: Any
    names: Any = None
    labels: Any = None
    cameras: Any = None
    scores: Any = None
    """Those of the ids in `values`, for ranked lists."""
    similarities: bool | None = None
    """Whether larger `scores` are closer, if the format defines it."""
    row_ids: list[str] | None = None
    """The index that pandas saved, unless it numbers the rows in order."""
    row_order: RowOrder = "explicit"
    origins: dict[str, str] = field(default_factory=dict)
    """The column or array that each role was read from. The role of `values` is "data"."""
    headings: list[str] = field(default_factory=list)
    """Those of the columns in `values`."""
    metric: str | None = None
    warnings: list[str] = field(default_factory=list)


def extract_vectors(table: Table, options: TableOptions) -> LoadedArray:
    """Return the vectors of `table`, with the names, labels and cameras in its other columns."""
    name = _find_requested_role(table, "name", options.name_column, options)
    label = _find_requested_role(table, "label", options.label_column, options)
    if name == label:  # the requested role overrides the heading
        name, label = (name, None) if options.label_column is None else (None, label)
    camera = table.find_role("camera")
    row_index = find_row_index(table)
    free_columns = [column for column in range(table.width) if column not in (name, label, camera, row_index)]
    if options.columns:
        columns = _parse_column_range(table, options.columns, free_columns)
    else:
        columns = _select_vector_columns(table, free_columns)
    if len(columns) == 1 and not table.is_numeric(columns[0]):
        values = table.read_vectors(columns[0])
    else:
        values = table.read_numbers(columns)
        if not options.columns:
            _check_for_metadata(table, columns, values)

    other_columns = sorted({*free_columns} - {*columns})
    text_columns = {
        column: table.read_text(column)
        for column in other_columns
        if not table.is_numeric(column) and not any(cell.startswith("[") for cell in table.get_sample(column))
    }
    distinct_counts = {column: len(set(cells)) for column, cells in text_columns.items() if all(cells)}
    if name is None:
        name = next((column for column, count in distinct_counts.items() if count == len(values)), None)
    class_columns = [column for column, count in distinct_counts.items() if 1 < count < len(values)]
    class_columns = [
        column for column in class_columns if _get_heading(table, column) not in METADATA_HEADINGS
    ]
    warnings, file_name = [], Path(table.source).name
    if label is None and len(class_columns) == 1:
        label = class_columns[0]
        warnings.append(f"Column {table.get_title(label)} of {file_name} was taken as labels.")
    if unused := [column for column in text_columns if column not in (name, label)]:
        warnings.append(
            f"Unused columns of {file_name}: {table.format_titles(unused)}. "
            f"{format_parameter('dataset.label_column')} selects the labels."
        )
    roles = {
        role: column
        for role, column in zip(ITEM_ROLES, (name, label, camera), strict=True)
        if column is not None
    }
    names, labels, cameras = (table.read_text(roles[role]) if role in roles else None for role in ITEM_ROLES)
    return LoadedArray(
        values,
        names,
        labels,
        cameras,
        row_ids=read_row_ids(table),
        row_order=table.row_order,
        origins={role: describe_columns(table, [column]) for role, column in roles.items()}
        | {"data": describe_columns(table, columns)},
        headings=[table.header[column] for column in columns] if table.header else [],
        warnings=warnings,
    )


def find_row_index(table: Table) -> int | None:
    """Return the column of the oldest integer index that pandas or R saved."""
    columns = [column for column in range(min(table.width, 4)) if table.is_index(column)]
    return next((column for column in reversed(columns) if table.is_numeric(column)), None)


def read_row_ids(table: Table) -> list[str] | None:
    """Return the saved index, or None if there is none or it numbers the rows in order."""
    row_ids = None if (column := find_row_index(table)) is None else table.read_text(column)
    return None if row_ids is None or is_range(row_ids) else row_ids


def describe_columns(table: Table, columns: Sequence[int]) -> str:
    first, last = (table.get_title(column)[:40] for column in (columns[0], columns[-1]))
    return f"column {first}" if len(columns) == 1 else f"columns {first} to {last}"


def _get_heading(table: Table, column: int) -> str:
    return normalize_heading(table.header[column]) if table.header else ""


def _make_ambiguity_error(table: Table, columns: Sequence[int], cause: str) -> InputError:
    label_key, name_key, columns_key = (
        format_parameter(f"dataset.{key}") for key in ("label_column", "name_column", "columns")
    )
    return InputError(
        f"{table.source}: column {table.format_titles(columns)} {cause}; remove it, set {label_key} or "
        f"{name_key}, or select the vectors with {columns_key} (all, one column, or FIRST:LAST)"
    )


def _find_requested_role(
    table: Table, role: ItemRole, requested: str | int | None, options: TableOptions
) -> int | None:
    if requested is None or not options.has_side_files:
        return table.find_role(role, requested)
    try:
        column = table.find_column(requested, f"dataset.{role}_column")
    except InputError:
        return table.find_role(role)
    # A position such as 2 exists in any table, but a column of fractions was not meant.
    return None if table.is_numeric(column) and (table.read_numbers([column]) % 1).any() else column


def _parse_column_range(table: Table, requested: str, free_columns: list[int]) -> list[int]:
    """Parse `all`, one column, or `FIRST:LAST`."""
    if requested == "all":
        columns = [
            column for column in free_columns if table.is_numeric(column) and not table.is_index(column)
        ]
        return columns or free_columns or [0]
    first, _, last = (requested, "", "") if requested in (table.header or ()) else requested.partition(":")
    start, stop = sorted(table.find_column(title, "dataset.columns") for title in (first, last or first))
    return list(range(start, stop + 1))


def _select_vector_columns(table: Table, free_columns: list[int]) -> list[int]:
    """Return one column that has a vector in each cell, or the columns that each have one dimension."""
    free_columns = [column for column in free_columns if not table.is_index(column)]
    numeric = [column for column in free_columns if table.is_numeric(column)]
    others = sorted({*free_columns} - {*numeric})
    stems = {column: re.sub(r"\d+", "#", _get_heading(table, column)) for column in free_columns}
    stem_counts = Counter(stems[column] for column in numeric if "#" in stems[column] or not table.header)
    main_stem, series_length = stem_counts.most_common(1)[0] if stem_counts else (None, 0)

    # A column that is headed as the vectors must parse, whatever it contains.
    nested = [column for column in others if table.is_nested(column)]
    titled = [column for column in others if _get_heading(table, column) in HEADINGS["vectors"][:-2]]
    if candidates := titled or nested:
        rivals = [column for column in nested if re.search("emb|feat|vec", stems[column])]
        if len(candidates := sorted({*candidates, *rivals})) > 1:
            raise _make_ambiguity_error(table, candidates, "may each be the vectors")
        if series_length > (MAX_METADATA_SERIES_LENGTH if titled or not table.header else 1):
            raise _make_ambiguity_error(
                table, candidates, "may be the vectors, and so may the numbers beside it"
            )
        return candidates
    if not numeric:
        raise InputError(
            f"{table.source}: has no columns of numbers; expected a row of numbers per item, and no quotes "
            "around whole rows"
        )
    if not table.header:
        is_numbered = (
            numeric[0] == 0 and len(numeric) > 1 and len(table.head) > 4 and is_range(table.get_sample(0))
        )
        if len(numeric) > is_numbered:
            return [column for column in free_columns if numeric[is_numbered] <= column <= numeric[-1]]
    # Among f0, f1, f2, …, a column called "year" is not a dimension, and an f3 of text is a damaged one.
    strays = [column for column in numeric if stems[column] != main_stem]
    strays = [column for column in strays if stem_counts[stems[column]] <= MAX_METADATA_SERIES_LENGTH]
    if strays and series_length > max(1, min(len(strays), MAX_METADATA_SERIES_LENGTH)):
        raise _make_ambiguity_error(table, strays, "may not belong to the vectors")
    return sorted([*numeric, *(column for column in others if stems[column] == main_stem)])


def _check_for_metadata(table: Table, columns: list[int], values: np.ndarray) -> None:
    """Raise InputError if a column of `values` is evidently unlike the others, as labels and ids are."""
    headings = [_get_heading(table, column) for column in columns]
    if strays := [
        column for column, heading in zip(columns, headings, strict=True) if heading in METADATA_HEADINGS
    ]:
        raise _make_ambiguity_error(table, strays, "may not belong to the vectors")
    sample = values[:: max(1, len(values) // 1000)].astype(np.float64)
    if len(sample) <= 4 or len(columns) < 2 or not np.isfinite(sample).all():
        return
    is_integer = (sample == np.rint(sample)).all(axis=0)
    is_variable = (sample != sample[0]).any(axis=0)
    # Without headings of their own, only the first and the last column are suspect.
    suspects = {index for index, heading in enumerate(headings) if heading and not re.search(r"\d", heading)}
    suspects |= {index for index in (0, len(columns) - 1) if not headings[index].strip("0123456789")}
    integer_count, magnitudes = np.count_nonzero(is_integer & is_variable), np.abs(sample)
    for index in sorted(index for index in suspects if is_variable[index]):
        other_maxima = np.delete(magnitudes.max(axis=0), index)
        if is_integer[index] and integer_count <= min(3, int(np.count_nonzero(~is_integer))):
            cause = "has integers beside fractions, so it may be labels or ids"
        elif magnitudes[:, index].max() > 100 * other_maxima.max():
            cause = "has far larger values than the others, so it may be ids"
        elif (
            is_integer.all() and len(sample) >= 12 and _is_unlike_other_integers(sample, index, other_maxima)
        ):
            cause = "is distributed unlike the others, so it may be labels or ids"
        else:
            continue
        raise _make_ambiguity_error(table, [columns[index]], cause)


def _is_unlike_other_integers(sample: np.ndarray, index: int, other_maxima: np.ndarray) -> bool:
    """Return whether a column alone is sorted, has no repeats, or has far smaller values."""
    is_sorted = (np.diff(sample, axis=0) >= 0).all(axis=0) & (sample[0] != sample[-1])
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    is_identifier = distinct_counts[index] == len(sample) > 1.15 * np.delete(distinct_counts, index).max()
    # The pixel in an image's corner is small too, but mostly constant.
    is_spread = np.unique_counts(sample[:, index]).counts.max() < 0.7 * len(sample)
    is_small = is_spread and 10 * np.abs(sample[:, index]).max() < np.median(other_maxima)
    return bool((is_sorted[index] and is_sorted.sum() == 1) or is_identifier or is_small)


def extract_members(archive: Archive, kind: Kind) -> LoadedArray:
    """Return the main array of `archive`, with the scores, names, labels and cameras that belong to it."""
    key = find_main_member(archive, kind)
    if key is None:  # a vector under each name
        values = list(map(archive.load, archive.members))
        return LoadedArray(
            values, list(archive.members), row_order=archive.row_order, origins={"name": "the keys"}
        )
    keys = {role: side_key for role in ITEM_ROLES if (side_key := find_side_member(archive, role, key))}
    names, labels, cameras = (archive.load(keys[role]) if role in keys else None for role in ITEM_ROLES)
    score_key = None if kind == "vectors" else _find_score_member(archive, key)
    origins = {role: f"array {side_key}" for role, side_key in (keys | {"data": key}).items()}
    return LoadedArray(
        archive.load(key),
        names,
        labels,
        cameras,
        scores=None if score_key is None else archive.load(score_key),
        origins=origins if len(archive.members) > 1 else {},
        metric=archive.metric,
    )


def find_main_member(archive: Archive, kind: Kind) -> str | None:
    """Return the key of the array of `kind`, or None if each member is one item's row."""
    shapes = {key: member.squeezed_shape for key, member in archive.members.items()}
    if archive.selected_key or len(shapes) == 1:
        return archive.selected_key or next(iter(shapes))
    matrices = [key for key, shape in shapes.items() if len(shape) > 1]
    if not matrices and len(set(shapes.values())) == 1:
        side_count = sum(find_heading(list(shapes), role) is not None for role in ITEM_ROLES)
        if len(shapes) > 2 + 2 * side_count:
            return None
    index = None if kind == "vectors" else find_heading(matrices, "lists")
    if index is not None and (kind == "lists" or _find_score_member(archive, matrices[index])):
        return matrices[index]
    candidates = [key for key in matrices if find_heading([key], "label") is None] or list(shapes)
    for role in dict.fromkeys((kind, "vectors")):
        if (index := find_heading(candidates, role)) is not None:
            return candidates[index]
    if len(candidates) > 1:
        raise archive.make_choice_error()
    return candidates[0]


def find_side_member(archive: Archive, role: ItemRole, main_key: str) -> str | None:
    """Return the key of the array that has `role` for the items of `main_key`.

    `query_features` goes with `query_labels`, and never with `labels`. `resnet` may go with `labels`.
    """
    qualifiers = _split_key(main_key)[0]
    main_shape = archive.members[main_key].shape
    for expected in [qualifiers] + [frozenset()] * QUERY_QUALIFIERS.isdisjoint(qualifiers):
        keys = [
            key
            for key, member in archive.members.items()
            if key != main_key
            and len(member.squeezed_shape) <= 1 + (role == "label" and member.shape != main_shape)
            and member.shape
            and _split_key(key)[0] == expected
            and (expected == qualifiers or max(member.shape) in main_shape)
        ]
        while (index := find_heading([_split_key(key)[1] for key in keys], role)) is not None:
            key = keys.pop(index)
            if role != "name" or _can_be_names(archive.load(key)):
                return key
    return None


def _find_score_member(archive: Archive, ids_key: str) -> str | None:
    shape = archive.members[ids_key].shape
    keys = [key for key, member in archive.members.items() if key != ids_key and member.shape == shape]
    if find_heading([ids_key], "lists") is None or (index := find_heading(keys, "distances")) is None:
        return None
    return keys[index]


def _split_key(key: str) -> tuple[frozenset[str], str]:
    """Split a key such as `query_labels` or `trainX` into its qualifiers and its role's heading."""
    if normalize_heading(key) in _ROLE_TOKENS:
        return frozenset(), key
    tokens = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).casefold())
    tokens = [_TOKEN_ALIASES.get(token, token) for token in tokens]
    return frozenset(tokens) - _ROLE_TOKENS, "".join(token for token in tokens if token in _ROLE_TOKENS)


def _can_be_names(values: Any) -> bool:
    """Numbers that repeat, as `ids` of persons do, are not names."""
    values = np.ravel(values)
    return values.dtype.kind in "SUOT" or len(np.unique(values)) == len(values)
