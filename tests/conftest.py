import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import make_blobs

from ctxexp import cli

# Derandomized, so that a failure repeats. There is no deadline, since the first example compiles kernels.
settings.register_profile(
    "ctxexp", derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("ctxexp")


@pytest.fixture(autouse=True)
def isolated_directories(tmp_path, monkeypatch):
    """No test reads or writes the user's data or cache."""
    monkeypatch.setenv("CTXEXP_CACHE", str(tmp_path / "user-cache"))
    monkeypatch.setenv("CTXEXP_DATA", str(tmp_path / "user-data"))


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Run a command in an empty directory, check its exit status, and return its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        capsys.readouterr()
        exit_status = cli.main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert exit_status == status, output.err
        return output

    return run_command


@pytest.fixture
def labeled_overrides(tmp_path):
    """The overrides for 180 embeddings in 6 classes."""
    vectors, labels = make_blobs(spread=1.3)
    np.save(tmp_path / "x.npy", vectors)
    np.save(tmp_path / "y.npy", labels)
    return [
        "dataset=embeddings",
        f"dataset.path={tmp_path / 'x.npy'}",
        f"dataset.labels={tmp_path / 'y.npy'}",
    ]
