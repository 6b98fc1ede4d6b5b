"""Time the loading of embeddings from CSV, JSON Lines and Parquet, beside pandas and pyarrow alone.

The libraries only parse. ctxexp also assigns roles, builds one array, validates it and hashes it.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from ctxexp.datasets.embeddings import load_embeddings

type Reader = Callable[[str], object]

READERS: dict[str, tuple[Reader, Reader]] = {
    ".csv": (pd.read_csv, pyarrow.csv.read_csv),
    ".jsonl": (lambda path: pd.read_json(path, lines=True), pyarrow.json.read_json),
    ".parquet": (pd.read_parquet, pyarrow.parquet.read_table),
}
FILE_NAMES = ("columns.csv", "lists.jsonl", "lists.parquet", "columns.parquet")


def write_sample(path: Path, vectors: np.ndarray) -> None:
    """Write a name, a label and a vector per item, with a column per dimension or with lists."""
    item_count, dimension_count = vectors.shape
    columns = {
        "name": [f"{row}.jpg" for row in range(item_count)],
        "label": [row % 100 for row in range(item_count)],
    }
    if path.suffix == ".jsonl":
        with path.open("wb") as file:
            for name, label, vector in zip(*columns.values(), vectors, strict=True):
                record = {"name": name, "label": label, "embedding": vector.astype(float).round(8).tolist()}
                file.write(msgspec.json.encode(record) + b"\n")
        return
    if path.stem == "lists":
        offsets = np.arange(item_count + 1) * dimension_count
        columns["embedding"] = pa.ListArray.from_arrays(offsets, vectors.ravel())
    else:
        columns |= {f"f{column}": values for column, values in enumerate(np.ascontiguousarray(vectors.T))}
    write_table = pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table
    write_table(pa.table(columns), path)


def time_reader(read: Reader, path: Path, clock: Callable[[], float]) -> float:
    """Return the best time of up to three calls; a slow reader is called once."""
    durations: list[float] = []
    while len(durations) < 3 and sum(durations) < 3:
        start = clock()
        read(str(path))
        durations.append(clock() - start)
    return min(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--dimensions", type=int, default=512)
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for a busy machine")
    parser.add_argument("--files", nargs="+", choices=FILE_NAMES, default=FILE_NAMES)
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    vectors = np.random.default_rng(0).standard_normal((arguments.items, arguments.dimensions), np.float32)
    print("| File | pandas, s | pyarrow, s | ctxexp, s | Ratio to the faster |\n|---|--:|--:|--:|--:|")
    for file_name in arguments.files:
        with TemporaryDirectory() as directory:
            write_sample(path := Path(directory, file_name), vectors)
            readers = (*READERS[path.suffix], lambda path: load_embeddings(path=path))
            *library_seconds, seconds = (time_reader(read, path, clock) for read in readers)
        cells = [
            file_name,
            *(f"{value:.2f}" for value in (*library_seconds, seconds, seconds / min(library_seconds))),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
