"""Size, perplexity and speed of one real model: Opsmith, XNNPACK and llama.cpp.

Set WIKITEXT as for bench_quantize.py, and LLAMA_CPP to llama.cpp's source. What is made
and scored is kept in the folder that --keep names, and used again from there.
"""

import argparse
import dataclasses
import functools
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import generation_peers as peers
import llama_cpp
import matplotlib.pyplot as plt
import racing
import torch
from bench_quantize import TOKENS, quantize_case, split_texts
from bench_sizes import MODELS, kept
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
IMPORTANCE_WINDOWS = 16
PLOT = Path(__file__).parent.parent / "source/_static/comparison.svg"

#: Takes a window, and returns the logits at each of its tokens.
Scorer = Callable[[Tensor], Tensor]


@dataclasses.dataclass
class Entry:
    name: str
    file: Path
    feed: racing.Feed
    #: A program gives only the last token's logits, so its twin in PyTorch scores it.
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


def for_xnnpack(name: str) -> Any:
    dense: Any = load_dense(name, torch.float32)
    round_to_bytes_(dense.lm_head.weight)
    peers.quantize_for_xnnpack_(dense)
    return dense


def entries(size: str, folder: Path, calibration: Path) -> Iterator[Entry]:
    model = MODELS[size]
    for name, case, bits in OURS[size]:
        checkpoint = folder / case.replace(":", "-")
        if not checkpoint.exists():
            quantize_case(case, checkpoint, calibration, model)
        if not (file := folder / f"{checkpoint.name}-{bits}.pte").exists():
            export(checkpoint, file, embedding_bits=bits)
        twin = functools.partial(our_twin, checkpoint, bits)
        yield Entry(name, file, racing.program(file), twin)

    if not (file := folder / "xnnpack.pte").exists():
        peers.xnnpack_program(for_xnnpack(model), file)
    yield Entry(
        PEER, file, racing.program(file), lambda: in_pytorch(for_xnnpack(model))
    )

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
        yield Entry(kind, file, feed, lambda scorer=scorer: scorer)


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


def draw(field: list[Entry], speeds: list[float], losses: list[float]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 11})
    figure, axes = plt.subplots(figsize=(4.6, 4.8), layout="constrained")
    for entry, *place in zip(field, speeds, losses, strict=True):
        color = "#8c959f" if entry.name in (PEER, *THEIRS) else "#e08a00"
        axes.scatter(*place, s=1.5 * entry.megabytes, color=color)
        label = f"{entry.name}, {entry.megabytes:.0f} MB".replace(", ", "\n")
        axes.annotate(
            label, place, (0, 8), textcoords="offset points", ha="center", size=9
        )
    ticks = [0.05, 0.1, 0.2, 0.5, 1, 2]
    axes.set(
        xlabel="tokens a second", yscale="log", ylabel="perplexity above float32's"
    )
    axes.set_yticks(ticks, [f"+{tick:.0%}" for tick in ticks])
    axes.minorticks_off()
    axes.margins(0.2, 0.15)
    axes.set_title("Lower right is better")
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


@torch.no_grad()
def main(size: str, text: str, folder: Path, rounds: int) -> None:
    calibration, texts = split_texts(text, folder)
    base = kept(
        folder / "float32.json",
        lambda: perplexities(
            in_pytorch(load_dense(MODELS[size], torch.float32)), texts
        ),
    )
    field, ratios = list(entries(size, folder, calibration)), []
    for entry in field:
        found = kept(Path(f"{entry.file}.json"), functools.partial(score, entry, texts))
        ratios.append([a / b for a, b in zip(found, base, strict=True)])
    rates = racing.race({e.name: e.feed for e in field}, texts[0][0], rounds)

    print(f"{racing.machine()}. In float32: {base[0]:.1f} and {base[1]:.1f}\n")
    print(
        "| Program | MB | WikiText-2 | Python's reference | Tokens/s | Prompt tokens/s |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for entry, losses in zip(field, ratios, strict=True):
        cells = [entry.name, f"{entry.megabytes:.0f}", *(f"{x:.3f}" for x in losses)]
        print(f"| {' | '.join(cells + racing.cells(rates[entry.name], rates[PEER]))} |")
    if size == "135M":
        speeds = [statistics.median(rates[entry.name][1]) for entry in field]
        draw(field, speeds, [losses[1] - 1 for losses in ratios])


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
