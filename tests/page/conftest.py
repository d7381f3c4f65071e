import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

# Each wait ends as soon as its screen is there. The limit is only for a machine under heavy load.
PATIENCE_MILLISECONDS = 120_000
expect.set_options(timeout=PATIENCE_MILLISECONDS)


class Steward:
    """Uses the page by its labels, as a person would."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def press(self, name):
        button, link = (self.page.get_by_role(role, name=name, exact=True) for role in ("button", "link"))
        button.or_(link).first.press("Enter")

    def fill(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)

    def tick(self, label):
        self.page.get_by_label(label).press("Space")

    def select(self, label, option):
        self.page.get_by_label(label, exact=True).select_option(label=option)

    def choose(self, path, button):
        self.fill("Folder, or a file's whole path", str(path))
        with self.page.expect_navigation():
            self.press("Go")
        self.press(button)

    def save(self, link):
        with self.page.expect_download() as download:
            self.press(link)
        download.value.save_as(path := self.folder / "saved" / download.value.suggested_filename)
        return path

    def sees(self, text, picture=None):
        """Every screen must fit a phone, label its fields, and hold no markup from a study or a file."""
        page = self.page
        expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()
        page.wait_for_load_state()
        assert page.locator("main script, main img, b, i, [onerror], [onclick]").count() == 0
        assert page.evaluate(
            "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')].every(e => e.labels.length)"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        if picture and (folder := os.environ.get("PAGE_PICTURES")):
            for width in (1100, page.viewport_size["width"]):
                page.set_viewport_size({"width": width, "height": 700})
                page.screenshot(path=Path(folder) / f"{width}-{picture}.png", full_page=True)


@pytest.fixture
def steward(tmp_path):
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        page, faults = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield Steward(page, tmp_path)
        assert faults == []
