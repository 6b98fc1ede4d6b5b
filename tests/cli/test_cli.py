import csv
import errno
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SHARED, needs_shared

from ctxexp import measure, rank
from ctxexp.rerank import aqe, cprr, lhrr
from ctxexp.runs import Run


def read_metrics(run_directory):
    with Path(run_directory, "metrics.csv").open() as file:
        return {(row["stage"], row["measure"]): float(row["value"]) for row in csv.DictReader(file)}


def list_imported_modules(*arguments):
    """Return the names of the modules that a command imports."""
    code = "import sys; from ctxexp.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    )
    return set(output.stdout.splitlines()[-1].split())


def test_default_command_runs_umap_and_rfe_on_digits(run_cli):
    output = run_cli()
    (run_directory,) = Path("outputs").iterdir()
    values = read_metrics(run_directory)
    assert values["baseline", "MAP"] == pytest.approx(65.84, abs=0.01) and values["rerank", "MAP"] > 88
    assert (
        "UMAP + RFE" in output.out
        and "rfe k=180" in output.out
        and f"ctxexp report {run_directory}" in output.err
    )
    assert Run.open(run_directory).load_array("xy").shape == (1797, 2)
    assert not {"torch", "umap", "matplotlib", "timm"} & list_imported_modules("rerank=cprr")


def test_table_prints_on_ascii_stdout(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "ctxexp", "projection=none", "rerank=none"]
    assert rb"pixels 8\xd78" in subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout


def test_process_exits_silently_after_importing_timm():
    code = "from ctxexp.cli import startup; startup.reduce_garbage_collection(); import timm"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""


def test_help_imports_no_heavy_library():
    assert not {"numpy", "hydra"} & list_imported_modules("--help")


def test_run_directory_matches_python_api(run_cli, labeled_overrides):
    run_cli(
        *labeled_overrides,
        "rerank=lhrr",
        "rerank.k=25",
        "ranking.depth=90",
        "export=[features,trec,udlf]",
        "out=run",
    )
    lists = lhrr(rank(np.load("x.npy"), depth=90), k=25)
    assert (np.load("run/rankings.npy") == lists).all()
    assert read_metrics("run")["rerank", "MAP"] == pytest.approx(measure(lists, np.load("y.npy"))["MAP"])
    assert (np.load("run/export/features.npy") == np.load("x.npy")).all()
    record = json.loads(Path("run/run.json").read_text())
    assert (
        record["format"] == 1
        and record["steps"][0]["parameters"]["k"] == 25
        and record["backend"] == "native"
    )
    assert {"rankings.npy", "names.txt", "table.md", "neighbors.csv"} <= {*record["files"]}


def test_chain_and_fusion_score_every_stage(run_cli, labeled_overrides):
    vectors = np.load("x.npy")
    run_cli(*labeled_overrides, "rerank=aqe", "rerank.k=5", "then=cprr", "then.k=30", "out=chain")
    assert (np.load("chain/rankings.npy") == cprr(aqe(features=vectors, k=5), k=30)).all()
    assert [stage["label"] for stage in Run.open(Path("chain")).stages.values()][1:] == [
        aqe.label,
        f"{aqe.label} + CPRR",
    ]
    np.save("a.npy", vectors[:, :8]), np.save("b.npy", vectors[:, 8:])
    run_cli(*labeled_overrides[::2], "dataset.path=[a.npy,b.npy]", "rerank=cprr", "out=fused")
    assert (np.load("fused/rankings.npy") == cprr(features=[vectors[:, :8], vectors[:, 8:]])).all()
    assert read_metrics("fused")["rerank", "MAP"] > max(
        read_metrics("fused")[stage_name, "MAP"] for stage_name in ("baseline", "input2")
    )


def test_projection_applies_to_fused_features_and_not_to_vector_methods(run_cli):
    run_cli("fuse=[lbp]", "projection=pca", "rerank=rrf", "ranking.depth=30", "out=fused")
    assert list(Run.open(Path("fused")).stages) == [
        "baseline",
        "input2",
        "projection",
        "projection2",
        "rerank",
    ]
    run_cli("rerank=aqe", "ranking.depth=100", "out=vectors")
    assert Run.open(Path("vectors")).record["projection"] is None


def test_export_writes_embeddings_and_context_image(run_cli, labeled_overrides):
    run_cli(*labeled_overrides, "rerank=rfe", "export=[embeddings,context]", "out=run")
    assert (
        np.load("run/export/rfe_components.npy").shape == (180,) and Path("run/export/context.png").exists()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rerank=RFE", "unknown rerank 'RFE'; did you mean 'rfe'?"),
        ("rerank=cprr,lhr", "did you mean 'lhrr'?"),
        ("dataset=flower", "did you mean 'flowers'?"),
        ("rerank.kk=3", "unknown key 'rerank.kk'; did you mean 'k'?"),
        ("+rerank.kk=3", "unknown key 'rerank.kk'; did you mean 'k'?"),
        ("rernk=cprr", "did you mean 'rerank'?"),
        ("rankng.depth=5", "did you mean 'ranking'?"),
        ("then.k=3", "choose one with then=NAME"),
        ("fuse=[dinov]", "did you mean 'dinov2'?"),
        ("rerank.k=abc", "rerank.k=abc is of the wrong type"),
        ("rerank.k=1", "must be at least 2"),
        ("rerank.k=300 ranking.depth=200", "rerank.k=300 needs lists of 300, but they have 200"),
        ("ranking.metric=cosin", "did you mean 'cosine'?"),
        ("export=[feature]", "did you mean 'features'?"),
        ("feature=timm", "feature.model has no default"),
        ("feature=ss projection=umap", "needs vectors"),
        ("dataset=corel5k", "cannot be downloaded; put"),
        ("rerank.k=(", "cannot read 'rerank.k=('"),
        ("seed=${nothing}", "seed: Interpolation key"),
        ("seed=1 flowers", "not of the form key=value"),
        ("tabels", "did you mean 'tables'?"),
        ("seed=range(1000000000000)", "1,000,000,000,000 jobs, and the limit is 10,000"),
        ("seed=shuffle(range(1000000000000))", "the limit is 10,000"),
        ("seed=range(101) rerank.k=range(2,102)", "sweep over seed, rerank.k has 10,100 jobs"),
        ("extract shards=10001", "the limit is 10,000"),
        ("seed=range(1,5,0)", "has no end"),
        ("rerank.k=range(1,inf)", "has no end"),
        ("seed=range(5,1)", "has no values"),
        ("hydra/launcher=basic,joblib", "cannot be swept"),
        ("rerank=cprr,none rerank.k=5", "in the job rerank=none: unknown key 'rerank.k'"),
        ("--verbose", "unrecognized arguments"),
    ],
)
def test_invalid_arguments_give_one_line_before_any_stage(run_cli, tmp_path, arguments, message):
    output = run_cli(*arguments.split(), status=1)
    assert message in output.err and output.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_error_escapes_control_characters(run_cli):
    errors = run_cli("dataset=embeddings", "dataset.path=\x1b]0;title\x07.npy", status=1).err
    assert r"\x1b]0;title\x07.npy" in errors and "\x1b" not in errors


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_full_standard_output_gives_one_line():
    with Path("/dev/full").open("wb") as full_device:
        process = subprocess.run(
            [sys.executable, "-m", "ctxexp", "--help"], stdout=full_device, stderr=subprocess.PIPE
        )
    assert process.returncode == 1 and process.stderr.count(b"\n") == 1 and b"No space left" in process.stderr


@pytest.mark.parametrize("failing_call", ["numpy.save", "numpy.savez", "pathlib.Path.write_text"])
def test_full_disk_gives_one_line_and_no_run(run_cli, labeled_overrides, monkeypatch, failing_call):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(failing_call, raise_disk_full)
    errors = run_cli(*labeled_overrides, "rerank=none", "out=run", status=1).err
    assert "No space left on device" in errors.splitlines()[-1] and not Path("run/run.json").exists()


def test_missing_binary_fails_udlf_backend_and_not_auto(run_cli, labeled_overrides, monkeypatch, tmp_path):
    monkeypatch.delenv("UDLF_BIN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "set UDLF_BIN" in run_cli(*labeled_overrides, "rerank=cprr", "backend=udlf", status=1).err
    run_cli(*labeled_overrides, "rerank=cprr", "backend=auto", "out=run")
    assert Run.open(Path("run")).record["backend"] == "native"


def test_run_exceeding_memory_is_rejected_with_estimate(run_cli):
    np.save("big.npy", np.zeros((2_000_000, 1), np.float32))
    output = run_cli("dataset=embeddings", "dataset.path=big.npy", "ranking.depth=null", status=1)
    assert "needs about" in output.err and "GB of memory" in output.err


def test_run_replaces_only_files_of_earlier_run(run_cli, labeled_overrides):
    Path("names.txt").write_text("mine")
    assert "has names.txt" in run_cli(*labeled_overrides, "out=.", status=1).err
    assert Path("names.txt").read_text() == "mine"

    run_cli(*labeled_overrides, "rerank=none", "export=[features]", "out=run")
    Path("run/export/notes.txt").write_text("mine")
    for arguments in (
        ["dataset=rankings", "dataset.path=run/rankings.npy"],
        ["dataset=embeddings", "dataset.path=run/export/features.npy"],
    ):
        assert "its own input" in run_cli(*arguments, "out=run", status=1).err
    run_cli(*labeled_overrides[:2], "rerank=cprr", "out=run")
    assert not Path("run/metrics.csv").exists() and not Path("run/export/features.npy").exists()
    assert Path("run/export/notes.txt").read_text() == "mine"


def test_documented_plugin_works_in_sweeps_and_tables(run_cli, labeled_overrides, tmp_path, monkeypatch):
    blocks = (ROOT / "docs/extending.md").read_text().split("```")[1::2]
    Path("my_methods.py").write_text(blocks[0].removeprefix("python"))
    Path("my_configs/rerank").mkdir(parents=True)
    Path("my_configs/rerank/mutual.yaml").write_text(blocks[1].removeprefix("yaml"))
    monkeypatch.syspath_prepend(tmp_path)
    run_cli("--config-dir", "my_configs", *labeled_overrides, "rerank=mutual", "rerank.k=10,30", "out=runs")
    assert "MUTUAL (k=30)" in run_cli("tables", "runs").out

    Path("broken.py").write_text("def shifted(ranking, *, k=3):\n    return ranking.lists + 1\n")
    arguments = [
        "--config-dir",
        "my_configs",
        *labeled_overrides,
        "rerank=mutual",
        "rerank.method=broken.shifted",
    ]
    assert "the result of shifted" in run_cli(*arguments, status=1).err
    Path("my_configs/rerank/cprr.yaml").touch()
    assert "rename it" in run_cli(*arguments, status=1).err


def test_wheel_runs_outside_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    code = "from ctxexp.cli import config, main; print(config.CONFIG_DIRECTORY); "
    code += "main(['dataset=flowers', '--cfg'])"
    output = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path / "site", capture_output=True, text=True
    )
    assert (
        str(tmp_path / "site/ctxexp/configs") in output.stdout and "vit_base_patch14_dinov2" in output.stdout
    )


@needs_shared
def test_flowers_resnet50_matches_precomputed_features(run_cli):
    run_cli("dataset=flowers", "feature=resnet50", "rerank=rfe", f"data_dir={SHARED / 'data'}", "out=run")
    vectors, labels = (np.load(SHARED / f"features/flowers_{name}.npy") for name in ("resnet50", "labels"))
    assert read_metrics("run")["baseline", "MAP"] == pytest.approx(
        measure(rank(vectors), labels)["MAP"], abs=0.1
    )
    assert read_metrics("run")["rerank", "MAP"] > read_metrics("run")["baseline", "MAP"] + 20


@needs_shared
@pytest.mark.skipif(not os.environ.get("CTXEXP_TEST_CACHE"), reason="CTXEXP_TEST_CACHE is not set")
def test_flowers_dinov2_matches_published_baseline(run_cli):
    """Table I of the SIBGRAPI 2024 paper gives a baseline MAP of 98.77.

    Extraction takes many minutes on a CPU, so the features persist in the cache CTXEXP_TEST_CACHE.
    """
    directories = f"data_dir={SHARED / 'data'}", f"cache_dir={ROOT / os.environ['CTXEXP_TEST_CACHE']}"
    final_maps = []
    for seed in range(5):  # UMAP splits a class with some seeds
        run_cli("dataset=flowers", "feature=dinov2", "rerank=rfe", f"seed={seed}", *directories, "out=run")
        assert read_metrics("run")["baseline", "MAP"] == pytest.approx(98.77, abs=0.3)
        final_maps.append(read_metrics("run")["rerank", "MAP"])
    assert np.median(final_maps) >= 99.5
