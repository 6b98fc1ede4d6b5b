"""Detection of a delimited file's dialect from its first lines: delimiter, title lines and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

from ctxexp.errors import InputError
from ctxexp.io.headings import TABLE_HEADINGS, normalize_heading
from ctxexp.io.text import COMMENT_PREFIXES

DecimalMark = Literal["auto", "point", "comma"]
type Row = list[str]

DELIMITERS = ("\t", ";", ",", "|", " ")
FILE_NAME = re.compile(r"\.(?:jpe?g|png|gif|bmp|tiff?|webp|p[pg]m|npy|pt)$", re.IGNORECASE)
_MISSING_VALUES = {"", "na", "null", "none"}
_NUMBER = re.compile(
    r"[-+−]?(?:(?:(?:\d+|\d{1,3}(?:[.,\xa0\u202f]\d{3})+)(?:[.,]\d*)?|[.,]\d+)(?:e[-+−]?\d+)?|inf(?:inity)?|nan)",
    re.IGNORECASE,
)
_VECTOR_START = re.compile(
    r"(?:\w+\()?[\[{(][\[\s]*(?:np\.\w+\(|['\"])?[-+]?(?:\.?\d[\d.eE+-]*|nan|inf)(?:[\s,;\]})'\"]|$)"
    r"|(?:[-+]?\.?\d[\d.eE+-]*[\s,;|]+){2}[-+]?\.?\d[\d.eE+-]*(?:[\s,;|]|$)"
)


@dataclass(frozen=True)
class TableOptions:
    """The settings that resolve an ambiguous table. A column is a heading, or a position from 1."""

    header: bool | None = None
    decimal: DecimalMark = "auto"
    name_column: str | int | None = None
    label_column: str | int | None = None
    columns: str | None = None
    has_side_files: bool = False
    """Whether `name_column` and `label_column` may refer to a file of names or labels instead."""

    @property
    def side_file_options(self) -> TableOptions:
        """The settings that also apply to files of names, labels and cameras."""
        return TableOptions(name_column=self.name_column, label_column=self.label_column)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: Row | None
    skipped_line_count: int
    head: list[Row]
    """The first rows of data, padded to the table's width."""
    has_ambiguous_header: bool = False
    """Whether the first row of `head` may be a header, since it counts 0, 1, 2, … above other integers."""
    declared_row_count: int | None = None
    """From the first line of a word2vec file."""


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def is_vector(cell: str) -> bool:
    """Return whether `cell` starts like a sequence of numbers, such as `[0.1, 0.2]` or `0.1 0.2 0.3`."""
    return _VECTOR_START.match(cell) is not None and not is_number(cell)


def is_range(cells: Sequence[str], starts: Sequence[int] = (0, 1)) -> bool:
    """Return whether `cells` are consecutive integers from one of `starts`, as in a default index."""
    return any(all(cell == str(number) for number, cell in enumerate(cells, start)) for start in starts)


def is_comment(line: str, width: int) -> bool:
    """Return whether `line` is a comment, and not the word vector of the token # in a table of `width`."""
    if not line.startswith(COMMENT_PREFIXES):
        return False
    cells = line.split()
    return not (len(cells) == width > 1 and all(map(is_number, cells[1:])))


def parse_rows(
    lines: Iterable[str], delimiter: str, source: str, skipped_line_count: int = 0, width: int = 0
) -> Iterator[tuple[int, Row]]:
    """Yield the line number and the cells of each row that is not blank or a comment."""

    def prepare_line(index: int, line: str) -> str:
        if index < skipped_line_count or is_comment(line, width):
            return "\n"
        if delimiter == " ":
            line = line.replace("\t", " ").strip(" \n") + "\n"
        if delimiter in " \t" and line.startswith('"' + delimiter) and line.count('"') == 1:
            return '"""' + line  # the word vector of the token "
        return line

    reader = csv.reader(map(prepare_line, count(), lines), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise InputError(
            f"{source}: line {reader.line_num:,} cannot be split into cells ({error}); check its quotes"
        ) from error


def detect_dialect(lines: list[str], source: str, has_header: bool | None) -> Dialect:
    """Return the dialect of a file that starts with `lines`. `has_header` is None if it is unknown."""
    delimiter, line_numbers, rows = _split_rows(lines, source)
    width = _get_width(rows)
    for line_number, cells in zip(line_numbers, rows[:4], strict=False):
        if len(cells) == width - 1 and lines[line_number - 1].startswith(" ") and is_range(cells, [0]):
            cells.insert(0, "")  # blanks do not show the empty cell above pandas' index
    if len(rows[0]) == 2 < width and rows[0][0].isdecimal() and rows[0][1] == str(width - 1):
        return Dialect(
            delimiter, None, line_numbers[0], _pad_rows(rows[1:], width), False, int(rows[0][0][:18])
        )
    start = _find_first_row(rows, width, delimiter)
    is_header = _is_header(rows[start], rows[start + 1 :]) if has_header is None else has_header
    header, data_start = (rows[start], start + 1) if is_header else (None, start)
    if not (head := [cells[:width] for cells in rows[data_start:]]):
        raise InputError(f"{source}: has a header and no data; add a row per item")
    if has_header is None and not is_header:
        header = _find_irregular_header(lines[: line_numbers[start] - 1], delimiter, rows[start:], source)
    filled_columns = (column for cells in [header or [], *head] for column, cell in enumerate(cells) if cell)
    width = 1 + max(filled_columns, default=0)
    skipped_line_count = line_numbers[data_start - 1] if data_start else 0
    header = header and _pad_rows([header], width)[0]
    return Dialect(delimiter, header, skipped_line_count, _pad_rows(head, width), is_header is None)


def _pad_rows(rows: list[Row], width: int) -> list[Row]:
    return [(cells + [""] * width)[:width] for cells in rows]


def _get_width(rows: list[Row]) -> int:
    """Return the most frequent cell count; of equally frequent ones, the latest."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _split_rows(lines: list[str], source: str) -> tuple[str, list[int], list[Row]]:
    """Return the best delimiter, and the line numbers and rows that it gives."""
    candidates, failure = [], InputError(f"{source}: is empty; expected a row per item")
    for delimiter in DELIMITERS:
        if delimiter in ", " or any(delimiter in line for line in lines):
            try:
                numbered_rows = dict(parse_rows(lines, delimiter, source))
            except InputError as error:  # under the wrong delimiter, a long line is one oversized cell
                failure = error
                continue
            if not numbered_rows:
                raise failure
            rows = [[cell.strip() for cell in cells] for cells in numbered_rows.values()]
            candidates.append((delimiter, list(numbered_rows), rows))
    if not candidates:
        raise failure
    return max(candidates, key=lambda candidate: _score_delimiter(candidate[0], candidate[2]))


def _score_delimiter(delimiter: str, rows: list[Row]) -> tuple[float, ...]:
    """Prefer several columns, then known headings, then numbers, then rows of equal width."""
    width = _get_width(rows)
    regular_rows = [cells[:64] for cells in rows if len(cells) == width]
    sample = [cell for cells in regular_rows[-8:] for cell in cells if cell]
    number_share = sum(is_number(cell) or is_vector(cell) for cell in sample) / max(1, len(sample))
    if delimiter == " " and number_share < 0.5:  # words and numbers within names
        number_share = 0
    has_columns = any(sum(map(bool, cells)) > 1 for cells in regular_rows)
    has_headings = has_columns and delimiter != " " and any(map(_has_known_heading, regular_rows[:8]))
    return has_columns, has_headings, round(number_share, 1), round(len(regular_rows) / len(rows))


def _find_first_row(rows: list[Row], width: int, delimiter: str) -> int:
    """Return the index of the header or the first data row. A title may be as wide as the table."""
    start = next((index for index, cells in enumerate(rows) if not _is_title(cells, width)), 0)
    for index, cells in enumerate(rows[start : start + 3], start):
        body = rows[index + 1 :]
        if len(cells) == width and _has_known_heading(cells) and body and _is_header(cells, body):
            return index
        if _has_data(cells) or _has_known_heading(cells) or any(map(FILE_NAME.search, cells)):
            break
    if delimiter == " " and (body := rows[start + 2 :]) and _is_text_above_numbers(rows[start], body):
        return start + bool(_is_header(rows[start + 1], body))
    return start


def _has_data(cells: Row) -> bool:
    return 2 * sum(map(is_number, cells[:64])) >= max(2, len(cells[:64])) or any(map(is_vector, cells[:64]))


def _is_title(cells: Row, width: int) -> bool:
    filled = [cell for cell in cells if cell]
    is_padded = width > 1 and filled == cells[:1]
    return (is_padded or not len(filled) <= width <= len(cells) + (not cells[0])) and not _has_data(filled)


def _has_known_heading(cells: Row) -> bool:
    sample = cells[:64] + cells[-8:]
    if any(
        FILE_NAME.search(cell) or is_vector(cell) or (is_number(cell) and not cell.isdigit())
        for cell in sample
    ):
        return False
    return any(normalize_heading(cell) in TABLE_HEADINGS for cell in sample)


def _select_cells_above_numbers(cells: Row, body: list[Row]) -> Row:
    """Return the cells, of the first 64, whose columns contain numbers or vectors in `body`."""
    columns = zip(*(row for row in body[:8] if len(row) >= len(cells[:64])), strict=False)
    return [
        cell
        for cell, column in zip(cells[:64], columns, strict=False)
        if any(column) and all(is_number(value) or is_vector(value) for value in column if value)
    ]


def _is_word(cell: str) -> bool:
    return normalize_heading(cell) not in _MISSING_VALUES and not is_number(cell) and not is_vector(cell)


def _is_text_above_numbers(cells: Row, body: list[Row]) -> bool:
    titles = _select_cells_above_numbers(cells, body)
    return any(map(_is_word, titles)) and not any(map(is_number, titles))


def _is_header(cells: Row, body: list[Row]) -> bool | None:
    """Return whether `cells` is the header of `body`, or None if that is ambiguous."""
    numbers = [cell for cell in cells if is_number(cell)]
    if not body:
        return not numbers and _has_known_heading(cells)
    if 2 * sum(not cell.lstrip("-").isdigit() for cell in numbers) > len(cells):
        return False  # mostly fractions
    # A heading does not recur in its column, as a class called "image" would.
    titles = [
        cell for column, cell in enumerate(cells) if all(row[column : column + 1] != [cell] for row in body)
    ]
    if _is_text_above_numbers(cells, body) or (_has_known_heading(cells) and _has_known_heading(titles)):
        return True
    row_titles = {row[0] for row in body}
    if not cells[0] and "" not in row_titles and (is_range(numbers) or row_titles <= {*cells}):
        return True  # the empty cell above an index, or above a matrix's names
    if len(numbers) < 2 or not is_range(numbers):
        return False
    values = (cell for row in body[:8] for cell in row[:64] if is_number(cell))
    has_fractions = any(not cell.lstrip("-").isdigit() for cell in values)
    return has_fractions or any(map(_is_word, _select_cells_above_numbers(cells, body))) or None


def _find_irregular_header(lines: list[str], delimiter: str, body: list[Row], source: str) -> Row | None:
    """Return the last of `lines` if it is NumPy's commented header, or R's, which lacks its first cell."""
    line = next((line for line in reversed(lines) if line.strip()), "")
    for _, cells in parse_rows([line.removeprefix("#")], delimiter, source):
        cells = [cell.strip() for cell in cells]
        if len(cells) == len(body[0]) and _has_known_heading(cells):
            return cells
        has_row_names = len({row[0] for row in body}) == len(body)
        if len(cells) == len(body[0]) - 1 > 1 and line.startswith('"') and has_row_names:
            return ["", *cells]
    return None
