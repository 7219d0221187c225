"""
Add your own backend
====================

A new device needs no change to PyTorch. XLA lives in a package of its own, and
registers kernels for PyTorch's operators just as we did for ours. PyTorch keeps the
key ``PrivateUse1`` free so that you can do the same.

Here you will build a device called ``toy`` from a handful of kernels, let one fallback
stand in for the rest, and train through our custom operator on it. Its memory is
ordinary host memory, so that it runs anywhere.
"""

# sphinx_gallery_order = 6

# %%
# Make it a device
# ----------------
# Three things come before any operator: an allocator, a *device guard* that selects the
# current device and stream, and some hooks.
#
# .. literalinclude:: /../cpp/dispatcher/toy/device.cpp
#    :region: device
#
# Next are the operators that no fallback can supply, because a fallback itself needs
# them: making a tensor, viewing it, and copying it to and from the CPU.
#
# .. literalinclude:: /../cpp/dispatcher/toy/memory.cpp
#    :region: memory
#
# The namespace in this block is ``aten``, PyTorch's own. We do not own it, and need not.
#
# .. literalinclude:: /../cpp/dispatcher/toy/memory.cpp
#    :region: register
#
# In Python, give the device its name, and the module that ``torch.toy`` will be.

import types

import torch

import opsmith
from opsmith.build import build_project
from opsmith.dispatch import explain, trace
from opsmith.tutorial import expect_error

targets = ["toy_device", "demo_schema", "demo_composite", "demo_autograd"]
build = build_project(opsmith.cpp_dir("dispatcher"), targets=[*targets, "toy_fallback"])
for target in targets:
    build.load(target)

if not hasattr(torch, "toy"):
    module = types.ModuleType("toy")
    module.is_available = lambda: True
    module.manual_seed_all = lambda seed: None
    module._is_in_bad_fork = lambda: False
    module.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    torch.utils.rename_privateuse1_backend("toy")
    torch._register_device_module("toy", module)

x, y = torch.tensor([3.0, 5.0]).to("toy"), torch.tensor([4.0, 12.0]).to("toy")
print(x.device, torch._C._dispatch_keys(x))
assert x.cpu().tolist() == [3.0, 5.0]

# %%
# Implement core operators
# ------------------------
# The device can add and multiply. To find an operator's C++ signature, look it up in
# ``ATen/RegistrationDeclarations.h``, among the wheel's headers.
#
# .. literalinclude:: /../cpp/dispatcher/toy/arithmetic.cpp
#    :region: arithmetic

torch.manual_seed(0)
a, b = torch.randn(4, 3), torch.randn(4)
result = torch.add(a.to("toy").T * 2, b.to("toy"), alpha=-3)
torch.testing.assert_close(result.cpu(), a.T * 2 - 3 * b)

explain("aten::mul.Tensor").show("AutogradPrivateUse1", "PrivateUse1")

# %%
# We wrote no derivative, and no kernel for ``.T`` either. PyTorch registered those under
# :doc:`alias keys <alias_keys>`, which cover a new backend from the start. Count how
# much of ``aten`` we got that way:

from collections import Counter

import matplotlib.pyplot as plt

names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("aten::")]
aliases = [
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
]


def provider(name):
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    keys = ["PrivateUse1", *reversed(aliases)]
    return next((key for key in keys if has(name, key)), "no kernel")


counts = Counter(map(provider, names))
labels = ["PrivateUse1", *aliases, "no kernel"]

figure, axes = plt.subplots(figsize=(6.8, 2.4), layout="constrained")
colors = ["#ffb84d", *["#7fd196"] * 3, "#afb8c1"]
axes.bar_label(axes.barh(labels, [counts[n] for n in labels], color=colors), padding=3)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
axes.set_title("Who serves aten on toy")
plt.show()

# %%
# A composite works only if the operators that it calls do, and in the end most call one
# from the last bar. ``sqrt`` has an explicit composite, which calls its out variant:

with expect_error("Could not run 'aten::sqrt.out'", lines=1):
    x.sqrt()

# %%
# Autocast fails sooner, even on an operator that we did implement. It switches on a key
# of our own, ``AutocastPrivateUse1``, whose row is empty in every table. (The message
# spells it with the device's name.)

with torch.autocast("toy"), expect_error("Autocast", lines=1):
    x * y

# %%
# Fill every table at once
# ------------------------
# A *boxed* kernel takes its arguments as a stack of tagged values, so one function fits
# every schema. Registered for the namespace ``_``, it becomes a key's *fallback*, and
# runs for each operator that has nothing better. Ours borrows the CPU's kernel.
#
# .. literalinclude:: /../cpp/dispatcher/toy/fallback.cpp
#    :region: fallback
#
# For autocast we have nothing to do, and a *fallthrough* says so. It is not a kernel
# that redispatches. The dispatcher masks the key out before it chooses, so it costs
# nothing and never shows in a trace.
#
# .. literalinclude:: /../cpp/dispatcher/toy/fallback.cpp
#    :region: fallthrough

before = explain("aten::sqrt.out")
build.load("toy_fallback")

with torch.autocast("toy"):
    assert (x * y).cpu().tolist() == [12.0, 60.0]
torch.testing.assert_close(x.sqrt().cpu(), x.cpu().sqrt())

explain("aten::sqrt.out").since(before).show("AutocastPrivateUse1", "PrivateUse1")

# %%
# Run the custom operator
# -----------------------
# ``demo::squared_norm`` gets a kernel for the device in the same way as ``aten::mul``.
#
# .. literalinclude:: /../cpp/dispatcher/toy/arithmetic.cpp
#    :region: custom
#
# We never loaded its CPU kernel, so nothing here can be borrowed from that. The
# composite ``length`` and the :doc:`autograd kernel <autograd>` are the libraries of the
# earlier pages, which know nothing of this device.

length, squared_norm = torch.ops.demo.length, torch.ops.demo.squared_norm
x.requires_grad_()

with trace(length, squared_norm, "aten::sqrt", "aten::sqrt.out") as calls:
    result = length(x, y)

assert result.cpu().tolist() == [5.0, 13.0]
assert calls.keys(squared_norm) == ["AutogradPrivateUse1", "PrivateUse1"]
assert calls.steps[-1].entry.source == "fallback"
calls

# %%
# Only the last row leaves the device. Gradients work too, so we can train: move some
# points until each is at distance 1 from the origin, and do the same on the CPU with
# plain PyTorch.


def train(length, device):
    points = [row.to(device, copy=True).requires_grad_() for row in a[:2]]
    optimizer = torch.optim.SGD(points, lr=0.25)
    for _ in range(20):
        optimizer.zero_grad()
        (length(*points) - 1).square().sum().backward()
        optimizer.step()
    assert points[0].grad.device.type == device
    return [point.detach().cpu() for point in points]


on_toy = train(length, "toy")
torch.testing.assert_close(on_toy, train(torch.hypot, "cpu"))
torch.testing.assert_close(torch.hypot(*on_toy), torch.ones(3))
print("distances:", torch.hypot(*on_toy))

# %%
# Find what to write next
# -----------------------
# On real hardware each trip through the fallback means two transfers. A trace of your
# model is the list of kernels to write, most wanted first.

with trace() as calls:
    (length(x, y) - 1).square().sum()

borrowed = Counter(
    step.operator
    for step in calls.steps
    if (step.entry.key, step.entry.source) == ("PrivateUse1", "fallback")
)
assert "aten::sqrt.out" in borrowed and "demo::squared_norm" not in borrowed
for name, count in borrowed.most_common():
    print(count, name)

# %%
# For your own device
# -------------------
# - Replace the allocator, the guard, the copies and ``resize_`` with calls to your
#   driver.
# - Start with the fallback, so that models run on the first day, then work down the list.
# - Leave implicit composites alone if you can. A backend kernel beside one
#   :doc:`takes its derivative away <alias_keys>`, unless PyTorch has a formula too. Check
#   first, with ``opsmith dispatch OPERATOR --register PrivateUse1``.
# - Random numbers, pinned memory and saving tensors each need further hooks.
