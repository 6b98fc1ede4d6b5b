"""Thread pools for functions that release the GIL.

A `KeyboardInterrupt` just after a lock is acquired leaves it acquired, even in a `with` statement, and later
calls would deadlock. So interrupts are deferred in all code that takes locks, including `concurrent.futures`.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from itertools import islice
from typing import Any

from ctxexp.utils.blas import BlasLimit
from ctxexp.utils.interrupts import defer_interrupts

THREAD_COUNT_VARIABLES = ("CTXEXP_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
"""Environment variables in order of precedence. joblib sets the last two to a worker's share of the cores."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[Hashable, Any] = {}
        """The scratch buffers of `ctxexp.kernels.scratch`."""


thread_state = _ThreadState()
_blas_limit = BlasLimit()


def get_thread_count() -> int:
    """Return the first of `THREAD_COUNT_VARIABLES` that is set, or else the number of usable cores."""
    for variable in THREAD_COUNT_VARIABLES:
        if (value := os.environ.get(variable, "")).isdecimal():
            return max(1, int(value))
    return os.process_cpu_count() or 1


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS and LAPACK single-threaded within the block.

    This avoids oversubscription, and rounding that depends on the BLAS thread count. Blocks can be nested,
    and can overlap in several threads: the last to exit restores the original thread count.
    """
    holder = object()
    try:
        with defer_interrupts():
            _blas_limit.acquire(holder)
        yield
    finally:
        try:
            with defer_interrupts():
                _blas_limit.release(holder)
        except KeyboardInterrupt:  # It may have been raised before the deferral began.
            _blas_limit.release(holder)
            raise


@contextmanager
def discard_buffers_on_error() -> Iterator[None]:
    """Discard this thread's scratch buffers if the block raises, since it may not have restored them.

    Kernels and the items of `run_parallel` and `map_parallel` are already covered. Other Python code that
    writes to a scratch buffer must use this.
    """
    try:
        yield
    except BaseException:
        thread_state.buffers.clear()
        raise


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for all `items` in order, computed in threads with a bounded lookahead.

    `function` sees the caller's context variables.
    """
    thread_count = get_thread_count()
    if thread_count == 1:
        yield from map(discard_buffers_on_error()(function), items)
        return
    context = copy_context()
    pool = ThreadPoolExecutor(thread_count)

    def generate_results() -> Generator[R]:
        try:
            yield from pool.map(
                lambda item: context.copy().run(_run_in_worker, function, item),
                items,
                buffersize=3 * thread_count,
            )
        finally:
            pool.shutdown(cancel_futures=True)

    results = generate_results()
    try:
        while True:
            with defer_interrupts():
                next_results = list(islice(results, 1))
            if not next_results:
                return
            yield next_results.pop()
    finally:
        with defer_interrupts():
            results.close()


def run_parallel[T](function: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `function` on all `items` in threads. It sees the caller's context variables.

    The calling thread processes items too, and does not wait for a worker that has not started. So a short
    job, or a job on a busy machine, is no slower than on one thread. After an exception, no further item
    starts, and the exception is raised when the running items have finished.
    """
    pending_items = deque(items)

    def process_items() -> None:
        try:
            while True:
                try:
                    item = pending_items.popleft()
                except IndexError:
                    return
                function(item)
        finally:
            pending_items.clear()

    worker_count = get_thread_count() - 1 if len(pending_items) > 1 else 0
    if not worker_count:
        with discard_buffers_on_error():
            process_items()
        return

    futures: list[Future[None]] = []
    try:
        with defer_interrupts():
            pool = _get_shared_pool(os.getpid(), worker_count)
            for _ in range(min(worker_count, len(pending_items) - 1)):
                futures.append(pool.submit(copy_context().run, _run_in_worker, process_items))
        with discard_buffers_on_error():
            process_items()
    finally:
        pending_items.clear()
        with defer_interrupts():
            started_futures = [future for future in futures if not future.cancel()]
            errors = [future.exception() for future in started_futures]
    for error in errors:
        if error is not None:
            raise error


def _run_in_worker[R](function: Callable[..., R], *arguments: Any) -> R:
    """Call `function` under the active BLAS limit, which is thread-local in some libraries."""
    with discard_buffers_on_error(), limit_blas_threads() if _blas_limit.is_active else nullcontext():
        return function(*arguments)


@cache
def _get_shared_pool(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    """Return the persistent pool. `process_id` gives a forked process, which has no workers, a new one."""
    return ThreadPoolExecutor(worker_count)
