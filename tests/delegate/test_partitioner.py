"""Why nodes stay on the CPU. None of this needs Vulkan."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn
from torch.export import Dim

from opsmith.delegate import Layout, Registry, shaders
from opsmith.delegate.partitioner import explain

ROWS = [{0: Dim("rows", max=9)}]


@pytest.fixture(autouse=True)
def no_shader_compiler(monkeypatch):
    monkeypatch.setattr(shaders, "_glslc", lambda: pytest.fail("glslc was asked for"))


def reasons(report):
    return " | ".join(placement.reason for placement in report.left_on_cpu)


#: A function, its input, the dynamic sizes of that, and why it is refused.
REFUSED = [
    (torch.sin, randn(3), None, "no entry"),
    (torch.relu, randn(3).double(), None, "does not claim torch.float64"),
    (torch.exp, torch.ones(3).int(), None, "self is torch.int32, and the result"),
    (torch.relu, randn(2, 2, 2, 2, 2), None, "more than 4 dimensions"),
    (torch.relu, randn(0, 2), None, "empty"),
    (torch.relu, randn(3, 2), [{0: Dim("any")}], "no max"),
    (torch.relu, randn(3, 2), [{0: Dim("many", max=2**25)}], "too large"),
    (
        torch.relu,
        randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        None,
        "contiguous",
    ),
    (lambda x: x.pow(3), randn(3), None, "the exponent is 3"),
    (lambda x: x.sum(0), randn(3, 2), None, "does not keep"),
    (lambda x: x.amax((0, 1), keepdim=True), randn(3, 2), None, "exactly one"),
    (lambda x: x.softmax(0), randn(16001), None, "loop over 16001"),
    (
        lambda x: torch.add(x, x, alpha=x.shape[0]),
        randn(3, 2),
        ROWS,
        "only at run time",
    ),
    (
        lambda x: F.linear(x, x),
        randn(3, 2),
        None,
        "aten::linear: it prepacks weight",
    ),
]


@pytest.mark.slow
def test_each_reason_for_the_cpu(export):
    functions, inputs, dynamic, expected = zip(*REFUSED, strict=True)

    def side_by_side(*inputs):
        return [function(x) for function, x in zip(functions, inputs, strict=True)]

    sizes = [each and each[0] for each in dynamic]
    report = explain(export(side_by_side, *inputs, dynamic=sizes))
    assert report.partitions == 0
    # The placements are in the order of the calls, and a call may have several.
    given = (placement.reason for placement in report.left_on_cpu)
    for reason in expected:
        assert any(reason in each for each in given), (reason, reasons(report))
        assert reason in str(report)


def test_only_entries_that_resize_take_dynamic_shapes(export, changed):
    registry = changed(lambda name, _: {"resizes": name != "aten::tanh"})

    def function(x):
        return x.relu().tanh().exp()

    assert explain(export(function, randn(3, 2)), registry).partitions == 1
    report = explain(export(function, randn(3, 2), dynamic=ROWS), registry)
    assert [placement.partition for placement in report.placements] == [1, None, 2]
    assert "cannot resize" in reasons(report)


def test_an_entry_with_only_textures_refuses_a_tall_tensor(export, changed):
    registry = changed(lambda name, _: {"layouts": (Layout.TEXTURE,)})
    assert explain(export(torch.relu, randn(4096, 1)), registry).partitions == 1
    report = explain(export(torch.relu, randn(4097, 1)), registry)
    assert "too large for TEXTURE" in reasons(report)


def test_an_empty_registry_takes_nothing(export):
    report = explain(export(F.linear, randn(3, 2), constants=[randn(4, 2)]), Registry())
    assert report.left_on_cpu == report.placements != ()


def test_control_flow_stays_on_the_cpu(export):
    def function(x):
        return torch.cond(x.sum() > 0, F.silu, torch.relu, [x])[0].tanh()

    report = explain(export(function, randn(3, 2)))
    assert [p.operator for p in report.placements if p.partition] == ["aten::tanh"]
