"""The C++ that only tutorials run otherwise, and they use the default compiler."""

import re

import pytest
import torch
from helpers import run, run_python, write
from mutants import TUNED, write_project

from opsmith import cpp_dir
from opsmith.aqlm import dequantize
from opsmith.build import build_project, find_toolchain
from opsmith.scaffold import add_operator

pytestmark = pytest.mark.slow


def test_the_compiler_is_clang_and_it_optimizes(tmp_path):
    assert "clang" in run(*find_toolchain().compiler, "--version").stdout
    write(tmp_path / "main.cpp", "int main() { return !(__clang__ && __OPTIMIZE__); }")
    write(
        tmp_path / "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.28)\nproject(p CXX)\nadd_executable(p main.cpp)",
    )
    assert run(build_project(tmp_path).path("p")).returncode == 0


def test_the_dispatchers_lessons():
    run_python("""
        import types, torch, opsmith
        from opsmith.build import build_project

        build = build_project(opsmith.cpp_dir("dispatcher"))
        for name in ("schema", "cpu", "composite", "autograd", "autocast", "stable"):
            build.load(f"demo_{name}")
        build.load("toy_device"), build.load("toy_fallback")
        torch.utils.rename_privateuse1_backend("toy")
        torch._register_device_module("toy", types.ModuleType("toy"))

        x, y = torch.randn(2, 1001)[:, 1:]
        for length in (torch.ops.demo.length, torch.ops.demo_stable.length):
            torch.testing.assert_close(length(x, y), torch.hypot(x, y))
        with torch.autocast("cpu"):
            assert torch.ops.demo.squared_norm(x.bfloat16(), y).dtype == torch.float32
        on_toy = (x.to("toy") * 2 + y.to("toy")).sin()
        torch.testing.assert_close(on_toy.cpu(), (x * 2 + y).sin())
        torch.ops.demo.squared_norm(x.requires_grad_(), y).sum().backward()
        torch.testing.assert_close(x.grad, 2 * x)
    """)


def test_executorchs_lessons():
    run_python("""
        import torch, opsmith, torch.nn.functional as F
        from executorch.exir import EdgeCompileConfig, to_edge
        from opsmith import pte
        from opsmith.build import build_project

        build = build_project(opsmith.cpp_dir("executorch"))
        for name in ("erfinv", "erfinv_float", "median_filter", "normalize", "streaming", "swiglu"):
            build.load(name)
        library, ours = torch.library.Library("lessons", "DEF"), torch.ops.lessons
        for name, arguments, reference in [
            ("median_filter", "int window", lambda x, n: x.unfold(1, n, 1).median(2)[0]),
            ("normalize", "float eps", lambda x, eps: F.rms_norm(x, x.shape[1:], None, eps)),
            ("swiglu", "Tensor up", lambda x, up: F.silu(x) * up),
        ]:
            library.define(f"{name}(Tensor x, {arguments}) -> Tensor")
            library.define(f"{name}.out(Tensor x, {arguments}, *, Tensor(a!) out) -> Tensor(a!)")
            library.impl(name, reference, "CompositeExplicitAutograd")
        library.define("extremes(Tensor x) -> (Tensor, Tensor)")
        library.define(
            "extremes.out(Tensor x, *, Tensor(a!) low, Tensor(b!) high)"
            " -> (Tensor(a!), Tensor(b!))")
        library.impl("extremes", lambda x: tuple(x.aminmax()), "CompositeExplicitAutograd")

        class Model(torch.nn.Module):
            def forward(self, x):
                return [
                    ours.median_filter(x, 5), ours.normalize(x, 0.1), ours.swiglu(x, x + 1),
                    *ours.extremes(x), x.double().erfinv(), x.erfinv(),
                ]

        x, config = torch.rand(7, 33) * 0.9, EdgeCompileConfig(_check_ir_validity=False)
        edge = to_edge(torch.export.export(Model(), (x,)), compile_config=config)
        *exact, rough = pte.load(edge.to_executorch().buffer)(x)
        torch.testing.assert_close(exact, Model()(x)[:-1])
        torch.testing.assert_close(rough, x.erfinv(), rtol=0, atol=5e-3)
    """)


def test_the_steps_to_a_fast_kernel():
    build_project(cpp_dir("aqlm"), targets=["aqlm_steps"]).load("aqlm_steps")
    codes, codebooks = torch.randint(256, (96, 24, 2)), torch.randn(2, 256, 1, 8)
    x = torch.randn(193)[1:]
    expected = dequantize(codes.int(), codebooks, torch.ones(96, 1, 1, 1)) @ x
    in_blocks = codes.view(3, 32, 3, 16).permute(2, 0, 3, 1)
    for step, arranged in (("naive", codes), ("tables", codes), ("tiles", in_blocks)):
        actual = torch.ops.aqlm_steps.run(step, x, arranged.byte(), codebooks)
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


#: By the name of its file in cpp/start: a kernel's schema, options, reference and a sample.
FIRST_KERNELS = {
    "swiglu": (
        "(Tensor x, Tensor y, float alpha) -> Tensor",
        {},
        "lambda x, y, alpha: x * (alpha * x).sigmoid() * y",
        "torch.randn(4, 3), torch.randn(4, 3), 1.5",
    ),
    "rms_norm": (
        "(Tensor x, Tensor? weight, float eps) -> Tensor",
        {},
        "lambda x, weight, eps: torch.rms_norm(x, x.shape[-1:], weight, eps)",
        "torch.randn(4, 6), torch.randn(6), 0.1",
    ),
    "norm": (
        "(Tensor x, Tensor weight, float eps) -> Tensor",
        {"parallel": True},
        "lambda x, weight, eps: torch.rms_norm(x, x.shape[-1:], weight, eps)",
        "torch.randn(4, 6), torch.randn(6), 0.1",
    ),
    "lookup": (
        "(Tensor table, Tensor rows) -> Tensor",
        {"dtypes": {"table": "float32,float16", "rows": "int64"}},
        "lambda table, rows: table.index_select(0, rows)",
        "torch.randn(7, 3), torch.tensor([2, 0, 6])",
    ),
    "to_input": (
        "(Tensor frame, float mean, float deviation) -> Tensor",
        {"dtypes": {"frame": "uint8", "out": "float32"}},
        "lambda frame, mean, deviation: (frame.float().view(-1, 2, frame.size(1) // 2, 2, 3)"
        ".mean((1, 3)).permute(2, 0, 1)[None].contiguous() - mean) / deviation",
        "torch.randint(256, (4, 6, 3), dtype=torch.uint8), 114.0, 58.0",
    ),
    "nms": (
        "(Tensor boxes, Tensor scores, float threshold) -> Tensor keep",
        {"dtypes": {"keep": "int64"}, "bounded": ["keep"], "scratch": True},
        "ready_kernels()['torchvision::nms'].module().reference",
        "torch.rand(30, 2).repeat(1, 2) + torch.tensor([0, 0, 0.4, 0.4]), torch.rand(30), 0.2",
    ),
}


def test_the_kernels_of_the_first_tutorials(tmp_path, checker):
    folder = write_project(tmp_path / "lab", TUNED / "softmax.cpp")
    for name, (schema, options, reference, sample) in FIRST_KERNELS.items():
        add_operator(folder, f"lab_ops::{name}{schema}", **options)
        write(
            folder / f"lab_ops/operators/{name}.py",
            f"""
            import torch
            from opsmith.model.ready import ready_kernels
            reference, samples = {reference}, lambda: [({sample})]
            """,
        )
    backward = (
        "(Tensor g, Tensor x, Tensor weight, float eps) -> (Tensor dx, Tensor dweight)"
    )
    add_operator(
        folder,
        f"lab_ops::norm_backward{backward}",
        gradient_of="norm",
        parallel=True,
        scratch=True,
    )
    for name in (*FIRST_KERNELS, "norm_backward"):
        source = (cpp_dir("start") / f"{name}.cpp").read_text()
        source = re.sub(r"\w+_ops::core\S*", f"lab_ops::core::{name}", source)
        write(
            folder / f"core/{name}.cpp",
            re.sub(r"core/\w+\.h", f"core/{name}.h", source),
        )
    report = checker.check(folder, until="values")
    assert report.ok, str(report)


def test_the_template(checker):
    report = checker.check(cpp_dir("template"), stage="runner")
    assert report.ok, str(report)
