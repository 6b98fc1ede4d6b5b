"""Check and time exact search on a GPU and the thread scaling of the CPU stages, as Markdown tables."""

import argparse
import hashlib
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timing
from synthetic import make_clusters

import ctxexp
from ctxexp import rerank
from ctxexp.utils.parallel import get_thread_count

SEARCH_SHAPES = ((1_000_000, 128, 200), (200_000, 512, 1000))
"""Item count, dimension count and depth."""
BASELINE_SCORE_COUNTS = (2**26, 2**28, 2**30, 2**32)
"""The sizes of the baseline's distance block, of which the fastest is used."""
CHECKED_QUERY_COUNT = 1000
NEAR_TIE_TOLERANCE = 1e-6
KERNEL_NAMES = ("triton", "torch")
STAGES = ("search", "cprr", "lhrr", "rfe", "auto", "measures")
STAGE_SHAPE = (200_000, 128, 200)


def rank_with_cdist(vectors: np.ndarray, depth: int, device: str, block_size: int) -> np.ndarray:
    """The baseline: float32 `cdist` and `topk` in blocks, with one upload and one download."""
    import torch

    gallery = torch.from_numpy(vectors).to(device)
    blocks = gallery.split(block_size)
    lists = [torch.cdist(block, gallery).topk(depth, largest=False).indices.int() for block in blocks]
    return torch.cat(lists).cpu().numpy()


def select_baseline_block_size(vectors: np.ndarray, depth: int, device: str) -> int:
    """Return the block size with the least time for each query, among those that fit in memory."""
    import torch

    gallery, seconds = torch.from_numpy(vectors).to(device), {}

    def search_blocks(block_size: int, block_count: int) -> None:
        for _ in range(block_count):
            lists = torch.cdist(gallery[:block_size], gallery).topk(depth, largest=False).indices
        lists[0, 0].item()  # waits for the device

    for score_count in BASELINE_SCORE_COUNTS:
        block_size, block_count = min(score_count // len(vectors), len(vectors)), max(1, 2**31 // score_count)
        block_size -= block_size % 64 if block_size > 64 else 0
        try:
            search_blocks(block_size, 1)
        except torch.OutOfMemoryError:
            break
        total_seconds = timing.time_call(partial(search_blocks, block_size, block_count))[0]
        seconds[block_size] = total_seconds / (block_size * block_count)
    return min(seconds, key=seconds.__getitem__)


def measure_list_error(vectors: np.ndarray, lists: np.ndarray, device: str) -> float:
    """Return the largest relative difference from the float64 distance at the same rank, on sampled rows."""
    import torch

    gallery, error = torch.from_numpy(vectors).to(device).double(), 0.0
    rows = np.random.default_rng(0).choice(len(vectors), CHECKED_QUERY_COUNT, replace=False)
    for block in np.array_split(rows, 10):
        ids = torch.from_numpy(lists[block]).to(device).long()
        assert (ids.sort().values.diff() > 0).all(), "a list repeats an id"
        expected_ids = torch.cdist(gallery[block], gallery).topk(ids.shape[1], largest=False).indices
        actual, expected = ((gallery[x] - gallery[block, None]).norm(dim=2) for x in (ids, expected_ids))
        error = max(error, float(((actual - expected).abs() / expected.clamp(min=1e-30)).max()))
    return error


def benchmark_search(device: str, kernel_names: Sequence[str], size_factor: float) -> bool:
    """Print the table of exact search, and return whether all lists are float64's up to near ties."""
    columns = "Vectors", "L", "Data", "cdist and topk s", "Block", "Kernels", "ctxexp s", "Speedup", "Error"
    timing.print_table_header("Exact search", *columns)
    errors = []
    for item_count, dimension_count, depth in SEARCH_SHAPES:
        shape = int(item_count * size_factor), dimension_count
        collections = {
            "clustered": make_clusters(*shape)[0],
            "Gaussian": np.random.default_rng(0).standard_normal(shape, np.float32),
        }
        block_size = select_baseline_block_size(collections["clustered"], depth, device)
        for name, vectors in collections.items():
            baseline = partial(rank_with_cdist, vectors, depth, device, block_size)
            baseline_seconds = timing.select_fastest(partial(timing.time_call, baseline))[0]
            rank_vectors = partial(ctxexp.rank, vectors, depth=depth, device=device)
            for kernels in kernel_names:
                os.environ["CTXEXP_TRITON"] = "1" if kernels == "triton" else "0"
                rank_vectors(queries=vectors[:256])  # compiles the kernels
                seconds, lists = timing.select_fastest(partial(timing.time_call, rank_vectors))
                errors.append(measure_list_error(vectors, lists, device))
                timing.print_row(
                    *(
                        f"{shape[0]:,} × {dimension_count}",
                        depth,
                        name,
                        f"{baseline_seconds:.2f}",
                        block_size,
                    ),
                    *(kernels, f"{seconds:.2f}", f"{baseline_seconds / seconds:.1f}×", f"{errors[-1]:.0e}"),
                )
    return max(errors) < NEAR_TIE_TOLERANCE


def save_stage_inputs(path: Path, item_count: int, device: str) -> None:
    vectors, labels = make_clusters(item_count, STAGE_SHAPE[1])
    lists = ctxexp.rank(vectors, depth=STAGE_SHAPE[2], device=device)
    np.savez(path, vectors=vectors, labels=labels, lists=lists)


def load_stage(stage: str, path: Path) -> Callable[[], np.ndarray]:
    """Return a function that runs `stage` on the inputs in `path`."""
    with np.load(path) as inputs:
        vectors, labels, lists = inputs["vectors"], inputs["labels"], inputs["lists"]
    if stage == "search":
        return partial(ctxexp.rank, vectors, depth=lists.shape[1], index="exact")
    if stage == "measures":
        return lambda: np.stack(list(ctxexp.measure(lists, labels, per_query=True).values()))
    return partial(getattr(rerank, stage), lists, features=vectors if stage == "auto" else None)


def time_stage(stage: str, directory: Path, thread_count: int) -> tuple[float, str]:
    """Return the wall time of `stage` on `thread_count` threads, and a hash of its result."""
    os.environ["CTXEXP_THREADS"] = str(thread_count)
    run_stage = load_stage(stage, directory / "inputs.npz")
    # Search compiles the same kernels on a small input. The other stages choose theirs by the item count.
    (load_stage(stage, directory / "small.npz") if stage == "search" else run_stage)()
    seconds, result = timing.select_fastest(partial(timing.time_call, run_stage))
    return seconds, hashlib.sha256(result).hexdigest()


def run_gpu_tests() -> bool:
    path = Path(__file__).parents[1] / "tests" / "neighbors" / "test_gpu.py"
    return subprocess.run([sys.executable, "-m", "pytest", path, "-k", "cuda"], check=False).returncode == 0


def benchmark_extraction(data_directory: Path, device: str) -> bool:
    script = Path(__file__).with_name("bench_gpu_extraction.py")
    command = [sys.executable, script, data_directory / "flowers", "--device", device]
    return subprocess.run(command, check=False).returncode == 0


def run_benchmarks(options: argparse.Namespace, directory: Path, pool: ProcessPoolExecutor) -> bool:
    """Run the selected parts, and return whether all checks pass. Single-thread timings run concurrently."""
    thread_count, checks = get_thread_count(), []
    stages = options.stages if "threads" in options.parts else ()
    if stages:
        save_stage_inputs(directory / "inputs.npz", int(STAGE_SHAPE[0] * options.size_factor), options.device)
        save_stage_inputs(directory / "small.npz", 5000, options.device)
    single_thread_runs = {stage: pool.submit(time_stage, stage, directory, 1) for stage in stages}
    if "tests" in options.parts:
        checks.append(run_gpu_tests())
    if "search" in options.parts:
        checks.append(benchmark_search(options.device, options.kernels, options.size_factor))
    single_thread_results = {stage: run.result() for stage, run in single_thread_runs.items()}
    if stages:
        columns = "Stage", "1 thread s", f"{thread_count} threads s", "Speedup", "Identical"
        timing.print_table_header("Threads", *columns)
    for stage, (single_seconds, expected_hash) in single_thread_results.items():
        seconds, result_hash = pool.submit(time_stage, stage, directory, thread_count).result()
        checks.append(result_hash == expected_hash)
        times = f"{single_seconds:.3f}", f"{seconds:.3f}", f"{single_seconds / seconds:.1f}×"
        timing.print_row(stage, *times, "yes" if checks[-1] else "NO")
    if options.data_directory:
        checks.append(benchmark_extraction(options.data_directory, options.device))
    return all(checks)


def main() -> None:
    import torch

    parts = "tests", "search", "threads"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory",
        type=Path,
        nargs="?",
        help="a data_dir that contains Flowers, to time extraction too",
    )
    parser.add_argument("--device", default="cuda", help="with cpu, use --parts threads")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--kernels", nargs="+", choices=KERNEL_NAMES, default=KERNEL_NAMES)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--size-factor", type=float, default=1.0, help="multiplies the item counts")
    options = parser.parse_args()
    device_name = torch.cuda.get_device_name(options.device) if "cuda" in options.device else options.device
    print(f"{device_name}, torch {torch.__version__}; {timing.describe_machine()}", flush=True)
    process_count = max(1, min(len(STAGES), get_thread_count() // 2))
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as directory, ProcessPoolExecutor(process_count, context) as pool:
        if not run_benchmarks(options, Path(directory), pool):
            sys.exit("a check failed; see the tests, and the Error and Identical columns")


if __name__ == "__main__":
    main()
