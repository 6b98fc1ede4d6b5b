"""Measure `rerank=auto`: the contribution of each component, and small classes and separate queries.

    python scripts/auto_ablation.py DIRECTORY --digits --tables gains parts subsets

DIRECTORY contains DATASET_MODEL.npy, with vectors or a square distance matrix, and DATASET_labels.npy.
Figures are MAP in percent at depth 1,000.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from timing import print_row, print_table_header

from ctxexp import measure, rank
from ctxexp.rerank import auto
from ctxexp.rerank.methods.auto import MIN_ITEMS
from ctxexp.rerank.methods.auto.rounds import refine_lists, truncate_lists
from ctxexp.rerank.methods.auto.scale import AutoParameters
from ctxexp.space import MatrixSpace, Ranking, VectorSpace

SEEDS = range(3)


@dataclass(frozen=True)
class LabeledSet:
    name: str
    values: np.ndarray
    labels: np.ndarray

    @property
    def is_matrix(self) -> bool:
        return self.values.shape[0] == self.values.shape[1]

    @cached_property
    def ranking(self) -> Ranking:
        if self.is_matrix:
            return Ranking(rank(distances=self.values), MatrixSpace(self.values))
        return Ranking(rank(self.values), VectorSpace(self.values))

    @cached_property
    def parameters(self) -> AutoParameters:
        return AutoParameters.from_lists(truncate_lists(self.ranking.lists))

    def score_lists(self, lists: np.ndarray, measure_name: str = "MAP") -> float:
        return measure(lists, self.labels)[measure_name]

    def sample_ids(self, class_sizes: np.ndarray | float, seed: int) -> np.ndarray:
        """Return up to `class_sizes` random items of each class."""
        rng = np.random.default_rng(seed)
        classes = rng.permutation(np.unique(self.labels))
        members = [rng.permutation(np.flatnonzero(self.labels == label)) for label in classes]
        limits = np.broadcast_to(class_sizes, len(classes)).astype(int)
        samples = [ids[:limit] for ids, limit in zip(members, limits, strict=True)]
        return rng.permutation(np.concatenate(samples))

    def sample_subset(self, class_sizes: np.ndarray | float, seed: int) -> LabeledSet:
        ids = self.sample_ids(class_sizes, seed)
        values = self.values[np.ix_(ids, ids)] if self.is_matrix else self.values[ids]
        return LabeledSet(self.name, values, self.labels[ids])

    def make_unequal_sizes(self) -> np.ndarray:
        """Return class sizes from 2 to 100."""
        return np.geomspace(2, 100, len(np.unique(self.labels)))


def load_sets(directory: Path, include_digits: bool) -> list[LabeledSet]:
    datasets = [
        LabeledSet(
            path.stem,
            np.load(path).astype(np.float32),
            np.load(directory / f"{path.stem.split('_')[0]}_labels.npy"),
        )
        for path in sorted(directory.glob("*_*.npy"))
        if not path.stem.endswith("_labels")
    ]
    if include_digits:
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        datasets.append(LabeledSet("digits", pixels.astype(np.float32), labels))
    return datasets


def get_plain_lists(dataset: LabeledSet) -> np.ndarray:
    return dataset.ranking.lists


def run_auto(dataset: LabeledSet) -> np.ndarray:
    return auto(dataset.ranking.lists, features=None if dataset.is_matrix else dataset.values)


def run_without_vectors(dataset: LabeledSet) -> np.ndarray:
    return auto(dataset.ranking.lists)


def run_variant(dataset: LabeledSet, **changes: float) -> np.ndarray:
    return refine_lists(
        [dataset.ranking], dataset.ranking.lists, replace(dataset.parameters, **changes)
    ).lists


VARIANTS: dict[str, Callable[[LabeledSet], np.ndarray]] = {
    "Plain lists": get_plain_lists,
    "`auto`": run_auto,
    "No vectors": run_without_vectors,
    "One round": partial(run_variant, round_count=1),
    "No learned metric": partial(run_variant, learns_metric=False),
    "No support": partial(run_variant, uses_support=False),
    "No anchors": partial(run_variant, anchor_weight=0),
    "Size fixed at 4": partial(run_variant, group_size=4, round_count=1),
    "Size fixed at 100": partial(run_variant, group_size=100, round_count=3),
}


def print_gains(datasets: list[LabeledSet]) -> None:
    columns = ["Class size", "Estimated size", "Plain", "Lists alone", "`auto`", "Plain P@10", "`auto` P@10"]
    print_table_header("Gains", "Set", *columns)
    for dataset in datasets:
        results = [run(dataset) for run in (get_plain_lists, run_without_vectors, run_auto)]
        scores = [dataset.score_lists(lists) for lists in results]
        scores += [dataset.score_lists(lists, "P@10") for lists in results[::2]]
        sizes = len(dataset.labels) / len(np.unique(dataset.labels)), dataset.parameters.group_size
        print_row(dataset.name, *map(round, sizes), *(f"{score:.2f}" for score in scores))


def print_ablation(datasets: list[LabeledSet]) -> None:
    subsets = [dataset.sample_subset(4, 0) for dataset in datasets]
    subsets = [subset for subset in subsets if len(subset.labels) >= MIN_ITEMS]
    print_table_header("Ablation", "Variant", *(dataset.name for dataset in datasets), "Mean", "4 per class")
    for name, run in VARIANTS.items():
        scores, subset_scores = (
            [dataset.score_lists(run(dataset)) for dataset in group] for group in (datasets, subsets)
        )
        print_row(name, *(f"{score:.2f}" for score in (*scores, np.mean(scores), np.mean(subset_scores))))


def print_subsets(datasets: list[LabeledSet]) -> None:
    print_table_header("Change in MAP on subsets: mean / worst", "Subset", "From vectors", "From lists alone")
    for class_size in (2, 4, 10, None):
        gains = [
            _compute_gains(dataset.sample_subset(class_size or dataset.make_unequal_sizes(), seed))
            for dataset in datasets
            for seed in SEEDS
        ]
        print_row(f"{class_size or '2 to 100'} per class", *map(_format_gains, zip(*gains, strict=True)))
    for class_size, query_count in ((1, 9), (10, 2), (20, 20)):
        query_gains = [
            _compute_query_gain(dataset, class_size, query_count, seed)
            for dataset in datasets
            if not dataset.is_matrix
            for seed in SEEDS
        ]
        if query_gains:
            print_row(
                f"{class_size} per class, and {query_count} joint queries", _format_gains(query_gains), ""
            )


def _compute_gains(dataset: LabeledSet) -> list[float]:
    plain_map = dataset.score_lists(get_plain_lists(dataset))
    return [dataset.score_lists(run(dataset)) - plain_map for run in (run_auto, run_without_vectors)]


def _compute_query_gain(dataset: LabeledSet, class_size: int, query_count: int, seed: int) -> float:
    gallery_ids = dataset.sample_ids(class_size, seed)
    query_ids = np.setdiff1d(dataset.sample_ids(class_size + query_count, seed), gallery_ids)
    plain_map, auto_map = (
        measure(
            run(features=dataset.values[gallery_ids], queries=dataset.values[query_ids]),
            dataset.labels[gallery_ids],
            query_labels=dataset.labels[query_ids],
        )["MAP"]
        for run in (rank, partial(auto, joint=True))
    )
    return auto_map - plain_map


def _format_gains(gains: list[float]) -> str:
    return f"{np.mean(gains):+.2f} / {min(gains):+.2f}"


TABLES = {"gains": print_gains, "parts": print_ablation, "subsets": print_subsets}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--digits", action="store_true", help="add scikit-learn's digits")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # about small subsets and joint queries
    labeled_sets = load_sets(options.directory, options.digits)
    if not labeled_sets:
        parser.error(f"{options.directory} contains no DATASET_MODEL.npy")
    for name in options.tables:
        TABLES[name](labeled_sets)
