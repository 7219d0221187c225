"""
Wrong inputs and damaged files
==============================

These are mistakes in using a finished program, so no check of its project can see them.
ExecuTorch's runtime accepts some of them silently. :func:`opsmith.pte.load` and a
project's runner refuse them all.
"""

# sphinx_gallery_order = 2
# sphinx_gallery_terminal = True
# sphinx_gallery_after = "start/first_operator"

# %%
# Wrong values from a channels_last input
# ---------------------------------------
# The runtime ignores an input's strides, and reads its memory in the order that the program
# was exported for. That gives wrong results with built-in operators too.
# From ExecuTorch 1.6 the Python binding reorders such an input for you. In C++, make it
# contiguous yourself.

from importlib.metadata import version
from pathlib import Path

import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

from opsmith import pte
from opsmith.tutorial import expect_error

images = torch.arange(24.0).reshape(2, 3, 2, 2)
shapes = ({0: torch.export.Dim("batch", max=4)},)
exported = torch.export.export(torch.nn.ReLU(), (images,), dynamic_shapes=shapes)
# A generated project's export.py records the smallest shape for you, like this.
smallest = {"forward_min_shape_v1_0": [0, 3, 2, 2]}
lowered = to_edge(exported, constant_methods=smallest).to_executorch()
Path("relu.pte").write_bytes(lowered.buffer)

stock = Runtime.get().load_program("relu.pte").load_method("forward")
checked = pte.load("relu.pte")

channels_last = images.contiguous(memory_format=torch.channels_last)
is_right = torch.equal(stock.execute([channels_last])[0], images.relu())
print(f"ExecuTorch {version('executorch')} gives the right values: {is_right}")
before_1_6 = version("executorch").startswith("1.5.")
assert is_right != before_1_6
with expect_error("is channels_last"):
    checked(channels_last)

# %%
# Where it goes wrong, the numbers are all there, in the wrong places.

import matplotlib.pyplot as plt

results = {
    "PyTorch": channels_last.relu(),
    "ExecuTorch": stock.execute([channels_last])[0],
}
figure, panels = plt.subplots(1, 2, figsize=(4.6, 2.1), layout="constrained")
for axes, (title, result) in zip(panels, results.items(), strict=True):
    axes.imshow(result[0].flatten(1), cmap="Oranges")
    axes.set(
        title=title, xlabel="pixel", ylabel="channel", xticks=range(4), yticks=range(3)
    )
plt.show()

# %%
# An input of the wrong dtype or shape
# ------------------------------------
# .. symptoms::
#
#    has unexpected scalar type
#    has dtype … but the method expects
#    Attempted to change the tensor rank
#    has rank … but the method expects rank
#    Attempted to resize a static tensor
#    set_inputs() … failed
#    NotSupported
#    0x12
#    0x10
#
# The runtime checks an input's dtype and rank, and each size of a static input. The wrong
# dtype gives ``0x12``, which is the code for ``InvalidArgument``. Convert the input, or export
# again with the dtype that you have. A size that has to vary needs ``dynamic_shapes`` at export.
# From ExecuTorch 1.6, Python gives a ``ValueError`` for the dtype and the rank, with no code.

static = to_edge(torch.export.export(torch.nn.ReLU(), (images,))).to_executorch()
stock_static = Runtime.get().load_program(static.buffer).load_method("forward")
for method, refused, message in [
    (stock, images.double(), "0x12" if before_1_6 else "has dtype Double"),
    (stock, images.flatten(1), "0x10" if before_1_6 else "has rank 2"),
    (stock_static, torch.ones(2, 2, 2, 2), "0x10"),
]:
    with expect_error(message):
        method.execute([refused])

# %%
# But once one size is dynamic, it no longer compares the others with those that were
# exported. Any shape of the right rank passes, if its elements fit.

print("The stock runtime returns", stock.execute([torch.ones(2, 2, 2, 2)])[0].shape)
with expect_error("has shape [2, 2, 2, 2]"):
    checked(torch.ones(2, 2, 2, 2))

# %%
# An input is beyond the bound
# ----------------------------
# .. symptoms::
#
#    Attempted to resize a bounded tensor
#    set_inputs() … 0x10
#    dimension … of input … must be
#    NotSupported
#    0x10
#
# Memory was planned for the ``max`` that you gave the dynamic size. Export again with a larger
# one, or send the input in pieces. ``0x10`` is the code for ``NotSupported``. In a packed folder,
# ``fault_in_inputs`` names the dimension before the call. It also catches what the runtime lets
# through: a size that is too small, or that differs from another input's.

with expect_error("0x10"):
    stock.execute([torch.ones(5, 3, 2, 2)])
with expect_error("exported for [0..4, 3, 2, 2]"):
    checked(torch.ones(5, 3, 2, 2))

# %%
# A truncated file, error 0x23
# ----------------------------
# .. symptoms::
#
#    Failed to load program
#    Program identifier … != expected
#    data may be truncated or corrupt
#    InvalidProgram
#    No method named
#    0x23
#
# The runtime mostly says ``0x23``, the code for ``InvalidProgram``. Depending on where the file
# was cut, it can also say ``0x12``, or ``No method named 'forward'``.

Path("cut.pte").write_bytes(Path("relu.pte").read_bytes()[:600])
with expect_error("0x"):
    Runtime.get().load_program("cut.pte").load_method("forward")

# %%
# A file that is no program at all, such as the ``.pt2`` file or a pointer from Git LFS, also
# gives ``0x23``.

torch.export.save(exported, "relu.pt2")
with expect_error("0x:23" if before_1_6 else "0x23"):
    Runtime.get().load_program("relu.pt2")

# %%
# ``opsmith inspect`` names the cause. Copy or download the file again.

from opsmith.tutorial import shell

shell("opsmith inspect cut.pte", status=2, containing="cut short")
