"""
Take an operator from PyTorch to a C++ program
==============================================

Write a kernel once, call it from PyTorch, and run it in ExecuTorch, PyTorch's runtime
for phones and other devices. Everything builds against the two pip wheels; you need
no source tree.

By the end you will have a model with a custom operator in a ``.pte`` file, the format
that ExecuTorch loads, and a C++ program that runs it with no Python. The operator is
a placeholder, ``x + alpha * y``, so that all of your attention can go to the plumbing.

.. image:: /_static/pipeline.svg
   :alt: One core serves a PyTorch binding and an ExecuTorch binding. Calling needs the
         first, export a fake kernel, lowering an out variant, and running the second.

An operator needs the five orange pieces. Each blue step fails without the piece that points to it.
"""

# sphinx_gallery_order = 1
# sphinx_gallery_terminal = True
# sphinx_gallery_thumbnail_path = "_static/pipeline.svg"

# %%
# Make a project
# --------------
# :doc:`Install Opsmith </installing>`, and open a terminal in an empty folder. One command
# writes a project that has all five pieces. On this page you only read them. Those in
# ``generated/`` and ``_generated/`` follow from the operator's schema, and Opsmith keeps them
# up to date.

from opsmith.tutorial import enter_empty_folder, shell

enter_empty_folder()
shell("opsmith new first")

# %%
# The core
# --------
# A *kernel* is the code that computes an operator. PyTorch and ExecuTorch have
# different tensor classes, so the arithmetic goes in a *core* that knows neither. Its
# ``Input`` and ``Output`` are a pointer and a shape, nothing more.
#
# .. literalinclude:: /../cpp/template/core/scaled_add.cpp
#    :caption: first/core/scaled_add.cpp
#    :region: kernel
#
# The core comes in two halves because it does not own any memory. ``plan`` says how
# large the result is, the caller finds room for it, and ``compute`` fills it.
#
# Bind it to PyTorch
# ------------------
# A *binding* adapts one framework's tensors to the core. Here ``support::dense``
# refuses any dtype but float32, and copies a tensor that is not contiguous.
#
# .. literalinclude:: /../cpp/template/generated/bindings/torch.cpp
#    :caption: first/generated/bindings/torch.cpp
#    :region: kernel
#
# The same file declares the operator's *schema*, which is its name and argument types,
# and registers the function as its CPU kernel. A schema's ``float`` is a C++
# ``double``. The second schema matters only when we lower the model.
#
# .. literalinclude:: /../cpp/template/generated/bindings/torch.cpp
#    :caption: first/generated/bindings/torch.cpp
#    :region: register
#
# The ``STABLE_`` macros belong to PyTorch's *stable ABI*, a small C interface. A
# library built on it keeps loading after you upgrade PyTorch.
#
# :func:`~opsmith.build.build_project` runs CMake and Ninja on the project and caches
# the result. Loading the library runs the two registration blocks. Start Python in the same
# folder, and keep that session open for the rest of the page.

import torch

from opsmith.build import build_project

build = build_project("first")
build.load("my_ops_torch")

torch.ops.my_ops.scaled_add(torch.tensor([1.0, 2.0]), torch.tensor([10.0, 20.0]), 0.5)

# %%
# Check it against the same formula in plain PyTorch. The awkward inputs are the useful
# ones: a transposed view, a single number, and nothing at all.

from opsmith.tutorial import expect_error

torch.manual_seed(0)
for x in (torch.randn(3, 5), torch.randn(7, 4).T, torch.randn(()), torch.randn(0, 2)):
    y = torch.randn(x.shape)
    torch.testing.assert_close(torch.ops.my_ops.scaled_add(x, y, -1.5), x - 1.5 * y)

with expect_error("y must have the shape of x"):
    torch.ops.my_ops.scaled_add(torch.ones(2), torch.ones(3), 1.0)

# %%
# That message came from ``plan``. :func:`~opsmith.tutorial.expect_error` prints the
# error that its block raises, and fails if there is none.
#
# Export a model
# --------------
# ExecuTorch runs a graph of operators, which ``torch.export`` records by tracing your
# model. We mark the number of rows as dynamic. Give a dynamic size a ``max``, because
# ExecuTorch sets memory aside for the largest case ahead of time.


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.ops.my_ops.scaled_add(x, y, 0.5).relu()


example = (torch.randn(4, 3), torch.randn(4, 3))
rows = torch.export.Dim("rows", max=64)
dynamic_shapes = {"x": {0: rows}, "y": {0: rows}}

with expect_error("my_ops.scaled_add", lines=1):
    torch.export.export(Model(), example, dynamic_shapes=dynamic_shapes)

# %%
# Nearly everyone meets this error, and it does not say what is missing. Export traces
# with *fake tensors*, which have a shape and a dtype but no data, so it cannot call the
# C++ kernel. It needs a *fake kernel*: a function that returns an empty tensor like
# the real result. The project has the operator in plain PyTorch, as a *reference* to test
# the kernel against:
#
# .. literalinclude:: /../cpp/template/my_ops/operators/scaled_add.py
#    :caption: first/my_ops/operators/scaled_add.py
#    :pyobject: reference
#
# Run on fake tensors, that gives the result's shape and dtype. So ``tracing.fake`` calls it,
# and returns an empty tensor like its result:
#
# .. literalinclude:: /../cpp/template/my_ops/_generated/registrations.py
#    :caption: first/my_ops/_generated/registrations.py
#    :region: fake
#
# This runs when you import the project's Python package. ``opcheck`` then runs the real
# and the fake kernel side by side, and raises if they disagree.

import sys

sys.path.insert(0, "first")
import my_ops

torch.library.opcheck(my_ops.scaled_add, (*example, 0.5))

exported = torch.export.export(Model(), example, dynamic_shapes=dynamic_shapes)
print(exported.graph_module.code.strip())

# %%
# Lower it to a ``.pte`` file
# ---------------------------
# *Lowering* turns the graph into a list of kernel calls and gives every tensor a place
# in memory. A kernel on the device therefore allocates no result. It is handed one, as
# the argument ``out``. That form of an operator is its *out variant*, and it is the
# second schema that we registered above. Lowering finds it by its arguments, which
# must match the first schema's in name and type.

from pathlib import Path

from executorch.exir import to_edge_transform_and_lower

lowered = to_edge_transform_and_lower(exported).to_executorch()
Path("model.pte").write_bytes(lowered.buffer)

for operator in lowered.executorch_program.execution_plan[0].operators:
    print(f"{operator.name}.{operator.overload}")

# %%
# The file holds these names, and none of their code. ExecuTorch looks them up in a
# registry of its own, which knows nothing of what we told PyTorch:

from executorch.runtime import Runtime

with expect_error("kernel 'my_ops::scaled_add.out' not found"):
    Runtime.get().load_program("model.pte").load_method("forward")

# %%
# The exception carries only a code. The cause is in the lines above it, which
# ExecuTorch logs to standard error, so always look there.
#
# Bind it to ExecuTorch
# ---------------------
# The second binding calls the same core. Its parameters are a context and then the out
# variant's arguments, in order. It reports bad input through the context, because a
# device build may have no exceptions.
#
# .. literalinclude:: /../cpp/template/generated/bindings/executorch.cpp
#    :caption: first/generated/bindings/executorch.cpp
#    :region: kernel
#
# Do not skip ``resize``. With a dynamic shape, ``out`` arrives at its largest size, and
# it silently stays that way unless the kernel says otherwise.
#
# Load this library too, and try sizes on both sides of the example's.

build.load("my_ops_executorch")
method = Runtime.get().load_program("model.pte").load_method("forward")

for count in (1, 4, 37, 64):
    x, y = torch.randn(count, 3), torch.randn(count, 3)
    (result,) = method.execute([x, y])
    torch.testing.assert_close(result, (x + 0.5 * y).relu())
    print(f"{count:2} rows in, shape {list(result.shape)} out")

# %%
# Run it without Python
# ---------------------
# An application uses ExecuTorch's ``Module`` class. The project's runner is a small
# one that reads its inputs from NumPy files. ``arguments`` holds its command line:
#
# .. literalinclude:: /../cpp/common/runner/main.cpp
#    :caption: first/generated/runner/main.cpp
#    :start-at: Module module(
#    :end-at: report(*results
#    :dedent:
#
# Notice that it never mentions our kernel. ``EXECUTORCH_LIBRARY`` registers it from a
# static initializer, so the linker sees an unused library and leaves it out, and you
# are back at "kernel not found". The project's ``my_ops::kernels`` target prevents
# that:
#
# .. literalinclude:: /../cpp/template/generated/cmake/targets.cmake
#    :caption: first/generated/cmake/targets.cmake
#    :region: keep
#
# The runner links it beside the built-in kernels, which supply ``relu``.
#
# .. literalinclude:: /../cpp/template/generated/cmake/targets.cmake
#    :caption: first/generated/cmake/targets.cmake
#    :region: runner
#
# Fetch the runner from the build's folder, and save two inputs for it.

import shutil

import numpy as np

shutil.copy(build.path("my_ops_runner"), ".")
x, y = torch.randn(10, 3), torch.randn(10, 3)
np.save("x.npy", x.numpy())
np.save("y.npy", y.numpy())

# %%
# Run it in the terminal:

shell("./my_ops_runner model.pte --input x.npy --input y.npy --output out.npy")

# %%
# Back in Python, compare what it wrote with the formula.

torch.testing.assert_close(torch.from_numpy(np.load("out.npy")), (x + 0.5 * y).relu())

# %%
# PyTorch, ExecuTorch in Python and the C++ program all match the plain formula.
#
# Make it yours
# -------------
# In ``first/``, the places to change are marked ``EDIT``.
#
# - For other arithmetic, change ``compute`` and the reference.
# - For a result of another shape, change ``plan`` too.
# - For other arguments, change the schema in ``opsmith.toml``, and ``opsmith sync`` writes
#   both bindings again.
#
# After a change to the C++, restart Python: a process cannot replace a library that it
# has loaded.
#
# Next, :doc:`edit_the_kernel` does that, with a command that checks each of this page's
# steps for you. :doc:`../dispatcher/schemas_and_backends` shows what the registration
# blocks did, and :doc:`../aqlm/quantized_linear` takes a real kernel through the same steps.
