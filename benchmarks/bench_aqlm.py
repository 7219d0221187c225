"""Time the AQLM operator beside its peers.

Set LLAMA_CPP to the source of llama.cpp to include ggml.
"""

import collections
import statistics
import time
from collections.abc import Callable

import results
import torch

from opsmith.aqlm import dequantize
from opsmith.tutorial import silence_upstream

silence_upstream()

import aqlm_peers as peers  # noqa: E402
import llama_cpp  # noqa: E402

ROUNDS = 7
TURN_SECONDS = 0.06
EVICTION_BYTES = 256 * 2**20
# Thread pools spin for a while after a call, which would slow the next candidate.
SETTLE_SECONDS = 0.01

TOKEN, PROMPT, SMALL = "One token", "128 tokens", "One token, 576 × 1536"
DENSE, XNNPACK, Q2_K = "dense float32", "XNNPACK 4-bit", "ggml Q2_K"
FLOOR = "reading 2-bit codes once"
THREADS = (1, 2)
COMPARISONS = [
    (TOKEN, "4x4 fast", [XNNPACK, Q2_K, FLOOR]),
    (TOKEN, "8x4 fast", [XNNPACK]),
    (TOKEN, "2x8 fast", [XNNPACK, Q2_K]),
    (TOKEN, "2x8 exact", [XNNPACK, "ggml IQ2_XXS", "`aqlm` 2x8", DENSE]),
    (TOKEN, "1x16 exact", ["`aqlm` 1x16", DENSE]),
    (PROMPT, "4x4 fast", [XNNPACK]),
    (PROMPT, "8x4 fast", [XNNPACK]),
    (PROMPT, "2x8 fast", [XNNPACK]),
    (PROMPT, "2x8 exact", [XNNPACK, DENSE]),
    (SMALL, "8x4 fast", [DENSE]),
    (SMALL, "2x8 exact", [DENSE]),
]

#: Milliseconds in each round, by case, candidate and threads.
Times = dict[tuple[str, str, int], list[float]]


def random_layer(inputs: int, outputs: int, books: int, bits: int) -> peers.Layer:
    dtype = torch.int8 if bits <= 8 else torch.int16
    codes = torch.randint(2**bits, (outputs, inputs // 8, books)).to(dtype)
    codebooks = torch.randn(books, 2**bits, 1, 8).half()  # As checkpoints hold them.
    return codes, codebooks, torch.rand(outputs, 1, 1, 1) + 0.5


def candidates() -> dict[tuple[str, str], peers.Candidate]:
    large, wide = random_layer(4096, 11008, 2, 8), random_layer(4096, 11008, 1, 16)
    small = random_layer(576, 1536, 2, 8)
    weight = dequantize(*large)
    x, prompt, short = torch.randn(1, 4096), torch.randn(128, 4096), torch.randn(1, 576)
    kinds = ("IQ2_XXS", "Q2_K") if llama_cpp.SOURCE else ()
    ggml = {(TOKEN, f"ggml {kind}"): peers.ggml(kind, weight, x) for kind in kinds}
    two_bits, four_bits = (random_layer(4096, 11008, books, 4) for books in (4, 8))
    return {
        (TOKEN, "4x4 fast"): peers.opsmith(two_bits, x, "fast"),
        (TOKEN, "8x4 fast"): peers.opsmith(four_bits, x, "fast"),
        (TOKEN, "2x8 fast"): peers.opsmith(large, x, "fast"),
        (TOKEN, "2x8 exact"): peers.opsmith(large, x),
        (TOKEN, "1x16 exact"): peers.opsmith(wide, x),
        (TOKEN, XNNPACK): peers.xnnpack(weight, x),
        **ggml,
        (TOKEN, "`aqlm` 2x8"): peers.aqlm_package(large, x),
        (TOKEN, "`aqlm` 1x16"): peers.aqlm_package(wide, x),
        (TOKEN, DENSE): peers.dense(weight, x),
        (TOKEN, FLOOR): peers.read_once(large[0]),
        (PROMPT, "4x4 fast"): peers.opsmith(two_bits, prompt, "fast"),
        (PROMPT, "8x4 fast"): peers.opsmith(four_bits, prompt, "fast"),
        (PROMPT, "2x8 fast"): peers.opsmith(large, prompt, "fast"),
        (PROMPT, "2x8 exact"): peers.opsmith(large, prompt),
        (PROMPT, XNNPACK): peers.xnnpack(weight, prompt),
        (PROMPT, DENSE): peers.dense(weight, prompt),
        (SMALL, "8x4 fast"): peers.opsmith(
            random_layer(576, 1536, 8, 4), short, "fast"
        ),
        (SMALL, "2x8 exact"): peers.opsmith(small, short),
        (SMALL, DENSE): peers.dense(dequantize(*small), short),
    }


def take_turn(call: Callable[[], object], before: Callable[[], object]) -> float:
    """Return the median of as many calls as fit in a turn, one at least."""
    samples = []
    end = time.perf_counter() + TURN_SECONDS
    while not samples or time.perf_counter() < end:
        before()
        start = time.perf_counter()
        call()
        samples.append(1000 * (time.perf_counter() - start))
    return statistics.median(samples)


@torch.inference_mode()
def measure(field: dict[tuple[str, str], peers.Candidate]) -> Times:
    """Interleave the runs, so that a busy moment hits them alike."""
    evict = torch.ones(EVICTION_BYTES // 4).sum
    turns = collections.defaultdict(list)
    for round_ in range(1 + ROUNDS):
        for key, prepare in field.items():
            for threads in THREADS:
                torch.set_num_threads(threads)
                call = prepare(threads)
                time.sleep(SETTLE_SECONDS)
                milliseconds = take_turn(call, evict)
                if round_ > 0:  # The first round pays for compiling.
                    turns[*key, threads].append(milliseconds)
    return turns


def report(times: Times) -> None:
    """Save how many times as fast Opsmith is, with a table for each case."""
    tables: dict[str, list[list[str | results.Timed]]] = {}
    for case, ours, others in COMPARISONS:
        table = tables.setdefault(case, [[case, "One thread", "Two threads"]])
        for other in (name for name in others if (case, name, 1) in times):
            ratios = [
                results.ratio(times[case, other, n], times[case, ours, n])
                for n in THREADS
            ]
            table.append([f"{ours} over {other}", *ratios])
    if llama_cpp.SOURCE:
        results.save("aqlm", *tables.values())
    else:  # The manual would lose its rows on ggml.
        results.show(*tables.values())


if __name__ == "__main__":
    torch.manual_seed(0)
    report(measure(candidates()))
