"""
Swap your operator into a model
===============================

The model that you want to speed up was probably written by someone else, and does not call
your operator. You can put it in without editing their code: by module before export, or by
pattern after.

Here you will do both to a Llama-style block, and hand what is left to XNNPACK.
"""

# sphinx_gallery_order = 5

# %%
# The model and the operators
# ---------------------------

import torch
from torch import nn


class Normalize(nn.Module):
    eps = 1e-2

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = Normalize()
        self.gate, self.up, self.down = (
            nn.Linear(32, 64),
            nn.Linear(32, 64),
            nn.Linear(64, 32),
        )

    def forward(self, x):
        normed = self.norm(x)
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


torch.manual_seed(0)
model, x = nn.Sequential(Block(), Block()).eval(), torch.randn(5, 32)

# %%
# We have the SwiGLU kernel of :doc:`out_variants`, and this one for the normalization:
#
# .. literalinclude:: /../cpp/executorch/normalize.cpp
#    :region: kernel

import opsmith
from opsmith.build import build_project
from opsmith.tutorial import lasting_library

build = build_project(opsmith.cpp_dir("executorch"), targets=["normalize", "swiglu"])
library = lasting_library("lessons")
for name, arguments in {
    "normalize": "Tensor x, float eps",
    "swiglu": "Tensor gate, Tensor up",
}.items():
    build.load(name)
    library.define(f"{name}({arguments}) -> Tensor")
    library.define(f"{name}.out({arguments}, *, Tensor(a!) out) -> Tensor(a!)")
    library.impl(name, lambda first, _: first.new_empty(first.shape), "Meta")

# %%
# Swap a module
# -------------
# Where the thing to replace is a module, replace the module. It is the sturdier way: you
# can read the old one's settings, and it does not matter how its ``forward`` is written.

import copy


class FusedNormalize(nn.Module):
    def __init__(self, original):
        super().__init__()
        self.eps = original.eps

    def forward(self, x):
        return torch.ops.lessons.normalize(x, self.eps)


swapped = copy.deepcopy(model)
for name, module in list(swapped.named_modules()):
    if isinstance(module, Normalize):
        swapped.set_submodule(name, FusedNormalize(module))

# %%
# Swap a pattern
# --------------
# The gate is no module, just two calls in the middle of ``forward``. After export they are
# two nodes of a graph, and ``replace_pattern`` can find them. The natural way to write the
# pattern finds nothing, and does not complain:

from torch.fx.subgraph_rewriter import replace_pattern


def replacement(gate, up):
    return torch.ops.lessons.swiglu.default(gate, up)


graph = torch.export.export(swapped, (x,)).module()
matches = replace_pattern(
    graph, lambda gate, up: nn.functional.silu(gate) * up, replacement
)
print(len(matches), "matches")
assert not matches

# %%
# An exported graph holds ATen overloads, not the Python functions that led to them. Write
# the pattern in those, and always assert the number of matches.

aten = torch.ops.aten


def pattern(gate, up):
    return aten.mul.Tensor(aten.silu.default(gate), up)


matches = replace_pattern(graph, pattern, replacement)
print(len(matches), "matches")
assert len(matches) == 2

# %%
# Lower it beside XNNPACK
# -----------------------
# A *delegate* is a backend that takes over whole parts of a graph. XNNPACK's partitioner
# claims the nodes that it knows, so swap first: afterwards the pattern is gone. Our
# operators stay behind as kernel calls.

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from opsmith import pte


def lower(module):
    exported = torch.export.export(module, (x,))
    return to_edge_transform_and_lower(
        exported, partitioner=[XnnpackPartitioner()]
    ).to_executorch()


programs = {"stock": lower(model), "swapped": lower(graph)}
for program in programs.values():
    torch.testing.assert_close(pte.load(program.buffer)(x)[0], model(x))
print(*pte.describe(programs["swapped"].buffer)["forward"].operators, sep="\n")

# %%
# Both programs match the original model. Here is the sequence of calls in each:

import matplotlib.pyplot as plt


def calls(program):
    plan = program.executorch_program.execution_plan[0]
    steps = [instruction.instr_args for instruction in plan.chains[0].instructions]
    return [
        plan.operators[s.op_index].name if hasattr(s, "op_index") else "XNNPACK"
        for s in steps
    ]


COLORS = {"XNNPACK": "#cfe2ff", "lessons": "#ffd699"}
figure, axes = plt.subplots(figsize=(7, 2.8), layout="constrained")
for row, program in enumerate(programs.values()):
    for column, name in enumerate(calls(program)):
        color = COLORS.get(name.partition("::")[0], "#eceff2")
        axes.barh(row, 0.9, 0.9, column, color=color, edgecolor="#8c959f")
        axes.text(
            column + 0.45,
            row,
            name.rpartition(":")[2],
            rotation=90,
            ha="center",
            va="center",
        )
axes.set(
    title="Calls in order",
    xticks=[],
    yticks=[0, 1],
    yticklabels=programs,
    frame_on=False,
)
axes.invert_yaxis()
plt.show()

# %%
# Notice the cost. Each custom operator ends one delegated part and starts another, and
# XNNPACK could already do the gate itself. A swap pays where your kernel does something
# that the delegate cannot, or does it much faster. Measure before you keep one:
# :doc:`profiling` shows how.
#
# For your own model
# ------------------
# - Prefer swapping modules. A pattern breaks when the model's author writes ``up * gate``.
# - Compare the swapped program with the *original* model, as we did.
#
# Next: :doc:`linking`.
