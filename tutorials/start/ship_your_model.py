"""
Use it in your model, and ship it
=================================

An operator is only useful inside a model, where it has to live beside built-in kernels
and a hardware backend. A device then needs the right ``.pte`` file and the right
libraries, and tells you little if one is missing.

Here you will put your operator in a feed-forward block, pack it for an app team, ask the
exported file what it needs, and run it from the C++ program.

.. image:: /_static/shipping.svg
   :alt: An application needs the .pte file, your kernel, and the built-in kernels and backends.
"""

# sphinx_gallery_order = 7
# sphinx_gallery_terminal = True
# sphinx_gallery_after = "start/edit_the_kernel"
# sphinx_gallery_thumbnail_path = "_static/shipping.svg"

# %%
# Put it in a model
# -----------------
# We start from the SwiGLU operator of :doc:`edit_the_kernel`.

import opsmith
from opsmith.tutorial import edit, enter_empty_folder, revise, shell, write

enter_empty_folder()
shell("opsmith new block")
revise(
    "block/core/scaled_add.cpp", (opsmith.cpp_dir("start") / "swiglu.cpp").read_text()
)
edit(
    "block/my_ops/operators/scaled_add.py",
    "x + alpha * y",
    "x * torch.sigmoid(alpha * x) * y",
)

# %%
# The project's ``model.py`` needs one function, ``example``, which returns the model, example
# inputs, and which of their sizes may vary. The weights of that model are the ones that you
# ship, so load your trained weights there. Ours stay random.
#
# A project hands the linear layers to XNNPACK, ExecuTorch's fast CPU backend. XNNPACK takes
# the stretches of the graph that it can run, called *partitions*, and leaves the rest, such
# as our operator, to kernels.

python = """
import torch
import my_ops

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = torch.nn.Linear(16, 64)
        self.up = torch.nn.Linear(16, 64)
        self.down = torch.nn.Linear(64, 16)

    def forward(self, x):
        return self.down(my_ops.scaled_add(self.gate(x), self.up(x), 1.0))

def example():
    tokens = torch.export.Dim("tokens", max=32)
    return Block().eval(), (torch.randn(4, 16),), ({0: tokens},)
"""
write("block/my_ops/model.py", python)

# %%
# Pack it for an app
# ------------------
# ``opsmith pack`` checks the project, and the model too, lowered as ``export.py`` says. It
# repeats no stage that an earlier check has passed. If all is well, it writes a folder that an
# app team builds with CMake alone: the program, your kernel's sources, an example, and a
# self-test.

shell("opsmith pack block --out app", containing=["Split by", "self-test passes"])
shell("ls -C app")

# %%
# Our operator splits what would have been one partition, which has a cost.
# :doc:`../models/model_to_app` measures a model with its kernel and without.
#
# That folder is all that you need to hand over. The rest of this page makes the program and runs it
# by hand, to show what an application depends on.
#
# Export it
# ---------
# Once the project is installed, with ``pip install ./block``,
# ``python -m my_ops.export block.pte`` would write the file. Here we export from a Python
# session instead, because we want to keep the model's random weights for a comparison.

import sys
from pathlib import Path

import torch

from opsmith.build import build_project

build = build_project("block")
build.load("my_ops_torch")
sys.path.insert(0, "block")

from my_ops.export import lower
from my_ops.model import example

model, inputs, dynamic_shapes = example()
exported = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
print(Path("block.pte").write_bytes(lower(exported).buffer), "bytes")

# %%
# Ask the file what it needs
# --------------------------
# Do this before you send a program to anyone. ``opsmith inspect`` compares the file with the
# stock runtime, and if nothing is missing it runs the program on made-up inputs.

shell("opsmith inspect block.pte", status=1, containing="scaled_add.out  MISSING")

# %%
# As it should, it finds our kernel missing: whoever runs this file needs our library.
# Given that library, it finds nothing missing. In a shell, build the project with
# ``cmake -S block -B block/build && cmake --build block/build`` and add
# ``--library block/build/libmy_ops_executorch.so``. Our Python session has built it already:

from opsmith import pte

assert pte.inspect("block.pte", [build.path("my_ops_executorch")]).ok

# %%
# Run it
# ------
# The runner has our kernel and XNNPACK linked in. Fetch it, and save an input with a number
# of tokens that export never saw. Save it transposed as well, for a mistake further down.

import shutil

import numpy as np

shutil.copy(build.path("my_ops_runner"), ".")
x = torch.randn(9, 16)
np.save("x.npy", x.numpy())
np.save("transposed.npy", x.T.numpy())

# %%

shell("./my_ops_runner block.pte --input x.npy --output out.npy")

# %%
# The result matches the block written in plain PyTorch:

expected = model.down(torch.nn.functional.silu(model.gate(x)) * model.up(x))
torch.testing.assert_close(torch.from_numpy(np.load("out.npy")), expected)

# %%
# Finally, the mistake: an input the wrong way round. For an input with a dynamic size,
# ExecuTorch itself checks the dtype, the rank and that the elements fit, so it would accept
# this one. The runner checks each size, and so does :func:`opsmith.pte.load` in Python.

shell(
    "./my_ops_runner block.pte --input transposed.npy",
    status=1,
    containing="has shape [16, 9]",
)

# %%
# For your own application
# ------------------------
# - Add the project with ``add_subdirectory`` and link ``my_ops::kernels``. The runner's
#   ``inputs.cpp`` is worth taking along.
# - :doc:`/reference/packing` has the steps for Android and iOS.
# - For Python users, ``pip install .`` in the project makes ``import my_ops`` work.
# - In your own tests, call :func:`opsmith.check.assert_passes`.
#
# The :doc:`ExecuTorch chapter <../executorch/index>` shows what the project has been doing
# for you.
