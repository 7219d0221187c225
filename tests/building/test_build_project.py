import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import replace, run, write

from opsmith.build import BuildError, ToolchainError, build_project

BUILD = (
    "import sys; from opsmith.build import build_project; "
    "print(build_project(sys.argv[1]).path('show'))"
)


def shown(project, **settings):
    return run(build_project(project, **settings).path("show")).stdout


def wrap_compiler(tmp_path, monkeypatch, before):
    """Put a shell command in front of each compilation of number.cpp."""
    script = (
        f'#!/bin/sh\ncase "$*" in *-c*number.cpp*) {before};; esac\nexec c++ "$@"\n'
    )
    write(tmp_path / "cxx", script).chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "cxx"))


def test_it_builds_once_and_writes_nothing_into_the_project(
    project, tmp_path, monkeypatch
):
    wrap_compiler(tmp_path, monkeypatch, f"echo >> '{tmp_path}/count'")
    files = sorted(project.iterdir())
    assert shown(project) == shown(project) == "42"
    assert (tmp_path / "count").read_text() == "\n"
    assert sorted(project.iterdir()) == files


def test_edits_options_and_flags_each_reach_the_result(project, monkeypatch):
    first = build_project(project)
    replace(project / "number.cpp", "+ 2", "+ 3")
    assert shown(project) == "43"
    assert shown(project, options={"EXTRA": "100"}) == "143"
    replace(project / "CMakeLists.txt", "+0", "+1000")
    assert shown(project) == "1043"
    monkeypatch.setenv("CXXFLAGS", "-Dnumber=renamed -fno-such-flag")
    with pytest.raises(BuildError, match="no-such-flag"):
        build_project(project)
    assert run(first.path("show")).stdout == "42"


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [("../outside.h", "40", "50", "52"), ("CMakeLists.txt", "+0", "+7", "49")],
)
def test_an_edit_under_an_old_time_stamp_is_noticed(project, file, old, new, expected):
    assert shown(project) == "42"
    replace(project / file, old, new)
    os.utime(project / file, (1e9, 1e9))
    assert shown(project) == expected


def test_compiled_lists_the_sources_of_the_chosen_targets(project):
    build = build_project(project, targets=["wrapper"])
    assert {path.name for path in build.compiled} == {
        "wrapper.cpp",
        "number.cpp",
        "outside.h",
    }
    with pytest.raises(BuildError, match="no target 'show'"):
        build.path("show")


def test_a_compile_error_shows_the_compilers_message(project):
    replace(project / "number.cpp", "kBase", "kMissing")
    with pytest.raises(BuildError, match=r"number\.cpp:2:\d+: error: .*kMissing"):
        build_project(project)
    replace(project / "number.cpp", "kMissing", "kBase")
    assert shown(project) == "42"


def test_a_cmake_error_can_be_mended(project):
    for _ in range(2):  # Before and after the first good build.
        replace(project / "CMakeLists.txt", "add_executable", "add_program")
        with pytest.raises(BuildError, match="Unknown CMake command"):
            build_project(project)
        replace(project / "CMakeLists.txt", "add_program", "add_executable")
        assert shown(project) == "42"


def test_unusable_calls_name_their_cause(project, monkeypatch):
    with pytest.raises(BuildError, match=r"no CMakeLists\.txt"):
        build_project(project.parent)
    with pytest.raises(BuildError, match="Did you mean 'number'"):
        build_project(project, targets=["numbre"])
    monkeypatch.setenv("OPSMITH_CACHE", str(project / "show.cpp"))
    with pytest.raises(BuildError, match="set OPSMITH_CACHE"):
        build_project(project)
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ToolchainError, match="CXX is 'no-such-compiler'"):
        build_project(project)
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolchainError, match="install g"):
        build_project(project)


def test_builds_at_once_compile_once_and_agree(project, tmp_path, monkeypatch):
    wrap_compiler(tmp_path, monkeypatch, f"echo >> '{tmp_path}/count'; sleep 1")
    command = [sys.executable, "-c", BUILD, project]
    builds = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)
    ]
    (program,) = {build.communicate()[0].strip() for build in builds}
    assert run(program).stdout == "42"
    assert (tmp_path / "count").read_text() == "\n"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_build_after_an_interrupted_one_works(project, tmp_path, monkeypatch, how):
    started = tmp_path / "started"
    wrap_compiler(tmp_path, monkeypatch, f"mkdir '{started}' 2>/dev/null && sleep 5")
    build = subprocess.Popen(
        [sys.executable, "-c", BUILD, project], stderr=subprocess.DEVNULL
    )
    while not started.exists():
        assert build.poll() is None
        time.sleep(0.05)
    build.send_signal(how)
    assert build.wait() != 0
    assert shown(project) == "42"


def test_a_damaged_cache_is_rebuilt(project, private_cache):
    build_project(project).path("show").write_text("damaged")
    assert shown(project) == "42"
    shutil.rmtree(next(private_cache.glob("builds/*/tree-*")))
    assert shown(project) == "42"
    next(private_cache.glob("builds/*/state.json")).write_text("{")
    assert shown(project) == "42"
