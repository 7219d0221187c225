"""Loading is tried in child processes, because a process cannot unload."""

import shutil

import pytest
from helpers import run_python, write

import opsmith

PRELUDE = """
        import pathlib, shutil, sys, pytest, torch
        from opsmith.build import *
        project = pathlib.Path(sys.argv[1])
        def edit(file, old, new):
            (project / file).write_text((project / file).read_text().replace(old, new))
"""


@pytest.mark.slow
def test_a_changed_operator_library_asks_for_a_restart(tmp_path, private_cache):
    project = shutil.copytree(opsmith.cpp_dir("template"), tmp_path / "copié ici")
    run_python(
        PRELUDE
        + """
        for target in ("my_ops_torch", "my_ops_executorch"):
            for _ in range(2):
                build_project(project, targets=[target]).load(target)
        edit("core/scaled_add.cpp", "] + ", "] - ")
        for target in ("my_ops_torch", "my_ops_executorch"):
            changed = build_project(project, targets=[target])
            with pytest.raises(RestartRequired, match="Restart the kernel"):
                changed.load(target)
            renamed = shutil.copy(changed.path(target), project / f"renamed_{target}.so")
            with pytest.raises(LoadError, match="Restart the kernel"):
                load_library(renamed)
        assert torch.ops.my_ops.scaled_add(torch.ones(1), torch.ones(1), 1.0) == 2
        """,
        project,
    )


def test_a_change_in_a_linked_library_or_behind_our_back_is_noticed(project):
    run_python(
        PRELUDE
        + """
        build = build_project(project)
        build.load("wrapper")
        with pytest.raises(BuildError, match="not a shared library"):
            build.load("show")
        own = pathlib.Path(shutil.copy(build.path("number"), project / "own.so"))
        torch.ops.load_library(own)

        edit("number.cpp", "+ 2", "+ 3")
        build = build_project(project)
        with pytest.raises(RestartRequired, match="libnumber"):
            build.load("wrapper")
        own.unlink()
        shutil.copy(build.path("number"), own)
        with pytest.raises(RestartRequired, match="own.so"):
            load_library(own)
        """,
        project,
    )


def test_a_library_that_cannot_load_is_an_error(project):
    write(project / "wrapper.cpp", "int absent();\nint value = absent();\n")
    run_python(
        PRELUDE
        + """
        with pytest.raises(LoadError, match="undefined symbol"):
            build_project(project).load("wrapper")
        edit("wrapper.cpp", "int absent();", "int absent() { __builtin_abort(); }")
        with pytest.raises(LoadError, match="SIGABRT"):
            build_project(project).load("wrapper")
        with pytest.raises(LoadError, match="Cannot read"):
            load_library(project / "none.so")
        with pytest.raises(LoadError, match="does not load"):
            load_library(project / "show.cpp")
        """,
        project,
    )
