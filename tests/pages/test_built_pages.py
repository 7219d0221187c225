import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from helpers import ROOT
from PIL import Image
from playwright.sync_api import Page

HTML = ROOT / "_build/html"
PAGES = sorted(str(path.relative_to(HTML)) for path in HTML.rglob("*.html"))
NOTEBOOKS = sorted(HTML.glob("_downloads/*/*.ipynb"))

AUDIT = Path(__file__).with_name("audit.js").read_text()
OUT_OF_REACH = Path(__file__).with_name("out_of_reach.js").read_text()


@pytest.fixture(scope="module")
def axe_tab(open_tab):
    """One tab for all pages, which then share its caches."""
    page, problems = open_tab()
    page.add_init_script(AXE_SCRIPT)
    yield page, problems
    page.close()


def serious_findings(page: Page) -> list[tuple[str, ...]]:
    """Return the theme, rule, first element and reason of what axe finds serious."""
    found = []
    for theme, options in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
        page.emulate_media(color_scheme=theme)
        ink = page.evaluate("getComputedStyle(document.body).color")
        assert (ink == "rgb(0, 0, 0)") == (theme == "light")
        found += [
            (theme, rule["id"], node["html"][:120], node["failureSummary"])
            for rule in page.evaluate(AUDIT, options)
            if rule["impact"] in ("serious", "critical")
            for node in rule["nodes"][:1]
        ]
    return found


def visit(page: Page, url: str) -> None:
    page.emulate_media(color_scheme="light", reduced_motion="reduce")
    page.goto(url)


@pytest.mark.parametrize("name", [name for name in PAGES if not name.startswith("_")])
def test_a_page_loads_whole_fits_a_phone_and_is_accessible(axe_tab, site_url, name):
    page, problems = axe_tab
    problems.clear()
    visit(page, site_url + name)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate(OUT_OF_REACH) == []
    text = page.content()
    for local in (f"{ROOT}/", f"{sys.prefix}/", f"{Path.home()}/", "cpuinfo_utils"):
        assert local not in text
    assert serious_findings(page) == []
    assert problems == []


@pytest.mark.parametrize(
    ("fault", "theme", "rule"),
    [
        ('<p style="color: #ccc">Pale ink</p>', "light", "color-contrast"),
        ('<p style="color: #333">Dark ink</p>', "dark", "color-contrast"),
        ('<div style="background: #222"><p>Paper</p></div>', "light", "color-contrast"),
        # Axe gives no verdict on a single letter.
        (
            '<div style="color: #ccc"><p>A<p>B<p>Ink</div>',
            "light",
            "color-contrast",
        ),
        ('<img src="_static/stages.svg">', "light", "image-alt"),
    ],
)
def test_a_planted_fault_is_found(axe_tab, site_url, fault, theme, rule):
    page, _ = axe_tab
    visit(page, f"{site_url}installing.html")
    page.locator("article").evaluate(
        "(article, html) => article.insertAdjacentHTML('beforeend', html)", fault
    )
    assert [found[:2] for found in serious_findings(page)] == [(theme, rule)]


def test_a_request_beyond_the_site_is_refused_and_noticed(axe_tab, site_url):
    page, problems = axe_tab
    visit(page, f"{site_url}index.html")
    with page.expect_console_message():
        assert page.evaluate("fetch('../junit.xml').then(() => false, () => true)")
    assert "Content Security Policy" in problems[-1]


def test_the_text_of_every_picture_is_legible_on_a_phone():
    column = 358  # Pixels, on a screen of 390.
    pixels = {}
    for plot in HTML.glob("_images/sphx_glr_*_0??.png"):
        with Image.open(plot) as image:
            points_wide = 72 * image.width / image.info["dpi"][0]
        pixels[plot.name] = 10 * column / points_wide  # Matplotlib's text is 10 points.
    for diagram in ROOT.glob("source/_static/*.svg"):
        width = float(ElementTree.parse(diagram).getroot().get("viewBox").split()[2])
        sizes = re.findall(r'font-size="([\d.]+)"', diagram.read_text())
        pixels[diagram.name] = min(map(float, sizes), default=10) * column / width
    assert pixels
    assert {name: size for name, size in pixels.items() if size < 10.5} == {}


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_holds_no_rst(notebook):
    for cell in json.loads(notebook.read_text())["cells"]:
        if cell["cell_type"] == "markdown":
            prose = re.sub(r"```.*?```", "", "".join(cell["source"]), flags=re.DOTALL)
            assert not re.search(r"^\s*\.\. \w|:\w+:`", prose, re.MULTILINE)


def test_every_tutorial_offers_a_notebook():
    scripts = ROOT.glob("tutorials/*/*.py")
    assert {path.stem for path in NOTEBOOKS} >= {path.stem for path in scripts}
