"""
Inside a Vulkan delegate
========================

Once a model is partitioned, three functions do a delegate's work. ``preprocess`` turns a
partition into bytes at export, ``init`` turns those bytes into something runnable when
the model loads, and ``execute`` runs it. We follow a model through all three, in a small
delegate that is built against ExecuTorch's pip wheel.

By the end you will have added an operator to it, with one entry and one shader, and
run it from C++ beside a custom kernel and XNNPACK, ExecuTorch's delegate for CPUs.

.. image:: /_static/delegate.svg
   :alt: At export, one registry informs partitioning, transitions, prepacking and
         compiling. The resulting file goes to the device, through init and execute.

You need no GPU. Mesa's *lavapipe* is a Vulkan driver that runs on the CPU, so this page
shows that the results are right, and nothing about speed.
"""

# sphinx_gallery_order = 2
# sphinx_gallery_terminal = True
# sphinx_gallery_requires = ["vulkan"]
# sphinx_gallery_thumbnail_path = "_static/delegate.svg"

# %%
# Run a model
# -----------
# Pass the partitioner to the usual lowering call, and load the delegate's C++ library.
# Vulkan drivers hardly check that they are called correctly, so we also turn on Vulkan's
# *validation layers*, which do. In this delegate, any warning from them fails the call.

import os

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn

from opsmith.delegate import load_backend
from opsmith.delegate.partitioner import RegistryPartitioner

os.environ["OPSMITH_VULKAN_VALIDATE"] = "1"
load_backend()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(7, 5), nn.GELU(), nn.Softmax(dim=-1))
rows = {0: torch.export.Dim("rows", max=64)}
exported = torch.export.export(model, (torch.randn(4, 7),), dynamic_shapes=(rows,))

partitioner = RegistryPartitioner()
edge = to_edge_transform_and_lower(exported, partitioner=[partitioner])
print(partitioner.report)
assert not partitioner.report.left_on_cpu

pte = edge.to_executorch().buffer
method = Runtime.get().load_program(pte).load_method("forward")
for count in (1, 37, 64):
    x = torch.randn(count, 7)
    torch.testing.assert_close(method.execute([x])[0], model(x))

# %%
# Preprocess: from nodes to steps
# -------------------------------
# ExecuTorch cuts each partition out as a program of its own and hands it to this class.
# It stores the bytes that come back in the ``.pte`` file, and never looks inside them.
#
# .. literalinclude:: /../python/opsmith/delegate/backend.py
#    :region: preprocess
#
# ``planned_graph`` makes a list of *steps*, each of which runs one shader, and edits that
# list in two passes. Here are the steps for our model:

from executorch.exir.lowered_backend_module import get_lowered_backend_modules

from opsmith.delegate.partitioner import planned_graph
from opsmith.tutorial import Table

(partition,) = get_lowered_backend_modules(edge.exported_program().graph_module)
graph = planned_graph(partition.original_module)
assert [step.operator for step in graph.steps].count("copy") == 2

Table(["Step", "Layout"], [[step.operator, step.result.layout] for step in graph.steps])

# %%
# The *layout* says how a step's result is stored. A GPU keeps data in a *buffer*, which
# is a plain array, or in a *texture*, an image whose pixels, or *texels*, hold four
# numbers each. A layout also fixes the *packed* dimension, the one whose elements lie
# side by side. The entry for ``linear`` lists its layouts, best first:
#
# .. literalinclude:: /../python/opsmith/delegate/operators.py
#    :region: linear
#
# **The first pass inserts transitions**, which are copies from one layout to another.
# Inputs arrive in buffers and ``linear`` prefers a texture, hence the first copy.
# ``gelu`` takes any layout, so it needs none. The shader for ``softmax`` works only on
# buffers, hence the second.
#
# .. literalinclude:: /../python/opsmith/delegate/passes.py
#    :region: transitions
#
# **The second pass prepacks constants.** It stores them in the form in which the shader
# reads them, so that nothing has to convert them at run time. The entry has its own
# function to pack the weight. The bias gets the layout of the step that reads it.
#
# .. literalinclude:: /../python/opsmith/delegate/passes.py
#    :region: prepack
#
# Neither pass has code for any particular operator. Both read the same entries as the
# partitioner, so they agree with it about what each shader can do.
#
# Init: from bytes to a device
# ----------------------------
# Last, ``preprocess`` compiles each step's shader from its source language, GLSL, to
# SPIR-V, the binary form that Vulkan loads. The C++ runtime reads the bytes back into
# these structures. Since the shaders are in the file, the runtime needs no code for any
# operator.
#
# .. literalinclude:: /../cpp/delegate/runtime/graph.h
#    :region: graph
#
# The backend's C++ class implements ExecuTorch's ``BackendInterface``, and is registered
# under the name of the Python class.
#
# .. literalinclude:: /../cpp/delegate/runtime/backend.cpp
#    :region: register
#
# Loading a *method*, such as ``forward``, calls ``init`` once for each partition.
# ExecuTorch keeps the pointer that it returns, and passes it to every ``execute`` as
# ``handle``.
#
# .. literalinclude:: /../cpp/delegate/runtime/backend.cpp
#    :region: init
#
# Slow setup belongs here, since it happens only once. Each tensor gets enough memory for
# its largest shape, and only the inputs and outputs get memory that the CPU can access.
#
# .. literalinclude:: /../cpp/delegate/runtime/partition.cpp
#    :region: prepare
#
# A driver may crash on bad SPIR-V, so the bytes carry a format number and a checksum.
# Flip one bit of the first shader:

from opsmith.tutorial import expect_error

damaged = bytearray(pte)
damaged[pte.index(b"OPVK") + 200] ^= 1

with expect_error("checksum is wrong"):
    Runtime.get().load_program(bytes(damaged)).load_method("forward")

# %%
# Execute: copy in, run, copy out
# -------------------------------
# The arguments are the partition's inputs and then its outputs. As in a kernel, the
# outputs have to be resized; ``copy_outputs`` does that.
#
# .. literalinclude:: /../cpp/delegate/runtime/backend.cpp
#    :region: execute
#
# All the steps are recorded into one Vulkan *command buffer*, a list of work for the GPU,
# so the tensors between them never leave the device. The list is recorded again only when
# a dynamic size changes.
#
# .. literalinclude:: /../cpp/delegate/runtime/partition.cpp
#    :region: run
#
# Add an operator
# ---------------
# **1. Find its name and its arguments.** The report gives the name after lowering,
# which may not be the one that you wrote.

from opsmith.delegate.partitioner import explain


class Product(nn.Module):
    def forward(self, a, b):
        return (a @ b).tanh()


example = torch.randn(3, 5), torch.randn(5, 6)
product = torch.export.export(Product(), example, dynamic_shapes=(rows, None))
print(explain(product))
print(torch.ops.aten.mm.default._schema)

# %%
# **2. Write the shader.** ``compute`` returns the element of the result at position
# ``at``. Positions and sizes begin with the *last* dimension, so ``x`` is the column and
# ``y`` the row. Each input goes by its name in the schema: ``mat2_sizes`` holds the sizes
# of ``mat2``, and ``mat2_get`` reads an element whatever the layout. ``T`` is the element
# type.
#
# .. literalinclude:: /../cpp/delegate/shaders/examples/mm.glsl
#
# **3. Register it.** Here is the mistake that people make: the arithmetic looks right
# for integers too, so the entry claims to support them.

import opsmith
from opsmith.delegate import Features, Layout, builtin_registry


def registry_with_mm(dtypes):
    registry = builtin_registry()

    @registry.register(torch.ops.aten.mm.default)
    def matrix_product(name):
        return Features(
            shader=opsmith.cpp_dir("delegate") / "shaders/examples/mm.glsl",
            inputs=("self", "mat2"),
            dtypes=dtypes,
            layouts=(Layout.TEXTURE_BY_COLUMN,),
            resizes=True,
        )

    return registry


hopeful = RegistryPartitioner(registry_with_mm([torch.float32, torch.int32]))

with expect_error("aten::mm claims torch.int32"):
    to_edge_transform_and_lower(product, partitioner=[hopeful])

# %%
# The shader's ``total`` is a ``float``, so it does not compile for integers. If nothing
# compared the registry with the shaders, that would go unnoticed until a model with
# integers aborted on somebody's phone. Our partitioner first compiles every shader for
# every dtype and layout that its entry claims, so the export fails even though this model
# has no integers.
#
# **4. Claim what is true, and check the values.**

registry = registry_with_mm([torch.float32])
edge = to_edge_transform_and_lower(product, partitioner=[RegistryPartitioner(registry)])

(partition,) = get_lowered_backend_modules(edge.exported_program().graph_module)
graph = planned_graph(partition.original_module)

# Keep the program in a variable: it owns the bytes that the method reads.
program = Runtime.get().load_program(edge.to_executorch().buffer)
method = program.load_method("forward")
for count in (1, 6, 64):
    a, b = torch.randn(count, 5), torch.randn(5, 6)
    torch.testing.assert_close(method.execute([a, b])[0], (a @ b).tanh())

Table(["Step", "Layout"], [[step.operator, step.result.layout] for step in graph.steps])

# %%
# Our entry asks for a texture, while inputs and outputs are buffers, so the first pass
# inserted the copies. No C++ was compiled: a runtime that is already on a device can run
# the new operator.
#
# A custom operator is no different
# ---------------------------------
# The built-in registry has an entry for the operator of :doc:`../aqlm/quantized_linear`.
# It prepacks the codes into 32-bit words, and its shader looks each one up in a codebook.
#
# .. literalinclude:: /../cpp/delegate/shaders/aqlm_linear.glsl

from opsmith.aqlm import AQLMLinear, dequantize

codes = torch.randint(-128, 128, (10, 2, 2), dtype=torch.int8)
codebooks, scales = torch.randn(2, 256, 1, 8), torch.rand(10, 1, 1, 1)
bias = torch.randn(10)
quantized = AQLMLinear.from_codes(codes, codebooks, scales, bias)

# %%
# Three ways to run, in one program
# ---------------------------------
# This model has a convolution for XNNPACK, then the custom kernel of
# :doc:`../start/first_operator`, then AQLM and our new operator for Vulkan. The
# partitioners run in the order given, each on the nodes that are left. Nodes that none of
# them takes run on kernels.

import sys
from pathlib import Path

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from opsmith.build import build_project

template = opsmith.cpp_dir("template")
build_project(template, targets=["my_ops_torch"]).load("my_ops_torch")
sys.path.insert(0, str(template))
import my_ops


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 3, kernel_size=3, padding=1)
        self.quantized = quantized
        self.projection = nn.Parameter(torch.randn(10, 4) / 10)

    def forward(self, image):
        image = my_ops.scaled_add(self.convolution(image), image, 0.5)
        return (self.quantized(image.reshape(3, 16)) @ self.projection).softmax(-1)


mixed, image = Mixed(), torch.randn(1, 3, 4, 4)
lowered = to_edge_transform_and_lower(
    torch.export.export(mixed, (image,)),
    partitioner=[RegistryPartitioner(registry), XnnpackPartitioner()],
).to_executorch()
Path("mixed.pte").write_bytes(lowered.buffer)

(plan,) = lowered.executorch_program.execution_plan
delegates = [delegate.id for delegate in plan.delegates]
kernels = [operator.name for operator in plan.operators]
print("delegates:", *delegates)
print("kernels:  ", *kernels)
assert delegates == ["XnnpackBackend", "XnnpackBackend", "OpsmithVulkan"]
assert kernels == ["my_ops::scaled_add"]

# %%
# XNNPACK appears twice because it also took the ``reshape``.
#
# The C++ program that runs the file is the same runner as in a new project, with our
# backend linked in. Like a kernel, a backend registers itself from a static initializer.
# No other code refers to it, so we have to keep the linker from dropping it.
#
# .. literalinclude:: /../cpp/delegate/CMakeLists.txt
#    :region: runner
#
# Check its output against plain PyTorch, with the weights dequantized.

import shutil

import numpy as np

build = build_project(opsmith.cpp_dir("delegate"), targets=["vulkan_runner"])
shutil.copy(build.path("vulkan_runner"), ".")
np.save("image.npy", image.numpy())

# %%

from opsmith.tutorial import shell

shell("./vulkan_runner mixed.pte --input image.npy --output out.npy")

# %%

features = (mixed.convolution(image) + 0.5 * image).reshape(3, 16)
logits = (features @ dequantize(codes, codebooks, scales).T + bias) @ mixed.projection
torch.testing.assert_close(torch.from_numpy(np.load("out.npy")), logits.softmax(-1))

# %%
# A delegated program has no CPU version to fall back on. Hide the drivers, and it
# fails to load. An application that must run everywhere ships a second ``.pte``.

shell(
    "VK_ICD_FILENAMES=none.json ./vulkan_runner mixed.pte --input image.npy",
    status=1,
    containing="there is no Vulkan device",
)

# %%
# For your own backend
# --------------------
# To add another operator, write a shader and an entry in your own code.
# :doc:`/reference/delegate` lists an entry's fields and the functions that a shader may
# call. For other hardware, copy this delegate's structure: ``backend.cpp`` is the only
# C++ file that uses ExecuTorch, and it makes no Vulkan call.
#
# Next, :doc:`executorch_vulkan_registry` finds the same ideas in ExecuTorch's own
# Vulkan backend, which is the one to ship.
