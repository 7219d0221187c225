"""
From a real model to an app's folder
====================================

Nobody sets out to write an operator. You have a model, and ExecuTorch has no kernel for
something in it.

Here you will take DeepSeek-V3.2, as the ``transformers`` package defines it, past all
that it lacks, without writing C++. At the end the model gives PyTorch's results from C++, in a
folder that builds with CMake alone.
"""

# sphinx_gallery_order = 8
# sphinx_gallery_terminal = True
# sphinx_gallery_after = ""
# sphinx_gallery_requires = ["package:transformers"]

# %%
# The model
# ---------
# Its attention is *sparse*: a small network, the indexer, picks a few earlier tokens for
# each token to look at. It is also a *mixture of experts*: a router sends each token through a
# few of many small networks. The real weights are hundreds of gigabytes, so ours are **random**,
# and there is one narrow layer. The code, and so the operators, are the real ones.
#
# Open a terminal and a Python session in an empty folder.

import torch
from transformers import DeepseekV32Config, DeepseekV32ForCausalLM

config = DeepseekV32Config(
    num_hidden_layers=1,
    vocab_size=256,
    hidden_size=64,
    first_k_dense_replace=0,
    moe_intermediate_size=32,
    n_routed_experts=16,
    num_attention_heads=4,
    num_key_value_heads=4,
    q_lora_rank=32,
    kv_lora_rank=16,
    index_n_heads=32,
    index_topk=12,
    initializer_range=0.1,
    use_cache=False,
    attn_implementation="eager",
)
torch.manual_seed(0)
model = DeepseekV32ForCausalLM(config).eval().requires_grad_(False)
tokens = torch.tensor([list(b"Nobody sets out to write an operator, at first.")])
exported = torch.export.export(model, (tokens,), {"output_attentions": True})
torch.export.save(exported, "model.pt2")

# %%
# It exports, but it cannot be *lowered*, the step that turns a graph into ExecuTorch's operators:

from executorch.exir import to_edge

from opsmith.tutorial import expect_error

with expect_error("is not in Core ATen opset", lines=1):
    to_edge(exported)

# %%
# All that is missing, at once
# ----------------------------
# That error names the first operator only, and other missing kernels show up later still,
# on the device. ``opsmith inspect`` lists them all, with the cheapest way out of each.
# With ``--quick`` it only compares names, which is enough to find what is missing.

from opsmith.tutorial import shell

shell("opsmith inspect model.pt2 --quick", status=1, containing="aten::searchsorted")

# %%
# One project for them
# --------------------
# ``--for`` runs the model, and looks for other faults too. The calls that it makes become the
# project's samples, and PyTorch's own kernels become the references. A check ends by running the
# model itself.

from pathlib import Path

from opsmith.tutorial import enter_empty_folder

saved = Path("model.pt2").read_bytes()
enter_empty_folder()
Path("model.pt2").write_bytes(saved)
shell("opsmith new sparse --for model.pt2", containing="grouped_linear")

# %%
# Nothing is left for you to write. A :doc:`rewrite </reference/rewrites>` computes an operator
# with others that ExecuTorch has. Where that would be slow, as for the experts, it calls one of
# Opsmith's ready kernels. The project carries just those of both that this model uses:

shell("ls -C sparse/core", containing="grouped_linear.cpp")
shell("ls -C sparse/sparse_ops/_generated/rewrites/families", containing="scans.py")
assert not Path("sparse/core/fft.cpp").exists()

# %%
# Hand it over
# ------------
# ``opsmith pack`` checks the project, and writes the folder only if that passes.

shell("opsmith pack sparse --out app", containing="self-test passes")
shell("ls -C app")

# %%
# The app team needs CMake, a compiler and an ExecuTorch. Here CMake finds the wheel's. They
# will build theirs from source, and name it with ``-Dexecutorch_DIR``. The self-test compares
# the program's outputs with those that PyTorch gave.

shell("cmake -S app -B build -GNinja")
shell("cmake --build build -- --quiet")
shell("ctest --test-dir build", containing="100% tests passed")

# %%
# The same attention, from C++
# ----------------------------
# One more test, on a sentence that export never saw. The project's runner takes ``.npy``
# files, and gives the logits and the attention weights.

import shutil

import numpy as np

from opsmith.build import build_project

tokens = torch.tensor([list(b"It all starts with a model that lacks a kernel.")])
np.save("tokens.npy", tokens.numpy())
build = build_project("sparse", targets=["sparse_ops_runner"])
runner = shutil.copy(build.path("sparse_ops_runner"), ".")

# %%

shell(r"""./sparse_ops_runner app/model.pte --input tokens.npy \
    --output logits.npy --output weights.npy""")

# %%

import matplotlib.pyplot as plt

expected = model(tokens, output_attentions=True)
logits, weights = (torch.from_numpy(np.load(f"{n}.npy")) for n in ("logits", "weights"))
torch.testing.assert_close(logits, expected.logits, rtol=1e-4, atol=1e-4)
torch.testing.assert_close(weights, expected.attentions[0], rtol=1e-4, atol=1e-4)
assert (weights > 0).sum(-1).max() == config.index_topk

figure, panels = plt.subplots(
    1, 2, figsize=(4.6, 2.7), sharey=True, layout="constrained"
)
for panel, title, shown in zip(
    panels, ("PyTorch", "C++"), (expected.attentions[0], weights), strict=True
):
    panel.imshow(shown[0].mean(0), cmap="Blues", vmax=0.2)
    panel.set(title=title, xlabel="token looked at")
panels[0].set_ylabel("token that looks")
plt.show()

# %%
# Each row has only the few tokens that the indexer picked, and both runtimes pick the same.
# With random weights the picks mean nothing, but they pass through the rewrites and kernels.
#
# For your own model
# ------------------
# - Save it with ``torch.export.save``, with inputs like those it will meet. They decide the
#   samples and the self-test.
# - If you need only the folder, ``opsmith pack model.pt2 --out app`` does all of this at once.
# - If it calls operators of your own package, add ``--import that_package``. The project then has a
#   file for each kernel that you have to write.
# - Without ``--quick``, ``inspect`` also finds the built-in kernels that refuse a call or get
#   it wrong. :doc:`../models/find_the_operator` shows that.
# - :doc:`/reference/kernels` lists the ready kernels, among them a detector's ``nms`` and
#   ``roi_align``. :doc:`/reference/packing` has the steps for Android and iOS.
#
# Next: :doc:`cross_compile`.
