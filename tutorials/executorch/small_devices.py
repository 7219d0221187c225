"""
Small programs, and small devices
=================================

An app's download grows with every kernel in it, and a microcontroller may have a megabyte
for everything. It also has 32-bit pointers, no heap and a stack of a few kilobytes, so a
kernel that is right on your machine can fail there.

Here you will measure what each of the usual size options saves. Then you will run a kernel
on an emulated Cortex-M, and make two mistakes that show only there.
"""

# sphinx_gallery_order = 21
# sphinx_gallery_after = "executorch/linking"
# sphinx_gallery_terminal = True
# sphinx_gallery_requires = ["cortex-m"]

# %%
# What the options save
# ---------------------
# We build the application of :doc:`linking` with three of this chapter's kernels, five times.
# Each build has one option more than the one before.
#
# .. literalinclude:: /../cpp/executorch/sizes.cmake
#    :region: options
#
# ``size`` counts the bytes of code and data in a program, without its symbols and padding.

import subprocess
from itertools import pairwise

import opsmith
from opsmith.build import build_project
from opsmith.tutorial import Table


def size_of(file):
    code, data = subprocess.check_output(["size", file], text=True).split()[6:8]
    return int(code) + int(data)


steps = {
    "small_plain": "-O2",
    "small_quiet": "No logging",
    "small_no_exceptions": "No exceptions",
    "small_collected": "No dead code",
    "small_smallest": "-Os",
}
build = build_project(opsmith.cpp_dir("executorch"), targets=list(steps))
sizes = [size_of(build.path(target)) for target in steps]
plain, quiet, no_exceptions, collected, smallest = sizes
assert plain > quiet > no_exceptions >= collected > smallest

savings = ["", *(f"{1 - b / a:.0%}" for a, b in pairwise(sizes))]
rows = zip(steps.values(), (f"{size:,}" for size in sizes), savings, strict=True)
Table(["Build", "Bytes", "Saved by this step"], rows)

# %%
# Logging costs the text of each message and the code that formats it. Without it, a failure
# gives only an error code, so keep a build with logging for your tests. ExecuTorch throws no
# exceptions, yet a compiler writes the tables and the clean-up code for them unless it is told
# not to. Removing dead code saves little here, as these few files call nearly all that they
# define. It saves more in :ref:`a static runtime <packed-size>`.
#
# A smaller program is of no use if it is wrong, so we run each one.

from pathlib import Path

import torch
from executorch.exir import to_edge

from opsmith.tutorial import lasting_library

library = lasting_library("lessons")
library.define("swiglu(Tensor gate, Tensor up) -> Tensor")
library.define("swiglu.out(Tensor gate, Tensor up, *, Tensor(a!) out) -> Tensor(a!)")
library.impl("swiglu", lambda gate, up: gate.new_empty(gate.shape), "Meta")


class Model(torch.nn.Module):
    def forward(self, gate, up):
        return torch.ops.lessons.swiglu(gate, up)


gate, up = torch.tensor([2.0]), torch.tensor([3.0])
program = to_edge(torch.export.export(Model(), (gate, up))).to_executorch()
Path("swiglu.pte").write_bytes(program.buffer)

for target in steps:
    printed = subprocess.check_output([build.path(target), "swiglu.pte"])
    assert abs(float(printed) - torch.nn.functional.silu(gate) * up) < 1e-3

# %%
# The kernels that you leave out
# ------------------------------
# Those programs hold only our code, because the wheel's runtime is a set of shared libraries.
# Here they are, beside the smallest of the five.

import matplotlib.pyplot as plt

from opsmith.build import find_toolchain

libraries = find_toolchain().wheels["executorch"] / "lib"
parts = {
    "Our application": smallest,
    "The runtime": size_of(libraries / "libexecutorch.so"),
    "XNNPACK": size_of(libraries / "libexecutorch_backend_xnnpack.so"),
    "Built-in kernels": size_of(libraries / "libexecutorch_kernels_optimized.so"),
}
assert max(parts, key=parts.get) == "Built-in kernels"

figure, axes = plt.subplots(figsize=(4.6, 2.2), layout="constrained")
bars = axes.barh(list(parts), [size / 1e6 for size in parts.values()], color="#e08a00")
axes.bar_label(bars, fmt="%.2f", padding=3)
axes.set(title="Where the bytes are", xlabel="megabytes")
axes.set_xmargin(0.18)
axes.invert_yaxis()
plt.show()

# %%
# No compiler option comes near the last bar. A linker cannot drop a built-in kernel as dead
# code, since each one is registered before ``main`` starts. A *selective build* registers only
# the operators on a list. Our model calls none of them, so our application saves the whole bar.
#
# Any other list takes a runtime that is built from source. ``opsmith pack`` writes its options
# as ``runtime.cmake``, and :ref:`its page <packed-size>` has sizes from such builds.
#
# A kernel on a microcontroller
# -----------------------------
# A project's :term:`core` needs no framework, so it can run where there is no operating system.
# The ``cortex-m`` stage compiles it for a Cortex-M4, and replays the check's calls on a board
# that qemu emulates. ``opsmith check --deep`` includes that stage.

from opsmith.tutorial import edit, enter_empty_folder, shell

enter_empty_folder()
shell("opsmith new tiny")
shell("opsmith check tiny --stage cortex-m", containing="with no heap")

# %%
# Any allocation while the core runs ends the stage. To measure the stack, the board fills it
# with a pattern before each call, and afterwards looks for the deepest word that has changed.
#
# .. literalinclude:: /../cpp/check/replay/board/board.cpp
#    :region: watch
#
# A size that needs 33 bits
# -------------------------
# Suppose that the kernel should refuse a tensor of more than 4 GiB.

kernel = "tiny/core/scaled_add.cpp"
limit = """\
  const size_t most = size_t{4} * 1024 * 1024 * 1024;
  if (x.numel() > static_cast<int64_t>(most / sizeof(float))) {
    return Status::invalid("x is too large");
  }
  out = x.shape;"""
edit(kernel, "  out = x.shape;", limit)
found = ["passed  values", "cortex-m-differs", "refuses"]
shell("opsmith check tiny --stage cortex-m", status=1, containing=found)

# %%
# The ``values`` stage, which runs on this machine, passes. On the board a ``size_t`` has 32
# bits, so the product wraps around to 0 and every tensor is too large. ``long`` has 32 bits
# there too. Use a type that names its width.

edit(kernel, "size_t most = size_t{4}", "uint64_t most = uint64_t{4}")

# %%
# A tile on the stack
# -------------------
# Fast kernels often work through their input a tile at a time, in a local array.

loop = """\
  for (int64_t i = 0; i < count; ++i) {
    out.data[i] = x.data[i] + static_cast<float>(alpha) * y.data[i];
  }"""
tiled = """\
  constexpr int64_t kTile = 16384;
  float tile[kTile];
  for (int64_t start = 0; start < count; start += kTile) {
    const int64_t size = std::min(kTile, count - start);
    for (int64_t i = 0; i < size; ++i) tile[i] = static_cast<float>(alpha) * y.data[start + i];
    for (int64_t i = 0; i < size; ++i) out.data[start + i] = x.data[start + i] + tile[i];
  }"""
edit(kernel, loop, tiled)
found = ["passed  values", "stack-too-large", "scaled_add.cpp:"]
shell("opsmith check tiny --stage cortex-m", status=1, containing=found)

# %%
# A desktop thread has megabytes of stack. The check allows what ExecuTorch's own example for a
# Cortex-M has in all. On a real board nothing would report this: the array would overwrite
# whatever lies below the stack. A smaller tile mends it.

edit(kernel, "kTile = 16384", "kTile = 256")
shell("opsmith check tiny --stage cortex-m", containing="All is well")

# %%
# For your own operator
# ---------------------
# - Memory that grows with the input belongs in scratch memory, which the runtime supplies.
# - Set ``stack_bytes`` in ``opsmith.toml`` to what your device can spare. If the kernel will
#   never run on a microcontroller, add ``"cortex-m"`` to ``skip``.
# - The board runs the core alone. For the runtime itself on such a device, see ExecuTorch's Arm
#   backend.
