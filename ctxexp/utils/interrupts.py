"""Critical sections that Ctrl-C must not interrupt."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay the Python handler of SIGINT, which by default raises `KeyboardInterrupt`, until the block exits.

    Python runs signal handlers only in the main thread, so this has no effect in other threads.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(handler := signal.getsignal(signal.SIGINT)):
        yield
        return
    interrupted_frames: list[FrameType | None] = []
    try:
        signal.signal(signal.SIGINT, lambda _, frame: interrupted_frames.append(frame))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupted_frames:
            handler(signal.SIGINT, interrupted_frames[0])
