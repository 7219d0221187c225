"""One model, through `new --for` and `pack`, to each kind of build that an app team has."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import replace, run, run_opsmith, run_python, write
from source_builds import STAND_IN, block, shell

import opsmith
from opsmith.build import build_project
from opsmith.build.arm import fetch_arm_executorch
from opsmith.pack import PackError, pack
from opsmith.scaffold import new_project

pytestmark = pytest.mark.slow

OPERATORS = """
import torch

@torch.library.custom_op("house::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x

twice.register_fake(lambda x: x.new_empty(x.shape))
"""
MODEL = """
import torch, house_operators
import executorch.exir, executorch.kernels.quantized

torch.library.define(
    "torchvision::nms", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
torch.library.register_fake("torchvision::nms", lambda d, s, t: d.new_empty(
    torch.library.get_ctx().new_dynamic_size(), dtype=torch.long))

class Model(torch.nn.Module):
    def forward(self, boxes, *, scores, scale):
        kept = torch.ops.torchvision.nms(boxes, torch.ops.house.twice(scores), 0.3)
        quantize = torch.ops.quantized_decomposed.quantize_per_tensor
        codes = quantize(scores, 0.3, 0, -8, 7, torch.int16).long()  # Not for XNNPACK.
        order = torch.ops.house.twice(codes).argsort()
        bits = torch.bitwise_left_shift(codes, 1)
        return {"boxes": boxes[kept] * scale, "order": order, "bits": bits}

torch.manual_seed(0)
corners = 30 * torch.rand(40, 2)
count = torch.export.Dim("count", min=3, max=64)
exported = torch.export.export(
    Model(),
    (torch.cat([corners, corners + 15], 1),),
    {"scores": torch.rand(40), "scale": 2},
    dynamic_shapes={"boxes": {0: count}, "scores": {0: count}, "scale": None},
)
torch.export.save(exported, "model.pt2")
"""
KERNEL = """
#include "core/twice.h"

namespace finder_ops::core::twice {

template <typename T>
Status plan(View<const T> x, Shape& out) {
  out = x.shape;
  return Status::success();
}

template <typename T>
void compute(View<const T> x, View<T> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data[i] = 2 * x.data[i];
}

}
"""
OTHER_PROJECTS = """
file(CONFIGURE OUTPUT app.cpp CONTENT "int main() {{}}")
add_executable(app "${{PROJECT_BINARY_DIR}}/app.cpp")
target_link_libraries(app PRIVATE finder_ops::model)
set(READY_OPS_TORCH OFF)
set(AQLM_TORCH OFF)
add_subdirectory("{}" ready EXCLUDE_FROM_ALL)
add_subdirectory("{}" aqlm EXCLUDE_FROM_ALL)
"""


def assert_self_test_passes(build, folder, *emulator):
    result = run(*emulator, build.path("finder_ops_selftest"), folder)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(": 0 of") == 3


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("from model")
    write(folder / "house_operators.py", OPERATORS)
    run_python(MODEL, cwd=folder)
    words = ("new", "finder", "--for", "model.pt2", "--import", "house_operators")
    result = run_opsmith(*words, cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder / "finder", result.stdout


@pytest.fixture(scope="module")
def packed(made, checker):
    project, out = made[0], made[0].with_name("app é")
    failure = checker.check(project, until="values", operator="twice").failure
    assert (failure.name, failure.finding.file) == ("values", "core/twice.cpp")
    assert "not written yet" in failure.finding.cause
    write(project / "core/twice.cpp", KERNEL)
    result = pack(project, out)
    assert result.report.ok, result.report
    assert not [what for what in result.report.untried if "model" in what]
    return out


def test_the_project_has_an_operator_for_each_missing_kernel(made):
    project, said = made
    assert "house::twice: core/twice.cpp, for you to write" in said
    assert "torchvision::nms: core/nms.cpp, ready" in said
    assert "aten::sort.stable" in said and "every sort is stable" in said
    assert (
        'dtypes = {x = ["float32", "int64"], out = "x"}'
        in (project / "opsmith.toml").read_text()
    )
    assert "max=64" in (project / "finder_ops/model.py").read_text()
    assert (
        run_opsmith("sync", project).stdout == "The generated files are up to date.\n"
    )


def test_the_readme_gives_the_limits_of_the_inputs(packed):
    rows = (packed / "README.md").read_text().splitlines()
    assert any(
        row.startswith("| Input 0 | `float32 [") and "..64" in row for row in rows
    )


def test_the_folder_holds_no_python_and_no_path_of_this_machine(packed):
    files = [path for path in packed.rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix == ".py" or path.is_symlink()]
    for local in (packed.parent, Path(sys.prefix), opsmith.cpp_dir("common").parent):
        assert not [path for path in files if os.fsencode(local) in path.read_bytes()]
    operators = (packed / "operators.txt").read_text().split()
    assert "quantized_decomposed::quantize_per_tensor.out" in operators
    assert not [name for name in operators if "sort" in name or "nms" in name]


def test_its_readme_gives_a_selective_build_that_passes(packed, tmp_path):
    folder = shutil.copytree(packed, tmp_path / "app")
    assert "out of 2" in shell(block(folder, "Test it", "sh"), folder).stdout
    build = folder / "build/test"

    wrong = shutil.copytree(packed, tmp_path / "wrong")
    for name in ("output_0.bin", "output_1.bin"):
        data = bytearray((wrong / "selftest" / name).read_bytes())
        data[2] ^= 0x10
        (wrong / "selftest" / name).write_bytes(data)
    result = run(build / "finder_ops_selftest", wrong)
    assert result.returncode == 1 and result.stdout.count(": 1 of") == 2
    replace(folder / "example.cpp", "{40}", "{2}")
    shell("cmake --build build/test --target finder_ops_example", folder)
    said = run(build / "finder_ops_example", folder).stdout
    assert said == "dimension 0 of input 1 (scores) must be 3 to 64, got 2\n"
    (wrong / "selftest/input_1.bin").write_bytes(b"")
    result = run(build / "finder_ops_selftest", wrong)
    assert (
        result.returncode == 1
        and "input_1.bin is missing, or does not fit" in result.stdout
    )


def test_all_three_build_in_the_runtimes_tree_as_for_a_phone(packed, require, tmp_path):
    """With the options of the presets for Android, for Apple and for size, all at once."""
    require("program:clang++")
    tree = shutil.copytree(STAND_IN, tmp_path / "executorch")
    line = block(packed, "Android and iOS", "cmake")
    with (tree / "CMakeLists.txt").open("a") as file:
        file.write(line.replace("/path/to/this/folder", str(packed)))
        file.write(OTHER_PROJECTS.format(*map(opsmith.cpp_dir, ("kernels", "aqlm"))))
    on = (
        "ANDROID_JNI",
        "KERNELS_LLM",
        "KERNELS_OPTIMIZED",
        "KERNELS_QUANTIZED",
        "XNNPACK",
    )
    shell(
        f"""
        export CXX=clang++ CXXFLAGS=-stdlib=libc++
        cmake -S executorch -B out/ios --install-prefix "$PWD/installed" -G Ninja \\
          -DCMAKE_BUILD_TYPE=Release -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY="$PWD/out/ios" \\
          -DEXECUTORCH_OPTIMIZE_SIZE=ON {" ".join(f"-DEXECUTORCH_BUILD_{name}=ON" for name in on)}
        cmake --build out/ios --target install ready_ops_executorch aqlm_executorch app \\
          aqlm/CMakeFiles/aqlm_generate.dir/generator/main.cpp.o -j2
        mv out/ios/libexecutorch_jni.so . && rm -r out/ios
        """,
        tmp_path,
    )
    xcode = (packed / "ios.xcconfig").read_text()
    assert "/cmake-out/finder_ops/$(ET_PLATFORM)/" in xcode
    archives = re.findall(r"_LIBRARIES\)/(\S+\.a)", xcode)
    assert sorted(archives) == sorted(
        f.name for f in tmp_path.glob("out/finder_ops/ios/*")
    )
    jni = tmp_path / "libexecutorch_jni.so"
    assert b"libc++.so" in jni.read_bytes()
    run_python(
        """
        import ctypes, sys, numpy, torch, executorch.kernels.quantized
        from opsmith import pte
        ctypes.CDLL(sys.argv[1])
        def stored(name, dtype):
            return torch.from_numpy(numpy.fromfile(f"selftest/{name}.bin", dtype))
        inputs = stored("input_0", "f4").view(-1, 4), stored("input_1", "f4")
        boxes, order, _ = pte.load("model.pte")(*inputs)
        assert boxes.flatten().equal(stored("output_0", "f4"))
        assert order.equal(stored("output_1", "i8"))
        """,
        jni,
        cwd=packed,
    )


def test_it_runs_on_arm(packed, require):
    require("program:aarch64-linux-gnu-g++", "program:qemu-aarch64", "arm-wheel")
    options = {
        "CMAKE_TOOLCHAIN_FILE": packed / "kernels/generated/cmake/aarch64-linux.cmake",
        "executorch_DIR": fetch_arm_executorch() / "share/cmake",
    }
    build = build_project(packed, targets=["finder_ops_selftest"], options=options)
    assert_self_test_passes(
        build, packed, "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"
    )


def test_a_new_export_brings_its_kernels_and_loses_none(packed, made, tmp_path):
    project = shutil.copytree(made[0], tmp_path / "finder")
    before = {file: file.read_bytes() for file in project.glob("core/*")}
    shutil.copy(made[0].with_name("house_operators.py"), tmp_path)
    second = """
        import torch, house_operators
        class Model(torch.nn.Module):
            def forward(self, x):
                return torch.special.airy_ai(torch.ops.house.twice(x))
        exported = torch.export.export(Model(), (torch.rand(7) / 3,))
        torch.export.save(exported, "second.pt2")
    """
    run_python(second, cwd=tmp_path)
    result = run_opsmith("sync", "finder", "--for", "second.pt2", cwd=tmp_path)
    assert "core/special_airy_ai.cpp, for you to write" in result.stdout, result.stderr
    assert {file: file.read_bytes() for file in before} == before
    assert "torchvision::nms" in (project / "opsmith.toml").read_text()
    assert "max=64" in (project / "opsmith-backup/finder_ops/model.py.txt").read_text()
    (sample,) = torch.load(project / "finder_ops/operators/twice.pt")
    assert sample["x"].shape == (7,)


def test_a_folder_that_holds_something_is_refused_at_once(tmp_path):
    kept = write(tmp_path / "notes.txt", "mine")
    result = run_opsmith("pack", opsmith.cpp_dir("template"), "--out", tmp_path)
    assert result.returncode == 2 and "is not empty" in result.stderr
    assert list(tmp_path.iterdir()) == [kept]


def test_nothing_is_written_for_a_wrong_kernel_or_one_that_reaches_outside(tmp_path):
    project, out = new_project(tmp_path / "project").folder, tmp_path / "out"
    replace(project / "core/scaled_add.cpp", "x.data[i] +", "x.data[i] -")
    assert pack(project, out).report.failure.name == "values"
    replace(project / "core/scaled_add.cpp", "x.data[i] -", "x.data[i] +")
    write(tmp_path / "outside.h", "")
    replace(
        project / "core/scaled_add.cpp",
        "\nnamespace my_ops",
        '\n#include "../outside.h"\nnamespace my_ops',
    )
    with pytest.raises(
        PackError, match=r"(?s)do not build away from the project.*outside\.h"
    ):
        pack(project, out)
    assert not out.exists()
