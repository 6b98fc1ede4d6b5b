"""Supervision of a sweep: it launches the jobs, reports their statuses, and continues after a killed job."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from ctxexp.cli import INTERRUPTED_STATUS
from ctxexp.cli.config import Command, Preview
from ctxexp.cli.launcher import Batch, run_batch
from ctxexp.cli.overrides import parse_overrides
from ctxexp.experiment.job_status import JobStatus, StatusDirectory, make_directory_name
from ctxexp.report.outputs import check_sweep_files
from ctxexp.runs import Run
from ctxexp.utils.parallel import get_thread_count
from ctxexp.utils.progress import logger


@dataclass(frozen=True)
class SweepResult:
    directory: Path
    swept_keys: Sequence[str]
    runs: Sequence[Run]
    failed_count: int


def run_sweep(command: Command, preview: Preview, output_names: Sequence[str] = ()) -> SweepResult:
    """Run every job of `command`, whose preview is `preview`.

    Without `out`, the directory is named after the command, so that the same command resumes the sweep.
    `output_names` are the files that the caller will write there. No job starts if one belongs to the user.
    """
    preview.check_jobs()
    default_directory = Path("multirun", make_directory_name(parse_overrides(command.overrides)))
    directory = Path(preview.settings.out or default_directory).absolute()
    check_sweep_files(directory, output_names)
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=directory) as status_path:
        logger.info(f"{preview.job_count} {'job' if preview.job_count == 1 else 'jobs'} in {directory}")
        statuses = _Supervisor(preview, directory, StatusDirectory(Path(status_path))).run_jobs()
    runs = [Run.open(directory / name) for name, status in statuses.items() if status.state.endswith("done")]
    failed_count = sum(status.state == "failed" for status in statuses.values())
    return SweepResult(directory, list(preview.value_counts), runs, failed_count)


class _Supervisor:
    """Launches batches of jobs until every job has a final status."""

    def __init__(self, preview: Preview, sweep_directory: Path, status_directory: StatusDirectory) -> None:
        self.preview, self.sweep_directory, self.status_directory = preview, sweep_directory, status_directory
        self.jobs = {make_directory_name(parse_overrides(job)): job for job in preview.list_jobs()}
        self.statuses: dict[str, JobStatus] = {}

    def run_jobs(self) -> dict[str, JobStatus]:
        """Return the status of each job by its name, in launch order."""
        hydra_overrides = self.preview.hydra_overrides
        if self.preview.launcher == "joblib" and "hydra.launcher.n_jobs" not in parse_overrides(
            hydra_overrides
        ):
            # joblib divides the cores among its workers, in the variables that get_thread_count reads.
            worker_count = min(len(self.jobs), get_thread_count())
            hydra_overrides = [*hydra_overrides, f"hydra.launcher.n_jobs={worker_count}"]
        batch_size = max(self.preview.max_batch_size or 0, 0) or len(self.jobs)
        for job_names in batched(self.jobs, batch_size, strict=False):
            self._run_until_finished(job_names, hydra_overrides, is_pool=self.preview.launcher == "joblib")
        return {name: self.statuses[name] for name in self.jobs}

    def _run_until_finished(
        self, job_names: Sequence[str], hydra_overrides: Sequence[str], is_pool: bool
    ) -> None:
        while pending := self._filter_unfinished(job_names):
            exit_status = self._launch_jobs(pending, hydra_overrides)
            started = self.status_directory.pop_started()
            interrupted = [name for name in self._filter_unfinished(pending) if name in started]
            if is_pool and interrupted:
                # joblib kills all its workers when one dies. Running their jobs singly isolates the cause.
                self._run_until_finished(interrupted, [*hydra_overrides, "hydra.launcher.n_jobs=1"], False)
            for name in self._filter_unfinished(interrupted):
                self._record_status(name, JobStatus("failed", _describe_exit(exit_status)))
            # Other launchers submit all jobs at once, so a job that never started was rejected or canceled.
            if not started or self.preview.launcher not in ("basic", "joblib"):
                for name in self._filter_unfinished(pending):
                    self._record_status(name, JobStatus("failed", "the launcher did not start it"))

    def _launch_jobs(self, job_names: Sequence[str], hydra_overrides: Sequence[str]) -> int:
        jobs = [self.jobs[name] for name in job_names]
        batch = Batch(jobs, hydra_overrides, str(self.sweep_directory), str(self.status_directory.path))
        exit_status = run_batch(batch, on_poll=self._collect_statuses)
        self._collect_statuses()
        if exit_status == INTERRUPTED_STATUS:
            raise KeyboardInterrupt
        return exit_status

    def _filter_unfinished(self, job_names: Sequence[str]) -> list[str]:
        return [name for name in job_names if name not in self.statuses]

    def _collect_statuses(self) -> None:
        for name, status in self.status_directory.pop_statuses().items():
            self._record_status(name, status)

    def _record_status(self, job_name: str, status: JobStatus) -> None:
        self.statuses[job_name] = status
        overrides = parse_overrides(self.jobs[job_name])
        label = " ".join(f"{key}={overrides[key]}" for key in self.preview.value_counts)
        line = ": ".join(filter(None, [label, status.state, status.error]))
        logger.info(f"[{len(self.statuses)}/{len(self.jobs)}] {line}")


def _describe_exit(exit_status: int) -> str:
    """Return the error of a job whose launcher process ended with `exit_status` before the job finished."""
    cause = f"by signal {-exit_status} ({signal.strsignal(-exit_status)}) " if exit_status < 0 else ""
    return f"its process was terminated {cause}before it finished; check the memory and time limits"
