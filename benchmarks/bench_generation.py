"""Tokens a second in the shape of Llama 3.2 1B, with random weights, beside llama.cpp.

Set LLAMA_CPP to its source. Its files take minutes to make, and are kept in Opsmith's
cache.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import generation_peers as peers
import llama_cpp
import racing
import results
import torch
from costs import cost_of

from opsmith._upstream.log import silence_upstream
from opsmith.aqlm import load_executorch_kernels
from opsmith.aqlm.deployment import build_generator
from opsmith.aqlm.hub import Scheme
from opsmith.system.paths import cache_dir

#: Each scheme, and the type of llama.cpp's that is nearest in size.
PEERS = {"4x4": "Q2_K", "8x4": "Q4_0"}


def export(scheme: str, folder: Path) -> Path:
    checkpoint, program = folder / scheme, folder / f"{scheme}.pte"
    if program.exists():
        return program
    peers.random_checkpoint(checkpoint, peers.BILLION, Scheme.parse(scheme))
    command = (sys.executable, "-m", "opsmith", "aqlm", "export", checkpoint, program)
    seconds, _, peak = cost_of(*command)
    print(f"{scheme}: export takes {seconds:.0f} s and {peak / 1e9:.1f} GB")
    peak = cost_of(
        build_generator(), program, "--max-tokens", 32, *range(32)
    ).peak_bytes
    print(f"The generator peaks at {peak / program.stat().st_size:.2f} times the file")
    return program


def peer_files() -> dict[str, Path]:
    (folder := cache_dir() / "benchmarks").mkdir(parents=True, exist_ok=True)
    files = {kind: folder / f"1B-{kind}.gguf" for kind in PEERS.values()}
    if not all(file.exists() for file in files.values()):
        llama_cpp.quantize(peers.random_model(peers.BILLION), files)
    return files


def main(folder: Path, rounds: int) -> None:
    files = {scheme: export(scheme, folder) for scheme in PEERS}
    feeds = {scheme: racing.program(file) for scheme, file in files.items()}
    for kind, file in peer_files().items():
        files[kind] = file
        feeds[kind] = llama_cpp.Model(file, peers.BILLION["vocab_size"]).feed
    rates = racing.race(feeds, torch.arange(racing.PROMPT + racing.STEPS), rounds)
    table = [["Program", "MB", "Generating", "Prompt"]]
    for name, file in files.items():
        label = f"{name}, over {PEERS[name]}" if name in PEERS else f"llama.cpp {name}"
        cells = racing.cells(rates[name], rates[PEERS.get(name, name)])
        table += [[label, f"{file.stat().st_size / 1e6:.0f}", *cells]]
    results.save("generation", table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for our programs")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if not llama_cpp.SOURCE:
        print("Skipped the 1B shape: LLAMA_CPP names no folder.")
        raise SystemExit
    silence_upstream()
    torch.manual_seed(0)
    load_executorch_kernels()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.keep or Path(scratch), arguments.rounds)
