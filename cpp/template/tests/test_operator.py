"""These need only pytest and the built project. `opsmith check` goes further."""

import copy

import my_ops
import pytest
import torch
from my_ops.export import lower
from my_ops.model import example
from my_ops.reference import reference
from my_ops.samples import samples

torch.manual_seed(0)


@pytest.mark.parametrize("sample", samples())
def test_the_kernel_matches_the_reference(sample):
    ours, theirs = copy.deepcopy(sample), copy.deepcopy(sample)
    torch.testing.assert_close(my_ops.scaled_add(**ours), reference(*theirs.values()))
    for name in filter(lambda name: torch.is_tensor(sample[name]), sample):
        torch.testing.assert_close(ours[name], theirs[name])


@pytest.mark.parametrize("sample", samples())
def test_the_registrations_agree_with_the_kernel(sample):
    torch.library.opcheck(my_ops.scaled_add, *split(sample))


def test_executorch_matches_pytorch():
    from executorch.runtime import Runtime

    my_ops.load_executorch_kernels()
    model, inputs, dynamic_shapes = example()
    exported = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    # Keep the program in a variable: it owns the bytes that the method reads.
    program = Runtime.get().load_program(lower(exported).buffer)
    method = program.load_method("forward")
    expected = model(*inputs)
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    torch.testing.assert_close(method.execute(inputs), expected)


def split(sample):
    """Divide a sample into positional and keyword-only arguments."""
    named = {a.name for a in my_ops.scaled_add._schema.arguments if a.kwarg_only}
    positional = tuple(value for name, value in sample.items() if name not in named)
    return positional, {name: sample[name] for name in named}
