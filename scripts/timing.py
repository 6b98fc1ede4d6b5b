"""Helpers of the benchmarks: warm timings, peak memory, and Markdown tables that are printed row by row."""

import multiprocessing
import platform
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter
from typing import Any

from ctxexp.utils.parallel import get_thread_count

REPEAT_TIMEOUT = 2.0
"""Total seconds after which a measurement is not repeated."""
MAX_REPEAT_COUNT = 5


def select_fastest[T](measure: Callable[[], tuple[float, T]]) -> tuple[float, T]:
    """Call `measure` repeatedly, and return the (seconds, result) pair with the fewest seconds."""
    start = perf_counter()
    fastest = measure()
    for _ in range(MAX_REPEAT_COUNT - 1):
        if perf_counter() - start > REPEAT_TIMEOUT:
            break
        fastest = min(fastest, measure(), key=lambda pair: pair[0])
    return fastest


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the wall time of one call of `function` in seconds, and its result."""
    start = perf_counter()
    result = function()
    return perf_counter() - start, result


def time_warm_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the best wall time of `function` and its result, after one warm-up call."""
    function()
    return select_fastest(lambda: time_call(function))


def measure_peak_bytes(function: Callable[..., object], *arguments: Any) -> int:
    """Return the peak resident memory of a new process that calls `function`, including its imports."""
    # A direct child would inherit this process's ru_maxrss; a child of an empty fork server does not.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_call_and_get_peak_bytes, function, *arguments).result()


def _call_and_get_peak_bytes(function: Callable[..., object], *arguments: Any) -> int:
    function(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def describe_machine() -> str:
    return (
        f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}, "
        f"threads: {get_thread_count()}"
    )


def print_table_header(title: str, *columns: str) -> None:
    """Start a Markdown table, which `print_row` continues."""
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
