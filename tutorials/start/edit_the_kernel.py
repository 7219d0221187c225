"""
Edit the kernel, and check after each step
==========================================

If you write an operator from nothing, you finish six steps before anything tells you whether
the first was right. It is far easier to start from one that works, and keep it working.

Here you will make a project of your own, turn its placeholder into SwiGLU, the gate in a
Llama's feed-forward block, and let ``opsmith check`` say what is left to do.
"""

# sphinx_gallery_order = 2
# sphinx_gallery_terminal = True

# %%
# Make a project
# --------------
# In an empty folder:

from opsmith.tutorial import edit, enter_empty_folder, revise, shell

enter_empty_folder()
shell("opsmith new gate")

# %%
# That is the project from :doc:`first_operator`, and it is yours: plain CMake and Python,
# with no dependency on Opsmith. Check it before you change anything.
#
# .. image:: /_static/stages.svg
#    :alt: The stages in order: toolchain, build, load, values, fake, gradients, compile,
#          export, out-variant, executorch, runner.

shell("opsmith check gate")

# %%
# The operator went through each stage, and then a small example model that calls it went
# through the last five.
#
# The project has two sample calls, yet the ``values`` stage made many more. It varies
# each sample's strides, sizes and dtypes. The kernel may refuse a variation with an
# error, as this one does for float64, but it may not crash or return wrong numbers.
#
# Change the arithmetic
# ---------------------
# SwiGLU multiplies one input by a smooth gate of the other. It has the placeholder's
# arguments and shapes, so only ``compute`` changes. Paste this command into the terminal, or make
# the edit in your editor.

import opsmith

revise(
    "gate/core/scaled_add.cpp", (opsmith.cpp_dir("start") / "swiglu.cpp").read_text()
)
shell("opsmith check gate", status=1, containing="wrong-values")

# %%
# The check stops at the first stage that fails, and says what to edit. Its **Reproduce**
# line is a script of plain PyTorch, for running under a debugger.
#
# This time the kernel is right and the *reference* is out of date. The reference is the
# operator in plain PyTorch, against which every runtime is compared. Write it in the most
# obvious way that you can, so that it does not share the kernel's mistakes.

edit(
    "gate/my_ops/operators/scaled_add.py",
    "x + alpha * y",
    "x * torch.sigmoid(alpha * x) * y",
)
shell("opsmith check gate")

# %%
# After two edits, the new operator runs everywhere that the old one did. Even its gradient
# is right, because the project differentiates the reference.
#
# Call it
# -------
# With ``alpha`` at 1, the gate is PyTorch's own ``silu``, so we can compare the two in
# Python. The check built the library in Opsmith's cache, and ``build_project`` finds it there.
# That loads the kernel alone: the fake kernel and the gradient come with ``import my_ops``.
# For everyday use, run ``pip install ./gate``, after which that import is all you need.

import matplotlib.pyplot as plt
import torch

from opsmith.build import build_project

build_project("gate", targets=["my_ops_torch"]).load("my_ops_torch")
x, ones = torch.linspace(-5, 3, 200), torch.ones(200)
torch.testing.assert_close(
    torch.ops.my_ops.scaled_add(x, ones, 1.0), torch.nn.functional.silu(x)
)

figure, axes = plt.subplots(figsize=(4.6, 2.8), layout="constrained")
for alpha in (0.5, 1.0, 4.0):
    axes.plot(x, torch.ops.my_ops.scaled_add(x, ones, alpha), label=f"alpha = {alpha}")
axes.set(title="The new kernel, with y = 1", xlabel="x")
axes.legend()
plt.show()

# %%
# For your own operator
# ---------------------
# - Keep ``opsmith check --watch`` running in a second terminal. It checks whenever you
#   save, and is quicker because it imports PyTorch only once.
# - While you work on the arithmetic, ``--until values`` leaves out the later stages.
# - Put the shapes that matter to you into ``my_ops/operators/scaled_add.py``.
#
# Next, :doc:`link_a_library` calls someone else's code from the kernel. To give an operator a
# name and arguments of its own, skip to :doc:`change_the_signature`.
