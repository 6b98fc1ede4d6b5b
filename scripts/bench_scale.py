"""Measure how time and memory grow on synthetic collections, and print Markdown tables.

growth   each method at its defaults on 20,000 and 200,000 vectors of 128 dimensions, with L=200
again    the same for a second run in each process, whose memory has been touched before
shapes   seconds on 5,000 items of other kinds, with L=400, at K=5 and K=200
million  a million such vectors from file to measures, as whole processes, with L=200
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timing
from synthetic import make_clusters, make_irregular_collections

from ctxexp import cli, rank, rerank
from ctxexp.runs import Run
from ctxexp.space import Ranking, VectorSpace
from ctxexp.utils.progress import format_byte_count

METHODS = [name for name in rerank.NAMES if name not in ("none", "borda", "rrf")]
ROUND_COUNT = 2


def run_method(name: str, vectors: np.ndarray, lists: np.ndarray, **parameters: int) -> None:
    getattr(rerank, name).configure(parameters, lists.shape[1]).run([Ranking(lists, VectorSpace(vectors))])


def run_saved_input(name: str, directory: Path, item_count: int, is_repeated: bool) -> None:
    """Warm up on a small collection, then write the seconds for `item_count` items to a file."""
    small, full = (
        [np.load(directory / f"{part}{saved_count}.npy") for part in ("vectors", "lists")]
        for saved_count in (2_000, item_count)
    )
    run_method(name, *small)
    if is_repeated:
        run_method(name, *full)
    (directory / "seconds").write_text(str(timing.time_call(partial(run_method, name, *full))[0]))


def measure_run(name: str, directory: Path, item_count: int, is_repeated: bool) -> tuple[float, int]:
    """Return the seconds and peak bytes of a new process's first run, or its second if `is_repeated`."""
    peak = timing.measure_peak_bytes(run_saved_input, name, directory, item_count, is_repeated)
    return float((directory / "seconds").read_text()), peak


def benchmark_growth(methods: list[str], directory: Path, is_repeated: bool = False) -> None:
    for item_count in (2_000, 20_000, 200_000):
        vectors = make_clusters(item_count, 128)[0]
        np.save(directory / f"vectors{item_count}.npy", vectors)
        np.save(directory / f"lists{item_count}.npy", rank(vectors, depth=200))
    timing.print_table_header(
        "20,000 and 200,000 items", "Method", "Seconds", "At 10×", "Growth", "Peak", "At 10×", "Growth"
    )
    for name in methods:
        rounds = [
            [measure_run(name, directory, item_count, is_repeated) for item_count in (20_000, 200_000)]
            for _ in range(ROUND_COUNT)
        ]
        (seconds, peak), (large_seconds, large_peak) = map(min, zip(*rounds, strict=True))
        times = f"{seconds:.2f}", f"{large_seconds:.1f}", f"{large_seconds / seconds:.1f}×"
        timing.print_row(
            name, *times, format_byte_count(peak), format_byte_count(large_peak), f"{large_peak / peak:.1f}×"
        )


def benchmark_shapes(methods: list[str], directory: Path) -> None:
    inputs = {
        kind: (vectors, rank(vectors, depth=400))
        for kind, vectors in make_irregular_collections(5_000).items()
    }
    timing.print_table_header("5,000 items: seconds at K=5 / K=200", "Method", *inputs)
    for name in methods:
        parameter_sets = [{}] if name == "auto" else [{"k": 5}, {"k": 200}]
        run_method(name, *inputs["classes of 5"])
        seconds = [
            [
                timing.time_call(partial(run_method, name, *arrays, **parameters))[0]
                for parameters in parameter_sets
            ]
            for arrays in inputs.values()
        ]
        timing.print_row(name, *(" / ".join(f"{value:.2f}" for value in pair) for pair in seconds))


def benchmark_million(methods: list[str], directory: Path) -> None:
    """The second method finds the lists in the cache, so their time is added to its own."""
    for name, array in zip("xy", make_clusters(1_000_000, 128), strict=True):
        np.save(directory / f"{name}.npy", array)
    overrides = ["dataset=embeddings", f"dataset.path={directory}/x.npy", f"dataset.labels={directory}/y.npy"]
    overrides += ["ranking.depth=200", f"cache_dir={directory}/cache", f"out={directory}/run"]
    rows, search_seconds = [], 0.0
    for name in (name for name in ("cprr", "auto") if name in methods):
        seconds, peak = timing.time_call(
            lambda name=name: timing.measure_peak_bytes(cli.main, [*overrides, f"rerank={name}"])
        )
        run = Run.open(directory / "run")
        seconds, search_seconds = seconds + search_seconds, search_seconds or run.record["seconds"]["lists"]
        scores = (f"{run.stages[stage]['values']['MAP']:.2f}" for stage in ("baseline", "rerank"))
        rows.append(
            [
                name,
                f"{seconds:.0f}",
                f"{search_seconds:.0f}",
                f"{run.record['seconds']['rerank']:.0f}",
                format_byte_count(peak),
                *scores,
            ]
        )
    timing.print_table_header(
        "A million items", "Method", "Seconds", "Search", "Method", "Peak", "MAP before", "MAP after"
    )
    for row in rows:
        timing.print_row(*row)


SUITES = {
    "growth": benchmark_growth,
    "again": partial(benchmark_growth, is_repeated=True),
    "shapes": benchmark_shapes,
    "million": benchmark_million,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=["growth", "shapes", "million"])
    parser.add_argument("--method", nargs="+", choices=METHODS, default=METHODS, metavar="NAME")
    options = parser.parse_args()
    for suite in options.suite:
        with TemporaryDirectory() as temporary_directory:
            SUITES[suite](options.method, Path(temporary_directory))
