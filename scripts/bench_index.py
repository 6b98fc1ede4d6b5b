"""Measure `Index`: its quality, its search speed beside faiss, its build and load, and its updates.

    python scripts/bench_index.py --quality --updates --features DIRECTORY
    python scripts/bench_index.py --speed --build --additions --items 20000 --dimensions 512
    python scripts/bench_index.py --speed --items 1000000 --dimensions 128 --index million.index

DIRECTORY contains DATASET_MODEL.npy and DATASET_labels.npy. Every tenth item is a query, and MAP is in
percent at depth 1,000. The timings use simulated clusters. --speed reuses the index at --index, or saves one
there; --build always builds one, each side in a new process.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from auto_ablation import LabeledSet, load_sets
from synthetic import make_clusters
from timing import describe_machine, print_row, print_table_header, time_call, time_warm_call

from ctxexp import Index, measure, rank
from ctxexp.index.settings import LARGE_GALLERY_DEPTH
from ctxexp.neighbors.search import MAX_EXACT_ITEMS
from ctxexp.rerank import auto

QUERY_COUNT = 1000
BATCH_SIZE = 50


def split_queries(dataset: LabeledSet) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the gallery and of the queries."""
    is_query = np.arange(len(dataset.labels)) % 10 == 0
    return np.flatnonzero(~is_query), np.flatnonzero(is_query)


def print_quality(datasets: list[LabeledSet]) -> None:
    columns = ["Plain", "Joint `auto`", "`Index`", "Share of the gain, %", "Rank-1, plain", "Rank-1, `Index`"]
    print_table_header("Quality", "Set", *columns)
    table = []
    for dataset in datasets:
        gallery_rows, query_rows = split_queries(dataset)
        gallery, queries = dataset.values[gallery_rows], dataset.values[query_rows]
        index = Index.build(gallery)
        lists = index.search(queries, 1000)[1]
        assert all((index.search(queries[i], 1000)[1] == lists[i]).all() for i in range(0, len(queries), 10))
        assert (gallery[index.search(gallery, 1)[1][:, 0]] == gallery).all()
        plain, joint, alone = (
            measure(result, dataset.labels[gallery_rows], query_labels=dataset.labels[query_rows])
            for result in (
                rank(gallery, queries=queries),
                auto(features=gallery, queries=queries, joint=True),
                lists,
            )
        )
        share = 100 * (alone["MAP"] - plain["MAP"]) / (joint["MAP"] - plain["MAP"])
        table.append([plain["MAP"], joint["MAP"], alone["MAP"], share, plain["CMC@1"], alone["CMC@1"]])
        print_row(dataset.name, *(f"{value:.1f}" for value in table[-1]))
    print_row("Mean", *(f"{value:.1f}" for value in np.mean(table, axis=0)))


def print_updates(datasets: list[LabeledSet], seed: int) -> None:
    """Build on 75% of the gallery, without a tenth of the classes; add the rest in batches; remove 5%."""
    print_table_header(
        "Updates", "Set", "Fresh build", "After the additions", "Fresh build", "After the removal"
    )
    for dataset in datasets:
        rng, (gallery_rows, query_rows) = np.random.default_rng(seed), split_queries(dataset)
        classes = rng.permutation(np.unique(dataset.labels))
        is_late = np.isin(dataset.labels[gallery_rows], classes[: max(1, len(classes) // 10)])
        rows = gallery_rows[np.argsort(rng.random(len(gallery_rows)) + is_late)]
        early_rows, late_rows = np.split(rows, [3 * len(rows) // 4])
        index, cells = Index.build(dataset.values[early_rows], early_rows), []
        for batch in np.split(rng.permutation(late_rows), range(BATCH_SIZE, len(late_rows), BATCH_SIZE)):
            index.add(dataset.values[batch], batch)
        for removed_rows in (rows[:0], rng.choice(rows, len(rows) // 20, replace=False)):
            index.remove(removed_rows)
            live_rows = np.setdiff1d(rows, removed_rows)
            for source in (Index.build(dataset.values[live_rows], live_rows), index):
                ids = source.search(dataset.values[query_rows], 1000)[1]
                assert np.isin(ids, live_rows).all()
                lists, labels = np.searchsorted(live_rows, ids), dataset.labels
                cells.append(measure(lists, labels[live_rows], query_labels=labels[query_rows])["MAP"])
        print_row(dataset.name, *(f"{value:.2f}" for value in cells))


def make_gallery(item_count: int, dimension_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a gallery, `QUERY_COUNT` queries, and the labels of both."""
    vectors, labels = make_clusters(item_count + QUERY_COUNT, dimension_count)
    return vectors[:item_count], vectors[item_count:], labels


def print_speed(item_count: int, dimension_count: int, path: Path) -> None:
    import faiss

    gallery, queries, labels = make_gallery(item_count, dimension_count)
    if not path.exists():
        Index.build(gallery).save(path)
    flat_index = faiss.IndexFlatL2(dimension_count)
    flat_index.add(gallery)
    columns = ["p50, ms", "p99, ms", f"Batch of {QUERY_COUNT:,}, s", "P@10"]
    print_table_header(f"Search with k=10 in {item_count:,} × {dimension_count}", "Index", *columns)
    for name, search in (("`Index`", Index.load(path).search), ("faiss's flat index", flat_index.search)):
        batch_seconds, (_, ids) = time_warm_call(partial(search, queries, 10))
        seconds = [time_call(partial(search, query[None], 10))[0] for query in queries[:500]]
        latencies = (f"{1000 * value:.2f}" for value in np.percentile(seconds, [50, 99]))
        precision = 100 * (labels[ids] == labels[item_count:, None]).mean()
        print_row(name, *latencies, f"{batch_seconds:.3f}", f"{precision:.1f}")


def measure_build(item_count: int, dimension_count: int, path: Path | None) -> tuple[float, int]:
    """Return the seconds and the process's peak bytes of a build that is saved to `path`, or of `auto`."""
    warnings.simplefilter("ignore")
    gallery = make_gallery(item_count, dimension_count)[0]
    depth = LARGE_GALLERY_DEPTH if item_count > MAX_EXACT_ITEMS else None
    build: Callable[[np.ndarray], object] = Index.build if path else lambda x: auto(features=x, depth=depth)
    build(gallery[:5000])  # loads the kernels
    seconds, result = time_call(partial(build, gallery))
    if path and isinstance(result, Index):
        result.save(path)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def print_build(item_count: int, dimension_count: int, path: Path) -> None:
    print_table_header(f"Build of {item_count:,} × {dimension_count}", "Job", "Seconds", "Peak, GB")
    for name, destination in (("`Index.build`", path), ("A batch run of `auto`", None)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            seconds, peak_bytes = pool.submit(
                measure_build, item_count, dimension_count, destination
            ).result()
        print_row(name, f"{seconds:.2f}", f"{peak_bytes / 1e9:.2f}")
        if destination:
            gigabytes = sum(file.stat().st_size for file in path.iterdir()) / 1e9
            print_row(
                f"`Index.load` of {gigabytes:.2f} GB", f"{time_call(partial(Index.load, path))[0]:.3f}", ""
            )


def print_additions(item_count: int, dimension_count: int) -> None:
    """Time the additions that take an index from 75% of the items to all, including new classes."""
    gallery, _, labels = make_gallery(item_count, dimension_count)
    rng = np.random.default_rng(0)
    order = np.argsort(rng.random(item_count) + (labels[:item_count] % 10 == 0))
    early_rows, late_rows = np.split(order, [3 * item_count // 4])
    index, batches = (
        Index.build(gallery[early_rows]),
        np.array_split(rng.permutation(late_rows), len(late_rows) // BATCH_SIZE),
    )
    seconds = [time_call(partial(index.add, gallery[batch]))[0] for batch in batches]
    build_seconds = time_call(partial(Index.build, gallery))[0]
    print_table_header(
        f"Additions of {BATCH_SIZE} to {item_count:,} × {dimension_count}", "Job", "Seconds", "Of a build"
    )
    for name, value in (
        ("Median", np.median(seconds)),
        ("Mean", np.mean(seconds)),
        ("Slowest", max(seconds)),
    ):
        print_row(name, f"{value:.4f}", f"{value / build_seconds:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag in ("quality", "speed", "build", "updates", "additions"):
        parser.add_argument(f"--{flag}", action="store_true")
    parser.add_argument("--features", type=Path, help="the labeled sets for --quality and --updates")
    parser.add_argument("--seed", type=int, default=0, help="of the split for --updates")
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--dimensions", type=int, default=512)
    parser.add_argument("--index", type=Path, help="where to keep the index of the simulated items")
    options = parser.parse_args()
    if (options.quality or options.updates) and not options.features:
        parser.error("--quality and --updates need --features")
    warnings.simplefilter("ignore")
    print(describe_machine())
    if options.quality:
        print_quality(load_sets(options.features, False))
    with tempfile.TemporaryDirectory() as directory:
        for is_selected, print_table in ((options.build, print_build), (options.speed, print_speed)):
            if is_selected:
                print_table(options.items, options.dimensions, options.index or Path(directory, "index"))
    if options.updates:
        print_updates(load_sets(options.features, False), options.seed)
    if options.additions:
        print_additions(options.items, options.dimensions)


if __name__ == "__main__":
    main()
