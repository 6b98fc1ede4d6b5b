"""The child process that passes a batch of jobs to a Hydra launcher.

Hydra's basic launcher runs jobs in the calling process, and the others raise when one job is killed. In a
child process, neither ends the sweep: `cli.sweep` starts another child for the remaining jobs.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import psutil

from ctxexp.cli import INTERRUPTED_STATUS
from ctxexp.cli.startup import escape_unencodable_output, reduce_garbage_collection
from ctxexp.errors import format_exception
from ctxexp.utils.progress import enable_console_logging, logger

if TYPE_CHECKING:
    from omegaconf import DictConfig

POLL_INTERVAL = 0.3
"""Seconds between checks on another process."""
TERMINATION_TIMEOUT = 3.0
"""Seconds from SIGTERM to SIGKILL, in which a process deletes temporary files and cancels Slurm jobs."""

# Ctrl-C reaches the whole process group. The child and its workers ignore it, and the parent stops them.
_CHILD_CODE = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from ctxexp.cli.launcher import main; raise SystemExit(main())"
)


@dataclass(frozen=True)
class Batch:
    """Jobs for one call of a Hydra launcher."""

    jobs: Sequence[Sequence[str]]
    """The overrides of each job."""
    hydra_overrides: Sequence[str]
    sweep_directory: str
    status_directory: str


def run_batch(batch: Batch, on_poll: Callable[[], None]) -> int:
    """Run `batch` in a child process and return its exit status, negative for a signal.

    `on_poll` is called periodically. No local job is running when this function returns or raises.
    """
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    }
    descendants: set[psutil.Process] = set()
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _CHILD_CODE], stdin=subprocess.PIPE, env=environment
    ) as child:
        process = psutil.Process(child.pid)
        try:
            assert child.stdin
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(json.dumps({"parent_pid": os.getpid(), **asdict(batch)}).encode())
            while child.poll() is None:
                descendants |= _list_descendants(process)  # recorded now, since orphans cannot be traced
                on_poll()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_INTERVAL)
        finally:
            descendants |= _list_descendants(process)
            try:
                child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(TERMINATION_TIMEOUT)
            finally:
                child.kill()
                _stop_processes(descendants)
    return child.returncode


def main() -> int:
    """Read a `Batch` as JSON from standard input, and launch it."""
    fields = json.load(sys.stdin)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    threading.Thread(target=_exit_with_parent, args=[fields.pop("parent_pid")], daemon=True).start()
    escape_unencodable_output()
    enable_console_logging()
    reduce_garbage_collection()
    try:
        _launch_batch(Batch(**fields))
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    except Exception as error:  # each launcher has its own exception types
        logger.info(f"the launcher reported: {format_exception(error)}")
        return 1
    return 0


def _launch_batch(batch: Batch) -> None:
    from hydra._internal.callbacks import Callbacks
    from hydra.core.plugins import Plugins
    from hydra.types import HydraContext

    from ctxexp.cli.config import compose_config, initialize_hydra
    from ctxexp.cli.overrides import quote_string

    with initialize_hydra() as loader:
        sweep_override = f"hydra.sweep.dir={quote_string(batch.sweep_directory)}"
        config = compose_config([*batch.hydra_overrides, sweep_override, *batch.jobs[0]])
        callbacks = Callbacks(config)
        task = partial(_run_job, Path(batch.sweep_directory), Path(batch.status_directory))
        launcher = Plugins.instance().instantiate_launcher(HydraContext(loader, callbacks), task, config)
        callbacks.on_multirun_start(config=config, config_name="config")
        supervisor = _SUPERVISORS.get(config.hydra.runtime.choices["hydra/launcher"])
        with supervisor(config) if supervisor else nullcontext():
            results = launcher.launch(batch.jobs, initial_job_idx=0)
        callbacks.on_multirun_end(config=config, config_name="config")
    for result in results:
        _ = result.return_value  # raises the error of a job that could not write its status


def _run_job(sweep_directory: Path, status_directory: Path, config: DictConfig) -> None:
    from hydra.core.hydra_config import HydraConfig

    from ctxexp.cli.config import get_overrides, to_settings
    from ctxexp.cli.overrides import parse_overrides
    from ctxexp.experiment.job_status import StatusDirectory
    from ctxexp.experiment.jobs import run_sweep_job

    enable_console_logging()
    hydra_config = cast("DictConfig", HydraConfig.instance().cfg)
    overrides = parse_overrides(get_overrides(hydra_config, "task"))
    get_settings = partial(to_settings, config, get_overrides(hydra_config, "hydra"))
    run_sweep_job(get_settings, overrides, sweep_directory, StatusDirectory(status_directory))


@contextmanager
def _wait_for_local_jobs(config: DictConfig) -> Iterator[None]:
    """Wait for the other jobs when submitit_local raises for one that was killed."""
    try:
        yield
    except Exception:
        psutil.wait_procs(psutil.Process().children())
        raise


@contextmanager
def _supervise_slurm_jobs(config: DictConfig) -> Iterator[None]:
    """Wait for the other jobs when submitit_slurm raises for one, and cancel all jobs on SIGTERM."""
    from submitit import SlurmJob
    from submitit.core.utils import JobPaths

    path_pattern = config.hydra.launcher.submitit_folder

    def list_job_ids() -> set[str]:
        """Read the ids from the names of submitit's files, since Hydra's launcher does not expose them."""
        paths = JobPaths.get_first_id_independent_folder(path_pattern).rglob("*_submitted.pkl")
        return {path.name.removesuffix("_submitted.pkl") for path in paths}

    earlier_ids = list_job_ids()
    try:
        try:
            yield
        except Exception:
            for job_id in list_job_ids() - earlier_ids:
                SlurmJob(path_pattern, job_id).wait()
            raise
    except SystemExit:
        for array_id in {job_id.partition("_")[0] for job_id in list_job_ids() - earlier_ids}:
            SlurmJob(path_pattern, array_id).cancel(check=False)
        raise


_SUPERVISORS = {
    "submitit_local": _wait_for_local_jobs,
    "submitit_slurm": _supervise_slurm_jobs,
}


def _exit_with_parent(parent_pid: int) -> None:
    """Stop all local jobs when the process `parent_pid` is killed. Slurm jobs continue."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while _is_alive(parent):
            time.sleep(POLL_INTERVAL)
    for process in _list_descendants(psutil.Process()):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    os._exit(1)


def _list_descendants(process: psutil.Process) -> set[psutil.Process]:
    try:
        return set(process.children(recursive=True))
    except psutil.NoSuchProcess:
        return set()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _stop_processes(processes: Collection[psutil.Process]) -> None:
    """Terminate `processes` and wait for their exit. psutil does not signal a process id that was reused.

    joblib's resource trackers ignore SIGTERM: once the workers are gone, they delete semaphores and exit.
    """
    for send_signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send_signal(process)
        deadline = time.monotonic() + TERMINATION_TIMEOUT
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)
