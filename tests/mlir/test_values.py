"""Compiled models give what eager PyTorch gives."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import opsmith
from opsmith import mlir
from opsmith.aqlm import AQLMLinear, dequantize
from opsmith.build import build_project

ops = torch.ops.mlir_test
ROUTES = ["decomposition", "rewrite", "call"]
ROWS = {"x": {0: Dim("rows")}}


def layouts(rows, columns, dtype=torch.float32):
    """Tensors of one shape: dense, transposed, strided, offset, broadcast, negated."""
    wide = torch.randn(2 * rows + 1, 2 * columns, dtype=dtype)
    return [
        torch.randn(rows, columns, dtype=dtype, requires_grad=True),
        torch.randn(columns, rows, dtype=dtype).T,
        wide[1::2, ::2],
        torch.randn(rows + 1, columns, dtype=dtype)[1:],
        torch.randn(columns, dtype=dtype).expand(rows, columns),
        torch._neg_view(torch.randn(rows, columns, dtype=dtype)),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("route", ROUTES)
def test_each_route_with_several_results(
    compile_function, routes, route, dynamic, dtype
):
    def function(x):
        even, odd = ops.halves(x * 3)
        return {"even": even.relu(), "rest": (odd, ops.halves(x)[0])}

    example = (torch.randn(5, 4, dtype=dtype).T,)
    shapes = {"x": {0: Dim.DYNAMIC}} if dynamic else None
    compiled = compile_function(function, example, routes[route], dynamic_shapes=shapes)
    for rows in (2, 3, 4, 37) if dynamic else (4,):
        for x in layouts(rows, 5, dtype):
            assert_close(compiled(x), function(x.detach()), rtol=0, atol=0)


@pytest.mark.parametrize("route", ["rewrite", "call"])
def test_sizes_of_zero_and_one(compile_function, routes, route):
    example = (torch.randn(4, 3),)
    compiled = compile_function(ops.halves, example, routes[route], dynamic_shapes=ROWS)
    for x in (*layouts(0, 3), *layouts(1, 3)):
        assert_close(compiled(x), ops.halves(x.detach()))


def test_a_model_that_acts_otherwise_on_one_row_gives_its_own_results(wheel):
    class Model(torch.nn.Linear):
        def forward(self, x):
            y = x[..., :2] * self.bias
            return (y - y.mean(0) if y.shape[0] > 1 else y).squeeze()

    model, sizes = Model(3, 2), dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    compiled = mlir.compile(model, (torch.randn(4, 5, 3),), dynamic_shapes=(sizes,))
    for x in map(torch.randn, [(1, 5, 3), (4, 1, 3), (2, 2, 3)]):
        assert_close(compiled(x), model(x))

    x = torch.randn(1, 9, 3)
    expected = model(x)
    model.reset_parameters()
    assert_close(compiled(x), expected)
    with pytest.raises(mlir.CallError, match="the model has changed"):
        compiled(torch.randn(1, 1, 3))


def test_an_empty_example_can_be_reshaped(compile_function):
    x = torch.randn(0, 5, 3)
    assert compile_function(lambda x: x.flatten(1) * 2, (x,))(x).shape == (0, 15)


def test_empty_views_pass_the_bounds_checks(compile_function):
    def function(x):
        return torch.cat([x[:, 1:], x[:, ::2]], dim=1) @ torch.ones(4, 2), x.sum(0)

    compiled = compile_function(function, (torch.randn(4, 3),), dynamic_shapes=ROWS)
    for x in (torch.randn(0, 3), torch.randn(1, 3)):
        assert_close(compiled(x), function(x))


@pytest.mark.parametrize("via", ["linalg", "tosa", "stablehlo"])
def test_a_decomposition_runs_through_each_dialect(compile_function, routes, via):
    x, y = torch.randn(2, 3, 4)
    compiled = compile_function(ops.axpy, (x, y), routes["decomposition"], via=via)
    assert f"{via}." in compiled.stages[via]
    assert_close(compiled(x, y), 2 * x + y)


def test_a_rewrite_gets_defaults_keywords_and_lists(compile_function, routes):
    def function(x, y):
        return ops.total([ops.axpy(x, y), ops.axpy(y, x, alpha=-0.5)])

    x, y = torch.randn(2, 6)
    compiled = compile_function(function, (x, x), routes["rewrite"])
    assert_close(compiled(x, y), 3 * x + 0.5 * y)
    assert list(compiled.stages) == [
        *("imported", "rewritten", "torch", "linalg", "buffers", "llvm")
    ]
    assert compiled.stages["imported"].count("torch.operator") == 3
    assert "torch.operator" not in compiled.stages["rewritten"]


def test_a_call_gets_each_kind_of_argument(compile_function, routes):
    label = 'a "quoted" \\00 étiquette\n'

    def function(x, y):
        first = ops.mix(x, None, [], 2, "")
        return first, ops.mix(first, y, [3, x.shape[0]], -1.5, label, negate=True)

    example = (torch.randn(4, 3), torch.randn(()))
    shapes = {**ROWS, "y": None}
    compiled = compile_function(
        function, example, routes["call"], dynamic_shapes=shapes
    )
    x, y = torch.randn(7, 3), torch.randn(())
    assert_close(compiled(x, y), function(x, y))


@pytest.mark.parametrize("dynamic", [None, ROWS], ids=["static", "dynamic"])
def test_a_call_gets_dense_copies_of_views(compile_function, routes, dynamic):
    def function(x):
        views = (x[:, ::2], x[:, 1:], x[:, 3], x.T, x[1], x.flatten(), x[0, 2])
        return [ops.mix(view, None, [], 1.0, "") for view in views]

    x = torch.randn(4, 6)
    compiled = compile_function(function, (x,), routes["call"], dynamic_shapes=dynamic)
    assert_close(compiled(x), function(x))


def test_a_size_can_come_from_an_integer_argument(compile_function, routes):
    def function(x):
        return ops.fill(x.sum(), x.shape[0] // 2 + 1)

    shapes = {"x": {0: 2 * Dim("half") + 1}}
    compiled = compile_function(
        function, (torch.randn(7),), routes["call"], dynamic_shapes=shapes
    )
    for x in map(torch.randn, (7, 9, 13, 41)):
        assert_close(compiled(x), function(x))


def test_inputs_are_not_written_and_results_own_their_memory(compile_function):
    def function(x):
        changed = torch.slice_scatter(x, torch.zeros(2), 0, 1, 3)
        return changed, changed, x[::2], torch.ones(2)

    x = torch.randn(6)
    before = x.clone()
    compiled = compile_function(function, (x,))
    for result in compiled(x):
        result.fill_(7)
    assert_close(x, before)
    assert_close(compiled(x), function(x))


def test_other_dtypes(compile_function):
    def function(x, y):
        return x > 100, x.short() - 200, y.half(), y.argmax(), y.sum()

    x, y = torch.tensor([0, 99, 255], dtype=torch.uint8), torch.randn(3)
    assert_close(compile_function(function, (x, y))(x, y), function(x, y))


def test_ordinary_layers(wheel):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolve = torch.nn.Conv1d(4, 8, 3, padding=1)
            self.block = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
            self.register_buffer("shift", torch.randn(8), persistent=False)

        def forward(self, x):
            x = self.block(self.convolve(x).transpose(1, 2) + self.shift)
            return torch.cat([x.cumsum(1), x.tanh(), x.atan()], dim=2)

    model, x = Network().eval(), torch.randn(2, 4, 5)
    keys = list(model.state_dict())
    assert_close(mlir.compile(model, (x,))(x), model(x), rtol=1e-4, atol=1e-5)
    assert list(model.state_dict()) == keys


def test_threads_share_a_compiled_model(compile_function, routes):
    inputs = list(torch.randn(16, 200, 300))
    compiled = compile_function(ops.halves, (inputs[0],), routes["call"])
    with ThreadPoolExecutor(4) as pool:
        assert_close(
            list(pool.map(compiled, inputs * 4)), [*map(ops.halves, inputs)] * 4
        )


@pytest.mark.parametrize(("bits", "bias"), [(8, True), (5, False)])
def test_the_aqlm_shim(wheel, bits, bias):
    codes = torch.randint(2**bits, (33, 9, 3), dtype=torch.int32)
    tensors = (codes, torch.randn(3, 2**bits, 1, 8), torch.rand(33, 1, 1, 1))
    shift = torch.randn(33) if bias else None
    shim = build_project(opsmith.cpp_dir("mlir"), targets=["aqlm_mlir"]).path(
        "aqlm_mlir"
    )
    layer = AQLMLinear.from_codes(*tensors, shift)
    lowerings = mlir.Lowerings()
    lowerings.call(
        "opsmith::aqlm_linear", shim, "aqlm_linear", dtypes={"codes": torch.uint8}
    )
    shapes = {"x": {1: Dim("tokens")}}
    example = (torch.randn(2, 4, 72),)
    compiled = mlir.compile(layer, example, lowerings, dynamic_shapes=shapes)

    calls = ctypes.CDLL(str(shim)).aqlm_linear_calls
    before = calls()
    for tokens in (0, 1, 19):
        x = torch.randn(2, tokens, 72)
        expected = torch.nn.functional.linear(x, dequantize(*tensors), shift)
        assert_close(compiled(x), expected, rtol=1e-4, atol=1e-4)
    assert calls() == before + 3
