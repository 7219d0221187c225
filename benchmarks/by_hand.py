"""Lower a saved model as ExecuTorch's guide does, run it once, and compare it with PyTorch.

It imports no Opsmith, so it is the peer of `opsmith inspect`: `python by_hand.py MODEL.pt2 [none]`.
"""

import sys

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves

TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}


def lowered(exported, delegate="xnnpack"):
    partitioner = [XnnpackPartitioner()] * (delegate == "xnnpack")
    edge = to_edge_transform_and_lower(exported, partitioner=partitioner)
    return edge.to_executorch().buffer


def run(file, delegate="xnnpack"):
    exported = torch.export.load(file)
    args, kwargs = exported.example_inputs
    program = Runtime.get().load_program(lowered(exported, delegate))
    given = [
        x.clone() if torch.is_tensor(x) else x for x in tree_leaves((args, kwargs))
    ]
    actual = program.load_method("forward").execute(given)
    expected = tree_leaves(exported.module()(*args, **kwargs))
    for got, wanted in zip(actual[-len(expected) :], expected, strict=True):
        dtype = getattr(wanted, "dtype", torch.int64)
        is_inexact = dtype.is_floating_point or dtype.is_complex
        slack = TOLERANCES.get(dtype, 1e-3) * is_inexact
        torch.testing.assert_close(got, wanted, rtol=slack, atol=slack, equal_nan=True)


if __name__ == "__main__":
    run(*sys.argv[1:])
