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
@pytest.mark.slow
def test_cpp_compiles_without_warnings(name):
    # Under `make test` every build of these has the option, so none is made twice.
    options = {"CMAKE_COMPILE_WARNING_AS_ERROR": True}
    assert build_project(opsmith.cpp_dir(name), options=options).compiled


def test_a_strict_build_is_the_one_that_was_checked_for_warnings(monkeypatch):
    project = opsmith.cpp_dir("quantizer")
    checked = build_project(project, options={"CMAKE_COMPILE_WARNING_AS_ERROR": True})
    monkeypatch.setenv("OPSMITH_WERROR", "1")
    assert build_project(project).files == checked.files


def test_cores_include_no_framework():
    cores = [*ROOT.glob("cpp/*/core/**/*.*"), *ROOT.glob("cpp/aqlm/decoder/*")]
    assert cores
    for file in cores:
        assert not re.search(r"#include.*(torch|ATen|c10)", file.read_text()), file


def test_importing_the_package_loads_no_framework():
    loaded = run_python(
        "import sys, opsmith.build, opsmith.cli; print(*sys.modules)", fresh=True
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


def test_installing_says_what_it_fetches_before_it_waits(tmp_path):
    shutil.copy(ROOT / "requirements.txt", tmp_path)
    write(tmp_path / "env/bin/python", '#!/bin/sh\necho "python $*"\n').chmod(0o755)
    result = run(ROOT / "scripts/install", "env", cwd=tmp_path, env={"TORCH_INDEX": ""})
    assert result.returncode == 0, result.stderr
    opening, *steps = result.stdout.splitlines()
    assert "minutes" in opening
    assert steps[0].startswith("[1/4] Fetching torch==") and "torch==" in steps[1]
    assert steps[2].startswith("[2/4] Fetching") and "requirements.txt" in steps[3]


def test_the_time_of_each_activity_is_told_apart(tmp_path):
    burn = (
        "import time\nend = time.process_time() + 1\nwhile time.process_time() < end: 0"
    )
    write(tmp_path / "heavy.py", burn)
    code = "import heavy, sys, time; time.sleep(0.2); sys.exit(3)"
    measure = (sys.executable, ROOT / "scripts/measure_time.py")
    clean = {"OPSMITH_PROFILE_LABEL": "", "OPSMITH_SITE_TUTORIAL": "a/job"}
    result = run(*measure, sys.executable, "-c", code, cwd=tmp_path, env=clean)
    assert result.returncode == 3
    heading, job, _ = (line.split() for line in result.stdout.strip().splitlines())
    found = dict(zip(heading, job, strict=True))
    # Processor seconds, which a busy machine does not stretch.
    wanted = {"Seconds": "a/job", "importing": "1", "compiling": "0", "other": "0"}
    assert wanted.items() <= found.items()


def test_a_fork_is_measured_and_its_files_are_left_alone(tmp_path):
    code = """
import helpers
print(helpers.run_forked(
    "import time\\nwhile time.process_time() < 1: 0\\nprint('done')", after=["json"]
).stdout)
"""
    measure = (sys.executable, ROOT / "scripts/measure_time.py")
    clean = {"OPSMITH_PROFILE_LABEL": "", "OPSMITH_SITE_TUTORIAL": "a/job"}
    result = run(*measure, sys.executable, "-c", code, cwd=ROOT / "tests", env=clean)
    done, *_, heading, job, _ = (line.split() for line in result.stdout.splitlines())
    assert done == ["done"] and int(job[heading.index("other")]) >= 1


def test_measuring_leaves_a_functions_locals_to_its_own_thread():
    code = """
import threading, time
class Guard:
    def __del__(self):
        freed_in.append(threading.current_thread().name)
def guarded():
    guard = Guard()
    time.sleep(0.2)
freed_in = []
for _ in range(3):
    guarded()
print(*freed_in)
"""
    measure = (sys.executable, ROOT / "scripts/measure_time.py")
    result = run(*measure, sys.executable, "-c", code)
    assert result.stdout.splitlines()[0].split() == ["MainThread"] * 3


def test_the_workflow_passes_actionlint(require):
    require("program:actionlint")
    result = run("actionlint", *ROOT.glob(".github/workflows/*.yml"))
    assert result.returncode == 0, result.stdout
