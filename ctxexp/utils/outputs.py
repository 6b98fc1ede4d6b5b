"""Output directories, in which ctxexp replaces or deletes only files that it wrote.

For each file that ctxexp writes, `.ctxexp/<name>.checksum` records its ownership and its content. A file
without that record belongs to the user, and is never touched. A file that differs from its record was edited
or damaged, and is renamed to `<name>.bak` before it is replaced or deleted.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ctxexp.errors import InputError, format_truncated_list
from ctxexp.utils.filesystem import hash_file, write_atomically
from ctxexp.utils.locking import acquire_lock
from ctxexp.utils.progress import logger

STATE_DIRECTORY = ".ctxexp"


@dataclass(frozen=True)
class OutputDirectory:
    """A directory that may also contain the user's files. Names are relative POSIX paths."""

    path: Path
    recognizes: Callable[[Path], bool] = lambda path: False
    """Identifies a file without a record as ctxexp's. Format 1 directories have no records."""

    def is_owned(self, name: str) -> bool:
        """Return whether `name` is a regular file that ctxexp wrote."""
        path = self.path / name
        is_regular = path.is_file() and not path.is_symlink()
        return is_regular and (self._get_record_path(name).exists() or self.recognizes(path))

    def is_intact(self, name: str) -> bool:
        """Return whether `name` exists with the content that ctxexp wrote."""
        with suppress(OSError):
            return self._get_record_path(name).read_bytes() == hash_file(self.path / name).encode()
        return False

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise InputError if one of `names` exists and belongs to the user."""
        existing = [name for name in names if (self.path / name).exists(follow_symlinks=False)]
        if conflicts := [name for name in existing if not self.is_owned(name)]:
            raise InputError(
                f"{self.path} has {format_truncated_list(conflicts)}, which ctxexp did not write and would "
                "replace; move those files, or choose another output directory"
            )

    def adopt_file(self, name: str) -> None:
        """Create the record of the owned file `name`, if it has none."""
        if not (record_path := self._get_record_path(name)).exists():
            record_path.parent.mkdir(parents=True, exist_ok=True)
            record_path.write_bytes(hash_file(self.path / name).encode())

    def lock(self) -> AbstractContextManager[None]:
        """Exclude other processes that lock this directory, within a block."""
        return acquire_lock(self.path / STATE_DIRECTORY / "lock", f"another run that writes to {self.path}")

    @contextmanager
    def write(self, name: str) -> Iterator[Path]:
        """Yield a temporary path that atomically becomes the file `name` if the block succeeds."""
        self.check_writable([name])
        path, record_path = self.path / name, self._get_record_path(name)
        for parent in (path.parent, record_path.parent):
            parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            yield temporary_path
            checksum = hash_file(temporary_path)
            if path.exists() and hash_file(path) != checksum:
                self._back_up_if_modified(name)
            record_path.write_bytes(checksum.encode())

    def write_text(self, name: str, text: str) -> Path:
        """Write `text` as UTF-8 to the file `name`, and return its path."""
        with self.write(name) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")
        return self.path / name

    def remove(self, name: str) -> None:
        """Delete `name` if ctxexp wrote it."""
        if self.is_owned(name):
            self._back_up_if_modified(name)
            (self.path / name).unlink(missing_ok=True)
        self._get_record_path(name).unlink(missing_ok=True)

    def _back_up_if_modified(self, name: str) -> None:
        # Without a record, an edit cannot be ruled out in the formats that people edit.
        can_differ = self._get_record_path(name).exists() or name.endswith((".md", ".tex"))
        if can_differ and not self.is_intact(name):
            candidates = (self.path / f"{name}.bak{number or ''}" for number in count())
            backup = next(path for path in candidates if not path.exists(follow_symlinks=False))
            (self.path / name).rename(backup)
            logger.info(f"{self.path / name} differs from what ctxexp recorded, and is kept as {backup.name}")

    def _get_record_path(self, name: str) -> Path:
        return self.path / STATE_DIRECTORY / f"{name}.checksum"
