"""
Make the AQLM kernel fast
=========================

A 2-bit layer reads a sixteenth of the bytes that a float32 layer does, and the obvious
kernel for it is still the slower of the two. Closing that gap takes the usual tools of
CPU performance work, in the usual order.

You will predict the speed from bytes and lookups, then go from the naive loop through
tables, tiles, SIMD, smaller codebooks and threads, timing each step. On the way you
will cause a data race. At the end you will add a kernel for prompts, and see where the
finished operator loses.
"""

# sphinx_gallery_order = 3
# sphinx_gallery_after = "aqlm/quantized_linear"
# sphinx_gallery_alone = True

# %%
# Predict first
# -------------
# We time one token through a feed-forward layer of a model with 7 billion weights, in the
# 2x8 scheme of :doc:`quantized_linear`. Each row has two codes for every group of eight
# inputs, and we call a position in that row of codes a *column*. Speed does not depend on
# what the codes mean, so they are random.

import torch

from opsmith.aqlm import AQLMLinear, dequantize

torch.manual_seed(0)
torch.set_num_threads(1)


def random_layer(inputs, rows, books=2, bits=8):
    codes = torch.randint(2**bits, (rows, inputs // 8, books), dtype=torch.int32)
    return codes, torch.randn(books, 2**bits, 1, 8), torch.ones(rows, 1, 1, 1)


tensors = random_layer(4096, 11008)
codes, codebooks = tensors[0].to(torch.uint8), tensors[1]
dense = dequantize(*tensors)
x = torch.randn(4096)
expected = dense @ x

# %%
# Other programs on the machine can only slow a run down, so we take the best of several.
# The runs of different calls are interleaved, which gives each the same chance of a quiet
# moment. From the dense layer's time we can predict two lower bounds for ours.

import time

from opsmith.tutorial import Table


@torch.inference_mode()
def milliseconds(calls, rounds=8):
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            for _ in range(2):  # The second run finds its data in the cache.
                start = time.perf_counter()
                call()
                best[name] = min(best[name], 1000 * (time.perf_counter() - start))
    return best


dense_time = milliseconds({"dense": lambda: dense @ x})["dense"]
memory_bound = dense_time * codes.nbytes / dense.nbytes
load_bound = 1000 * codes.numel() / (2 * 3e9)

Table(
    ["Work", "ms"],
    [
        [f"float32, reading {dense.nbytes / 1e6:.0f} MB", f"{dense_time:.2f}"],
        [f"reading {codes.nbytes / 1e6:.0f} MB of codes", f"{memory_bound:.2f}"],
        ["one load a code", f"{load_bound:.2f}"],
    ],
)

# %%
# The last two rows are the bounds. One is the time to read the codes as fast as the dense
# layer reads its weights, which is what the compression promises. The other is the time
# for one load instruction for each code, on a typical core that does two floating-point
# loads a cycle at 3 GHz. That is usually the larger, so a kernel that spends even one
# load on each code cannot keep the promise.
#
# The naive loop
# --------------
# Start with a loop that follows the definition of the format.
#
# .. literalinclude:: /../cpp/aqlm/steps/steps.cpp
#    :region: naive
#
# Every step has to give the dense layer's answer before its time counts.

import opsmith
from opsmith.build import build_project

build_project(opsmith.cpp_dir("aqlm"), targets=["aqlm_steps"]).load("aqlm_steps")
run_step = torch.ops.aqlm_steps.run
steps = {}


def error(result, expected=expected):
    return ((result - expected).norm() / expected.norm()).item()


def add_step(name, call, tolerance=1e-5, expected=expected):
    steps[name] = call
    off = error(call(), expected)
    assert off < tolerance
    print(
        f"{name}: {milliseconds({name: call}, rounds=3)[name]:.1f} ms, error {off:.1e}"
    )


add_step("naive", lambda: run_step("naive", x, codes, codebooks))

# %%
# It does eight multiplications for each code, which is twice as many as the dense layer
# does, and it does them one at a time.
#
# Tables
# ------
# A code has only 256 values, so a column has only 256 possible dot products, which all
# 11,008 rows share. If we compute each once, into a table, a code costs one lookup and
# one addition.
#
# .. literalinclude:: /../cpp/aqlm/steps/steps.cpp
#    :region: tables

add_step("tables", lambda: run_step("tables", x, codes, codebooks))

# %%
# That is still far from the bounds, for two reasons. The tables fill a megabyte and each
# row visits all of them, but loads are that fast only from the L1 cache, which typically
# holds 32 to 128 KB. And each addition has to wait for the result of the one before.
#
# Tiles
# -----
# Swap the order of the loops. Take a *tile* of sixteen columns, whose tables do fit in L1,
# and let every row use them before moving on. A row's chain of additions is now short,
# so the CPU can overlap it with the next row's.
#
# .. literalinclude:: /../cpp/aqlm/steps/steps.cpp
#    :region: tile
#
# In their old order the codes would now be read in scattered pieces of sixteen bytes. So
# we *pack* them: we reorder them once into the order of use, by tile and then by *block*
# of 32 rows.

packed = codes.reshape(-1, 32, 1024 // 16, 16).permute(2, 0, 3, 1).contiguous()
add_step("tiles", lambda: run_step("tiles", x, packed, codebooks))

# %%
# SIMD, and fewer loads
# ---------------------
# The next steps use the kernels of :class:`~opsmith.aqlm.AQLMLinear`, which packs its
# codes just as we did, and makes two more changes. The first is to use *SIMD*
# instructions, which work on several numbers at once. With the codebook transposed, they
# fill a table eight entries at a time.
#
# .. literalinclude:: /../cpp/aqlm/core/kernels/tables.h
#    :region: table
#
# The second saves loads. Our loop spent two on a lookup, one for the code and one for the
# table. A block keeps the codes of neighbouring rows side by side, so one load can fetch
# several. On x86 we write that in assembly, since compilers spend more instructions on
# unpacking the bytes.
#
# .. literalinclude:: /../cpp/aqlm/core/instruction_sets/avx2.h
#    :region: assembly

import os

# AVX-512 comes later, so for now hold the library to AVX2.
has_planes = torch.cpu.get_capabilities().get("avx512_vbmi", False)
os.environ["OPSMITH_AQLM_INSTRUCTION_SET"] = "avx2" if has_planes else ""

exact = AQLMLinear.from_codes(*tensors)
assert torch.equal(exact.codes, packed)
add_step("SIMD", lambda: exact(x))

# %%
# Lookups without loads
# ---------------------
# To beat the bound of one load a code, the tables have to be in registers. A *shuffle*
# instruction treats a register as a table of sixteen bytes, and in AVX2 it looks up 32
# indices at once. If we round each of a table's 256 floats to a byte, sixteen shuffles
# cover the table.
#
# .. literalinclude:: /../cpp/aqlm/core/instruction_sets/avx2.h
#    :region: shuffle
#
# ``settle`` emits no instruction. It only stops the compiler from regrouping these
# operations, which would take more registers than there are. Arm needs just four lookup
# instructions for a table, as :doc:`../executorch/cross_compile` shows.
#
# Rounding changes the answer, so you have to ask for it with ``precision="fast"``, which
# keeps the relative error of the whole output within 1.5%. The kernel estimates its own
# rounding error, and where that is too large for a block of rows, it computes the block
# again with float tables.

fast = AQLMLinear.from_codes(*tensors, precision="fast")
add_step("shuffles", lambda: fast(x), tolerance=0.015)

# %%
# With wider registers there is no need to round. On a CPU with AVX-512 VBMI, two
# *permute* instructions, which are larger shuffles, look up 64 codes in a table of 256
# bytes. So we split a table of floats into four tables of bytes, called *planes*. Looking
# a code up in all four gives back the exact float.
#
# .. literalinclude:: /../cpp/aqlm/core/instruction_sets/avx512.cpp
#    :region: planes


def on_best_instruction_set(call):
    held = os.environ.pop("OPSMITH_AQLM_INSTRUCTION_SET")
    result = call()
    os.environ["OPSMITH_AQLM_INSTRUCTION_SET"] = held
    return result


if has_planes:
    add_step("planes", lambda: on_best_instruction_set(lambda: exact(x)))
else:
    print("Not run: this CPU has no AVX-512 VBMI.")

# %%
# Change the format
# -----------------
# More tuning will not help, because the cost comes from the size of the table. With 256
# entries, the shuffle kernel takes 39 vector operations for every 32 bytes of codes. So
# make the table fit the instruction. The scheme 4x4 has four codebooks of 16 entries in
# place of two of 256. It stores as many bits, with two codes in each byte, and a lookup
# is a single shuffle.
#
# .. literalinclude:: /../cpp/aqlm/core/instruction_sets/avx2_nibbles.h
#    :region: nibbles
#
# That is five operations, and ``add_weighted`` takes six more. We predict 39 / 11
# times the speed of the shuffles above, unless reading the codes takes longer than that.

shuffle_time = milliseconds({"shuffles": steps["shuffles"]})["shuffles"]
print(f"predicted: {max(shuffle_time * 11 / 39, memory_bound):.1f} ms")

narrow_tensors = random_layer(4096, 11008, books=4, bits=4)
narrow = AQLMLinear.from_codes(*narrow_tensors, precision="fast")
assert narrow.codes.nbytes == fast.codes.nbytes
add_step("16 entries", lambda: narrow(x), 0.015, dequantize(*narrow_tensors) @ x)

# %%
# The price is paid in the quantizer, which has to search harder for good codes, as
# :doc:`language_model` explains.
#
# Here are all the steps, timed together, with our two bounds. The axis is logarithmic.

import matplotlib.pyplot as plt

times = milliseconds({"float32": lambda: dense @ x, **steps})

figure, axes = plt.subplots(figsize=(4.6, 3.8), layout="constrained")
colors = ["#8c959f"] + ["#e08a00"] * len(steps)
bars = axes.barh(list(times), list(times.values()), color=colors)
axes.bar_label(bars, fmt="%.1f", padding=3)
axes.axvline(memory_bound, color="black", linestyle=":", label="reading the codes")
axes.axvline(load_bound, color="black", linestyle="--", label="one load a code")
axes.set(xscale="log", xlabel="milliseconds a token", xmargin=0.18)
axes.set_title("Each step, on one thread")
ticks = [0.5, 1, 2, 5, 10, 20]
axes.set_xticks(ticks, ticks)
axes.minorticks_off()
axes.invert_yaxis()
figure.legend(loc="outside lower center", ncols=2)
plt.show()

# %%
# Threads, and a race
# -------------------
# The outer loop runs over tiles, so the obvious way to use threads is to split that loop.
#
# .. literalinclude:: /../cpp/aqlm/steps/binding.cpp
#    :region: race

torch.set_num_threads(2)
errors = [error(run_step("split tiles", x, packed, codebooks)) for _ in range(100)]
wrong = sum(value > 1e-5 for value in errors)
print(f"{wrong} of {len(errors)} runs were wrong, the worst by {max(errors):.1%}")

# %%
# Every tile adds to every output. When two threads read the same output at once, each
# writes back its own sum, and one tile's share is lost. This is a *data race*. Nothing
# crashes, the count changes from run to run, and on a machine with one free core it may
# be zero, so a passing test proves little. ThreadSanitizer (``-fsanitize=thread``) can
# report such a race even in a run that gives the right answer.
#
# Split the *outputs* instead. Each thread builds all the tables for itself. That repeats
# a little work, but no thread has to wait for another's tables.
#
# .. literalinclude:: /../cpp/aqlm/steps/binding.cpp
#    :region: rows
#
# Every output is now added up in one order, whatever the number of threads. The result
# is not merely close, but the same to the last bit.


def on_threads(count, call):
    torch.set_num_threads(count)
    return call()


names, pairs = ["tiles", "SIMD", "shuffles"], []
for name in names:
    calls = {n: lambda n=n, call=steps[name]: on_threads(n, call) for n in (1, 2)}
    assert all(torch.equal(calls[2](), calls[1]()) for _ in range(10))
    pairs.append(milliseconds(calls))

figure, axes = plt.subplots(figsize=(4.6, 3), layout="constrained")
for count, label, color in ((1, "1 thread", "#f0c580"), (2, "2 threads", "#e08a00")):
    places = [index + 0.4 * count - 0.6 for index in range(len(names))]
    heights = [pair[count] for pair in pairs]
    axes.bar_label(axes.bar(places, heights, 0.4, label=label, color=color), fmt="%.1f")
axes.set_xticks(range(len(names)), names)
axes.set(title="One thread and two", ylabel="milliseconds a token", ymargin=0.12)
axes.legend()
plt.show()

# %%
# Prompts: unpack once
# --------------------
# A prompt has many tokens, and lookups cost the same for each of them. The other way is
# to *unpack* a small piece of the matrix to 8-bit integers, and multiply every token by
# that piece while it is in the cache. With each entry rounded to 16 bits, unpacking is a
# load and an addition for each byte of codes.
#
# .. literalinclude:: /../cpp/aqlm/core/kernels/unpacking.h
#    :region: unpack
#
# Bytes are too coarse for an input with a few very large values. So both sides are first
# multiplied by a *Hadamard matrix*, a rotation that takes only additions. It spreads a
# large value over 64 features, and leaves dot products as they were. Then one AVX2
# instruction multiplies 32 pairs of bytes.
#
# .. literalinclude:: /../cpp/aqlm/core/instruction_sets/avx2_integers.h
#    :region: bytes
#
# Take 8x4, which has four bits a weight, and count the operations for 256 weights. Lookups
# take 4 × 11 for each token, or 35 when four tokens share their codes. This loop takes 20,
# after about 600 for unpacking, rotating and rounding. So it should win from about 40
# tokens on. A call with only eight tokens still uses lookups, which gives us their time.

torch.set_num_threads(1)
four_bits = random_layer(2048, 4096, books=8, bits=4)
layer = AQLMLinear.from_codes(*four_bits, precision="fast")
prompt = torch.randn(128, 2048)
calls = {
    "lookups": lambda: torch.cat([layer(eight) for eight in prompt.split(8)]),
    "integers": lambda: layer(prompt),
}
if has_planes:
    calls["integers, AVX-512"] = lambda: on_best_instruction_set(lambda: layer(prompt))
answer = prompt @ dequantize(*four_bits).T
errors = {name: error(call(), answer) for name, call in calls.items()}
assert max(errors.values()) < 0.015

times = milliseconds(calls, rounds=4)
predicted = times["lookups"] * (600 + 20 * len(prompt)) / (35 * len(prompt))
rows = [[name, f"{times[name]:.1f}", f"{errors[name]:.1%}"] for name in calls]
rows.insert(1, ["integers, predicted", f"{predicted:.1f}", ""])
Table(["128 tokens", "ms", "Error"], rows)

# %%
# Counting operations leaves out the time that lookups spend filling their tables, so the
# integers may beat the prediction. Newer CPUs multiply bytes and add them up in a single
# instruction: ``vpdpbusd`` in AVX-512 VNNI, and ``sdot`` or ``smmla`` on a phone. The
# library uses whichever it finds at run time. At two bits there are half as many lookups
# and just as many products, so 4x4 gains little in AVX2.
#
# Where we lose
# -------------
# A dense layer reads each weight once for a whole prompt. It is then no longer limited by
# memory, so smaller weights gain us little, unless we may round. With ``"exact"`` the
# operator dequantizes to floats, or fills tables that hold sixteen tokens' products in
# each entry. On each call it estimates the cost of every kernel, and runs the cheapest.

os.environ["OPSMITH_AQLM_INSTRUCTION_SET"] = ""  # The best that this CPU has.
token_counts = [1, 2, 4, 8, 16, 32, 128]
cases = {
    "8x4 fast, 2048 × 4096": four_bits,
    "4x4 fast, 2048 × 4096": random_layer(2048, 4096, books=4, bits=4),
    "2x8, 2048 × 4096": random_layer(2048, 4096),
    "1x16, 2048 × 4096": random_layer(2048, 4096, books=1, bits=16),
    "4x8, 576 × 576": random_layer(576, 576, books=4),
}


def speed_against_dense(layer, weight, tokens):
    batch = torch.randn(tokens, layer.in_features)
    reference = batch @ weight.T
    assert error(layer(batch), reference) < (
        0.015 if layer.precision == "fast" else 1e-5
    )
    best = milliseconds(
        {"ours": lambda: layer(batch), "dense": lambda: batch @ weight.T}
    )
    return best["dense"] / best["ours"]


figure, axes = plt.subplots(figsize=(4.6, 4.2), layout="constrained")
for name, case in cases.items():
    layer = AQLMLinear.from_codes(
        *case, precision="fast" if "fast" in name else "exact"
    )
    weight = dequantize(*case)
    speeds = [speed_against_dense(layer, weight, tokens) for tokens in token_counts]
    axes.plot(token_counts, speeds, "o-", label=name)
axes.axhspan(0, 1, color="#8c959f", alpha=0.2, label="float32 is faster")
axes.set(xscale="log", xlabel="tokens", ylabel="speed-up over float32", ylim=0)
axes.set_title("Longer prompts, on one thread")
axes.set_xticks(token_counts, token_counts)
axes.minorticks_off()
figure.legend(loc="outside lower center", ncols=2)
plt.show()

# %%
# In the grey band, quantizing has saved memory and cost time. A small layer does badly:
# when it is timed on its own, its dense matrix stays in the cache, and it has few rows to
# share the cost of each table. The 1x16 scheme gains nothing from tables, since a table
# would have 65,536 entries, far more than the layer has rows. Its codebook is also too
# large for the CPU's fastest caches.
#
# :doc:`/reference/aqlm` compares the kernel with those of XNNPACK and ggml, the CPU
# libraries behind ExecuTorch and llama.cpp.
#
# For your own operator
# ---------------------
# - Count bytes and loads before you write code, so that you know when to stop.
# - Remove work first, then fit the cache, then use SIMD, then add threads.
# - When tuning stops helping, change the data format to suit the instructions.
# - Store constant data in the order in which the kernel reads it.
# - Give each thread its own outputs, and test under ThreadSanitizer.
# - Check the values at every step, and time the sizes at which you expect to lose.
