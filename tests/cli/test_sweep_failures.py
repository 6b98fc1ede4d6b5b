"""Sweeps whose jobs are killed, interrupted or damaged."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from ctxexp.cli.config import Command
from ctxexp.experiment.job_status import JobStatus, StatusDirectory, make_directory_name
from ctxexp.experiment.jobs import run_sweep_job
from ctxexp.runs import Run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these tests send POSIX signals")

TIMEOUT = 300
"""Seconds after which a test reports a hang."""
PLUGIN_SOURCE = """
import os, signal, time
from pathlib import Path

def inject_fault(ranking, *, action: str):
    Path(f"{action}.started").touch()
    if action == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "hang":
        time.sleep(600)
    if action == "outlive":
        while not Path("kill.started").exists():
            time.sleep(0.05)
        time.sleep(1)
    return ranking.lists
"""
LAUNCHER_OVERRIDES = {
    "basic": [],
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    "submitit_local": ["hydra/launcher=submitit_local"],
}


@pytest.fixture
def plugin_overrides(labeled_overrides, tmp_path, monkeypatch):
    """The overrides of a sweep with a method that fails as `+rerank.action=` specifies."""
    monkeypatch.chdir(tmp_path)
    Path("fault_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return [*labeled_overrides, "rerank=none", "rerank.method=fault_plugin.inject_fault", "out=sweep"]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def start_in_process_group(*arguments):
    command = [sys.executable, "-m", "ctxexp", *arguments]
    with psutil.Popen(
        command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=restore_sigint
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def restore_sigint():
    """A shell that runs pytest in the background makes it ignore SIGINT, which children inherit."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("launcher", LAUNCHER_OVERRIDES)
def test_sweep_finishes_other_jobs_after_one_is_killed(run_cli, plugin_overrides, launcher):
    earlier_children = set(psutil.Process().children(recursive=True))
    overrides = [*plugin_overrides, "+rerank.action=kill,outlive", *LAUNCHER_OVERRIDES[launcher]]
    errors = run_cli(*overrides, status=1).err
    assert "rerank.action=kill: failed: its process was terminated" in errors
    assert "rerank.action=outlive: done" in errors and "1 of the jobs did not finish" in errors
    assert len(Run.find_all(Path("sweep"))) == 1 and Path("sweep/summary.md").exists()
    assert set(psutil.Process().children(recursive=True)) <= earlier_children


@pytest.mark.parametrize("launcher", LAUNCHER_OVERRIDES)
def test_ctrl_c_stops_all_jobs_with_status_130(plugin_overrides, launcher):
    overrides = [*plugin_overrides, "+rerank.action=hang,next", *LAUNCHER_OVERRIDES[launcher]]
    with start_in_process_group(*overrides) as process:
        wait_until(Path("hang.started").exists)
        descendants = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=TIMEOUT)[1]
        assert process.returncode == 130 and not any(map(is_running, descendants))
    assert errors.splitlines()[-1].startswith("ctxexp: interrupted") and "Traceback" not in errors
    assert launcher != "basic" or not Path("next.started").exists()


def test_jobs_stop_when_supervisor_is_killed(plugin_overrides):
    with start_in_process_group(*plugin_overrides, "+rerank.action=hang,next") as process:
        wait_until(Path("hang.started").exists)
        descendants = process.children(recursive=True)
        process.kill()
        wait_until(lambda: not any(map(is_running, descendants)))
    assert descendants and not Path("next.started").exists()


def test_ctrl_c_cancels_slurm_jobs(plugin_overrides, tmp_path, monkeypatch):
    stubs = {
        "srun": "",
        "sbatch": "echo Submitted batch job 7",
        "sacct": "touch polled; echo 'JobID|State|NodeList'; echo '7_[0-1]|PENDING|None'",
        "scancel": 'echo "$@" >> canceled',
    }
    Path("bin").mkdir()
    for name, script in stubs.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    with start_in_process_group(
        *plugin_overrides, "+rerank.action=a,b", "hydra/launcher=submitit_slurm"
    ) as process:
        wait_until(Path("polled").exists)
        os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=TIMEOUT)
    assert process.returncode == 130 and Path("canceled").read_text() == "7\n"


def test_sweep_fails_every_job_when_launcher_cannot_start(run_cli, labeled_overrides):
    overrides = [*labeled_overrides, "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=0"]
    assert run_cli(*overrides, status=1).err.count("failed: the launcher did not start it") == 2


DAMAGE_KINDS = ("truncated", "zeroed", "bit flipped", "deleted")


def damage_file(path, kind, rng):
    data = bytearray(path.read_bytes())
    if kind == "deleted":
        path.unlink()
    elif kind == "bit flipped":
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        path.write_bytes(data)
    else:
        path.write_bytes(data[: len(data) // 2] if kind == "truncated" else bytes(len(data)))


def list_nonempty_files(directory):
    """Return the outputs and their checksum records, without the backups of damaged files."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.stat().st_size)
    return sorted(path for path in paths if not path.suffix.startswith(".bak"))


def read_results(directory):
    """Return the content of each output file, without times and dates."""
    results = {}
    for path in list_nonempty_files(directory):
        if path.name == "run.json":
            results[path] = Run.open(path.parent).record | {"seconds": None}
        elif path.suffix == ".pdf":
            results[path] = re.sub(rb"/CreationDate \(.*?\)", b"", path.read_bytes())
        elif path.suffix != ".checksum":
            results[path] = path.read_bytes()
    return results


@pytest.mark.parametrize("kind", DAMAGE_KINDS)
def test_job_is_repaired_after_damage_to_any_one_file(labeled_overrides, tmp_path, kind):
    arguments = [*labeled_overrides, "rerank=cprr", "ranking.depth=30", "export=[udlf]"]
    settings, rng = Command.from_arguments(arguments).compose_preview().settings, np.random.default_rng(0)
    status_directory, job_name = StatusDirectory(tmp_path), make_directory_name({})

    def run_job():
        run_sweep_job(lambda: settings, {}, tmp_path, status_directory)
        return status_directory.pop_statuses()[job_name]

    assert run_job() == JobStatus("done")
    paths, expected = list_nonempty_files(tmp_path / job_name), read_results(tmp_path / job_name)
    assert {"run.json", "rankings.npy", "list.txt"} <= {path.name for path in paths}
    for path in paths:
        damage_file(path, kind, rng)
        assert run_job() == JobStatus("done"), path
        assert read_results(tmp_path / job_name) == expected, path
    assert run_job() == JobStatus("already done")


def test_sweep_is_repaired_after_damage_to_all_files(run_cli, labeled_overrides):
    arguments, rng = (
        [*labeled_overrides, "rerank=cprr", "rerank.k=10,20", "out=sweep"],
        np.random.default_rng(0),
    )
    expected_table, expected = run_cli(*arguments).out, read_results(Path("sweep"))
    for kind in DAMAGE_KINDS[:3]:
        for path in list_nonempty_files(Path("sweep")):
            damage_file(path, kind, rng)
        assert run_cli(*arguments).out == expected_table and read_results(Path("sweep")) == expected
