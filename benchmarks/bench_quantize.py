"""What quantizing SmolLM2-135M-Instruct costs in perplexity, and how long it takes.

Set WIKITEXT to a copy of WikiText-2's validation text. Its second half calibrates, and
its first is measured. Arguments such as 8x4:quick or 2x8:full:default choose the cases.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch

from opsmith._upstream.log import silence_upstream
from opsmith.aqlm.chat import Chat
from opsmith.aqlm.evaluation import evaluate, perplexity
from opsmith.aqlm.hub import load, load_dense, load_tokenizer
from opsmith.aqlm.quantization import quantize
from opsmith.aqlm.text import read_text, token_windows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = ("8x4:quick", "8x4:quick:default", "4x4:quick", "4x4:full")
QUESTION = "Why is the sky blue?"
WINDOWS, TOKENS = 16, 512


def split_texts(text: str, folder: Path) -> tuple[Path, list[torch.Tensor]]:
    """Return a file to calibrate on, and windows of the two texts to measure on."""
    middle = text.index("\n", len(text) // 2)
    (calibration := folder / "calibration.txt").write_text(text[middle:], "utf-8")
    tokenizer = load_tokenizer(MODEL)
    # The language reference that ships with Python is nothing like an encyclopedia.
    held_out = [
        token_windows(tokenizer, each, TOKENS, WINDOWS, spread=True)
        for each in (text[:middle], "\n".join(topics.values()))
    ]
    return calibration, held_out


def quantize_case(case: str, out: Path, calibration: Path, model: str = MODEL) -> None:
    scheme, effort, *default = case.split(":")
    quantize(
        model, out, scheme, effort=effort, calibration=None if default else calibration
    )


def main(text: str, cases: list[str], folder: Path) -> None:
    calibration, held_out = split_texts(text, folder)
    dense = load_dense(MODEL, torch.float32)
    base = [perplexity(dense, windows) for windows in held_out]

    def ratios(model: torch.nn.Module) -> str:
        pairs = zip(held_out, base, strict=True)
        return " | ".join(f"{perplexity(model, w) / b:.3f}" for w, b in pairs)

    print(f"float32 perplexity {base[0]:.1f} and {base[1]:.1f}")
    print(f"{torch.get_num_threads()} threads\n")
    print("| Case | Bits | WikiText-2 | Python's reference | Minutes | CPU minutes |")
    print("|---|--:|--:|--:|--:|--:|")
    answers = []
    for case in cases:
        out = folder / case.replace(":", "-")
        wall, cpu = time.perf_counter(), time.process_time()
        quantize_case(case, out, calibration)
        wall, cpu = (time.perf_counter() - wall) / 60, (time.process_time() - cpu) / 60
        bits = evaluate(out, calibration, windows=1).bits_per_weight
        row = f"{case} | {bits:.2f} | {ratios(load(out))} | {wall:.1f} | {cpu:.1f}"
        print(f"| {row} |", flush=True)
        answers.append(f"{case}: {''.join(Chat(out).reply(QUESTION, 48))!r}")
    print("", QUESTION, *answers, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--keep", type=Path, help="an empty folder for the checkpoints")
    arguments = parser.parse_args()
    if "WIKITEXT" not in os.environ:
        print("Skipped the quantizer's benchmark: WIKITEXT names no text.")
        raise SystemExit
    silence_upstream()
    with tempfile.TemporaryDirectory() as scratch:
        wikitext = read_text(os.environ["WIKITEXT"])
        main(wikitext, arguments.cases, arguments.keep or Path(scratch))
