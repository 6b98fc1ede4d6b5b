"""Compare each method's memory estimate with its measured peak. Requires Linux and glibc.

    python scripts/bench_memory.py cprr cprr:k=80,iterations=5 lhrr --items 20000 --depths 200 1000

Each call runs in a new process whose kernels and inputs are already loaded. The peak is the maximum resident
memory during the call minus the resident memory before it. The exit status is 1 if an estimate is below the
peak or above twice the peak.
"""

import argparse
import ctypes
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from synthetic import make_clusters

from ctxexp import rank, rerank
from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.pipeline.reordering import should_reorder
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.space import Ranking, VectorSpace
from ctxexp.utils.filesystem import hash_json
from ctxexp.utils.parallel import get_thread_count

MAX_EXACT_ITEMS = 50_000
WARMUP_ITEMS = 300
VIEW_NOISE = 0.3
"""The noise that distinguishes the inputs of a fusion, relative to each dimension's standard deviation."""


def build_rankings(vectors: np.ndarray, depth: int, input_count: int) -> list[Ranking]:
    """Rank `vectors` and `input_count - 1` noisy views, in the item order that the pipeline would use."""
    rng = np.random.default_rng(0)
    noise_scale = VIEW_NOISE * vectors.std(axis=0)
    views = [vectors]
    views += [
        vectors + noise_scale * rng.standard_normal(vectors.shape, np.float32) for _ in range(input_count - 1)
    ]
    index = "exact" if len(vectors) <= MAX_EXACT_ITEMS else "faiss"
    rankings = [Ranking(rank(view, depth=depth, index=index), VectorSpace(view)) for view in views]
    if not should_reorder(rankings):
        return rankings
    order = compute_locality_order(rankings[0].lists)
    new_ids = np.argsort(order).astype(np.int32)
    return [
        Ranking(new_ids[ranking.lists[order]], VectorSpace(view[order]))
        for ranking, view in zip(rankings, views, strict=True)
    ]


def cache_rankings(arguments: argparse.Namespace, depth: int) -> Path:
    """Return the path of an .npz file with the `lists` and `vectors` of all inputs, writing it if absent."""
    if arguments.features:
        source = [str(arguments.features.resolve()), arguments.features.stat().st_mtime_ns]
    else:
        source = [arguments.items, arguments.dimensions]
    path = arguments.cache_directory / f"{hash_json([source, depth, arguments.inputs])}.npz"
    if path.exists():
        return path
    if arguments.features:
        vectors = np.load(arguments.features).astype(np.float32)
    else:
        vectors = make_clusters(arguments.items, arguments.dimensions)[0]
    rankings = build_rankings(vectors, depth, arguments.inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        np.savez(
            file,
            lists=[ranking.lists for ranking in rankings],
            vectors=[ranking.space.vectors for ranking in rankings],
        )
    return Path(file.name).replace(path)


def read_status_bytes(field: str) -> int:
    """Return a memory field of /proc/self/status in bytes."""
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure_method(name: str, overrides: dict[str, Any], path: Path) -> tuple[int, float | None, float]:
    """Return the peak bytes, the estimated bytes (None if undeclared) and the CPU seconds of one call."""
    method = getattr(rerank, name)
    with np.load(path) as arrays:
        lists, vectors = arrays["lists"], arrays["vectors"]
    input_count, item_count, depth = lists.shape

    warmup = build_rankings(vectors[0, :WARMUP_ITEMS], min(depth, WARMUP_ITEMS // 2), input_count)
    choices = {key: value for key, value in overrides.items() if isinstance(value, str | bool)}
    method.function(
        warmup if method.fuses else warmup[0],
        **method.configure(choices, warmup[0].depth, input_count).parameters,
    )

    rankings = [Ranking(ids, VectorSpace(view)) for ids, view in zip(lists, vectors, strict=True)]
    parameters = method.configure(overrides, depth, input_count).parameters
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise the call reuses freed pages that count as resident.
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    resident_bytes, start_time = read_status_bytes("VmRSS"), time.process_time()
    method.function(rankings if method.fuses else rankings[0], **parameters)
    peak_bytes, seconds = read_status_bytes("VmHWM") - resident_bytes, time.process_time() - start_time

    if method.memory is None:
        return peak_bytes, None, seconds
    size = ProblemSize(
        item_count=item_count,
        depth=depth,
        dimension_count=vectors.shape[2],
        input_count=input_count,
        query_count=0,
        thread_count=get_thread_count(),
    )
    return peak_bytes, method.memory(size, **parameters), seconds


def parse_case(case: str) -> tuple[str, dict[str, Any]]:
    """Split `name:key=value,key=value` into the method name and its parameter overrides."""
    name, _, assignments = case.partition(":")
    pairs = [assignment.split("=") for assignment in assignments.split(",") if assignment]
    return name, {key: yaml.safe_load(value) for key, value in pairs}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=rerank.NAMES, help="METHOD or METHOD:key=value,key=value")
    parser.add_argument("--items", type=int, default=20_000, help="number of synthetic vectors")
    parser.add_argument("--dimensions", type=int, default=128, help="length of the synthetic vectors")
    parser.add_argument("--features", type=Path, help=".npy file to use instead of synthetic vectors")
    parser.add_argument("--depths", type=int, nargs="+", default=[200], help="list depths (L)")
    parser.add_argument("--inputs", type=int, default=1, help="number of inputs to fuse")
    parser.add_argument("--cache-directory", type=Path, default=Path("outputs/bench_memory"))
    return parser.parse_args()


def main() -> int:
    arguments, miss_count = parse_arguments(), 0
    source = arguments.features or f"{arguments.items:,} synthetic vectors"
    print(f"{source}; inputs: {arguments.inputs}; threads: {get_thread_count()}\n")
    print("| Method | L | Peak, MB | Estimate, MB | Ratio | CPU, s |\n|---|--:|--:|--:|--:|--:|")
    for depth in arguments.depths:
        path = cache_rankings(arguments, depth)
        for case in arguments.cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                peak, estimate, seconds = pool.submit(measure_method, *parse_case(case), path).result()
            comparison = "- | -"
            if estimate is not None:
                is_miss = not peak <= estimate <= 2 * peak
                miss_count += is_miss
                comparison = f"{estimate / 1e6:.0f} | {estimate / max(peak, 1):.2f}{' (miss)' * is_miss}"
            print(f"| {case} | {depth} | {peak / 1e6:.0f} | {comparison} | {seconds:.1f} |", flush=True)
    return int(miss_count > 0)


if __name__ == "__main__":
    sys.exit(main())
