"""Parsing of JSON and JSON Lines, and recognition of the layouts in which programs write them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_exception
from ctxexp.io.archives import Archive, wrap_loaded_values
from ctxexp.io.headings import HEADINGS, ITEM_HEADINGS, normalize_heading
from ctxexp.io.table import Table, make_object_column
from ctxexp.io.text import open_text

SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*(?:[\[{"]|-?\d[\d.eE+-]*\s*,))')
_COLUMN_HEADINGS = ITEM_HEADINGS | {*HEADINGS["vectors"], *HEADINGS["lists"], *HEADINGS["query"]}
_DIMENSION_HEADING = re.compile(r"(?:f|feat|feature|dim|pc|emb|x)\d+")


def is_json(path: Path) -> bool:
    """Return whether a text file is named as JSON, or starts like it."""
    with open_text(path) as file:
        return path.suffix.lower() in SUFFIXES or _JSON_START.match(file.read(200)) is not None


def parse_json(path: Path) -> Any:
    """Return the value of a JSON file, or the list of the values of a JSON Lines file."""
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        first_line, second_line = next(lines, None), next(lines, None)
        is_json_lines = first_line and second_line and _is_complete_value(first_line[1])
        file.seek(0)
        if is_json_lines:
            return list(_parse_lines(file, path))
        value = _parse_document(file.read(), path, 1)
    return [value] if path.suffix.lower() in SUFFIXES[1:] and isinstance(value, dict) else value


def convert_json(value: Any, source: str, has_selected_key: bool = False) -> Table | Archive:
    """Return records, columns or values by name as a table, and arrays of different items as an archive."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return _convert_records(value, source)
    if isinstance(value, list):
        return Table(source, None, [make_object_column(value)])
    if not isinstance(value, dict) or not value:
        raise InputError(f"{source}: contains no items; expected a JSON array or object")
    if has_selected_key:
        return Archive(source, wrap_loaded_values(value))
    if all(isinstance(entry, dict) for entry in value.values()):
        return _convert_nested_objects(value, source)
    lists = {key: entry for key, entry in value.items() if isinstance(entry, list) and entry}
    if {"columns", "data"} <= lists.keys():  # DataFrame.to_json(orient="split")
        keys, rows = list(map(str, lists["columns"])), lists["data"]
        if all(isinstance(row, list) and len(row) == len(keys) for row in rows):
            return _convert_records(
                [dict(zip(keys, row, strict=True)) for row in rows], source, lists.get("index")
            )
    if len(lists) == 1 and isinstance((records := next(iter(lists.values())))[0], dict):
        return _convert_records(records, source)  # an API response, such as {"data": [...], "model": ...}
    if not _are_columns(lists, len(value)):
        return Table(
            source,
            ["name", ""],
            [make_object_column(list(part)) for part in (value, value.values())],
            "sorted",
        )
    if len({len(entry) for entry in lists.values()}) == 1:
        return Table(source, list(lists), [make_object_column(entry) for entry in lists.values()])
    return Archive(source, wrap_loaded_values(lists))


def _is_complete_value(line: str) -> bool:
    try:
        json.loads(line)
    except ValueError, RecursionError:
        return False
    return True


def _parse_document(content: str, path: Path, first_line_number: int) -> Any:
    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            repeated_key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ValueError(f"the key {repeated_key!r} is repeated")
        return result

    try:
        return json.loads(content, object_pairs_hook=build_object)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} on line {first_line_number + error.lineno - 1:,}"
    except (ValueError, RecursionError) as error:
        cause = format_exception(error)
    raise InputError(f"{path}: not valid JSON ({cause}); write it with a JSON library")


def _parse_lines(lines: Iterable[str], path: Path) -> Iterator[Any]:
    import msgspec

    for line_number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = msgspec.json.decode(line)
        except msgspec.DecodeError, RecursionError:  # the slower json module also reads NaN
            record = _parse_document(line.rstrip(), path, line_number)
        if isinstance(record, dict):
            yield {
                key: _pack_floats(value) if type(value) is list else value for key, value in record.items()
            }
        else:
            yield _pack_floats(record)


def _pack_floats(value: Any) -> Any:
    """Return a list of floats as an array, which takes a quarter of the memory."""
    if isinstance(value, list) and value and isinstance(value[0], float):
        try:
            return np.fromiter(value, np.float64, len(value))
        except ValueError, TypeError, OverflowError:
            pass
    return value


def _are_columns(lists: dict[str, list[Any]], key_count: int) -> bool:
    """Return whether the keys of an object are headings, and not item names, which can be any word."""

    def is_column(key: str, values: list[Any]) -> bool:
        heading, first_value = normalize_heading(key), values[0]
        if isinstance(first_value, list):
            return len(values) > 1 and (key_count <= 8 or heading in _COLUMN_HEADINGS)
        return heading in ITEM_HEADINGS and all(isinstance(value, str | int) for value in values)

    has_dimensions = lists and all(_DIMENSION_HEADING.fullmatch(normalize_heading(key)) for key in lists)
    return bool(has_dimensions) or any(is_column(key, values) for key, values in lists.items())


def _convert_nested_objects(value: dict[str, dict[str, Any]], source: str) -> Table:
    inner_keys = list(next(iter(value.values())))
    has_inner_headings = any(normalize_heading(key) in _COLUMN_HEADINGS for key in inner_keys)
    has_outer_headings = any(normalize_heading(key) in _COLUMN_HEADINGS for key in value)
    if has_inner_headings and not has_outer_headings:  # a record under each name
        return _convert_records(list(value.values()), source, list(value))
    if (
        all(list(entry) == inner_keys for entry in value.values()) and has_outer_headings
    ):  # DataFrame.to_json()
        records = [{title: column[key] for title, column in value.items()} for key in inner_keys]
        return _convert_records(records, source, inner_keys)
    triples = [
        (query, item, score) for query, scores in value.items() for item, score in scores.items()
    ]  # ranx
    return Table(
        source, ["query", "item", "score"], [make_object_column(part) for part in zip(*triples, strict=True)]
    )


def _convert_records(records: list[Any], source: str, index: Any = None) -> Table:
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{source}: mixes objects with other values; expected an object per item")
    records = [
        _flatten_record(record) if dict in map(type, record.values()) else record for record in records
    ]
    header = list({key: None for record in records for key in record})
    if len(header) * len(records) > 16 * sum(map(len, records)):
        raise InputError(f"{source}: the objects have different keys; expected the same keys for every item")
    columns = [_convert_values([record.get(key) for record in records]) for key in header]
    if isinstance(index, list) and len(index) == len(records):
        is_numeric = all(
            isinstance(key, str) and key.isdecimal() and key == str(int(key[:18])) for key in index
        )
        header, columns = (
            ["", *header],
            [_convert_values(list(map(int, index)) if is_numeric else index), *columns],
        )
    return Table(source, header, columns)


def _flatten_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` with one level of nesting replaced by keys such as `metadata.label`."""
    result: dict[str, Any] = {}
    for key, value in record.items():
        result |= (
            {f"{key}.{name}": inner for name, inner in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )
    return result


def _convert_values(values: list[Any]) -> np.ndarray:
    return np.array(values) if {*map(type, values)} == {float} else make_object_column(values)
