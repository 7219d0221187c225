"""What the passes make of a partition."""

import torch
import torch.nn.functional as F
from torch import randn
from torch.export import Dim

from opsmith.delegate import Layout


def steps(graph):
    return [(step.operator, step.result.layout) for step in graph.steps]


def test_transitions_come_only_where_entries_disagree(lower):
    x = randn(3, 5)
    lowered = lower(
        lambda x, w: F.linear(x, w).relu().softmax(-1).exp(), x, constants=[randn(6, 5)]
    )
    assert steps(lowered.graphs[0]) == [
        ("copy", Layout.TEXTURE),
        ("aten::linear", Layout.TEXTURE),
        ("aten::relu", Layout.TEXTURE),
        ("copy", Layout.BUFFER),
        ("aten::_softmax", Layout.BUFFER),
        ("aten::exp", Layout.BUFFER),
    ]
    assert (len(lowered.graphs[0].inputs), len(lowered.graphs[0].outputs)) == (1, 1)
    lowered.assert_matches_eager(x)


def test_a_transition_is_shared_by_its_readers(lower, changed):
    registry = changed(
        lambda name, _: (
            {"layouts": (Layout.TEXTURE_BY_COLUMN,)}
            if name in ("aten::exp", "aten::neg")
            else {}
        )
    )
    x = randn(3, 5)
    lowered = lower(lambda x: x.exp() + -x, x, registry=registry)
    assert [operator for operator, _ in steps(lowered.graphs[0])].count("copy") == 2
    lowered.assert_matches_eager(x)


def test_a_constant_is_stored_once_for_each_form_that_is_read(lower):
    def function(x, w):
        return F.linear(x * w, w), F.linear(x, w) + w - w * x

    x = randn(5, 5)
    lowered = lower(function, x, constants=[randn(5, 5)])
    (graph,) = lowered.graphs
    read = {v for step in graph.steps for v in step.inputs.values()}
    plain = [v.layout for v in read if v.constant is not None and v.shape == (5, 5)]
    assert sorted(plain, key=str) == [Layout.BUFFER, Layout.TEXTURE]
    assert all(
        s.inputs["self"].constant is None for s in graph.steps if s.operator == "copy"
    )
    lowered.assert_matches_eager(x)


def test_a_weight_serves_two_partitions_and_the_cpu(lower):
    x = randn(3, 5)
    lowered = lower(
        lambda x, w: (F.linear(F.linear(x, w).sin(), w), w.cos()),
        x,
        constants=[randn(5, 5)],
    )
    assert lowered.report.partitions == 2
    lowered.assert_matches_eager(x)


def test_a_linear_after_a_transpose_is_delegated(lower):
    x = randn(2, 5, 3)
    lowered = lower(
        lambda x, w: F.linear(x.transpose(1, 2), w), x, constants=[randn(4, 5)]
    )
    assert [p.operator for p in lowered.report.left_on_cpu] == ["aten::permute_copy"]
    lowered.assert_matches_eager(x)


def test_a_size_that_is_a_formula(lower):
    lowered = lower(
        lambda x: torch.cat([x.exp(), x]).softmax(0),
        randn(3, 2),
        dynamic=[{0: Dim("rows", max=9)}],
    )
    assert list(lowered.graphs[1].bounds.values()) == [18]
    for rows in (9, 2):
        lowered.assert_matches_eager(randn(rows, 2))


def test_a_buffer_that_changes_is_not_taken_for_a_constant(lower):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total.add_(x)
            return self.total * 2.0

    x = randn(3)
    lowered = lower(Total(), x)
    first, second = (lowered.run(x)[0] for _ in range(2))
    torch.testing.assert_close(second - first, 2 * x)
