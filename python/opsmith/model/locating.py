"""Find the calls that fail on their own, by lowering and running ever smaller pieces."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch.fx import Node

from opsmith.model.attempt import Failure, Limits, attempt, child
from opsmith.model.files import ModelError, OutOfMemory
from opsmith.model.pieces import CHUNK, Steps, kind_of
from opsmith.model.places import name_of
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.reference import Reference, is_random
from opsmith.system.children import Died, cores

# Each process that lowers takes several hundred megabytes.
_MOST_AT_ONCE = 4
_MOST_SUSPECTS = 8

#: A piece that could not be exported or run in PyTorch shows nothing.
UNTRIED = Failure("export", "")

Test = tuple[Sequence[Node], Recipe]


@dataclass(frozen=True)
class Culprit:
    #: One call, or the fewest in a row that were found to fail together.
    steps: Sequence[Node]
    failure: Failure


class Search:
    def __init__(
        self, steps: Steps, limits: Limits, on_step: Callable[[str], None]
    ) -> None:
        self.steps, self._limits, self._on_step = steps, limits, on_step
        #: The kinds of call that are left out, since one of them was found at fault.
        self.guilty: set[object] = set()
        self._width = min(cores(), _MOST_AT_ONCE)
        self._recipe, self._found = Recipe(), list[Culprit]()

    def culprits(self, recipe: Recipe, failure: Failure) -> list[Culprit]:
        """Return the first culprit of each kind, in the order of the model."""
        self._recipe, self._found = recipe, []
        every = self.steps.all
        self._try_each([[step] for step in filter(is_random, every)])
        self._try_suspects(every, failure)
        chunks = self.steps.chunks
        self._try_each(chunks, is_announced=True)
        if not self._found and len(chunks) > 1 and not is_rounding(failure):
            # The calls that fail together may lie across a cut.
            starts = range(CHUNK // 2, len(every), CHUNK)
            self._try_each([every[at : at + CHUNK] for at in starts], is_announced=True)
        return sorted(self._found, key=lambda culprit: every.index(culprit.steps[0]))

    def innocent(self, steps: Sequence[Node]) -> list[Node]:
        return [step for step in steps if kind_of(step) not in self.guilty]

    def outcomes(self, tests: Sequence[Test]) -> Iterator[Failure | None]:
        """Try several at a time, and stop when the caller does."""
        for start in range(0, len(tests), self._width):
            with contextlib.ExitStack() as stack:
                wave = [
                    stack.enter_context(child(lambda test=test: self._outcome(*test)))  # type: ignore[misc]
                    for test in tests[start : start + self._width]
                ]
                results: list[Failure | None] = []
                for started in wave:
                    try:
                        results.append(started.result())
                    except Died:
                        results.append(UNTRIED)
            yield from results

    def _outcome(self, steps: Sequence[Node], recipe: Recipe) -> Failure | None:
        if not steps:
            return None
        try:
            piece = self.steps.piece(steps)
        except Exception:
            return UNTRIED
        try:
            return attempt(
                Reference(piece.exported), recipe.lower, self._limits, piece.calls
            ).failure
        except OutOfMemory:
            raise
        except ModelError:
            return UNTRIED

    def _try_each(
        self, parts: Sequence[Sequence[Node]], is_announced: bool = False
    ) -> None:
        for start in range(0, len(parts), self._width):
            if is_announced:
                self._on_step(f"Trying part {start + 1} of {len(parts)} alone")
            wave = [self._testable(part) for part in parts[start : start + self._width]]
            failures = list(self.outcomes([(part, self._recipe) for part in wave]))
            for part, failure in zip(wave, failures, strict=True):
                if failure and self.innocent(part) != part:
                    self._try_each([part])
                elif failure:
                    self._narrow(part, failure)

    def _testable(self, steps: Sequence[Node]) -> list[Node]:
        """A random call is tried alone, since no piece that has one can be compared."""
        left = self.innocent(steps)
        return [step for step in left if len(steps) == 1 or not is_random(step)]

    def _try_suspects(self, steps: Sequence[Node], failure: Failure) -> None:
        """An error often names its operator, which saves halving down to it."""
        words = set(
            re.findall(r"(?:::|aten\.)(\w+)", failure.problem + failure.symptom)
        )
        firsts = {kind_of(step): step for step in reversed(self.innocent(steps))}
        named = [
            [step]
            for step in reversed(firsts.values())
            if name_of(step).partition("::")[2].partition(".")[0] in words
        ]
        self._try_each(named[:_MOST_SUSPECTS])

    def _narrow(self, steps: list[Node], failure: Failure) -> None:
        count = len(self._found)
        if len(steps) > 1:
            self._try_suspects(steps, failure)
            if len(self._found) > count:
                self._try_each([steps])
                return
            size = -(-len(steps) // max(2, self._width))
            self._try_each([steps[at : at + size] for at in range(0, len(steps), size)])
        if (
            len(self._found) > count
            or failure == UNTRIED
            or is_rounding(failure, steps)
        ):
            return
        steps, failure = self._shrunk(steps, failure)
        self._found.append(Culprit(steps, failure))
        self.guilty.add(kind_of(steps[-1]))
        self._on_step(f"Found {name_of(steps[-1])} at fault")

    def _shrunk(
        self, steps: list[Node], failure: Failure
    ) -> tuple[list[Node], Failure]:
        """No part fails alone, so trim both ends for as long as the rest still does."""
        cut = len(steps) // 2
        while cut:
            shorter = [steps[cut:], steps[:-cut]] if 2 * cut < len(steps) else []
            results = self.outcomes([(part, self._recipe) for part in shorter])
            for part, other in zip(shorter, results, strict=True):
                if other and other.kind == failure.kind and not is_rounding(other):
                    steps, failure = part, other
                    break
            else:
                cut //= 2
        return steps, failure


def is_rounding(failure: Failure, steps: Sequence[Node] = ()) -> bool:
    """Among calls that are each right, a slight difference is rounding too."""
    found = failure.difference
    return bool(found and (found.is_rounding or (found.is_slight and len(steps) != 1)))
