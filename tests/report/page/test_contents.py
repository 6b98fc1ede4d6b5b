import shutil

import numpy as np
import pytest
from PIL import Image

from ctxexp.report.page import sample, thumbnails
from ctxexp.report.queries import QueryResults
from ctxexp.runs import Run


def test_page_depends_only_on_run_directory_contents(image_runs, run_cli, tmp_path, monkeypatch):
    directory = image_runs.copy_run("run", tmp_path)
    pages = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("CTXEXP_THREADS", thread_count)
        directory = shutil.move(directory, tmp_path / thread_count)
        run_cli("report", directory)
        pages.append((directory / "report.html").read_bytes())
    assert pages[0] == pages[1]
    assert b"default-src 'none'" in pages[0] and b"<img" not in pages[0]
    assert not (tmp_path / "user-cache").exists()


def test_report_rejects_directory_without_run(run_cli):
    assert "no finished run" in run_cli("report", ".", status=1).err


@pytest.mark.parametrize("item_limit", [45, 100, 179])
def test_sample_contains_results_within_item_limit(
    labeled_overrides, run_cli, tmp_path, monkeypatch, item_limit
):
    monkeypatch.setattr(sample, "MAX_ITEMS", item_limit)
    monkeypatch.setattr(sample, "MAX_ITEMS_WITHOUT_IMAGES", item_limit)
    run_cli(*labeled_overrides, "rerank=cprr", "out=run")
    queries = QueryResults(Run.open(tmp_path / "run"))
    rows, ids = sample.select_sample(queries)
    assert queries.find_median_row() in rows and len(ids) <= item_limit
    assert {*ids} == {item for top in queries.top_lists.values() for item in top[rows].flat}


def test_thumbnails_shrink_to_fit_byte_budget(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    run = Run(tmp_path, {})
    run.__dict__["items"] = {"pictures": [(str(tmp_path / "a.png"), None)] * 5}
    unconstrained_size = sum(map(len, thumbnails.encode_thumbnails(run, range(5))))
    monkeypatch.setattr(thumbnails, "BYTE_BUDGET", unconstrained_size // 2)
    assert (
        unconstrained_size // 5
        < sum(map(len, thumbnails.encode_thumbnails(run, range(5))))
        <= unconstrained_size // 2
    )
