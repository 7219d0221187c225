"""Time whole programs side by side, and give each one's speed as a ratio to a peer's."""

import time
from collections.abc import Callable
from pathlib import Path

import results
import torch
from executorch.runtime import Runtime
from torch import Tensor

from opsmith.aqlm.deployment.threads import one_torch_thread

PROMPT, STEPS = 128, 32
# Thread pools spin for a while after a call, which would slow the next program.
_SETTLE_SECONDS = 0.05

#: Takes tokens and the first one's position, and returns the last one's logits.
Feed = Callable[[Tensor, int], Tensor]
#: Tokens a second in each round: on the prompt, and after it.
Rates = tuple[list[float], list[float]]


def program(file: Path) -> Feed:
    method = Runtime.get().load_program(file).load_method("forward")
    return lambda ids, position: method.execute([ids, torch.tensor([position])])[0]


@one_torch_thread()
def race(feeds: dict[str, Feed], tokens: Tensor, rounds: int) -> dict[str, Rates]:
    """Interleave the programs, so that a busy moment hits them alike."""
    rates: dict[str, Rates] = {name: ([], []) for name in feeds}
    for feed in feeds.values():
        feed(tokens[:2], 0)  # So that its file is in memory.
    for _ in range(rounds):
        for name, feed in feeds.items():
            time.sleep(_SETTLE_SECONDS)
            start = time.perf_counter()
            feed(tokens[:PROMPT], 0)
            middle = time.perf_counter()
            for position in range(PROMPT, PROMPT + STEPS):
                feed(tokens[position, None], position)
            rates[name][0].append(PROMPT / (middle - start))
            rates[name][1].append(STEPS / (time.perf_counter() - middle))
    return rates


def cells(rates: Rates, peer: Rates) -> list[results.Timed]:
    """Return the speed after the prompt and on it: over the peer's, or the peer's own."""
    return [
        results.Timed(rates[phase], "/s")
        if rates is peer
        else results.ratio(rates[phase], peer[phase])
        for phase in (1, 0)
    ]
