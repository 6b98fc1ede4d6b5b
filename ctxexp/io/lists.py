"""Reading of ranked lists: a row of ids or names per query, a list in one cell, or a row per pair."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.io.archives import Archive
from ctxexp.io.delimited import TextTable
from ctxexp.io.dialect import TableOptions, is_number, is_range
from ctxexp.io.formats import open_input
from ctxexp.io.headings import find_heading, normalize_heading
from ctxexp.io.matching import find_row_numbering, map_keys_to_ids
from ctxexp.io.names import as_names
from ctxexp.io.roles import LoadedArray, extract_members
from ctxexp.io.table import Table
from ctxexp.validation import check_available_memory, is_sparse, normalize_label
from ctxexp.validation.conversion import Names, convert_to_array
from ctxexp.validation.lists import PADDING

Entries = Literal["auto", "ids", "names"]

_QUOTED_NAME = re.compile(r"'([^']*)'|\"([^\"]*)\"")


class EdgeColumns(NamedTuple):
    """The columns of a table that has a row per query and neighbor, such as a TREC run."""

    query: int
    item: int
    rank: int | None
    score: int | None


def read_lists(
    path: str | Path,
    names: Names = None,
    entries: Entries = "auto",
    options: TableOptions | None = None,
    keep_row_order: bool = False,
) -> LoadedArray:
    """Read ranked lists as ids. Lists of names that identify their queries need no `names`, and return them.

    Rows that identify their queries are sorted by query. With `keep_row_order`, they must be already.
    """
    options = options or TableOptions()
    with open_input(path, options) as content:
        if isinstance(content, Archive):
            return _convert_member(extract_members(content, "lists"), names, entries, str(path))
        if edge_columns := find_edge_columns(content):
            return extract_edges(content, edge_columns, None if entries == "ids" else names)
        if (column := _find_list_column(content)) is not None:
            loaded, query_ids = _extract_nested_lists(content, column, names, entries)
        elif content.header is None and options.header is None and _has_rank_headings(content, names):
            return read_lists(path, names, entries, replace(options, header=True), keep_row_order)
        else:
            loaded, query_ids = _extract_rows(_sort_rank_columns(content), names, entries)
    query_ids = _infer_query_ids(loaded.values) if query_ids is None else query_ids
    if query_ids is None or (query_ids[1:] > query_ids[:-1]).all():
        return loaded
    if keep_row_order:
        raise InputError(
            f"{path}: the lists are not in the order of their queries; sort them and their scores"
        )
    order = query_ids.argsort()
    labels, scores = (None if values is None else values[order] for values in (loaded.labels, loaded.scores))
    return replace(loaded, values=loaded.values[order], labels=labels, scores=scores)


def read_scores(path: str | Path, options: TableOptions) -> Any:
    """Read the scores of ranked lists from a file of their own, with a row per list."""
    with open_input(path, options) as content:
        if isinstance(content, Archive):
            return extract_members(content, "distances").values
        if content.width == 1 and content.is_nested(0):
            return content.read_vectors(0)
        return content.read_numbers(range(content.is_index(0), content.width))


def find_edge_columns(table: Table) -> EdgeColumns | None:
    """Return the roles of the columns if `table` has a row per pair."""
    if not table.header:
        is_trec = table.width == 6 and len({*table.get_sample(1)}) == 1 and table.is_numeric(4)
        return (
            EdgeColumns(0, 2, 3, 4)
            if is_trec and (table.head[0][1].upper() == "Q0" or not table.is_numeric(5))
            else None
        )
    query, item, rank, score = (table.find_role(role) for role in ("query", "item", "rank", "score"))
    if query is None or item is None or (rank is None and score is None) or table.is_nested(item):
        return None
    return EdgeColumns(query, item, rank, score)


def extract_edges(table: Table, columns: EdgeColumns, names: Names) -> LoadedArray:
    """Return a padded list per query, ordered by score, then by rank, then as in the file."""
    queries, items = _read_keys(table, columns.query), _read_keys(table, columns.item)
    query_keys = list(dict.fromkeys(queries))
    ids, names = _resolve_keys(query_keys, items, names, table.source)
    rows, neighbor_ids = (np.fromiter(map(ids.__getitem__, keys), np.int32) for keys in (queries, items))
    ranks, scores = (None if column is None else table.read_numbers([column])[:, 0] for column in columns[2:])
    is_distance = (
        columns.score is not None and normalize_heading(table.get_title(columns.score)) == "distance"
    )
    sort_keys = [ranks, None if scores is None else scores * (1 if is_distance else -1), rows]
    is_trec = not table.header
    if not is_trec and ranks is not None:  # a score beside an explicit rank may run either way
        sort_keys[1] = None
    order = np.lexsort([key for key in sort_keys if key is not None])
    lengths = np.bincount(rows, minlength=len(query_keys))
    check_available_memory((len(lengths), int(lengths.max())), table.source, 12)
    is_listed = np.arange(lengths.max()) < lengths[:, None]
    lists, list_scores = np.full(is_listed.shape, PADDING, np.int32), np.zeros(is_listed.shape)
    lists[is_listed] = neighbor_ids[order]
    if scores is None:
        return LoadedArray(lists, names)
    list_scores[is_listed] = scores[order]
    similarities = None if sort_keys[1] is None else not is_distance
    return LoadedArray(lists, names, scores=list_scores, similarities=similarities)


def _read_keys(table: Table, column: int) -> list[str]:
    """Return the names or ids in `column`. A spreadsheet may have written the id 1 as 1.0."""
    keys = table.read_text(column)
    if not table.is_numeric(column):
        return keys
    normalized_keys = {key: normalize_label(key) for key in dict.fromkeys(keys)}
    return list(map(normalized_keys.__getitem__, keys))


def _resolve_keys(
    query_keys: list[str], item_keys: Iterable[str], names: Names, source: str
) -> tuple[dict[str, int], Names]:
    """Return the id of every key, and the item names. Each item must be one of `query_keys`, exactly once."""
    as_names(query_keys, source, None)
    keys = list(dict.fromkeys([*query_keys, *item_keys]))
    numbering = find_row_numbering(query_keys, len(query_keys))
    ids = map_keys_to_ids(names, keys) if names else {}
    if numbering and not ids.keys() >= {*query_keys}:
        ids, names = map_keys_to_ids(numbering, keys), names or (None if numbering[0] == "0" else numbering)
    elif not names:
        ids, names = map_keys_to_ids(query_keys, keys), query_keys
    ids.setdefault(str(PADDING), PADDING)
    unknown_keys = [repr(key[:80]) for key in keys if key not in ids]
    listed_ids = {ids[key] for key in query_keys if key in ids}
    if missing := unknown_keys or [
        repr(name) for item, name in enumerate(names or ()) if item not in listed_ids
    ]:
        raise InputError(
            f"{source}: {format_truncated_list(missing, 3)}: not both an item and a query; re-ranking "
            "needs a list for every item, so search with all items as queries, or use embeddings"
        )
    return ids, names


def _find_list_column(table: Table) -> int | None:
    """Return the column that has a whole list in each cell, if there is one."""
    if table.width > 8:
        return None

    def is_list_column(column: int) -> bool:
        cells = table.get_sample(column)
        is_spaced = (
            table.width <= 2 and column == table.width - 1 and all(len(cell.split()) > 2 for cell in cells)
        )
        is_spaced = is_spaced and (
            table.width == 1 or not any(len(cell.split()) > 1 for cell in table.get_sample(0))
        )
        return (
            table.is_nested(column)
            or is_spaced
            or all(cell.startswith("[") and cell.endswith("]") for cell in cells)
        )

    columns = list(filter(is_list_column, range(table.width)))
    titles = [table.get_title(column) for column in columns]
    if (index := find_heading(titles, "lists")) is not None:
        return columns[index]
    candidates = [
        column for column in columns if find_heading([table.get_title(column)], "distances") is None
    ]
    if len(candidates) > 1:
        raise InputError(
            f"{table.source}: columns {table.format_titles(columns)} all contain lists; title one 'neighbors'"
        )
    return next(iter(candidates), None)


def _extract_nested_lists(
    table: Table, column: int, names: Names, entries: Entries
) -> tuple[LoadedArray, np.ndarray | None]:
    """Return the lists in the cells of `column`, and the id of each row's query if a column has it."""
    rows = [_split_list(cell) for cell in table.columns[column]]
    titles = ["" if other == column else table.get_title(other) for other in range(table.width)]
    query, name, label, score = (
        find_heading(titles, role) for role in ("query", "name", "label", "distances")
    )
    key = name if query is None else query
    if key is None and table.width == 2 and label is None and score is None:
        key = 1 - column
    query_keys = None if key is None else _read_keys(table, key)
    item_keys = [item for item in dict.fromkeys(item for row in rows for item in row) if item != str(PADDING)]
    are_ids = all(map(is_number, item_keys)) and not {*item_keys} <= {*(query_keys or names or ())}
    if entries == "ids" or (entries == "auto" and are_ids):
        if key is not None and query_keys and not find_row_numbering(query_keys, len(rows)):
            if table.is_numeric(key):
                table.read_numbers([key])  # reports a stray word among the ids
            names, query_keys = query_keys, None
        row_keys = query_keys or list(map(str, range(len(rows))))
        ids = _resolve_keys(row_keys, item_keys, None, table.source)[0]
    else:
        row_keys = query_keys or list(
            names or _get_first_entries(["".join(row[:1]) for row in rows], table.source)
        )
        ids, names = _resolve_keys(
            as_names(row_keys, table.source, len(rows)), item_keys, names, table.source
        )
    loaded = LoadedArray(
        _pad_rows([[ids[item] for item in row] for row in rows], PADDING, table.source),
        names,
        None if label is None else np.array(table.read_text(label)),
        scores=None if score is None else _read_padded_scores(table, score, rows),
    )
    return loaded, np.array([ids[key] for key in query_keys]) if query_keys else None


def _split_list(cell: Any) -> list[str]:
    if not isinstance(cell, str):
        values = cell if isinstance(cell, list | tuple | np.ndarray) else [cell] * (cell is not None)
        values = values.tolist() if isinstance(values, np.ndarray) else values
        return [str(value) if type(value) in (str, int) else normalize_label(value) for value in values]
    if quoted_names := _QUOTED_NAME.findall(cell):
        return ["".join(groups) for groups in quoted_names]
    return [
        normalize_label(entry) for entry in re.findall(r"[^\s,;|\[\]{}()]+", re.sub(r"[\w.]+\(", "", cell))
    ]


def _read_padded_scores(table: Table, column: int, rows: list[list[str]]) -> np.ndarray:
    scores = [table.parse_sequence(cell, row, column) for row, cell in enumerate(table.columns[column])]
    for row, (row_scores, row_items) in enumerate(zip(scores, rows, strict=True)):
        if len(row_scores) != len(row_items):
            cause = f"{len(row_scores):,} scores for {len(row_items):,} neighbors"
            raise table.make_cell_error(row, column, cause, "expected a score per neighbor")
    return _pad_rows(scores, 0.0, table.source)


def _pad_rows(rows: Sequence[Any], padding: float, source: str) -> np.ndarray:
    shape = len(rows), max(map(len, rows))
    check_available_memory(shape, source, 8)
    padded = np.full(shape, padding)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded


def _convert_member(loaded: LoadedArray, names: Names, entries: Entries, source: str) -> LoadedArray:
    if is_sparse(loaded.values):
        return loaded
    values = convert_to_array(loaded.values, source)
    if (values.dtype.kind not in "SUTO" and entries != "names") or values.ndim != 2 or not values.size:
        return replace(loaded, values=values)
    rows = [_split_list(row) for row in values.tolist()]
    names = names or (None if loaded.names is None else as_names(loaded.names, source, None))
    names = names or _get_first_entries([row[0] for row in rows], source)
    return replace(loaded, values=_map_names_to_ids(np.array(rows, object), names, source), names=names)


def _extract_rows(table: Table, names: Names, entries: Entries) -> tuple[LoadedArray, np.ndarray | None]:
    """Return the lists of a table with a column per rank, and each row's query if a column has it."""
    from ctxexp.io.ids import read_ids  # imports Numba

    has_key = _has_key_column(table)
    columns = range(has_key, table.width)
    dialect = table.dialect if isinstance(table, TextTable) else None
    is_plain = (
        dialect
        and not table.header
        and dialect.delimiter in " \t"
        and not dialect.skipped_line_count
        and not has_key
    )
    if entries == "names" or (entries == "auto" and _contains_names(table, columns, names)):
        key = 0 if has_key and not (table.is_index(0) and table.is_numeric(0)) else columns[0]
        names = names or _get_first_entries(table.read_text(key), table.source)
        if not is_plain or (ids := read_ids(table.source, table.width, names=names)) is None:
            cells = np.array([table.read_text(column) for column in columns], object).T
            ids = _map_names_to_ids(cells, names, table.source)
        query_ids = (
            _map_names_to_ids(np.array(table.read_text(0), object), names, table.source)
            if key < has_key
            else ids[:0]
        )
        is_permutation = np.array_equal(np.sort(query_ids), np.arange(len(ids)))
        return LoadedArray(ids, names), query_ids if is_permutation else None
    if not is_plain or (ids := read_ids(table.source, table.width)) is None:
        ids = table.read_numbers(columns)
    if has_key and not table.is_numeric(0):  # each row is named, and its entries are row numbers
        return LoadedArray(ids, table.read_text(0)), None
    if (
        has_key
        and not is_range(table.get_sample(0))
        and find_row_numbering(keys := table.read_text(0), len(ids))
    ):
        return LoadedArray(ids), np.array(keys, int)
    # Below pandas' header 0, 1, 2, … there is one row more than there are ids.
    has_header = table.has_ambiguous_header and ids[0, 0] == 0 and ids.max() < len(ids) - 1
    return LoadedArray(ids[1:] if has_header else ids), None


def _sort_rank_columns(table: Table) -> Table:
    """Return `table` with columns such as rank1, rank2, … in that order, after the column of the query."""
    matches = [re.fullmatch(r"(\D*)(\d{1,9})", title) for title in table.header or ()]
    ranks = {column: int(match[2]) for column, match in enumerate(matches) if match}
    if len(ranks) < 2 or len({match[1] for match in matches if match}) > 1:
        return table
    other_columns = [column for column in range(table.width) if column not in ranks]
    titled = (table.find_role("query"), table.find_role("name"), 0)
    key = next((column for column in titled if column in other_columns), None)
    columns = [*([] if key is None else [key]), *sorted(ranks, key=ranks.__getitem__)]
    if columns == list(range(table.width)):
        return table
    return table.select_columns(columns)


def _has_rank_headings(table: Table, names: Names) -> bool:
    """Return whether the first row is words, such as rank1 and rank2, that name no item."""
    first_row = set(table.head[0])
    if table.is_numeric(table.width - 1) or any(not first_row.isdisjoint(cells) for cells in table.head[1:]):
        return False
    return first_row.isdisjoint(names or table.read_text(0)[1:])


def _has_key_column(table: Table) -> bool:
    """Return whether the first column only identifies the query, as an index, a name, or a repeated entry."""
    if table.width < 2:
        return False
    is_index = table.is_index(0) and table.is_numeric(0) and not table.is_numeric(1)
    is_name = not table.is_numeric(0) and table.is_numeric(1) and table.is_numeric(table.width - 1)
    return is_index or is_name or all(cells[0] in cells[1:] for cells in table.head)


def _contains_names(table: Table, columns: range, names: Names) -> bool:
    if not table.is_numeric(columns[0]):
        return True
    if names is None:
        return False
    # Names may be numbers.
    first_entries = table.get_sample(columns[0])
    cells = {cell for row in table.head for cell in row[columns[0] :]} - {str(PADDING)}
    return (
        cells <= set(names)
        and not is_range(first_entries, [0])
        and (
            first_entries == list(names[: len(first_entries)])
            or not cells <= set(map(str, range(len(names))))
        )
    )


def _get_first_entries(first_entries: list[str], source: str) -> list[str]:
    if len(set(first_entries)) < len(first_entries):
        raise InputError(
            f"{source}: the lists do not each start with their query; set "
            f"{format_parameter('dataset.names')} to a file with the item names, in the order of the lists"
        )
    return as_names(first_entries, source, None)


def _map_names_to_ids(cells: np.ndarray, names: Sequence[str], source: str) -> np.ndarray:
    keys = list(dict.fromkeys(cells.flat))
    ids = {"": PADDING, str(PADDING): PADDING} | map_keys_to_ids(names, keys)
    if unknown_keys := [key for key in keys if key not in ids]:
        raise InputError(
            f"{source}: {unknown_keys[0][:80]!r} is listed but is not among the item names; "
            f"expected a list for every item, under its name in {format_parameter('dataset.names')}"
        )
    return np.fromiter(map(ids.__getitem__, cells.flat), np.int32, cells.size).reshape(cells.shape)


def _infer_query_ids(lists: np.ndarray) -> np.ndarray | None:
    """Return the first entries if they are the queries, in another order than the rows.

    First entries that only swap in pairs are not queries, but duplicates or mutual nearest neighbors.
    """
    first_ids, row_ids = lists[:, :1].ravel(), np.arange(len(lists))
    if (
        not np.array_equal(np.sort(first_ids), row_ids)
        or not len(lists)
        or (first_ids == row_ids).mean() > 0.5
    ):
        return None
    order = first_ids.argsort()
    return None if (order == first_ids).all() and not (order == row_ids[::-1]).all() else first_ids
