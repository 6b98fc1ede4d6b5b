import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SHARED, make_blobs, needs_shared

from ctxexp.report.tables import build_tables
from ctxexp.report.text import escape_latex, escape_markdown
from ctxexp.runs import Run

SPECIAL_CHARACTERS = r"a_b & 5% #$ {x} \input ~^ <b>|*"


@pytest.fixture
def runs(run_cli):
    vectors, labels = make_blobs((20,) * 15, spread=1.1)
    np.save(f"{SPECIAL_CHARACTERS}.npy", vectors), np.save("y.npy", labels)
    overrides = ["dataset=embeddings", f"dataset.path={SPECIAL_CHARACTERS}.npy", "dataset.labels=y.npy"]
    run_cli(*overrides, "projection=umap,none", "rerank=cprr", "seed=0,1", "out=runs")
    return Run.find_all(Path("runs"))


def test_cells_average_seeds_and_bold_the_maximum(run_cli, runs, tmp_path):
    shutil.rmtree(tmp_path / "user-cache")
    output = run_cli("tables", "runs").out
    rows = [
        row
        for row in csv.reader(Path("runs/tables/embeddings.csv").read_text().splitlines())
        if row[1] == "MAP"
    ]
    assert [row[0] for row in rows] == ["Baseline", "UMAP", "UMAP + CPRR", "CPRR"]
    values = [run.stages["rerank"]["values"]["MAP"] for run in runs if run.record["projection"]]
    assert list(map(float, rows[2][2:4])) == pytest.approx(
        [np.mean(values), np.std(values, ddof=1)], abs=1e-4
    )
    assert float(rows[3][3]) == 0 and float(rows[3][4]) < 0.05 and rows[3][5] == ""
    lines = [line for line in output.splitlines() if "| MAP" in line]
    assert ["**" in line for line in lines] == [
        float(row[2]) == max(float(row[2]) for row in rows) for row in rows
    ]
    assert "\\*" in lines[3] and "\\*" not in lines[0]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles_with_special_characters(run_cli, runs):
    run_cli("tables", "runs", "--out", "latex")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "tables.tex"], cwd="latex", check=True
    )
    assert Path("latex/tables.pdf").exists()


def test_tables_error_names_the_corrupt_file(run_cli, labeled_overrides):
    run_cli(*labeled_overrides, "rerank=cprr", "out=run")
    Path("run/details.npz").write_bytes(Path("run/details.npz").read_bytes()[:99])
    assert "details.npz: " in run_cli("tables", "run", status=1).err
    assert "no finished run" in run_cli("tables", "absent", status=1).err


def test_escape_functions_neutralize_markup():
    assert escape_markdown("<b>|a_b _c*") == r"\<b\>\|a_b \_c\*"
    assert escape_latex(r"\input{x}_%") == r"\textbackslash{}input\{x\}\_\%"


def test_published_table_requires_the_papers_model_and_settings(run_cli):
    run_cli("projection=none", "rerank=none", "out=run")

    def get_first_row(model, **feature):
        run = Run.open(Path("run"))
        run.record.update(dataset="flowers", feature=model, features=[{"model": model}])
        run.record["config"]["feature"] = feature
        return next(table for table in build_tables([run]) if table.name == "flowers-published").groups[0][-1]

    assert get_first_row("vit_base_patch14_dinov2.lvd142m", size=224, crop=0.875)[2:] == [
        "MAP",
        "98.77",
        "65.84",
        "-32.93",
    ]
    assert get_first_row("vit_base_patch14_dinov2.lvd142m", size=518)[4] == "not run"
    assert get_first_row("resnet50.a1_in1k")[4] == "not run"


@needs_shared
def test_make_tables_reproduces_soccer(tmp_path):
    command = [
        sys.executable,
        ROOT / "scripts/make_tables.py",
        "--datasets",
        "soccer",
        f"data_dir={SHARED / 'data'}",
    ]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert output.stderr.index("roughly") < output.stderr.index("[1/3]")
    rows = {row[0]: row for row in csv.reader((tmp_path / "results/contextrr.csv").read_text().splitlines())}
    assert float(rows["BIC"][6]) == pytest.approx(41.28, abs=0.5)
    assert [rows[name][-1] for name in ("BIC", "ACC", "GCH", "CFD", "SS")] == [
        "yes",
        "baseline only",
        "baseline only",
        "no",
        "not run",
    ]
