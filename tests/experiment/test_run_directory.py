"""A run replaces only its own files, never mixes with another run, and opens runs of format 1."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import load_npz
from support import damage_file

from ctxexp.pipeline import reordering
from ctxexp.runs import Run
from ctxexp.utils.outputs import OutputDirectory

FORMAT_1_RUN = Path(__file__).with_name("format_1_run")
"""Written by ctxexp 0.1.0, from 30 synthetic vectors in 3 classes."""


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_run_of_format_1_opens_in_tables_and_reports(run_cli, tmp_path):
    run = Run.open(shutil.copytree(FORMAT_1_RUN, tmp_path / "run"))
    assert list(run.stages) == ["baseline", "rerank"] and len(run.items["names"]) == 30
    assert (run.load_array("top", "rerank") == np.load(run.directory / "rankings.npy")).all()
    final_map = run.stages["rerank"]["values"]["MAP"]
    assert run.load_headline_values("rerank").mean() == approx(final_map)
    assert len(set(run.load_query_groups())) == 3
    assert f"{final_map:.2f}" in run_cli("tables", "run").out
    run_cli("report", "run")
    assert f"{final_map:.2f}" in (run.directory / "report.html").read_text("utf-8")


def test_run_replaces_a_run_of_format_1(run_cli, labeled_overrides, tmp_path):
    directory = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    run_cli(*labeled_overrides, "rerank=none", "out=run")
    assert Run.open(directory).record["items"] == 180 and Run.open(directory).is_intact()
    assert not [*directory.glob("export/*"), *directory.glob("*.bak")]


@pytest.mark.parametrize("name", ["run.json", "table.md", "export/run.trec"])
def test_users_file_in_the_way_is_an_error(run_cli, labeled_overrides, tmp_path, name):
    path = tmp_path / "run" / name
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    assert (
        f"{name}, which ctxexp did not write"
        in run_cli(*labeled_overrides, "export=trec", "out=run", status=1).err
    )
    assert read_files(tmp_path / "run") == {name: b"mine"}


def test_second_run_keeps_users_files_and_edits(run_cli, labeled_overrides, tmp_path):
    directory = tmp_path / "run"
    run_cli(*labeled_overrides, "rerank=none", "export=trec", "out=run")
    for name in ("report.html", "summary.md", "export/notes.txt", "table.md"):
        (directory / name).write_text("mine")
    run_cli(*labeled_overrides, "rerank=cprr", "out=run")
    kept = [name for name, content in read_files(directory).items() if content == b"mine"]
    assert sorted(kept) == ["export/notes.txt", "report.html", "summary.md", "table.md.bak"]
    assert not (directory / "export/run.trec").exists() and Run.open(directory).is_intact()


def test_concurrent_runs_do_not_mix(labeled_overrides, tmp_path):
    command = [sys.executable, "-m", "ctxexp", *labeled_overrides, "rerank=none", f"out={tmp_path / 'run'}"]
    with OutputDirectory(tmp_path / "run").lock():
        processes = [
            subprocess.Popen([*command, f"ranking.depth={depth}"], stderr=subprocess.PIPE, text=True)
            for depth in (90, 100)
        ]
        assert all("waiting for another run" in process.stderr.readline() for process in processes)
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    run = Run.open(tmp_path / "run")
    assert run.is_intact() and np.load(run.directory / "rankings.npy").shape[1] == run.record["depth"]


def test_full_disk_gives_one_line_and_keeps_the_earlier_run(
    run_cli, labeled_overrides, tmp_path, monkeypatch
):
    run_cli(*labeled_overrides, "rerank=none", "out=run")
    files = read_files(tmp_path / "run")

    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", raise_disk_full)
    for name in ("run", "new"):
        assert "No space left" in run_cli(*labeled_overrides, f"out={name}", status=1).err.splitlines()[-1]
    assert read_files(tmp_path / "run") == files and not (tmp_path / "new").exists()


@pytest.mark.parametrize(("value", "expected"), [("~/c", "home/c"), ("", None)])
def test_cache_variable_is_expanded_and_empty_means_default(run_cli, tmp_path, monkeypatch, value, expected):
    from ctxexp.experiment.settings import CACHE_DIR

    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CTXEXP_CACHE", value)
    assert f"cache_dir: {tmp_path / expected if expected else CACHE_DIR}\n" in run_cli("--cfg").out


def test_exported_embeddings_come_from_the_reordered_run(run_cli, labeled_overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(reordering, "MIN_ITEM_COUNT", 0)
    run_cli(*labeled_overrides, "rerank=rfe", "out=plain")
    run_cli(*labeled_overrides, "rerank=rfe", "export=embeddings", "out=run")
    lists = np.load(tmp_path / "run/rankings.npy")
    assert (lists == np.load(tmp_path / "plain/rankings.npy")).all()
    components = np.load(tmp_path / "run/export/rfe_components.npy")
    embeddings, members = (
        load_npz(tmp_path / "run/export/rfe_embeddings.npz"),
        np.flatnonzero(components >= 0),
    )
    assert (components[lists[members, 1]] == components[members]).mean() > 0.7
    assert (embeddings.toarray()[members, components[members]] > 0).all()


@pytest.mark.parametrize("damage", ["cut", "zeroed", "one bit"])
def test_damaged_cache_file_gives_the_undamaged_result(run_cli, labeled_overrides, tmp_path, damage):
    arguments = [*labeled_overrides, "projection=pca", "projection.dimensions=4", "rerank=cprr", "out=run"]
    expected = run_cli(*arguments).out, np.load("run/rankings.npy")
    paths = [path for path in (tmp_path / "user-cache").rglob("*") if path.suffix in (".npy", ".json")]
    assert len(paths) == 6
    for path in paths:
        damage_file(path, damage)
        assert run_cli(*arguments).out == expected[0] and (np.load("run/rankings.npy") == expected[1]).all()


def test_recognized_table_without_a_checksum_is_backed_up(tmp_path):
    (tmp_path / "summary.md").write_text("from an earlier release, then edited")
    OutputDirectory(tmp_path, recognizes=lambda path: True).write_text("summary.md", "new")
    assert (tmp_path / "summary.md.bak").read_text() == "from an earlier release, then edited"
