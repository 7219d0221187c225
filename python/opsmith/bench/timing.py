"""Time several calls in interleaved rounds, so that a busy moment slows them alike."""

import statistics
import timeit
from collections.abc import Callable, Sequence

from opsmith.bench.results import Timing

_ROUNDS = 15
_TRIES = 3
_ROUND_SECONDS = 0.005


def interleaved(calls: Sequence[Callable[[], object]]) -> list[Timing]:
    for _ in range(_TRIES):
        timings = _rounds(calls)
        if all(timing.is_steady for timing in timings):
            break
    return timings


def _rounds(calls: Sequence[Callable[[], object]]) -> list[Timing]:
    timers = [timeit.Timer(call) for call in calls]
    repeats = [_repeats(timer) for timer in timers]
    seconds: list[list[float]] = [[] for _ in calls]
    for turn in range(_ROUNDS):
        # Who goes first changes too, since it finds the caches cold.
        for index in sorted(range(len(calls)), reverse=turn % 2 == 1):
            seconds[index].append(timers[index].timeit(repeats[index]) / repeats[index])
    quartiles = (statistics.quantiles(each, n=4) for each in seconds)
    return [Timing(median, low, high, _ROUNDS) for low, median, high in quartiles]


def _repeats(timer: timeit.Timer) -> int:
    """Warm a call up, and find how many of it fill a round."""
    timer.timeit(1)
    repeats = 1
    while timer.timeit(repeats) < _ROUND_SECONDS:
        repeats *= 2
    return repeats
