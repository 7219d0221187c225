"""
Kernel or delegate?
===================

ExecuTorch has two ways to run your code. A *kernel* computes one operator on the CPU.
A *delegate* takes a whole piece of the graph, called a *partition*, and runs it as it
likes: on a GPU, on an NPU, or in a library such as XNNPACK.

.. list-table::
   :header-rows: 1
   :stub-columns: 1

   * -
     - Kernel
     - Delegate
   * - It is given
     - one call
     - a partition
   * - Its tensors are
     - ExecuTorch's, in CPU memory
     - its own, in any layout
   * - At export it
     - does nothing
     - compiles, and repacks weights
   * - You write
     - a function
     - a partitioner, a compiler and a runtime

So write a kernel, as in :doc:`../start/first_operator`, unless you gain something
*between* operators: data that stays on a device, or operators that fuse. One
unsupported operator in the wrong place takes that gain away.

On this page you partition a transformer block for Opsmith's Vulkan delegate, find out
why nodes stay behind, and register operators until none does. You need no Vulkan.
"""

# sphinx_gallery_order = 1

# %%
# A block to partition
# --------------------
# It has one attention head and a feed-forward layer, each behind an RMS norm.

import torch
from torch import nn


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        h = rms_norm(x)
        scores = self.q(h) @ self.k(h).T * x.shape[-1] ** -0.5
        x = x + scores.softmax(-1) @ self.v(h)
        return x + self.feed_forward(rms_norm(x))


block, example = Block(16), (torch.randn(5, 16),)
exported = torch.export.export(block, example)

# %%
# Ask the partitioner
# -------------------
# A *partitioner* marks the nodes that its delegate can run, and groups them. Ours knows
# nothing about any operator. It asks a *registry*, which holds an entry for each.
# ``explain`` lowers the program without compiling anything, and reports the decisions.

from opsmith.delegate import builtin_registry
from opsmith.delegate.partitioner import explain

builtin = builtin_registry()
report = explain(exported, builtin)
print(report)
report.draw()

assert report.partitions == 3
assert {p.operator for p in report.left_on_cpu} == {"aten::mm", "aten::permute_copy"}

# %%
# Grey nodes run on the CPU, and the numbers are partitions. Nearly every node is
# delegated, yet the block is in pieces. A partition runs as a single call, so it cannot
# stop halfway to wait for the CPU. Wherever a line joins two colours, a tensor is copied
# and one processor waits for the other. **Count partitions, not delegated nodes.**
#
# Read an entry
# -------------
# An entry is a :class:`~opsmith.delegate.Features`. This function makes the entries of
# ``sum``, ``mean``, ``amax`` and ``amin``:
#
# .. literalinclude:: /../python/opsmith/delegate/operators.py
#    :region: reduction
#
# The partitioner does the grouping, and leaves every judgement to the entry:
#
# .. literalinclude:: /../python/opsmith/delegate/partitioner.py
#    :region: partition
#
# So an operator with an entry can still be refused, for its arguments, its dtype, or
# for weights that are not constants:

import torch.nn.functional as F


class Awkward(nn.Module):
    def forward(self, x, doubles):
        return x.mean(-1), doubles.relu(), F.linear(x, x)


inputs = torch.randn(5, 16), torch.randn(3, dtype=torch.float64)
refused = explain(torch.export.export(Awkward(), inputs))
print(refused)
assert refused.partitions == 0

# %%
# The ``linear`` has vanished from that list. Lowering *decomposes* an operator into
# simpler ones unless a partitioner claims it, so the reason is attached to its pieces.
#
# Register operators, and watch partitions merge
# ----------------------------------------------
# Start from an empty registry, and add entries in the order in which a backend's author
# might write them. The decorator takes one operator or many, and calls its function
# with each name. Here the function borrows the built-in entries.

from opsmith.delegate import Registry

aten = torch.ops.aten
registry = Registry()
history = {}

for label, operators in {
    "linear": [aten.linear.default],
    "gelu": [aten.gelu.default],
    "add, mul": [aten.add.Tensor, aten.mul.Tensor],
    "softmax": [aten._softmax.default],
    "norm": [aten.pow.Tensor_Scalar, aten.mean.dim, aten.rsqrt.default],
}.items():

    @registry.register(*operators)
    def borrow(name):
        return builtin[name]

    history[label] = explain(exported, registry)

# %%
# The last two operators have no built-in entry, so we write our own. Each names a
# shader, which is a function for the GPU; the next tutorial shows how to write one. The
# second shader can only transpose a matrix, and its ``check`` says so.

import opsmith
from opsmith.delegate import Features

examples = opsmith.cpp_dir("delegate") / "shaders" / "examples"


@registry.register(aten.mm.default)
def matrix_product(name):
    return Features(shader=examples / "mm.glsl", inputs=("self", "mat2"))


history["mm"] = explain(exported, registry)


@registry.register(aten.permute_copy.default)
def transpose(name):
    def check(arguments):
        return None if arguments["dims"] == [1, 0] else "it is not a matrix transpose"

    return Features(shader=examples / "transpose.glsl", check=check)


history["permute"] = explain(exported, registry)

print(f"{'added':10} {'on the CPU':>10} {'partitions':>11}")
for label, stage in history.items():
    print(f"{label:10} {len(stage.left_on_cpu):10} {stage.partitions:11}")

assert history["add, mul"].partitions > history["linear"].partitions
assert history["permute"].partitions == 1 and not history["permute"].left_on_cpu

# %%
# The nodes on the CPU only ever get fewer, but on the way the partitions multiply. Cheap
# operators between unsupported ones make islands, and each island costs a round trip.
# A half-finished backend can be slower than one that takes only the linear layers.

import matplotlib.pyplot as plt

figure, panels = plt.subplots(1, 3, figsize=(9, 8), layout="constrained")
for axes, label in zip(panels, ["softmax", "mm", "permute"], strict=True):
    history[label].draw(axes)
    axes.set_title(f"after {label}")

# %%
# The mistake: a dynamic shape
# ----------------------------
# A real model sees any number of tokens. Export the same block that way, and it falls
# apart again, with no error:

tokens = torch.export.Dim("tokens", max=128)
dynamic = torch.export.export(block, example, dynamic_shapes=({0: tokens},))

print(report := explain(dynamic, registry))
assert {p.operator for p in report.left_on_cpu} == {"aten::mm", "aten::permute_copy"}

# %%
# Our two entries did not claim ``resizes``, and the default is the careful answer. Both
# shaders read their sizes at run time, so we may claim it. A registry refuses a second
# entry for an operator; to change one, fill a new registry.

from dataclasses import replace

resizing = Registry()


@resizing.register(*registry)
def with_resizing(name):
    return replace(registry[name], resizes=True)


print(report := explain(dynamic, resizing))
assert report.partitions == 1 and not report.left_on_cpu

# %%
# For your own model
# ------------------
# Print ``explain(exported)``, and start with the refused node that lies between two
# partitions. Rewriting the model is often enough: ``keepdim=True``, or float32. Only
# then write a shader. An operator at the very start or end of a model costs no extra
# round trip, and can stay a kernel.
#
# Next, :doc:`inside_the_delegate` runs partitions on a Vulkan device.
