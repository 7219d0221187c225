"""What a reader does: follow links, search and copy."""

import functools
import importlib
import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from helpers import ROOT
from sphinx.util.inventory import InventoryFile

from opsmith.check.faults import ENTRIES

HTML = ROOT / "_build/html"
FIGURE = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)?(?![\w.]\w)")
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


def test_every_link_that_a_check_prints_arrives():
    importlib.import_module("opsmith.check.process.fork")  # It imports every stage.
    assert (
        set(ENTRIES) <= Parsed(HTML / "tutorials/troubleshooting/errors.html").anchors
    )


def test_code_can_be_copied_and_its_names_followed(page, site_url):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site_url + "tutorials/start/first_operator.html")
    block = page.locator(".highlight-Python", has_text="build_project(").first
    block.locator("button.copybtn").click(force=True)
    assert "build_project(" in page.evaluate("navigator.clipboard.readText()")
    block.get_by_role("link", name="build_project").first.click()
    assert page.url.endswith("#opsmith.build.build_project")


def test_the_api_page_lists_every_name_that_the_manual_describes():
    data = (HTML / "objects.inv").read_bytes()
    described = InventoryFile.loads(data, uri="").data
    listed = {
        link.partition("#")[2] for link in Parsed(HTML / "reference/api.html").links
    }
    names = {
        item.uri.partition("#")[2]
        for kind in ("py:class", "py:function", "py:exception")
        for item in described[kind].values()
    }
    assert len(names) > 100 and names - listed == set()


def test_the_readmes_figures_are_on_the_pages_that_it_links():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    _, *claims = readme.partition("## Figures")[2].partition("\n## ")[0].split("\n- ")
    assert claims
    for claim in claims:
        page, anchor = re.search(r"\(source/([\w/-]+)\.md#?([\w-]*)\)", claim).groups()
        html = (HTML / f"{page}.html").read_text(encoding="utf-8")
        section = BeautifulSoup(html, "html.parser").article.find(id=anchor or True)
        figures = set(FIGURE.findall(re.sub(r"\[.*?\]\(.*?\)", "", claim)))
        assert figures - set(FIGURE.findall(section.get_text(" "))) == set(), claim


def test_the_landing_page_fits_one_screen(page, site_url):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(site_url + "index.html")
    table = page.locator("article table").bounding_box()
    assert table["y"] + table["height"] <= 768
