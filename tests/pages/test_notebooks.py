"""A downloaded notebook, in a real kernel and an empty folder.

The build has run every script, so one notebook is enough to show what a kernel changes.
`make notebooks` sets NOTEBOOKS, to run those whose path contains its value.
"""

import ast
import os
import re

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient
from traitlets.config import Config

from opsmith_site.gallery import settings_of

# It defines an operator in Python, loads a C++ kernel, and has ExecuTorch print natively.
DEFAULT = "executorch/out_variants"

# Overwrites freed memory, so that a stale operator crashes every time and not by chance.
POISONED_HEAP = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"

NAMES = sorted(f"{p.parent.name}/{p.stem}" for p in ROOT.glob("tutorials/*/*.py"))


def chosen():
    if "NOTEBOOKS" not in os.environ:
        return [DEFAULT]
    return [name for name in NAMES if os.environ["NOTEBOOKS"] in name]


def test_every_notebook_says_what_to_install_and_has_its_scripts_code():
    for name in NAMES:
        notebook = nbformat.read(ROOT / f"source/tutorials/{name}.ipynb", 4)
        assert "pip install" in notebook.cells[0].source, name
        set_up, *code = (c.source for c in notebook.cells if c.cell_type == "code")
        assert "silence_upstream()" in set_up, name
        script = ast.parse((ROOT / f"tutorials/{name}.py").read_text(encoding="utf-8"))
        del script.body[0]  # The docstring.
        assert ast.unparse(ast.parse("\n".join(code))) == ast.unparse(script), name


@pytest.mark.parametrize("name", chosen())
def test_it_runs_twice_in_one_kernel_without_noise(name, tmp_path, require):
    require(*settings_of(ROOT / f"tutorials/{name}.py").get("requires", []))
    notebook = nbformat.read(ROOT / f"source/tutorials/{name}.ipynb", 4)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells += map(nbformat.v4.new_code_cell, cells)
    client = NotebookClient(
        notebook,
        resources={"metadata": {"path": tmp_path}},
        config=Config(KernelManager={"transport_encryption": "auto"}),
    )
    env = {**os.environ, "GLIBC_TUNABLES": POISONED_HEAP}
    del env["PYTEST_CURRENT_TEST"]  # With it, the kernel would not show native output.
    client.execute(env=env)
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert printed
    assert not re.findall(
        r".*(?:cpuinfo|IPKernelApp|Failed to load \S*torchao).*", printed
    )
