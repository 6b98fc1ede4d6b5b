"""The choice of a file's format. Every reader opens its file here, as a table or as an archive of arrays."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ctxexp.errors import InputError
from ctxexp.io import json_files, parquet
from ctxexp.io.archives import OPENERS, Archive, translate_parser_errors
from ctxexp.io.delimited import TextTable
from ctxexp.io.dialect import TableOptions
from ctxexp.io.table import Table
from ctxexp.io.text import translate_os_errors

_MEMBER_PATH = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, [*OPENERS, '.json']))})):(.+)", re.IGNORECASE)


def split_member(path: str | Path) -> tuple[Path, str | None]:
    """Split `FILE:NAME` into the file and the name of an array in it, which is None for a plain path."""
    match = _MEMBER_PATH.fullmatch(str(path))
    return (Path(match[1]), match[2]) if match and not Path(path).exists() else (Path(path), None)


def is_delimited_text(path: str | Path) -> bool:
    """Return whether `path` has none of the formats that are identified by extension or by syntax."""
    file, member = split_member(path)
    is_binary = file.suffix.lower() in (*OPENERS, *parquet.SUFFIXES) or file.is_dir()
    return not (member or is_binary or json_files.is_json(file))


@contextmanager
def open_input(path: str | Path, options: TableOptions) -> Iterator[Table | Archive]:
    """Open a file in its format. Raise InputError at the end of the block if the file has changed."""
    file, member = split_member(path)
    with detect_changes(file), ExitStack() as stack:
        content: Table | Archive
        if is_delimited_text(path):
            content = TextTable(path, options)
        elif file.is_dir() or file.suffix.lower() in parquet.SUFFIXES:
            with translate_parser_errors(file):
                content = parquet.read_parquet(file)
        elif open_archive := OPENERS.get(file.suffix.lower()):
            with translate_parser_errors(file):
                content = open_archive(file, stack)
        else:
            content = json_files.convert_json(json_files.parse_json(file), str(file), member is not None)
        if isinstance(content, Archive):
            if not content.members:
                raise InputError(f"{file}: contains no arrays; save one in it")
            if member is not None and member not in content.members:
                raise content.make_choice_error()
            content.selected_key = member
        yield content


@contextmanager
def detect_changes(path: Path) -> Iterator[None]:
    """Raise InputError if `path` is modified or replaced within the block, which may then have mixed data."""

    def get_versions() -> list[tuple[int, ...]]:
        with translate_os_errors(path):
            statuses = [file.stat() for file in parquet.list_parquet_files(path)]
        return [
            (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses
        ]

    if path.is_fifo():
        raise InputError(f"{path}: is a pipe; save the data in a file")
    versions = get_versions()
    yield
    if get_versions() != versions:
        raise InputError(f"{path}: changed while it was read; run again once it is complete")
