"""A project as its README describes it: plain CMake, pytest, pip and an application."""

import os
import sys

import numpy as np
import pytest
from helpers import run, run_python, write

from opsmith.build import build_project, find_toolchain
from opsmith.scaffold import new_project

pytestmark = pytest.mark.slow


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = new_project(tmp_path_factory.mktemp("plain") / "mon op é").folder
    blocker = write(
        folder.parent / "blocked/opsmith.py", "raise ImportError('not installed')"
    )
    env = {
        "PYTHONPATH": str(blocker.parent),
        "PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}",  # noqa: PTH120
    }
    cmake = find_toolchain().cmake
    for command in (
        [cmake, "-B", "build"],
        [cmake, "--build", "build", "--parallel", "2"],
        [sys.executable, "-m", "my_ops.export", "model.pte"],
    ):
        succeed(*command, cwd=folder, env=env)
    return folder, env


@pytest.fixture
def runner(project, tmp_path):
    folder, _ = project

    def runner(*inputs, program=folder / "model.pte", output=tmp_path / "out.npy"):
        command = [folder / "build/my_ops_runner", program, "--output", output]
        for position, value in enumerate(inputs):
            file = tmp_path / f"{position}.npy"
            file.write_bytes(value) if isinstance(value, bytes) else np.save(
                file, value
            )
            command += ["--input", file]
        return run(*command)

    return runner


def test_its_own_tests_pass(project):
    folder, env = project
    assert (
        " passed" in succeed(sys.executable, "-m", "pytest", cwd=folder, env=env).stdout
    )


def test_pip_install_makes_the_operator_importable(project, tmp_path):
    folder, env = project
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        tmp_path / "site",
    ]
    succeed(*pip, folder, env=env)
    printed = run_python(
        """
        import my_ops, torch
        print(my_ops.scaled_add(torch.ones(1), torch.ones(1), 2.0).item())
        print(my_ops.library_path("my_ops_executorch").parent.parent.name)
        """,
        cwd=tmp_path,
        env={"PYTHONPATH": str(tmp_path / "site")},
    )
    assert printed.split() == ["3.0", "site"]


def test_both_kernel_targets_survive_in_an_application(project, tmp_path):
    write(
        tmp_path / "app/CMakeLists.txt",
        f"""
        cmake_minimum_required(VERSION 3.28)
        project(app CXX)
        set(MY_OPS_TORCH OFF)
        add_subdirectory("{project[0]}" my_ops)
        add_link_options(-Wl,--as-needed -Wl,--gc-sections)
        foreach(kind IN ITEMS kernels kernels_shared)
          add_executable(${{kind}} main.cpp)
          target_link_libraries(${{kind}} PRIVATE my_ops::${{kind}} executorch::kernels_optimized)
        endforeach()
        """,
    )
    write(
        tmp_path / "app/main.cpp",
        """
        #include <executorch/runtime/kernel/operator_registry.h>
        int main() {
          return !executorch::runtime::registry_has_op_function("my_ops::scaled_add.out");
        }
        """,
    )
    build = build_project(tmp_path / "app", targets=["kernels", "kernels_shared"])
    succeed(build.path("kernels"))
    succeed(build.path("kernels_shared"))


@pytest.mark.parametrize("rows", [0, 1, 64])
def test_the_runner_reads_row_and_column_major_files(runner, tmp_path, rows):
    x, y = np.random.default_rng(0).standard_normal((2, rows, 3), dtype=np.float32)
    assert runner(np.asfortranarray(x), y).returncode == 0
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), (x + 0.5 * y).clip(0), rtol=1e-6
    )


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'shape': (2, 3), 'fortran_order': True }",
        '{"descr" : "=f4", "fortran_order": True, "shape": (2L, 3L)}',
        "{'descr':'f4','fortran_order':True,'shape':( 2,\t3, ),}",
    ],
)
def test_the_runner_reads_any_header_that_numpy_does(runner, tmp_path, header):
    data = np.arange(6, dtype=np.float32).tobytes()
    file = b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header.encode() + data
    assert runner(file, np.zeros((2, 3), np.float32)).returncode == 0
    assert np.load(tmp_path / "out.npy").tolist() == [[0, 2, 4], [1, 3, 5]]


GOOD = np.ones((4, 3), np.float32)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([GOOD], "takes 2 inputs, got 1"),
        ([GOOD, GOOD.astype(np.float64)], "input 1 has dtype Double"),
        ([GOOD.astype(">f4"), GOOD], "dtype '>f4' is not supported"),
        ([np.ones((65, 3), np.float32)] * 2, "exported for [0..64, 3]"),
        ([np.ones((6, 2), np.float32)] * 2, "has shape [6, 2]"),
        ([GOOD.ravel(), GOOD], "has shape [12]"),
        ([GOOD, GOOD[:2]], "y must have the shape of x"),
        ([b"1,2,3\n4,5,6\n", GOOD], "not a .npy file"),
        ([b"\x93NUMPY\x01\x00\x40\x00{'descr'", GOOD], "cut short"),
    ],
)
def test_the_runner_refuses_bad_inputs(runner, tmp_path, inputs, message):
    result = runner(*inputs)
    assert result.returncode == 1
    assert message in result.stderr
    assert not list(tmp_path.glob("out.npy*"))


def test_the_runner_reports_bad_files(runner, project, tmp_path):
    np.save(tmp_path / "whole.npy", GOOD)
    assert (
        "but it has 44"
        in runner((tmp_path / "whole.npy").read_bytes()[:-4], GOOD).stderr
    )
    assert "cannot write" in runner(GOOD, GOOD, output=tmp_path / "no/out.npy").stderr
    whole = (project[0] / "model.pte").read_bytes()
    for size in range(0, len(whole) - 16, 97):
        (tmp_path / "cut.pte").write_bytes(whole[:size])
        assert runner(GOOD, GOOD, program=tmp_path / "cut.pte").returncode == 1, size
