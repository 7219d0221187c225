"""Real models of several sizes: what quantizing takes, and what the programs are worth.

Set WIKITEXT as for bench_quantize.py. A case is a model's size and a scheme, as in
1.7B:6x4. The two largest models take an hour or two each, and
--keep names a folder to use again.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import results
import torch
from bench_quantize import TOKENS, split_texts
from costs import Cost, cost_of

from opsmith._upstream.log import silence_upstream
from opsmith.aqlm import load, load_executorch_kernels
from opsmith.aqlm.chat import Chat
from opsmith.aqlm.deployment import export
from opsmith.aqlm.evaluation import perplexity
from opsmith.aqlm.hub import load_dense, load_tokenizer
from opsmith.aqlm.text import read_text, token_windows

MODELS = {
    "135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "3B": "HuggingFaceTB/SmolLM3-3B",
}
CASES = ("135M:6x4",)
QUESTIONS = (
    "Why is the sky blue?",
    "What is the capital of Australia?",
    "What is 17 + 26?",
    "Write a Python function that reverses a string. Give only the code.",
)
SYSTEM = {MODELS["3B"]: "/no_think"}  # Or it reasons at length before it answers.
WINDOWS = 4


class Measured(NamedTuple):
    program: Path
    perplexity: float
    #: The perplexity of the model in float32.
    original: float
    cost: Cost


def model_of(case: str) -> str:
    return MODELS[case.partition(":")[0]]


def kept(record: Path, measure: Callable[[], Any]) -> Any:
    """Measure once for each folder, so that an interrupted run loses little."""
    if not record.exists():
        record.write_text(json.dumps(measure()))
    return json.loads(record.read_text())


def quantized(case: str, folder: Path) -> tuple[Path, Cost]:
    out = folder / case.replace(":", "-")
    command = (
        *(sys.executable, "-m", "opsmith", "aqlm", "quantize", model_of(case), out),
        *("--scheme", case.partition(":")[2]),
        *("--calibration", folder / "calibration.txt"),
    )
    return out, Cost(*kept(Path(f"{out}.json"), lambda: cost_of(*command)))


def held_out(model: str, text: str) -> torch.Tensor:
    """Return windows of the half of the text that does not calibrate."""
    half = text[: len(text) // 2]
    return token_windows(load_tokenizer(model), half, TOKENS, WINDOWS, spread=True)


def original_perplexity(case: str, text: str, folder: Path) -> float:
    model = model_of(case)
    record = folder / f"{model.partition('/')[2]}.perplexity.json"
    windows = held_out(model, text)
    return kept(record, lambda: perplexity(load_dense(model, torch.float32), windows))


@torch.no_grad()
def measure(case: str, text: str, folder: Path) -> Measured:
    model = model_of(case)
    checkpoint, cost = quantized(case, folder)
    score = kept(
        Path(f"{checkpoint}.perplexity.json"),
        lambda: perplexity(load(checkpoint, precision="fast"), held_out(model, text)),
    )
    program = Path(f"{checkpoint}.pte")
    if not program.exists():
        export(checkpoint, program)
    return Measured(program, score, original_perplexity(case, text, folder), cost)


def row(case: str, found: Measured) -> list[str]:
    return [
        case.replace(":", ", "),
        f"{found.program.stat().st_size / 1e6:.0f}",
        f"{found.perplexity / found.original:.2f}×",
        f"{found.cost.cpu_seconds / 60:.0f}",
        f"{found.cost.peak_bytes / 1e9:.1f}",
    ]


def main(text: str, cases: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    split_texts(text, folder)
    found = {case: measure(case, text, folder) for case in cases}
    programs = {case: each.program for case, each in found.items()}
    for case, question in itertools.product(cases, QUESTIONS):
        chat = Chat(programs[case], system=SYSTEM.get(model_of(case)))
        print(f"{case}: {''.join(chat.reply(question, 48))!r}", flush=True)
    heading = ["Model", "MB", "Perplexity", "CPU minutes", "Peak GB"]
    rows = [row(case, found[case]) for case in cases]
    results.save("sizes", [heading, *rows], arguments=" ".join(cases))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--keep", type=Path, help="a folder for what is made")
    arguments = parser.parse_args()
    if "WIKITEXT" not in os.environ:
        print("Skipped the real sizes: WIKITEXT names no text.")
        raise SystemExit
    silence_upstream()
    load_executorch_kernels()
    with tempfile.TemporaryDirectory() as scratch:
        wikitext = read_text(os.environ["WIKITEXT"])
        main(wikitext, arguments.cases, arguments.keep or Path(scratch))
