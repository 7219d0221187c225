"""Find the calls that fail on their own, by lowering and running ever smaller pieces."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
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
# Up to this size, trying the model again costs no more than searching it.
_FEW_CHUNKS = 4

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
        self,
        steps: Steps,
        limits: Limits,
        on_step: Callable[[str], None],
        suspects: Collection[str] = (),
    ) -> None:
        """:param suspects: Operators to try first."""
        self._suspects = set(suspects)
        self.steps, self._limits, self._on_step = steps, limits, on_step
        #: The kinds of call that are left out, since one of them was found at fault.
        self.guilty: set[object] = set()
        #: Whether the last search stopped before it had tried every call.
        self.is_partial = False
        #: The calls that could not be tried alone.
        self.untried: set[Node] = set()
        self._has_searched = False
        self._width = min(cores(), _MOST_AT_ONCE)
        self._recipe, self._found = Recipe(), list[Culprit]()

    def culprits(self, recipe: Recipe, failure: Failure) -> list[Culprit]:
        """Return the first culprit of each kind, in the order of the model.

        The first search stops early if it finds any, since the model is tried again then.
        """
        self._recipe, self._found = recipe, []
        every, is_first = self.steps.all, not self._has_searched
        self._has_searched = True
        self._try_each([[step] for step in filter(is_random, every)])
        self._try_suspects(every, failure)
        firsts = _firsts(self._testable(every))
        if is_first and self._found and len(self.steps.chunks) <= _FEW_CHUNKS:
            self.is_partial = True
        elif is_first and 2 * len(firsts) < len(every) and not is_rounding(failure):
            self._on_step("Trying one call of each kind")
            self._try_each(
                [firsts[at : at + CHUNK] for at in range(0, len(firsts), CHUNK)]
            )
            self.is_partial = bool(self._found)
        else:
            self.is_partial = False
        if not self.is_partial:
            self._try_all(failure)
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

    def _try_all(self, failure: Failure) -> None:
        every = self.steps.all
        chunks = self.steps.chunks
        self._try_each(chunks, is_announced=True)
        if not self._found and len(chunks) > 1 and not is_rounding(failure):
            # The calls that fail together may lie across a cut.
            starts = range(CHUNK // 2, len(every), CHUNK)
            self._try_each([every[at : at + CHUNK] for at in starts], is_announced=True)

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
        named = [
            [step]
            for step in _firsts(self.innocent(steps))
            if name_of(step).partition("::")[2].partition(".")[0] in words
            or name_of(step) in self._suspects
        ]
        self._suspects -= {name_of(step) for (step,) in named[:_MOST_SUSPECTS]}
        self._try_each(named[:_MOST_SUSPECTS])

    def _narrow(self, steps: list[Node], failure: Failure) -> None:
        count = len(self._found)
        self.untried.update(steps if failure == UNTRIED and len(steps) == 1 else ())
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


def _firsts(steps: Sequence[Node]) -> list[Node]:
    firsts: dict[object, Node] = {}
    for step in steps:
        firsts.setdefault(kind_of(step), step)
    return list(firsts.values())


def is_rounding(failure: Failure, steps: Sequence[Node] = ()) -> bool:
    """Among calls that are each right, a slight difference is rounding too."""
    found = failure.difference
    return bool(found and (found.is_rounding or (found.is_slight and len(steps) != 1)))
