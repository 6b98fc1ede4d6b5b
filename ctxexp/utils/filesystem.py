"""Atomic writes, and hashes of files, arrays and JSON values."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import numpy as np
from xxhash import xxh3_128


@contextmanager
def write_atomically(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds.

    With `durable`, the content reaches the disk before the rename, so it also survives a power failure.
    """
    temporary_path = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: object, durable: bool = False) -> None:
    """Write `value` atomically as UTF-8 JSON."""
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    with write_atomically(path, durable) as temporary_path:
        # File names can contain lone surrogates, which this writes as JSON's own escapes.
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def get_file_signature(path: str | Path) -> tuple[str, int, int]:
    """Return a file's absolute path, size and modification time."""
    status = os.stat(path)  # noqa: PTH116 (pathlib would take most of the time in a large directory)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns  # noqa: PTH100


def hash_json(value: object) -> str:
    """Return 20 hexadecimal digits that identify a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def hash_arrays(*arrays: np.ndarray) -> str:
    """Return a checksum of the arrays' types, shapes and values."""
    hasher = xxh3_128()
    for array in arrays:
        hasher.update(f"{array.dtype.str}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


def hash_file(path: str | Path) -> str:
    """Return a checksum of a file's content."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()
