"""Process-wide settings of the commands: standard output and garbage collection."""

import atexit
import gc
import os
import sys
from io import TextIOWrapper


def escape_unencodable_output() -> None:
    """Make standard output print a backslash escape for a character that its encoding lacks."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_unwritable_output() -> None:
    """Drop buffered output that cannot be written, as on a full disk, which Python would report at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def reduce_garbage_collection() -> None:
    """Collect less often: scanning Numba's objects at import and at exit takes a third of a short run."""
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    if "torch" not in sys.modules:  # Triton, which torch loads, reports every frozen object as a leak
        gc.freeze()
