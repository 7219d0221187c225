"""What a quantization tells whoever is waiting for it."""

import dataclasses
import time
from collections.abc import Callable


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a quantization has come."""

    #: ``"sampling"``, ``"measuring"``, ``"resuming"``, ``"quantizing"``, ``"tuning"`` or
    #: ``"writing"``. Only ``"full"`` measures and tunes, and it samples twice.
    stage: str
    #: How much of this stage is finished: tokens when sampling, windows of text when
    #: measuring or tuning, and blocks when resuming or quantizing.
    done: int
    #: The size of this stage, in the same unit. Writing counts as one step.
    total: int
    #: An estimate for this stage, once there is something to go by.
    seconds_left: float | None = None
    #: How far the hidden states are from the original model's, relative to their size.
    error: float | None = None
    #: When tuning, the KL divergence from the original on recent windows, in nats a token.
    divergence: float | None = None


class Stage:
    """Reports one stage, and estimates its end from its pace so far."""

    def __init__(
        self, report: Callable[[Progress], None], name: str, total: int, done: int = 0
    ) -> None:
        self._report = report
        self._first = Progress(name, done, total)
        self._started = time.monotonic()
        report(self._first)

    def reach(
        self, done: int, error: float | None = None, divergence: float | None = None
    ) -> None:
        name, first, total = self._first.stage, self._first.done, self._first.total
        pace = (time.monotonic() - self._started) / max(done - first, 1)
        self._report(
            Progress(name, done, total, pace * (total - done), error, divergence)
        )
