"""Reading and validation of item names."""

from collections import Counter
from pathlib import Path
from typing import Any

from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.io.archives import Archive
from ctxexp.io.dialect import TableOptions
from ctxexp.io.formats import is_delimited_text, open_input
from ctxexp.io.headings import HEADINGS, ItemRole, find_heading, normalize_heading
from ctxexp.io.roles import find_row_index
from ctxexp.io.text import read_values
from ctxexp.validation import normalize_label
from ctxexp.validation.conversion import convert_to_array

TABLE_SUFFIXES = (".csv", ".tsv")


def read_names(
    path: str | Path, item_count: int | None = None, options: TableOptions | None = None
) -> list[str]:
    """Read one name per line, UDLF's list file, a table's column, or an array, of `item_count` names."""
    source, options = str(path), options or TableOptions()
    is_text = is_delimited_text(path)
    if not is_text or Path(path).suffix.lower() in TABLE_SUFFIXES:
        with open_input(path, options) as content:
            if isinstance(content, Archive):
                return as_names(content.load(find_role_member(content, "name")), source, item_count)
            column = content.find_role("name", options.name_column)
            if column is None and (content.header or content.width == 1):
                row_index = find_row_index(content)
                column = 0 if row_index is None else min(row_index + 1, content.width - 1)
            if column is not None:
                return as_names(content.read_text(column), source, item_count)
    names = read_values(path)
    tokens = [word for line in names for word in line.split()]
    if len(tokens) == item_count or (item_count is None and len(names) == 1):
        names = tokens
    elif names and len(names) - 1 == item_count and normalize_heading(names[0]) in HEADINGS["name"]:
        names = names[1:]
    return as_names(names, source, item_count)


def find_role_member(archive: Archive, role: ItemRole) -> str:
    """Return the key of the array to read from a file that was given for `role`."""
    if archive.selected_key:
        return archive.selected_key
    keys = list(archive.members)
    candidates = [key for key in keys if role != "label" or normalize_heading(key) != "x"]
    if (index := find_heading(candidates, role)) is not None:
        return candidates[index]
    if len(keys) > 1:
        raise archive.make_choice_error()
    return keys[0]


def as_names(values: Any, source: str, item_count: int | None) -> list[str]:
    """Return `values` as distinct, non-empty strings. There must be `item_count`, unless that is None."""
    cells = values if isinstance(values, list) else convert_to_array(values, source).ravel().tolist()
    names = cells
    if set(map(type, cells)) != {str}:
        names = [cell if isinstance(cell, str) else normalize_label(cell) for cell in cells]
    if item_count is not None and len(names) != item_count:
        raise InputError(
            f"{source}: {len(names):,} names for {item_count:,} items; expected one per item, in order"
        )
    if "" in names:
        raise InputError(f"{source}: row {names.index('')} (counting from 0) has no name; add one")
    if len(set(names)) < len(names):
        repeated_names = [name[:80] for name, count in Counter(names).items() if count > 1]
        raise InputError(
            f"{source}: the name {format_truncated_list(repeated_names)} is repeated; make the names "
            f"distinct, or set {format_parameter('dataset.name_column')} and "
            f"{format_parameter('dataset.label_column')}"
        )
    # A name is written as one line of UTF-8.
    return names if "".join(names).isprintable() else list(map(_escape_name, names))


def _escape_name(name: str) -> str:
    return name.encode(errors="backslashreplace").decode().replace("\n", "\\n").replace("\r", "\\r")
