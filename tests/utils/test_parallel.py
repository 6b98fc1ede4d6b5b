import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from ctxexp.utils.parallel import map_parallel, run_parallel


@pytest.fixture(autouse=True, params=[1, 4])
def thread_count(request, monkeypatch):
    monkeypatch.setenv("CTXEXP_THREADS", str(request.param))
    return request.param


@pytest.fixture(params=[run_parallel, lambda *arguments: list(map_parallel(*arguments))], ids=["run", "map"])
def process_items(request):
    return request.param


def test_nested_calls_process_every_item_once(process_items):
    pairs = []
    process_items(lambda i: process_items(lambda j: pairs.append((i, j)), range(9)), range(9))
    assert sorted(pairs) == list(itertools.product(range(9), repeat=2))


def test_map_parallel_preserves_order():
    assert list(map_parallel(abs, range(0, -50, -1))) == list(range(50))


def test_map_parallel_bounds_lookahead(thread_count):
    items = itertools.count()
    assert next(map_parallel(abs, items)) == 0
    assert next(items) <= 3 * thread_count + 1


def test_exception_in_any_thread_reaches_caller(process_items):
    with pytest.raises(IndexError):
        process_items(lambda index: [0][index // 99], range(100))
    with pytest.raises(ZeroDivisionError):
        process_items(lambda divisor: 1 / divisor, range(-50, 50))


def test_workers_see_context_variables_of_caller(process_items, thread_count):
    variable, barrier, values = ContextVar("variable", default=None), threading.Barrier(thread_count), []

    def record_value(_):
        barrier.wait(60)  # Each thread receives one item.
        values.append(variable.get())

    for value in ("first", "second"):
        with variable.set(value):
            process_items(record_value, range(thread_count))
    assert values == ["first"] * thread_count + ["second"] * thread_count


def test_interrupt_inside_pool_is_deferred(process_items, monkeypatch, thread_count):
    submit, submitted_futures = ThreadPoolExecutor.submit, []

    def interrupt_and_submit(pool, *arguments):
        signal.raise_signal(signal.SIGINT)
        submitted_futures.append(submit(pool, *arguments))
        return submitted_futures[-1]

    monkeypatch.setenv("CTXEXP_THREADS", str(thread_count + 1))
    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupt_and_submit)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            process_items(abs, range(100))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert submitted_futures and all(future.done() for future in submitted_futures)
