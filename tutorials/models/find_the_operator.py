"""
Find the operator that is wrong, or slow
========================================

A model can lower without an error, run without an error, and give nonsense. It can also be
right, and spend most of its time in one line that looks harmless.

Here you will meet both in one pretrained classifier, find the line behind each, and fix it.
"""

# sphinx_gallery_order = 2
# sphinx_gallery_terminal = True
# sphinx_gallery_requires = ["model:timm/resnet18.a1_in1k"]

# %%
# A model that is right in PyTorch
# --------------------------------
# This camera gives large frames in float16. The model takes out each colour's mean,
# shrinks the frame, and passes it to ResNet-18. As before, you need Opsmith's extra ``llm``, and a
# terminal and a Python session in an empty folder.

from opsmith.tutorial import edit, enter_empty_folder, shell, write

enter_empty_folder()
python = """
import torch
import torch.nn.functional as F
from opsmith.tutorial.resnet import ResNet18

class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = ResNet18()

    def forward(self, frame):
        tint = F.avg_pool2d(frame, 448)
        image = (frame.float() - tint.float()) / 58
        small = F.interpolate(image, size=224, mode="bicubic", antialias=False)
        return self.network(small)
"""
write("classifier.py", python)

# %%

import runpy

import matplotlib.pyplot as plt
import torch
from matplotlib.cbook import get_sample_data

from opsmith.tutorial.resnet import class_names

photo = torch.tensor(plt.imread(get_sample_data("grace_hopper.jpg")))
frame = photo[100:548, 32:480].permute(2, 0, 1)[None].contiguous().half()
names = class_names()


def export():
    model = runpy.run_path("classifier.py")["Classifier"]()
    exported = torch.export.export(model, (frame,))
    torch.export.save(exported, "model.pt2")
    return model(frame), exported


expected, exported = export()
print(names[expected.argmax()])

# %%
# Now lower it as ExecuTorch's guide does, and run it. Nothing complains:

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from opsmith import pte

edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
(by_hand,) = pte.load(edge.to_executorch().buffer)(frame)
print(names[by_hand.argmax()])
assert by_hand.argmax() != expected.argmax()

# %%
# Which operator is wrong?
# ------------------------
# Every result after a wrong one is wrong too, so comparing the outputs does not tell.
# ``opsmith inspect`` cuts the model into pieces. It gives each piece the inputs that it had in
# PyTorch, lowers it and runs it alone, and halves the pieces that fail.

# sphinx_gallery_excerpt = "inspect"
shell(
    "opsmith inspect model.pt2",
    status=1,
    containing=["aten::avg_pool2d", "classifier.py:11"],
)

# %%
# XNNPACK's kernel does its sums in float16, which holds nothing above 65,504. PyTorch's
# does them in a wider type. The script after ``Reproduce`` shows just that call, with no Opsmith
# in it, so you can attach it to a report.
#
# The way out is no guess: ``inspect`` lowered the whole model that way, and it was right.
# ``opsmith pack`` and ``opsmith bench`` apply it for you. We fix the source instead:

edit("classifier.py", "(frame, 448)", "(frame.float(), 448)")

# %%

expected, _ = export()

# %%
# Not every difference is a fault. Two right kernels round differently, and a deep model can make
# that grow. So when results differ, ``inspect`` first runs PyTorch with other rounding at every
# step. If PyTorch then differs as much from itself, and no piece is wrong alone, the verdict is
# rounding.
#
# Which operator is slow?
# -----------------------
# ``opsmith bench`` times a model only once it is right, so this run also tests the fix.

# sphinx_gallery_alone = True
shell("opsmith bench model.pt2", containing=["aten::index", "classifier.py:13"])

# %%
# The convolutions do nearly all of the arithmetic, and yet look at the share of the resize,
# which is ``aten::index``. XNNPACK has no bicubic resize, and ExecuTorch has no kernel for one, so
# lowering spells it out in dozens of small operators.
#
# The frame is exactly twice the size that the network takes, so averaging 2×2 pixels will do, and
# XNNPACK has that. It then takes all but a few conversions in one partition, which is a single
# call of the delegate.

edit(
    "classifier.py",
    'F.interpolate(image, size=224, mode="bicubic", antialias=False)',
    "F.avg_pool2d(image, 2)",
)

# %%

pooled, _ = export()

# %%

shell("opsmith bench model.pt2", containing="in 1 partition")

# %%
# Unlike the first fix, this one changes the model. So compare it with the one that you had. We
# have one frame for that, and you should use many:

assert pooled.argmax() == expected.argmax()

best = expected[0].topk(4).indices.flip(0)
figure, axes = plt.subplots(figsize=(4.6, 2.3), layout="constrained")
for shift, label, shown in ((0.2, "bicubic", expected), (-0.2, "averaged", pooled)):
    axes.barh(torch.arange(4) + shift, shown[0].softmax(0)[best], 0.4, label=label)
axes.set(yticks=range(4), yticklabels=[names[i] for i in best], xlabel="probability")
axes.legend(frameon=False)
plt.show()

# %%
# For your own model
# ------------------
# - Export it with inputs like those it will meet. This fault needs values as large as a
#   camera's. On ``torch.randn`` the result is right, and only a note warns of the operator.
# - In ``bench``, look first at the rows that are not ``XnnpackBackend``, and at the line
#   ``Kernels``. Those calls run outside the delegate.
# - :doc:`/reference/models` says what is run, and how the results are judged.
#
# Next: :doc:`write_a_rewrite`, for an operator that ExecuTorch lacks.
