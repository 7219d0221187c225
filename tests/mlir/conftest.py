"""Operators in the namespace mlir_test, whose Python kernels are the reference."""

from pathlib import Path

import pytest
import torch
from torch import Tensor
from torch.library import custom_op

from opsmith import mlir
from opsmith.build import build_project


@custom_op("mlir_test::axpy", mutates_args=())
def axpy(x: Tensor, y: Tensor, *, alpha: float = 2.0) -> Tensor:
    return (alpha * x + y).contiguous()


@custom_op("mlir_test::halves", mutates_args=())
def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.flatten()[0::2].clone(), x.flatten()[1::2].clone()


@custom_op("mlir_test::mix", mutates_args=())
def mix(
    x: Tensor,
    shift: Tensor | None,
    terms: list[int],
    scale: float,
    label: str,
    negate: bool = False,
) -> Tensor:
    constant = sum(terms) + len(label.encode()) + (0 if shift is None else shift)
    return ((-scale if negate else scale) * x + constant).contiguous()


@custom_op("mlir_test::fill", mutates_args=())
def fill(value: Tensor, count: int) -> Tensor:
    return value.expand(count, count + 1).clone()


@custom_op("mlir_test::total", mutates_args=())
def total(terms: list[Tensor]) -> Tensor:
    return sum(terms).contiguous()


@custom_op("mlir_test::positives", mutates_args=())
def positives(x: Tensor) -> Tensor:
    return x[x > 0]


@custom_op("mlir_test::no_fake", mutates_args=())
def no_fake(x: Tensor) -> Tensor:
    return x.clone()


@custom_op("mlir_test::bump", mutates_args=["counter"])
def bump(x: Tensor, counter: Tensor) -> Tensor:
    counter += 1
    return x.clone()


axpy.register_fake(lambda x, y, *, alpha=2.0: x.new_empty(x.shape))
halves.register_fake(
    lambda x: (x.new_empty((x.numel() + 1) // 2), x.new_empty(x.numel() // 2))
)
mix.register_fake(lambda x, *rest: x.new_empty(x.shape))
fill.register_fake(lambda value, count: value.new_empty(count, count + 1))
total.register_fake(lambda terms: terms[0].new_empty(terms[0].shape))
positives.register_fake(
    lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size())
)
bump.register_fake(lambda x, counter: x.new_empty(x.shape))


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def wheel(require):
    require("package:torch-mlir")


@pytest.fixture(scope="session")
def compile_function(wheel):
    """Compile a function of one or two tensors, which are named x and y."""

    def compile_function(function, example, lowerings=None, **options):
        return mlir.compile(Model(function), example, lowerings, **options)

    return compile_function


@pytest.fixture(scope="session")
def functions():
    return build_project(Path(__file__).parent / "functions").path("functions")


@pytest.fixture(scope="session")
def routes(wheel, functions):
    """The same operators, lowered in each of the three ways."""
    from torch_mlir import ir
    from torch_mlir.dialects import arith, linalg, tensor

    decomposition, rewrite, call = (mlir.Lowerings() for _ in range(3))

    decomposition.decomposition("mlir_test::axpy")(
        lambda x, y, *, alpha=2.0: alpha * x + y
    )
    decomposition.decomposition("mlir_test::halves")(
        lambda x: (x.flatten()[0::2], x.flatten()[1::2])
    )

    def elementwise(inputs, out):
        maps = [ir.AffineMap.get_identity(out.type.rank)] * (len(inputs) + 1)
        loops = [linalg.IteratorType.parallel] * out.type.rank
        return linalg.generic(inputs, [out], maps, loops)

    @rewrite.rewrite("mlir_test::axpy")
    def _(x, y, alpha, *, out):
        return elementwise([x, y], out)(
            lambda a, b, _: arith.addf(arith.mulf(arith.constant(a.type, alpha), a), b)
        )

    @rewrite.rewrite("mlir_test::total")
    def _(terms, *, out):
        return elementwise(terms, out)(lambda a, b, _: arith.addf(a, b))

    @rewrite.rewrite("mlir_test::halves")
    def _(x, *, out):
        def index(value):
            return arith.constant(ir.IndexType.get(), value)

        def every_other(start, result):
            def element(_):
                flat = arith.addi(
                    arith.muli(linalg.IndexOp(0).result, index(2)), index(start)
                )
                columns = tensor.dim(x, index(1))
                row, column = arith.divui(flat, columns), arith.remui(flat, columns)
                return tensor.extract(x, [row, column])

            return elementwise([], result)(element)

        return [every_other(start, result) for start, result in enumerate(out)]

    call.call("mlir_test::halves", functions, "halves_f32")
    call.call("mlir_test::halves", functions, "halves_f64", dtype=torch.float64)
    call.call("mlir_test::mix", functions, "mix")
    call.call("mlir_test::fill", functions, "fill")
    return {"decomposition": decomposition, "rewrite": rewrite, "call": call}
