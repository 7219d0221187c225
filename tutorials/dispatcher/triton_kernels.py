"""
Write a kernel in Triton
========================

Triton is a language for GPU kernels that you write in Python. It also has an interpreter,
which runs a kernel on the CPU, so you can find most mistakes on any machine.

Here you will make a Triton kernel an operator with ``triton_op``, export and compile a model
that calls it, and let ``opsmith check`` find two mistakes that an ordinary test misses.
Triton takes about 700 MB, and comes with PyTorch's CUDA build. Otherwise, on Linux, get it
with ``pip install triton``.
"""

# sphinx_gallery_order = 7
# sphinx_gallery_terminal = True
# sphinx_gallery_requires = ["package:triton"]
# sphinx_gallery_optional = ["gpu"]
# sphinx_gallery_thumbnail_path = "_static/blocks.svg"

# %%
# The kernel
# ----------
# The operator is RMS norm: each row over its root mean square, times a weight. Triton starts
# one *program* for each point of a *grid*, here one for each row. A program works on a
# *block* of elements, whose length has to be a power of two. A *mask* says which of them
# belong to the row.
#
# .. image:: /_static/blocks.svg
#    :alt: Three programs each have a block of 8 elements, of which a row fills 5 and 3 are masked.

from opsmith.tutorial import edit, enter_empty_folder, shell, write

enter_empty_folder()
kernel = """
import triton
import triton.language as tl

@triton.jit
def rms_norm_kernel(x, weight, out, width, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * width
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    row = tl.load(x + start + columns, mask=inside, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + eps)
    factors = tl.load(weight + columns, mask=inside).to(tl.float32)
    tl.store(out + start + columns, row * scale * factors, mask=inside)
"""
write("kernel.py", kernel)

# %%
# The operator
# ------------
# ``triton_op`` defines the schema from the type hints, as ``custom_op`` does. The difference
# is that ``torch.compile`` can look inside, and finds each launch by its ``wrap_triton``.
# A kernel sees only pointers, so the function checks the arguments and makes them contiguous.

operator = """
import torch
import triton
from kernel import rms_norm_kernel
from torch.library import triton_op, wrap_triton

@triton_op("lab::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    if x.dim() != 2 or weight.shape != x.shape[1:]:
        raise ValueError(f"weight is {weight.shape}, and x is {x.shape}")
    if weight.dtype != x.dtype or x.dtype not in (torch.float32, torch.float16):
        raise TypeError(f"weight is {weight.dtype}, and x is {x.dtype}")
    rows, width = x.shape
    out = x.new_empty(x.shape)
    if x.numel():
        block = triton.next_power_of_2(width)
        launch = wrap_triton(rms_norm_kernel)[(rows,)]
        launch(x.contiguous(), weight.contiguous(), out, width, eps, block)
    return out

@rms_norm.register_fake
def _(x, weight, eps):
    return x.new_empty(x.shape)

def reference(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)

def samples():
    return [(torch.randn(4, 16), torch.randn(16), 1e-5)]
"""
write("norm.py", operator)

# %%
# On a GPU, the function is its own :term:`fake kernel`, since a traced launch is only recorded.
# The interpreter would really run it, on tensors that have no data. That is why we register one.
#
# Export and compile
# ------------------
# ``TRITON_INTERPRET=1`` switches the interpreter on. It has to be set before Triton is imported.

script = """
import os
import torch
from norm import reference, rms_norm

class Model(torch.nn.Module):
    def forward(self, x, weight):
        return rms_norm(x, weight, 1e-5).relu()

is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
device, backend = ("cpu", "eager") if is_interpreted else ("cuda", "inductor")
x, weight = torch.randn(5, 300, device=device), torch.randn(300, device=device)

exported = torch.export.export(Model(), (x, weight))
print(*(node.target for node in exported.graph.nodes if node.op == "call_function"))
compiled = torch.compile(Model(), fullgraph=True, backend=backend)
for model in (Model(), exported.module(), compiled):
    torch.testing.assert_close(model(x, weight), reference(x, weight, 1e-5).relu())
print(f"Eager, exported and compiled, it is right on the device {device}.")
"""
write("try_it.py", script)
found = ["lab.rms_norm.default aten.relu.default", "it is right"]
shell("TRITON_INTERPRET=1 python try_it.py", containing=found)

# %%
# The exported graph keeps the operator whole. Inductor would compile the launch together with
# what is around it, but only for a GPU. So under the interpreter we ask for the ``eager``
# backend, which shows only that the model makes one graph. With a GPU, run
# ``python try_it.py`` without the variable. The machine that built this page says:

import subprocess
import sys

import torch

if torch.cuda.is_available():
    print(printed := subprocess.check_output([sys.executable, "try_it.py"], text=True))
    assert "right on the device cuda" in printed
else:
    print("There is no GPU here, so the kernel was interpreted and never compiled.")

# %%
# Check it
# --------
# A :doc:`description </reference/checking>` names the operator, its reference and its samples.
# The samples have to be on the CPU. The interpreter is slow, so a check makes fewer and
# smaller calls by itself, and ``budget`` lowers that further.

description = """
format = 3
gradients = false
budget = { calls = 150, elements = 200000 }

[python]
module = "norm"

[[operators]]
name = "lab::rms_norm"
reference = "norm:reference"
samples = "norm:samples"

[files]
kernel = "kernel.py"
"""
write("opsmith.toml", description)
shell("TRITON_INTERPRET=1 opsmith check", containing="All is well")

# %%
# The last line says how far each dimension got.
#
# A load without a mask
# ---------------------
# The store is masked, so the weights beyond the row are never used, and every result stays
# right. But they lie outside the tensor. On a GPU that is an illegal memory access, on the
# day that the tensor ends where a page does.

edit("kernel.py", "weight + columns, mask=inside", "weight + columns")
found = ["reads past the end", "out-of-bounds"]
shell("TRITON_INTERPRET=1 opsmith check --until values", status=1, containing=found)

# %%
# A row longer than the block
# ---------------------------
# Put the mask back, and give the block a fixed length, as many kernels do.

edit("kernel.py", "weight + columns", "weight + columns, mask=inside")
edit("norm.py", "triton.next_power_of_2(width)", "256")
found = ["x=float32[1, 257]", "uninitialized-memory"]
shell("TRITON_INTERPRET=1 opsmith check --until values", status=1, containing=found)

# %%
# The check shrank the failing call until it had the exact limit. Either refuse longer rows, or
# loop over blocks, which a GPU needs anyway once a row no longer fits its registers. **Edit**
# names the description's ``kernel``, as the check cannot tell a kernel from its launch.
#
# What only a GPU shows
# ---------------------
# The interpreter runs one program after another, with NumPy. These mistakes are often reported
# of GPU kernels, and it sees only the first:
#
# .. list-table::
#    :header-rows: 1
#
#    * - Mistake
#      - What to do
#    * - Strides are ignored
#      - Call ``contiguous()``, or pass the strides to the kernel.
#    * - An offset overflows 32 bits
#      - ``program_id`` is an int32. Widen it before you multiply, as our kernel does.
#    * - A grid is too large
#      - Only its first axis may exceed 65,535. Put the rows there.
#    * - A barrier is missing
#      - Programs run in any order. Never read what another one of the same launch writes.
#    * - A launch goes to the wrong stream, and a CUDA graph leaves it out
#      - Triton uses the current stream of the current device. Launch under
#        ``torch.cuda.device(x.device)`` if you have several.
#    * - A failed launch goes unnoticed
#      - Errors surface in a later call. Set ``CUDA_LAUNCH_BLOCKING=1`` to find the right one.
#
# For your own operator
# ---------------------
# - Add a gradient with ``rms_norm.register_autograd``, as in :doc:`autograd`, and take
#   ``gradients = false`` out of the description.
# - A Triton kernel does not run on a phone. For that, write the same operator in C++:
#   :doc:`../start/first_operator`.
