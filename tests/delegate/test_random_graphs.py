"""Seeded graphs that mix supported and unsupported operators must match eager."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

pytestmark = pytest.mark.slow

# Each keeps its result's last size at 1 or at the width, and its values moderate.
SUPPORTED = [
    lambda x, y, w, dim: x + y,
    lambda x, y, w, dim: torch.sub(x, y, alpha=0.5),
    lambda x, y, w, dim: x * y.tanh(),
    lambda x, y, w, dim: x / (y.abs() + 1.0),
    lambda x, y, w, dim: torch.maximum(x, y),
    lambda x, y, w, dim: torch.minimum(x, w.amax(0, keepdim=True)),
    lambda x, y, w, dim: F.gelu(x),
    lambda x, y, w, dim: F.silu(x) - 2,
    lambda x, y, w, dim: x.softmax(dim),
    lambda x, y, w, dim: x.sum(dim, keepdim=True),
    lambda x, y, w, dim: x - x.mean(dim, keepdim=True),
    lambda x, y, w, dim: x.amin(dim, keepdim=True),
    lambda x, y, w, dim: F.linear(x + w[0], w),
    lambda x, y, w, dim: F.linear(x * w.mean(0, keepdim=True), w, w[1]),
]
UNSUPPORTED = [
    lambda x, y, w, dim: x.sin(),
    lambda x, y, w, dim: x.cumsum(dim),
    lambda x, y, w, dim: x.flip(dim) + y,
    lambda x, y, w, dim: x.mean(dim).unsqueeze(dim),
    lambda x, y, w, dim: x.sum((-1, -2), keepdim=True).tanh(),
    lambda x, y, w, dim: x.double().tanh().float(),
    lambda x, y, w, dim: F.linear(x + w[0], w.sin()),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "8"))))
def test_a_random_graph(lower, changed, seed):
    """Set SEEDS to try more."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    shape = [chance.randint(2, 9) for _ in range(chance.randint(2, 4))]
    operators = chance.choices(SUPPORTED, k=7) + chance.choices(UNSUPPORTED, k=2)
    chance.shuffle(operators)
    # Each step reads one of the last two results, and any earlier one.
    steps = [
        (
            op,
            -chance.randint(1, 2),
            chance.randrange(2 + i),
            chance.randrange(len(shape)),
        )
        for i, op in enumerate(operators)
    ]

    def graph(a, b, weight):
        values = [a, b]
        for operator, x, y, dim in steps:
            values.append(operator(values[x], values[y], weight, dim))
        return values[2:][seed % 2 :: 2]

    def narrowed(name, features):
        count = chance.randint(1, len(features.layouts))
        return {
            "layouts": chance.sample(features.layouts, count),
            "resizes": chance.random() < 0.85,
        }

    def inputs(first):
        return torch.randn(first, *shape[1:]), torch.randn(1, *shape[1:])

    is_dynamic = seed % 3 > 0
    lowered = lower(
        graph,
        *inputs(shape[0]),
        constants=[torch.randn(shape[-1], shape[-1]) / 3],
        dynamic=({0: Dim("first", max=11)}, None) if is_dynamic else None,
        registry=changed(narrowed),
    )
    assert lowered.report.partitions > 0
    for first in (11, 1, shape[0]) if is_dynamic else (shape[0],):
        lowered.assert_matches_eager(*inputs(first), tolerance=2e-4)
