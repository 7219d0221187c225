"""Rules that hold across the whole repository."""

import re
import shutil
import sys

import pytest
from helpers import ROOT, run, run_python, write

import opsmith
from opsmith.build import build_project

PROJECTS = sorted(path.parent.name for path in ROOT.glob("cpp/*/CMakeLists.txt"))


@pytest.mark.parametrize("name", PROJECTS)
def test_cpp_compiles_without_warnings(name):
    options = {"CMAKE_COMPILE_WARNING_AS_ERROR": True}
    assert build_project(opsmith.cpp_dir(name), options=options).compiled


def test_cores_include_no_framework():
    cores = [*ROOT.glob("cpp/*/core/**/*.*"), *ROOT.glob("cpp/aqlm/decoder/*")]
    assert cores
    for file in cores:
        assert not re.search(r"#include.*(torch|ATen|c10)", file.read_text()), file


def test_importing_the_package_loads_no_framework():
    loaded = run_python(
        "import sys, opsmith.build, opsmith.cli; print(*sys.modules)"
    ).split()
    assert not {"torch", "executorch"} & set(loaded)


@pytest.mark.parametrize(
    ("python", "sentence"),
    [
        ("exit 1", "Opsmith needs Python 3.11 or later"),
        (f'exec "{sys.executable}" "$@"', "Opsmith needs a C++ compiler"),
    ],
)
def test_make_says_what_to_install(tmp_path, python, sentence):
    for name in ("Makefile", "requirements.txt", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    write(tmp_path / "bin/python3", f"#!/bin/sh\n{python}\n").chmod(0o755)
    env = {
        "PATH": str(tmp_path / "bin"),
        "CXX": "",
        "PYTHON": "python3",
        "MAKEFLAGS": "",
    }
    result = run(shutil.which("make"), "html", cwd=tmp_path, env=env)
    assert result.returncode != 0
    assert result.stderr.startswith(sentence)
    assert not (tmp_path / ".venv").exists()


def test_the_workflow_passes_actionlint(require):
    require("program:actionlint")
    result = run("actionlint", *ROOT.glob(".github/workflows/*.yml"))
    assert result.returncode == 0, result.stdout
