import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy  # noqa: F401  (loads a BLAS)
import pytest
import threadpoolctl

from ctxexp.utils.parallel import limit_blas_threads, run_parallel


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture
def host_thread_count():
    with threadpoolctl.threadpool_limits(3, "blas"):
        if get_blas_thread_counts() != {3}:
            pytest.skip("the BLAS thread count cannot be set")
        yield 3


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_limit_lasts_until_last_overlapping_block_exits(host_thread_count, exit_order):
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        threads, blocks = [first_thread, second_thread], [limit_blas_threads(), limit_blas_threads()]
        for thread, block in zip(threads, blocks, strict=True):
            thread.submit(block.__enter__).result()
        early, late = exit_order
        threads[early].submit(blocks[early].__exit__, None, None, None).result()
        assert threads[late].submit(get_blas_thread_counts).result() == {1}
        threads[late].submit(blocks[late].__exit__, None, None, None).result()
        assert get_blas_thread_counts() == {host_thread_count}


def test_limit_is_restored_after_exception(host_thread_count):
    with pytest.raises(KeyboardInterrupt), limit_blas_threads(), limit_blas_threads():
        assert get_blas_thread_counts() == {1}
        raise KeyboardInterrupt
    assert get_blas_thread_counts() == {host_thread_count}


def test_thread_local_limit_applies_to_workers(monkeypatch):
    class FakeMkl(threading.local):
        filepath, internal_api, num_threads = "libmkl_rt.so", "mkl", 8

        def set_num_threads(self, thread_count):
            self.num_threads = thread_count

    class FakeController:
        def select(self, user_api):
            return SimpleNamespace(lib_controllers=[library])

    def record_thread_count(_):
        barrier.wait(60)  # Each thread receives one item.
        thread_counts.append(library.num_threads)

    library, barrier, thread_counts = FakeMkl(), threading.Barrier(2), []
    monkeypatch.setattr(threadpoolctl, "get_cached_controller", FakeController)
    monkeypatch.setenv("CTXEXP_THREADS", "2")
    with limit_blas_threads():
        run_parallel(record_thread_count, range(2))
    run_parallel(record_thread_count, range(2))
    assert thread_counts == [1, 1, 8, 8]


def test_limit_covers_library_loaded_after_first_use(host_thread_count):
    program = """
import threadpoolctl
from ctxexp.utils.parallel import limit_blas_threads
with limit_blas_threads():
    pass
import scipy.linalg
libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
libraries.limit(limits=3)
with limit_blas_threads():
    print({info["num_threads"] for info in libraries.info()})
print({info["num_threads"] for info in libraries.info()})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["{1}", "{3}"]
