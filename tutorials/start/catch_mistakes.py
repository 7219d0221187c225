"""
Catch what ordinary tests miss
==============================

The usual test of a kernel compares it with PyTorch on a few random tensors, and runs
``torch.library.opcheck``. Most mistakes in C++ pass both, and wait for a user.

Here you will make three such mistakes in a softmax, watch the usual test accept each, and
see how ``opsmith check`` finds them from the same two samples.
"""

# sphinx_gallery_order = 6
# sphinx_gallery_terminal = True
# sphinx_gallery_after = "start/change_the_signature"
# sphinx_gallery_thumbnail_path = "_static/stages.svg"

# %%
# A right kernel
# --------------
# The operator computes ``softmax(a + t * b, dim)``, or the logarithm of that.

from pathlib import Path

import opsmith
from opsmith.tutorial import edit, enter_empty_folder, shell, write

enter_empty_folder()
shell(r"""opsmith new lab \
    --schema 'lab_ops::softmax(Tensor a, Tensor b, float t, int dim, bool take_log) -> Tensor'""")

kernel = Path("lab/core/softmax.cpp")
write(kernel, (opsmith.cpp_dir("mistakes") / "softmax.cpp").read_text())
python = """
import torch

def reference(a, b, t, dim, take_log):
    return (torch.log_softmax if take_log else torch.softmax)(a + t * b, dim)

def samples():
    shapes = (4, 3), (2, 3, 5, 7)
    return [(torch.randn(s), torch.randn(s), 0.5, -1, False) for s in shapes]
"""
write("lab/lab_ops/operators/softmax.py", python)
shell("opsmith check lab --until values")

# %%
# The check derived all those calls from the two samples, and its last line says how far each
# dimension got. It would also name any line of the kernel that no call reached. The usual
# test makes only the two calls:

test = """
import torch
from opsmith.build import build_project

build_project("lab", targets=["lab_ops_torch"]).load("lab_ops_torch")
from lab_ops.operators.softmax import reference, samples

for sample in samples():
    softmax = torch.ops.lab_ops.softmax.default
    torch.testing.assert_close(softmax(*sample), reference(*sample))
    torch.library.opcheck(softmax, sample, test_utils=("test_schema", "test_faketensor"))
print("The usual test passes.")
"""
write("lab/usual_test.py", test)

# %%
# A maximum that starts at zero
# -----------------------------
# The kernel subtracts the largest value to keep ``exp`` from overflowing. In exact arithmetic,
# subtracting any other number gives the same result. So this mistake is harmless on every
# input of ordinary size.

right, wrong = "largest = -std::numeric_limits<float>::infinity()", "largest = 0"
edit(kernel, right, wrong)
shell("python lab/usual_test.py", containing="passes")

# %%

# sphinx_gallery_excerpt = "failure"
found = ["extreme-values", "is nan"]
shell("opsmith check lab --until values", status=1, containing=found)

# %%
# Where a whole row is far below zero, every term underflows, and the kernel divides 0 by 0.
# The check found that by scaling a sample up. Then it shrank the call for as long as it
# still failed, and **Smallest** is what was left. Put the right start back:

# sphinx_gallery_excerpt = "fix"
edit(kernel, wrong, right)

# %%
# A dimension that does not exist
# -------------------------------
# Both samples use the last dimension. The check tries every other, and one beyond each end.

edit(kernel, "dim >= rank", "dim > rank")
shell("python lab/usual_test.py", containing="passes")
shell("opsmith check lab --until values", status=1, containing="argument-unchecked")

# %%
# You never told the check that ``dim`` is a dimension. It saw that the reference raises an
# error for that value, and so it requires the operator to raise one too.

edit(kernel, "dim > rank", "dim >= rank")

# %%
# A read past the end
# -------------------
# This line takes one element too many into the maximum. The result is still right, for the
# same reason as before. Nor does it crash, as the memory after a tensor is almost always readable.

overrun = (
    "if (line == lines - 1) largest = std::max(largest, std::min(a.data[end], 0.f));"
)
edit(kernel, "    float sum = 0;", f"    {overrun}\n    float sum = 0;")
shell("python lab/usual_test.py", containing="passes")

line = kernel.read_text().splitlines().index(f"    {overrun}") + 1
found = ["out-of-bounds", f"core/softmax.cpp:{line}\n"]
shell("opsmith check lab --until values --deep", status=1, containing=found)

# %%
# The check puts *guard zones* around each input, result and scratch array: bytes of a known
# value, and beyond them protected pages. Those show which tensor was overrun. With ``--deep``
# it also replayed the failing call under AddressSanitizer, which names the line.
#
# For your own operator
# ---------------------
# - Let the reference raise for whatever is not valid. It is the contract.
# - Run ``opsmith check --deep`` before you ship. It searches for longer, and also finds
#   races that have not yet changed a result, offsets that overflow 32 bits, and code that is
#   wrong only on Arm or on a microcontroller.
# - If NaN or infinity cannot reach your kernel, say ``skip = ["nan", "infinity"]`` in
#   ``opsmith.toml``. A passing check then lists them as not tried.
#
# :doc:`/reference/variations` has all that is varied, and how many mistakes that catches.
#
# Next: :doc:`ship_your_model`.
