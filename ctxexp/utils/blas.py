"""A reference-counted limit of one thread on the loaded BLAS libraries."""

import os
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any


@dataclass
class _Scope:
    """The limits that apply to the whole process, or to one thread."""

    holders: set[object] = field(default_factory=set)
    original_counts: dict[str, tuple[Any, int]] = field(default_factory=dict)
    """The threadpoolctl controller and the original thread count of each limited library, by its path."""

    def acquire(self, holder: object, libraries: list[Any]) -> None:
        self.holders.add(holder)
        for library in libraries:
            if (thread_count := library.num_threads) != 1:
                self.original_counts[library.filepath] = library, thread_count
                _set_thread_count(library, 1)

    def release(self, holder: object) -> None:
        self.holders.discard(holder)
        if not self.holders:
            for library, thread_count in self.original_counts.values():
                _set_thread_count(library, thread_count)
            self.original_counts.clear()


class _ThreadScope(_Scope, threading.local):
    """A `_Scope` with separate fields in each thread."""


class BlasLimit:
    """Limits BLAS to one thread from the first `acquire` until the last `release`, in any order and thread.

    Nested `threadpool_limits` blocks cannot do this: if two overlap in different threads, the first to exit
    removes the limit while the other still needs it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process_scope, self._thread_scope = _Scope(), _ThreadScope()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_after_fork)

    @property
    def is_active(self) -> bool:
        """Whether any thread holds the limit."""
        return bool(self._process_scope.holders)

    def acquire(self, holder: object) -> None:
        """Apply the limit for the unique token `holder`, also to libraries loaded since the last call."""
        from threadpoolctl import get_cached_controller

        process_libraries, thread_libraries = _split_libraries_by_scope(get_cached_controller())
        self._thread_scope.acquire(holder, thread_libraries)
        with self._lock:
            self._process_scope.acquire(holder, process_libraries)

    def release(self, holder: object) -> None:
        """Remove `holder`, if it is present, and restore the original thread counts if it was the last."""
        with self._lock:
            self._process_scope.release(holder)
        self._thread_scope.release(holder)

    def _reset_after_fork(self) -> None:
        """Remove the lock and the holders of the threads that do not exist in a forked process."""
        self._lock = threading.RLock()
        self._process_scope.holders &= self._thread_scope.holders


@lru_cache(maxsize=1)
def _split_libraries_by_scope(controller: Any) -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries whose thread count is process-wide, and those where it is thread-local."""
    libraries = controller.select(user_api="blas").lib_controllers
    thread_libraries = [
        library
        for library in libraries
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return [library for library in libraries if library not in thread_libraries], thread_libraries


def _set_thread_count(library: Any, thread_count: int) -> None:
    # For OpenBLAS, `set_num_threads` ignores every thread except the first that called it.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(thread_count)
