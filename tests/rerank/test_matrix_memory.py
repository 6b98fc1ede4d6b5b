"""The memory of the methods that work on distance matrices and sparse encodings."""

import tracemalloc

import pytest
from reference_implementations import make_ranking

from ctxexp import rerank
from ctxexp.errors import InputError
from ctxexp.parameters import MAX_ITERATIONS
from ctxexp.pipeline.steps import ProblemSize

ITERATIVE_NAMES = ["contextrr", "rlsim"]
FUSING_NAMES = [*ITERATIVE_NAMES, "corgraph"]


def measure_step(name, item_count, depth, input_count=1, **parameters):
    """Return the peak bytes that a step allocates after a warm-up call, and its estimate."""
    inputs = [make_ranking(depth, class_sizes=(100,) * (item_count // 100))] * input_count
    step = getattr(rerank, name).configure(parameters, depth, input_count)
    step.run(inputs)
    tracemalloc.start()
    try:
        step.run(inputs)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    size = ProblemSize(item_count=item_count, depth=depth, dimension_count=16, input_count=input_count)
    return peak_bytes, step.estimate_memory(size)


@pytest.fixture(autouse=True)
def single_thread(monkeypatch):
    monkeypatch.setenv("CTXEXP_THREADS", "1")


@pytest.mark.parametrize("depth", [100, 200], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    ("name", "input_count"),
    [(name, 1) for name in [*FUSING_NAMES, "cas", "ecn", "gnn", "kreciprocal"]]
    + [(name, 2) for name in FUSING_NAMES],
)
def test_estimate_covers_allocations(name, input_count, depth):
    peak_bytes, estimate = measure_step(name, 1000, depth, input_count)
    assert peak_bytes < estimate


def test_contextrr_estimate_includes_large_images():
    peak_bytes, estimate = measure_step("contextrr", 300, 300, k=20, side=200, iterations=1)
    assert peak_bytes < estimate < 2 * peak_bytes


@pytest.mark.parametrize("depth", [30, 100], ids=["sparse", "dense"])
@pytest.mark.parametrize("name", ITERATIVE_NAMES)
def test_peak_memory_does_not_grow_with_iterations(name, depth):
    short_peak, long_peak = (measure_step(name, 400, depth, iterations=count)[0] for count in (3, 30))
    assert long_peak < 1.2 * short_peak


@pytest.mark.parametrize("name", ITERATIVE_NAMES)
def test_iterations_above_limit_are_rejected(name):
    with pytest.raises(InputError, match=f"at most {MAX_ITERATIONS}"):
        getattr(rerank, name).configure({"iterations": MAX_ITERATIONS + 1}, 100)
