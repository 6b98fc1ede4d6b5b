"""Shared primitives on ranked lists and sparse matrices, from which the methods are built.

Ids are int32, scores are float32, and ranks start at 1. A kernel is a serial Numba function that releases the
GIL; `map_rows` runs kernels and NumPy's vectorized sorts on blocks of rows in threads. The blocks do not
depend on the thread count, so the results do not either. Kernels do not validate their input.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, overload

import numba
from numba.core import event
from numba.core.registry import CPUDispatcher

from ctxexp.kernels.compile_cache import DependencyAwareCache
from ctxexp.utils.interrupts import defer_interrupts
from ctxexp.utils.parallel import thread_state

_DEFAULT_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "boundscheck": None}
_call_compiled = CPUDispatcher.__call__


class _KernelDispatcher(CPUDispatcher):
    """A Numba dispatcher that leaves no invalid state after an exception."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return _call_compiled(self, *arguments, **keywords)
        except BaseException as error:
            thread_state.buffers.clear()
            # Numba runs Python code to box a returned array. An exception there, such as the pending
            # KeyboardInterrupt, reaches the caller as the cause of one or more SystemErrors.
            while isinstance(error, SystemError) and error.__cause__:
                error = error.__cause__
            raise error from error.__cause__

    def _compile_for_args(self, *arguments: Any, **keywords: Any) -> Any:
        # An interrupt is lost inside LLVM's callbacks, and leaves Numba's registries incomplete elsewhere.
        with defer_interrupts():
            return super()._compile_for_args(*arguments, **keywords)

    def enable_caching(self) -> None:
        self._cache = DependencyAwareCache(self)


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile `function` with Numba on its first call, and cache the machine code on disk.

    Use it as `@kernel`, or as `@kernel(**options)` with options of `numba.njit`. Fast-math is off by default,
    because ties must be reproducible.
    """
    if function is None:
        return partial(kernel, **options)
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = _KernelDispatcher(function, targetoptions=_DEFAULT_OPTIONS | options)
    dispatcher.enable_caching()
    return dispatcher


class _FirstCompileListener(event.Listener):
    def __init__(self, notify: Callable[[], None]) -> None:
        self._pending_callbacks = [notify]

    def on_start(self, _: event.Event) -> None:
        while self._pending_callbacks:  # Numba holds its compiler lock here.
            self._pending_callbacks.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


def notify_on_compile(notify: Callable[[], None]) -> AbstractContextManager[object]:
    """Call `notify` once if a function is compiled within the block, rather than loaded from the cache."""
    return event.install_listener("numba:compile", _FirstCompileListener(notify))
