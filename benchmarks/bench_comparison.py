"""Size, perplexity and speed of one real model: Opsmith, XNNPACK and llama.cpp.

Set WIKITEXT as for bench_quantize.py, and LLAMA_CPP to llama.cpp's source. What is made
and scored is kept in the folder that --keep names, and used again from there.
"""

import argparse
import dataclasses
import functools
import os
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import generation_peers as peers
import llama_cpp
import matplotlib.pyplot as plt
import racing
import results
import torch
from bench_quantize import TOKENS, quantize_case, split_texts
from bench_sizes import MODELS, kept
from matplotlib.ticker import LogLocator
from torch import Tensor

from opsmith._upstream.log import silence_upstream
from opsmith.aqlm import load, load_executorch_kernels
from opsmith.aqlm.deployment import export
from opsmith.aqlm.deployment.decoder import Decoder
from opsmith.aqlm.hub import load_dense, load_tokenizer
from opsmith.aqlm.hub.embeddings import round_to_bytes_
from opsmith.aqlm.text import read_text, token_windows

#: The name, the case of bench_quantize.py, and the embedding's bits.
OURS = {
    "135M": [
        ("8x4", "8x4:quick", 8),
        ("8x4, 4-bit embedding", "8x4:quick", 4),
        ("4x8", "4x8:quick", 8),
        ("4x4", "4x4:quick", 8),
        ("4x4, full", "4x4:full", 8),
    ],
    "1.7B": [("8x4", "8x4:quick", 8), ("4x4", "4x4:quick", 8)],
}
THEIRS = ("Q4_0", "Q2_K")
PEER = "XNNPACK"
#: How many windows of each text are scored.
WINDOWS = {"135M": 16, "1.7B": 4}
IMPORTANCE_WINDOWS = 16
#: A perplexity of more times the original's is off the scale.
WORST = 10
PLOT = results.ROOT / "source/_static/comparison.svg"

#: Takes a window, and returns the logits at each of its tokens.
Scorer = Callable[[Tensor], Tensor]


@dataclasses.dataclass
class Entry:
    name: str
    file: Path
    feed: racing.Feed
    #: A program gives only the last token's logits, so ours have a twin in PyTorch.
    make_scorer: Callable[[], Scorer]

    @property
    def megabytes(self) -> float:
        return self.file.stat().st_size / 1e6


def in_pytorch(model: Any) -> Scorer:
    return lambda ids: model(ids[None], use_cache=False).logits[0]


def our_twin(checkpoint: Path, bits: int) -> Scorer:
    model = load(checkpoint, precision="fast")
    Decoder(model, 2, bits).round_tables_of_(model)
    return in_pytorch(model)


def token_by_token(feed: racing.Feed) -> Scorer:
    return lambda ids: torch.stack(
        [feed(ids[n, None], n).flatten().clone() for n in range(len(ids))]
    )


def ours(size: str, folder: Path, calibration: Path) -> Iterator[Entry]:
    for name, case, bits in OURS[size]:
        checkpoint = folder / case.replace(":", "-")
        if not checkpoint.exists():
            quantize_case(case, checkpoint, calibration, MODELS[size])
        if not (file := folder / f"{checkpoint.name}-{bits}.pte").exists():
            export(checkpoint, file, embedding_bits=bits)
        twin = functools.partial(our_twin, checkpoint, bits)
        yield Entry(name, file, racing.program(file), twin)


def xnnpack(model: str, folder: Path) -> Entry:
    if not (file := folder / "xnnpack.pte").exists():
        dense: Any = load_dense(model, torch.float32)
        round_to_bytes_(dense.lm_head.weight)
        peers.quantize_for_xnnpack_(dense)
        peers.xnnpack_program(dense, file)
    feed = racing.program(file)
    # Where 8-bit activations derail a model, no twin derails in the same way.
    return Entry(PEER, file, feed, lambda: token_by_token(feed))


def of_llama_cpp(model: str, folder: Path, calibration: Path) -> Iterator[Entry]:
    files = {kind: folder / f"{kind}.gguf" for kind in THEIRS}
    tokenizer = load_tokenizer(model)
    if not all(file.exists() for file in files.values()):
        text = read_text(calibration)
        windows = token_windows(
            tokenizer, text, TOKENS, IMPORTANCE_WINDOWS, spread=True
        )
        llama_cpp.quantize(load_dense(model, torch.float32), files, windows)
    for kind, file in files.items():
        feed = llama_cpp.Model(file, len(tokenizer)).feed
        scorer = functools.partial(feed, position=0, every=True)
        yield Entry(f"llama.cpp {kind}", file, feed, lambda scorer=scorer: scorer)


def perplexities(scorer: Scorer, texts: list[Tensor]) -> list[float]:
    def surprise(ids: Tensor) -> float:
        return float(torch.nn.functional.cross_entropy(scorer(ids)[:-1], ids[1:]))

    return [float(torch.tensor([*map(surprise, w)]).mean().exp()) for w in texts]


def score(entry: Entry, texts: list[Tensor]) -> list[float]:
    scorer, tokens = entry.make_scorer(), texts[0][0, : racing.PROMPT]
    found = entry.feed(tokens, 0).flatten().log_softmax(0)
    expected = scorer(tokens)[-1].log_softmax(0)
    assert expected.exp() @ (expected - found) < 0.05, f"{entry.name} is not its twin"
    return perplexities(scorer, texts)


def shown(loss: float) -> str:
    return f"{loss:.2f}" if loss < WORST else f"over {WORST}"


def draw() -> None:
    """Plot each size's data file."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 11})
    figure, panels = plt.subplots(len(OURS), figsize=(4.6, 8), layout="constrained")
    for size, axes in zip(OURS, panels, strict=True):
        quality, speed = results.load(f"comparison-{size}")["tables"]
        for (name, megabytes, _, loss), (_, rate, _) in zip(
            quality[1:], speed[1:], strict=True
        ):
            is_off = loss == shown(WORST)
            x = 1 if name == PEER else float(rate["value"])
            y = (WORST if is_off else float(loss)) - 1
            is_ours = name in [each for each, _, _ in OURS[size]]
            color = "#e08a00" if is_ours else "#8c959f"
            axes.scatter(x, y, s=90, color=color, marker="^" if is_off else "o")
            scheme, _, variant = name.removeprefix("llama.cpp ").partition(", ")
            below = textwrap.wrap("off the scale" if is_off else variant, 13)
            axes.annotate(
                "\n".join([f"{scheme}, {megabytes} MB", *below]),
                xy=(x, y),
                xytext=(0, -8 if below else 8),
                va="top" if below else "baseline",
                textcoords="offset points",
                ha="center",
                size=9,
            )
        axes.set(yscale="log", ylabel="perplexity above float32's")
        axes.set(xlabel="tokens a second over XNNPACK's", xmargin=0.3, ymargin=0.2)
        axes.set_title(f"{size}: lower right is better")
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="+{x:.0%}"
        )
        axes.minorticks_off()
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


@torch.no_grad()
def main(size: str, text: str, folder: Path, rounds: int) -> None:
    calibration, texts = split_texts(text, folder)
    texts = [each[:: len(each) // WINDOWS[size]] for each in texts]
    base = kept(
        folder / "float32.json",
        lambda: perplexities(
            in_pytorch(load_dense(MODELS[size], torch.float32)), texts
        ),
    )
    field = [
        *ours(size, folder, calibration),
        *of_llama_cpp(MODELS[size], folder, calibration),
        xnnpack(MODELS[size], folder),
    ]
    quality = [["Perplexity over float32's", "MB", "WikiText-2", "Python's reference"]]
    for entry in field:
        found = kept(Path(f"{entry.file}.json"), functools.partial(score, entry, texts))
        losses = [a / b for a, b in zip(found, base, strict=True)]
        quality += [[entry.name, f"{entry.megabytes:.0f}", *map(shown, losses)]]
    rates = racing.race({e.name: e.feed for e in field}, texts[0][0], rounds)
    speed = [["Speed over XNNPACK's", "Generating", "Prompt"]]
    speed += [[name, *racing.cells(rates[name], rates[PEER])] for name in rates]
    results.save(f"comparison-{size}", quality, speed, arguments=size)
    print(f"In float32 the perplexities are {base[0]:.1f} and {base[1]:.1f}")
    draw()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", default="135M", choices=OURS)
    parser.add_argument(
        "--keep", type=Path, help="a folder for what is made of one size"
    )
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if "WIKITEXT" not in os.environ or not llama_cpp.SOURCE:
        print("Skipped the comparison: it needs WIKITEXT and LLAMA_CPP.")
        raise SystemExit
    silence_upstream()
    load_executorch_kernels()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        main(
            arguments.size, read_text(os.environ["WIKITEXT"]), folder, arguments.rounds
        )
