import gzip
import json
import re
import shutil
from base64 import b64decode
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from support import make_blobs

from ctxexp.report.privacy import redact_runs, shorten_names
from ctxexp.report.run_table import format_run_table
from ctxexp.runs import Run


def read_page_text(directory):
    """Return the page's HTML content and its decoded data."""
    page = (directory / "report.html").read_text(encoding="utf-8")
    payload = re.search(r'id="data">(.*?)<', page)[1]
    return unescape(page[: page.index("</main>")]) + gzip.decompress(b64decode(payload)).decode()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["/home/ann/a/1.jpg", "/home/ann/b/1.jpg", "/mnt/2.jpg"], ["a/1.jpg", "b/1.jpg", "2.jpg"]),
        (
            [r"C:\Users\Ann Lee\1.jpg", r"\\host\share\2.jpg", "file:///home/ann/3.jpg"],
            ["1.jpg", "2.jpg", "3.jpg"],
        ),
        (["/x", "/a/x", "query:/home/ann/1.jpg"], ["x", "a/x", "query:1.jpg"]),
        (
            [
                "a/1.jpg",
                "c++/2.jpg",
                '"b"/c/2.jpg',
                "a /2.jpg",
                "https://example.org/3.jpg",
                "</b>",
                "and / or",
                "/",
            ],
            None,
        ),
    ],
)
def test_shorten_names_keeps_unique_suffixes(names, expected):
    assert shorten_names(names) == (expected or names)


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ("The ids in /home/Ann Lee/my data/y.csv were taken.", "The ids in y.csv were taken."),
        (
            "/srv/a, b=(c)/x.npy names its items, so /srv/n.txt was not used.",
            "x.npy names its items, so n.txt was not used.",
        ),
        ("local-dir:/home/ann/model and [/a/x.pt,/b/y.pt]", "local-dir:model and [x.pt,y.pt]"),
        ("https://ann:key@example.org/a.zip?token=1", "https://example.org/a.zip"),
        ("Skipped 2 unreadable in tax: a: b.jpg, c\n.jpg.", "Skipped 2 unreadable images."),
        (
            "Left out of tax, as not images that Pillow reads: a.pdf.",
            "Files that are not images were left out.",
        ),
        ("hydra/launcher=joblib, 1/2 of P@10", "hydra/launcher=joblib, 1/2 of P@10"),
    ],
)
def test_redact_runs_removes_paths_and_skipped_names_from_notes(note, expected):
    record = {"config": {"dataset": {"path": "/srv/a, b=(c)/x.npy"}}, "overrides": {}, "notes": [note]}
    assert redact_runs([Run(Path(), record)])[0].record["notes"] == [expected]


def test_run_page_has_no_absolute_path_or_skipped_name(image_runs, run_cli, tmp_path):
    image_directory = shutil.copytree(image_runs.root / "images", tmp_path / "secret user" / "images")
    (image_directory / "a&b/secret-scan.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (image_directory / "secret-notes.docx").write_text("text")
    locations = [f"{key}={tmp_path / 'secret user' / key}" for key in ("out", "cache_dir", "data_dir")]
    dataset = ["dataset=folder", f"dataset.path={image_directory}", "dataset.skip_unreadable=true"]
    run_cli(*dataset, "feature=pixels", "rerank=cprr", "rerank.k=8", *locations)
    run = Run.open(tmp_path / "secret user/out")

    checkpoint = str(tmp_path / "secret user/weights.pt")
    run.record["config"]["feature"]["checkpoint"] = checkpoint
    (run.directory / "run.json").write_text(json.dumps(run.record | {"feature": f"resnet18 ({checkpoint})"}))
    absolute_names = [path for path, _ in run.items["pictures"]]
    (run.directory / "items.json").write_text(json.dumps(run.items | {"names": absolute_names}))
    Path(absolute_names[0]).unlink()

    run_cli("report", run.directory)
    text = read_page_text(run.directory)
    assert "secret" not in text and tmp_path.name not in text and "cache_dir" not in text
    assert "path: images" in text and "resnet18 (weights.pt)" in text and "1 of 40 images have moved" in text


def test_sweep_page_keeps_differing_paths_distinct(run_cli, tmp_path):
    vectors, labels = make_blobs()
    paths = [tmp_path / "secret" / name / "x.npy" for name in ("first", "second")]
    for path in paths:
        path.parent.mkdir(parents=True)
        np.save(path, vectors)
    np.save(tmp_path / "secret/y.npy", labels)
    for index, path in enumerate(paths):
        files = [f"dataset.path={path}", f"dataset.labels={tmp_path / 'secret/y.npy'}"]
        run_cli("dataset=embeddings", *files, "rerank=none", f"out={tmp_path}/secret/sweep/{index}")
    run_cli("report", tmp_path / "secret/sweep")
    text = read_page_text(tmp_path / "secret/sweep")
    assert "secret" not in text and tmp_path.name not in text
    assert "first/x.npy" in text and "second/x.npy" in text


def test_tables_escape_terminal_control_sequences(image_runs, run_cli, tmp_path):
    run, text = Run.open(image_runs.copy_run("run", tmp_path)), "a\x1b]0;title\x07\x9b2J\u202e\udcffb"
    updates = {"dataset": text, "feature": text, "features": [{"model": text}], "notes": [text]}
    (run.directory / "run.json").write_text(json.dumps(run.record | updates))
    outputs = [run_cli("tables", run.directory).out, format_run_table(Run.open(run.directory))]
    outputs += [path.read_text(encoding="utf-8") for path in run.directory.glob("tables/a*.tex")]
    assert len(outputs) == 3
    for output in outputs:
        assert "x1b]0;title" in output.replace("\\", "") and output.replace("\n", "").isprintable()
