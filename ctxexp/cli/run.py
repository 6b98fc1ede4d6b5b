"""The commands that take overrides: a run or a sweep, `compare` and `extract`.

The pipeline is imported inside the functions, since `--cfg` and the supervisor of a sweep do not need it.
"""

import shlex
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from omegaconf import OmegaConf

from ctxexp.cli.config import Command
from ctxexp.cli.overrides import parse_overrides
from ctxexp.cli.parser import Parser
from ctxexp.cli.sweep import SweepResult, run_sweep
from ctxexp.errors import InputError
from ctxexp.experiment.settings import Settings
from ctxexp.report.outputs import CURVE_FILE_NAMES, SUMMARY_FILE_NAMES
from ctxexp.utils.outputs import OutputDirectory
from ctxexp.utils.progress import escape_control_characters, logger


def main(arguments: list[str]) -> int:
    """Run one job or a sweep, or print the composed settings with `--cfg`."""
    command, should_print_config = parse_command(arguments)
    preview = command.compose_preview()
    if should_print_config:
        print(OmegaConf.to_yaml(asdict(preview.settings)), end="")
        return 0
    if preview.is_sweep:
        from ctxexp.report.summary import write_summary

        result = run_sweep(command, preview, [*SUMMARY_FILE_NAMES, *CURVE_FILE_NAMES])
        if result.runs:
            with OutputDirectory(result.directory).lock():
                _print_table(write_summary(result.runs, result.swept_keys, result.directory))
        return _finish_sweep(result)
    from ctxexp.experiment.jobs import run_experiment
    from ctxexp.report.run_table import format_run_table

    run_directory = Path(preview.settings.out or f"outputs/{datetime.now():%Y%m%d-%H%M%S-%f}")
    _print_table(
        format_run_table(run_experiment(preview.settings, run_directory, parse_overrides(command.overrides)))
    )
    _log_output_directory(run_directory)
    return 0


def compare_methods(arguments: list[str]) -> int:
    """Sweep the methods in `rerank=`, by default all applicable methods, on the same lists."""
    from ctxexp.report.comparison import write_comparison

    command, _ = parse_command(arguments)
    overrides = parse_overrides(command.overrides)
    if "projection" not in overrides:
        command = command.with_overrides("projection=none")
    if "rerank" not in overrides:
        names = _list_applicable_methods(command.with_overrides("rerank=none").compose_preview().settings)
        command = command.with_overrides(f"rerank={','.join(names)}")
    preview = command.compose_preview()
    if other_keys := preview.value_counts.keys() - {"rerank"}:
        raise InputError(
            f"compare sweeps only rerank, not {min(other_keys)}; give it one value, or sweep with -m"
        )
    result = run_sweep(command, preview, SUMMARY_FILE_NAMES)
    if result.runs:
        with OutputDirectory(result.directory).lock():
            _print_table(write_comparison(result.runs, result.directory))
    return _finish_sweep(result)


def extract_features(arguments: list[str]) -> int:
    """Extract features into the cache. With `shards=N`, run N jobs."""
    command, _ = parse_command(arguments)
    preview = command.compose_preview()
    if preview.is_sweep or preview.settings.shards > 1:
        if "shard" not in parse_overrides(command.overrides):
            command = command.with_overrides(f"shard=range({preview.settings.shards})")
        return _finish_sweep(run_sweep(command, command.compose_preview()))
    from ctxexp.experiment.jobs import run_extraction

    run_extraction(preview.settings)
    logger.info(f"The features are in the cache, {preview.settings.cache_dir}")
    return 0


def parse_command(arguments: list[str]) -> tuple[Command, bool]:
    """Parse overrides, `--multirun` and `--config-dir`. Return the command and whether `--cfg` is set."""
    parser = Parser("ctxexp", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir")
    parser.add_argument("-c", "--cfg", action="store_true")
    options = parser.parse_intermixed_args(arguments)
    # Hydra's own form of the option is `--cfg job`.
    overrides = [override for override in options.overrides if not (options.cfg and override == "job")]
    return Command.from_arguments(overrides, options.multirun, options.config_dir), options.cfg


def _list_applicable_methods(settings: Settings) -> list[str]:
    from ctxexp import rerank
    from ctxexp.experiment.plan import make_plan

    plan = make_plan(settings)
    excluded = {"none"} if plan.shape.input_count > 1 else {"none", "borda", "rrf"}
    return [
        name for name in rerank.NAMES if name not in excluded and plan.is_applicable(getattr(rerank, name))
    ]


def _print_table(table: str) -> None:
    print(escape_control_characters(table))


def _finish_sweep(result: SweepResult) -> int:
    if result.runs:
        _log_output_directory(result.directory)
    if result.failed_count:
        raise InputError(
            f"{result.failed_count} of the jobs did not finish; fix the errors above and run it again"
        )
    return 0


def _log_output_directory(directory: Path) -> None:
    logger.info("")
    logger.info(f"Saved in {directory}. To view the results: ctxexp report {shlex.quote(str(directory))}")
