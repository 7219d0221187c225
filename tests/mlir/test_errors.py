"""Each mistake is an error that names its operator or argument, and the way out."""

import re

import pytest
import torch
from helpers import run_python
from torch.export import Dim
from torch.testing import assert_close

from opsmith import OpsmithError, mlir
from opsmith.build import LoadError

ops = torch.ops.mlir_test
X = torch.ones(4, 3)


def refused(*phrases, error=mlir.CompileError):
    return pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, phrases)))


def test_no_lowering(compile_function):
    with refused(
        "mlir_test::axpy has no lowering",
        "mlir_test::halves has no lowering",
        "Lowerings.decomposition()",
        "failed to legalize operation 'torch.operator'",
    ):
        compile_function(lambda x: ops.halves(ops.axpy(x, x)), (X,))


def test_a_built_in_operator_with_no_lowering_beside_a_call(compile_function, routes):
    with refused("It still holds aten.fft_fft", "decomposition", "failed to legalize"):
        compile_function(
            lambda x: torch.fft.fft(ops.halves(x)[0]).real, (X,), routes["call"]
        )


def test_no_fake_kernel(compile_function):
    with refused("mlir_test::no_fake has no fake kernel", "register_fake"):
        compile_function(ops.no_fake, (X,))


@pytest.mark.parametrize("key", ["CPU", "CompositeExplicitAutograd"])
def test_no_fake_kernel_behind_a_schema(compile_function, key):
    name = f"bare_{key.lower()}"
    torch.library.define(f"mlir_test::{name}", "(Tensor x) -> Tensor")
    torch.library.impl(f"mlir_test::{name}", key, lambda x: torch.tensor(x.numpy()))
    with refused(f"mlir_test::{name} has no fake kernel"):
        compile_function(getattr(ops, name), (X,))


def test_a_fake_kernel_that_refuses(compile_function):
    with refused("The fake kernel of mlir_test::fill refused", "-3"):
        compile_function(lambda x: ops.fill(x, -3), (X,))


def test_a_mutating_operator(compile_function):
    message = ("mlir_test::bump writes to its argument 'counter'", "returns the new")
    with refused(*message):
        compile_function(lambda x: ops.bump(x, x.clone()), (X,))
    with refused(*message):
        mlir.Lowerings().rewrite(ops.bump)


@pytest.mark.parametrize(
    ("function", "example", "options", "phrase"),
    [
        (lambda x: x.add_(1) * 2, (X,), {}, "The model writes to 'x'"),
        (lambda x: (x + 1, 3), (X,), {}, "must return tensors"),
        (lambda x: x if x.sum() > 0 else -x, (X,), {}, "torch.export cannot trace"),
        (torch.neg, X, {}, "example must be a tuple"),
        (torch.add, (X, 2), {}, "example[1] must be a tensor, got int"),
        (torch.neg, (X.bfloat16(),), {}, "The dtype of x is torch.bfloat16"),
        (torch.erfinv, (X,), {}, "failed to legalize operation 'torch.aten.erfinv'"),
        (torch.Tensor.float, (X.byte(),), {"via": "tosa"}, "has a uint8 tensor"),
        (torch.neg, (X,), {"via": "llvm"}, "via must be one of linalg, tosa"),
        (torch.neg, (X,), {"lowerings": {}}, "lowerings must be a Lowerings"),
    ],
)
def test_an_unusable_model_or_argument(
    compile_function, function, example, options, phrase
):
    with refused(phrase):
        compile_function(function, example, **options)
    assert X.eq(1).all()


def test_a_rewrite_cannot_go_through_tosa(compile_function, routes):
    with refused("mlir_test::halves is lowered by a rewrite", "via='linalg'"):
        compile_function(ops.halves, (X,), routes["rewrite"], via="tosa")


@pytest.mark.parametrize(
    ("decomposition", "phrase"),
    [
        (lambda x, y: x.double(), "returns torch.float64 [4, 3], but its fake kernel"),
        (lambda x, y: x.sum(0), "returns torch.float32 [3], but its fake kernel"),
        (lambda x: x, "raised TypeError"),
        (lambda x, y: ops.axpy(x, y), "cannot be decomposed.\nRecursionError"),
    ],
)
def test_a_wrong_decomposition(compile_function, decomposition, phrase):
    lowerings = mlir.Lowerings()
    lowerings.decomposition(ops.axpy)(decomposition)
    with refused("mlir_test::axpy", phrase):
        compile_function(ops.axpy, (X, X), lowerings)


@pytest.fixture
def compile_rewrite(compile_function):
    def compile_rewrite(rewrite):
        lowerings = mlir.Lowerings()
        lowerings.rewrite(ops.axpy)(lambda x, y, alpha, *, out: rewrite(x, out))
        return compile_function(ops.axpy, (X, X), lowerings)

    return compile_rewrite


def test_a_wrong_rewrite(compile_rewrite):
    from torch_mlir.dialects import arith, tensor

    with refused("mlir_test::axpy returns NoneType", "calls for tensor<4x3xf32>"):
        compile_rewrite(lambda x, out: None)
    with refused("mlir_test::axpy returns tensor<2xf32>"):
        compile_rewrite(lambda x, out: tensor.empty([2], x.type.element_type))
    with refused("The rewrite of mlir_test::axpy raised ZeroDivisionError"):
        compile_rewrite(lambda x, out: 1 / 0)
    with refused("mlir_test::axpy built invalid IR", "'arith.addi' op"):
        compile_rewrite(lambda x, out: arith.addi(x, x))


def test_a_rewrite_that_calls_an_undefined_function(compile_rewrite):
    from torch_mlir import ir
    from torch_mlir.dialects import func, linalg

    def rewrite(x, out):
        module = out.owner.parent.parent
        scalar = x.type.element_type
        with ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]):
            func.FuncOp("nowhere", ([], [scalar]), visibility="private")
        return linalg.fill(func.call([scalar], "nowhere", []), outs=[out])

    with refused("calls nowhere, which no library defines", "Lowerings.call()"):
        compile_rewrite(rewrite)


def test_a_size_that_depends_on_data(compile_function):
    lowerings = mlir.Lowerings()
    lowerings.rewrite(ops.positives)(lambda x, *, out: out)
    with refused("result of mlir_test::positives", "use a decomposition"):
        compile_function(ops.positives, (X,), lowerings)


@pytest.mark.parametrize(
    ("function", "phrases"),
    [
        (
            "absent",
            ("mlir_test::halves", "libfunctions", "_mlir_ciface_absent", 'extern "C"'),
        ),
        ("unprefixed", ("It has unprefixed; put _mlir_ciface_ before",)),
        ("_mlir_ciface_mix", ("without _mlir_ciface_",)),
        ("a b", ("'a b' is not the name of a C function",)),
    ],
)
def test_a_missing_symbol(functions, function, phrases):
    with refused(*phrases):
        mlir.Lowerings().call(ops.halves, functions, function)


def test_a_call_that_cannot_be_declared(functions, tmp_path):
    with refused("mlir_test::total has the argument 'terms' of type List[Tensor]"):
        mlir.Lowerings().call(ops.total, functions, "mix")
    with refused("dtypes names 'out'", "are x, out0, out1"):
        mlir.Lowerings().call(ops.halves, functions, "mix", dtypes={"out": torch.int8})
    with refused("Cannot read the library", error=LoadError):
        mlir.Lowerings().call(ops.halves, tmp_path / "absent.so", "mix")


def test_a_call_with_tensors_that_it_cannot_read(compile_function, routes):
    with refused("mlir_test::mix", "takes shift as torch.float32, not torch.float64"):
        compile_function(
            lambda x: ops.mix(x, x.sum().double(), [], 1.0, ""), (X,), routes["call"]
        )
    with refused("mlir_test::halves has 17 dimensions in x"):
        compile_function(ops.halves, (torch.ones([1] * 17),), routes["call"])


@pytest.fixture(scope="module")
def checked(compile_function):
    rows = Dim("rows", min=3, max=8)
    shapes = {"x": {0: rows}, "y": {0: 2 * rows}}
    return compile_function(
        lambda x, y: x.sum() + y, (X, torch.ones(8)), dynamic_shapes=shapes
    )


@pytest.mark.parametrize(
    ("inputs", "phrases"),
    [
        ((X,), ("takes 2 inputs (x, y), got 1",)),
        ((X, [1.0]), ("y must be a tensor, got list",)),
        ((X.to("meta"), X), ("x must be on the CPU",)),
        ((X.to_sparse(), X), ("x must be a dense tensor",)),
        ((X.double(), X), ("x must have dtype torch.float32, got torch.float64",)),
        ((X, X), ("y must have 1 dimension", "[4, 3]")),
        ((X.T, X), ("x has shape [3, 4]", "dimension 1 must be 3", "dynamic_shapes")),
        ((torch.ones(2, 3), X), ("x has shape [2, 3]", "must be at least 3")),
        ((torch.ones(9, 3), X), ("x has shape [9, 3]", "must be at most 8")),
        ((X, torch.ones(6)), ("y has shape [6]", "be 8 to match dimension 0 of x")),
    ],
)
def test_a_wrong_input(checked, inputs, phrases):
    with refused(*phrases, error=mlir.CallError):
        checked(*inputs)


def test_a_size_off_its_step(compile_function):
    shapes = {"x": {0: 2 * Dim("half")}}
    compiled = compile_function(torch.neg, (X,), dynamic_shapes=shapes)
    with refused("dimension 0 must be 2*n for a whole number n", error=mlir.CallError):
        compiled(torch.ones(5, 3))


@pytest.mark.parametrize("where", ["model", "decomposition"])
def test_a_size_that_takes_another_branch(compile_function, where):
    def branch(x, y=None):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1

    lowerings = mlir.Lowerings()
    lowerings.decomposition(ops.axpy)(branch)
    function = branch if where == "model" else lambda x: ops.axpy(x, x)
    shapes = {"x": {0: Dim.AUTO}}
    compiled = compile_function(function, (X,), lowerings, dynamic_shapes=shapes)
    assert_close(compiled(torch.ones(6, 3)), torch.full((6, 3), 2.0))
    with refused(
        "traced for sizes where", "= 5 from dimension 0 of x", error=mlir.CallError
    ):
        compiled(torch.ones(5, 3))


def test_a_c_function_reports_an_error(compile_function, routes):
    compiled = compile_function(
        lambda x: ops.mix(x, None, [], 1.0, "%s"), (X,), routes["call"]
    )
    with refused("mlir_test::mix: x is too large for %s", error=mlir.CallError):
        compiled(1000 * X)
    assert_close(compiled(X), X + 2)


@pytest.mark.parametrize(
    ("function", "bad", "phrase"),
    [
        (torch.embedding, 4, "index must be smaller"),
        (lambda x, y: x[y], 10**12, "out-of-bounds"),
        (lambda x, y: x.index_put((y,), torch.zeros(3)), 10**8, "out-of-bounds"),
        (lambda x, y: x.long()[0] % y, 0, "division by zero"),
    ],
)
def test_bad_data_does_not_end_the_process(compile_function, function, bad, phrase):
    good = torch.tensor([3, 1, 2])
    compiled = compile_function(function, (X, good))
    with refused("The compiled model stopped", phrase, error=mlir.CallError):
        compiled(X, torch.tensor([3, bad, 2]))
    assert_close(compiled(X, good), function(X, good))


def test_a_loop(compile_function, routes):
    def function(x):
        def step(count, x):
            return count + 1, ops.axpy(x, x)

        return torch.while_loop(lambda count, x: count < 3, step, (torch.tensor(0), x))[
            1
        ]

    with refused("has control flow", "compile its body"):
        compile_function(function, (X,), routes["decomposition"])


def test_a_result_too_large_to_allocate(compile_function, routes):
    compiled = compile_function(
        lambda x: ops.fill(x.sum(), x.shape[0] * 2**20),
        (X,),
        routes["call"],
        dynamic_shapes={"x": {0: Dim("rows")}},
    )
    with refused("cannot allocate", error=mlir.CallError):
        compiled(torch.ones(256, 3))


def test_an_unknown_operator():
    with refused("no operator mlir_test::axpi", "mlir_test::axpy", error=OpsmithError):
        mlir.Lowerings().decomposition("mlir_test::axpi")
    with refused("namespace 'unloaded'", "load_extension", error=OpsmithError):
        mlir.Lowerings().decomposition("unloaded::scale")
    with refused("'scale' is not an operator", error=OpsmithError):
        mlir.Lowerings().decomposition("scale")


def test_without_the_wheel_only_compiling_fails():
    output = run_python(
        """
        import sys
        sys.modules["torch_mlir"] = None
        import torch
        from opsmith import OpsmithError, mlir

        mlir.Lowerings().decomposition("aten::relu")(torch.abs)
        try:
            mlir.compile(torch.nn.ReLU(), (torch.ones(1),))
        except OpsmithError as error:
            print(error)
        """
    )
    assert "extra 'mlir'" in output
    assert "pip install '.[mlir]'" in output
