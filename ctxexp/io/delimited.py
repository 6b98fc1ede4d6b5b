"""Parsing of delimited text: CSV, TSV, and columns between blanks as in word2vec and UDLF files."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from ctxexp.errors import InputError, format_parameter
from ctxexp.io.dialect import Row, TableOptions, detect_dialect, is_comment, is_number, parse_rows
from ctxexp.io.headings import ITEM_ROLES
from ctxexp.io.table import SAMPLE_ROW_COUNT, Table
from ctxexp.io.text import COMMENT_PREFIXES, open_text, read_lines

HEAD_LINE_COUNT = 40
HEAD_CHARACTER_COUNT = 200_000
MAX_TEXT_WIDTH = 8
"""A table of up to this many columns is kept as text, so that names and labels keep their spelling."""
MIN_PANDAS_FILE_SIZE = 1 << 27
MAX_PANDAS_WIDTH = 4096

_SWAP_MARKS = str.maketrans(",.", ".,")
_TYPOGRAPHY = str.maketrans({"−": "-", "\xa0": None, "\u202f": None})
_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+")
_DECORATED_NUMBER = re.compile(r"[$€£]?-?\d+[.,]\d+ ?[-%€]?|\(\d+\.\d+\)")
"""A spreadsheet's accounting or percent format, which must be reported and not taken as a name."""
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")
"""Digits that a float would not reproduce."""


class TextTable(Table):
    """A delimited file. Only its first lines are read until `columns` is accessed."""

    def __init__(self, path: str | Path, options: TableOptions) -> None:
        self.source, self.options, self.row_order = str(path), options, "explicit"
        self.dialect = detect_dialect(_read_head_lines(path), self.source, options.header)
        self.header, self.head = self.dialect.header, self.dialect.head
        self.has_ambiguous_header = self.dialect.has_ambiguous_header
        self._file_columns: Sequence[int] = range(self.width)

    @cached_property
    def columns(self) -> list[np.ndarray]:  # type: ignore[override]
        is_float = self._select_float_columns()
        columns = self._parse_large_file(is_float) or self._parse_records(is_float)
        if self.dialect.declared_row_count not in (None, len(columns[0])):
            raise InputError(
                f"{self.source}: line 1 declares {self.dialect.declared_row_count:,} rows, as in a word2vec "
                f"file, but {len(columns[0]):,} follow; save the file again, or correct that line"
            )
        return columns

    @cached_property
    def has_decimal_commas(self) -> bool:
        if self.options.decimal != "auto":
            return self.options.decimal == "comma"
        columns = [column for column in range(min(self.width, 256)) if self.is_numeric(column)]
        cells = [cells[column].replace("−", "-") for cells in self.head for column in columns]
        cells = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
        if not (comma_cell := next((cell for cell in cells if "," in cell), None)):
            return self.dialect.delimiter == ";" and not cells
        for cell in cells:
            if not any(map(_GROUPED_INTEGER.fullmatch, (cell, cell.translate(_SWAP_MARKS)))):
                return cell.rfind(",") > cell.rfind(".")
        raise InputError(
            f"{self.source}: the comma in '{comma_cell}' may mark decimals or thousands; set "
            + " or ".join(format_parameter("dataset.decimal", mark) for mark in ("comma", "point"))
        )

    def is_numeric(self, column: int) -> bool:
        """A majority of numbers is enough, so that a stray word is reported and does not hide the column."""
        cells = [cells[column] for cells in self.head[:SAMPLE_ROW_COUNT] if cells[column]]
        number_count = sum(is_number(cell) or bool(_DECORATED_NUMBER.fullmatch(cell)) for cell in cells)
        return 2 * number_count >= max(1, len(cells))

    def select_columns(self, columns: Sequence[int]) -> Self:
        table = super().select_columns(columns)
        table._file_columns = columns
        return table

    def format_location(self, row: int) -> str:
        return f"line {self._read_row(row)[0]:,}"

    def parse_number(self, cell: Any) -> float:
        cell = cell.translate(_SWAP_MARKS) if self.has_decimal_commas else cell
        try:
            return float(cell)
        except ValueError:
            integer, point, fraction = cell.strip().translate(_TYPOGRAPHY).partition(".")
            integer = integer.replace(",", "") if _GROUPED_INTEGER.fullmatch(integer) else integer
            return float(integer + point + fraction)

    def read_numbers(self, columns: Sequence[int]) -> np.ndarray:
        values = super().read_numbers(columns)
        if np.isnan(values.min()):  # a cell that says "nan", or one that `_parse_any_file` could not convert
            row, index = divmod(int(np.isnan(values).argmax()), len(columns))
            cell = self._read_row(row)[1][self._file_columns[columns[index]]]
            if "nan" not in cell.lower()[-5:]:
                raise self._make_number_error(row, columns[index], cell)
        return values

    def _select_float_columns(self) -> list[bool]:
        if self.width <= MAX_TEXT_WIDTH:
            return [False] * self.width
        text_columns = {self.find_role(role) for role in ITEM_ROLES}
        for requested in (self.options.name_column, self.options.label_column):
            with suppress(InputError):  # reported where the role is assigned
                text_columns.add(self.find_role("name", requested))
        return [
            column not in text_columns
            and self.is_numeric(column)
            and not any(_IDENTIFIER.fullmatch(cells[column]) for cells in self.head[:SAMPLE_ROW_COUNT])
            for column in range(self.width)
        ]

    def _parse_large_file(self, is_float: list[bool]) -> list[np.ndarray] | None:
        """Parse a large, regular CSV file with pandas, whose speed repays its import, or return None."""
        is_large = Path(self.source).stat().st_size >= MIN_PANDAS_FILE_SIZE
        if (
            not is_large
            or not any(is_float)
            or self.dialect.delimiter == " "
            or self.width > MAX_PANDAS_WIDTH
        ):
            return None
        import pandas as pd

        with (
            open_text(self.source) as file,
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
        ):
            for _ in range(self.dialect.skipped_line_count):
                file.readline()
            try:
                frame = pd.read_csv(
                    file,
                    sep=self.dialect.delimiter,
                    decimal="," if self.has_decimal_commas else ".",
                    header=None,
                    dtype={column: object for column in range(self.width) if not is_float[column]},
                    na_filter=False,
                    skipinitialspace=True,
                )
            except ValueError:
                return None
        if [dtype.kind in "iuf" for dtype in frame.dtypes] != is_float:
            return None
        columns = [frame[column].to_numpy(float if is_float[column] else object) for column in frame]
        has_comments = not is_float[0] and any(cell.startswith(COMMENT_PREFIXES) for cell in columns[0])
        return None if has_comments else columns

    def _parse_records(self, is_float: list[bool]) -> list[np.ndarray]:
        runs = [
            (float if is_run_float else object, len(list(run))) for is_run_float, run in groupby(is_float)
        ]
        dtype = np.dtype([("", run_dtype, (length,)) for run_dtype, length in runs])
        records = self._parse_regular_file(dtype) if any(is_float) else None
        records = self._parse_any_file(dtype) if records is None else records
        return [column for field in dtype.names or () for column in records[field].T]

    def _parse_regular_file(self, dtype: np.dtype) -> np.ndarray | None:
        """Parse with NumPy, which is several times faster than the csv module, or return None if it fails."""
        width, delimiter = self.width, self.dialect.delimiter
        lines: Iterator[str] = islice(read_lines(self.source), self.dialect.skipped_line_count, None)
        lines = (line for line in lines if not is_comment(line, width) and line.lstrip(" \t\n,;"))
        lines = (line.rstrip(f"{delimiter} \n") + "\n" for line in lines) if self.head[0][-1] else lines
        if self.has_decimal_commas:
            lines, delimiter = (
                (line.translate(_SWAP_MARKS) for line in lines),
                delimiter.translate(_SWAP_MARKS),
            )
        try:
            records = np.loadtxt(
                lines, dtype, None, None if delimiter == " " else delimiter, quotechar='"', ndmin=1
            )
        except InputError:
            raise
        except ValueError:
            return None
        for cells in (records[field] for field in dtype.names or () if dtype[field].hasobject):
            if any(cell.startswith(' "') or "\n" in cell for cell in cells.flat):
                return None  # NumPy and the csv module disagree on these quotes
            if self.has_decimal_commas:
                cells[:] = np.frompyfunc(lambda cell: cell.translate(_SWAP_MARKS), 1, 1)(cells)
        return records

    def _parse_any_file(self, dtype: np.dtype) -> np.ndarray:
        """Parse cell by cell. An invalid number becomes NaN, and is an error only if its column is used."""
        fields = [dtype[field] for field in dtype.names or ()]
        bounds = np.cumsum([0, *(field.shape[0] for field in fields)]).tolist()
        runs = [(slice(*bounds[run : run + 2]), not field.hasobject) for run, field in enumerate(fields)]
        records = (
            tuple(self._parse_floats(cells[run]) if is_float else cells[run] for run, is_float in runs)
            for _, cells in self._iterate_rows()
        )
        return np.fromiter(records, dtype)

    def _parse_floats(self, cells: Row) -> list[float]:
        if not self.has_decimal_commas:
            with suppress(ValueError):
                return list(map(float, cells))
        numbers = [np.nan] * len(cells)
        for column, cell in enumerate(cells):
            with suppress(ValueError):
                numbers[column] = self.parse_number(cell)
        return numbers

    def _iterate_rows(self) -> Iterator[tuple[int, Row]]:
        dialect, width = self.dialect, len(self.dialect.head[0])
        lines = read_lines(self.source)
        for line_number, cells in parse_rows(
            lines, dialect.delimiter, self.source, dialect.skipped_line_count, width
        ):
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{self.source}: line {line_number:,} has {len(cells):,} values where others have "
                    f"{width:,}; make the rows equally long, and quote text that contains the separator"
                )
            yield line_number, cells

    def _read_row(self, row: int) -> tuple[int, Row]:
        return next(islice(self._iterate_rows(), row, None), (0, self.dialect.head[0]))


def _read_head_lines(path: str | Path) -> list[str]:
    lines, character_count, row_count = [], 0, 0
    for line in read_lines(path):
        lines.append(line)
        character_count += len(line)
        row_count += not is_comment(line, 0) and bool(line.strip(" \t\n,;"))
        if row_count >= (HEAD_LINE_COUNT if character_count < HEAD_CHARACTER_COUNT else 6):
            break
    return lines
