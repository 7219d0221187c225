"""
Put a language model on a device
================================

One fast layer is not yet a model. A whole model needs quantizing in a way that preserves
its answers, a cache for the text so far, and a program that runs where there is no
Python.

You will quantize SmolLM2-135M-Instruct, export it, and have it answer a question, in a
C++ program and in ExecuTorch's own LLM runner. Then you will see what four bits cost this
model. The page takes several minutes to run, most of them in quantizing.
"""

# sphinx_gallery_order = 4
# sphinx_gallery_terminal = True
# sphinx_gallery_after = "aqlm/additive_quantization"
# sphinx_gallery_requires = ["model:HuggingFaceTB/SmolLM2-135M-Instruct"]
# sphinx_gallery_time_limit = 1500

# %%
# Quantize
# --------
# :doc:`additive_quantization` kept the *weights* close to the originals. What matters is
# that a layer's *outputs* stay close, on the inputs that it really gets. So the quantizer
# runs sample text, the *calibration* text, through the model, and works on one
# transformer block after another:
#
# 1. It measures each layer's *Hessian*, the sum of :math:`x x^T` over its inputs, which
#    tells how much an error in the weights changes the outputs.
# 2. It uses beam search to pick codes that keep that change small, for one group of
#    columns at a time. Each group makes up for the errors of those before it.
# 3. It refits the codebooks and scales to those codes.
#
# ``--calibration FILE`` takes up to three quarters of the text from your file, and the
# model writes the rest. We give no file, so it writes all of it.
#
# The default scheme, 8x4, is eight codebooks with 4-bit codes, or four bits a weight. Codebooks of
# 16 entries run fastest, as :doc:`fast_kernel` shows, but they have no entry to spare for
# a rare large weight. The quantizer therefore first scales down the rows and columns that
# hold such *outliers*, so that a sum of entries can come close to them.

from opsmith.tutorial import enter_empty_folder, shell

enter_empty_folder()
shell("opsmith aqlm quantize HuggingFaceTB/SmolLM2-135M-Instruct smol-8x4")

# %%
# Each error is the relative distance between the hidden states of the quantized and the
# original model after that block. It hardly grows with depth, because each layer is
# fitted to the original model's output, and so undoes some of the earlier layers' error.
#
# The folder is an ordinary Hugging Face checkpoint, which transformers opens if ``aqlm``
# and ``accelerate`` are installed. That format gives every code a whole byte, so the
# model is stored as 4x8: the 256 sums of two 16-entry codebooks make one codebook of 256
# entries. :func:`opsmith.aqlm.load` separates them again, and builds a model whose linear
# layers call our operator.

import torch

from opsmith.aqlm import load

torch.set_grad_enabled(False)
model = load("smol-8x4")
model.model.layers[0].mlp

# %%
# Export
# ------
# A device needs more than the linear layers. ``opsmith aqlm export`` rebuilds the model
# from a few operators, and this is the new model's whole ``forward``:
#
# .. literalinclude:: /../python/opsmith/aqlm/deployment/decoder.py
#    :region: forward
#
# It takes only the *new* tokens, and the position of the first. The keys and values that
# attention needs from earlier tokens stay in a *KV cache*, a buffer that the attention
# operator updates in place, as in :doc:`../executorch/outputs_and_state`. The size of
# that buffer fixes the *context*, the longest text that the program can hold. Before it
# writes anything, ``export`` checks each rebuilt block against transformers' own.

shell("opsmith aqlm export smol-8x4 exact.pte --context 256 --precision exact")

# %%

from opsmith import pte

print(*pte.describe("exact.pte")["forward"].operators, sep="\n")

# %%
# A third of that file is the embedding, which this model also uses as its output layer.
# It is stored in 8 bits. In float32 it would be larger than all the rest.
#
# Generate from C++
# -----------------
# The *generator* is a small C++ program that runs the ``.pte`` file. It links our kernels
# and ExecuTorch's, and no PyTorch library.
#
# .. literalinclude:: /../cpp/aqlm/CMakeLists.txt
#    :region: generator
#
# It feeds the prompt, takes the likeliest next token, feeds that, and so on.
#
# .. literalinclude:: /../cpp/aqlm/generator/model.cpp
#    :region: feed
#
# It reads and writes token ids, so we run the tokenizer here in Python.

import subprocess

from opsmith.aqlm.deployment import build_generator
from opsmith.aqlm.hub import load_tokenizer

tokenizer = load_tokenizer("smol-8x4")
question = [{"role": "user", "content": "What is the capital of France known for?"}]
prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)[
    "input_ids"
]

generator = build_generator()


def generate(file):
    command = [generator, file, "--max-tokens", "40", *map(str, prompt)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return [int(word) for word in result.stdout.split()], result.stderr


answer, _ = generate("exact.pte")
print(tokenizer.decode(answer))

# %%
# Fluent text proves little, because a model with a wrong position encoding or a stale
# cache can be fluent too. Our reference is transformers' own Llama, with dense matrices
# made from the codes. It shares no kernel with the C++ program, and has to choose the
# same tokens.

from opsmith.aqlm import AQLMLinear, dequantize
from opsmith.aqlm.hub import load_dense

weights = model.state_dict()
for name, layer in model.named_modules():
    if isinstance(layer, AQLMLinear):
        parts = [
            weights.pop(f"{name}.{key}") for key in ("codes", "codebooks", "scales")
        ]
        weights[f"{name}.weight"] = dequantize(*parts)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
reference = load_dense(MODEL, torch.float32)
reference.load_state_dict(weights)

logits = reference(torch.tensor([prompt + answer[:-1]])).logits[0]
assert logits[len(prompt) - 1 :].argmax(dim=1).tolist() == answer
print(f"all {len(answer)} tokens agree")

# %%
# We asked for the exact kernels, which made that file easy to check. The one to ship has
# the default, ``--precision fast``. That rounds the kernels' numbers to bytes, and reads
# only half of the output layer's bits for the tokens that are unlikely. Where two tokens
# are almost equally likely, it may then choose the other one. So we only require that the
# reference finds each chosen token at least half as likely as its own first choice.
# This time we call the Python function behind ``opsmith aqlm export``.

from opsmith.aqlm.deployment import export

export("smol-8x4", "smol.pte", context=256, llm_runner=True)
answer, _ = generate("smol.pte")
print(tokenizer.decode(answer))

logits = reference(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]
chances = logits.softmax(dim=1)
assert (chances[range(len(answer)), answer] > chances.amax(dim=1) / 2).all()

# %%
# Generate as an app does
# -----------------------
# A chat app on Android or iOS can call ExecuTorch's *LLM runner*, which takes text and
# returns text. ``llm_runner=True``, or ``--llm-runner``, exports a model with the input
# shape that this runner sends, and writes the tokenizer file that it loads. Here is the
# same runner, through its Python binding. We give it the prompt with the model's *chat
# template* already applied, which marks where each speaker's turn begins. It prints the
# text as it comes. This page leaves out the line of statistics that follows.

from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

from opsmith.aqlm import load_executorch_kernels

load_executorch_kernels()
runner = TextLLMRunner("smol.pte", "smol.tokenizer.json")
greedy = GenerationConfig(echo=False, temperature=0, max_new_tokens=40)
pieces = []
runner.generate(tokenizer.decode(prompt), greedy, pieces.append)
assert "".join(pieces) == tokenizer.decode(answer)

# %%
# A second turn is where apps go wrong. The runner keeps its position, so sending the history
# again makes the model read it twice. Sending only the new message is wrong too, as the runner
# never read the token that ended its reply. The plain way is to reset it, and send it all.

from opsmith.aqlm.chat import Chat

chat = Chat("smol.pte")
chat.messages = [
    {"role": "user", "content": "What is the capital of Italy?"},
    {"role": "assistant", "content": "The capital of Italy is Rome."},
]
pieces = []
runner.reset()
runner.generate(
    tokenizer.decode(chat.prompt_ids("And of Spain?")), greedy, pieces.append
)
reply = "".join(pieces).removesuffix(tokenizer.eos_token)
assert reply == "".join(chat.reply("And of Spain?", max_tokens=40))

# %%
# An app has no Python to apply the template. ``opsmith aqlm pack`` writes it a folder that has
# the template as fixed strings, with such a conversation in C++, Kotlin and Swift. Unfold the
# folder's README to see what the app team gets.

from opsmith.pack.language_model import pack_language_model
from opsmith.tutorial import Document

pack_language_model("smol.pte", "app")
Document("app/README.md")

# %%
# Another mistake comes later, when a conversation outgrows the context. Writing past
# the cache would corrupt memory, so both the generator and the kernel refuse.
# ``opsmith aqlm generator`` prints the generator's path, and we give it 300 token ids.

shell(
    'seq 300 | "$(opsmith aqlm generator)" smol.pte',
    status=2,
    containing="context of 256",
)

# %%
# The fix is to export again with a larger ``--context``. The file does not grow, since
# the cache is not stored in it. The cache does take memory at run time, and
# ``--cache-bits 16`` halves that.
#
# What it cost
# ------------
# *Perplexity* measures how well a model predicts a text, and lower is better. A
# perplexity of 10 means that the model is as unsure of each next token as if it were
# choosing among 10 equally likely ones. Our text is the language reference that ships
# with Python, which had no part in the calibration.

from pydoc_data.topics import topics

import matplotlib.pyplot as plt

from opsmith.aqlm.evaluation import perplexity
from opsmith.aqlm.text import token_windows
from opsmith.tutorial import Table

models = {
    "float32": load_dense(MODEL, torch.float32),
    "8x4": load("smol-8x4", precision="fast"),
}
windows = token_windows(tokenizer, "\n".join(topics.values()), 512, 2, spread=True)
scores = {name: perplexity(each, windows) for name, each in models.items()}
assert scores["float32"] < scores["8x4"] < 1.25 * scores["float32"]

figure, axes = plt.subplots(figsize=(4.6, 1.9), layout="constrained")
colors = ["#8c959f", "#e08a00"]
axes.bar_label(
    axes.barh(list(scores), scores.values(), color=colors), fmt="%.1f", padding=3
)
axes.set(title="What quantizing costs", xlabel="perplexity (lower is better)")
axes.set_xmargin(0.15)
axes.invert_yaxis()
plt.show()

# %%
# The C++ program reports its own speed. We show its second run, which finds the file in
# memory. It goes before the two PyTorch models, because PyTorch's threads keep the CPU busy
# for a while after their work is done.

# sphinx_gallery_alone = True
for file in ("exact.pte", "smol.pte"):
    generate(file)
    print(file, generate(file)[1], sep="\n")

answers, rows = {}, []
for name, each in models.items():
    size = sum(tensor.nbytes for tensor in (*each.parameters(), *each.buffers()))
    ids = each.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)[0]
    answers[name] = tokenizer.decode(ids[len(prompt) :], skip_special_tokens=True)
    rows.append([name, f"{size / 1e6:.0f}", f"{scores[name]:.1f}"])

Table(["Model", "MB in memory", "Perplexity"], rows)

# %%
# The quantized model is larger in PyTorch than as a ``.pte`` file, because PyTorch keeps
# the embedding in float32. Now read the answers.

for name, text in answers.items():
    print(f"{name}: {text!r}\n")

# %%
# Four bits cost little. AQLM is known for two bits a weight, which ``--scheme 4x4`` gives,
# but a model this small has little redundancy to spare. At two bits one short answer may
# still read well, while the perplexity is far higher, even after ``--effort full``, as
# :doc:`/reference/language-models` shows. The AQLM paper's two-bit results are for models
# of seven billion weights and more, fine-tuned on GPUs. Nor do two bits halve the file,
# since the embedding stays as it is. For a model this small, use 8x4.
#
# For your own model
# ------------------
# - Calibrate on text like what the model will read, and measure on other text, with
#   ``opsmith aqlm eval``.
# - Use ``--effort full`` for the checkpoint that you ship. It reads more text and
#   fine-tunes the whole model. If a run is interrupted, repeat the command to resume it.
# - Try the exported file with ``opsmith aqlm chat smol.pte`` before you ship it.
# - Give the app team the folder that ``opsmith aqlm pack smol.pte --out app`` writes. It has
#   the program, the tokenizer and the kernels, and builds with CMake alone.
#
# :doc:`/reference/language-models` has every option, and compares quality and speed with
# llama.cpp and XNNPACK.
