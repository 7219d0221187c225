"""
Run a 2-bit linear layer in PyTorch and ExecuTorch
==================================================

To generate one token, a language model reads nearly every weight once, so its speed on a
CPU depends mostly on how many bytes those weights take. AQLM shrinks a weight to about
two bits. PyTorch has no operator that multiplies by such a matrix without expanding it
again, so we need a custom one.

You will quantize a real matrix from SmolLM2, run it through a C++ kernel from PyTorch
and from ExecuTorch's ``.pte`` file, and compare its speed with float32.
"""

# sphinx_gallery_order = 1
# sphinx_gallery_requires = ["model:HuggingFaceTB/SmolLM2-135M-Instruct"]

# %%
# Take a real matrix
# ------------------
# This is one feed-forward projection from the middle of the model.

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
with safe_open(path, framework="pt") as checkpoint:
    weight = checkpoint.get_tensor("model.layers.15.mlp.up_proj.weight").float()

out_features, in_features = weight.shape
weight.shape

# %%
# Quantize it
# -----------
# AQLM (`Egiazarian et al., 2024 <https://arxiv.org/abs/2401.06118>`_) cuts each row
# into *groups* of eight weights. It stores a group as a sum of vectors, one from each
# of a few shared tables called *codebooks*, times a scale for the row:
#
# .. math::
#
#    w_{r,g} \approx s_r \, (C_1[a_{r,g}] + C_2[b_{r,g}])
#
# The indices :math:`a` and :math:`b` are the *codes*. In the scheme called 2x8 there are
# two codebooks of :math:`2^8` entries, so eight weights take two bytes.
#
# The simplest way to find codebooks is k-means clustering. The centres of the clusters
# are the first codebook. Subtract each group's centre from it, and cluster what is left
# to get the second.


def k_means(points, count=256, steps=12):
    centres = points[torch.randperm(len(points))[:count]]
    for _ in range(steps):
        nearest = torch.cdist(points, centres).argmin(dim=1)
        index = nearest[:, None].expand_as(points)
        centres = centres.scatter_reduce(0, index, points, "mean", include_self=False)
    return centres, nearest


torch.manual_seed(0)
row_scales = weight.square().mean(dim=1, keepdim=True).sqrt()
groups = (weight / row_scales).reshape(-1, 8)

first_book, first_codes = k_means(groups)
second_book, second_codes = k_means(groups - first_book[first_codes])

approximation = first_book[first_codes] + second_book[second_codes]
dequantized = approximation.reshape(weight.shape) * row_scales


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


print(f"error in the weights: {relative_error(dequantized, weight):.0%}")
assert relative_error(dequantized, weight) < 0.4

# %%
# That is a large error, and it is the price of two bits. The full method wins much of the
# model's accuracy back by fitting the codes to the layer's real inputs. It uses the same
# format and the same kernel, which are the subject of this page.
#
# Lay the pieces out as a Hugging Face checkpoint does. Its codes are *signed* bytes, so
# entry 200 is stored as -56, and readers take them modulo 256.

codes = torch.stack([first_codes, second_codes], dim=1).reshape(out_features, -1, 2)
codes = codes.to(torch.int8)
codebooks = torch.stack([first_book, second_book]).reshape(2, 256, 1, 8)
scales = row_scales.reshape(out_features, 1, 1, 1)

size = codes.nbytes + codebooks.nbytes + scales.nbytes
print(f"{weight.nbytes:,} bytes became {size:,}")
print(f"{8 * size / weight.numel():.2f} bits a weight, codebooks and scales included")

# %%
# Multiply without the matrix
# ---------------------------
# An output is a sum of dot products, each between a group of the input and a codebook
# entry. For one input group and one codebook there are only 256 such products, however
# many rows the matrix has. So the kernel computes all 256 once, into a table:
#
# .. literalinclude:: /../cpp/aqlm/core/kernels/tables.h
#    :region: table
#
# After that, a code costs one lookup and one addition, in place of eight multiplications.
# This is the portable version of that loop. There are others for particular CPUs.
#
# .. literalinclude:: /../cpp/aqlm/core/instruction_sets/portable.h
#    :region: lookup
#
# Lookups land at random places in a table, so they are fast only while the tables are in
# L1, the CPU's smallest and fastest cache. The kernel therefore builds sixteen tables at
# a time, which we call a *tile*, and runs every row through them before it builds the
# next sixteen.
#
# .. literalinclude:: /../cpp/aqlm/core/kernels/lookup.h
#    :region: tiles
#
# Threads divide the rows between them. If they divided the tiles, they would all add to
# the same outputs, which is a data race. The price is that each thread fills every table,
# and in a small layer that is much of the work. So for one token through a small layer,
# the tiles are also divided into two halves. Each half has its own sums, and
# those are added together at the end.
#
# The code so far is the *core*, which depends on no framework and starts no thread. A
# *binding* connects it to a framework. The PyTorch binding gives it scratch memory and
# PyTorch's own thread pool:
#
# .. literalinclude:: /../cpp/aqlm/torch/binding.cpp
#    :region: threads
#
# Call it from PyTorch
# --------------------
# :class:`~opsmith.aqlm.AQLMLinear` builds that library, and reorders the codes once into
# the order in which the kernel reads them. We check it against an ordinary matrix product
# with the dequantized matrix from above.
#
# The operator has several kernels, such as one for long prompts, and each is compiled for
# several instruction sets, such as AVX2. It uses the best instruction set that the CPU
# has, unless an environment variable names one.

import os

from opsmith.aqlm import AQLMLinear

bias = torch.randn(out_features)
layer = AQLMLinear.from_codes(codes, codebooks, scales, bias)
print(layer)

x = torch.randn(3, in_features)
for name in ("portable", ""):
    os.environ["OPSMITH_AQLM_INSTRUCTION_SET"] = name
    error = relative_error(layer(x), x @ dequantized.T + bias)
    print(f"{name or 'best'}: error {error:.1e}")
    assert error < 1e-5

# %%
# The remaining error is floating-point rounding, because the kernel adds in a different
# order. That order does not depend on the number of threads, so one thread and two give
# exactly the same result.

many = x.repeat(64, 1)  # A smaller call would stay on one thread.
results = []
for threads in (1, 2):
    torch.set_num_threads(threads)
    results.append(layer(many))
assert torch.equal(*results)

# %%
# Kernels tend to break on leftover rows and columns, so try sizes that do not divide into
# whole tiles, and other schemes. Schemes with more than 8 bits to a code run on other
# kernels, as their tables would be too large. :func:`~opsmith.aqlm.dequantize` gives the
# reference for any scheme.

from opsmith.aqlm import dequantize


def random_layer(rows, groups, books=2, bits=8, out_group=1, in_group=8):
    return (
        torch.randint(2**bits, (rows, groups, books), dtype=torch.int32),
        torch.randn(books, 2**bits, out_group, in_group),
        torch.rand(rows, 1, 1, 1),
    )


for tensors in (
    random_layer(rows=33, groups=9),
    random_layer(rows=1001, groups=9, books=3),
    random_layer(rows=70, groups=7, books=3, bits=5, in_group=4),
    random_layer(rows=45, groups=19, books=2, bits=12, out_group=2),
):
    matrix = dequantize(*tensors)
    for count in (2, 19):
        probe = torch.randn(count, matrix.shape[1])
        result = AQLMLinear.from_codes(*tensors)(probe)
        assert relative_error(result, probe @ matrix.T) < 1e-5

# %%
# Inputs may be float32, float16 or bfloat16. The usual mistake is to bring them from
# NumPy, whose default is float64. A kernel that did not check would read those bytes as
# float32, and return garbage.

from opsmith.tutorial import expect_error

with expect_error("x must have dtype Float, Half or BFloat16"):
    layer(x.double())

# %%
# Run it from a ``.pte`` file
# ---------------------------
# The operator exports like the one in :doc:`../start/first_operator`. It has a
# *fake kernel*, which gives the result's shape without computing it, and an
# *out variant*, which writes into a tensor that ExecuTorch supplies. Its ExecuTorch
# binding calls the same core, with ExecuTorch's scratch memory and threads.
#
# .. literalinclude:: /../cpp/aqlm/executorch/binding.cpp
#    :region: threads

from pathlib import Path

from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from opsmith.aqlm import load_executorch_kernels

tokens = torch.export.Dim("tokens", max=32)
exported = torch.export.export(layer, (x,), dynamic_shapes={"x": {0: tokens}})
lowered = to_edge_transform_and_lower(exported).to_executorch()
print(f"layer.pte: {Path('layer.pte').write_bytes(lowered.buffer):,} bytes")

load_executorch_kernels()
method = Runtime.get().load_program("layer.pte").load_method("forward")

for count in (1, 32):
    x = torch.randn(count, in_features)
    (result,) = method.execute([x])
    error = relative_error(result, x @ dequantized.T + bias)
    print(f"{count:2} tokens: error {error:.1e}")
    assert error < 1e-5

# %%
# The file is about the size of the codes: export has kept the weights quantized.
#
# Time it
# -------
# Predict first. A dense layer reads four bytes a weight, and ours a quarter of a byte. If
# memory were the only limit, ours would be sixteen times as fast. We time one token
# through our layer, and through a layer of random codes that is as large as one in a
# model of 7 billion weights. The runs are interleaved, so that a busy moment on the
# machine slows both kernels.

import statistics
import time

large = random_layer(rows=11008, groups=512)
layers = {
    "SmolLM2-135M": (layer, dequantized),
    "7B-sized": (AQLMLinear.from_codes(*large), dequantize(*large)),
}


@torch.inference_mode()
def median_milliseconds(quantized, dense, threads):
    torch.set_num_threads(threads)
    token = torch.randn(1, dense.shape[1])
    calls = {"float32": lambda: token @ dense.T, "AQLM 2x8": lambda: quantized(token)}
    times = {name: [] for name in calls}
    for _ in range(10):
        for name, call in calls.items():
            for _ in range(10):
                start = time.perf_counter()
                call()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


# %%
# The bars show the median of a hundred calls.

# sphinx_gallery_alone = True
import matplotlib.pyplot as plt

figure, panels = plt.subplots(2, 1, figsize=(4.6, 5.2), layout="constrained")
for axes, (title, (quantized, dense)) in zip(panels, layers.items(), strict=True):
    one, two = (median_milliseconds(quantized, dense, threads) for threads in (1, 2))
    for shift, name, color in (
        (-0.2, "float32", "#8c959f"),
        (0.2, "AQLM 2x8", "#e08a00"),
    ):
        heights = [one[name], two[name]]
        bars = axes.bar([shift, 1 + shift], heights, 0.4, label=name, color=color)
        axes.bar_label(bars, fmt="%.2f")
    axes.set_xticks([0, 1], ["1 thread", "2 threads"])
    axes.set_title(f"{title}: {dense.shape[1]} × {dense.shape[0]}")
    axes.set(ylabel="milliseconds a token", ymargin=0.15)
    gain = one["float32"] / one["AQLM 2x8"]
    print(f"{title}, 1 thread: {gain:.1f}× as fast, {gain / 16:.0%} of the prediction")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
plt.show()

# %%
# The prediction assumed that memory limits both kernels. But ours has traded that limit for
# another: its speed depends on the lookups. So the speed-up is that of this CPU's lookups
# over its memory. It can fall well short of sixteen, or pass it on a CPU with wide lookup
# instructions and slow memory.
#
# The small layer usually gains less. When it is timed on its own, its dense matrix stays
# in the CPU's cache, so there is little memory traffic to save. It also has fewer rows to
# share the cost of each table. In a whole model the layers push one another out of the
# cache, so the dense layer has to read from memory, as in the lower plot.
#
# :doc:`additive_quantization` finds better codes than our two rounds of k-means, and
# :doc:`fast_kernel` builds this kernel step by step and then speeds up the lookups.
#
# For your own operator
# ---------------------
# - Keep the core free of frameworks, and let each binding give it memory and threads.
# - Split work by outputs, so that the result does not depend on the thread count.
# - Reorder weights once, ahead of time, and give the layout a version number. Old
#   ``.pte`` files will still hold that layout long after you change the kernel.
# - Test against a reference that shares no code with the kernel, on sizes that do not
#   divide into whole tiles.
#
# The operator's schema, its packed format and its limits are in :doc:`/reference/aqlm`.
