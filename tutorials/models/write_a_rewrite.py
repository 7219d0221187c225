"""
A rewrite, a kernel or a delegate?
==================================

When ExecuTorch lacks an operator, you have three ways to compute it, and guessing which is
fastest does not work. Each is a few lines to try.

Here you will put the audio front end of Whisper, a pretrained speech recognizer, on ExecuTorch in
all three ways. You will check each against Whisper's own front end, and time them.
"""

# sphinx_gallery_order = 3
# sphinx_gallery_terminal = True
# sphinx_gallery_requires = ["model:openai/whisper-tiny", "program:espeak-ng"]

# %%
# Something to hear
# -----------------
# You need Opsmith's extra ``llm``, and the speech synthesizer ``espeak-ng``. Whisper listens to
# 30 seconds at 16 kHz, so the sentence is resampled and padded with silence.

from opsmith.tutorial import enter_empty_folder, shell

enter_empty_folder()
shell("espeak-ng -v en-us -w speech.wav 'Please turn on the lights in the kitchen.'")

# %%

import torch
from scipy.io import wavfile
from scipy.signal import resample_poly

sentence = "Please turn on the lights in the kitchen."
rate, samples = wavfile.read("speech.wav")
speech = torch.tensor(resample_poly(samples / 32768, 16_000, rate)).float()
audio = torch.nn.functional.pad(speech, (0, 480_000 - len(speech)))

# %%
# The front end
# -------------
# It cuts the sound into frames of 400 samples, takes the power at each frequency, and adds those
# up in 80 *mel* bands. Suppose that your audio library has the second step as an operator of its
# own. ExecuTorch has never heard of it:

from executorch.exir import to_edge_transform_and_lower
from transformers import WhisperFeatureExtractor

from opsmith.tutorial import expect_error


@torch.library.custom_op("audio::power", mutates_args=())
def power(frames: torch.Tensor) -> torch.Tensor:
    return torch.fft.rfft(frames).abs() ** 2


power.register_fake(lambda frames: frames.new_empty(len(frames), 201))
extractor = WhisperFeatureExtractor()


class FrontEnd(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer(
            "bands", torch.tensor(extractor.mel_filters.T).float().contiguous()
        )

    def forward(self, audio):
        padded = torch.cat([audio[1:201].flip(0), audio, audio[-41:-1].flip(0)])
        frames = padded.unfold(0, 400, 160) * self.window
        mel = torch.nn.functional.linear(power(frames), self.bands)
        level = mel.clamp(min=1e-10).log() / 2.302585
        return (level.maximum(level.amax() - 8).T + 4) / 4


exported = torch.export.export(FrontEnd(), (audio,))
with expect_error("Missing out variants", lines=1):
    to_edge_transform_and_lower(exported).to_executorch()

# %%
# First way: a rewrite
# --------------------
# A *rewrite* is a Python function that computes an operator with other operators. It runs once,
# while the model is lowered, and the program holds only the calls that it made.
#
# This one uses complex numbers, which ExecuTorch lacks too. That is no matter: Opsmith has
# rewrites for those, and applies them to what yours makes.

from opsmith import rewrites


def by_fft(frames):
    spectrum = torch.fft.rfft(frames)
    return spectrum.real**2 + spectrum.imag**2


way = by_fft


@rewrites.register(torch.ops.audio.power.default)
def power_spectrum(frames):
    return way(frames)


print(*rewrites.needs(exported).rewrites["audio::power"], sep="\n")

# %%
# :func:`opsmith.rewrites.apply` is the one line that your export script gains. The reference is
# the front end that ``transformers`` has for Whisper.

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool

from opsmith import pte

_unsafe_reset_threadpool(1)  # One thread, for the timing below.
expected = extractor(
    audio.numpy(), sampling_rate=16_000, return_tensors="pt"
).input_features[0]


def lowered():
    rewritten = rewrites.apply(exported)
    edge = to_edge_transform_and_lower(rewritten, partitioner=[XnnpackPartitioner()])
    return pte.load(edge.to_executorch().buffer)


def check(program):
    (features,) = program(audio)
    torch.testing.assert_close(features, expected, rtol=0, atol=2e-4)


programs = {"rewrite": lowered()}
check(programs["rewrite"])

# %%
# Second way: a delegate
# ----------------------
# XNNPACK, the :term:`delegate` for CPUs, has no Fourier transform. But the transform is a product
# with a matrix of cosines and sines, and XNNPACK is very good at those. The matrix depends on no
# input, so it is computed once and stored in the program.


def by_matrix(frames, angles):
    real = torch.nn.functional.linear(frames, angles.cos())
    imag = torch.nn.functional.linear(frames, angles.sin())
    return real * real + imag * imag


def textbook(frames):
    steps = torch.arange(201.0)[:, None] * torch.arange(400.0)
    return by_matrix(frames, steps * (2 * torch.pi / 400))


way = textbook
with expect_error("not close", lines=4):
    check(lowered())

# %%
# The formula is right, and the program is not. The angles reach 1,250 radians, where float32 has
# only four decimals left, and the errors of the loud frequencies drown the quiet ones. **A rewrite
# is code like any other, so compare it with a reference.** Whole turns change no cosine, so we
# drop them first:


def with_small_angles(frames):
    steps = torch.arange(201.0)[:, None] * torch.arange(400.0)
    return by_matrix(frames, steps % 400 * (2 * torch.pi / 400))


way = with_small_angles
programs["delegate"] = lowered()
check(programs["delegate"])

# %%
# Third way: a kernel
# -------------------
# A :term:`kernel` is C++ that your app has to link. Opsmith has one ready for this transform. It
# takes eight frames at a time, one in each lane of the processor's vectors:
#
# .. literalinclude:: /../cpp/kernels/core/rfft.cpp
#    :language: cpp
#    :start-at: void compute
#    :end-before: }  // namespace
#
# Importing the project of the ready kernels defines their operators, and a rewrite can call those.

import sys

import opsmith
from opsmith.build import build_project

targets = ["ready_ops_torch", "ready_ops_executorch"]
build = build_project(opsmith.cpp_dir("kernels"), targets=targets)
for target in targets:
    build.load(target)
sys.path.append(str(opsmith.cpp_dir("kernels")))
import ready_ops  # noqa: F401


def by_kernel(frames):
    real, imag = torch.ops.opsmith_ready.rfft(frames)
    return real * real + imag * imag


way = by_kernel
programs["kernel"] = lowered()
check(programs["kernel"])

# %%
# Does Whisper still understand?
# ------------------------------

from transformers import WhisperForConditionalGeneration, WhisperTokenizer, logging

logging.set_verbosity_error()
logging.disable_progress_bar()
whisper = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
tokenizer = WhisperTokenizer.from_pretrained("openai/whisper-tiny")
heard = {"transformers": expected} | {
    name: run(audio)[0] for name, run in programs.items()
}
tokens = whisper.generate(torch.stack(list(heard.values())), language="en")
texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
for name, text in zip(heard, texts, strict=True):
    print(f"{name:13}{text}")
assert len(set(texts)) == 1 and "kitchen" in texts[0]

# %%
# Measure
# -------
# The matrix takes about 30 times the arithmetic of a fast transform. On the other hand, XNNPACK
# runs it at the processor's full speed. The calls take turns, on one thread, so that a busy
# moment slows them all.

# sphinx_gallery_alone = True
from functools import partial
from statistics import median
from timeit import timeit

import matplotlib.pyplot as plt

torch.set_num_threads(1)
calls = {
    name: partial(run, audio)
    for name, run in ({"PyTorch": FrontEnd()} | programs).items()
}
rounds = [[timeit(call, number=3) / 3 for call in calls.values()] for _ in range(9)]
milliseconds = [1e3 * median(times) for times in zip(*rounds, strict=True)]

figure, axes = plt.subplots(figsize=(4.6, 1.9), layout="constrained")
axes.bar_label(axes.barh(list(calls), milliseconds), fmt=" %.1f")
axes.set(xlabel="milliseconds for 30 seconds of sound", xmargin=0.15)
axes.invert_yaxis()
plt.show()

# %%
# Choose
# ------
# Any of the three is a small part of the time that Whisper itself takes, so here the simplest
# wins: the rewrite. In general:
#
# - **Start with a rewrite.** It needs nothing on the device, and is the quickest to get right.
# - **Shape it for the delegate** if that is faster, or if the delegate is a GPU or an NPU, whose
#   work a single call on the CPU would split in two. Mind how it grows: the matrix has the square
#   of the frame's length.
# - **Write a kernel** if the operator still matters in ``opsmith bench``. Loops whose steps depend
#   on values, such as sorting, are where rewrites lose most. :doc:`model_to_app` writes one.
# - Measure on the phone before you decide a close race.
#
# Put your rewrite in a module, and ``opsmith pack model.pt2 --import that_module`` applies it.
# :doc:`/reference/rewrites` has the rules, and the rewrites that Opsmith has already.
#
# Next: :doc:`../executorch/real_model`, for a whole model that needs several.
