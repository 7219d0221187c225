"""A browser, and the built site served on loopback under a sub-path."""

import functools
import http.server
import shutil
import threading

import pytest
from helpers import ROOT
from playwright.sync_api import Page, sync_playwright


class SiteHandler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        # The browser refuses any other request, and logs an error. To route requests
        # through Playwright instead would turn off its cache.
        site = f"http://127.0.0.1:{self.server.server_port}/html/"
        policy = f"default-src {site} data: blob: 'unsafe-inline' 'unsafe-eval'"
        self.send_header("Content-Security-Policy", policy)
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def site_url():
    assert (ROOT / "_build/html/index.html").is_file(), "run `make html` first"
    handler = functools.partial(SiteHandler, directory=ROOT / "_build")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/html/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser(require):
    require("program:chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="session")
def open_tab(browser):
    """Open a phone-sized tab, with a list that collects its errors and foreign requests."""

    def open_tab() -> tuple[Page, list[str]]:
        page = browser.new_page(viewport={"width": 375, "height": 800})
        problems: list[str] = []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "console", lambda log: log.type == "error" and problems.append(log.text)
        )
        return page, problems

    return open_tab


@pytest.fixture
def page(open_tab):
    """A tab that fails its test on any error or foreign request."""
    page, problems = open_tab()
    yield page
    page.close()
    assert problems == []
