"""
Build additive quantization from scratch
========================================

Rounding each weight on its own works at four bits and falls apart at two. Additive
quantization, the "AQ" of AQLM, takes eight weights at a time and replaces them with a sum
of learned vectors.

You will build it in four steps of plain PyTorch: k-means, residual codebooks, beam search
and refitting. You will plot error against size for a real matrix, counting the space
that the learned vectors take too. Then you will fine-tune those vectors, so that a model
predicts more nearly what it did before.
"""

# sphinx_gallery_order = 2
# sphinx_gallery_requires = ["model:HuggingFaceTB/SmolLM2-135M-Instruct"]

# %%
# Take a real matrix
# ------------------
# This is an attention projection from SmolLM2. We divide each row by its root mean
# square, its *scale*, so that the same learned vectors suit every row. Errors on this
# page are relative errors of that scaled matrix: the norm of the difference divided by
# the norm of the original.

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
with safe_open(path, framework="pt") as checkpoint:
    weight = checkpoint.get_tensor("model.layers.15.self_attn.o_proj.weight").float()

row_scales = weight.square().mean(dim=1, keepdim=True).sqrt()
matrix = weight / row_scales


def error(approximation):
    return (
        (approximation.reshape(matrix.shape) - matrix).norm() / matrix.norm()
    ).item()


matrix.shape

# %%
# Round several weights at once
# -----------------------------
# Start with pairs of weights, because a pair can be drawn as a point. At two bits a
# weight, a pair has sixteen possible values. Rounding each weight alone puts those
# sixteen on a grid. A *codebook* is a list of vectors, its *entries*, which may lie
# anywhere. A *code* is an index into that list.
#
# *k-means* finds a good codebook by repeating two moves: give each point its nearest
# entry, then move each entry to the mean of its points.


def nearest(points, codebook):
    parts = points.split(2**18 // len(codebook))  # So that the distances fit the cache.
    return torch.cat([torch.cdist(part, codebook).min(dim=1).indices for part in parts])


def k_means(points, entries, steps=12):
    codebook = points[torch.randperm(len(points))[:entries]]
    for _ in range(steps):
        index = nearest(points, codebook)[:, None].expand_as(points)
        codebook = codebook.scatter_reduce(0, index, points, "mean", include_self=False)
    return codebook


torch.manual_seed(0)
torch.set_num_threads(1)  # These steps are too small to gain from threads.
pairs = matrix.reshape(-1, 2)
levels = torch.tensor([-1.5, -0.5, 0.5, 1.5])
grid = torch.cartesian_prod(levels, levels)
learned = k_means(pairs, 16, steps=40)

# %%
# Each dot below is a pair, coloured by the entry (a cross) that will replace it.

import matplotlib.pyplot as plt


def draw(axes, points, codebook, title):
    codes = nearest(points, codebook)
    axes.scatter(*points[:5000].T, c=codes[:5000], cmap="tab20", s=1, alpha=0.6)
    axes.scatter(*codebook.T, color="black", marker="x", s=18)
    axes.set(title=title, xlim=(-3.5, 3.5), ylim=(-3.5, 3.5), aspect="equal")
    axes.set(xticks=[], yticks=[])


errors = [error(book[nearest(pairs, book)]) for book in (grid, learned)]
assert errors[1] < errors[0]

figure, (left, right) = plt.subplots(1, 2, figsize=(4.6, 2.8), layout="constrained")
draw(left, pairs, grid, f"A grid:\nerror {errors[0]:.1%}")
draw(right, pairs, learned, f"k-means:\nerror {errors[1]:.1%}")
plt.show()

# %%
# The grid spends four entries on corners where few points lie. Moving them gains little
# in two dimensions, and more as we enlarge the *group* of weights that share a code. But
# the codebook grows too. Groups of eight at two bits a weight need :math:`2^{16}`
# entries, and such a codebook holds more numbers than this matrix does.
#
# Add codebooks together
# ----------------------
# The solution is to store a group as a *sum* of entries, one from each of several small
# codebooks. Two codebooks of 256 entries have :math:`2^{16}` sums. The simplest way to
# learn them is one after the other. Each is fitted to the *residual*, the error that the
# earlier codebooks left.


def residual_codebooks(points, books, entries):
    codebooks, codes = [], []
    for _ in range(books):
        codebooks.append(k_means(points, entries))
        codes.append(nearest(points, codebooks[-1]))
        points = points - codebooks[-1][codes[-1]]
    return torch.stack(codebooks), torch.stack(codes, dim=1)


def decode(codebooks, codes):
    return sum(book[code] for book, code in zip(codebooks, codes.T, strict=True))


(coarse, fine), codes = residual_codebooks(pairs, books=2, entries=4)
sums = (coarse[:, None] + fine).reshape(-1, 2)

figure, panels = plt.subplots(1, 3, figsize=(4.6, 2.1), layout="constrained")
draw(panels[0], pairs, coarse, "First\ncodebook")
draw(panels[1], pairs - coarse[codes[:, 0]], fine, "Second, on\nthe residual")
draw(panels[2], pairs, sums, "Their\nsixteen sums")
plt.show()

# %%
# Eight stored vectors make sixteen points. The price is that the same small pattern
# repeats around every entry of the first codebook.
#
# Search for better codes
# -----------------------
# We chose each code greedily, and that is a mistake: the nearest entry of the first
# codebook is not always part of the nearest sum. Trying every sum is too slow for
# codebooks of a real size. *Beam search* keeps only the few best partial sums, the
# *beam*, and tries every entry of the next codebook with each of them.


def beam_search(points, codebooks, width):
    each = torch.arange(len(points))[:, None]
    residuals = points[:, None]  # [point, beam, weight]
    codes = torch.empty(len(points), 1, 0, dtype=torch.long)  # [point, beam, codebook]
    for codebook in codebooks:
        distances = torch.cdist(residuals, codebook).flatten(1)
        best = distances.topk(width, largest=False).indices
        parent, entry = best // len(codebook), best % len(codebook)
        residuals = residuals[each, parent] - codebook[entry]
        codes = torch.cat([codes[each, parent], entry[..., None]], dim=2)
    return codes[:, 0]


# %%
# With two codebooks, a beam that holds every entry of the first one misses no sum. So on
# our pairs it must do as well as trying all sixteen.

small = torch.stack([coarse, fine])
searched = beam_search(pairs, small, width=4)
exhaustive = sums[nearest(pairs, sums)]
assert abs(error(decode(small, searched)) - error(exhaustive)) < 1e-5

changed = (searched != codes).any(dim=1).float().mean()
print(f"greedy codes: error {error(decode(small, codes)):.1%}")
print(f"beam search:  error {error(exhaustive):.1%}")
print(f"{changed:.0%} of the pairs got new codes")

# %%
# Refit the codebooks
# -------------------
# Each codebook was learned without knowing those after it. If we keep the codes fixed,
# the decoded matrix is linear in the entries, so least squares gives the best entries for
# all codebooks together.


def refit(points, codebooks, codes):
    books, entries, _ = codebooks.shape
    chosen = torch.zeros(len(points), books * entries)
    chosen.scatter_(1, codes + entries * torch.arange(books), 1.0)
    # Adding a vector to one codebook and subtracting it from another changes no sum.
    # The small term on the diagonal (a ridge) makes the solution unique.
    gram = chosen.T @ chosen + 0.01 * torch.eye(books * entries)
    return torch.linalg.solve(gram, chosen.T @ points).reshape(codebooks.shape)


# %%
# Now we use groups of eight. A *scheme* with K codebooks of :math:`2^B` entries is
# written *KxB*, so 2x8 has two codebooks of 256. We search for codes and refit the
# codebooks in turn.

groups = matrix.reshape(-1, 8)


def quantize(books, bits, rounds=3):
    codebooks, codes = residual_codebooks(groups, books, 2**bits)
    history = {"residual k-means": error(decode(codebooks, codes))}
    for turn in range(1, rounds + 1):
        codes = torch.cat(
            [beam_search(part, codebooks, 4) for part in groups.split(256)]
        )
        history[f"beam search {turn}"] = error(decode(codebooks, codes))
        codebooks = refit(groups, codebooks, codes)
        history[f"refit {turn}"] = error(decode(codebooks, codes))
    return codebooks, codes, history


codebooks, codes, history = quantize(books=2, bits=8)
for step, value in history.items():
    print(f"{step:17} {value:.1%}")
assert history["refit 3"] < history["refit 1"] < history["beam search 1"]
assert history["beam search 1"] < history["residual k-means"]

# %%
# These tensors are an AQLM layer. Once they have the shapes that a checkpoint uses, the
# kernel of :doc:`quantized_linear` can run them.

from opsmith.aqlm import AQLMLinear

layer = AQLMLinear.from_codes(
    codes.reshape(len(matrix), -1, 2),
    codebooks.reshape(2, 256, 1, 8),
    row_scales.reshape(-1, 1, 1, 1),
)
x = torch.randn(3, matrix.shape[1])
expected = x @ (decode(codebooks, codes).reshape(matrix.shape) * row_scales).T
assert (layer(x) - expected).norm() < 1e-5 * expected.norm()

# %%
# Count every bit
# ---------------
# A scheme's size is usually quoted for its codes alone, but the codebooks and scales have
# to be stored too, in float16. We compare with plain rounding, in which every 32 weights
# share a float16 scale.


def round_to_nearest(bits):
    blocks = matrix.reshape(-1, 32)
    top = (2**bits - 1) / 2
    scale = blocks.abs().amax(dim=1, keepdim=True) / top
    return ((blocks / scale + top).round() - top) * scale


rounded = {bits + 16 / 32: error(round_to_nearest(bits)) for bits in (2, 3, 4)}

results = {}
for books, bits in ((1, 8), (1, 12), (2, 8), (3, 8), (4, 8)):
    # One codebook has no sums to search.
    codebooks, codes, _ = quantize(books, bits, rounds=2 if books > 1 else 0)
    nominal = books * bits / 8
    stored = nominal + 16 * (codebooks.numel() + len(row_scales)) / matrix.numel()
    name, value = f"{books}x{bits}", error(decode(codebooks, codes))
    results[name] = (nominal, stored, value)

assert results["2x8"][1] < 2.5 and results["2x8"][2] < 0.8 * rounded[2.5]
assert results["1x12"][1] > results["2x8"][1] and results["1x12"][2] > results["2x8"][2]

# %%
# A hollow dot is a scheme's quoted size, and the solid one is what it really takes. The
# dashed line is the least error that any method can reach on independent Gaussian
# numbers, :math:`2^{-\text{bits}}`.

figure, axes = plt.subplots(figsize=(4.6, 4.2), layout="constrained")
nominal, stored, values = zip(*results.values(), strict=True)
axes.hlines(values, nominal, stored, color="#e08a00", linewidth=0.8)
axes.plot(nominal, values, "o", color="#e08a00", mfc="white", label="codes alone")
axes.plot(stored, values, "o", color="#e08a00", label="with codebooks and scales")
for name, (_, bits, value) in results.items():
    axes.annotate(name, (bits, value), xytext=(-8, 7), textcoords="offset points")
axes.plot(
    list(rounded), list(rounded.values()), "s-", color="#8c959f", label="rounding"
)
axes.plot([1, 4.5], [2**-1, 2**-4.5], "--", color="black", lw=1, label="Gaussian limit")
ticks = [0.05, 0.1, 0.2, 0.4]
axes.set(xlabel="bits a weight", ylabel="error", yscale="log", ylim=(0.04, 0.75))
axes.set_yticks(ticks, [f"{tick:.0%}" for tick in ticks])
axes.minorticks_off()
axes.set_title("Error against size")
figure.legend(loc="outside lower center", ncols=2)
plt.show()

# %%
# Here are the same schemes in numbers, with sizes in bits a weight.

from opsmith.tutorial import Table

Table(
    ["Scheme", "Codes", "Stored", "Error"],
    [
        [name, f"{quoted:.2f}", f"{real:.2f}", f"{value:.1%}"]
        for name, (quoted, real, value) in results.items()
    ],
)

# %%
# Codebooks have their largest advantage over rounding at the fewest bits, and it shrinks
# towards four.
#
# Look at 1x12. Judged by its codes alone it seems to reach the limit, which should make
# you suspicious. This matrix has only ten groups for each entry, so the codebook is
# memorising it. Once the codebook is counted, 1x12 is both larger and worse than 2x8. A
# codebook's size does not depend on the matrix, so large ones belong in large layers: the
# codebook of 1x16 adds under 0.2 bits a weight to a 4096 × 11008 matrix.
#
# Fine-tune for the answer
# ------------------------
# Weights are close to Gaussian, so however well we search, two bits leave an error of
# about a quarter or more. But nobody reads the weights. What matters is the model's
# prediction of the next token, and we can train for that directly. This is *distillation*:
# the original model is the teacher, and the loss is the *KL divergence* of the quantized
# model's probabilities from the teacher's, which is zero when they agree.
#
# To keep it quick we quantize only the model's last matrix, so that everything before it
# runs just once. We record that matrix's input, and the hidden state that its output is
# added to, on eight windows of text. Two of them are kept for measuring.

from pydoc_data.topics import topics

from opsmith.aqlm.hub import load_dense, load_tokenizer
from opsmith.aqlm.text import token_windows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = load_dense(MODEL, torch.float32).requires_grad_(False)
last, seen = model.model.layers[-1], []
for module in (last.post_attention_layernorm, last.mlp.down_proj):
    module.register_forward_pre_hook(lambda module, given: seen.append(given[0]))
text = "\n".join(topics.values())
ids = token_windows(load_tokenizer(MODEL), text, 128, 8, spread=True)
state = model.model(ids).last_hidden_state
hidden, inputs = seen


def predict(weight, window):
    out = model.model.norm(hidden[window] + inputs[window] @ weight.T)
    return model.lm_head(out).log_softmax(dim=-1)


original = last.mlp.down_proj.weight
teacher = [predict(original, window) for window in range(len(ids))]
torch.testing.assert_close(
    teacher[0], model.lm_head(state[0]).log_softmax(dim=-1), atol=1e-3, rtol=0
)

# %%
# Codes are integers and have no gradient, so they stay fixed. The codebooks and the rows'
# scales do have one, and ``decode`` is ordinary PyTorch, so autograd finds it.

scales = original.square().mean(dim=1, keepdim=True).sqrt()
points = (original / scales).reshape(-1, 8)
codebooks, codes = residual_codebooks(points, books=4, entries=16)
codebooks = refit(points, codebooks, codes).requires_grad_()
log_scales = scales.log().requires_grad_()


def student():
    return decode(codebooks, codes).reshape(original.shape) * log_scales.exp()


def divergence(window):
    found = predict(student(), window)
    return (teacher[window].exp() * (teacher[window] - found)).sum(dim=-1).mean()


@torch.no_grad()
def measure():
    distance = (student() - original).norm() / original.norm()
    return distance.item(), (divergence(6) + divergence(7)).item() / 2


before = measure()
optimizer = torch.optim.Adam([codebooks, log_scales], lr=0.01)
for step in range(18):
    optimizer.zero_grad()
    divergence(step % 6).backward()
    optimizer.step()
after = measure()
assert after[1] < 0.85 * before[1] and after[0] > before[0]

Table(
    ["4x4", "Error of the weights", "Divergence"],
    [
        [name, f"{distance:.1%}", f"{loss:.3f}"]
        for name, (distance, loss) in {"fitted": before, "fine-tuned": after}.items()
    ],
)

# %%
# The weights moved *away* from the originals, and the predictions came closer, on text
# that the training never saw. The layer is no larger and no slower than before.
#
# What the full method adds
# -------------------------
# ``opsmith aqlm quantize --effort full`` does the same for every matrix and norm at once.
# Before that, as AQLM (`Egiazarian et al., 2024 <https://arxiv.org/abs/2401.06118>`_) does,
# it chooses the codes for the least error in each layer's *outputs* on sample text. That
# moves the error of the weights into directions that real inputs seldom take.
#
# The format stays the one that you have just built. :doc:`fast_kernel` makes it run fast.
