"""
From a model to an app
======================

A model that exports is not yet one to ship. It has to give PyTorch's results in ExecuTorch,
and it has to be fast there.

Here you will take a pretrained image classifier to a folder that an app team builds with
CMake. On the way you will hand it to XNNPACK, quantize it to int8 and give it one kernel of
your own, and you will measure each step. If all you need is the folder,
:ref:`one command <from-your-model>` writes it.
"""

# sphinx_gallery_order = 1
# sphinx_gallery_terminal = True
# sphinx_gallery_after = ""
# sphinx_gallery_requires = ["model:timm/resnet18.a1_in1k"]

# %%
# The model
# ---------
# The network is ResNet-18, with Ross Wightman's ImageNet weights. An app gets a camera frame,
# which is bytes in rows, columns and colors. So the model also halves the frame, and turns it
# into the normalized floats that the network was trained on.
#
# Open a terminal and a Python session in an empty folder.

from opsmith.tutorial import enter_empty_folder, shell, write

enter_empty_folder()
python = """
import torch

def to_input(frame, mean, deviation):
    image = frame.float().permute(2, 0, 1)[None]
    return (torch.nn.functional.avg_pool2d(image, 2) - mean) / deviation

class Classifier(torch.nn.Module):
    def __init__(self, prepare, network):
        super().__init__()
        self.prepare, self.network = prepare, network

    def forward(self, frame):
        image = self.prepare(frame, 114.0, 58.0)
        return self.network(image)
"""
write("classifier.py", python)

# %%
# Our frame is a portrait of Grace Hopper, which comes with Matplotlib.

import sys

import matplotlib.pyplot as plt
import torch
from matplotlib.cbook import get_sample_data

from opsmith.tutorial.resnet import ResNet18, class_names

sys.path.insert(0, "")
from classifier import Classifier, to_input

photo = torch.tensor(plt.imread(get_sample_data("grace_hopper.jpg")))
frame = photo[100:548, 32:480].contiguous()
network, names = ResNet18(), class_names()
expected = Classifier(to_input, network)(frame)
print(names[expected.argmax()])


def save(model, file):
    torch.export.save(torch.export.export(model, (frame,)), file)


save(Classifier(to_input, network), "float.pt2")

# %%
# Step 1: XNNPACK
# ---------------
# ExecuTorch's own kernels are written to run anywhere, and most are slow. XNNPACK is a
# *delegate*: a library of fast CPU kernels that takes over whole stretches of the graph, called
# *partitions*. Opsmith uses it unless you say otherwise.
#
# ``opsmith bench`` lowers the model, makes sure that it gives PyTorch's results, and then times
# each part of the program.

# sphinx_gallery_alone = True
shell("opsmith bench float.pt2", containing="XnnpackBackend")

# %%
# Nearly all of the time is in one partition, which holds the convolutions. That is the place to
# start.
#
# Step 2: int8
# ------------
# PT2E, PyTorch's quantization for exported models, has three steps. ``prepare_pt2e`` puts an
# observer on each tensor that XNNPACK could hold in int8. You then run typical inputs, so that
# the observers learn each tensor's range. ``convert_pt2e`` fixes those ranges.
#
# We calibrate on six crops of one photo. For a real app, use a few hundred real frames.

from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

crops = [photo[y : y + 448, x : x + 448] for y in (0, 50, 150) for x in (0, 64)]
images = [to_input(crop, 114.0, 58.0).contiguous() for crop in crops]
config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
observed = prepare_pt2e(
    torch.export.export(network, (images[0],)).module(),
    xnnpack.XNNPACKQuantizer().set_global(config),
)
for image in images:
    observed(image)
quantized = convert_pt2e(observed)
save(Classifier(to_input, quantized), "int8.pt2")

# %%

shell("opsmith bench int8.pt2", containing="_to_dim_order_copy")

# %%
# The convolutions are much faster now, so the work on the frame has become a larger share. It
# takes several passes over memory: a conversion to float, a change of layout, and then, inside
# the partition, the pooling and the arithmetic.
#
# Step 3: one kernel
# ------------------
# One loop can do all of that, and read each byte once. Start a project for it:

shell(r"""opsmith new camera --dtype frame=uint8 --dtype out=float32 \
    --schema 'camera_ops::to_input(Tensor frame, float mean, float deviation) -> Tensor'""")

# %%
# ``plan`` checks the arguments and sizes the result, and ``compute`` fills it.

import opsmith

kernel = (opsmith.cpp_dir("start") / "to_input.cpp").read_text()
write("camera/core/to_input.cpp", kernel)

# %%
# The *reference* is the same step in plain PyTorch, and the *samples* are calls to test it with.

python = """
import torch

def reference(frame, mean, deviation):
    if frame.dim() != 3 or frame.shape[2] != 3 or frame.shape[0] % 2 or frame.shape[1] % 2:
        raise ValueError("frame must be [even, even, 3]")
    image = frame.float().permute(2, 0, 1)[None]
    return ((torch.nn.functional.avg_pool2d(image, 2) - mean) / deviation).contiguous()

def samples():
    return [(torch.randint(256, (8, 12, 3), dtype=torch.uint8), 114.0, 58.0)]
"""
write("camera/camera_ops/operators/to_input.py", python)

# %%
# Build the operator, put it in the model, and export once more.

from opsmith.build import build_project

build_project("camera", targets=["camera_ops_torch"]).load("camera_ops_torch")
sys.path.insert(0, "camera")
import camera_ops

save(Classifier(camera_ops.to_input, quantized), "final.pt2")

# %%
# ``sync --for`` makes that the project's model. Run it again whenever you export a new one.

shell("opsmith sync camera --for final.pt2", containing="model.pt2")

# %%
# A fast kernel can still make a model slower, because XNNPACK has to stop before it and start
# again after it. So in a project, ``bench`` also times the whole model twice: with your kernel,
# and with the reference in its place.

shell(
    "opsmith bench camera --model",
    containing=["with references", "camera_ops::to_input"],
)

# %%
# Our operator comes before the first partition, so it splits none. For one that does, a line
# ``Split by`` names the call.
#
# Hand it over
# ------------
# ``opsmith pack`` checks the kernel and the model, and writes the folder only if both pass.

shell("opsmith pack camera --out app", containing=["dB", "self-test passes"])

# %%
# The kernel had to match its reference to four digits. No such tolerance suits an int8 model:
# XNNPACK and PyTorch round a few values to different steps, and each layer passes that on. So the
# model is judged by its ratio of signal to noise, in which every 20 dB is one more right digit.
# The program is as close to the float model as PyTorch's quantized model is.
#
# Last, an independent test: the packed program, against the float model that we started from.

from opsmith import pte

build_project("camera", targets=["camera_ops_executorch"]).load("camera_ops_executorch")
(scores,) = pte.load("app/model.pte")(frame)
decibels = 20 * (expected.norm() / (scores - expected).norm()).log10()
print(f"{decibels:.0f} dB")
assert decibels > 20 and scores.argmax() in expected.topk(2).indices

best = expected[0].topk(4).indices.flip(0)
figure, (left, right) = plt.subplots(1, 2, figsize=(4.6, 2.3), layout="constrained")
left.imshow(frame)
left.axis("off")
for shift, label, shown in ((0.2, "float", expected), (-0.2, "packed", scores)):
    right.barh(torch.arange(4) + shift, shown[0].softmax(0)[best], 0.4, label=label)
right.set(yticks=range(4), yticklabels=[names[i] for i in best], xlabel="probability")
right.legend(frameon=False)
plt.show()

# %%
# For your own model
# ------------------
# - Start with ``opsmith inspect model.pt2``. If the model needs no kernel of yours,
#   ``opsmith pack model.pt2 --out app`` is the only other command.
# - Signal to noise says that the program is right. It does not say that int8 is good enough
#   for your task, so measure the accuracy on your own data too.
# - These times are from the machine that built this page. Measure again on the phone.
# - :doc:`/reference/packing` has the steps for Android and iOS.
#
# Next: :doc:`find_the_operator`.
