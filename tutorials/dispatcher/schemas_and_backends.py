"""
Define an operator and register its kernels
===========================================

Every call to a PyTorch operator goes through the *dispatcher*, which looks at the
arguments and picks one of the operator's kernels. Most puzzling errors from a custom
operator mean that it picked an entry you never filled in.

Here you will define an operator in one library, give it a CPU kernel from another,
and read the dispatcher's table before and after, to see why each call ends as it does.
"""

# sphinx_gallery_order = 1

# %%
# Define the schema
# -----------------
# An operator starts as a *schema*: a name in a namespace, with the types of its
# arguments and results. Ours will compute :math:`x^2 + y^2` for each element.
#
# .. literalinclude:: /../cpp/dispatcher/schema.cpp
#    :region: schema
#
# A process may have only one ``TORCH_LIBRARY`` block for a namespace. The block runs
# when its library is loaded, and from then on Python finds the operator under
# ``torch.ops``.

import torch

import opsmith
from opsmith.build import build_project
from opsmith.tutorial import expect_error

build = build_project(
    opsmith.cpp_dir("dispatcher"), targets=["demo_schema", "demo_cpu"]
)
build.load("demo_schema")

squared_norm = torch.ops.demo.squared_norm
x, y = torch.tensor([3.0, 5.0]), torch.tensor([4.0, 12.0])

with expect_error("Expected a value of type 'Tensor'", lines=4):
    squared_norm(x, "four")

# %%
# The schema alone is enough to reject a wrong argument. With the right ones the call
# gets one step further:

with expect_error("with arguments from the 'CPU' backend", lines=1):
    squared_norm(x, y)

# %%
# You will see this message whenever a kernel is missing, most often because its library
# was never loaded. To make sense of it, look at what the dispatcher looked at.
#
# Read the table
# --------------
# Each tensor carries a set of *dispatch keys*. One names its *backend*, meaning the
# device and layout. The others ask for features, such as autograd.

print(torch._C._dispatch_keys(x))

# %%
# The dispatcher merges the keys of all the arguments and tries them by priority, which
# is right to left in that list. For each key it consults the operator's *dispatch
# table*. PyTorch prints the table through a private function, which is fine for
# learning and debugging, though not for code that you ship.

KEYS = ["AutocastCPU", "AutogradCPU", "ADInplaceOrView", "CPU", "SparseCPU", "CUDA"]


def read_table():
    dump = torch._C._dispatch_dump_table("demo::squared_norm")
    entries = dict(line.split(": ", 1) for line in dump.splitlines())
    return {key: entries.get(key, "(empty)") for key in KEYS}


def print_table(table):
    for key, entry in table.items():
        # Keep only the file's name from "registered at <path>".
        before, _, path = entry.partition("registered at ")
        print(f"{key:16}{before}{path.rpartition('/')[2]}")


before = read_table()
print_table(before)
assert before["CPU"] == "(empty)"

# %%
# We registered no kernel, yet the table is not blank. A *fallback* is a kernel that
# PyTorch registers for a key once, on behalf of all operators. A *fallthrough* is an
# entry that says "skip this key". So the call passed the first three keys, reached
# ``CPU``, and found nothing.
#
# Register a CPU kernel
# ---------------------
# A kernel is an ordinary function whose parameters mirror the schema.
#
# .. literalinclude:: /../cpp/dispatcher/cpu.cpp
#    :region: kernel
#
# ``TORCH_LIBRARY_IMPL`` puts it in the table under one key.
#
# .. literalinclude:: /../cpp/dispatcher/cpu.cpp
#    :region: register
#
# A namespace can have any number of these blocks, in any number of libraries. Ours
# does not even link to the library with the schema. They meet by name, in the
# dispatcher, which is how a vendor adds a device to operators that it does not own.
#
# .. literalinclude:: /../cpp/dispatcher/CMakeLists.txt
#    :region: libraries

build.load("demo_cpu")

after = read_table()
print_table(after)
assert [key for key in KEYS if after[key] != before[key]] == ["CPU"]

squared_norm(x, y)

# %%
# One entry changed, and the call that failed now works. Check it against PyTorch's own
# arithmetic, on strided and empty inputs as well.

torch.manual_seed(0)
for a in (torch.randn(5, 7), torch.randn(6, 4).T, torch.randn(9)[::2], torch.randn(0)):
    b = torch.randn(a.shape)
    torch.testing.assert_close(squared_norm(a, b), a.square() + b.square())

# %%
# Here are the two tables that we read, side by side. A call on CPU tensors starts at
# the top and stops at the first entry that computes a result.

import matplotlib.pyplot as plt

COLORS = {"fallthrough": "#eceff2", "fallback": "#cfe2ff", "kernel": "#ffd699"}

figure, axes = plt.subplots(figsize=(6.4, 3), layout="constrained")
for column, table in enumerate((before, after)):
    for row, entry in enumerate(table.values()):
        kind = next((kind for kind in COLORS if kind in entry), "")
        color = COLORS.get(kind, "white")
        axes.barh(row, 0.94, 0.84, left=column - 0.47, color=color, edgecolor="#8c959f")
        axes.text(column, row, kind, ha="center", va="center")
axes.set_xticks([0, 1], ["schema only", "with the CPU library"])
axes.set_yticks(range(len(KEYS)), KEYS)
axes.invert_yaxis()
axes.tick_params(length=0)
axes.set_frame_on(False)
axes.set_title("The dispatch table of demo::squared_norm")
plt.show()

# %%
# What a CPU kernel does not cover
# --------------------------------
# The table predicts the next two surprises. A sparse tensor lives on the CPU, but its
# backend key is ``SparseCPU``, and that entry is empty:

with expect_error("from the 'SparseCPU' backend", lines=1):
    squared_norm(x.to_sparse(), y.to_sparse())

# %%
# The second is worse, because it is not an error. ``AutogradCPU`` still holds the
# fallback, which knows no derivative for our operator. It lets ``backward`` go ahead
# with a warning, and treats the operator as a constant.

import warnings

leaf = x.clone().requires_grad_()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    (squared_norm(leaf, y) + leaf).sum().backward()

(expected,) = torch.autograd.grad((leaf.square() + y.square() + leaf).sum(), leaf)
print(str(caught[0].message).partition(". ")[0])
print("gradient:", leaf.grad)
print("should be:", expected)
assert torch.equal(leaf.grad, torch.ones(2))

# %%
# Only the ``+ leaf`` term contributed. If you will train through an operator, it needs
# an entry for autograd as well; ``torch.library.register_autograd`` adds one.
#
# For your own operator
# ---------------------
# - Choose a namespace that is yours, and define all of its schemas in one
#   ``TORCH_LIBRARY`` block.
# - Add a ``TORCH_LIBRARY_IMPL`` block for each backend that you support.
# - In each kernel, check shapes and dtypes and handle any strides. The dispatcher
#   checks none of them.
# - When a call goes wrong, compare the tensor's keys with the operator's table.
#
# This page used the full C++ API, which ties a library to one version of PyTorch.
# :doc:`../start/first_operator` makes the same registrations through the stable ABI.
