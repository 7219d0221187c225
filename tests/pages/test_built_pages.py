import json
import re
import sys
from pathlib import Path

import pytest
from helpers import ROOT

HTML = ROOT / "_build/html"
PAGES = sorted(str(path.relative_to(HTML)) for path in HTML.rglob("*.html"))
NOTEBOOKS = sorted(HTML.glob("_downloads/*/*.ipynb"))


@pytest.mark.parametrize("name", [name for name in PAGES if not name.startswith("_")])
def test_a_page_loads_whole_fits_a_phone_and_names_no_local_path(page, site_url, name):
    page.goto(site_url + name)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    text = page.content()
    for local in (f"{ROOT}/", f"{sys.prefix}/", f"{Path.home()}/", "cpuinfo_utils"):
        assert local not in text


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_holds_no_rst(notebook):
    for cell in json.loads(notebook.read_text())["cells"]:
        if cell["cell_type"] == "markdown":
            prose = re.sub(r"```.*?```", "", "".join(cell["source"]), flags=re.DOTALL)
            assert not re.search(r"^\s*\.\. \w|:\w+:`", prose, re.MULTILINE)


def test_every_tutorial_offers_a_notebook():
    scripts = ROOT.glob("tutorials/*/*.py")
    assert {path.stem for path in NOTEBOOKS} >= {path.stem for path in scripts}
