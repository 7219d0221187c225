"""What a reader does: follow links, search and copy."""

import functools
import importlib
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urljoin, urlsplit
from xml.etree import ElementTree

import pytest
from helpers import ROOT
from playwright.sync_api import expect

from opsmith.check.faults import ENTRIES

HTML = ROOT / "_build/html"
PAGES = sorted(
    name
    for path in HTML.rglob("*.html")
    if (name := str(path.relative_to(HTML)))[0] != "_"
)
TUTORIALS = sorted(
    f"{path.relative_to(ROOT).with_suffix('.html')}"
    for path in ROOT.glob("tutorials/*/*.py")
)


@functools.cache
class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.anchors, self.links, self.link_of_class = set(), [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.anchors.add(found.get("id"))
        self.links += [found[key] for key in ("href", "src") if found.get(key)]
        if tag == "a":
            self.link_of_class[found.get("class")] = found.get("href")


def test_every_internal_link_arrives():
    broken = []
    for name in PAGES:
        for link in Parsed(HTML / name).links:
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            page = HTML / name
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            # The explorer keeps its state in the fragment.
            anchor = (
                "" if url.fragment.startswith("register=") else unquote(url.fragment)
            )
            if not (target.is_relative_to(HTML) and target.is_file()) or (
                anchor and anchor not in Parsed(target).anchors
            ):
                broken.append(f"{name}: {link}")
    assert broken == []


def test_next_leads_through_every_tutorial():
    name, visited = "index.html", set()
    while link := Parsed(HTML / name).link_of_class.get("next-page"):
        name = urljoin(name, link)
        assert name not in visited and Parsed(HTML / name).link_of_class["prev-page"]
        visited.add(name)
    assert visited >= set(TUTORIALS)


def test_each_tutorial_has_a_thumbnail_of_its_own():
    report = ElementTree.parse(ROOT / "_build/junit.xml")
    if report.find(".//skipped") is not None:
        pytest.skip("A tutorial that was not run has no figure.")
    thumbnails = [path.read_bytes() for path in HTML.glob("_images/*_thumb.*")]
    assert len(set(thumbnails)) == len(thumbnails) == len(TUTORIALS)


@pytest.mark.parametrize(
    ("query", "heading", "message", "fix"),
    [
        (
            "Missing out variants",
            "Missing out variants",
            "Missing out variants",
            '+      "scaled_add.out(',
        ),
        ("0x14", "Kernel not found", "error: 0x:14", '"scaled_add.out"'),
        (
            "undefined symbol",
            "undefined-symbol",
            "OSError: undefined symbol",
            "core/scaled_add.cpp",
        ),
    ],
)
def test_a_search_for_an_error_lands_on_its_entry(
    page, site_url, query, heading, message, fix
):
    page.emulate_media(reduced_motion="reduce")
    page.goto(f"{site_url}search.html?q={quote(query)}")
    page.wait_for_function(
        "document.querySelector('.search-summary')?.innerText.includes('finished')"
    )
    page.locator("ul.search li a").first.click()
    title = page.locator("h2, h3", has_text=heading)
    expect(title).to_be_in_viewport()
    entry = title.locator("..")
    assert message in "".join(entry.locator(".sphx-glr-script-out").all_inner_texts())
    assert fix in "".join(entry.locator(".edit").all_inner_texts())


def test_every_link_that_a_check_prints_arrives():
    importlib.import_module("opsmith.check.process.fork")  # It imports every stage.
    assert (
        set(ENTRIES) <= Parsed(HTML / "tutorials/troubleshooting/errors.html").anchors
    )


def test_a_command_is_copied_without_its_prompt(page, site_url):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site_url + "tutorials/start/edit_the_kernel.html")
    page.locator(".command button.copybtn").first.click()
    assert page.evaluate("navigator.clipboard.readText()") == "opsmith new gate"


def test_code_can_be_copied_and_its_names_followed(page, site_url):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site_url + "tutorials/start/first_operator.html")
    block = page.locator(".highlight-Python", has_text="build_project(").first
    block.locator("button.copybtn").click(force=True)
    assert "build_project(" in page.evaluate("navigator.clipboard.readText()")
    block.get_by_role("link", name="build_project").first.click()
    assert page.url.endswith("#opsmith.build.build_project")


def test_the_landing_page_fits_one_screen(page, site_url):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(site_url + "index.html")
    table = page.locator("article table").bounding_box()
    assert table["y"] + table["height"] <= 768
