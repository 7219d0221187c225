"""The headers that every core includes."""

import ctypes

import pytest
import torch
from helpers import run, run_python, write

from opsmith import cpp_dir
from opsmith._upstream import executorch
from opsmith._upstream.operators import INTERNAL_NAMESPACES, PYTORCH_NAMESPACES
from opsmith.build import find_toolchain


def compile_core(folder, code, *options):
    headers = "".join(f'#include "support/{name}.h"\n' for name in ("dtype", "view"))
    source = write(folder / "core.cpp", f"{headers}using namespace support;\n{code}")
    compiler = find_toolchain().compiler
    return run(*compiler, "-std=c++17", f"-I{cpp_dir('common')}", source, *options)


@pytest.mark.parametrize("shape", ["{4, 3}", "Shape{4}", "{2, n, 3}", "{n}"])
def test_a_flat_list_of_sizes_does_not_compile(tmp_path, shape):
    code = f"void plan(int n, Shape& out) {{ out = {shape}; }}"
    assert "Shape::of(4, 3)" in compile_core(tmp_path, code, "-fsyntax-only").stderr


@pytest.mark.parametrize(
    ("element", "dtype"), [("Half", torch.float16), ("BFloat16", torch.bfloat16)]
)
def test_short_floats_convert_as_pytorchs_do(tmp_path, element, dtype):
    code = f"""
    extern "C" void widen({element}* from, float* to, int n) {{ std::copy_n(from, n, to); }}
    extern "C" void narrow(float* from, {element}* to, int n) {{ std::copy_n(from, n, to); }}
    """
    compile_core(tmp_path, code, "-shared", "-fPIC", "-o", tmp_path / "core.so")
    library = ctypes.CDLL(tmp_path / "core.so")

    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    ties = ((every[1:].double() + every[:-1].double()) / 2).float()
    beside = [ties.nextafter(torch.tensor(limit)) for limit in (-torch.inf, torch.inf)]
    extremes = torch.tensor([65519.9, 65520, 1e30, 3.4e38, 1e-30])
    floats = torch.cat([every.float(), ties, *beside, extremes])
    for function, given, wanted in (
        (library.widen, every, every.float()),
        (library.narrow, floats, floats.to(dtype)),
    ):
        got = torch.empty_like(wanted)
        function(*(ctypes.c_void_p(t.data_ptr()) for t in (given, got)), len(given))
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
def test_the_namespaces_that_upstream_defines_are_known():
    found = run_python(
        """
        from opsmith._upstream import executorch, operators
        executorch.define_operators()
        print(*{name.partition("::")[0] for name in operators.all_schemas()})
        """,
        fresh=True,
    )
    known = PYTORCH_NAMESPACES | INTERNAL_NAMESPACES | executorch.NAMESPACES
    assert set(found.split()) <= known
