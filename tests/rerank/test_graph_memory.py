"""The memory of the methods that work on lists and top-k graphs."""

import tracemalloc
from dataclasses import replace
from functools import cache

import pytest
from support import make_blobs

from ctxexp import rank, rerank
from ctxexp.errors import InputError
from ctxexp.parameters import MAX_ITERATIONS
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.space import Ranking

ITERATIVE_METHODS = ["cprr", "lhrr", "rfe", "rdpac", "rkgraph"]
FUSING_METHODS = [*ITERATIVE_METHODS, "recknngraph"]
METHODS = [*FUSING_METHODS, "bfstree", "rlrecom"]


@pytest.fixture(autouse=True)
def single_thread(monkeypatch):
    monkeypatch.setenv("CTXEXP_THREADS", "1")


@cache
def make_ranking(item_count, depth):
    return Ranking.of(rank(make_blobs((100,) * (item_count // 100))[0], depth=depth))


def measure_allocations(name, inputs, **parameters):
    """Return the peak bytes that a step allocates once its kernels are loaded."""
    method, depth = getattr(rerank, name), inputs[0].depth
    method.configure({}, depth, len(inputs)).run([make_ranking(300, depth)] * len(inputs))
    step = method.configure(parameters, depth, len(inputs))
    tracemalloc.start()
    try:
        step.run(inputs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("input_count", [1, 2])
@pytest.mark.parametrize("name", ITERATIVE_METHODS)
def test_peak_memory_does_not_grow_with_iterations(name, input_count):
    inputs = [make_ranking(300, 40)] * input_count
    short_peak, long_peak = (measure_allocations(name, inputs, iterations=count) for count in (2, 20))
    assert long_peak < 1.2 * short_peak


@pytest.mark.parametrize("name", ITERATIVE_METHODS)
def test_iterations_above_the_limit_are_rejected(name):
    with pytest.raises(InputError, match=f"at most {MAX_ITERATIONS}"):
        getattr(rerank, name).configure({"iterations": MAX_ITERATIONS + 1}, 100)


@pytest.mark.parametrize(
    ("name", "input_count"), [(name, 1) for name in METHODS] + [(name, 3) for name in FUSING_METHODS]
)
def test_estimate_covers_allocations(name, input_count):
    size = ProblemSize(item_count=2000, depth=200, input_count=input_count)
    estimate = getattr(rerank, name).configure({}, size.depth, input_count).estimate_memory(size)
    assert measure_allocations(name, [make_ranking(size.item_count, size.depth)] * input_count) < estimate


@pytest.mark.parametrize("name", METHODS)
def test_estimate_grows_with_k_depth_and_item_count(name):
    size = ProblemSize(item_count=20_000, depth=200)
    step, large_k_step = (getattr(rerank, name).configure({"k": k}, size.depth) for k in (20, 150))
    estimate = step.estimate_memory(size)
    assert large_k_step.estimate_memory(size) > estimate
    added_result_bytes = 8 * size.item_count * (1000 - size.depth)  # The lists and their scores.
    assert step.estimate_memory(replace(size, depth=1000)) > estimate + added_result_bytes
    assert step.estimate_memory(replace(size, item_count=200_000)) > 5 * estimate
