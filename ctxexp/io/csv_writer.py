"""Writing CSV files that are safe to open in a spreadsheet.

A spreadsheet evaluates a cell that starts like a formula, so such a string is prefixed with an apostrophe.
So is a string that starts with an apostrophe: removing one leading apostrophe always restores the original.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

from ctxexp.utils.filesystem import write_atomically

_UNSAFE_PREFIX = re.compile(r"['\t\r\n]|\s*[=+\-@]")


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file atomically. Strings are escaped, numbers are not, and None is an empty cell."""
    write_text(path, (line + "\n" for line in encode_rows(chain([header], rows))))


def encode_rows(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yield each row as a CSV line, without a line terminator."""
    # `writerow` returns the result of `write`. Its CRLF terminator makes it quote cells with CR or LF.
    writer = csv.writer(SimpleNamespace(write=lambda line: line[:-2]))
    return (writer.writerow(map(_escape_cell, row)) for row in rows)


def write_text(path: Path, chunks: Iterable[str]) -> None:
    """Stream `chunks` to a UTF-8 file atomically. Undecodable bytes of file names are backslash-escaped."""
    with (
        write_atomically(Path(path)) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(chunks)


def unescape_cell(cell: str) -> str:
    """Return the string that `cell` was written from."""
    return cell.removeprefix("'")


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _UNSAFE_PREFIX.match(cell) else cell
