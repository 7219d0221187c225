"""
Write a kernel: resizing, scratch memory and threads
====================================================

A kernel on a device may have no heap, no exceptions and no threads of its own. ExecuTorch
gives it a substitute for each, all through a few calls.

Here you will write a median filter, which needs every one of them: its result has a new
shape, it sorts in scratch memory, and its rows can run in parallel.
"""

# sphinx_gallery_order = 2

# %%
# Check, resize, register
# -----------------------
# A kernel takes a context and then the out variant's arguments, and returns ``out``.
#
# .. literalinclude:: /../cpp/executorch/median_filter.cpp
#    :region: kernel
#
# ``ET_KERNEL_CHECK`` stands in for an exception: it logs, records an error in the context,
# and returns. Its lookalike ``ET_CHECK`` aborts the process, so keep that one for your own
# bugs. Nothing checks dtype or layout for you:
#
# .. literalinclude:: /../cpp/executorch/checks.h
#    :region: check
#
# ``EXECUTORCH_LIBRARY`` registers the function under the out variant's name. It never sees
# the schema, and unpacks arguments by the function's own parameter types. So those must be
# right: ``int64_t`` for ``int``, ``double`` for ``float``, ``ArrayRef<T>`` for a list,
# ``std::optional<T>`` for ``?`` and ``std::string_view`` for ``str``.
#
# Borrow memory and threads
# -------------------------
# The arithmetic needs room for one window:
#
# .. literalinclude:: /../cpp/executorch/median_filter.cpp
#    :region: row
#
# ``allocate_temp`` lends memory until the kernel returns. ``parallel_for`` splits a range
# over the runtime's thread pool. We loop over workers rather than rows, so that each can
# find a slice of the scratch that is its own.
#
# .. literalinclude:: /../cpp/executorch/median_filter.cpp
#    :region: fill
#
# Run it
# ------
# Python supplies the two schemas and the result's shape, as in :doc:`out_variants`.

import torch
from executorch.exir import to_edge

import opsmith
from opsmith import pte
from opsmith.build import build_project
from opsmith.tutorial import lasting_library

build_project(opsmith.cpp_dir("executorch"), targets=["median_filter"]).load(
    "median_filter"
)
library = lasting_library("lessons")


def load(name, window):
    library.define(f"{name}(Tensor x, int window) -> Tensor")
    library.define(f"{name}.out(Tensor x, int window, *, Tensor(a!) out) -> Tensor(a!)")
    torch.library.register_fake(
        f"lessons::{name}",
        lambda x, window: x.new_empty(x.shape[0], x.shape[1] - window + 1),
        lib=library,
    )

    class Model(torch.nn.Module):
        def forward(self, x):
            return getattr(torch.ops.lessons, name)(x, window)

    shapes = (
        {
            0: torch.export.Dim("rows", max=64),
            1: torch.export.Dim("length", min=16, max=400),
        },
    )
    exported = torch.export.export(Model(), (torch.ones(4, 32),), dynamic_shapes=shapes)
    return pte.load(to_edge(exported).to_executorch().buffer)


median_filter = load("median_filter", window=9)

torch.manual_seed(0)
for shape in ((1, 9), (7, 33), (64, 400)):
    x = torch.randn(shape)
    torch.testing.assert_close(
        median_filter(x)[0], x.unfold(1, 9, 1).median(dim=2).values
    )

# %%
# That covered one row, rows that do not divide among the threads, and the largest size.
# Here is what it is for:

import matplotlib.pyplot as plt

signal = torch.linspace(0, 12, 300).sin().sign() + 0.1 * torch.randn(300)
signal[torch.randint(300, (14,))] += 2.5
(filtered,) = median_filter(signal[None])

figure, axes = plt.subplots(figsize=(6.4, 2.6), layout="constrained")
axes.plot(signal, color="#afb8c1", label="input")
axes.plot(range(4, 296), filtered[0], color="#e08a00", label="median of 9")
axes.set_title("A median removes spikes and keeps edges")
axes.legend(loc="upper right")
plt.show()

# %%
# Bad input reaches the caller as an error with our message, and the process lives on.

from opsmith.tutorial import expect_error

with expect_error("window must be odd and at most 5, got 9"):
    median_filter(torch.ones(2, 5))

# %%
# The mistake: no resize
# ----------------------
# With static shapes, ``out`` always has the right size, and a kernel without
# ``resize_tensor`` passes every test.
#
# .. literalinclude:: /../cpp/executorch/median_filter.cpp
#    :region: unresized

(wrong,) = load("unresized", window=9)(torch.randn(2, 20))
print("expected [2, 12], got", list(wrong.shape))
assert wrong.shape == (64, 392)

# %%
# No error, and a result of the largest planned shape, nearly all of it stale memory.
#
# For your own kernel
# -------------------
# - Keep this order: check, resize, borrow, loop.
# - An application that passes its own temp allocator has to leave room for your scratch,
#   or ``allocate_temp`` fails with ``0x21``.
# - The pool belongs to the runtime, and ignores ``OMP_NUM_THREADS``. In a build without
#   one, ``parallel_for`` is a plain loop.
#
# ``EXECUTORCH_LIBRARY`` handles one output. :doc:`outputs_and_state` goes beyond that.
