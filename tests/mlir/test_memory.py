"""Repeated calls keep no memory, whether they succeed or fail."""

import psutil
import pytest
import torch

from opsmith import mlir

ops = torch.ops.mlir_test
CALLS = 150


def growth_in_inputs(call, x):
    """Measure what the calls add to the resident memory, in sizes of the input."""
    resident = []
    for _ in range(2):  # The first round lets the allocator settle.
        for _ in range(CALLS):
            call(x)
        resident.append(psutil.Process().memory_info().rss)
    return (resident[1] - resident[0]) / x.nbytes


@pytest.mark.parametrize("route", ["decomposition", "rewrite", "call"])
def test_repeated_calls_do_not_leak(compile_function, routes, route):
    x = torch.randn(256, 512)
    compiled = compile_function(lambda x: ops.halves(x + 1), (x,), routes[route])
    assert growth_in_inputs(compiled, x) < CALLS / 10


def test_failing_calls_do_not_leak(compile_function, routes):
    x = torch.full((256, 512), 200.0)
    compiled = compile_function(
        lambda x: ops.mix(x + 1, None, [], 1.0, ""), (x,), routes["call"]
    )

    def fail(x):
        with pytest.raises(mlir.CallError):
            compiled(x)

    assert growth_in_inputs(fail, x) < CALLS / 10
