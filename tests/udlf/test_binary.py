import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import assert_valid_lists, make_blobs, needs_udlf

from ctxexp import rerank
from ctxexp.errors import InputError
from ctxexp.neighbors.search import search_neighbors
from ctxexp.space import Ranking, VectorSpace
from ctxexp.udlf import binary

WRITE_LOG_COMMAND = "echo 'Total Time of the Algorithm Execution: 1.5 s' > log.txt"
SMALL_RANKING = Ranking.of(np.array([[0, 2], [1, 0], [2, 1]], np.int32))


@pytest.fixture
def write_executable(tmp_path):
    def write_script(script, name="my udlf"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return write_script


def run_on_small_ranking(executable, input_count=1):
    return binary.run_binary(executable, rerank.cprr.configure({"k": 2}, 2), [SMALL_RANKING] * input_count)


def test_find_binary_prefers_udlf_bin_to_pyudlf_installation(write_executable, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("UDLF_BIN", raising=False)
    assert binary.find_binary() is None
    installed_path = write_executable("", ".pyudlf/bin/udlf")
    assert binary.find_binary() == installed_path
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UDLF_BIN", write_executable("").name)
    assert binary.find_binary() == tmp_path / "my udlf"


@pytest.mark.parametrize("name", ["absent", "plain", "."])
def test_find_binary_rejects_non_executable(tmp_path, monkeypatch, name):
    (tmp_path / "plain").touch()
    monkeypatch.setenv("UDLF_BIN", str(tmp_path / name))
    with pytest.raises(InputError, match=r"UDLF_BIN=.* is not an executable"):
        binary.find_binary()


def test_find_binary_rejects_ctxexp_executable(write_executable, tmp_path, monkeypatch):
    executable = write_executable("", "bin/ctxexp-udlf")
    link = tmp_path / ".pyudlf/bin/udlf"
    link.parent.mkdir(parents=True)
    link.symlink_to(executable)
    monkeypatch.setenv("PATH", str(executable.parent))
    for value in ("ctxexp-udlf", executable, link):
        monkeypatch.setenv("UDLF_BIN", str(value))
        with pytest.raises(InputError, match="UDLF_BIN runs ctxexp, not UDLF"):
            binary.find_binary()
    monkeypatch.delenv("UDLF_BIN")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert binary.find_binary() is None


def test_run_binary_rejects_wrapper_script_around_ctxexp(write_executable):
    wrapper = write_executable(f"exec '{sys.executable}' -m ctxexp udlf \"$@\"")
    with pytest.raises(InputError, match=r"^UDLF_BIN runs ctxexp, not UDLF"):
        run_on_small_ranking(wrapper)


def test_run_binary_uses_temporary_directory(write_executable, tmp_path, monkeypatch):
    temporary_root = tmp_path / "a # b"
    temporary_root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_root))
    result = run_on_small_ranking(
        write_executable(f"cp input2.txt output.txt; cp $1 '{tmp_path}'; {WRITE_LOG_COMMAND}; sleep 0.1"),
        input_count=2,
    )
    assert (result.lists == SMALL_RANKING.lists).all() and result.seconds == 1.5
    assert 0 < result.peak_bytes < 20e6
    config = (tmp_path / "config.ini").read_text().splitlines()
    assert {"UDL_TASK = FUSION", "UDL_METHOD = CPRR", "PARAM_CPRR_L = 2", "PARAM_CPRR_K = 2"} <= set(config)
    assert not list(temporary_root.iterdir())


def test_run_binary_moves_query_first(write_executable):
    result = run_on_small_ranking(write_executable(f"echo '2 0\n0 2\n2 1' > output.txt; {WRITE_LOG_COMMAND}"))
    assert (result.lists == SMALL_RANKING.lists).all()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'L is too long'; echo Aborting; exit 1", "status 1: L is too long Aborting"),
        ("kill -9 $$", "signal 9"),
        ("echo 'Unable to open' >&2", "no complete lists and log: Unable to open"),
        (f"echo '0 2' > output.txt; {WRITE_LOG_COMMAND}", "no complete lists"),
        (f"echo '0 0\n1 0\n2 1' > output.txt; {WRITE_LOG_COMMAND}", "repeated or unknown ids"),
        (f"echo '0 7\n1 0\n2 1' > output.txt; {WRITE_LOG_COMMAND}", "repeated or unknown ids"),
        (
            f"echo ' *SETTING: K = 20' >&2; cp input1.txt output.txt; {WRITE_LOG_COMMAND}",
            "replaced a value: .*K = 20",
        ),
    ],
)
def test_run_binary_reports_failure_in_one_line(write_executable, script, message):
    with pytest.raises(InputError, match=message) as error_info:
        run_on_small_ranking(write_executable(script))
    assert "\n" not in str(error_info.value)


def test_run_binary_rejects_invalid_executable(write_executable):
    executable = write_executable("")
    executable.write_bytes(b"\0\1")
    with pytest.raises(InputError, match="cannot be run"):
        run_on_small_ranking(executable)


def test_check_step_rejects_method_absent_from_udlf():
    with pytest.raises(InputError, match="UDLF has no method cprr"):
        binary.check_step(replace(rerank.cprr, udlf=None).configure({}, 50), 50, 100, 1)


@needs_udlf
def test_run_binary_matches_native_cprr():
    inputs = [Ranking.of(search_neighbors(VectorSpace(make_blobs(seed=seed)[0]), 100)) for seed in (0, 1, 2)]
    step = rerank.cprr.configure({"k": 10}, 100)
    for selected_inputs in (inputs[:1], inputs):
        result = binary.run_binary(Path(os.environ["UDLF_BIN"]), step, selected_inputs)
        assert (result.lists == step.run(selected_inputs).lists).all()


@needs_udlf
@pytest.mark.parametrize("has_distances", [False, True])
@pytest.mark.parametrize("name", ["contextrr", "rdpac"])
def test_run_binary_preserves_shape_at_unsupported_depth(name, has_distances):
    space = VectorSpace(make_blobs()[0])
    lists = search_neighbors(space, 101)
    inputs = [Ranking(lists, space) if has_distances else Ranking.of(lists)]
    step = getattr(rerank, name).configure({}, 101)
    binary_lists = binary.run_binary(Path(os.environ["UDLF_BIN"]), step, inputs).lists
    assert_valid_lists(binary_lists, lists.shape)
    assert (binary_lists[:, :10] == step.run(inputs).lists[:, :10]).mean() > 0.95
