"""Time ctxexp's methods against the UDLF binary (UDLF_BIN), and print Markdown tables.

paper   CPRR, LHRR and RFE on ResNet features after UMAP, with L=1000, T=2 and the paper's K
all     UDLF's eleven methods at the values of its shipped config, single and fused, from ranked lists
memory  ctxexp alone on Dogs, at their defaults, on lists of 1,000

Both sides are warm and take the best of up to 5 runs; one that takes over 2 s is not repeated. UDLF's time is
the one that it reports, without its reading of files. Each peak is that of a whole process, Python included.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import timing
from platformdirs import user_cache_path

from ctxexp import rerank
from ctxexp.errors import InputError
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.protocols import build_scorer
from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank.method import Step
from ctxexp.space import Ranking, VectorSpace
from ctxexp.udlf import binary
from ctxexp.utils.cache import Cache
from ctxexp.utils.filesystem import get_file_signature
from ctxexp.utils.progress import format_byte_count

MODELS = {"flowers": ("resnet50", "swint"), "corel5k": ("resnet50", "dinov2s"), "dogs": ("resnet18",)}
"""The features of each dataset. Fusion uses all of them, and the other runs use the first."""
PAPER_K = {"flowers": 80, "corel5k": 100, "dogs": 120}
DEPTHS = {
    "cprr": 400,
    "lhrr": 1400,
    "rfe": 400,
    "contextrr": None,
    "rdpac": 800,
    "bfstree": 1400,
    "rlsim": None,
    "rlrecom": 400,
    "recknngraph": 200,
    "rkgraph": 700,
    "corgraph": 200,
}
"""The length of the lists under UDLF's shipped config. None means all items."""


@dataclass(frozen=True)
class Case:
    dataset: str
    method: str
    depth: int | None
    is_fused: bool = False
    is_projected: bool = False
    parameters: dict[str, int] = field(default_factory=dict)

    def configure_step(self, lists: Sequence[np.ndarray]) -> Step:
        return getattr(rerank, self.method).configure(self.parameters, lists[0].shape[1], len(lists))


@dataclass(frozen=True)
class FeatureDirectory:
    directory: Path
    cache: Cache

    def rank_inputs(self, case: Case) -> list[np.ndarray]:
        models = MODELS[case.dataset][: None if case.is_fused else 1]
        spaces = [
            self._load_space(self.directory / f"{case.dataset}_{model}.npy", case.is_projected)
            for model in models
        ]
        item_count = len(spaces[0].vectors)
        return [search_neighbors(space, min(case.depth or item_count, item_count)) for space in spaces]

    def format_map(self, case: Case, lists: np.ndarray) -> str:
        ground_truth = GroundTruth(np.load(self.directory / f"{case.dataset}_labels.npy"))
        scorer = build_scorer({}, ground_truth, len(lists), 0, lists.shape[1])
        return f"{scorer(lists).values['MAP']:.2f}"

    def _load_space(self, path: Path, is_projected: bool) -> VectorSpace:
        if not path.is_file():
            raise InputError(f"{path}: no such file; add it, or exclude its dataset with --set")
        vectors = np.load(path).astype(np.float32)
        if not is_projected:
            return VectorSpace(vectors)
        from ctxexp.projection import project_umap

        entry = self.cache.get_entry(
            "projections", {"file": get_file_signature(path), "umap": version("umap-learn"), "seed": 0}
        )
        return VectorSpace(entry.get_or_compute(lambda: (project_umap(VectorSpace(vectors), seed=0), {}))[0])


def iter_cases(suite: str) -> Iterator[Case]:
    if suite == "paper":
        for dataset, k in PAPER_K.items():
            for method in ("cprr", "lhrr", "rfe"):
                yield Case(dataset, method, 1000, is_projected=True, parameters={"k": k, "iterations": 2})
    elif suite == "all":
        for dataset in ("flowers", "corel5k"):
            for method, depth in DEPTHS.items():
                yield from (Case(dataset, method, depth, is_fused) for is_fused in (False, True))
    else:
        yield from (Case("dogs", method, 1000) for method in DEPTHS)


def run_saved_case(case: Case, paths: list[Path]) -> None:
    lists = [np.load(path) for path in paths]
    case.configure_step(lists).run(list(map(Ranking.of, lists)))


def measure_native(case: Case, lists: list[np.ndarray]) -> tuple[float, int, np.ndarray]:
    """Return the seconds, the peak bytes and the resulting lists."""
    step = case.configure_step(lists)
    seconds, result = timing.time_warm_call(lambda: step.run(list(map(Ranking.of, lists))).lists)
    with TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.npy") for index in range(len(lists))]
        for path, input_lists in zip(paths, lists, strict=True):
            np.save(path, input_lists)
        return seconds, timing.measure_peak_bytes(run_saved_case, case, paths), result


def measure_binary(binary_path: Path, case: Case, lists: list[np.ndarray]) -> binary.BinaryResult:
    def run_once() -> tuple[float, binary.BinaryResult]:
        result = binary.run_binary(binary_path, case.configure_step(lists), list(map(Ranking.of, lists)))
        return result.seconds, result

    return timing.select_fastest(run_once)[1]


def benchmark_against_binary(
    suite: str, cases: list[Case], data: FeatureDirectory, binary_path: Path
) -> None:
    timing.print_table_header(
        suite,
        "Set",
        "Method",
        "L",
        "UDLF s",
        "Ours s",
        "Faster",
        "UDLF peak",
        "Our peak",
        "UDLF MAP",
        "Our MAP",
    )
    ratios = []
    for case in cases:
        lists = data.rank_inputs(case)
        udlf = measure_binary(binary_path, case, lists)
        seconds, peak, result = measure_native(case, lists)
        ratios.append(udlf.seconds / seconds)
        timing.print_row(
            *(case.dataset, case.method + " fused" * case.is_fused, result.shape[1]),
            *(
                f"{udlf.seconds:.3f}",
                f"{seconds:.3f}",
                f"{ratios[-1]:.1f}×",
                format_byte_count(udlf.peak_bytes),
                format_byte_count(peak),
            ),
            *(data.format_map(case, udlf.lists), data.format_map(case, result)),
        )
    print(f"\nGeometric mean: {geometric_mean(ratios):.1f}×. Minimum: {min(ratios):.1f}×.")


def benchmark_native(suite: str, cases: list[Case], data: FeatureDirectory) -> None:
    timing.print_table_header(suite, "Set", "Method", "L", "Seconds", "Peak", "MAP before", "MAP after")
    lists = data.rank_inputs(cases[0])
    for case in cases:
        seconds, peak, result = measure_native(case, lists)
        scores = (data.format_map(case, stage_lists) for stage_lists in (lists[0], result))
        timing.print_row(
            case.dataset, case.method, case.depth, f"{seconds:.2f}", format_byte_count(peak), *scores
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", type=Path, help="a directory of <set>_<model>.npy and <set>_labels.npy")
    for name, choices in {"suite": ["paper", "all", "memory"], "set": MODELS, "method": DEPTHS}.items():
        parser.add_argument(
            f"--{name}",
            nargs="+",
            choices=choices,
            default=list(choices),
            metavar="NAME",
            help=" ".join(choices),
        )
    parser.add_argument(
        "--cache",
        type=Path,
        default=os.environ.get("CTXEXP_CACHE") or user_cache_path("ctxexp"),
        help="the cache directory of the projections",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    data, binary_path = FeatureDirectory(options.features, Cache(options.cache)), binary.find_binary()
    if binary_path is None and options.suite != ["memory"]:
        raise InputError("there is no UDLF binary to compare with; set UDLF_BIN, or use --suite memory")
    print(timing.describe_machine())
    for suite in options.suite:
        cases = [
            case
            for case in iter_cases(suite)
            if case.dataset in options.set
            and case.method in options.method
            and (getattr(rerank, case.method).fuses or not case.is_fused)
        ]
        if cases and suite == "memory":
            benchmark_native(suite, cases, data)
        elif cases and binary_path:
            benchmark_against_binary(suite, cases, data, binary_path)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
