"""The pages in a real Chromium."""

import json
import re
from pathlib import Path

import numpy as np
from playwright.sync_api import expect
from support import make_blobs

from ctxexp.report.page import sample
from ctxexp.report.run_table import build_run_table
from ctxexp.runs import Run


def get_titles(locator):
    """Return the tiles' tooltips, without their scores."""
    titles = locator.evaluate_all("tiles => tiles.map(tile => tile.title)")
    return [re.sub(r", (score|distance) [^,]+", "", title) for title in titles]


def assert_query(page, run, item):
    """Assert that the page shows the results of `item`, in order and with their relevance."""
    names, labels = run.items["names"], run.load_array("labels")
    expect(page.locator("#query-name")).to_have_text(names[item])
    row = item - (len(names) - run.record["queries"]) % len(names)
    for index, stage in enumerate(run.distinct_stages):
        expected = [
            f"Rank {rank}, {names[result_id]}, class {labels[result_id]}, "
            + ("right" if labels[result_id] == labels[item] else "wrong")
            for rank, result_id in enumerate(run.load_array("top", stage)[row], 1)
            if result_id != item
        ]
        displayed = page.locator("#rows .row").nth(index)
        assert get_titles(displayed.locator(".tile")) == expected
        assert displayed.get_by_text("✕").count() == sum(title.endswith("wrong") for title in expected)


def start_search(page, text):
    page.keyboard.press("/")
    page.keyboard.insert_text(text)


def assert_fits_phone_width(page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.evaluate("document.querySelector('main').offsetWidth") == 375
    for _ in range(50):  # the charts resize asynchronously
        if page.evaluate("document.documentElement.scrollWidth") == 375:
            return
        page.wait_for_timeout(200)
    raise AssertionError("the page scrolls horizontally")


def test_run_page_navigates_by_click_search_and_keys(image_runs, open_report, tmp_path):
    run = Run.open(image_runs.copy_run("run", tmp_path))
    page, names, top = open_report(run.directory), run.items["names"], run.load_array("top", "rerank")
    gains = run.load_headline_values("rerank") - run.load_headline_values("baseline")
    assert (
        page.locator("#results tbody tr > *").all_text_contents()
        == np.ravel(build_run_table(run).rows).tolist()
    )
    median_row = int(np.argmax(gains == np.sort(gains)[19]))
    assert_query(page, run, median_row)
    expect(page.locator("#query-note")).to_have_text("The query with the median gain in AP")
    assert page.locator("#query img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 60

    page.locator("#rows .row").last.locator(".tile").nth(2).click()
    assert_query(page, run, top[median_row, 3])
    page.go_back()
    assert_query(page, run, median_row)
    page.locator("#lowest .tile").first.click()
    assert_query(page, run, gains.argmin())
    page.locator("#highest .tile").first.click()
    assert_query(page, run, gains.argmax())
    expect(page.locator("#query-note")).to_have_count(0)

    start_search(page, "A&B")
    class_members = np.flatnonzero(run.load_array("labels") == "a&b")
    assert page.get_by_role("option").locator("span").all_text_contents() == [
        names[index] for index in class_members
    ]
    for key in ("ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    assert_query(page, run, class_members[1])
    for key in "nnp":
        page.keyboard.press(key)
    assert_query(page, run, class_members[2])
    page.locator("#rows .tile").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    assert_query(page, run, run.load_array("top", "baseline")[class_members[2], 2])

    start_search(page, "nothing like it")
    expect(page.locator("#matches")).to_have_text("No query matches.")
    page.keyboard.press("Escape")
    expect(page.locator("#matches")).to_be_hidden()
    start_search(page, "alert(07)")
    page.get_by_role("option").click()
    expect(page.locator("#query-name")).to_contain_text("alert(07)")
    assert_fits_phone_width(page)


def test_run_page_draws_map_and_charts(image_runs, ring_run, open_report):
    run = ring_run
    page = open_report(run.directory)

    canvas = page.locator("#map")
    canvas.hover()
    expect(page.locator("#tooltip")).to_contain_text(run.items["names"][7])
    expect(page.locator("#tooltip img")).to_be_visible()
    canvas.click()
    assert_query(page, run, 7)
    for key in ("n", "+", "ArrowLeft", "0", "Enter"):
        page.keyboard.press(key)
    assert_query(page, run, 7)
    points_image = canvas.evaluate("canvas => canvas.toDataURL()")
    page.get_by_label("Images").check()
    page.wait_for_timeout(300)
    assert canvas.screenshot() and canvas.evaluate("canvas => canvas.toDataURL()") != points_image

    curves = page.locator("#precision").evaluate("chart => chart.data.map(trace => trace.y)")
    np.testing.assert_allclose(
        curves, [run.load_array("curve", stage) for stage in run.distinct_stages], atol=0.006
    )
    gains, labels = (
        run.load_headline_values("rerank") - run.load_headline_values("baseline"),
        run.load_array("labels"),
    )
    ticks = page.locator("#classes .ytick").all_text_contents()
    assert sorted(ticks) == sorted(image_runs.class_names)
    bars = page.locator("#classes").evaluate("chart => chart.data[0].x")
    np.testing.assert_allclose(bars, [gains[labels == name].mean() for name in ticks], atol=1e-4)
    page.locator("#classes .nsewdrag").scroll_into_view_if_needed()
    page.locator("#classes .nsewdrag").click(position={"x": 50, "y": 30})
    expect(page.locator("#search")).to_have_value(f"class:{ticks[0]}")
    expect(page.get_by_role("option")).to_have_count(10)


def test_missing_images_give_placeholders_and_one_notice(image_runs, open_report, run_cli, tmp_path):
    run = Run.open(image_runs.copy_run("run", tmp_path))
    items = run.items | {"pictures": [[f"{path}.gone", box] for path, box in run.items["pictures"]]}
    items["pictures"][0] = run.items["pictures"][0]
    items["names"][0] = "</script><script>alert(1)</script>"
    items["names"][1] = "<img src=x> undecodable \udcff"
    (run.directory / "items.json").write_text(json.dumps(items))
    page = open_report(run.directory)
    expect(page.locator(".notice")).to_have_text([re.compile("^39 of 40 images have moved.*<img src=x")])
    assert run_cli("report", run.directory).err.count("have moved") == 1
    start_search(page, "</script>")
    page.keyboard.press("Enter")
    expect(page.locator("#query-name")).to_have_text(items["names"][0])
    expect(page.locator("#query img")).to_have_count(1)
    expect(page.locator("#rows .placeholder")).to_have_count(38)


def test_run_page_works_without_labels_images_or_reranking(labeled_overrides, run_cli, open_report):
    run_cli(*labeled_overrides[:2], "rerank=none", "out=run")
    page, run = open_report(Path("run")), Run.open(Path("run"))
    start_search(page, "17")
    page.keyboard.press("Enter")
    displayed = page.locator("#rows .placeholder").all_text_contents()
    assert displayed == [str(item) for item in run.load_array("top", "baseline")[17, 1:]]
    assert page.locator(".wrong, .chart, img").count() == 0
    assert page.locator("#highest, #lowest, #query-note").count() == 0


def test_run_page_lists_queries_that_retrieve_a_gallery_item(run_cli, open_report):
    vectors, labels = make_blobs(spread=1.3)
    labels[-1] = 99  # a query with no match
    arrays = {
        "path": vectors[:150],
        "labels": labels[:150],
        "queries": vectors[150:],
        "query_labels": labels[150:],
    }
    for key, array in arrays.items():
        np.save(key, array)
    run_cli("dataset=embeddings", *(f"dataset.{key}={key}.npy" for key in arrays), "rerank=cprr", "out=run")
    page, run = open_report(Path("run")), Run.open(Path("run"))
    start_search(page, "q29")
    page.keyboard.press("Enter")
    assert_query(page, run, 179)
    expect(page.locator("#rows h3").last).to_contain_text("no match to find")

    top = run.load_array("top", "rerank")
    page.locator("#rows .row").last.locator(".tile").first.click()
    expect(page.locator("#query-name")).to_have_text(str(top[29, 0]))
    retrieving_queries = page.locator("#rows .row").last.locator(".tile")
    assert {*retrieving_queries.locator(".placeholder").all_text_contents()} == {
        f"q{row}" for row in np.nonzero(top == top[29, 0])[0]
    }
    retrieving_queries.first.click()
    assert_query(page, run, 150 + np.flatnonzero(top[:, 0] == top[29, 0])[0])


def test_run_page_states_sample_of_large_collection(labeled_overrides, run_cli, open_report, monkeypatch):
    monkeypatch.setattr(sample, "MAX_ITEMS", 40)
    run_cli(*labeled_overrides, "rerank=cprr", "out=run")
    page, run = open_report(Path("run")), Run.open(Path("run"))
    expect(page.locator(".notice")).to_contain_text("a sample: 40 of 180 queries")
    for _ in range(3):
        page.keyboard.press("n")
        assert_query(page, run, int(page.locator("#query-name").text_content()))


def test_sweep_page_plots_and_sorts_runs(image_runs, open_report, run_cli, tmp_path):
    directory = image_runs.copy_run("sweep", tmp_path)
    runs = Run.find_all(directory)
    for run in runs:
        record = json.dumps(run.record).replace('"LHRR"', json.dumps('<a href="x">a&amp;b</a>'))
        (run.directory / "run.json").write_text(record)
    run_cli("report", runs[0].directory)
    page = open_report(directory)

    def get_column(index):
        return page.locator(f"#runs tbody tr:not(.baseline) td:nth-child({index})").all_text_contents()

    assert get_column(3) == ["CPRR"] * 2 + ['<a href="x">a&amp;b</a>'] * 2
    assert page.locator("#panel-0 .legendtext").all_text_contents() == [*get_column(3)[1:3], "Baseline"]
    plotted = page.locator("#panel-0").evaluate("chart => chart.data.slice(0, 2).flatMap(trace => trace.y)")
    assert [f"{value:.2f}" for value in plotted] == get_column(4)

    values = sorted(run.stages["rerank"]["values"]["MAP"] for run in runs)
    page.get_by_role("button", name="MAP").click()
    assert get_column(4) == [f"{value:.2f}" for value in reversed(values)]
    page.keyboard.press("Enter")
    assert get_column(4) == [f"{value:.2f}" for value in values]
    page.get_by_role("button", name="rerank.k").click()
    assert get_column(2) == ["5", "5", "10", "10"]
    assert (
        page.locator("#runs a").evaluate("link => link.href") == (runs[0].directory / "report.html").as_uri()
    )
    assert_fits_phone_width(page)
