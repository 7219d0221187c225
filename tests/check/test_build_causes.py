"""Failed builds and registrations of the kinds that public trackers report."""

import pytest
from helpers import replace, write

from opsmith import cpp_dir

CMAKE = """
cmake_minimum_required(VERSION 3.28)
project(demo CXX)
include("{wheels}")
find_torch()
add_library(demo SHARED demo.cpp)
target_link_libraries(demo PRIVATE torch::stable)
{more}
"""
USE = "void helper(int);\nvoid use() { helper(1); }\n"

#: demo.cpp, more CMake, the file to edit, and words of the cause.
CASES = {
    "off the include path": ('#include "tile.h"', "", "CMakeLists.txt", "is in inner,"),
    "an old standard": (
        "#include <torch/headeronly/util/Metaprogramming.h>",
        "target_compile_options(demo PRIVATE -std=c++14 -fmax-errors=3)",
        "CMakeLists.txt:7",
        "asks for `-std=c++14`",
    ),
    "not for the stable ABI": (
        "#include <c10/util/Optional.h>",
        "",
        "demo.cpp:1",
        "belongs to PyTorch's full API",
    ),
    "a source left out": (USE, "", "CMakeLists.txt", "does not compile that file"),
    "defined twice": (
        "void helper(int) {}",
        "target_sources(demo PRIVATE helper.cpp)",
        "CMakeLists.txt",
        "Two object files define helper(int)",
    ),
    "no such instance": (
        "namespace at { struct TensorBase { template <class T> T* data_ptr() const; }; } "
        "auto use(at::TensorBase& t) { return t.data_ptr<long long>(); }",
        "",
        "demo.cpp:1",
        "not compiled for that type",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_cause_of_a_failed_build_is_named(checker, project, case):
    source, more, file, words = CASES[case]
    wheels = cpp_dir("common") / "cmake/wheels.cmake"
    write(project / "CMakeLists.txt", CMAKE.format(wheels=wheels, more=more).lstrip())
    write(project / "demo.cpp", source)
    write(project / "helper.cpp", "void helper(int) {}")
    write(project / "inner/tile.h", "")
    replace(project / "opsmith.toml", "[python]", '[build]\ntorch = "demo"\n[python]')
    report = checker.check(project, until="load")
    assert report.failure, str(report)
    finding = report.failure.finding
    assert finding.file == file and words in finding.cause, str(report)


COMPOSITE = """import torch
torch.library.define("demo::other", "(Tensor x) -> Tensor")
torch.library.impl("demo::other", "CompositeImplicitAutograd", torch.neg)
torch.library.register_fake("demo::other", torch.neg)
"""
IN_PYTHON = {
    "a type that no schema has": ("by: float = 1.0", "by: dict", "unsupported type"),
    "a fake kernel of a composite": ("import torch\n", COMPOSITE, "makes it composite"),
    "a library that is freed": (
        '@torch.library.custom_op("demo::shift"',
        'torch.library.Library("demo", "FRAGMENT").define("shift(Tensor x) -> Tensor")\n'
        '@torch.library.custom_op("demo::other"',
        "Library was freed",
    ),
    "too many gradients": (
        "gradient: gradient)",
        "gradient: (gradient, gradient, gradient))",
        "returns 3 values, and should return 1",
    ),
}


@pytest.mark.parametrize("case", IN_PYTHON)
def test_the_cause_of_a_refused_registration_is_named(checker, project, case):
    old, new, words = IN_PYTHON[case]
    replace(project / "shift.py", old, new)
    report = checker.check(project, until="gradients")
    assert report.failure and words in report.failure.finding.cause, str(report)
