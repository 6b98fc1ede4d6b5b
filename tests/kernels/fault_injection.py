"""Injects exceptions into every method, and prints as JSON whether its later results changed.

This is a program because Numba's allocator can be replaced only before the first kernel is loaded, and
because the expected lists must come from a process in which nothing has failed.
"""

import ctypes
import json
import os
import random
import threading
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
from numba.core.runtime import _nrt_python

from ctxexp import kernels, rerank
from ctxexp.utils.parallel import thread_state

ALLOCATOR_NAME = "MemInfo_alloc_aligned"
Allocator = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint)
ON_RETURN = 0
"""The fault point at the end of a kernel call. Point i > 0 is the call's i-th allocation."""
LEADING_ALLOCATION_COUNT = 8
"""Later allocations of a call repeat the same lines in a loop, so they are sampled."""


class FaultInjector:
    """Counts the allocations of each kernel, and fails once at `target`: a (kernel, fault point) pair."""

    def __init__(self):
        self.target = None
        self.allocation_counts = defaultdict(int)
        self._failed_thread_buffers, self._buffers_at_fault = {}, {}
        self._current_call = threading.local()
        self._call_compiled, kernels._call_compiled = kernels._call_compiled, self._call_kernel
        self._allocate = Allocator(_nrt_python.c_helpers[ALLOCATOR_NAME])
        self._callback = Allocator(self._allocate_or_fail)
        _nrt_python.c_helpers[ALLOCATOR_NAME] = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _call_kernel(self, kernel, *arguments, **keywords):
        call = self._current_call
        call.kernel, call.allocation_count = kernel, 0
        result = self._call_compiled(kernel, *arguments, **keywords)
        self.allocation_counts[kernel] = max(self.allocation_counts[kernel], call.allocation_count)
        if self._consume_target(kernel, ON_RETURN):
            raise KeyboardInterrupt
        return result

    def _allocate_or_fail(self, byte_count, alignment):
        call = self._current_call
        call.allocation_count += 1
        should_fail = self._consume_target(call.kernel, call.allocation_count)
        return None if should_fail else self._allocate(byte_count, alignment)

    def _consume_target(self, kernel, point):
        if is_target := self.target == (kernel, point):
            self.target = None
            self._failed_thread_buffers = thread_state.buffers
            self._buffers_at_fault = dict(thread_state.buffers)
        return is_target

    def has_stale_buffers(self):
        """Return whether the thread of the last fault still has a buffer that it had at that time."""
        return any(
            self._failed_thread_buffers.get(key) is buffer for key, buffer in self._buffers_at_fault.items()
        )

    def list_targets(self, run):
        """Return the fault points of all kernels that `run` calls."""
        self.allocation_counts.clear()
        run()
        rng, targets = random.Random(0), []
        for kernel, allocation_count in self.allocation_counts.items():
            points = range(min(allocation_count, LEADING_ALLOCATION_COUNT) + 1)
            later_points = range(len(points), allocation_count + 1)
            sampled_points = rng.sample(later_points, min(2, len(later_points)))
            targets += [(kernel, point) for point in (*points, *sampled_points)]
        return targets


def route_items_to_workers():
    """Make the main thread wait for each task that it submits: otherwise it processes small inputs alone."""
    submit = ThreadPoolExecutor.submit

    def submit_and_wait(pool, *arguments):
        future = submit(pool, *arguments)
        if threading.current_thread() is threading.main_thread():
            wait([future])
        return future

    ThreadPoolExecutor.submit = submit_and_wait


def make_runs(method):
    """Return calls of `method` on one input and, if it supports them, on separate queries and two inputs."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(68, 8)) + 2 * rng.normal(size=(4, 8)).repeat(17, axis=0)
    inputs = [{"features": features}]
    if method.independent:
        inputs.append({"features": features[:64], "queries": features[64:]})
    if method.fuses:
        inputs.append({"features": [features, features[:, :5]]})
    return [partial(method, depth=24, **arguments) for arguments in inputs]


def inject_faults(injector, runs, expected_lists):
    """Return the number of injected faults, and a description of each one that had a wrong effect."""
    tested_targets, failures = set(), []
    for run, expected in zip(runs, expected_lists, strict=True):
        for kernel, point in injector.list_targets(run):
            if (kernel, point) in tested_targets:
                continue
            tested_targets.add((kernel, point))
            injector.target = kernel, point
            expected_error = KeyboardInterrupt if point == ON_RETURN else MemoryError
            try:
                run()
                failures.append(f"{kernel.__name__}, point {point}: no exception")
            except expected_error:
                # On a small input, the next run can overwrite a stale entry before it reads it.
                if injector.has_stale_buffers():
                    failures.append(f"{kernel.__name__}, point {point}: scratch buffers were kept")
                if not np.array_equal(run(), expected):
                    failures.append(f"{kernel.__name__}, point {point}: the next result changed")
    return {"fault_count": len(tested_targets), "failures": failures}


def main():
    warnings.simplefilter("ignore")
    injector = FaultInjector()
    route_items_to_workers()
    runs = {name: make_runs(getattr(rerank, name)) for name in rerank.NAMES}
    expected_lists = {name: [run() for run in runs[name]] for name in runs}
    reports = {}
    for thread_count in ("1", "2"):
        os.environ["CTXEXP_THREADS"] = thread_count
        reports[thread_count] = {
            name: inject_faults(injector, runs[name], expected_lists[name]) for name in runs
        }
    print(json.dumps(reports))


if __name__ == "__main__":
    main()
