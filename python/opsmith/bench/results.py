"""The result of a benchmark."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from opsmith.check import Report
from opsmith.model.results import Delegation, Verdict

# The interquartile range, over the median, past which a time says little.
_MOST_SPREAD = 0.5


@dataclass(frozen=True)
class Timing:
    """Seconds for one call, over the rounds."""

    #: The median.
    median: float
    #: The first quartile.
    low: float
    #: The third quartile.
    high: float
    #: How many rounds were timed.
    rounds: int

    @property
    def is_steady(self) -> bool:
        """Whether the middle half of the rounds spans at most half the median."""
        return self.high - self.low <= _MOST_SPREAD * self.median


@dataclass(frozen=True)
class Comparison:
    """One sample of one operator, run in one way."""

    #: The operator's qualified name.
    operator: str
    #: The sample's number, from 1.
    sample: int
    #: Its tensors' dtypes and shapes.
    inputs: str
    #: ``"eager"``, ``"compiled"`` or ``"executorch"``.
    mode: str
    #: The project's kernel. None if it cannot run this way.
    kernel: Timing | None
    #: The reference. None if it cannot run this way.
    reference: Timing | None
    #: Why either is None.
    note: str = ""

    @property
    def speedup(self) -> float | None:
        """How many times as fast as the reference the kernel is.

        It is None where noise could explain it: a time is unsteady, or the quartiles overlap.
        """
        ours, theirs = self.kernel, self.reference
        if not ours or not theirs or not ours.is_steady or not theirs.is_steady:
            return None
        is_apart = ours.high < theirs.low or theirs.high < ours.low
        return theirs.median / ours.median if is_apart else None


@dataclass(frozen=True)
class Part:
    """The instructions of a program that make the same calls from the same lines."""

    #: The operator, or the delegate.
    name: str
    #: How many instructions there are.
    count: int
    #: The sum of their medians.
    seconds: float
    #: Their part of all instructions' time, from 0 to 1.
    share: float
    #: The module and the line of each call.
    places: tuple[str, ...]
    #: For a partition, how often it calls each operator.
    inside: dict[str, int]


@dataclass(frozen=True)
class Profile:
    """Where a program's time goes, on the example inputs."""

    #: One call of the program, from Python.
    whole: Timing
    #: The slowest come first.
    parts: tuple[Part, ...]
    #: How much of it is delegated.
    delegation: Delegation


@dataclass(frozen=True)
class ModelBenchmark:
    """What :func:`bench_model` measured."""

    #: The model's faults. The timed program has the way out of each.
    verdict: Verdict
    #: None if no program was right, and so none was timed.
    profile: Profile | None

    def to_json(self) -> dict[str, Any]:
        """Return what ``opsmith bench MODEL.pt2 --json`` prints."""
        return {
            "ok": bool(self.profile),
            "profile": self.profile and dataclasses.asdict(self.profile),
            "gaps": list(map(dataclasses.asdict, self.verdict.gaps)),
        }


@dataclass(frozen=True)
class Benchmark:
    """What :func:`bench` measured."""

    #: The check that came first. Unless it passed, nothing was timed.
    report: Report
    #: For each operator, sample and mode.
    comparisons: tuple[Comparison, ...] = ()
    #: The lowered model with the project's kernels, and with their references.
    model: Comparison | None = None
    #: Where its time goes with the kernels.
    profile: Profile | None = None

    def to_json(self) -> dict[str, Any]:
        """Return what ``opsmith bench --json`` prints."""

        def described(c: Comparison) -> dict[str, Any]:
            return dataclasses.asdict(c) | {"speedup": c.speedup}

        return {
            "ok": self.report.ok,
            "results": list(map(described, self.comparisons)),
            "model": self.model and described(self.model),
            "profile": self.profile and dataclasses.asdict(self.profile),
        } | ({} if self.report.ok else self.report.to_json())
