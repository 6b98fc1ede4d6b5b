"""Log messages and progress bars. They go to standard error, and only if a command enables them."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from time import monotonic

LOG_INTERVAL_SECONDS = 30.0
"""The time between progress lines in a log file or a pipe."""

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

logger = logging.getLogger("ctxexp")
logger.addHandler(logging.NullHandler())


def escape_control_characters(text: str) -> str:
    """Replace terminal control and text direction characters with escapes. Tabs and line feeds stay."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _StandardErrorHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which launchers and tests replace."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_characters(record.getMessage()), file=sys.stderr, flush=True)


@cache
def enable_console_logging() -> None:
    """Print the messages of `logger` to standard error."""
    logger.addHandler(_StandardErrorHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


@contextmanager
def track_progress(title: str, total: int, unit: str = "items") -> Iterator[Callable[[int], object]]:
    """Yield a function that takes each completed amount. Work that takes under a second shows nothing."""
    if logger.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from tqdm import tqdm

        description = escape_control_characters(title)
        with tqdm(desc=description, total=total, unit=f" {unit}", delay=1, leave=False) as progress_bar:
            yield progress_bar.update
        return

    completed, start_time, log_time = 0, monotonic(), monotonic()

    def advance_progress(amount: int) -> None:
        nonlocal completed, log_time
        completed += amount
        now = monotonic()
        if now - log_time > LOG_INTERVAL_SECONDS and 0 < completed < total:
            log_time, remaining = now, format_duration((now - start_time) * (total / completed - 1))
            logger.info(f"{title}: {completed:,} of {total:,} {unit}, {remaining} left")

    yield advance_progress


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_byte_count(byte_count: float) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.1f} MB"
