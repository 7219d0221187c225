"""These need only pytest and the built project. `opsmith check` goes further."""

import copy

import my_ops
import pytest
import torch
from my_ops._generated.catalog import operators
from my_ops._generated.tracing import arguments_of
from my_ops.export import lower
from my_ops.model import example
from torch.utils._pytree import tree_leaves

torch.manual_seed(0)
CALLS = [
    pytest.param(operator, arguments_of(operator.call, sample), id=str(operator.call))
    for operator in operators()
    for sample in operator.samples()
]


@pytest.mark.parametrize(("operator", "arguments"), CALLS)
def test_the_kernel_matches_the_reference(operator, arguments):
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    positional, named = split(operator, ours)
    torch.testing.assert_close(
        operator.call(*positional, **named), operator.reference(*theirs)
    )
    torch.testing.assert_close(tensors(ours), tensors(theirs))


@pytest.mark.parametrize(("operator", "arguments"), CALLS)
def test_the_registrations_agree_with_the_kernel(operator, arguments):
    if not operator.has_fake_kernel:
        pytest.skip("it is never traced")
    torch.library.opcheck(operator.call, *split(operator, arguments))


def test_executorch_matches_pytorch():
    from executorch.runtime import Runtime

    if operators() and not any(each.has_executorch_kernel for each in operators()):
        pytest.skip("ExecuTorch can express none of the operators")
    my_ops.load_executorch_kernels()
    model, inputs, dynamic_shapes = example()
    exported = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    # Keep the program in a variable: it owns the bytes that the method reads.
    program = Runtime.get().load_program(lower(exported).buffer)
    method = program.load_method("forward")
    actual, expected = method.execute(inputs), tensors(model(*inputs))
    if "quantize" not in str(exported.graph):
        torch.testing.assert_close(actual, expected)
        return
    # A delegate rounds a quantized model otherwise, so the noise is what counts.
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.double() - wanted.double()).norm() <= wanted.double().norm() / 4


def tensors(values):
    return [leaf for leaf in tree_leaves(values) if torch.is_tensor(leaf)]


def split(operator, arguments):
    """Divide arguments into positional and keyword-only ones."""
    pairs = list(zip(operator.call._schema.arguments, arguments, strict=True))
    positional = tuple(value for declared, value in pairs if not declared.kwarg_only)
    return positional, {d.name: value for d, value in pairs if d.kwarg_only}
