"""
Extend ExecuTorch's Vulkan registry
===================================

ExecuTorch's own Vulkan backend is built around a registry too, in
``executorch.backends.vulkan.op_registry``. Its partitioner and its passes both read it.

On this page you read an entry, list what your version supports, and add a custom
operator from outside the package. All of that happens at export and needs no Vulkan.
The pip wheel has no runtime for this backend, so nothing here is run on a device; the
last section says what a build from source must add.
"""

# sphinx_gallery_order = 3

# %%
# Read an entry
# -------------
# The registry is a dictionary from operators to ``OpFeatures``. This is how the
# reductions get into it:

import inspect

from executorch.backends.vulkan import op_registry, utils
from executorch.backends.vulkan.op_registry import OpFeatures, update_features

print(inspect.getsource(op_registry.register_reduce_cpp_ops))

# %%
# Most fields have a counterpart in the :class:`~opsmith.delegate.Features` of the last
# two tutorials.
#
# .. list-table::
#    :header-rows: 1
#
#    * - ``OpFeatures``
#      - Says
#      - Ours
#    * - ``inputs_dtypes``, ``outputs_dtypes``
#      - Which dtypes. The default is all of them.
#      - ``dtypes``
#    * - ``inputs_storage``, ``outputs_storage``
#      - Buffers or textures, and which dimension is packed.
#      - ``layouts``
#    * - ``pick_io_storage_fn``
#      - The same, for one particular node.
#      -
#    * - ``supports_resize``
#      - The C++ side has a function that resizes the output.
#      - ``resizes``
#    * - ``supports_highdim``
#      - More than four dimensions are fine.
#      -
#    * - ``supports_prepacking``
#      - The operator packs its own constants, so the pass leaves them be.
#      - ``prepacks``
#    * - ``are_node_inputs_supported_fn``
#      - Whether to take one particular node.
#      - ``check``
#
# What it lacks is our ``shader``: nothing ties an entry to any code.
#
# List what is supported
# ----------------------
# The registry is the list of supported operators, so compute the table and it cannot go
# stale. We keep the ``aten`` operators, and group those whose features are alike.

import textwrap
from collections import defaultdict


def storage(features):
    first = features.inputs_storage[0]
    kinds = {
        "buffer": first.valid_buffer_layouts,
        "texture": first.valid_texture_layouts,
    }
    return " or ".join(kind for kind, layouts in kinds.items() if layouts) or "varies"


def traits(features):
    flags = {
        "resizes": features.supports_resize,
        "prepacks": features.supports_prepacking,
        "checks nodes": features.are_node_inputs_supported_fn
        is not op_registry.allow_node,
    }
    return [name for name, is_set in flags.items() if is_set]


entries = {
    operator.__name__.removeprefix("aten.").removesuffix(".default"): features
    for operator, features in op_registry.vulkan_supported_ops.items()
    if getattr(operator, "__name__", "").startswith("aten.")
}
table = defaultdict(list)
for name, features in sorted(entries.items()):
    table[", ".join([storage(features), *traits(features)])].append(name)

for heading, names in sorted(table.items()):
    print(heading)
    print(textwrap.indent(textwrap.fill(" ".join(names), 72), "    "))

# %%
# An entry is no promise that *your* node is taken. Some have a check of their own,
# and the rest still limit dtypes and sizes.

from collections import Counter

import matplotlib.pyplot as plt

counts = Counter(word for f in entries.values() for word in [storage(f), *traits(f)])
figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
axes.bar_label(axes.barh(*zip(*counts.most_common()[::-1], strict=True)), padding=3)
axes.spines[["top", "right"]].set_visible(False)
_ = axes.set_xlabel(f"entries, of {len(entries)} for aten operators")

# %%
# A custom operator splits the graph
# ----------------------------------
# Put the operator of :doc:`../start/first_operator` between two supported ones.

import sys

import torch

import opsmith
from opsmith.build import build_project

template = opsmith.cpp_dir("template")
build_project(template, targets=["my_ops_torch"]).load("my_ops_torch")
sys.path.insert(0, str(template))
import my_ops


class Model(torch.nn.Module):
    def __init__(self, alpha):
        super().__init__()
        self.alpha = alpha

    def forward(self, x, y):
        total = my_ops.scaled_add(x + y, y, self.alpha)
        return total * total


# %%
# This partitioner gives its reasons to the root logger, at the level ``INFO``. The
# function below prints them, and counts the partitions.

import logging

from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower


def export(alpha=0.5, dtype=torch.float32, dynamic_shapes=None):
    example = torch.ones(4, 8, dtype=dtype), torch.ones(4, 8, dtype=dtype)
    return torch.export.export(Model(alpha), example, dynamic_shapes=dynamic_shapes)


class PrintReasons(logging.Handler):
    def emit(self, record):
        reason, skipping, _ = record.getMessage().partition(", skipping")
        if skipping:
            print(reason)


def partitions(exported, **options):
    edge = to_edge(exported).exported_program()
    logging.root.addHandler(handler := PrintReasons())
    count = len(VulkanPartitioner(options).partition(edge).partition_tags)
    logging.root.removeHandler(handler)
    print("partitions:", count)
    return count


from executorch.exir.dialects._ops import ops

scaled_add = ops.edge.my_ops.scaled_add.default
op_registry.vulkan_supported_ops.pop(scaled_add, None)  # In case you run this twice.

assert partitions(export()) == 2

# %%
# Register it
# -----------
# The key is the operator in the *edge dialect*, the form that it has after lowering,
# and not the one in ``torch.ops``. The shortest entry makes the partitions merge:


@update_features(scaled_add)
def careless():
    return OpFeatures(inputs_storage=utils.ANY_STORAGE)


assert partitions(export()) == 1

# %%
# That should worry you, because we have written no shader. The registry believes what
# it is told, and by default it has been told "every dtype":

assert partitions(export(dtype=torch.int32)) == 1

# %%
# This is how an export succeeds and the run then aborts. The runtime builds a shader's
# name from the operator, the storage and the dtype, and looks it up on the device. If
# that variant was not compiled in, it stops with ``Could not find ShaderInfo with
# name``. So claim only what you have compiled.
#
# Entries cannot be overwritten:

from opsmith.tutorial import expect_error

with expect_error("duplicate registration"):
    update_features(scaled_add)(careless)

# %%
# Remove ours, and describe a shader for floats in width-packed textures. Suppose that
# it also takes ``alpha`` at half precision; a *node check* keeps the values that would
# overflow away from it.

del op_registry.vulkan_supported_ops[scaled_add]


@update_features(scaled_add)
def careful():
    def alpha_fits(node):
        alpha = node.args[2]
        return isinstance(alpha, float) and abs(alpha) <= torch.finfo(torch.half).max

    return OpFeatures(
        inputs_dtypes=utils.FP_T,
        inputs_storage=utils.WIDTH_PACKED_TEXTURE,
        are_node_inputs_supported_fn=alpha_fits,
    )


assert partitions(export()) == 1
assert partitions(export(dtype=torch.int32)) == 2
assert partitions(export(alpha=1e6)) == 2

# %%
# One trap remains. The entry does not claim ``supports_resize``, but the partitioner
# looks at that field only if you ask it to, whatever the shapes are. Pass
# ``require_dynamic_shapes`` whenever you export with dynamic shapes.

rows = {0: torch.export.Dim("rows", max=64)}
dynamic = export(dynamic_shapes=(rows, rows))
assert partitions(dynamic) == 1
assert partitions(dynamic, require_dynamic_shapes=True) == 2

# %%
# What a source build must add
# ----------------------------
# The wheel can write this program, and cannot run it:

from executorch.runtime import Runtime

edge = to_edge_transform_and_lower(export(), partitioner=[VulkanPartitioner()])
program = edge.to_executorch()

with expect_error("VulkanBackend is not registered"):
    Runtime.get().load_program(program.buffer).load_method("forward")

# %%
# The file holds no shader, only the name of each operator, which the runtime looks up
# in a second registry, in C++. Ours is stored as:

import re

(name,) = set(re.findall(rb"my_ops\.[\w.]+", program.buffer))
print(name.decode())
assert name == b"my_ops.scaled_add.default"

# %%
# To run it, build ExecuTorch from source with ``-DEXECUTORCH_BUILD_VULKAN=ON`` and
# ``glslc`` on the path, and add three things under
# ``backends/vulkan/runtime/graph/ops/``. This site does not build them.
#
# 1. In ``glsl/``, a shader template, and a YAML file that lists its variants. There
#    must be one for every dtype and storage that your entry claims.
# 2. In ``impl/``, a C++ function that picks the variant and adds it to the compute
#    graph. Give it a resize function if you claim ``supports_resize``, and have it pack
#    its constants if you claim ``supports_prepacking``.
# 3. Beside it, ``VK_REGISTER_OP`` with the name printed above, inside a
#    ``REGISTER_OPERATORS`` block. Without it, loading aborts with ``Missing operator``.
#
# Link ``vulkan_backend`` as a whole archive, since all of this registers itself from
# static initializers. Then run a test for every dtype and storage that you claimed:
# nothing else compares the entry with the shaders.
