import json
import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from ctxexp.runs import Run

DISABLED_FEATURES = ("background-networking", "component-update", "sync", "quic")


@pytest.fixture(scope="module")
def chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    flags = [*(f"--disable-{name}" for name in DISABLED_FEATURES), "--no-first-run"]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        # Without its sandbox, Playwright passes --no-sandbox, which Chromium needs to run as root.
        browser = playwright.chromium.launch(
            executable_path=executable, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()


@pytest.fixture
def open_report(chromium, run_cli):
    """Return a function that writes and opens a directory's page.

    Any console error, dialog or request fails the test.
    """
    page, errors = chromium.new_page(), []
    page.set_default_timeout(90_000)
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    allowed_urls = ["data:"]
    page.on(
        "request", lambda request: request.url.startswith(tuple(allowed_urls)) or errors.append(request.url)
    )

    def open_page(directory):
        url = (directory / "report.html").absolute().as_uri()
        assert run_cli("report", directory).out == f"{directory / 'report.html'}\n"
        allowed_urls.append(url)
        page.goto(url)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert not errors


@pytest.fixture
def ring_run(image_runs, edit_details, tmp_path):
    """A run whose map is a ring of points, with only item 7 at its center."""
    run = Run.open(image_runs.copy_run("run", tmp_path))
    xy = np.random.default_rng(0).normal(size=(40, 2))
    xy = 5 * xy / np.linalg.norm(xy, axis=1, keepdims=True)
    xy[7:12] = [[0, 0], [5, 0], [-5, 0], [0, 5], [0, -5]]
    edit_details(run, {"xy": xy})
    (run.directory / "run.json").write_text(json.dumps(run.record | {"projection": {"name": "pca"}}))
    return run
