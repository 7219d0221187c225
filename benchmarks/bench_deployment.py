"""The LLM runner beside our generator, what rougher heads and caches cost, and an 8B export."""

import argparse
import math
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import generation_peers as peers
import results
import torch
from costs import cost_of
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
from executorch.runtime import Runtime

from opsmith._upstream.log import silence_upstream
from opsmith.aqlm import load, load_executorch_kernels
from opsmith.aqlm.deployment import Program, build_generator, export
from opsmith.aqlm.deployment.decoder import Decoder
from opsmith.aqlm.deployment.exporting import tokenizer_file
from opsmith.aqlm.hub import Scheme, load_tokenizer
from opsmith.aqlm.quantization import quantize
from opsmith.aqlm.text import token_windows

PROMPT, STEPS, ROUNDS = "Once upon a time there was a", 64, 25
CONTEXT = 2048
TEMPERATURES = (0.8, 1.0, 1.5)


def runner_over_generator(checkpoint: Path, folder: Path) -> None:
    file = export(checkpoint, folder / "runner.pte", llm_runner=True)
    runner = TextLLMRunner(str(file), str(tokenizer_file(file)))
    greedy = GenerationConfig(echo=False, temperature=0, max_new_tokens=STEPS)
    ids = map(str, load_tokenizer(checkpoint).encode(PROMPT))
    command = [build_generator(), file, "--max-tokens", str(STEPS), *ids]
    ratios = []
    for _ in range(ROUNDS):
        times: list[float] = []
        runner.reset()
        runner.generate(
            PROMPT, greedy, lambda _, t=times: t.append(time.perf_counter())
        )
        report = subprocess.run(command, capture_output=True, text=True, check=True)
        ours = float(re.findall(r"([\d.]+) tokens/s", report.stderr)[-1])
        ratios.append((len(times) - 1) / (times[-1] - times[0]) / ours)
    row = ["SmolLM2-135M, 8x4", results.Timed(ratios, "×")]
    heading = ["Program", "Tokens a second over the generator's"]
    results.save("llm-runner", [heading, row], arguments="--parts runner")


@torch.no_grad()
def loss_of_screening(checkpoint: Path) -> results.Rows:
    """Both heads get the same hidden states, at each token of Python's reference."""
    model = load(checkpoint, precision="fast")
    decoder = Decoder(model, CONTEXT)
    decoder.screen_head()
    text = "\n".join(topics.values())
    ids = token_windows(load_tokenizer(checkpoint), text, 512, 4, spread=True)
    hidden = model.model(ids).last_hidden_state[:, :-1].flatten(0, 1)
    exported = torch.export.export(decoder.head, (hidden[0],))
    edge = to_edge(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    program = Runtime.get().load_program(edge.to_executorch().buffer)
    head = program.load_method("forward")
    found = torch.stack([head.execute([x])[0].clone() for x in hidden])
    exact = model.lm_head(hidden)
    divergences = []
    for temperature in TEMPERATURES:
        ours, wanted = ((each / temperature).log_softmax(1) for each in (found, exact))
        divergence = (wanted.exp() * (wanted - ours)).sum(1).mean()
        label = f"KL divergence, at a temperature of {temperature:g}"
        divergences.append([label, f"{divergence:.1g}"])
    losses = [
        torch.nn.functional.cross_entropy(each, ids[:, 1:].flatten())
        for each in (found, exact)
    ]
    same = (found.argmax(1) == exact.argmax(1)).sum()
    return [
        ["Screened head", "Against the whole head"],
        ["Rows read whole", f"{((found - exact).abs() < 1e-4).float().mean():.0%}"],
        ["Perplexity", f"{math.exp(losses[0] - losses[1]):.4f}×"],
        ["The same likeliest token", f"{same} of {len(found)}"],
        *divergences,
    ]


def loss_of_16_bits(checkpoint: Path, folder: Path) -> results.Rows:
    text = "\n".join(topics.values())
    ids = token_windows(load_tokenizer(checkpoint), text, CONTEXT, 1)[0]
    logits = {}
    for bits in (32, 16):
        file = folder / f"{bits}.pte"
        program = Program(export(checkpoint, file, precision="exact", cache_bits=bits))
        pieces = enumerate(ids[:-8].split(8))
        logits[bits] = torch.stack([program.feed(p.tolist(), 8 * n) for n, p in pieces])
    wide, narrow = (
        torch.nn.functional.cross_entropy(each, ids[8::8]) for each in logits.values()
    )
    same = (logits[32].argmax(1) == logits[16].argmax(1)).sum()
    return [
        ["16-bit cache", "Against 32 bits"],
        ["Perplexity", f"{math.exp(narrow - wide):.4f}×"],
        ["The same likeliest token", f"{same} of {len(logits[32])}"],
    ]


def eight_billion(folder: Path) -> results.Rows:
    checkpoint, file = folder / "8B", folder / "8B.pte"
    peers.random_checkpoint(checkpoint, peers.EIGHT_BILLION, Scheme(2, 8))
    command = (sys.executable, "-m", "opsmith", "aqlm", "export", checkpoint, file)
    cost = cost_of(*command, "--precision", "exact")
    run = cost_of(
        build_generator(), file, "--ignore-eos", "--max-tokens", 32, *range(64)
    )
    size = file.stat().st_size
    return [
        ["Llama 3.1 8B's shape, in 2x8", "GB"],
        ["The file", f"{size / 1e9:.1f}"],
        ["Peak memory of `export`", f"{cost.peak_bytes / 1e9:.1f}"],
        ["Of the generator, over 96 tokens", f"{run.peak_bytes / 1e9:.1f}"],
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--checkpoint", type=Path, help="SmolLM2-135M in 8x4, if at hand"
    )
    every = ["runner", "rounding", "8B"]
    parser.add_argument("--parts", nargs="+", choices=every, default=every)
    arguments = parser.parse_args()
    silence_upstream()
    torch.manual_seed(0)
    load_executorch_kernels()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if {"runner", "rounding"} & {*arguments.parts}:
            small = arguments.checkpoint or quantize(peers.SMALL, scratch / "small")
        if "runner" in arguments.parts:
            runner_over_generator(small, scratch)
        if "rounding" in arguments.parts:
            losses = loss_of_screening(small), loss_of_16_bits(small, scratch)
            results.save("rounding", *losses, arguments="--parts rounding")
        if "8B" in arguments.parts:
            results.save(
                "eight-billion", eight_billion(scratch), arguments="--parts 8B"
            )
