"""Reading of users' text files, which are UTF-8 with an optional byte order mark."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TextIO

from ctxexp.errors import InputError, format_exception

MAX_LINE_LENGTH = 4_000_000
"""In characters. A row of the largest matrix takes 1.3 million at NumPy's full precision."""
COMMENT_PREFIXES = ("# ", "#\n", "#\t")
"""A name may start with #, so a comment has a blank after it."""


@contextmanager
def translate_os_errors(path: str | Path) -> Iterator[None]:
    """Raise InputError for an OSError within the block."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {format_exception(error)}; expected a readable file") from error


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    """Open a text file. Every line ending is read as a line feed."""
    if Path(path).is_fifo():  # a file is read more than once
        raise InputError(f"{path}: is a pipe; save the data in a file")
    try:
        with translate_os_errors(path), Path(path).open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise _make_encoding_error(path) from None


def read_lines(path: str | Path) -> Iterator[str]:
    """Yield every line with its line feed."""
    with open_text(path) as file:
        for line_number in count(1):
            if not (line := file.readline(MAX_LINE_LENGTH + 1)):
                return
            if "\0" in line:
                raise _make_encoding_error(path)
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(
                    f"{path}: line {line_number:,} is over the limit of {MAX_LINE_LENGTH:,} characters; "
                    "write one line per item, or save the array as .npy"
                )
            yield line


def read_values(path: str | Path) -> list[str]:
    """Return the stripped lines that are neither blank nor comments."""
    return [
        line.strip() for line in read_lines(path) if line.strip() and not line.startswith(COMMENT_PREFIXES)
    ]


def _make_encoding_error(path: str | Path) -> InputError:
    return InputError(
        f"{path}: not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8'), "
        "or as .npy, .npz, .pt, .safetensors, .mat, .h5 or .parquet"
    )
