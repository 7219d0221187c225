"""A result gets slack for the sums that it has, and none for a long dimension alone."""

import numpy
import pytest
import torch
import torch.nn.functional as F

from opsmith._upstream.sums import SumObserver
from opsmith.check.judging.comparing import Tolerance
from opsmith.check.judging.verdict import fault_in
from opsmith.check.variations.call import Call

N = 1 << 20


def running(x):
    """Add from left to right in float32. PyTorch's own cumsum uses float64."""
    return torch.from_numpy(numpy.cumsum(x.numpy()))


def total(x):
    return running(x)[-1]


#: A reference, and a right kernel that adds as carelessly as it may.
OPERATORS = {
    "scaled add": (lambda x: x + 0.5 * x.flip(0),) * 2,
    "by the largest": (lambda x: x / x.abs().max(),) * 2,
    "sum": (torch.sum, total),
    "cumsum": (lambda x: x.cumsum(0), running),
    "softmax": (lambda x: x.softmax(0), lambda x: x.exp() / total(x.exp())),
    "hidden sum": (lambda x: torch.tensor(x.numpy().sum()), total),
}


def fault(name, x, factor):
    reference, kernel = OPERATORS[name]

    def outputs(call):
        return {"out": reference(call.tensors["x"])}

    call = Call("x", {"x": x}, frozenset(), frozenset())
    return fault_in(
        {"out": factor * kernel(x)}, outputs(call), call, outputs, Tolerance(1e-6)
    )


@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
@pytest.mark.parametrize("name", OPERATORS)
def test_half_a_percent_is_wrong_among_a_million_and_rounding_is_not(name, draw):
    x = draw(N, generator=torch.Generator().manual_seed(0))
    assert fault(name, x, 1) is None
    assert fault(name, x, 1.005)


@pytest.mark.parametrize("name", ["sum", "cumsum", "hidden sum"])
def test_equal_terms_may_lose_as_much_as_they_really_do(name):
    x = torch.full((N,), 0.1)
    assert total(x) > 1.005 * x.double().sum()
    assert fault(name, x, 1) is None


def test_the_observer_still_finds_the_terms_of_pytorchs_operators():
    x, seen = torch.rand(3, 40), []
    with SumObserver(lambda rows: seen.append(rows.sum(1))):
        x.mean(1), x.T.sum(0), F.linear(x, torch.ones(1, 40)), x.norm(1, dim=1)
    torch.testing.assert_close(seen, [x.double().sum(1)] * 4)
