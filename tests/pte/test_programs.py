import json
import sys

import pytest
import torch
from click.testing import CliRunner
from helpers import run

import opsmith
from opsmith import pte
from opsmith._upstream import executorch
from opsmith.build import build_project
from opsmith.cli import main


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x, image):
        return self.linear(x).erfinv(), image.cos()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """A program with a delegate, a dynamic size, two layouts and a missing kernel."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
        XnnpackPartitioner,
    )
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    image = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    shapes = ({0: torch.export.Dim("rows", min=3, max=8)}, None)
    exported = torch.export.export(
        Model(), (torch.ones(4, 3), image), dynamic_shapes=shapes
    )
    # The template's own function, so that its record and our reader cannot drift apart.
    from opsmith.model.recipe.lowering import smallest_shapes

    folder = tmp_path_factory.mktemp("pte")
    edge = to_edge_transform_and_lower(
        exported,
        partitioner=[XnnpackPartitioner()],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
        constant_methods=smallest_shapes(exported),
    )
    (folder / "my modèl.pte").write_bytes(edge.to_executorch().buffer)
    return folder / "my modèl.pte"


@pytest.fixture(scope="module")
def kernels():
    return build_project(
        opsmith.cpp_dir("executorch"), targets=["erfinv", "erfinv_float"]
    )


def inspect(*words):
    return run(sys.executable, "-m", "opsmith", "inspect", *words)


def test_describe_gives_bounds_layouts_operators_and_memory(file):
    (method,) = pte.describe(file).values()
    assert [str(value) for value in method.inputs] == [
        "float32 [3..8, 3], contiguous",
        "float32 [2, 3, 4, 5], channels_last",
    ]
    assert "aten::erfinv.out" in method.operators
    assert set(method.delegates) == {"XnnpackBackend"}
    assert method.planned_bytes >= 4 * (8 * 3 + 120)


@pytest.mark.slow
def test_the_command_says_what_is_missing_until_a_library_has_it(file, kernels):
    lacking = inspect(file)
    assert lacking.returncode == 1
    assert "aten::erfinv.out  MISSING" in lacking.stdout
    assert lacking.stderr == ""

    # This kernel is only for float32 matrices, which is what the program has.
    complete = inspect(file, "--json", "--library", kernels.path("erfinv_float"))
    assert complete.returncode == 0
    report = json.loads(complete.stdout)
    assert report["ok"] and report["missing_kernels"] == []
    assert report["methods"][0]["inputs"][0]["min_shape"] == [3, 3]


def test_a_missing_backend_is_named(file):
    renamed = file.read_bytes().replace(b"XnnpackBackend", b"UnknownBackend")
    assert pte.inspect(renamed).missing_backends == ("UnknownBackend",)
    with pytest.raises(pte.RunError, match="the backend UnknownBackend"):
        pte.load(renamed)


def test_every_truncation_is_refused(file):
    whole = file.read_bytes()
    for size in (*range(8, len(whole), 211), len(whole) - 1):
        with pytest.raises(pte.ProgramError, match="cut short"):
            pte.describe(whole[:size])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04" + bytes(100), "a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"some text\n" * 99, "not an ExecuTorch program"),
        (b"\xff\xff\xff\x7fET12" + b"\xff" * 200, "damaged"),
        (None, "No such file"),
    ],
)
def test_a_foreign_file_gets_one_line(tmp_path, content, message):
    if content is not None:
        (tmp_path / "x.pte").write_bytes(content)
    result = CliRunner().invoke(main, ["inspect", str(tmp_path / "x.pte")])
    assert result.exit_code == 2
    (line,) = result.output.splitlines()
    assert message in line


def test_inputs_that_the_program_was_not_exported_for_are_refused(file, kernels):
    kernels.load("erfinv")
    forward = pte.load(file)
    x = torch.rand(8, 3) / 10
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(forward(x, image)[1], image.cos())
    for inputs, message in [
        ((x,), "takes 2 inputs, got 1"),
        ((x.numpy(), image), "is a ndarray"),
        ((x.double(), image), "has dtype float64"),
        ((x[:2], image), r"has shape \[2, 3\].*\[3\.\.8, 3\]"),
        ((x.reshape(6, 4), image), r"has shape \[6, 4\]"),
        ((x[::2], image), "not dense"),
        ((x.T.contiguous().T, image), r"is dim order \[1, 0\]"),
        ((x, image.contiguous()), "Input 1 is contiguous, but .* channels_last"),
    ]:
        with pytest.raises(pte.InputError, match=message):
            forward(*inputs)
    with pytest.raises(pte.ProgramError, match="no method 'backward'"):
        pte.load(file, "backward")


def test_our_view_of_the_registry_matches_executorchs(kernels):
    from executorch.runtime import Runtime

    kernels.load("erfinv")
    names = Runtime.get().operator_registry.operator_names
    ours = {kernel.name: kernel for kernel in executorch.registered_kernels()}
    assert set(ours) == names
    assert ours["aten::erfinv.out"].locate()[0].name == "liberfinv.so"


def test_a_program_that_ends_in_zeros_is_damaged(tmp_path):
    from executorch.exir import to_edge

    exported = torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
    data = to_edge(exported).to_executorch().buffer
    for kept in (len(data) // 4, len(data) // 2, len(data) - 40):
        with pytest.raises(pte.ProgramError, match="damaged"):
            pte.describe(data[:kept].ljust(len(data), b"\0"))


def test_a_library_for_another_architecture_is_named_as_that(file, kernels, tmp_path):
    data = bytearray(kernels.path("erfinv").read_bytes())
    data[18] = 243
    (tmp_path / "other.so").write_bytes(data)
    command = ["inspect", str(file), "--library", str(tmp_path / "other.so")]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 2
    assert "built for another architecture (RISC-V)" in result.stderr


def test_the_wheels_own_library_is_named_for_a_missing_kernel():
    missing = (
        "quantized_decomposed::embedding_byte.out",
        "llama::sdpa_with_kv_cache.out",
    )
    found = pte.Inspection({}, (*missing, "aten::erfinv.out"), ()).in_wheel
    assert {name: file.stem for name, (file, _) in found.items()} == {
        missing[0]: "libexecutorch_kernels_quantized",
        missing[1]: "libcustom_ops_aot_lib",
    }
