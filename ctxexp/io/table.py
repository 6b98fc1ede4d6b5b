"""The table that every row-oriented format is parsed into, and the conversion of its cells."""

import re
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.io.dialect import Row, is_number, is_vector
from ctxexp.io.headings import Role, find_heading, normalize_heading
from ctxexp.utils.parallel import run_parallel
from ctxexp.validation.labels import normalize_label

type RowOrder = Literal["explicit", "sorted", "arbitrary"]
"""Whether the user ordered the rows, they may be sorted by name as strings, or a library reordered them."""

SAMPLE_ROW_COUNT = 12
TILE_ROW_COUNT, TILE_COLUMN_COUNT = 2000, 128
_WRAPPERS = re.compile(r",\s*(?:dtype|device|grad_fn|requires_grad)=.*|[a-zA-Z][\w.]*\(", re.DOTALL)
_PUNCTUATION = str.maketrans("[]{}(),;|'\"−", " " * 11 + "-")


class Table:
    """Columns of equal length, numbered from 0 here and from 1 for users.

    A column is a 1-D array of numbers, a 2-D array with a vector per row, or an array of Python objects.
    """

    has_ambiguous_header = False

    def __init__(
        self, source: str, header: Row | None, columns: list[np.ndarray], row_order: RowOrder = "explicit"
    ) -> None:
        if not columns or not len(columns[0]):
            raise InputError(f"{source}: is empty; expected a row per item")
        self.source, self.header, self.columns, self.row_order = source, header, columns, row_order

    @cached_property
    def head(self) -> list[Row]:
        """The first rows as text, with sequences abbreviated."""
        row_count = min(SAMPLE_ROW_COUNT, len(self.columns[0]))
        return [[_format_cell(values[row]) for values in self.columns] for row in range(row_count)]

    @property
    def width(self) -> int:
        return len(self.head[0])

    def select_columns(self, columns: Sequence[int]) -> Self:
        """Return a table of `columns`, in that order."""
        table = copy(self)
        table.columns = [self.columns[column] for column in columns]
        table.head = [[cells[column] for column in columns] for cells in self.head]
        table.header = self.header and [self.header[column] for column in columns]
        return table

    def get_title(self, column: int) -> str:
        """Return the heading of `column`, or else its position from 1."""
        return (self.header and self.header[column]) or str(column + 1)

    def format_titles(self, columns: Sequence[int]) -> str:
        return format_truncated_list([self.get_title(column)[:40] for column in columns], 8)

    def format_location(self, row: int) -> str:
        return f"row {row:,} (counting from 0)"

    def get_sample(self, column: int) -> Row:
        return [cells[column] for cells in self.head]

    def is_numeric(self, column: int) -> bool:
        values = [value for value in self.columns[column][:SAMPLE_ROW_COUNT] if value is not None]
        return 2 * sum(isinstance(value, Real | np.bool) for value in values) >= max(1, len(values))

    def is_nested(self, column: int) -> bool:
        """Return whether each cell of `column` contains a sequence of numbers."""
        cells = [cell for cell in self.get_sample(column) if cell]
        return 2 * sum(map(is_vector, cells)) >= max(1, len(cells))

    def is_index(self, column: int) -> bool:
        """Return whether `column` is an index that pandas or R wrote."""
        if not self.header or self.width == 1 or column > 3 or (column and not self.is_index(column - 1)):
            return False
        return re.fullmatch(r"|index|level0|unnamed\d*", normalize_heading(self.header[column])) is not None

    def find_column(self, requested: str | int, key: str) -> int:
        """Return the column that the config `key` requests, by heading or by position from 1."""
        for normalize in (str, normalize_heading):
            titles = [normalize(title) for title in self.header or ()]
            if normalize(str(requested)) in titles:
                return titles.index(normalize(str(requested)))
        if str(requested).isdecimal() and 1 <= int(requested) <= self.width:
            return int(requested) - 1
        raise InputError(
            f"{self.source}: has no column '{requested}'; "
            f"set {format_parameter(key)} to one of {self.format_titles(range(self.width))}"
        )

    def find_role(self, role: Role, requested: str | int | None = None) -> int | None:
        """Return the requested column, or else the one whose heading names `role`."""
        if requested is not None:
            return self.find_column(requested, f"dataset.{role}_column")
        return find_heading(self.header or (), role)

    def read_text(self, column: int) -> list[str]:
        """Return the cells of `column` as stripped strings, which are empty where a value is missing."""
        cells = self.columns[column].tolist()
        cell_types = set(map(type, cells))
        if cell_types == {int}:
            return list(map(str, cells))
        if cell_types == {str} and all(stripped_cells := list(map(str.strip, cells))):
            return stripped_cells
        if any(_is_sequence(cell) and len(cell) != 1 for cell in cells):
            raise InputError(
                f"{self.source}: column {self.get_title(column)} contains lists; "
                "expected one name, label or camera per item"
            )
        return [_convert_to_text(cell) for cell in cells]

    def read_numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return `columns` as a C-contiguous array [row_count, len(columns)]."""
        arrays = [self._read_number_column(column) for column in columns]
        values = np.empty((len(arrays[0]), len(arrays)), np.result_type(*{array.dtype for array in arrays}))

        def transpose_rows(start: int) -> None:  # in tiles that fit the CPU cache
            rows = slice(start, start + TILE_ROW_COUNT)
            for first in range(0, len(arrays), TILE_COLUMN_COUNT):
                tile = np.array([array[rows] for array in arrays[first : first + TILE_COLUMN_COUNT]])
                values[rows, first : first + TILE_COLUMN_COUNT] = tile.T

        run_parallel(transpose_rows, range(0, len(values), TILE_ROW_COUNT))
        return values

    def read_vectors(self, column: int) -> np.ndarray:
        """Return the sequences in the cells of `column` as an array [row_count, dimension_count]."""
        if (cells := self.columns[column]).ndim > 1:
            return cells
        vectors = None
        for row, cell in enumerate(cells):
            vector = self.parse_sequence(cell, row, column)
            if vectors is None:
                vectors = np.empty((len(cells), len(vector)), np.promote_types(vector.dtype, np.float32))
            if len(vector) != vectors.shape[1] or not len(vector):
                cause = f"{len(vector):,} values where the first row has {vectors.shape[1]:,}"
                raise self.make_cell_error(row, column, cause, "expected vectors of equal length")
            vectors[row] = vector
        return np.asarray(vectors)

    def parse_sequence(self, cell: Any, row: int, column: int) -> np.ndarray:
        """Return the numbers in a list, or in text such as `[1, 2]`, `{1,2}` or `tensor([1., 2.])`."""
        if isinstance(cell, str):
            if cause := _diagnose_sequence(cell := cell.strip()):
                raise self.make_cell_error(
                    row, column, cause, "save each vector in full, as a flat JSON list"
                )
            values = (_WRAPPERS.sub("", cell) if "(" in cell else cell).translate(_PUNCTUATION).split()
        else:
            values = () if cell is None else cell
        try:
            is_float = getattr(values, "dtype", None) in (np.float32, np.float64)
            vector = np.asarray(values, None if is_float else np.float64)
            if vector.ndim and vector.size == max(vector.shape):
                return vector.ravel()
        except ValueError, TypeError, OverflowError:
            pass
        cause = f"{str(cell)[:40]!r}, which is not a list of numbers"
        raise self.make_cell_error(row, column, cause, "save each vector as a flat JSON list")

    def make_cell_error(self, row: int, column: int, cause: str, remedy: str) -> InputError:
        location = f"{self.format_location(row)} has {cause}, in column {self.get_title(column)}"
        return InputError(f"{self.source}: {location}; {remedy}")

    def parse_number(self, cell: Any) -> float:
        """Convert one cell, or raise ValueError or TypeError."""
        return np.nan if cell is None else float(cell)

    def _read_number_column(self, column: int) -> np.ndarray:
        if (cells := self.columns[column]).dtype.kind in "biuf" and cells.ndim == 1:
            return cells
        numbers = np.empty(len(cells))
        for row, cell in enumerate(cells.tolist()):
            try:
                numbers[row] = self.parse_number(cell)
            except ValueError, TypeError, OverflowError:
                raise self._make_number_error(row, column, str(cell)) from None
        return numbers

    def _make_number_error(self, row: int, column: int, cell: str) -> InputError:
        cause = f"{repr(cell[:40]) if cell.strip() else 'an empty cell'} where a number is expected"
        remedy = f"use one decimal mark ({format_parameter('dataset.decimal')})"
        return self.make_cell_error(
            row, column, cause, remedy if is_number(cell) else "fix or remove the row"
        )


def make_object_column(cells: Sequence[Any]) -> np.ndarray:
    """Return a 1-D array of `cells`, even if they are sequences."""
    return np.fromiter(cells, object, len(cells))


def _convert_to_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip() or cell.strip(" \t\n")  # a word vector's token may be a no-break space
    return normalize_label(cell[0] if _is_sequence(cell) else cell)


def _format_cell(cell: Any) -> str:
    if isinstance(cell, np.floating) and np.isfinite(cell) and not cell.is_integer():
        return str(cell)
    if not _is_sequence(cell):
        return _convert_to_text(cell)
    while _is_sequence(cell):
        cell = cell[0] if len(cell) else ""
    return f"[{cell}]"


def _is_sequence(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", None) not in (None, 0)


def _diagnose_sequence(cell: str) -> str | None:
    """Return why the text of a sequence would be misread if its punctuation were dropped."""
    if (
        "..." in cell
        or "…" in cell
        or (cell.startswith(("[", "{", "(")) and not cell.endswith(("]", "}", ")")))
    ):
        return "a truncated vector (printing abbreviates long arrays, and an unquoted cell ends at a comma)"
    if cell.count("[") > 1 and re.search(r"\]\s*,?\s*\[", cell):
        return "several vectors in one cell"
    if re.search(r"\d,\d", start := cell[:80]) and re.search(r";|[\d,] +-?\d", start):
        return "a vector with decimal commas"
    return None
