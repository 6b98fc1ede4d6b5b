"""Measure k-reciprocal re-ranking: its speed against the authors' NumPy code, and its memory at scale.

    python scripts/bench_kreciprocal.py speed FEATURES.npy AUTHORS.py
    python scripts/bench_kreciprocal.py memory --items 100000 --depth 200

AUTHORS.py is python-version/re_ranking_ranklist.py of github.com/zhunzhong07/person-re-ranking.
Our times in `speed` include making the lists. Set CTXEXP_THREADS=1 and OMP_NUM_THREADS=1 for one core.
"""

import argparse
import runpy
from functools import partial
from pathlib import Path

import numpy as np
from timing import (
    describe_machine,
    measure_peak_bytes,
    print_row,
    print_table_header,
    time_call,
    time_warm_call,
)

from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank import kreciprocal
from ctxexp.space import MatrixSpace, Ranking, VectorSpace

TOP_K = 20


def rerank_lists(ranking: Ranking) -> np.ndarray:
    return kreciprocal.configure({}, ranking.depth).run([ranking]).lists


def build_ranking(space: VectorSpace | MatrixSpace, depth: int) -> Ranking:
    return Ranking(search_neighbors(space, depth), space)


def benchmark_speed(features_path: Path, authors_path: Path, depth: int) -> None:
    """ctxexp ranks for all items. The authors' code ranks a gallery for queries, so it gets two splits."""
    from sklearn.metrics import euclidean_distances

    run_reference = runpy.run_path(str(authors_path))["re_ranking"]
    vectors = np.random.default_rng(0).permutation(np.load(features_path)).astype(np.float32)
    item_count, depth = len(vectors), min(depth, len(vectors))
    matrix_seconds, distances = time_warm_call(lambda: euclidean_distances(vectors))
    seconds, lists = time_warm_call(lambda: rerank_lists(build_ranking(MatrixSpace(distances), depth)))
    vector_seconds, _ = time_warm_call(lambda: rerank_lists(build_ranking(VectorSpace(vectors), depth)))

    print_table_header(
        f"{item_count:,} items, lists of {depth:,}",
        "from",
        "authors' queries",
        "authors, s",
        "ctxexp, s",
        "speed-up",
    )
    for query_count in (item_count - 1, item_count // 5):
        queries, gallery = slice(query_count), slice(query_count, None)
        blocks = distances[queries, gallery], distances[queries, queries], distances[gallery, gallery]
        peer_seconds, reference_distances = time_warm_call(partial(run_reference, *blocks))
        for input_kind, peer_total, total in (
            ("distances", peer_seconds, seconds),
            ("vectors", peer_seconds + matrix_seconds, vector_seconds),
        ):
            print_row(
                input_kind,
                f"{query_count:,}",
                f"{peer_total:.2f}",
                f"{total:.2f}",
                f"{peer_total / total:.1f}×",
            )
    expected = query_count + np.argsort(reference_distances, axis=1, kind="stable")[:, :TOP_K]
    matches = [
        np.array_equal(ids[ids >= query_count][:TOP_K], expected_ids)
        for ids, expected_ids in zip(lists[:query_count], expected, strict=True)
    ]
    print(f"\nQueries with the same top {TOP_K}, in the same order: {np.mean(matches):.1%}")


def rerank_clusters(item_count: int, depth: int, dimension_count: int) -> None:
    """Re-rank Gaussian clusters of about 100 items."""
    rng = np.random.default_rng(0)
    centers = 4 * rng.standard_normal((max(1, item_count // 100), dimension_count), np.float32)
    vectors = rng.choice(centers, item_count) + rng.standard_normal((item_count, dimension_count), np.float32)
    ranking = build_ranking(VectorSpace(vectors), min(depth, item_count))
    print(
        f"{item_count:,} lists of {ranking.depth:,}: {time_call(lambda: rerank_lists(ranking))[0]:.1f} s",
        flush=True,
    )


def benchmark_memory(item_count: int, depth: int, dimension_count: int) -> None:
    peak_bytes = measure_peak_bytes(rerank_clusters, item_count, depth, dimension_count)
    print(f"Peak of the whole process: {peak_bytes / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subparsers = parser.add_subparsers(required=True)
    speed_parser = subparsers.add_parser("speed")
    speed_parser.add_argument("features_path", type=Path)
    speed_parser.add_argument("authors_path", type=Path)
    speed_parser.add_argument("--depth", type=int, default=1000)
    speed_parser.set_defaults(verb=benchmark_speed)
    memory_parser = subparsers.add_parser("memory")
    memory_parser.add_argument("--items", dest="item_count", type=int, default=100_000)
    memory_parser.add_argument("--depth", type=int, default=200)
    memory_parser.add_argument("--dimensions", dest="dimension_count", type=int, default=8)
    memory_parser.set_defaults(verb=benchmark_memory)
    options = vars(parser.parse_args())
    print(describe_machine(), flush=True)
    options.pop("verb")(**options)


if __name__ == "__main__":
    main()
