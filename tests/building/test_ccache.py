"""ccache saves work, and changes nothing else."""

import os
import re
import shutil

import pytest
from helpers import replace, run, write

from opsmith.build import BuildError, build_project
from opsmith.scaffold import new_project


@pytest.fixture
def hits(require, private_cache, monkeypatch):
    """Count the compilations that a new, empty ccache has answered."""
    require("program:ccache")
    monkeypatch.delenv("CCACHE_DIR")
    monkeypatch.delenv("CMAKE_CXX_COMPILER_LAUNCHER", raising=False)

    def hits():
        stats = run("ccache", "-d", private_cache / "ccache", "--print-stats").stdout
        return sum(map(int, re.findall(r"^\w+_cache_hit\t(\d+)", stats, re.MULTILINE)))

    return hits


def build_core(folder):
    return build_project(
        folder, targets=["my_ops_core"], options={"MY_OPS_TORCH": False}
    )


def test_a_copy_is_compiled_once_and_its_headers_are_still_its_own(hits, tmp_path):
    first, second = (new_project(tmp_path / name).folder for name in ("a", "it's b é"))
    build_core(first)
    assert hits() == 0
    built = build_core(second)
    assert hits() == 1
    assert {
        second / "core/scaled_add.cpp",
        second / "generated/support/view.h",
    } <= built.compiled
    assert all(path.is_relative_to(second) for path in built.compiled)

    replace(
        second / "generated/support/view.h",
        "#pragma once",
        "#pragma once\n#error planted",
    )
    with pytest.raises(BuildError, match="planted") as failure:
        build_core(second)
    assert f"{second}/generated/support/view.h:" in str(failure.value)
    assert ".opsmith-source" not in str(failure.value)


def test_an_undone_edit_is_not_compiled_again(hits, project):
    for old, new in (("+ 2", "+ 2"), ("+ 2", "+ 3"), ("+ 3", "+ 2")):
        replace(project / "number.cpp", old, new)
        before = hits()
        shown = run(build_project(project).path("show")).stdout
        assert shown == str(40 + int(new[-1]))
    assert hits() == before + 1


def test_an_authors_file_keeps_its_path(hits, project):
    write(
        project / "show.cpp", "#include <cstdio>\nint main() { std::puts(__FILE__); }"
    )
    shown = run(build_project(project).path("show")).stdout
    assert shown == f"{project / 'show.cpp'}\n"


def test_a_launcher_of_the_users_own_is_kept(hits, project, tmp_path, monkeypatch):
    launcher = write(tmp_path / "mine", '#!/bin/sh\nexec "$@" -UEXTRA -DEXTRA=8\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", str(launcher))
    assert run(build_project(project).path("show")).stdout == "50"


def test_a_project_still_builds_once_ccache_is_gone(
    hits, project, tmp_path, monkeypatch
):
    build_project(project)
    (programs := tmp_path / "programs").mkdir()
    for name in ("c++", "as", "ld", "ar", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", os.fspath(programs))
    replace(project / "number.cpp", "+ 2", "+ 3")
    assert run(build_project(project).path("show")).stdout == "43"
