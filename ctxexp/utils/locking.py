"""File locks between processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctxexp.utils.progress import logger

SILENT_WAIT_SECONDS = 5


@contextmanager
def acquire_lock(path: Path, holder: str) -> Iterator[None]:
    """Lock the file `path` within the block. A long wait is logged with the description of the `holder`."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(timeout=SILENT_WAIT_SECONDS)
    except Timeout:
        logger.info(f"waiting for {holder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
