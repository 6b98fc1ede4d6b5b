"""Reading of vectors and square matrices. The results are validated by `ctxexp.validation`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctxexp.errors import InputError, format_parameter
from ctxexp.io.archives import Archive
from ctxexp.io.dialect import TableOptions, is_range
from ctxexp.io.formats import open_input, split_member
from ctxexp.io.lists import extract_edges, find_edge_columns
from ctxexp.io.matching import match_names
from ctxexp.io.roles import LoadedArray, extract_members, extract_vectors, find_main_member
from ctxexp.io.table import Table
from ctxexp.validation import check_matrix_size
from ctxexp.validation.conversion import convert_to_matrix

ANN_BENCHMARK_KEYS = {"train", "test", "neighbors"}


def read_vectors(
    path: str | Path, options: TableOptions | None = None, transpose: bool = False
) -> LoadedArray:
    """Read a vector per row, or with `transpose` per column, and any names, labels and cameras."""
    options = options or TableOptions()
    with open_input(path, options) as content:
        if isinstance(content, Archive):
            loaded = extract_members(content, "vectors")
            return (
                replace(loaded, values=convert_to_matrix(loaded.values, str(path), "a matrix").T)
                if transpose
                else loaded
            )
        if not content.has_ambiguous_header:
            return _extract_transposed(content, options) if transpose else extract_vectors(content, options)
        if content.width >= 8:  # no real vector counts 0, 1, 2, … this far
            return read_vectors(path, replace(options, header=True), transpose)
    raise InputError(
        f"{path}: the first row counts upward, so it may be a header or an item; "
        f"set {format_parameter('dataset.header', True)} or {format_parameter('dataset.header', False)}"
    )


def _extract_transposed(table: Table, options: TableOptions) -> LoadedArray:
    """Return a vector per column, named by the header."""
    is_nested = table.width == 1 and table.is_nested(0)
    loaded = extract_vectors(
        table, replace(options, columns=options.columns or ("1" if is_nested else "all"))
    )
    has_names = len(loaded.headings) == loaded.values.shape[1] and not is_range(loaded.headings)
    return LoadedArray(
        loaded.values.T, loaded.headings if has_names else None, origins={"data": loaded.origins["data"]}
    )


def is_ann_benchmark(path: str | Path) -> bool:
    """Return whether `path` is a whole HDF5 file in the layout of ann-benchmarks."""
    file, member = split_member(path)
    if member or file.suffix.lower() not in (".h5", ".hdf5"):
        return False
    with open_input(file, TableOptions()) as content:
        return isinstance(content, Archive) and content.members.keys() >= ANN_BENCHMARK_KEYS


def read_matrix(path: str | Path, options: TableOptions | None = None) -> LoadedArray:
    """Read a dense or sparse matrix of all pairs, or the scores of each item's neighbors with their ids."""
    with open_input(path, options or TableOptions()) as content:
        if isinstance(content, Archive):
            key = find_main_member(content, "distances")
            if key is not None and content.members[key].item_size:  # dense, and not yet loaded
                check_matrix_size(min(content.members[key].squeezed_shape, default=0), str(path))
            return extract_members(content, "distances")
        if (edge_columns := find_edge_columns(content)) and edge_columns.score is not None:
            return extract_edges(content, edge_columns, None)
        return _extract_matrix(content)


def _extract_matrix(table: Table) -> LoadedArray:
    """Return the numbers of `table`, with the names in its first column or its header."""
    edge_columns = {0, 1, table.width - 2, table.width - 1} & {*range(table.width)}
    text_columns = {column for column in edge_columns if not table.is_numeric(column)}
    nested_columns = [column for column in text_columns if table.is_nested(column)]
    label = table.find_role("label") if table.find_role("label") in text_columns else None
    name = 0 if table.is_index(0) else table.find_role("name")
    name = min(text_columns - {label, *nested_columns}, default=None) if name is None else name
    columns = [column for column in range(table.width) if column != name and column not in text_columns]
    if len(nested_columns) == 1:
        values, columns = table.read_vectors(nested_columns[0]), []
    elif columns:
        check_matrix_size(len(columns) - 1, table.source)  # one column may yet number the rows
        values = _remove_numbering(table, table.read_numbers(columns))
    else:
        raise InputError(
            f"{table.source}: has no columns of numbers; read lists of names with dataset=rankings"
        )

    column_names = [table.header[column] for column in columns] if table.header else []
    labels = None if label is None else table.read_text(label)
    if name is None or is_range(row_names := table.read_text(name), [0]):
        has_names = not is_range(column_names, [0]) and len({*column_names}) == len(column_names) == len(
            values
        )
        return LoadedArray(values, column_names if has_names else None, labels)
    if column_names != row_names and sorted(column_names) == sorted(row_names):
        values = values[:, [indices[0] for indices in match_names(row_names, column_names)]]
    return LoadedArray(values, row_names, labels)


def _remove_numbering(table: Table, values: np.ndarray) -> np.ndarray:
    """Drop a header or a column that only numbers the items, and fold a flattened matrix."""
    row_count, column_count = values.shape
    if table.has_ambiguous_header and row_count == column_count + 1:
        return values[1:]
    if row_count == column_count - 1 > 1 and is_range(table.get_sample(0)):
        return values[:, 1:]
    side = math.isqrt(values.size)
    # The length of condensed distances may be a square too, but only a full matrix has a constant diagonal.
    if 1 in values.shape and side * side == values.size and len(np.unique(values.flat[:: side + 1])) == 1:
        return values.reshape(side, side)
    return values
