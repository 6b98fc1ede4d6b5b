"""Listing of a directory without the files that operating systems and editors leave in it."""

import os
from pathlib import Path

from ctxexp.errors import InputError, format_exception

IGNORED_NAMES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"}


def list_visible_files(root: Path) -> list[str]:
    """Return the files at any depth, as sorted relative paths. Links are followed, except to an ancestor."""

    def list_files(directory: Path, prefix: str, ancestors: frozenset[Path]) -> list[str]:
        if (real_path := directory.resolve()) in ancestors:
            return []
        files = []
        for entry in os.scandir(directory):
            if entry.name.startswith(".") or entry.name.lower() in IGNORED_NAMES:
                continue
            if entry.is_dir():
                files += list_files(Path(entry), f"{prefix}{entry.name}/", ancestors | {real_path})
            elif entry.is_file() or not Path(entry).exists():  # a broken link is reported when it is read
                files.append(prefix + entry.name)
        return files

    try:
        return sorted(list_files(root, "", frozenset()))
    except OSError as error:
        raise InputError(
            f"{error.filename}: {format_exception(error)}; expected a readable directory"
        ) from error
