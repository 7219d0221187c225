"""A site with one C++ function and one tutorial, for tests to break."""

import json
import textwrap
from xml.etree import ElementTree

import pytest
from helpers import ROOT, run_forked, write

SPHINX_IMPORTS = (
    *("sphinx.cmd.build", "sphinx.builders.html", "sphinx.builders.latex"),
    *("sphinx.domains.c", "sphinx.domains.cpp", "sphinx.domains.python"),
    *("sphinx_gallery.gen_gallery", "matplotlib.pyplot"),
)
TUTORIAL = '''
"""
Adding
======

See *the* ``add`` function and :doc:`/index`.

.. literalinclude:: /../cpp/adder/add.cpp
   :region: add
"""

# %%
# Call it
# -------
import ctypes

from opsmith.build import build_project

library = ctypes.CDLL(str(build_project({project!r}).path("adder")))
assert library.add(2, 3) == 5
'''


class Site:
    def __init__(self, root):
        self.root = root
        self.cpp = root / "cpp/adder/add.cpp"
        self.header = write(root / "cpp/adder/offset.h", "constexpr int kOffset = 0;\n")
        write(
            root / "conf.py",
            f"""
            import sys
            sys.path.insert(0, {str(ROOT / "source/_ext")!r})
            extensions = ["opsmith_site"]
            tutorial_chapters = ["basics"]
            """,
        )
        self.index = write(
            root / "source/index.rst",
            "Home page\n=========\n\n.. toctree::\n\n   tutorials/basics/index\n",
        )
        write(root / "tutorials/basics/GALLERY_HEADER.rst", "Basics\n======\n")
        write(
            root / "cpp/adder/CMakeLists.txt",
            """
            cmake_minimum_required(VERSION 3.28)
            project(adder CXX)
            add_library(adder SHARED add.cpp)
            """,
        )
        write(
            self.cpp,
            """
            #include <cstdio>
            #include "offset.h"
            // begin: add
            extern "C" int add(int a, int b) {
              // begin: add-print
              std::printf("native %d\\n", a);
              // end: add-print
              return a + b + kOffset;
            }
            // end: add
            """,
        )
        self.script = write(
            root / "tutorials/basics/adding.py",
            TUTORIAL.format(project=str(self.cpp.parent)),
        )

    def add(self, name, code, text=""):
        text, code = textwrap.dedent(text), textwrap.dedent(code)
        script = f'r"""\nTitle\n=====\n\nAbout it.\n\n{text}\n"""\n\n{code}\n'
        return write(self.root / f"tutorials/basics/{name}.py", script)

    def build(self, env=None, **settings):
        result = run_forked(
            "import sys, sphinx.cmd.build as build; sys.exit(build.main(sys.argv[1:]))",
            *("-W", "-c", ".", "source", "_build/html"),
            *(f"-Dtutorial_{name}={value}" for name, value in settings.items()),
            after=SPHINX_IMPORTS,
            cwd=self.root,
            env={"NO_COLOR": "1", **(env or {})},
        )
        result.log = result.stdout + result.stderr
        result.ran = {
            line.split()[1].removeprefix("basics/").rstrip(":")
            for line in result.stdout.splitlines()
            if ": running, because" in line
        }
        return result

    def passes(self, **settings):
        result = self.build(**settings)
        assert result.returncode == 0, result.log
        return result

    def fails(self, **settings):
        result = self.build(**settings)
        assert result.returncode != 0, result.log
        return result

    def cases(self):
        suite = ElementTree.parse(self.root / "_build/junit.xml")
        return {case.get("name"): case for case in suite.iter("testcase")}

    def page(self, name):
        return (self.root / f"_build/html/tutorials/basics/{name}.html").read_text()

    def download(self, name):
        (file,) = (self.root / "_build/html/_downloads").glob(f"*/{name}")
        return file

    def notebook(self, name):
        return json.loads(self.download(f"{name}.ipynb").read_text())


@pytest.fixture
def site(tmp_path, tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.getbasetemp() / "caché of sites"
    monkeypatch.setenv("OPSMITH_CACHE", str(cache))
    return Site(tmp_path / "my sïte")
