"""A browser, and the built site served on loopback under a sub-path."""

import functools
import http.server
import shutil
import threading

import pytest
from helpers import ROOT
from playwright.sync_api import sync_playwright


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def site_url():
    assert (ROOT / "_build/html/index.html").is_file(), "run `make html` first"
    handler = functools.partial(QuietHandler, directory=ROOT / "_build")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/html/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser(require):
    require("program:chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, site_url):
    """A phone-sized tab that fails its test on any error or foreign request."""
    page = browser.new_page(viewport={"width": 375, "height": 800})
    problems = []

    def keep_local(route):
        if route.request.url.startswith(site_url):
            route.continue_()
        else:
            problems.append(f"requests {route.request.url}")
            route.abort()

    page.route("**/*", keep_local)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on(
        "console", lambda entry: entry.type == "error" and problems.append(entry.text)
    )
    yield page
    page.close()
    assert problems == []
