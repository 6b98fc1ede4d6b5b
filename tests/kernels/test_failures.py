"""An exception in a kernel or a worker thread reaches the caller, and does not change later results."""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from ctxexp import rerank
from ctxexp.kernels import kernel, notify_on_compile
from ctxexp.kernels.scratch import get_filled_buffer, get_scratch_buffer
from ctxexp.utils.parallel import map_parallel, run_parallel


@pytest.fixture(scope="module")
def fault_reports():
    program = Path(__file__).with_name("fault_injection.py")
    return json.loads(subprocess.check_output([sys.executable, program]))


@pytest.mark.parametrize("thread_count", ["1", "2"])
@pytest.mark.parametrize("name", rerank.NAMES)
def test_method_returns_lists_of_fresh_process_after_each_fault(fault_reports, name, thread_count):
    report = fault_reports[thread_count][name]
    assert report["fault_count"] > 0
    assert report["failures"] == []


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("process_items", [run_parallel, lambda *arguments: list(map_parallel(*arguments))])
def test_failed_item_discards_buffers_of_its_thread(monkeypatch, process_items, thread_count):
    monkeypatch.setenv("CTXEXP_THREADS", str(thread_count))
    barrier, contents = threading.Barrier(thread_count), []

    def get_buffers():
        barrier.wait(60)  # Each thread receives one item.
        return get_scratch_buffer("zeros", 2, np.int32), get_filled_buffer("ones", 2, np.int32(1))

    def write_and_fail(_):
        for buffer in get_buffers():
            buffer[1] = 7
        raise MemoryError

    with pytest.raises(MemoryError):
        process_items(write_and_fail, range(thread_count))
    process_items(lambda _: contents.append(np.array(get_buffers()).tolist()), range(thread_count))
    assert contents == [[[0, 0], [1, 1]]] * thread_count


@pytest.fixture
def default_interrupt_handler():
    """A background job inherits an ignored SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_interrupt_during_compilation_is_raised_after_it(default_interrupt_handler):
    @kernel
    def increment(value):
        return value + 1

    increment._cache.disable()
    with pytest.raises(KeyboardInterrupt), notify_on_compile(lambda: signal.raise_signal(signal.SIGINT)):
        increment(1)
    assert increment.signatures and increment(1) == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@kernel
def wait_until_set(flags):
    """Set `flags[0]`, and return two arrays when another thread has set `flags[1]`."""
    flags[0] = 1
    while not flags.copy()[1]:
        pass
    return flags.copy(), flags.copy()


def test_interrupt_during_kernel_is_keyboard_interrupt(default_interrupt_handler):
    flags = np.zeros(2, np.int64)

    def interrupt_kernel():
        while not flags[0]:
            pass
        signal.raise_signal(signal.SIGINT)
        flags[1] = 1

    wait_until_set(np.ones(2, np.int64))
    thread = threading.Thread(target=interrupt_kernel)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        wait_until_set(flags)
    thread.join()
