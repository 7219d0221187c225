"""
Grow a project to three real operators
======================================

Real operators take integer indices and half-precision weights, share their rows among
threads, train, and return as many results as the data calls for. Each of those is a
change to two bindings, which nobody should have to write.

Here you will build an embedding lookup, RMSNorm with a backward kernel, and non-maximum
suppression, in one project. You write kernels, references and samples, and no glue.
"""

# sphinx_gallery_order = 5
# sphinx_gallery_terminal = True

# %%
# A lookup, in two dtypes
# -----------------------
# A schema does not say which dtypes a tensor may have, so ``--dtype`` does. The result
# takes the dtype of the first floating argument unless you say otherwise.

import opsmith
from opsmith.tutorial import edit, enter_empty_folder, shell, write

enter_empty_folder()
shell(r"""opsmith new layers \
    --schema 'layer_ops::lookup(Tensor table, Tensor rows) -> Tensor' \
    --dtype table=float32,float16 --dtype rows=int64""")

# %%
# With two dtypes for ``table``, the core is a template. Both bindings choose ``T`` at run
# time, and the build compiles it once for each. A ``View<T>`` is a pointer and a shape.

kernels = opsmith.cpp_dir("start")
write("layers/core/lookup.cpp", (kernels / "lookup.cpp").read_text())

# %%
# The operator's Python file has its reference and its samples. It needs no fake kernel,
# because export can run this reference on tensors that have no values.

python = """
import torch

def reference(table, rows):
    return table.index_select(0, rows)

def samples():
    rows = torch.tensor([2, 0, 0, 6, 3])
    return [(torch.randn(7, 3), rows), (torch.randn(9, 8).half(), rows)]
"""
write("layers/layer_ops/operators/lookup.py", python)

# %%
# RMSNorm on several threads
# --------------------------
# ``opsmith add`` appends an operator. With ``--parallel`` its core is handed a loop that
# runs on PyTorch's threads in PyTorch, and on ExecuTorch's in ExecuTorch.

shell(r"""opsmith add layers --parallel \
    --schema 'layer_ops::norm(Tensor x, Tensor weight, float eps) -> Tensor'""")
write("layers/core/norm.cpp", (kernels / "norm.cpp").read_text())
python = """
import torch

def reference(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)

def samples():
    return [(torch.randn(200, 512), torch.randn(512), 0.1)]
"""
write("layers/layer_ops/operators/norm.py", python)

# %%
# Its gradient, in C++
# --------------------
# So far the gradient comes from the reference. A *backward operator* computes it in C++
# instead. Opsmith connects the two by the names in the schema. ``x``, ``weight`` and ``eps``
# come from the forward call, the remaining tensor is the gradient of its result, and ``grad_x``
# is the gradient of ``x``. The reference and the samples are derived from the forward
# operator's, so you write only the C++.
#
# Every row adds to ``grad_weight``, and two threads must not add to one sum. So each gets
# its own, in *scratch* memory that ``plan`` reserves and the framework supplies.

schema = (
    "layer_ops::norm_backward(Tensor grad, Tensor x, Tensor weight, float eps)"
    " -> (Tensor grad_x, Tensor grad_weight)"
)
shell(rf"""opsmith add layers --gradient-of norm --parallel --scratch \
    --schema '{schema}'""")
write("layers/core/norm_backward.cpp", (kernels / "norm_backward.cpp").read_text())

# %%
# A result whose size depends on values
# -------------------------------------
# Non-maximum suppression keeps each box that no better box overlaps. ExecuTorch sets memory
# aside before it knows how many that is, so the result is *bounded*: ``plan`` gives the
# largest possible size, and ``compute`` shrinks the shape to what it filled.

shell(r"""opsmith add layers --dtype keep=int64 --bounded keep \
    --schema 'layer_ops::nms(Tensor boxes, Tensor scores, float threshold) -> Tensor keep'""")
write("layers/core/nms.cpp", (kernels / "nms.cpp").read_text())

# %%
# This reference branches on values, so export cannot run it. The function ``fake`` is the
# fake kernel in its place, and gives the same bound as ``plan``.

python = """
import torch
from layer_ops import tracing

def reference(boxes, scores, threshold):
    low, high = boxes[:, :2], boxes[:, 2:]
    sides = torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)
    shared, areas = sides.clamp(min=0).prod(2), (high - low).prod(1)
    overlaps = shared / (areas[:, None] + areas - shared) > threshold
    keep = []
    for box in scores.argsort(descending=True, stable=True).tolist():
        if not overlaps[box, keep].any():
            keep.append(box)
    return torch.tensor(keep, dtype=torch.int64)

def samples():
    corners = torch.rand(30, 2)
    return [(torch.cat([corners, corners + 0.4], 1), torch.rand(30), 0.2)]

def fake(boxes, scores, threshold):
    return scores.new_empty(tracing.up_to(scores.shape[0]), dtype=torch.int64)
"""
write("layers/layer_ops/operators/nms.py", python)

# %%
# Change the description
# ----------------------
# That kernel sorts in scratch memory, and we forgot to ask for any. The commands only
# wrote their options into ``opsmith.toml``, so that is where to put it right.

edit("layers/opsmith.toml", 'bounded = ["keep"]', 'bounded = ["keep"]\nscratch = true')
shell("opsmith check layers", status=1, containing="not-synced")

# %%
# ``opsmith sync`` writes the bindings and headers again. It never touches a file that you
# have edited, but prints the signatures that such a file now needs. Our kernel has them already.

shell("opsmith sync layers", containing="Scratch& scratch")

# %%
# Check them all
# --------------
# The example model still calls the placeholder's lookup, so give it all three operators.

model = """
import torch
import layer_ops

class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.randn(50, 16).half())
        self.weight = torch.nn.Parameter(torch.randn(16))

    def forward(self, labels, boxes):
        features = layer_ops.lookup(self.table, labels).float()
        scores = layer_ops.norm(features, self.weight, 1e-6).sum(1)
        return layer_ops.nms(boxes, scores, 0.2)

def example():
    corners, count = torch.rand(20, 2), torch.export.Dim("count", max=100)
    inputs = (torch.randperm(20), torch.cat([corners, corners + 0.4], 1))
    return Detector().eval(), inputs, ({0: count}, {0: count})
"""
write("layers/layer_ops/model.py", model)
shell("opsmith check layers")

# %%
# Each operator went through every stage, and then the model went through its own. While you
# work on one operator, ``--operator nms`` leaves out the others.
#
# Use them
# --------
# In Python, compare the gradient with that of PyTorch's own RMSNorm in float64. We run our
# kernels on three threads, so that the rows do not divide evenly.

import sys

import torch

from opsmith.build import build_project
from opsmith.tutorial import expect_error

build_project("layers", targets=["layer_ops_torch"]).load("layer_ops_torch")
sys.path.insert(0, "layers")
import layer_ops

torch.manual_seed(0)
x, weight, upstream = torch.randn(301, 640), torch.randn(640), torch.randn(301, 640)
inputs = (x.requires_grad_(), weight.requires_grad_())
threads = torch.get_num_threads()
torch.set_num_threads(3)
ours = torch.autograd.grad(layer_ops.norm(x, weight, 1e-6), inputs, upstream)
torch.set_num_threads(threads)

exact = torch.nn.functional.rms_norm(x.double(), [640], weight.double(), 1e-6)
torch.testing.assert_close(ours, torch.autograd.grad(exact, inputs, upstream.double()))

with expect_error("table must have dtype Float or Half, got Double"):
    layer_ops.lookup(torch.ones(3, 2, dtype=torch.float64), torch.tensor([0]))

# %%
# A dtype that was not listed is an error that names the argument. And here is what
# suppression keeps of forty boxes, found in three crowds.

import matplotlib.pyplot as plt

centres = torch.tensor([[1.0, 1.0], [3.0, 1.6], [5.0, 0.9]])
corners = centres[torch.arange(40) % 3] + 0.12 * torch.randn(40, 2)
boxes, scores = torch.cat([corners - 0.5, corners + 0.5], 1), torch.rand(40)
keep = layer_ops.nms(boxes, scores, 0.2).tolist()
best = [crowd + 3 * int(scores[crowd::3].argmax()) for crowd in range(3)]
assert sorted(keep) == sorted(best)

figure, axes = plt.subplots(figsize=(4.6, 2.3), layout="constrained")
for index, (left, top, _, _) in enumerate(boxes.tolist()):
    style = (
        {"ec": "#e08a00", "lw": 3, "zorder": 2} if index in keep else {"ec": "#8c959f"}
    )
    axes.add_patch(plt.Rectangle((left, top), 1, 1, fill=False, **style))
axes.set(xlim=(0, 6), ylim=(0, 2.5), aspect="equal", xticks=[], yticks=[])
axes.set_title(f"{len(keep)} of {len(boxes)} boxes kept")
plt.show()

# %%
# Time them
# ---------
# ``opsmith bench`` runs each operator and its reference on the samples, interleaved.

# sphinx_gallery_alone = True
shell("opsmith bench layers --operator nms", containing="executorch")

# %%
# A loop in Python is an easy reference to beat, and one that neither compiles nor exports,
# which is the usual reason to write a kernel. A call costs microseconds before the kernel
# starts, so give the benchmark samples of the sizes that your model has.
#
# For your own operators
# ----------------------
# - ``--dtype weight=x`` makes one tensor follow another, so that only matching pairs are
#   compiled. Do the arithmetic of a ``Half`` in ``Wide<T>``, which is ``float``.
# - ``--schema aten::sort`` starts the ExecuTorch kernel for one of PyTorch's own operators.
# - If you have an extension already, ``opsmith init`` lets you check it as it is.
#
# :doc:`/reference/projects` has every type and option.
#
# Next: :doc:`catch_mistakes`.
