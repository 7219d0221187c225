"""The operator in .pte files."""

from pathlib import Path

import numpy as np
import pytest
import torch
from aqlm_layers import assert_near, random_layer, reference, stored_as
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from helpers import run, run_python

import opsmith
from opsmith.aqlm import AQLMLinear, load_executorch_kernels
from opsmith.build import build_project
from opsmith.build.arm import fetch_arm_executorch


def lower(module, example, most_tokens=40):
    shapes = ({0: torch.export.Dim("tokens", max=most_tokens)},)
    exported = torch.export.export(module, (example,), dynamic_shapes=shapes)
    return to_edge_transform_and_lower(exported).to_executorch().buffer


def load(program):
    load_executorch_kernels()
    method = Runtime.get().load_program(program).load_method("forward")
    method.keep_alive = program  # It reads its constants from these bytes, uncopied.
    return method


@pytest.mark.parametrize(
    ("scheme", "dtype", "precision", "tolerance"),
    [
        ({}, torch.float32, "exact", 1e-5),
        ({}, torch.float32, "fast", 0.015),
        ({"bits": 4, "books": 8}, torch.float32, "fast", 0.015),
        ({"bits": 10, "out_group": 2}, torch.bfloat16, "exact", 2**-8),
        ({"bits": 16, "books": 1}, torch.float16, "exact", 2**-11),
    ],
)
def test_a_program_gives_the_bits_that_pytorch_does(
    scheme, dtype, precision, tolerance
):
    tensors = stored_as(dtype, random_layer(1500, 31, **scheme))
    layer = AQLMLinear.from_codes(**tensors, precision=precision)
    method = load(lower(layer, torch.zeros(2, 248, dtype=dtype)))
    for tokens in (1, 40, 3):
        x = torch.randn(tokens, 248).to(dtype)
        (result,) = method.execute([x])
        assert_near(result, reference(x, **tensors), tolerance)
        assert torch.equal(result, layer(x))
    with pytest.raises(RuntimeError, match="0x12"):
        method.execute([torch.zeros(2, 160, dtype=dtype)])


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("codes", torch.zeros(1, 2, 16, 32).byte(), "codes must have the packed shape"),
        (
            "codes",
            torch.zeros(1, 1, 16, 32).int(),
            "codes must have dtype Byte, got Int",
        ),
        ("scales", torch.zeros(8, 1, 1, 1).double(), "scales must have dtype Float,"),
        ("bias", torch.zeros(7), "bias must have shape [8], got [7]"),
    ],
)
def test_an_inconsistent_program_fails_with_the_cause(name, tensor, message, capfd):
    layer = AQLMLinear.from_codes(**random_layer(8, 4))
    setattr(layer, name, tensor)
    method = load(lower(layer, torch.zeros(2, 32)))
    with pytest.raises(RuntimeError, match="0x12"):
        method.execute([torch.zeros(2, 32)])
    assert message in capfd.readouterr().err


def released_layers():
    """The two layers in format_1.pte, from formulas, which outlive random generators."""
    for rows, groups, books, bits, in_group in ((40, 9, 2, 8, 2), (3, 20, 1, 9, 2)):
        counts = torch.arange(books * 2**bits * in_group)
        yield {
            "codes": torch.arange(rows * groups * books).reshape(rows, groups, books)
            * 37,
            "codebooks": (counts * 29 % 61 / 32 - 1)
            .reshape(books, -1, 1, in_group)
            .half(),
            "scales": torch.arange(1, rows + 1).reshape(-1, 1, 1, 1) / 16,
            "bias": torch.arange(rows) / 4,
        }


def test_a_program_from_the_first_release_still_runs():
    # Never write this file again: users hold programs like it.
    method = load((Path(__file__).parent / "format_1.pte").read_bytes())
    x = expected = torch.linspace(-1, 1, 3 * 18).reshape(3, 18)
    for tensors in released_layers():
        expected = reference(expected, **tensors)
    assert_near(method.execute([x])[0], expected)


@pytest.mark.slow
def test_the_template_cross_compiles_with_the_same_toolchain(require, tmp_path):
    require("program:aarch64-linux-gnu-g++", "program:qemu-aarch64", "arm-wheel")
    template = opsmith.cpp_dir("template")
    options = {
        "CMAKE_TOOLCHAIN_FILE": template / "generated/cmake/aarch64-linux.cmake",
        "executorch_DIR": fetch_arm_executorch() / "share/cmake",
        "MY_OPS_TORCH": False,
    }
    runner = build_project(template, options=options).path("my_ops_runner")
    library = build_project(template, targets=["my_ops_torch"]).path("my_ops_torch")
    run_python(
        """
        import sys, torch
        from executorch.exir import to_edge_transform_and_lower

        torch.ops.load_library(sys.argv[1])
        torch.library.register_fake("my_ops::scaled_add", lambda x, y, alpha: x + y)

        class Model(torch.nn.Module):
            def forward(self, x):
                return torch.ops.my_ops.scaled_add(x, x.relu(), 0.5)

        exported = torch.export.export(Model(), (torch.ones(2),))
        to_edge_transform_and_lower(exported).to_executorch().save("model.pte")
        """,
        library,
        cwd=tmp_path,
    )
    np.save(tmp_path / "x.npy", np.float32([-2, 4]))
    result = run(
        *("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", runner, "model.pte"),
        *("--input", "x.npy", "--output", "y.npy"),
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert np.load(tmp_path / "y.npy").tolist() == [-2, 6]
