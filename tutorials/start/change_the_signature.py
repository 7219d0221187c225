"""
Change the signature
====================

An operator's arguments are spelled out in eight places: two schemas, two bindings, the
core, the fake kernel, the reference and the samples. Some disagreements between them give
no error at all, only wrong numbers.

Here you will have all eight generated from one schema, and then turn the result into RMS
normalization, with an optional weight and a default.

.. image:: /_static/signature.svg
   :alt: One schema gives all eight places.
"""

# sphinx_gallery_order = 4
# sphinx_gallery_terminal = True
# sphinx_gallery_after = "start/edit_the_kernel"
# sphinx_gallery_thumbnail_path = "_static/signature.svg"

# %%
# Start from a schema
# -------------------
# ``Tensor?`` is a tensor that may be ``None``.

from pathlib import Path

import opsmith
from opsmith.tutorial import enter_empty_folder, revise, shell, write

enter_empty_folder()
shell(r"""opsmith new norm \
    --schema 'norm_ops::rms_norm(Tensor x, Tensor? weight, float eps=1e-6) -> Tensor'""")

# %%
# All eight places now have the right types, and a placeholder that works. The generated header
# declares the two functions that you have to define:

shell(
    "grep -E '^(Status|void)' norm/generated/core/rms_norm.h",
    containing="std::optional<Input>",
)

# %%
# Write the kernel
# ----------------
# RMS normalization divides each row by its root mean square, and multiplies by a weight. The
# placeholder's weight had the shape of ``x``. This one has one value for each column.

write("norm/core/rms_norm.cpp", (opsmith.cpp_dir("start") / "rms_norm.cpp").read_text())

# %%
# PyTorch has this function built in, which makes the best kind of reference. The *samples*
# are the calls that the check starts from, and they need weights of the new shape. One has
# a large ``eps``, because otherwise no comparison would notice a kernel that ignored it.

python = """
import torch

def reference(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)

def samples():
    return [
        {"x": torch.randn(4, 6), "weight": torch.randn(6), "eps": 0.1},
        {"x": torch.randn(2, 3, 8), "weight": None, "eps": 1e-6},
    ]
"""
write("norm/norm_ops/operators/rms_norm.py", python)
shell("opsmith check norm", status=1, containing="weight must have")

# %%
# The operator passed every stage, and the failure is the model's. The example model still
# passes a weight of the placeholder's shape. Give it the new one, which has no dynamic size.

model = Path("norm/norm_ops/model.py")
text = model.read_text().replace("torch.randn(4, 3))", "torch.randn(3))")
revise(model, text.replace("({0: rows}, {0: rows})", "({0: rows}, None)"))
shell("opsmith check norm", containing="reused")

# %%
# This time only the model's stages ran. The check notes each file that a stage reads, and
# reuses the stage's pass until one of those changes.

# %%
# When the schema changes again
# -----------------------------
# Change it in ``opsmith.toml`` and run ``opsmith sync``. That writes the bindings and the
# header again. It leaves your own files alone, and prints the signatures that they now need.
#
# Lists, strings, keyword-only arguments, several results and mutated arguments all work.
# :doc:`/reference/projects` has the table of types.
#
# Next, :doc:`several_operators` adds dtypes, threads and a backward kernel. If your operator
# is finished, skip to :doc:`ship_your_model`.
