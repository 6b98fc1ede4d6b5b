"""Pointer and keyboard behavior, legends and scores of the pages, in Chromium."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from ctxexp.report.measures import load_query_values
from ctxexp.runs import Run

IS_FOCUS_VISIBLE = """() => {
  const box = document.activeElement.getBoundingClientRect();
  const corners = [[box.left + 4, box.top + 8], [box.right - 8, box.bottom - 4]];
  return corners.every(([x, y]) => document.activeElement.contains(document.elementFromPoint(x, y)));
}"""


@pytest.fixture
def image_run(image_runs, tmp_path):
    return Run.open(image_runs.copy_run("run", tmp_path))


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_class_bars_show_values_and_list_exactly_their_class(labeled_overrides, run_cli, open_report):
    run_cli(*labeled_overrides, "rerank=cprr", "out=run")  # classes 0 to 5, and items named 0 to 179
    page, run = open_report(Path("run")), Run.open(Path("run"))
    labels = run.load_array("labels").astype(str)
    gains = run.load_headline_values("rerank") - run.load_headline_values("baseline")
    class_names = page.locator("#classes .ytick").all_text_contents()
    values = [float(text.replace("−", "-")) for text in page.locator("#classes .bartext").all_text_contents()]
    assert values == pytest.approx([gains[labels == name].mean() for name in class_names], abs=0.051)

    for index in (0, 3):
        bar = page.locator("#classes .point").nth(index)
        bar.scroll_into_view_if_needed()
        page.mouse.move(*get_center(bar))
        expect(page.locator("#classes .hovertext")).to_contain_text(f"{class_names[index]}: ")
        page.mouse.click(*get_center(bar))
        expected = [str(item) for item in np.flatnonzero(labels == class_names[index])]
        expect(page.get_by_role("option").locator("span")).to_have_text(expected)
        expect(page.get_by_role("option").first).to_be_in_viewport()


def test_double_click_selects_the_first_target(ring_run, open_report):
    page, names = open_report(ring_run.directory), ring_run.items["names"]
    page.set_viewport_size({"width": 1280, "height": 500})
    for selector in ("#rows .row:last-child .tile:nth-child(6)", "#lowest .tile:first-child"):
        tile = page.locator(selector)
        tile.evaluate("tile => tile.scrollIntoView({block: 'center'})")
        title = tile.get_attribute("title")
        page.mouse.dblclick(*get_center(tile), delay=30)
        assert page.locator("#query-name").text_content() in title

    canvas = page.locator("#map")
    canvas.evaluate("canvas => canvas.scrollIntoView({block: 'center'})")
    page.mouse.dblclick(*get_center(canvas), delay=30)
    assert page.locator("#query-name").text_content() == names[7]

    page.locator("#next").dblclick()  # a button still counts both clicks
    expect(page.locator("#query-name")).to_have_text(names[9])


def test_keyboard_keeps_focus_visible_and_reaches_extremes(image_run, open_report):
    page = open_report(image_run.directory)
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    assert page.evaluate(IS_FOCUS_VISIBLE)
    page.keyboard.press("Enter")
    expect(page.locator("#lowest .tile").first).to_be_focused()
    page.keyboard.press("h")
    expect(page.locator("#highest .tile").first).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#lowest .tile").first).to_be_focused()

    baseline_tiles, final_tiles = (page.locator("#rows .row").nth(index).locator(".tile") for index in (0, 1))
    page.locator("#random").focus()
    page.keyboard.press("Tab")
    for column in range(1, 19):
        page.keyboard.press("ArrowRight")
        expect(baseline_tiles.nth(column)).to_be_focused()
        assert page.evaluate(IS_FOCUS_VISIBLE)
    page.keyboard.press("ArrowDown")
    previous_name = page.locator("#query-name").text_content()
    page.keyboard.press("n")
    expect(page.locator("#query-name")).not_to_have_text(previous_name)
    expect(final_tiles.last).to_be_focused()
    assert page.evaluate(IS_FOCUS_VISIBLE)

    for _ in range(7):
        page.keyboard.press("Tab")
    expect(page.locator("#lowest .tile").first).to_be_focused()


def test_map_legend_names_classes_and_stages(image_runs, image_run, open_report):
    page = open_report(image_run.directory)
    assert page.locator("#class-legend li").all_text_contents() == sorted(image_runs.class_names)
    colors = page.locator("#class-legend .swatch").evaluate_all(
        "nodes => nodes.map(node => node.style.background)"
    )
    assert len(set(colors)) == 4
    assert page.locator("#map-legend li").all_text_contents() == ["Selected", "Baseline", "CPRR"]


def test_tiles_show_scores_if_the_run_has_them(image_run, open_report, edit_details):
    page = open_report(image_run.directory)
    row = image_run.items["names"].index(page.locator("#query-name").text_content())
    for index, (stage, label) in enumerate([("baseline", "distances, lower"), ("rerank", "scores, higher")]):
        displayed = page.locator("#rows .row").nth(index)
        scores = list(map(float, displayed.locator(".score").all_text_contents()))
        assert scores == pytest.approx(image_run.load_array("scores", stage)[row, 1:].tolist(), rel=6e-4)
        expect(displayed.locator("h3")).to_contain_text(label)
    expect(page.locator("#scores-note")).to_contain_text(
        "lower is closer. A score is the re-ranking method's"
    )
    expect(page.locator("#rows .tile.right .rank").first).to_have_css("background-color", "rgb(55, 65, 81)")

    edit_details(image_run, {"scores/baseline": None, "scores/rerank": None})
    page = open_report(image_run.directory)
    assert page.locator("#rows .tile").count() == 38 and page.locator(".score, #scores-note").count() == 0


def test_pages_without_labels_describe_change_only(unlabeled_runs, open_report, tmp_path):
    directory = shutil.copytree(unlabeled_runs, tmp_path / "sweep")
    run = Run.find_all(directory)[0]
    page, names, overlaps = open_report(run.directory), run.items["names"], load_query_values(run, "rerank")
    claims = re.compile(r"\bgain|\bbest\b|better|lost|Authority", re.IGNORECASE)
    assert not claims.search(text := page.locator("main").inner_text()) and "labels are needed" in text
    assert page.locator("#highest .tile").first.get_attribute("title") == names[overlaps.argmin()]
    expect(page.locator("#highest .caption").first).to_have_text(f"{100 - overlaps.min():.0f}%")

    row = names.index(page.locator("#query-name").text_content())
    captions = page.locator("#rows .row").first.locator(".tile").first.locator(".caption").all_text_contents()
    directory_name, file_name = names[run.load_array("top", "baseline")[row, 1]].split("/")
    assert captions == [f"{directory_name}/", file_name]

    page = open_report(directory)
    assert not claims.search(text := page.locator("main").inner_text()) and "labels are needed" in text
    assert page.locator("td.best").count() == 0 and "Top-10 overlap" in text


def test_sweep_page_shows_baseline_directories_and_selection_bias(image_runs, open_report, tmp_path):
    directory = image_runs.copy_run("sweep", tmp_path)
    for run in Run.find_all(directory):
        run.directory.rename(run.directory.with_name(run.directory.name[-6:] + "x" * 61))
    page, runs = open_report(directory), Run.find_all(directory)
    baseline_map = f"{runs[0].stages['baseline']['values']['MAP']:.2f}"
    assert page.locator("#runs tr.baseline").count() == 1
    assert page.locator("#runs tr.baseline td").all_text_contents()[:4] == ["", "", "Baseline", baseline_map]
    expect(page.locator(".notice")).to_contain_text("chosen with the test labels")

    cells = page.locator("#runs tr:not(.baseline) td.directory")
    assert sorted(cells.all_text_contents()) == [run.directory.name for run in runs]
    for width in (1280, 950):
        page.set_viewport_size({"width": width, "height": 900})
        assert cells.evaluate_all(
            """cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth &&
              cell.getBoundingClientRect().right <= cell.closest('div').getBoundingClientRect().right + 1)"""
        )
