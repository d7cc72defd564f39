"""The console in real Chromium. A test fails if its page throws, breaks its policy, or asks another origin."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

# The first takes half the processor time of the others.
NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script> &amp; <b>bold</b>'

expect.set_options(timeout=90_000)


def chromium():
    """The machine's own, or None for the one that `playwright install` fetched."""
    return next(filter(None, map(shutil.which, NAMES)), None)


@pytest.fixture
def console():
    """Opens a cluster's console at a route, and returns the page."""
    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium()) as browser:

        def open_page(cluster, route="", **options):
            url = cluster.settings.public_url or cluster.url
            page = browser.new_page(**{"viewport": {"width": 1180, "height": 720}} | options)
            page.on("dialog", lambda dialog: dialog.accept())
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
            page.on(
                "request",
                lambda asked: asked.url.startswith((url, "data:", "blob:")) or faults.append(asked.url),
            )
            page.goto(f"{url}/#/{route}")
            return page

        yield open_page
    assert faults == []


def submit(page):
    """Sends the form, and returns the id of the job whose page opens."""
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url("**/jobs/job_*")
    return page.url.rpartition("/")[2]


def status(page):
    return page.locator(".title .badge")


def look(page, name):
    """Nothing overflows a phone's width. With SCREENSHOTS naming a folder, pictures of the page go there."""
    size, folder = page.viewport_size, os.environ.get("SCREENSHOTS")
    for suffix, viewport in (("-phone", {"width": 360, "height": 740}), ("", size)):
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        if folder:
            _photograph(page, Path(folder, name + suffix))


def _photograph(page, stem):
    root = page.locator("html")
    shown = root.get_attribute("data-theme")
    for theme in sorted(("light", "dark"), key=lambda theme: theme == shown):
        root.evaluate("(root, theme) => { root.dataset.theme = theme; }", theme)
        page.screenshot(path=f"{stem}-{theme}.png", full_page=True)
