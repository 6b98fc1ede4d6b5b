"""Time each stage against its peers, both warm, and print Markdown tables."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timing
from papers_stack import extract_with_timm
from synthetic import make_clusters

import ctxexp
from ctxexp.datasets.benchmarks import load_benchmark
from ctxexp.features.extraction import Extraction
from ctxexp.io.images import ImageSource
from ctxexp.rerank import auto, lhrr, rrf
from ctxexp.utils.cache import Cache
from ctxexp.utils.parallel import get_thread_count

MODELS = ["resnet50.a1_in1k", "swin_tiny_patch4_window7_224.ms_in1k"]


def benchmark_against_peer(
    job: str, peer: str, run_peer: Callable[[], Any], run_native: Callable[[], Any], is_slow: bool = False
) -> list[Any]:
    """Print one row and return both results. If `is_slow`, the peer runs once, without a warm-up."""
    peer_seconds, peer_result = timing.time_call(run_peer) if is_slow else timing.time_warm_call(run_peer)
    seconds, result = timing.time_warm_call(run_native)
    timing.print_row(job, peer, f"{peer_seconds:.3f}", f"{seconds:.3f}", f"{peer_seconds / seconds:.1f}×")
    return [peer_result, result]


def benchmark_ranking(options: argparse.Namespace) -> None:
    import faiss
    from sklearn.neighbors import NearestNeighbors

    def make_sklearn_search(vectors: np.ndarray, algorithm: str) -> Callable[[], Any]:
        return lambda: (
            NearestNeighbors(n_neighbors=1000, algorithm=algorithm, n_jobs=-1)
            .fit(vectors)
            .kneighbors(vectors)
        )

    def search_with_faiss(vectors: np.ndarray) -> Any:
        index = faiss.IndexFlatL2(vectors.shape[1])
        index.add(vectors)
        return index.search(vectors, 1000)

    corel = np.load(options.features / "corel5k_resnet50.npy").astype(np.float32)
    job = "Ranking 5,000 × 2,048, L=1000"
    benchmark_against_peer(
        job,
        "scikit-learn's ball tree",
        make_sklearn_search(corel, "ball_tree"),
        lambda: ctxexp.rank(corel),
        is_slow=True,
    )
    for vectors in (make_clusters(item_count, 512)[0] for item_count in (2_000, 20_000)):
        job, run_native = (
            f"Ranking {len(vectors):,} × 512, L=1000",
            lambda vectors=vectors: ctxexp.rank(vectors),
        )
        benchmark_against_peer(
            job, "faiss's flat index", lambda vectors=vectors: search_with_faiss(vectors), run_native
        )
        benchmark_against_peer(
            job, "scikit-learn's brute force", make_sklearn_search(vectors, "brute"), run_native
        )


def benchmark_measures(options: argparse.Namespace) -> None:
    import ranx

    labels = np.load(options.features / "flowers_labels.npy")
    lists = [
        ctxexp.rank(np.load(options.features / f"flowers_{model}.npy")) for model in ("resnet50", "swint")
    ]
    qrels = ranx.Qrels(
        {
            str(query): {str(item): 1 for item in np.flatnonzero(labels == label)}
            for query, label in enumerate(labels)
        }
    )
    runs = [
        ranx.Run(
            {
                str(query): {str(item): 1000.0 - rank_index for rank_index, item in enumerate(row)}
                for query, row in enumerate(model_lists)
            }
        )
        for model_lists in lists
    ]
    names = [*(f"precision@{k}" for k in (10, 20, 30, 50, 80)), "recall@40", "map", "ndcg@10"]
    peer_values, values = benchmark_against_peer(
        "8 measures, 1,360 × 1,000",
        "ranx",
        lambda: ranx.evaluate(qrels, runs[0], names),
        lambda: ctxexp.measure(lists[0], labels),
    )
    assert abs(100 * peer_values["map"] - values["MAP"]) < 1e-3
    benchmark_against_peer(
        "RRF of two, 1,360 × 1,000",
        "ranx",
        lambda: ranx.fuse(runs, norm=None, method="rrf"),
        lambda: rrf(lists),
    )


def benchmark_projection(options: argparse.Namespace) -> None:
    from umap import UMAP

    corel = np.load(options.features / "corel5k_resnet50.npy").astype(np.float32)
    benchmark_against_peer(
        "UMAP of 5,000 × 2,048, seeded",
        "umap-learn alone",
        lambda: UMAP(random_state=0, n_jobs=1, compatibility_layout=True).fit_transform(corel),
        lambda: ctxexp.project(corel),
    )


def benchmark_recipe(options: argparse.Namespace) -> None:
    for name, k in (("corel5k_resnet50", 100), ("dogs_resnet18", 120)):
        vectors = np.load(options.features / f"{name}.npy").astype(np.float32)
        ctxexp.project(vectors[:500])

        def run_paper_recipe(vectors: np.ndarray = vectors, k: int = k) -> np.ndarray:
            return lhrr(ctxexp.rank(ctxexp.project(vectors)), k=k)

        lhrr(features=vectors[:500])
        benchmark_against_peer(
            f"`auto` from {name}",
            "our UMAP + LHRR",
            run_paper_recipe,
            partial(auto, features=vectors),
            is_slow=True,
        )


def extract_uncached(images: Sequence[ImageSource], model: str, precision: str, device: str) -> np.ndarray:
    with TemporaryDirectory() as cache_directory:
        settings = {"kind": "timm", "model": model, "precision": precision, "device": device}
        return Extraction(Cache(Path(cache_directory)), images, settings).load_features()[0].copy()


def format_map(vectors: np.ndarray, labels: np.ndarray) -> str:
    return f"MAP {ctxexp.measure(ctxexp.rank(vectors), labels)['MAP']:.2f}"


def benchmark_extraction(options: argparse.Namespace) -> None:
    """Extract with and without bfloat16. Each time includes loading the model."""
    import torch

    dataset = load_benchmark(options.images, name="flowers")
    images, labels = dataset.images, dataset.ground_truth.labels

    for model in options.models:
        extract_with_timm(model, [images[0].path])
        torch.set_num_threads(get_thread_count())
        peer_seconds, peer_vectors = timing.time_call(
            lambda model=model: extract_with_timm(model, [image.path for image in images])
        )
        for precision in ("auto", "float32"):
            seconds, vectors = timing.time_call(partial(extract_uncached, images, model, precision, "cpu"))
            job = f"{model} on Flowers, precision={precision} ({format_map(vectors, labels)})"
            timing.print_row(
                job,
                f"float32 timm loop ({format_map(peer_vectors, labels)})",
                f"{peer_seconds:.1f}",
                f"{seconds:.1f}",
                f"{peer_seconds / seconds:.1f}×",
            )


SUITES = {
    "ranking": benchmark_ranking,
    "measures": benchmark_measures,
    "projection": benchmark_projection,
    "recipe": benchmark_recipe,
    "extraction": benchmark_extraction,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="a directory of <set>_<model>.npy and <set>_labels.npy")
    parser.add_argument("images", type=Path, help="a data_dir")
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    timing.print_table_header(
        f"Stages ({timing.describe_machine()})", "Job", "Peer", "Peer s", "Ours s", "Faster"
    )
    for name in options.suite:
        SUITES[name](options)
