"""Reading of relevance judgements: the grades of Revisited Oxford and Paris, and numeric qrels."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_exception, format_parameter, format_truncated_list
from ctxexp.io.archives import Archive
from ctxexp.io.dialect import TableOptions
from ctxexp.io.formats import is_delimited_text, open_input, split_member
from ctxexp.io.headings import HEADINGS, find_heading, normalize_heading
from ctxexp.io.json_files import SUFFIXES as JSON_SUFFIXES
from ctxexp.io.json_files import convert_json, parse_json
from ctxexp.io.matching import map_keys_to_ids
from ctxexp.io.roles import extract_members
from ctxexp.io.table import Table
from ctxexp.validation import normalize_label
from ctxexp.validation.conversion import Names, convert_to_matrix

GRADES = {"easy": "easy", "good": "easy", "ok": "easy", "hard": "hard", "junk": "junk"}
"""Includes the words of the original Oxford and Paris sets."""
MAX_GAIN = 1e30

type Key = str | int
"""A string is a name. An integer is a row number, or a name that is a number."""
type Judgement = tuple[Key, Key, str | float]
"""A query, a gallery item and its grade."""


@dataclass(frozen=True)
class JudgementFile:
    """The contents of a file, before its keys are matched to the items."""

    source: str
    rows: list[Judgement]
    query_count: int | None = None
    """Set if the queries are identified by their position."""
    gallery_names: list[str] | None = None
    """`imlist`, which integer items index."""
    query_names: list[str] | None = None
    """`qimlist`, which the positions of the queries index."""
    boxes: list[Any] = field(default_factory=list)
    """The `bbx` of each query, or None."""


def read_judgements(path: str | Path) -> JudgementFile:
    """Read JSON, a table with a row per query and item, or an array of each query's relevant ids."""
    source, (file, member) = str(path), split_member(path)
    if file.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(f"{path}: pickles can run code and are never loaded; save its contents as JSON")
    if not member and (file.suffix.lower() in JSON_SUFFIXES or _is_unnamed_json(file)):
        return _convert_json(parse_json(file), source)
    with open_input(path, TableOptions()) as content:
        return _convert_archive(content) if isinstance(content, Archive) else _convert_table(content)


def resolve_judgements(
    file: JudgementFile, gallery_names: Names, gallery_size: int, query_names: Names, query_count: int
) -> list[dict[str, np.ndarray]]:
    """Return each query's `easy`, `hard` and `junk` gallery ids.

    Items with a numeric grade above 0 are `easy`, and `gains` has their grades in the same order.
    """
    source, rows = file.source, [row for row in file.rows if isinstance(row[2], str) or row[2] > 0]
    if file.query_count not in (None, query_count):
        raise InputError(
            f"{source}: {file.query_count:,} entries for {query_count:,} queries; expected one per query"
        )
    if not rows:
        raise InputError(f"{source}: grades no item as relevant; list each query's relevant items")
    query_keys, item_keys = [row[0] for row in rows], [row[1] for row in rows]
    # Items without names can only be in the order of the file's lists.
    if file.query_names and query_names:
        query_keys = [file.query_names[key] if isinstance(key, int) else key for key in query_keys]
    if file.gallery_names and gallery_names:
        item_keys = [_get_listed_name(file, key) for key in item_keys]
    is_positional = file.query_count is not None and not (file.query_names and query_names)
    default_query_names = None if query_names else [f"q{query}" for query in range(query_count)]
    query_ids = _resolve_keys(
        query_keys,
        None if is_positional else query_names or default_query_names,
        query_count,
        "queries",
        source,
    )
    item_ids = _resolve_keys(item_keys, gallery_names, gallery_size, "gallery", source)
    grades: list[dict[int, str | float]] = [{} for _ in range(query_count)]
    for query, item, (query_key, item_key, grade) in zip(query_ids, item_ids, rows, strict=True):
        if grades[query].setdefault(item, grade) != grade:
            raise InputError(f"{source}: item {item_key} has two grades for query {query_key}; keep one")
    has_gains = not all(isinstance(row[2], str) for row in file.rows)
    return [_group_by_grade(query_grades, has_gains) for query_grades in grades]


def _is_unnamed_json(file: Path) -> bool:
    return file.suffix.lower() == ".txt" and not is_delimited_text(file)


def _get_listed_name(file: JudgementFile, key: Key) -> Key:
    names = file.gallery_names or []
    if isinstance(key, int) and not 0 <= key < len(names):
        raise InputError(
            f"{file.source}: id {key} is outside imlist; expected ids from 0 to {len(names) - 1}"
        )
    return names[key] if isinstance(key, int) else key


def _group_by_grade(grades: dict[int, str | float], has_gains: bool) -> dict[str, np.ndarray]:
    grade_names = {
        item: grade if isinstance(grade, str) else "easy" for item, grade in sorted(grades.items())
    }
    groups = {
        word: np.array([item for item in grade_names if grade_names[item] == word], np.int32)
        for word in ("easy", "hard", "junk")
    }
    if has_gains:
        gains = [grades[item] for item in groups["easy"].tolist()]
        groups["gains"] = np.array([1 if gain == "easy" else gain for gain in gains], np.float32)
    return groups


def _resolve_keys(keys: list[Key], names: Names, item_count: int, set_name: str, source: str) -> list[int]:
    """Return the id of each key. All strings are read alike, as names or as rows, and so are all integers."""
    ids: dict[Key, int] = {}
    for key_type in (str, int):
        typed_keys = list(dict.fromkeys(key for key in keys if isinstance(key, key_type)))
        matched = map_keys_to_ids(names, list(map(str, typed_keys))) if names else {}
        if key_type is int and names:  # 7 is not a short form of the name 7.jpg
            matched = {key: item for key, item in matched.items() if names[item] == key}
        by_name = {key: matched[str(key)] for key in typed_keys if str(key) in matched}
        by_row = {
            key: int(key)
            for key in typed_keys
            if str(key).isdecimal() and len(str(key)) < 19 and int(key) < item_count
        }
        if key_type is int and len(by_name) == len(by_row) == len(typed_keys) and by_name != by_row:
            raise InputError(
                f"{source}: the integer ids are ambiguous, since they may be row numbers or the numeric "
                f'names of the {set_name}; write the names as strings, such as "{typed_keys[0]}"'
            )
        prefers_rows = not by_name if key_type is str else len(by_name) < len(typed_keys)
        ids |= by_row if prefers_rows else by_name
    if unknown_keys := [repr(key)[:80] for key in dict.fromkeys(keys) if key not in ids]:
        names_key = format_parameter("dataset.names" if set_name == "gallery" else "dataset.query_names")
        raise InputError(
            f"{source}: {format_truncated_list(unknown_keys)} not found among the {set_name}; "
            f"use the item names ({names_key}), or row numbers from 0 to {item_count - 1}"
        )
    return [ids[key] for key in keys]


def _convert_key(key: Any) -> Key:
    if isinstance(key, float) and key.is_integer():
        return int(key)
    if isinstance(key, bool) or not isinstance(key, str | int):
        raise TypeError(f"{key!r} is not a name or an id")
    return key.strip() if isinstance(key, str) else key


def _parse_grade(cell: Any, source: str) -> str | float:
    if grade := GRADES.get(normalize_heading(text := normalize_label(cell))):
        return grade
    try:
        if abs(gain := float(text.replace(",", ".").replace("−", "-"))) <= MAX_GAIN:
            return gain
    except ValueError:
        pass
    raise InputError(f"{source}: unknown grade {text[:40]!r}; expected easy, hard, junk or a number")


def _convert_json(value: Any, source: str) -> JudgementFile:
    document = value if isinstance(value, dict) and "gnd" in value else {"gnd": value}
    entries = document["gnd"]
    first_entry = entries[0] if isinstance(entries, list) and entries else None
    has_query = isinstance(first_entry, dict) and find_heading(list(first_entry), "query") is not None
    if (
        has_query
        and not _has_grade_keys(entries[0])
        and isinstance(table := convert_json(entries, source), Table)
    ):
        return _convert_table(table)
    try:
        is_list = isinstance(entries, list)
        rows = [
            (query, _convert_key(item), grade)
            for query, entry in (enumerate(entries) if is_list else entries.items())
            for item, grade in _list_graded_items(entry, source)
        ]
        gallery_names, query_names = (
            [normalize_label(name) for name in document[key]] if document.get(key) else None
            for key in ("imlist", "qimlist")
        )
        if not is_list:
            return JudgementFile(source, rows, None, gallery_names)
        if query_names and len(query_names) != len(entries):
            raise ValueError(f"{len(entries):,} entries for {len(query_names):,} names in qimlist")
        boxes = [entry.get("bbx") if isinstance(entry, dict) else None for entry in entries]
        return JudgementFile(source, rows, len(entries), gallery_names, query_names, boxes)
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{source}: not readable as judgements ({format_exception(error)}); expected an entry per query, "
            'such as {"easy": [3, 7], "hard": [], "junk": [9]} or {"doc3": 2, "doc7": 1}'
        ) from error


def _has_grade_keys(entry: dict[str, Any]) -> bool:
    return any(normalize_heading(key) in GRADES for key in entry)


def _list_graded_items(entry: Any, source: str) -> Iterator[tuple[Any, str | float]]:
    """Yield the pairs of a list of relevant items, of lists by grade, or of grades by item."""
    if isinstance(entry, list):
        yield from ((item, 1.0) for item in entry)
    elif not _has_grade_keys(entry):
        yield from ((item, _parse_grade(grade, source)) for item, grade in entry.items() if item != "bbx")
    else:
        for word, items in entry.items():
            if (grade := GRADES.get(normalize_heading(word))) and items is not None:
                yield from ((item, grade) for item in (items if isinstance(items, list) else [items]))
            elif isinstance(items, list) and normalize_heading(word) != "bbx":
                raise InputError(f"{source}: unknown grade {word[:40]!r}; expected easy, hard or junk")


def _convert_archive(archive: Archive) -> JudgementFile:
    expected = "a row of relevant gallery ids per query"
    ids = convert_to_matrix(extract_members(archive, "lists").values, archive.source, expected)
    if ids.dtype.kind == "f" and not (np.isfinite(ids) & (ids == np.rint(ids))).all():
        raise InputError(f"{archive.source}: values that are not integers; expected {expected}")
    rows: list[Judgement] = [
        (query, int(item), 1.0) for query, items in enumerate(ids.tolist()) for item in items if item != -1
    ]
    return JudgementFile(archive.source, rows, len(ids))


def _convert_table(table: Table) -> JudgementFile:
    columns = [column for column in range(table.width) if not table.is_index(column)]
    query = next(
        (column for column in columns if "query" in normalize_heading(table.get_title(column))), None
    )
    query = table.find_role("query") if query is None else query
    word_columns = [column for column in columns if normalize_heading(table.head[-1][column]) in GRADES]
    grade = word_columns[-1] if word_columns else table.find_role("grade")
    if not table.header and len(columns) == 4 and len({*table.get_sample(1)}) == 1:
        columns.remove(1)  # the iteration of TREC qrels
    if grade is None and len(columns) == 3:
        grade = columns[-1] if table.find_role("label") is None else table.find_role("label")
    titled = [
        table.find_role("item"),
        *(column for column in columns if normalize_heading(table.get_title(column)) in HEADINGS["name"]),
    ]
    key_columns = [
        column
        for column in dict.fromkeys([query, *titled, *columns])
        if column is not None and column != grade
    ]
    if (
        len(key_columns) < 2
        or (grade is None and len(columns) != 2)
        or (len(key_columns) > 2 and not table.header)
    ):
        raise InputError(
            f"{table.source}: not a table of judgements; expected the columns query, item and grade"
        )
    query_keys, item_keys = map(
        table.read_text, key_columns[:2] if query is not None else sorted(key_columns[:2])
    )
    cells = ["1"] * len(query_keys) if grade is None else table.read_text(grade)
    grades = {cell: _parse_grade(cell, table.source) for cell in dict.fromkeys(cells)}
    return JudgementFile(
        table.source, list(zip(query_keys, item_keys, map(grades.__getitem__, cells), strict=True))
    )
