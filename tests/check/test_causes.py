"""Causes that share an entry with another, and so are not on the troubleshooting page."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import replace, run, write

from opsmith.check import DescriptionError
from opsmith.scaffold import ScaffoldError, new_project

OPSMITH = (sys.executable, "-m", "opsmith")


def finding_of(checker, folder, until="runner"):
    report = checker.check(folder, until=until)
    assert report.failure, str(report)
    return report.failure.finding


def test_a_fake_kernel_for_an_operator_that_no_library_defines(checker, project):
    fake = 'import torch\ntorch.library.register_fake("absent::op", lambda x: x)\n'
    replace(project / "shift.py", "import torch\n", fake)
    finding = finding_of(checker, project, "load")
    assert "No loaded library defines absent::op" in finding.cause
    assert "under [build]" in finding.fix


def test_a_python_operator_that_returns_a_view(checker, project):
    replace(project / "shift.py", "(x + by).contiguous()", "x[:2]")
    finding = finding_of(checker, project, "values")
    assert "shares its memory with x" in finding.cause and "clone" in finding.fix


def test_a_backward_operator_with_no_fake_kernel(checker, project):
    backward = """
@torch.library.custom_op("demo::back", mutates_args=())
def back(gradient: torch.Tensor) -> torch.Tensor:
    return gradient.clone()

shift.register_autograd(lambda ctx, gradient: back(gradient))"""
    replace(
        project / "shift.py",
        "shift.register_autograd(lambda ctx, gradient: gradient)",
        backward,
    )
    finding = finding_of(checker, project, "compile")
    assert finding.entry == "no-fake-kernel" and "demo::back" in finding.cause


def test_pytorchs_own_kernel_is_not_taken_for_the_authors(checker, project):
    replace(project / "opsmith.toml", "demo::shift", "aten::neg")
    write(
        project / "shift.py",
        "import torch\nreference = torch.abs\nsamples = lambda: [(torch.randn(5),)]",
    )
    finding = finding_of(checker, project, "values")
    assert "PyTorch's own kernel" in finding.cause and finding.file == "shift.py"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return new_project(tmp_path_factory.mktemp("causes") / "template").folder


SECOND = """
#include <torch/csrc/stable/library.h>
STABLE_TORCH_LIBRARY(my_ops, m) { m.def("other(Tensor x) -> Tensor"); }
"""
TARGETS = "generated/cmake/targets.cmake"

CAUSES = {
    "one namespace twice": (
        "load",
        [
            ("generated/bindings/torch.cpp", "LIBRARY_FRAGMENT", "LIBRARY"),
            (
                "opsmith.toml",
                "[python]",
                '[build]\ntorch = ["my_ops_torch", "second"]\n[python]',
            ),
            (
                "CMakeLists.txt",
                "# EDIT",
                "add_library(second SHARED second.cpp)\n"
                "target_link_libraries(second torch::stable)\n# EDIT",
            ),
        ],
        "Use TORCH_LIBRARY_FRAGMENT",
    ),
    "no bound": (
        "out-variant",
        [
            (
                "my_ops/operators/scaled_add.py",
                "def samples",
                "fake = lambda x, *_: x.new_empty(x.shape) if x.dim() != 2 else "
                "x.new_empty(torch.library.get_ctx().new_dynamic_size(), x.shape[1])\n"
                "def samples",
            ),
        ],
        "Edit       my_ops/operators/scaled_add.py\nFix        Give the bound",
    ),
    "not core ATen": (
        "out-variant",
        [("my_ops/model.py", ".relu()", ".abs().igamma(torch.ones(1))")],
        "opsmith add --schema aten::igamma",
    ),
    "no kernel in ExecuTorch": (
        "executorch",
        [("my_ops/model.py", ".relu()", ".sort()[0]")],
        "opsmith add --schema aten::sort.values",
    ),
    "no built-in kernels": (
        "runner",
        [
            (TARGETS, "kernels executorch::kernels_optimized", "kernels"),
            ("my_ops/model.py", ".relu()", ".cumsum(1)"),
        ],
        "link executorch::kernels_optimized",
    ),
    "backend dropped": (
        "runner",
        [
            (
                TARGETS,
                " executorch::backend_xnnpack",
                " -Wl,--as-needed $<TARGET_FILE:executorch::backend_xnnpack>",
            ),
        ],
        "--no-as-needed",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CAUSES)
def test_the_real_cause_is_named(checker, template, case):
    stage, edits, words = CAUSES[case]
    write(template / "second.cpp", SECOND)
    originals = {file: (template / file).read_text() for file, _, _ in edits}
    for file, old, new in edits:
        replace(template / file, old, new)
    report = checker.check(template, stage=stage)
    for file, text in originals.items():
        (template / file).write_text(text)
    assert report.failure and report.failure.name == stage, str(report)
    assert words in str(report)


def test_sanitizer_flags_point_to_the_deep_check(checker, template, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-O1 -fsanitize=undefined,address")
    with pytest.raises(DescriptionError, match=r"CXXFLAGS .* --deep"):
        checker.check(template, until="build")


@pytest.mark.parametrize("name", ["semi;x", 'a"b', "a${b}"])
def test_a_path_that_cmake_cannot_take_is_refused(checker, template, tmp_path, name):
    with pytest.raises(ScaffoldError, match="CMake cannot build in"):
        new_project(tmp_path / name)
    with pytest.raises(DescriptionError, match="CMake cannot build in"):
        checker.check(shutil.copytree(template, tmp_path / name), until="build")


@pytest.mark.slow
def test_a_failed_write_is_not_the_projects_fault(tmp_path, private_cache):
    folder = new_project(tmp_path / "project").folder
    result = run(
        "sh", "-c", 'ulimit -f 8; "$@"', "-", *OPSMITH, "check", folder, "--until=build"
    )
    assert result.returncode == 2
    assert "failed: File too large" in result.stderr


@pytest.mark.slow
def test_a_killed_check_takes_its_build_along(tmp_path):
    folder, beat = new_project(tmp_path / "project").folder, tmp_path / "beat"
    write(folder / "beat.sh", f'while true; do echo >> "{beat}"; sleep 0.05; done')
    replace(
        folder / "CMakeLists.txt",
        "# EDIT",
        "add_custom_target(beat sh ${PROJECT_SOURCE_DIR}/beat.sh)\n"
        "add_dependencies(my_ops_core beat)\n# EDIT",
    )
    with subprocess.Popen([*OPSMITH, "check", folder, "--until=build"]) as check:
        while not beat.exists():
            assert check.poll() is None
            time.sleep(0.05)
        os.kill(check.pid, signal.SIGKILL)
    sizes = [-1]
    while sizes[-1] != beat.stat().st_size:
        assert len(sizes) < 30
        sizes.append(beat.stat().st_size)
        time.sleep(1)
