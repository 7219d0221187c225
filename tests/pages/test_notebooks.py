"""A downloaded notebook, in a real kernel and an empty folder.

Each chapter's quickest is run. `make notebooks` sets NOTEBOOKS, to run those whose path
contains its value.
"""

import os

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

from opsmith_site.gallery import settings_of

QUICKEST = [
    "start/first_operator",
    "dispatcher/alias_keys",
    "executorch/out_variants",
    "aqlm/sharding",
    "backends/kernel_or_delegate",
    "compilers/breadcrumb_trail",
    "troubleshooting/inputs_and_files",
]

# Overwrites freed memory, so that a stale operator crashes every time and not by chance.
POISONED_HEAP = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"


def chosen():
    if "NOTEBOOKS" not in os.environ:
        return QUICKEST
    names = (
        f"{path.parent.name}/{path.stem}" for path in ROOT.glob("tutorials/*/*.py")
    )
    return sorted(name for name in names if os.environ["NOTEBOOKS"] in name)


def test_no_chapter_is_left_out():
    chapters = {path.parent.name for path in ROOT.glob("tutorials/*/*.py")}
    assert {name.partition("/")[0] for name in QUICKEST} == chapters


@pytest.mark.parametrize("name", chosen())
def test_it_runs_and_a_second_time_does_not_kill_the_kernel(name, tmp_path, require):
    require(*settings_of(ROOT / f"tutorials/{name}.py").get("requires", []))
    notebook = nbformat.read(ROOT / f"source/tutorials/{name}.ipynb", 4)
    assert "pip install" in notebook.cells[0].source
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    # A repeat may be refused, as when a rebuilt library cannot be loaded again.
    notebook.cells += [
        nbformat.v4.new_code_cell(code, metadata={"tags": ["raises-exception"]})
        for code in cells
    ]
    notebook.cells.append(nbformat.v4.new_code_cell("6 * 7"))
    client = NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.execute(env={**os.environ, "GLIBC_TUNABLES": POISONED_HEAP})
    assert notebook.cells[-1].outputs[-1].data["text/plain"] == "42"
    nbformat.write(notebook, tmp_path / "executed.ipynb")
