import csv
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from ctxexp.cli.config import Command
from ctxexp.runs import Run

SWEEP = ["rerank=cprr,lhrr", "rerank.k=range(10,41,10)"]


def start_cli(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "ctxexp", *arguments], stderr=subprocess.PIPE, text=True, **options
    )


def read_tables(directory):
    return [Path(directory, name).read_text() for name in ("summary.md", "sweep.csv")]


def test_sweep_shares_lists_writes_summary_and_skips_finished_jobs(run_cli, labeled_overrides, tmp_path):
    output = run_cli(*labeled_overrides, *SWEEP)
    (directory,) = Path("multirun").iterdir()
    assert output.out.count("best *") == 1 and "Chosen with the test labels" in output.out
    assert len(list((tmp_path / "user-cache/lists").glob("*.npy"))) == 1
    assert (directory / "curve.pdf").exists() and (directory / "curve.png").exists()
    rows = list(csv.DictReader((directory / "sweep.csv").read_text().splitlines()))
    assert len({(row["rerank"], row["rerank.k"]) for row in rows if row["measure"] == "MAP"}) == 8

    second_output = run_cli(*labeled_overrides, *SWEEP)
    assert second_output.err.count("already done") == 8 and second_output.out == output.out
    np.save("y.npy", np.load("y.npy")[::-1])
    assert "already done" not in run_cli(*labeled_overrides, *SWEEP).err


def test_sweep_reports_failed_job_and_keeps_others(run_cli, labeled_overrides):
    output = run_cli(*labeled_overrides, "rerank=cprr", "rerank.k=10,999,20", "out=sweep", status=1)
    assert "rerank.k=999: failed: rerank.k=999 needs lists" in output.err and "1 of the jobs" in output.err
    assert len(Run.find_all(Path("sweep"))) == 2 and Path("sweep/summary.md").exists()


@pytest.mark.parametrize(
    ("verb", "name"),
    [("-m", "summary.md"), ("-m", "sweep.csv"), ("-m", "curve.png"), ("compare", "summary.md")],
)
def test_sweep_rejects_user_file_before_first_job(run_cli, labeled_overrides, verb, name):
    Path("sweep").mkdir()
    Path("sweep", name).write_text("user's text")
    errors = run_cli(verb, *labeled_overrides, "rerank=cprr,lhrr", "out=sweep", status=1).err
    assert f"has {name}, which ctxexp did not write" in errors and errors.count("\n") == 1
    assert {path.name: path.read_text() for path in Path("sweep").iterdir()} == {name: "user's text"}


def test_job_lines_escape_control_characters(run_cli, labeled_overrides):
    errors = run_cli(*labeled_overrides, "rerank=none", "seed=0,1", "dataset.path=\x1b[2J", status=1).err
    assert errors.count(r"failed: \x1b[2J") == 2 and "\x1b" not in errors


def test_sweep_applies_single_value_to_key_of_swept_group(run_cli, labeled_overrides):
    special_path = shutil.copy("x.npy", "it's ${a}, b=(é).npy")
    arguments = [
        *labeled_overrides[::2],
        f"dataset.path={special_path}",
        "rerank=cprr,lhrr",
        "rerank.k=9",
        "protocol.precision=[3,4]",
    ]
    run_cli(*arguments, "then=rfe,cprr", "then.k=7", "out=a, b")
    runs = Run.find_all(Path("a, b"))
    assert [[step["parameters"]["k"] for step in run.record["steps"]] for run in runs] == [[9, 7]] * 4
    assert "P@3" in runs[0].stages["rerank"]["values"]


def test_killed_concurrent_and_joblib_sweeps_give_identical_tables(run_cli, labeled_overrides):
    run_cli(*labeled_overrides, *SWEEP, "out=reference")
    with start_cli(*labeled_overrides, *SWEEP, "out=killed", "cache_dir=second") as process:
        while process.poll() is None and len(list(Path("killed").glob("*/run.json"))) < 2:
            time.sleep(0.005)
        process.kill()
    assert "already done" in run_cli(*labeled_overrides, *SWEEP, "out=killed", "cache_dir=second").err
    concurrent_arguments = [["out=one"], ["out=one"], ["out=joblib", "hydra/launcher=joblib"]]
    for process in [
        start_cli(*labeled_overrides, *SWEEP, *arguments, "cache_dir=third")
        for arguments in concurrent_arguments
    ]:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    assert read_tables("reference") == read_tables("killed") == read_tables("one") == read_tables("joblib")


@pytest.mark.skipif(
    not (os.environ.get("SLURM_CONF") and shutil.which("sbatch")), reason="no Slurm is set up"
)
def test_slurm_launcher_gives_identical_tables(run_cli, labeled_overrides):
    run_cli(*labeled_overrides, "rerank=cprr,lhrr", "out=basic")
    run_cli(*labeled_overrides, "rerank=cprr,lhrr", "out=slurm", "hydra/launcher=submitit_slurm")
    assert read_tables("basic") == read_tables("slurm")


def test_extract_shards_fill_cache(run_cli, monkeypatch):
    assert run_cli("extract", "shards=3").err.count("extracted") == 3
    monkeypatch.setattr("ctxexp.features.build_extractor", None)
    assert "65.84" in run_cli("projection=none", "rerank=none").out


def test_compare_sorts_applicable_methods(run_cli, labeled_overrides):
    from ctxexp import rank

    lines = run_cli("compare", *labeled_overrides, "rerank=cprr,aqe,rfe").out.splitlines()[4:8]
    scores = [float(line.split()[2]) for line in lines]
    assert scores == sorted(scores, reverse=True) and any(line.startswith("Baseline") for line in lines)
    np.save("lists.npy", rank(np.load("x.npy"), depth=60))
    output = run_cli("compare", "dataset=rankings", "dataset.path=lists.npy").out
    assert "Top-10 overlap" in output and "ECN" in output and "superglobal" not in output.lower()


@pytest.mark.parametrize("path", sorted((ROOT / "configs/experiment").iterdir()), ids=lambda path: path.stem)
def test_experiment_config_composes_as_sweep(path):
    assert Command.from_arguments([f"experiment={path.stem}"]).compose_preview().is_sweep


def test_experiment_accepts_overrides_and_disables_preset_k(run_cli):
    run_cli("experiment=all_methods", "dataset=digits", "feature=pixels", "rerank=cprr", "out=runs")
    (run,) = Run.find_all(Path("runs"))
    assert run.record["steps"][0]["parameters"]["k"] == 20 and run.record["projection"] is None
