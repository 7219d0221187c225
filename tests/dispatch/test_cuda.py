import opsmith
from opsmith.build import build_project


def test_the_cuda_kernel_compiles_without_warnings(require):
    require("program:nvcc")
    project = opsmith.cpp_dir("dispatcher") / "cuda"
    options = {"CMAKE_COMPILE_WARNING_AS_ERROR": True}
    assert project / "kernel.cu" in build_project(project, options=options).compiled
