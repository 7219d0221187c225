"""Loading extensions, reading their schemas, and trimming IR."""

import pytest
import torch

import opsmith
from opsmith import mlir
from opsmith.build import LoadError, build_project


def test_a_library_and_a_module(wheel, monkeypatch):
    project = opsmith.cpp_dir("mlir")
    library = build_project(project, targets=["mlir_example"]).path("mlir_example")
    mlir.load_extension(library)
    mlir.load_extension(str(library))
    assert list(map(str, mlir.schemas("mlir_example"))) == [
        "mlir_example::count_positive(Tensor x) -> Tensor",
        "mlir_example::softsign(Tensor x) -> Tensor",
    ]

    class Count(torch.nn.Module):
        def forward(self, x):
            return torch.ops.mlir_example.count_positive(x)

    x = torch.randn(4, 3)
    with pytest.raises(mlir.CompileError, match="count_positive has no fake kernel"):
        mlir.compile(Count(), (x,))

    monkeypatch.syspath_prepend(project / "example")
    mlir.load_extension("example_fakes")
    with pytest.raises(mlir.CompileError, match=r"-> !torch.vtensor<\[4\],si32>"):
        mlir.compile(Count(), (x,))
    for operator in (
        torch.ops.mlir_example.softsign,
        torch.ops.mlir_example.count_positive,
    ):
        torch.library.opcheck(operator, (x.T,))


@pytest.mark.parametrize("source", ["no_such_module", "libabsent.so", "no/such", ""])
def test_a_missing_extension(source):
    with pytest.raises(LoadError, match=source or "''"):
        mlir.load_extension(source)


def test_an_overload_is_lowered_on_its_own(compile_function):
    torch.library.define("mlir_test::shift", "(Tensor x) -> Tensor")
    torch.library.define("mlir_test::shift.by", "(Tensor x, int by) -> Tensor")
    for name in ("mlir_test::shift", "mlir_test::shift.by"):
        torch.library.register_fake(name, lambda x, *_: torch.empty_like(x))
    shift, x = torch.ops.mlir_test.shift, torch.randn(3)

    def function(x):
        return shift(shift(x), 5)

    lowerings = mlir.Lowerings()
    lowerings.decomposition(shift)(lambda x: x + 1)
    with pytest.raises(
        mlir.CompileError, match=r"^mlir_test::shift.by has no lowering"
    ):
        compile_function(function, (x,), lowerings)
    lowerings.rewrite("mlir_test::shift.by")(lambda x, by, *, out: x)
    torch.testing.assert_close(compile_function(function, (x,), lowerings)(x), x + 1)


def test_an_excerpt_marks_its_gaps():
    ir = "module {\n  a\n    b\n  c\n  a\n}"
    assert mlir.excerpt(ir, "a$") == "a\n...\na"
    assert mlir.excerpt(ir, "^  [ac]", after=1) == "  a\n    b\n  c\n  a\n}"
    with pytest.raises(ValueError, match="No line of the IR matches 'z'"):
        mlir.excerpt(ir, "z")
