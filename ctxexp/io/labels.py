"""Reading of labels and cameras: an array, one per line, a table joined by name, or UDLF's name:class."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.io.archives import Archive
from ctxexp.io.delimited import TextTable
from ctxexp.io.dialect import FILE_NAME, TableOptions, is_number, is_range
from ctxexp.io.formats import open_input
from ctxexp.io.headings import HEADINGS, ITEM_ROLES, ItemRole, normalize_heading
from ctxexp.io.matching import check_positional_match, find_row_numbering, is_naturally_sorted, match_names
from ctxexp.io.names import TABLE_SUFFIXES, as_names, find_role_member
from ctxexp.io.roles import find_side_member, read_row_ids
from ctxexp.io.table import RowOrder, Table
from ctxexp.io.text import read_values
from ctxexp.validation import as_labels, normalize_label
from ctxexp.validation.conversion import Names


@dataclass(frozen=True)
class Labels:
    values: np.ndarray
    """Strings, in the order of the items."""
    cameras: np.ndarray | None = None
    """From a column beside the labels."""
    names: list[str] | None = None
    """The file's names, if the items had none."""
    is_joined: bool = False
    """Whether the rows were matched to the items by a key, and not by position."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LabelRows:
    values: Any
    keys: list[str] | None = None
    cameras: list[str] | None = None
    row_ids: list[str] | None = None
    is_unordered: bool = False
    """Whether the format allows rows in any order."""


def read_labels(
    path: str | Path,
    item_count: int,
    names: Names = None,
    options: TableOptions | None = None,
    role: ItemRole = "label",
    row_ids: Names = None,
    row_order: RowOrder = "explicit",
) -> Labels:
    """Read a label per item, joined by name or by index where possible, and otherwise by position.

    `row_ids` and `row_order` describe the items as in `LoadedArray`.
    """
    source, file_name = str(path), Path(path).name
    rows = _read_rows(path, item_count, names, options or TableOptions(), role)
    item_keys, row_keys = _select_join_keys(rows, item_count, names, row_ids, source)
    if item_keys is None or row_keys is None:
        values = as_labels(rows.values, source, item_count)
        check_positional_match(source, names, row_ids or rows.row_ids, row_order)
        if rows.keys and rows.is_unordered and not _is_evidently_ordered(rows.keys, rows.values):
            raise InputError(
                f"{source}: its names may come in any order, and the items have no names; "
                f"set {format_parameter('dataset.names')} to a file that lists the names in the items' order"
            )
        cameras = None if rows.cameras is None else as_labels(rows.cameras, source, item_count)
        if rows.keys is None:
            return Labels(values, cameras)
        warning = f"The items have no names, so the rows of {file_name} were taken in order."
        return Labels(values, cameras, as_names(rows.keys, source, item_count), warnings=[warning])

    matches = match_names(item_keys, row_keys)
    values = _join_values(rows.values, matches, item_keys, source, role)
    cameras = (
        None if rows.cameras is None else _join_values(rows.cameras, matches, item_keys, source, "camera")
    )
    warnings = []
    if unused_count := len(row_keys) - sum(map(len, matches)):
        warnings.append(f"{unused_count:,} rows of {file_name} name no item and were ignored.")
    if names is None and row_ids is None and row_keys != item_keys:
        warnings.append(f"The ids in {file_name} were taken as row numbers.")
    return Labels(values, cameras, None, True, warnings)


def read_classes(path: str | Path) -> dict[str, str]:
    """Read UDLF's classes file: name:class tokens in any order, split at the first colon."""
    if (rows := _parse_pairs(read_values(path))) is None or rows.keys is None:
        raise InputError(f"{path}: not a file of classes; expected name:class on every line")
    names = list(dict.fromkeys(rows.keys))
    labels = _join_values(rows.values, match_names(names, rows.keys), names, str(path), "label")
    return dict(zip(names, labels.tolist(), strict=True))


def _select_join_keys(
    rows: LabelRows, item_count: int, names: Names, row_ids: Names, source: str
) -> tuple[Names, Names]:
    """Return the keys of the items and of the rows: names, else saved indexes, else row numbers."""
    if names and rows.keys:
        return names, rows.keys
    for keys in (rows.keys, rows.row_ids):
        if row_ids and keys and {*row_ids} <= {*keys}:
            if len(keys) > len(row_ids) and is_range(keys, [1]):
                raise InputError(
                    f"{source}: its ids count from 1, and the index saved with the data may count from 0; "
                    "save the data with a column of ids"
                )
            return row_ids, keys
    is_shuffled = row_ids and find_row_numbering(row_ids, item_count)
    return (find_row_numbering(rows.keys, item_count) if rows.keys and not is_shuffled else None), rows.keys


def _is_evidently_ordered(keys: list[str], values: list[str]) -> bool:
    """Rows that are sorted by name, or grouped by class, were written in the order of the items."""
    return keys == sorted(keys) or is_naturally_sorted(keys) or len(list(groupby(values))) == len(set(values))


def _join_values(
    values: Any, matches: list[list[int]], names: Sequence[str], source: str, role: ItemRole
) -> np.ndarray:
    cells = values if isinstance(values, list) else values.tolist()
    label_sets = [{normalize_label(cells[index]) for index in indices} - {""} for indices in matches]
    if missing := [name for name, labels in zip(names, label_sets, strict=True) if not labels]:
        raise InputError(
            f"{source}: no {role} for {format_truncated_list(missing)}; "
            f"add a row for each under that name, or set {format_parameter('dataset.name_column')}"
        )
    if conflicting := [name for name, labels in zip(names, label_sets, strict=True) if len(labels) > 1]:
        raise InputError(
            f"{source}: more than one {role} for {format_truncated_list(conflicting)}; keep one row for each"
        )
    return np.array([labels.pop() for labels in label_sets], str)


def _read_rows(
    path: str | Path, item_count: int, names: Names, options: TableOptions, role: ItemRole
) -> LabelRows:
    with open_input(path, options) as content:
        if isinstance(content, Archive):
            return _extract_member(content, role)
        if isinstance(content, TextTable):
            return _extract_text(content, item_count, names, options, role)
        if content.width == 1:
            return LabelRows(content.columns[0].tolist())
        return _extract_columns(content, names, options, role)


def _extract_member(archive: Archive, role: ItemRole) -> LabelRows:
    key = find_role_member(archive, role)
    values = archive.load(key)
    # An array that the user selected may describe other items than the file's names.
    if archive.selected_key or not (name_key := find_side_member(archive, "name", key)):
        return LabelRows(values)
    names = as_names(archive.load(name_key), archive.source, None)
    return LabelRows(as_labels(values, archive.source, len(names)), names)


def _extract_text(
    table: TextTable, item_count: int, names: Names, options: TableOptions, role: ItemRole
) -> LabelRows:
    """Return name:class pairs, the columns of a table, a 0/1 matrix, or else each line as one label."""
    lines = read_values(table.source)
    if len(lines) == 1 and len(cells := re.split(r"[\s,;]+", lines[0].strip("[]"))) == item_count:
        return LabelRows(cells)
    if (pairs := _parse_pairs(lines) or _parse_pairs(lines[1:])) and pairs.keys:
        is_plain = not any(re.search("[\t;,]", value) for value in pairs.values)  # or a table that has colons
        if _are_names(pairs.keys, names, is_plain and len(set(pairs.values)) < len(pairs.values)):
            return pairs
    is_requested = options.name_column is not None or (options.label_column is not None and table.header)
    if table.width > 1 and (is_requested or _is_table(table, lines, names)):
        return _extract_columns(table, names, options, role)
    if table.width > 1 and all(map(table.is_numeric, range(table.width))):
        values = table.read_numbers(range(table.width))
        return LabelRows(values[table.has_ambiguous_header and len(values) > item_count :])
    if Path(table.source).suffix.lower() in TABLE_SUFFIXES or all(
        line.startswith('"') for line in lines[-3:]
    ):
        lines = [_unquote_cell(line) for line in lines if line.strip(',;"')]
    return LabelRows(_remove_header(lines, item_count))


def _parse_pairs(lines: list[str]) -> LabelRows | None:
    parts = [word for line in lines for word in line.split()]
    tokens = parts if all(":" in word.strip(":") for word in parts) else lines
    matches = [re.fullmatch(r"((?:[A-Za-z]:[/\\])?[^:\t;]+):([^/\\].*)", token) for token in tokens]
    if not matches or not all(matches):
        return None
    keys, values = ([match[group].strip() for match in matches if match] for group in (1, 2))
    return LabelRows(values, keys, is_unordered=True)


def _are_names(cells: Sequence[str], names: Names, is_beside_classes: bool) -> bool:
    """Return whether the first part of each line names an item, and is not a part of its label."""
    if names is not None and any(match_names(names, cells)):
        return True
    are_files = all(map(FILE_NAME.search, cells[1:] or cells))
    return are_files or (len(set(cells)) == len(cells) and (is_beside_classes or is_range(cells)))


def _is_table(table: TextTable, lines: list[str], names: Names) -> bool:
    """Labels such as "tench, Tinca tinca" or "golden retriever" also split into cells, but they recur."""
    has_repeats = len(set(lines)) < 0.9 * len(lines)
    if table.header and (table.is_index(0) or any(table.find_role(role) is not None for role in ITEM_ROLES)):
        return not has_repeats or lines.count(lines[0]) == 1
    samples = [
        table.get_sample(column)
        for column in range(1 if table.dialect.delimiter == " " else min(table.width, 8))
    ]
    has_classes = table.is_numeric(table.width - 1) or any(len(set(cells)) < len(cells) for cells in samples)
    return not has_repeats and any(_are_names(cells, names, has_classes) for cells in samples)


def _extract_columns(table: Table, names: Names, options: TableOptions, role: ItemRole) -> LabelRows:
    column = table.find_role(role, options.label_column if role == "label" else None)
    camera, key = table.find_role("camera"), table.find_role("name", options.name_column)
    if options.name_column is None or key == column:
        key = _find_key_column(table, column, key, names)
    if column is None:
        candidates = [
            other for other in range(table.width) if other not in (key, camera) and not table.is_index(other)
        ]
        if len(candidates) != 1:
            remedy = (
                f"set {format_parameter('dataset.label_column')}" if role == "label" else "title one 'camera'"
            )
            titles = table.format_titles(candidates or range(table.width))
            raise InputError(f"{table.source}: any of the columns {titles} may contain the {role}s; {remedy}")
        column = candidates[0]
    values, keys, cameras = (
        None if index is None else table.read_text(index) for index in (column, key, camera)
    )
    if keys and values and not table.header:
        # A header in the user's own words names no item, and its label does not recur.
        is_unknown = not any(match_names(names, keys[:1])) if names else _is_first_cell_a_word(keys)
        if is_unknown and values.count(values[0]) == 1:
            keys, values = keys[1:], values[1:]
    return LabelRows(values, keys, cameras, read_row_ids(table), table.row_order != "explicit")


def _find_key_column(table: Table, label: int | None, titled: int | None, names: Names) -> int | None:
    """Return the column that names most items, or else one that looks like names."""
    columns = {
        column: table.read_text(column)
        for column in {*range(min(table.width, 32)), titled or 0} - {label}
        if not (table.is_index(column) and table.is_numeric(column))
        and not table.is_nested(column)
        and not any(isinstance(cell, list) for cell in table.columns[column][:12])
    }
    unique_columns = sorted(column for column, cells in columns.items() if len(set(cells)) == len(cells))
    if names is not None and columns:
        match_counts = {
            column: sum(map(bool, match_names(names, cells))) for column, cells in columns.items()
        }
        best = max(match_counts, key=lambda column: (match_counts[column], column == titled))
        if match_counts[best] > len(names) / 2:
            return best
    if titled in columns and (names is not None or titled in unique_columns):
        return titled
    unique_columns = [
        column
        for column in unique_columns
        if not table.is_numeric(column) or all(map(str.isdigit, columns[column]))
    ]
    has_other_column = table.width > 1 + (table.is_index(0) and 0 not in columns)
    return unique_columns[0] if unique_columns and has_other_column else None


def _is_first_cell_a_word(cells: list[str]) -> bool:
    """Return whether the first cell alone has neither digits nor an extension."""
    return [bool(re.search(r"[\d.]", cell)) for cell in cells] == [False] + [True] * (len(cells) - 1)


def _unquote_cell(line: str) -> str:
    is_quoted = line.startswith('"') and len(line) < csv.field_size_limit()
    return next(csv.reader([line]))[0] if is_quoted else line.rstrip(",;")


def _remove_header(lines: list[str], item_count: int) -> list[str]:
    """Drop a known heading, or excess first lines that are unlike the labels."""
    for index, line in enumerate(lines[:4]):
        if lines.count(line) > 1:
            break
        is_known = normalize_heading(line) in HEADINGS["label"] + HEADINGS["camera"]
        if is_known and (len(line) > 1 or len(lines) > item_count):
            return lines[index + 1 :]
    excess_count, class_sizes = max(0, len(lines) - item_count), Counter(lines[-item_count:])
    has_words_only = not any(map(is_number, lines[:excess_count]))
    is_above_numbers = excess_count <= 3 and all(map(is_number, class_sizes))
    is_singleton = excess_count == 1 and lines[0] not in class_sizes and min(class_sizes.values()) > 1
    return lines[excess_count:] if has_words_only and (is_above_numbers or is_singleton) else lines
