"""All the calls that a check makes of one operator, from its samples to the search."""

import contextlib
import math
import os
import tempfile
from pathlib import Path
from typing import Any

from opsmith._upstream.operators import below_autograd
from opsmith.check.context import memory
from opsmith.check.context.subject import Subject
from opsmith.check.diagnoses.causes import explain
from opsmith.check.diagnoses.observing import Sign, observe
from opsmith.check.faults import Diagnosis
from opsmith.check.search import constants
from opsmith.check.search.coverage import Coverage
from opsmith.check.search.points import Space
from opsmith.check.search.searching import Search
from opsmith.check.search.spending import (
    STEPS_OF_AN_ELEMENT,
    Allowance,
    Result,
    Spending,
)
from opsmith.check.search.work import Meter, TooMuchWork
from opsmith.check.variations.call import VALUE_KINDS, Call, Kind
from opsmith.check.variations.schedule import Schedule
from opsmith.project.schema import arguments_of

# Of the budget's calls, the most that go to variations of one thing.
_FOR_VARIATIONS = 0.45
# All calls together get so many times the elements that one may have.
_LARGEST_CALLS = 6
# For a call whose work was not foreseen.
_MOST_BYTES = 4 << 30
_MAX_LEAK_TESTS = 16
_MAX_LEAK_STEPS = 1 << 17
_COUNTING_CRASHES = Diagnosis(
    "crash",
    "That is a second build of the core, with less optimization. The usual one gets the "
    "call right, so it rests on something that C++ leaves undefined.",
)


class Exploration:
    search: Search

    def __init__(self, subject: Subject) -> None:
        self._subject, description = subject, subject.description
        self._kernel = description.folder / description.file_for("kernel")
        self._coverage = Coverage.of(
            subject.session.products.coverage, description.bound_as
        )
        self._skipped = frozenset(k for k in Kind if k.value in description.skip)
        #: Whether the kernel runs in Triton's interpreter.
        self.is_interpreted = False
        self._results: dict[Call, Result] = {}
        self._made = self._right = self._largest = 0
        self._most_steps = 2 * STEPS_OF_AN_ELEMENT * description.budget.elements
        self._most_bytes = max(_MOST_BYTES, 256 * description.budget.elements)

    def vary_and_search(self) -> None:
        subject, budget = self._subject, self._subject.description.budget
        arguments = arguments_of(subject.schema)
        schedule = Schedule(subject.samples, arguments, self.reference, self._skipped)
        for call in schedule.variations(int(_FOR_VARIATIONS * budget.calls)):
            self.make(call)
        unlocked = [call for call in schedule.unlocked if call in subject.accepted]
        spaces = [self._space_of(call) for call in (*schedule.small, *unlocked[:1])]
        self.search = Search(spaces, Spending(self, self._skipped, budget.elements))
        left = Allowance(budget.calls - self._made, _LARGEST_CALLS * budget.elements)
        with memory.limited_to(self._most_bytes):
            self.search.start(left, counts_the_kernel=bool(self._coverage))

    def search_on(self, times: int) -> None:
        """Spend so many times the budget on calls that are drawn at random."""
        budget = self._subject.description.budget
        elements = _LARGEST_CALLS * budget.elements
        with memory.limited_to(self._most_bytes):
            self.search.go_on(Allowance(times * budget.calls, times * elements))

    def reference(self, call: Call) -> dict[str, Any] | None:
        with contextlib.suppress(TooMuchWork):
            return self._subject.announced_reference(call, Meter(self._most_steps))
        return None

    def make(
        self,
        call: Call,
        *,
        if_valid: bool = False,
        is_drawn: bool = False,
        if_crash: Diagnosis | None = None,
    ) -> Result | None:
        subject = self._subject
        meter = Meter(math.inf if call.is_sample else self._most_steps)
        try:
            seen = observe(
                subject, call, if_valid=if_valid, if_crash=if_crash, meter=meter
            )
        except TooMuchWork:
            return Result(steps=meter.steps)
        if seen.sign:
            # PyTorch itself refuses a custom_op's alias, which experiments take for clean.
            is_plain = if_crash or (seen.sign is Sign.ALIAS and not seen.is_accepted)
            raise explain(subject, call, seen, can_experiment=not is_plain)
        if if_valid and not seen.is_valid:
            return None
        steps, is_new, is_first = self._count_branches(call)
        result = Result(seen.is_right, meter.steps + steps, is_new, is_first)
        if call.is_sample:
            self._most_steps = max(self._most_steps, 4 * meter.steps)
            self.is_interpreted |= meter.has_interpreted
        self._made += 1
        self._right += seen.is_right
        self._largest = max(self._largest, call.elements * seen.is_right)
        if is_new or not is_drawn:
            self._results[call] = result
            subject.tried.append(call)
            subject.accepted += [call] * seen.is_right
        return result

    def for_repeating(self) -> Call:
        busiest = self.search.spending.busiest
        return busiest.call() if busiest else self._subject.samples[0]

    def for_leaks(self) -> list[Call]:
        """A leak may lie on any path, so these are calls that each found a new one."""
        quick = [
            call
            for call in self._subject.accepted
            if call.elements and self._results[call].steps <= _MAX_LEAK_STEPS
        ]
        finds = [call for call in quick if self._results[call].is_first] or quick[:4]
        spread = finds[:: math.ceil(len(finds) / _MAX_LEAK_TESTS) or 1]
        largest = sorted(quick, key=lambda call: call.elements)[-1:]
        return [*spread, *largest] or self._subject.samples[:1]

    def summary(self) -> str:
        has_reference = self._subject.description.reference
        verdict = "right" if has_reference else "consistent (no reference)"
        refused = self._made - self._right
        return f"{self._right} calls {verdict}, {refused} refused cleanly"

    def note_limits(self) -> None:
        """Say what the calls so far have not reached."""
        beyond = [f"{slot} > {size}" for slot, size in self.search.reach().items()]
        beyond.append(f"more than {self._largest} elements")
        self._subject.limits = [", ".join(beyond), *self._unreached()]

    def _unreached(self) -> list[str]:
        subject, folder = self._subject, self._subject.description.folder
        if not self._coverage:
            subject.untried.append("counting the kernel's branches")
            return []
        scratch = Path(tempfile.mkdtemp(dir=subject.session.folder))
        files = self._coverage.unreached(self._kernel, scratch)
        if files is None:
            reader = self._coverage.reader[0]
            subject.untried.append(f"naming unreached lines (it needs {reader})")
        generated = folder / subject.description.generated
        return [
            f"{os.path.relpath(file, folder)}:{_ranges(lines)}, which no call reached"
            for file, lines in (files or {}).items()
            if file.is_relative_to(folder) and not _is_glue(file, generated)
        ]

    def _count_branches(self, call: Call) -> tuple[int, bool, bool]:
        if not self._coverage:
            return 0, False, False
        self._subject.attempt(
            "Counting branches on", call, "op(*args, **kwargs)", _COUNTING_CRASHES
        )
        given = call.copied() if call.mutated else call
        operator = self._subject.session.core_operator
        refusal = contextlib.suppress(Exception)  # It has its branches too.
        with self._coverage.standing_in(), below_autograd(), refusal:
            operator(*given.args, **given.kwargs)
        return self._coverage.news()

    def _space_of(self, sample: Call) -> Space:
        """The variations have shown which other numbers and dtypes the operator takes."""
        folder = self._subject.description.folder
        space = Space(sample, constants.numbers_in(self._kernel, folder))
        for call in self._subject.accepted:
            if call.origin != sample.origin or call.kinds & VALUE_KINDS:
                continue
            if call.kind is Kind.DTYPE:
                space.dtypes.append(
                    {
                        name: tensor.dtype
                        for name, tensor in call.tensors.items()
                        if tensor.dtype != sample.tensors[name].dtype
                    }
                )
            elif (
                call.kinds - sample.kinds <= {Kind.NUMBERS}
                and call.kind is Kind.NUMBERS
            ):
                for name, value in call.values.items():
                    if _is_other_number(value, sample.values[name]):
                        space.numbers.setdefault(name, []).append(value)
        own: dict[type, list[Any]] = {
            float: [float(n) for n in space.constants if n != int(n)][:6],
            str: constants.words_in(self._kernel, folder),
        }
        for name, value in sample.values.items():
            if own.get(type(value)) and Kind.NUMBERS not in self._skipped:
                calls = (
                    sample.with_values({name: other}) for other in own[type(value)]
                )
                valid = [c.values[name] for c in calls if self.reference(c) is not None]
                space.numbers[name] = [*space.numbers.get(name, ()), *valid] or [value]
        space.dtypes[1:] = filter(None, space.dtypes[1:])
        return space


def _is_other_number(value: Any, usual: Any) -> bool:
    if value is None:
        return usual is not None
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, int | float) for item in items) and value != usual


def _is_glue(file: Path, generated: Path) -> bool:
    return any(
        file.is_relative_to(generated / name) for name in ("support", "bindings")
    )


def _ranges(lines: list[int]) -> str:
    """As in "7,12-14"."""
    starts = [line for line in lines if line - 1 not in lines]
    ends = [line for line in lines if line + 1 not in lines]
    pairs = zip(starts, ends, strict=True)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in pairs)
