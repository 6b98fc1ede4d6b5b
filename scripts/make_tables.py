"""Run the experiments behind results/ and write its tables. Finished jobs are kept, so a rerun resumes."""

import argparse
import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

from ctxexp.cli import INTERRUPTED_STATUS
from ctxexp.cli.config import Command
from ctxexp.cli.sweep import run_sweep
from ctxexp.datasets.benchmarks import BENCHMARKS
from ctxexp.errors import InputError, format_user_error, make_unknown_choice_error
from ctxexp.experiment.settings import Settings
from ctxexp.experiment.sources import find_sources, load_dataset
from ctxexp.features.extraction import Extraction
from ctxexp.report.summary import write_summary
from ctxexp.report.tables import build_tables, write_tables
from ctxexp.report.tables.grid import build_grids
from ctxexp.report.tables.layouts import build_overview
from ctxexp.runs import Run
from ctxexp.utils.cache import Cache
from ctxexp.utils.progress import enable_console_logging, format_byte_count, format_duration, logger

SIBGRAPI2024_DATASETS = ["flowers", "corel5k", "dogs"]
CIARP2010_EXPERIMENTS = {
    "contextrr_shape": "mpeg7",
    "contextrr_colour": "soccer",
    "contextrr_texture": "brodatz",
    "contextrr_lbp": "brodatz",
}
"""The dataset of each experiment config."""

# Approximate rates on two CPU cores with bfloat16, used only for the cost estimate.
IMAGES_PER_SECOND = {"resnet50": 90, "swint": 58, "resnet152": 33, "swintf": 19}
DEFAULT_IMAGES_PER_SECOND = 14
JOB_ITEMS_PER_SECOND = 3000
JOB_BYTES_PER_ITEM = 5000


def select_experiments(datasets: list[str], features: list[str], seeds: str) -> dict[str, list[str]]:
    """Return the overrides of each experiment that uses one of `datasets`."""
    experiments = {}
    if grid_datasets := [name for name in datasets if name in SIBGRAPI2024_DATASETS]:
        grid = [f"dataset={','.join(grid_datasets)}", f"feature={','.join(features)}"]
        experiments = {"umap_paper": [*grid, f"seed={seeds}"], "without_umap": grid, "all_methods": grid}
    if "flowers" in datasets:
        experiments["k_curve"] = [f"feature={features[0]}", f"seed={seeds}"]
    return experiments | {name: [] for name, dataset in CIARP2010_EXPERIMENTS.items() if dataset in datasets}


def compose_settings(*arguments: str) -> Settings:
    return Command.from_arguments(arguments).compose_preview().settings


def find_datasets(datasets: list[str], overrides: list[str]) -> dict[str, bool]:
    """Return whether each dataset is on disk. One that is absent and has no URL is omitted."""
    is_on_disk = {}
    for name in datasets:
        settings = compose_settings(f"dataset={name}", *overrides)
        directory = Path(settings.data_dir, name)
        exists = any(directory.glob("*"))
        if exists or settings.dataset["url"]:
            is_on_disk[name] = exists
        else:
            logger.info(f"{name} is skipped: put {BENCHMARKS[name].layout} in {directory}")
    return is_on_disk


def count_images_to_extract(settings: Settings) -> int:
    cache = Cache(Path(settings.cache_dir))
    (source,) = find_sources(settings, cache, load_dataset(settings, cache))
    assert isinstance(source, Extraction)
    return source.count_missing_images()


def log_cost_estimate(
    commands: dict[str, Command],
    is_on_disk: dict[str, bool],
    features: list[str],
    overrides: list[str],
    runs_directory: Path,
) -> None:
    seconds = byte_count = 0.0
    grid_datasets = [name for name in is_on_disk if name in SIBGRAPI2024_DATASETS]
    logger.info("To do:")
    for name in (name for name, exists in is_on_disk.items() if not exists):
        logger.info(f"  download {name}")
    for name, feature in product(grid_datasets, features):
        settings = compose_settings(f"dataset={name}", f"feature={feature}", *overrides)
        if (
            image_count := count_images_to_extract(settings)
            if is_on_disk[name]
            else BENCHMARKS[name].file_count
        ):
            seconds += image_count / IMAGES_PER_SECOND.get(feature, DEFAULT_IMAGES_PER_SECOND)
            logger.info(f"  extract {feature} from {image_count:,} images of {name}")
    for name, command in commands.items():
        preview = command.compose_preview()
        pending_count = max(0, preview.job_count - len(list((runs_directory / name).glob("*/run.json"))))
        datasets = grid_datasets if "dataset" in preview.value_counts else [preview.settings.dataset["name"]]
        sizes = [
            BENCHMARKS[dataset].file_count * BENCHMARKS[dataset].tiles_per_side ** 2 for dataset in datasets
        ]
        item_count = pending_count * sum(sizes) / len(sizes)
        seconds += item_count / JOB_ITEMS_PER_SECOND
        byte_count += item_count * JOB_BYTES_PER_ITEM
        logger.info(f"  {name}: about {pending_count} of {preview.job_count} jobs")
    logger.info(
        f"That is roughly {format_duration(seconds)} on two CPU cores, "
        f"and {format_byte_count(byte_count)} in {runs_directory}."
    )
    logger.info("A CPU without bfloat16 extracts about three times slower. If interrupted, run it again.")


def write_results(runs: dict[str, list[Run]], results_directory: Path, command_line: str) -> None:
    def get_runs(*experiments: str) -> list[Run]:
        return [run for name in experiments for run in runs.get(name, [])]

    tables = [
        table for table in build_tables(get_runs("umap_paper", "without_umap")) if table.name != "overview"
    ]
    tables += [
        table
        for table in build_tables(get_runs(*CIARP2010_EXPERIMENTS))
        if table.name in ("contextrr", "bulls-eye")
    ]
    if overview := build_overview(build_grids(get_runs("all_methods", "umap_paper"))):
        title = "Every method at its defaults, and the first paper's recipe with its K: MAP in percent"
        tables.append(replace(overview, name="methods", title=title))
    if tables:
        versions = get_runs(*runs)[0].record["versions"]
        libraries = ", ".join(f"{name} {versions[name]}" for name in ("ctxexp", "timm", "umap-learn"))
        note = f"Made by: {command_line} ({libraries})."
        write_tables([replace(table, notes=[*table.notes, note]) for table in tables], results_directory)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--datasets", "--features", "--seeds"):
        parser.add_argument(name, default="")
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    enable_console_logging()
    filters = {
        name: ",".join(getattr(options, name).replace(",", " ").split())
        for name in ("datasets", "features", "seeds")
    }
    datasets = filters["datasets"].split(",") if filters["datasets"] else list(BENCHMARKS)
    features = (filters["features"] or "resnet152,swintf,dinov2").split(",")
    for name in {*datasets} - {*BENCHMARKS}:
        raise make_unknown_choice_error("dataset", name, BENCHMARKS)

    is_on_disk = find_datasets(datasets, options.overrides)
    commands = {
        name: Command.from_arguments(
            [f"experiment={name}", *overrides, f"out={options.runs / name}", *options.overrides]
        )
        for name, overrides in select_experiments(
            list(is_on_disk), features, filters["seeds"] or "0,1,2"
        ).items()
    }
    log_cost_estimate(commands, is_on_disk, features, options.overrides, options.runs)
    sweeps = {name: run_sweep(command, command.compose_preview()) for name, command in commands.items()}
    if failed_count := sum(sweep.failed_count for sweep in sweeps.values()):
        raise InputError(
            f"{failed_count} jobs did not finish, so {options.results} is unchanged; see their errors"
        )

    command_line = " ".join(
        ["make tables", *(f"{name.upper()}={value}" for name, value in filters.items() if value)]
    )
    write_results({name: list(sweep.runs) for name, sweep in sweeps.items()}, options.results, command_line)
    if curve := sweeps.get("k_curve"):
        write_summary(curve.runs, curve.swept_keys, curve.directory)
        for source, target in (
            ("curve.png", "k-curve.png"),
            ("curve.pdf", "k-curve.pdf"),
            ("summary.md", "k-curve.md"),
        ):
            shutil.copyfile(curve.directory / source, options.results / target)
    logger.info(f"Wrote {options.results}.")
    return int(len(is_on_disk) < len(datasets))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        logger.info("interrupted; run it again to resume")
        sys.exit(INTERRUPTED_STATUS)
    except Exception as error:
        if not (message := format_user_error(error)):
            raise
        sys.exit(message)
