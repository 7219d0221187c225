"""
Add your own backend
====================

You can add a device without changing PyTorch. The XLA backend, for example, is a
separate package that registers kernels for PyTorch's operators just as we did for ours.
XLA has a dispatch key of its own, and PyTorch reserves the key ``PrivateUse1`` for a
device that has none.

Here you will build a device called ``toy`` from a handful of kernels, and add one
fallback that runs the other operators on the CPU. Then you will train through our
custom operator on it. Its memory is ordinary host memory, so it needs no hardware.
"""

# sphinx_gallery_order = 6
# sphinx_gallery_after = "dispatcher/alias_keys"

# %%
# Make it a device
# ----------------
# Before any operator can run, a device needs three things: an allocator, a *device
# guard* that selects the current device and stream, and *hooks* through which PyTorch
# asks about the device's state.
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
# This block registers kernels in ``aten``, the namespace of PyTorch's own operators.
# Any library may do that.
#
# .. literalinclude:: /../cpp/dispatcher/toy/memory.cpp
#    :region: register
#
# In Python, name the device and register a module for it. That becomes ``torch.toy``,
# the counterpart of ``torch.cuda``.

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
# We wrote no derivative, and no kernel for ``.T`` either. PyTorch registered those
# under :doc:`alias keys <alias_keys>`, which cover a new backend from the start. Count
# how many ``aten`` operators get their kernel that way:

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
labels = {
    "PrivateUse1": "our kernel",
    "CompositeImplicitAutograd": "implicit\ncomposite",
    "CompositeExplicitAutograd": "explicit\ncomposite",
    "CompositeExplicitAutogradNonFunctional": "non-functional\ncomposite",
    "no kernel": "no kernel",
}

figure, axes = plt.subplots(figsize=(4.6, 3.2), layout="constrained")
colors = ["#ffb84d", *["#7fd196"] * 3, "#afb8c1"]
bars = axes.barh(list(labels.values()), [counts[key] for key in labels], color=colors)
axes.bar_label(bars, padding=3)
axes.margins(x=0.15)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
axes.set(title="What runs aten operators on toy", xlabel="operators")
plt.show()

# %%
# A composite works only if the operators that it calls do, and many end up calling one
# that has no kernel. The composite of ``sqrt``, for example, calls its *out variant*,
# the overload that writes into a tensor that it is given:

with expect_error("Could not run 'aten::sqrt.out'", lines=1):
    x.sqrt()

# %%
# Under ``torch.autocast``, even an operator that we did implement fails. Autocast turns
# on the key ``AutocastPrivateUse1``, which has neither kernels nor a fallback yet. (The
# message spells the key with the device's name.)

with torch.autocast("toy"), expect_error("Autocast", lines=1):
    x * y

# %%
# Fill every table at once
# ------------------------
# A *boxed* kernel takes its arguments as a stack of tagged values, so one function fits
# every schema. Registered for the namespace ``_``, which means all namespaces, it
# becomes a key's *fallback*. It runs for each operator that has no other kernel for
# that key. Ours runs the operator's CPU kernel.
#
# .. literalinclude:: /../cpp/dispatcher/toy/fallback.cpp
#    :region: fallback
#
# Our device has no casts to make under autocast, so we register a *fallthrough* for
# that key. A fallthrough is not a kernel that redispatches. The dispatcher drops the
# key before it chooses a kernel, so nothing runs and nothing shows in a trace.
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
# We never loaded its CPU kernel, so the fallback could not run it. The composite
# ``length`` and the :doc:`autograd kernel <autograd>` come from the same libraries as
# on the earlier pages, with no change for this device.

length, squared_norm = torch.ops.demo.length, torch.ops.demo.squared_norm
x.requires_grad_()

with trace(length, squared_norm, "aten::sqrt", "aten::sqrt.out") as calls:
    result = length(x, y)

assert result.cpu().tolist() == [5.0, 13.0]
assert calls.keys(squared_norm) == ["AutogradPrivateUse1", "PrivateUse1"]
assert calls.steps[-1].entry.source == "fallback"
calls

# %%
# Only the last call in the trace falls back to the CPU. Gradients work too, so we can
# train. We move some points until each is at distance 1 from the origin, and compare
# with the same training on the CPU in plain PyTorch.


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
# On real hardware, each call of the fallback copies its inputs to the CPU and its
# results back. Trace your model's forward pass and count those calls to see which
# kernels to write first.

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
# - Start with the fallback, so that models run early, and then replace its most
#   frequent calls with kernels.
# - If you can, do not add a kernel to an operator that has an implicit composite. On
#   your backend it would :doc:`lose its derivative <alias_keys>`, unless PyTorch has a
#   formula for it too. Check first, with
#   ``opsmith dispatch OPERATOR --register PrivateUse1``.
# - Random numbers, pinned memory and saving tensors each need further hooks.
#
# Next: :doc:`triton_kernels`.
