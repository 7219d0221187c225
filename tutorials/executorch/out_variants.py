"""
Out variants and memory planning
================================

PyTorch allocates each result as it goes. ExecuTorch decides where every tensor will live
before the program leaves your machine, and that is why it asks for a second form of your
operator.

Here you will meet "Missing out variants", supply one, and draw the memory plan that it
makes possible.
"""

# sphinx_gallery_order = 1

# %%
# An operator with no out variant
# -------------------------------
# For export, an operator needs a schema and a fake kernel. Python can supply both; a
# kernel under the ``Meta`` key serves as the fake one.
#
# A ``torch.library.Library`` holds them. If it is dropped, as when a notebook's cell runs
# again, it frees operators that ExecuTorch still points to, and the next lowering can crash.
# :func:`~opsmith.tutorial.lasting_library` gives one that is never dropped. In a module, a
# global ``torch.library.Library("lessons", "FRAGMENT")`` does as well.

import torch

from opsmith.tutorial import lasting_library

library = lasting_library("lessons")


def define(name):
    library.define(f"{name}(Tensor gate, Tensor up) -> Tensor")
    library.impl(name, lambda gate, up: gate.new_empty(gate.shape), "Meta")
    return getattr(torch.ops.lessons, name).default


def export_chain(operator):
    class Chain(torch.nn.Module):
        def forward(self, x):
            for _ in range(3):
                x = operator(x.cos(), x)
            return x

    shapes = ({0: torch.export.Dim("rows", max=16)},)
    return torch.export.export(Chain(), (torch.ones(4, 16),), dynamic_shapes=shapes)


exported = export_chain(define("first_try"))

# %%
# Lowering takes two steps. ``to_edge`` reduces the graph to a small set of operators, and
# lets a custom one through. ``to_executorch`` plans memory, and fails:

from executorch.exir import to_edge

from opsmith.tutorial import expect_error

with expect_error("Missing out variants"):
    to_edge(exported).to_executorch()

# %%
# Add the out variant
# -------------------
# An *out variant* is an overload that is given its result's memory. It repeats the
# operator's arguments exactly. Then comes a ``*``, after which arguments are keyword-only,
# and one tensor for each result. ``Tensor(a!)`` says that it is written to, and the same
# mark on the return type says that this very tensor is returned.
#
# ExecuTorch remembers a failed search until the process ends, so we go on under a new name.

swiglu = define("swiglu")
library.define("swiglu.out(Tensor gate, Tensor up, *, Tensor(a!) out) -> Tensor(a!)")

lowered = to_edge(export_chain(swiglu)).to_executorch()
plan = lowered.executorch_program.execution_plan[0]
steps = [instruction.instr_args for instruction in plan.chains[0].instructions]
for step in steps:
    operator = plan.operators[step.op_index]
    print(f"{operator.name}.{operator.overload}".ljust(22), step.args)

# %%
# The schema was enough; PyTorch never calls this overload. What came out is a list of
# kernel calls on numbered tensors. Each lists its inputs, then ``out``, then the value
# that it returns, which is ``out`` again.
#
# Read the plan
# -------------
# Every one of those tensors has a fixed offset in a single block of memory. Two may share
# an offset if one is dead before the other is born.

import itertools
import math

import matplotlib.pyplot as plt

boxes = {}
for index in {index for step in steps for index in step.args}:
    tensor = plan.values[index].val
    uses = [time for time, step in enumerate(steps) if index in step.args]
    size = 4 * math.prod(tensor.sizes)
    boxes[index] = (uses[0], uses[-1] + 1, tensor.allocation_info.memory_offset, size)

for a, b in itertools.combinations(boxes.values(), 2):
    alive_together = a[0] < b[1] and b[0] < a[1]
    assert not (alive_together and a[2] < b[2] + b[3] and b[2] < a[2] + a[3])

planned, separate = (
    plan.non_const_buffer_sizes[1],
    sum(box[3] for box in boxes.values()),
)
print(f"{planned} bytes planned, for tensors of {separate} bytes in all")
assert planned < separate

figure, axes = plt.subplots(figsize=(6.4, 3), layout="constrained")
for index, (born, dead, offset, size) in boxes.items():
    axes.barh(
        offset,
        dead - born,
        size,
        born - 0.5,
        align="edge",
        color="#ffd699",
        ec="#57606a",
    )
    axes.text(
        (born + dead - 1) / 2,
        offset + size / 2,
        f"tensor {index}",
        ha="center",
        va="center",
    )
names = [plan.operators[step.op_index].name.partition("::")[2] for step in steps]
axes.set_xticks(range(len(steps)), names)
axes.set(ylabel="offset in bytes", title="Where each tensor lives, and for how long")
plt.show()

# %%
# Each box has room for the largest input that we allowed, not for the example. A generous
# ``max`` costs memory on every run.
#
# The picture also shows what a kernel must assume. Its ``out`` usually holds the remains
# of an earlier tensor, so it has to write every element. And it must keep no pointer after
# it returns, as that memory is about to be someone else's.
#
# Run it
# ------
# This kernel does both, and gives ``out`` the size of the call at hand.
#
# .. literalinclude:: /../cpp/executorch/swiglu.cpp
#    :region: kernel

import opsmith
from opsmith import pte
from opsmith.build import build_project

build_project(opsmith.cpp_dir("executorch"), targets=["swiglu"]).load("swiglu")
forward = pte.load(lowered.buffer)

torch.manual_seed(0)
for rows in (16, 3):
    x = expected = torch.randn(rows, 16)
    for _ in range(3):
        expected = torch.nn.functional.silu(expected.cos()) * expected
    torch.testing.assert_close(forward(x)[0], expected)

# %%
# :func:`opsmith.pte.load` is the Python runtime, with inputs checked and errors explained.
#
# For your own operator
# ---------------------
# - Write the out variant's schema next to the operator's, and change the two together. Any
#   difference, even in an argument's name, gives the same "Missing out variants".
# - A result's size has to follow from the inputs' sizes, or have a bound, or there is
#   nothing to plan with.
#
# :doc:`writing_kernels` goes through a kernel line by line.
