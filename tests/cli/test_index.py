"""The `ctxexp index` commands, and the job page that shows them."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ROOT, damage_file, make_blobs

from ctxexp import Index
from ctxexp.io import images

VECTORS, LABELS = make_blobs((30,) * 4, 8, spread=0.5)
NAMES = [f"{label}/{row}.png" for row, label in enumerate(LABELS)]
BUILD_PHOTOS = [
    "index",
    "build",
    "dataset=folder",
    "dataset.path=photos",
    "feature=pixels",
    "out=photos.index",
]


def save_photo(path, vector):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.tile(np.clip(128 + 40 * vector, 0, 255).astype(np.uint8), (8, 1))).save(path)


def search_rows(run_cli, *arguments):
    return [
        json.loads(line)
        for line in run_cli("index", "search", *arguments, "--format", "jsonl").out.splitlines()
    ]


def read_index_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.suffix != ".lock"}


@pytest.fixture
def photos(run_cli):
    for name, vector in zip(NAMES, VECTORS, strict=True):
        save_photo(f"photos/{name}", vector)
    save_photo("query.jpg", VECTORS[0] + 0.1)


@pytest.fixture
def vector_index(run_cli):
    np.save("x.npy", VECTORS)
    np.save("q.npy", VECTORS[7] + 0.01)
    run_cli("index", "build", "dataset=embeddings", "dataset.path=x.npy", "out=x.index")


@pytest.fixture
def opened_paths(monkeypatch):
    """The images whose pixels are decoded."""
    paths, convert = [], images.ImageOps.exif_transpose
    monkeypatch.setattr(
        images.ImageOps, "exif_transpose", lambda *a, **k: paths.append(a) or convert(*a, **k)
    )
    return paths


def test_job_page_runs_from_photos_to_a_request_handler(run_cli, photos):
    names, outputs = {}, []
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/jobs/search.md").read_text("utf-8"), re.S
    ):
        if language == "python":
            exec(code, names)
        else:
            for _, *arguments in map(shlex.split, code.splitlines()):
                outputs.append(run_cli(*arguments, *["feature=pixels"] * ("build" in arguments)).out)
    assert outputs[1].count(f" {LABELS[0]}/") == 5 and "items:      120" in outputs[-1]
    results = json.loads(json.dumps(names["handle_search"](Path("query.jpg").read_bytes())))
    assert len(results) == 10 and all(result["name"].startswith(f"{LABELS[0]}/") for result in results)
    assert {
        result["name"] for result in names["handle_search"](Path("query.jpg").read_bytes(), NAMES[:2])
    } == {*NAMES[:2]}
    assert names["accuracy"] > 0.9


def test_search_with_a_photo_decodes_only_that_photo(run_cli, photos, opened_paths):
    run_cli(*BUILD_PHOTOS)
    opened_paths.clear()
    rows = search_rows(run_cli, "photos.index", f"photos/{NAMES[5]}", "--top", "3")
    assert (
        len(opened_paths) == 1
        and [row["rank"] for row in rows] == [1, 2, 3]
        and rows[0]["neighbor"] == NAMES[5]
    )


def test_update_follows_the_source_and_keeps_manual_changes(run_cli, photos, opened_paths):
    run_cli(*BUILD_PHOTOS)
    save_photo("photos/inside.png", VECTORS[3] + 0.2)
    run_cli("index", "add", "photos.index", "query.jpg", "photos/inside.png")
    run_cli("index", "remove", "photos.index", NAMES[9])
    save_photo("photos/new/a.png", VECTORS[1] + 0.3)
    save_photo(f"photos/{NAMES[2]}", -VECTORS[2])
    for name in (NAMES[4], "inside.png"):
        Path("photos", name).unlink()
    shutil.move("photos", "moved")
    assert "photos" in run_cli("index", "update", "photos.index", status=1).err
    opened_paths.clear()
    assert (
        "1 added, 1 changed, 2 removed" in run_cli("index", "update", "photos.index", "--path", "moved").out
    )
    assert len(opened_paths) == 2
    assert {*Index.load("photos.index").ids} == {*NAMES, "query.jpg", "new/a.png"} - {NAMES[4], NAMES[9]}
    assert search_rows(run_cli, "photos.index", f"moved/{NAMES[2]}")[0]["neighbor"] == NAMES[2]
    assert "0 added, 0 changed, 0 removed" in run_cli("index", "update", "photos.index").out


def test_vector_index_matches_python_and_follows_its_file(run_cli, vector_index):
    scores, ids = Index.build(VECTORS).search(VECTORS[7] + np.float32(0.01))
    rows = search_rows(run_cli, "x.index", "q.npy")
    assert [row["neighbor"] for row in rows] == ids[0].tolist()
    assert [row["score"] for row in rows] == pytest.approx(scores[0], rel=1e-5)
    np.save("x.npy", VECTORS[::-1])
    assert "120 changed" in run_cli("index", "update", "x.index").out
    np.save("q.npy", VECTORS[7])
    assert search_rows(run_cli, "x.index", "q.npy")[0]["neighbor"] == 112
    assert "1 added (120)" in run_cli("index", "add", "x.index", "q.npy").out
    np.save("x.npy", np.vstack([VECTORS[::-1], VECTORS[:1] + 1]))
    assert "120 have the ids of items that were" in run_cli("index", "update", "x.index", status=1).err


def test_names_stay_text_in_every_format(run_cli):
    names = ["=1+1", "a\x1b[2Jb", 'x,"y"']
    Index.build(VECTORS[:3], names, rerank="none").save("names.index")
    np.save("q.npy", VECTORS[0])
    assert {row["neighbor"] for row in search_rows(run_cli, "names.index", "q.npy")} == {*names}
    _, *rows = csv.reader(
        run_cli("index", "search", "names.index", "q.npy", "--format", "csv").out.splitlines()
    )
    assert {row[2] for row in rows} == {"'=1+1", *names[1:]}
    assert "\x1b" not in run_cli("index", "search", "names.index", "q.npy").out


def test_search_with_a_vector_imports_no_heavy_library(vector_index):
    code = (
        "import sys; from ctxexp import cli; assert not cli.main(['index', 'search', 'x.index', 'q.npy']);"
        "assert not {'torch', 'hydra', 'pandas', 'faiss'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search x.index short.npy", "short.npy: 3 values in each vector, but the index has 8"),
        ("add x.index q.npy nan.npy", "nan.npy: NaN"),
        ("add x.index q.npy --ids 5", "5"),
        ("remove x.index 3 999", "999"),
        ("remove x.index a.jpg", "integer ids"),
        ("search x.index photo.png", "no model for images"),
        ("search x.index q.npy --top 0", "--top=0 is out of range"),
        ("search x.index absent.npy", "absent.npy"),
        ("update absent.index", "not an index"),
        ("build dataset=embeddings dataset.path=x.npy", "out is not set"),
        ("build dataset=embeddings dataset.path=x.npy out=.", "not an index"),
        ("build dataset=embeddings dataset.path=x.npy rerank=cprr out=x.index", "cannot be served"),
        (
            "build dataset=embeddings dataset.path=x.npy projection=pca out=x.index",
            "projection does not apply",
        ),
        ("build dataset=embeddings dataset.path=x.npy dataset.queries=q.npy out=x.index", "has no queries"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(run_cli, vector_index, arguments, message):
    np.save("short.npy", np.ones(3))
    np.save("nan.npy", np.full(8, np.nan))
    save_photo("photo.png", VECTORS[0])
    files = read_index_files("x.index")
    assert message in run_cli("index", *arguments.split(), status=1).err.splitlines()[-1]
    assert read_index_files("x.index") == files and not Path("absent.index").exists()


def test_damaged_index_is_named(run_cli, vector_index):
    damage_file(max(Path("x.index").glob("*.bin"), key=lambda path: path.stat().st_size), "one bit")
    assert "the index is damaged" in run_cli("index", "info", "x.index", status=1).err


def test_hub_model_runs_only_when_trusted(run_cli):
    Index.build(
        VECTORS, rerank="none", metadata={"feature": {"kind": "hub", "repo": "code", "model": "m"}}
    ).save("i")
    save_photo("photo.png", VECTORS[0])
    assert "--trust-code" in run_cli("index", "search", "i", "photo.png", status=1).err
