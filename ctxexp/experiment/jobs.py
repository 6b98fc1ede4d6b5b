"""Execution of one job, from its settings to its run directory."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from ctxexp.errors import InputError, format_user_error
from ctxexp.experiment.job_status import JobState, JobStatus, StatusDirectory, make_directory_name
from ctxexp.experiment.plan import make_plan
from ctxexp.experiment.runner import run_plan
from ctxexp.experiment.settings import Settings
from ctxexp.experiment.sources import find_sources, load_dataset
from ctxexp.experiment.writer import is_current, reserve_run_directory, save_run
from ctxexp.features.extraction import Extraction
from ctxexp.runs import Run
from ctxexp.utils.cache import Cache
from ctxexp.utils.progress import logger


def run_experiment(settings: Settings, run_directory: Path, overrides: Mapping[str, str]) -> Run:
    """Run `settings` and save the result, with the `overrides` that produced them, in `run_directory`."""
    plan = make_plan(settings)
    with reserve_run_directory(run_directory, plan):
        return save_run(run_plan(plan), run_directory, overrides)


def run_extraction(settings: Settings) -> None:
    """Extract the features of `settings.shard` into the cache, or all missing features if it is None."""
    cache = Cache(Path(settings.cache_dir))
    for source in find_sources(settings, cache, load_dataset(settings, cache)):
        if not isinstance(source, Extraction):
            raise InputError(
                f"dataset={settings.dataset['name']} has no images to extract from; run it without `extract`"
            )
        if settings.shard is None:
            source.load_features()
        else:
            source.run_shard(settings.shard, settings.shards)


def run_sweep_job(
    get_settings: Callable[[], Settings],
    overrides: Mapping[str, str],
    sweep_directory: Path,
    status_directory: StatusDirectory,
) -> None:
    """Run one job of a sweep, and write its status, with any error, to `status_directory`."""
    job_name = make_directory_name(overrides)
    status_directory.mark_started(job_name)
    try:
        status = JobStatus(_run_unless_done(get_settings(), sweep_directory / job_name, overrides))
    except Exception as error:
        if not (message := format_user_error(error)):
            logger.info(traceback.format_exc())
        status = JobStatus("failed", message or repr(error))
    status_directory.write_status(job_name, status)


def _run_unless_done(settings: Settings, run_directory: Path, overrides: Mapping[str, str]) -> JobState:
    if settings.shard is not None:
        run_extraction(settings)
        return "extracted"
    plan = make_plan(settings)
    with reserve_run_directory(run_directory, plan):  # waits if the same sweep is running twice
        if is_current(run_directory, plan):
            return "already done"
        save_run(run_plan(plan, quiet=True), run_directory, overrides)
    return "done"
