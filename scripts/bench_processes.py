"""Time whole processes, start-up and files included, and print Markdown tables.

start   help, a repeated run, a sweep's cost for each job, and compiling with nothing cached
stack   Corel5k from features to its table, against the papers' stack (needs UDLF_BIN)
config  `ctxexp udlf config.ini` against the binary, for each method on Corel5k (needs UDLF_BIN)
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timing
from bench_methods import DEPTHS

from ctxexp import rank
from ctxexp.runs import Run
from ctxexp.udlf import binary, defaults, files

CTXEXP = [sys.executable, "-m", "ctxexp"]
COMPILE_TIMER_CODE = """
import sys
from numba.core import event
from ctxexp.cli import main
with event.install_recorder("numba:compile") as recorder:
    main([])
seconds = depth = 0
for time, record in recorder.buffer:
    if record.is_start and not depth:
        start, is_ctxexp_kernel = time, record.data["dispatcher"].py_func.__module__.startswith("ctxexp")
    depth += 1 if record.is_start else -1
    if not depth and is_ctxexp_kernel:
        seconds += time - start
print(seconds)
"""


def time_process(directory: Path, *arguments: object, **variables: str) -> tuple[float, str]:
    """Run a command with additional environment `variables`. Return its seconds and standard output."""
    run_options = {
        "cwd": directory,
        "env": os.environ | variables,
        "capture_output": True,
        "text": True,
        "check": True,
    }
    return timing.time_call(lambda: subprocess.run(list(map(str, arguments)), **run_options).stdout)


def benchmark_startup(options: argparse.Namespace, directory: Path) -> None:
    timing.print_table_header("Start-up", "What", "Seconds")
    flowers = [*CTXEXP, "dataset=flowers", f"data_dir={options.images}"]
    timing.print_row(
        "`ctxexp --help`",
        f"{timing.select_fastest(lambda: time_process(directory, *CTXEXP, '--help'))[0]:.2f}",
    )
    time_process(directory, *flowers, "rerank=cprr,lhrr,rfe")
    repeated_seconds = timing.select_fastest(lambda: time_process(directory, *flowers, "rerank=cprr"))[0]
    timing.print_row("A repeated run of Flowers with CPRR", f"{repeated_seconds:.2f}")
    total_seconds = time_process(
        directory, *flowers, "rerank=cprr,lhrr,rfe", "rerank.k=range(20,201,20)", "out=sweep"
    )[0]
    method_seconds = [run.record["seconds"]["rerank"] for run in Run.find_all(directory / "sweep")]
    timing.print_row(
        "A job of a 30-job sweep, beyond its method",
        f"{(total_seconds - sum(method_seconds)) / len(method_seconds):.2f}",
    )
    empty_cache_variables = {
        "NUMBA_CACHE_DIR": str(directory / "numba"),
        "CTXEXP_CACHE": str(directory / "cache"),
    }
    total_seconds, output = time_process(
        directory, sys.executable, "-c", COMPILE_TIMER_CODE, **empty_cache_variables
    )
    timing.print_row("Plain `ctxexp` with nothing cached or compiled", f"{total_seconds:.1f}")
    timing.print_row("Of that, compiling our kernels", f"{float(output.splitlines()[-1]):.1f}")


def benchmark_stack(options: argparse.Namespace, directory: Path) -> None:
    """The stack runs once for all K. Its time for one K is the total minus the time of the other six."""
    timing.print_table_header("Corel5k, from features", "Job", "Papers' stack s", "Ours s", "Faster")
    features, labels = (options.features / f"corel5k_{name}.npy" for name in ("resnet50", "labels"))
    k_values = [10, 20, 30, 40, 50, 60, 100]  # UDLF's time grows with K², so larger ones would favor ctxexp
    total_seconds, output = time_process(
        directory,
        sys.executable,
        Path(__file__).absolute().with_name("papers_stack.py"),
        features,
        labels,
        *k_values,
    )
    other_k_seconds = sum(row["seconds"] for row in map(json.loads, output.splitlines()) if row["k"] != 100)
    data_overrides = [
        "dataset=embeddings",
        f"dataset.path={features}",
        f"dataset.labels={labels}",
        "projection=umap",
    ]
    for job, k, peer_seconds in (
        ("UMAP and three re-rankers", [100], total_seconds - other_k_seconds),
        ("The same for 7 values of K", k_values, total_seconds),
    ):
        arguments = ["rerank=cprr,lhrr,rfe", f"rerank.k={','.join(map(str, k))}", f"cache_dir=cache{len(k)}"]
        seconds = time_process(directory, *CTXEXP, *data_overrides, *arguments)[0]
        timing.print_row(job, f"{peer_seconds:.0f}", f"{seconds:.1f}", f"{peer_seconds / seconds:.1f}×")


def benchmark_config(options: argparse.Namespace, directory: Path) -> None:
    timing.print_table_header(
        "A config file, 5,000 items, lists in and out", "Method", "UDLF s", "Ours s", "Faster"
    )
    labels = np.load(options.features / "corel5k_labels.npy")
    item_count = len(labels)
    lists = rank(np.load(options.features / "corel5k_resnet50.npy"), depth=item_count)
    files.write_lines(directory / "list.txt", range(item_count))
    files.write_lines(directory / "classes.txt", (f"{item}:{label}" for item, label in enumerate(labels)))
    shipped_values = {
        "PARAM_RKGRAPH_L": 700,
        "PARAM_CORGRAPH_K": 25,
        "PARAM_RDPAC_P": 0.6,
        "PARAM_RDPAC_PL": 0.99,
        "PARAM_RFE_L": 400,
    }
    for method, depth in DEPTHS.items():
        files.write_lists(directory / "input.txt", lists[:, :depth], range(item_count))
        keys = defaults.GENERAL | {
            f"PARAM_{method.upper()}_{key}": value for key, value in defaults.METHODS[method.upper()].items()
        }
        keys |= shipped_values | {
            "UDL_METHOD": method.upper(),
            "SIZE_DATASET": item_count,
            "INPUT_FILE_FORMAT": "RK",
        }
        files.write_config(directory / "config.ini", keys)
        peer_seconds = timing.select_fastest(
            lambda: time_process(directory, binary.find_binary(), "config.ini")
        )[0]
        time_process(directory, *CTXEXP, "udlf", "config.ini")
        seconds = timing.select_fastest(lambda: time_process(directory, *CTXEXP, "udlf", "config.ini"))[0]
        timing.print_row(method, f"{peer_seconds:.2f}", f"{seconds:.2f}", f"{peer_seconds / seconds:.1f}×")


SUITES = {"start": benchmark_startup, "stack": benchmark_stack, "config": benchmark_config}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", type=lambda path: Path(path).absolute(), help="as for bench_methods.py")
    parser.add_argument("images", type=lambda path: Path(path).absolute(), help="a data_dir")
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    options = parser.parse_args()
    if options.suite != ["start"] and not binary.find_binary():
        sys.exit("there is no UDLF binary to compare with; set UDLF_BIN, or use --suite start")
    for name in options.suite:
        with TemporaryDirectory() as temporary_directory:
            SUITES[name](options, Path(temporary_directory))
