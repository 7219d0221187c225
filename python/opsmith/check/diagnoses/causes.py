"""Why a call goes wrong. A cause is named only once an experiment has told it from others."""

import cmath
import signal
from collections.abc import Callable
from dataclasses import replace

import torch

from opsmith.check.context import memory
from opsmith.check.context.subject import Subject
from opsmith.check.diagnoses.isolating import observe_apart
from opsmith.check.diagnoses.observing import Outcome, Sign, announce, observe
from opsmith.check.faults import DEEP_HINT, ENTRIES, Fault, define
from opsmith.check.variations.call import VALUE_KINDS, Call, Kind, seeded
from opsmith.check.variations.shrinking import one_shorter, shrink, spelled
from opsmith.check.variations.sizes import stretched
from opsmith.model.places import dtype_name

Observe = Callable[[Subject, Call, memory.Fill | None], Outcome]

_REPEATS = 10
# In a fork, each try takes longer.
_TRIES_TO_SHRINK, _TRIES_APART = 160, 60
_ELEMENTS_TO_SHRINK = 1 << 21
_SKIP = 'If such inputs cannot occur, add "{}" to `skip` in opsmith.toml.'

define(
    "wrong-values",
    "kernel",
    "Fix the kernel. If it is the one that is right, update the reference.",
)
define(
    "extreme-values",
    "kernel",
    "Find the step at which a value overflows, or becomes 0 / 0, inf - inf or 0 * inf.",
)
define(
    "out-of-bounds",
    "kernel",
    f"Check the loops' bounds and the sizes of what you allocate. {DEEP_HINT}",
)
define(
    "uninitialized-memory",
    "kernel",
    "Write every element of each result, and set scratch memory before you read it.",
)
define(
    "work-division",
    "kernel",
    "Make each range of the parallel loop right wherever it begins and ends.",
)
define(
    "alignment-assumed",
    "kernel",
    "Use unaligned loads and stores. A slice such as x[1:] is contiguous, and starts "
    "anywhere.",
)
define(
    "strides-ignored",
    "torch",
    "Make each tensor contiguous before you take its pointer, or refuse it.",
)
define(
    "dtype-unchecked",
    "torch",
    "Check each tensor's dtype before you take its pointer.",
    "support/torch.h",
    "support/executorch.h",
)
define(
    "shape-unchecked",
    "kernel",
    "Compare the arguments' shapes, and return an error before reading them.",
)
define(
    "argument-unchecked",
    "kernel",
    "Check the value's range before you use it, and return an error that names it.",
)
define(
    "undeclared-mutation",
    "kernel",
    "Leave the argument alone and return new tensors, or declare it in the schema "
    "as Tensor(a!).",
)


def explain(
    subject: Subject, call: Call, seen: Outcome, *, can_experiment: bool
) -> Fault:
    inquiry = _Inquiry(subject, call, seen, observe)
    return inquiry.conclusion() if can_experiment else inquiry.as_seen()


def look_into_crash(subject: Subject, call: Call) -> None:
    """Raise the fault, if the call goes wrong in this process too."""
    if (seen := observe_apart(subject, call)).sign:
        raise _Inquiry(subject, call, seen, observe_apart).conclusion()


class _Inquiry:
    """Each experiment takes something away. If the fault stays, it stays away."""

    def __init__(
        self, subject: Subject, call: Call, seen: Outcome, observer: Observe
    ) -> None:
        self._subject, self._seen, self._observer = subject, seen, observer
        self._sample, self._label = subject.samples[call.origin], call.label
        # An operator may refuse a variation, and an experiment on a sample is one.
        self._call = replace(call, kind=Kind.SIZES) if call.is_sample else call
        self._first = call
        self._tries = _TRIES_APART if observer is observe_apart else _TRIES_TO_SHRINK
        self._elements_left = _ELEMENTS_TO_SHRINK
        self._facts: list[str] = []
        self._entry = self._fix = ""

    def as_seen(self) -> Fault:
        return self._fault(self._first)

    def conclusion(self) -> Fault:
        if not self._is_steady():
            return self._fault(self._first, is_erratic=True)
        for experiment in (self._layout, self._dtypes, self._validity, self._threads):
            self._entry = self._entry or experiment()
        self._entry = self._entry or self._memory()
        if self._seen.is_valid:
            needs_values = self._values()
            self._numbers()
        smallest = shrink(self._call, self._fails_within_budget, self._tries)
        if self._seen.is_valid and not needs_values:
            self._sizes(smallest)
        fault = self._fault(smallest)
        fault.smallest = spelled(smallest)
        return fault

    def _try(self, call: Call, fill: memory.Fill | None = None) -> Outcome:
        return self._observer(self._subject, call, fill)

    def _is_same(self, outcome: Outcome) -> bool:
        """Where memory ends decides whether going beyond it crashes."""
        signs, beyond = {outcome.sign, self._seen.sign}, {Sign.OVERRUN, Sign.CRASH}
        is_alike = len(signs) == 1 or signs <= beyond
        return is_alike and outcome.is_valid == self._seen.is_valid

    def _fails(self, call: Call) -> bool:
        return self._is_same(self._try(call))

    def _fails_within_budget(self, call: Call) -> bool:
        """To be sure of a large wrong result takes dozens of runs of the reference."""
        if self._elements_left <= 0:
            return False
        outcome = self._try(call)
        self._elements_left -= outcome.elements
        return self._is_same(outcome)

    def _matters(self, without: Call, fact: str) -> bool:
        """Tell whether the call is right without something, and note the fact if it is."""
        outcome = self._try(without)
        if self._is_same(outcome):
            self._call = without
        self._facts += [fact] * outcome.is_right
        return outcome.is_right

    def _is_steady(self) -> bool:
        """A result that is the same on every run is no race."""
        call = self._call
        is_right_alone = (
            call.threads > 1 and self._try(replace(call, threads=1)).is_right
        )
        runs = [
            self._try(call, memory.NANS) for _ in range(2 + _REPEATS * is_right_alone)
        ]
        failures = sum(map(self._is_same, runs))
        if failures == len(runs) and len({run.digest for run in runs}) == 1:
            return True
        if not failures:
            # The canaries of neighbouring blocks differ, except in an experiment.
            if all(self._fails(call) for _ in range(2)):
                return True
            self._facts.append("The same call was right when it was made again.")
            self._fix = (
                "Look for what a call leaves behind, and for what threads share."
            )
        elif is_right_alone:
            self._facts.append(
                "That differs from run to run. On one thread it is right."
            )
            self._entry = "data-race"
        else:
            self._facts.append("That differs from run to run, even on one thread.")
            self._fix = (
                "Look for a variable that is never set, or that outlives a call."
            )
        return False

    def _layout(self) -> str:
        call = self._call
        is_dense = all(t.is_contiguous() for t in call.tensors.values())
        plain = replace(call.dense(), arrange=None)
        fact = "With the same values in dense tensors of their own it is right."
        if (is_dense and not call.arrange) or not self._matters(plain, fact):
            return ""
        if Kind.ALIGNMENT in call.kinds:
            return "alignment-assumed"
        return "" if is_dense else "strides-ignored"

    def _dtypes(self) -> str:
        call, usual = self._call, {n: t.dtype for n, t in self._sample.tensors.items()}
        other = [n for n, t in call.tensors.items() if t.dtype != usual.get(n, t.dtype)]
        if not other:
            return ""

        def as_dtypes(dtypes: dict[str, torch.dtype]) -> Call:
            changed = call.mapped(lambda n, t: t.to(dtypes[n]) if n in other else t)
            return replace(changed, kind=Kind.DTYPE)

        names = " and ".join(dict.fromkeys(dtype_name(usual[name]) for name in other))
        if not self._matters(as_dtypes(usual), f"In {names} it is right."):
            return ""
        # A kernel that looks at its dtypes refuses this one, or else computes with it.
        odd = self._try(as_dtypes(dict.fromkeys(other, torch.complex128)))
        if not odd.is_right and (odd.is_accepted or odd.sign):
            self._facts.append("It does not refuse complex128 either.")
            return "dtype-unchecked"
        return ""

    def _validity(self) -> str:
        if self._seen.is_valid:
            return ""
        self._facts.append("The reference refuses that call.")
        call = self._call
        usual = call.with_values(_other_numbers(call, self._sample))
        usual = usual.mapped(lambda name, t: t * 0 if name in call.indices else t)
        if call.kind is Kind.INTEGERS or self._subject.expected(usual) is not None:
            return "argument-unchecked"
        return "dtype-unchecked" if call.kind is Kind.DTYPE else "shape-unchecked"

    def _threads(self) -> str:
        fact = "It is the same on every run, and right on one thread."
        alone = replace(self._call, threads=1)
        is_divided = self._call.threads > 1 and self._matters(alone, fact)
        return "work-division" if is_divided and self._seen.sign is Sign.WRONG else ""

    def _memory(self) -> str:
        if self._seen.sign is not Sign.WRONG or not memory.IS_GUARDED:
            return ""
        usual = self._try(self._call, memory.NANS).digest
        for fill, entry, where in (
            (memory.NUMBERS_AROUND, "out-of-bounds", "lies beyond its tensors"),
            (memory.ZEROS_INSIDE, "uninitialized-memory", "new memory happens to hold"),
        ):
            if self._try(self._call, fill).digest != usual:
                self._facts.append(f"The result changes with what {where}.")
                return entry
        return ""

    def _values(self) -> bool:
        call, generator = self._call, seeded()
        kinds = call.kinds & VALUE_KINDS
        if not kinds:
            return False

        def ordinary(name: str, tensor: torch.Tensor) -> torch.Tensor:
            usual = self._sample.tensors.get(name, tensor)
            if not tensor.is_floating_point() or not usual.numel():
                return tensor
            usual = usual[(None,) * (tensor.dim() - usual.dim())]
            return stretched(usual, tensor.shape, generator).to(tensor.dtype)

        plain = replace(call.mapped(ordinary), kinds=call.kinds - kinds)
        plain = call.arrange(plain.dense()) if call.arrange else plain
        if not self._matters(plain, "With values like the sample's it is right."):
            return False
        if not self._entry and self._seen.sign is Sign.WRONG:
            self._name_the_values(kinds)
        return True

    def _name_the_values(self, kinds: frozenset[Kind]) -> None:
        mismatch = self._seen.mismatch
        assert mismatch
        # Zeros count as tiny values too. The later kind is the narrower one to skip.
        kind = next(k for k in reversed(Kind) if k in kinds)
        advice = "Compare the two on the smallest call."
        if kind is Kind.NAN and cmath.isnan(mismatch.wanted):
            self._entry = "extreme-values"
            advice = (
                "Pass NaN on, as the reference does. fmax() and comparisons lose it."
            )
        elif not cmath.isfinite(mismatch.found):
            self._entry, advice = "extreme-values", ENTRIES["extreme-values"].fix
        self._fix = f"{advice} {_SKIP.format(kind.value)}"

    def _numbers(self) -> None:
        for name, usual in _other_numbers(self._call, self._sample).items():
            fact = f"With {name}={usual!r} it is right."
            self._matters(self._call.with_values({name: usual}), fact)

    def _sizes(self, smallest: Call) -> None:
        """Name the sizes that are needed, where they go beyond the sample's."""
        if smallest.arrange or self._first.is_sample:
            return
        for size in smallest.sizes:
            is_beyond = size > min(self._sample.sizes, default=1)
            if is_beyond and self._try(one_shorter(smallest, size)).is_right:
                places = " and ".join(smallest.places_of(size))
                self._facts.append(
                    f"It is right with {places} at {size - 1}, and not at {size}."
                )

    def _fault(self, shown: Call, *, is_erratic: bool = False) -> Fault:
        seen = self._seen
        announce(self._subject, shown, seen.sign, is_erratic=is_erratic)
        assert seen.sign
        entry, fix, more = _BY_SIGN[seen.sign]
        if seen.status == -signal.SIGFPE:
            fix = f"Find the integer that is divided by zero. {DEEP_HINT}"
        cause = " ".join([f"On {self._label}, {seen.words}{more}.", *self._facts])
        fault = Fault(
            self._entry or entry, cause, fix=self._fix or fix * (not self._entry)
        )
        fault.symptom = seen.symptom
        return fault


# The entry where no experiment finds a better one, its fix, and the rest of the sentence.
_BY_SIGN = {
    Sign.WRONG: ("wrong-values", "", ""),
    Sign.OVERRUN: ("out-of-bounds", "", ""),
    Sign.CRASH: ("crash", "", ""),
    Sign.LAX: ("argument-unchecked", "", ""),
    Sign.MUTATION: (
        "undeclared-mutation",
        "",
        ", and its schema does not say so. Compiled code may drop or reorder the call",
    ),
    Sign.ALIAS: (
        "undeclared-mutation",
        "Return a clone, or declare the alias in the schema, as Tensor(a).",
        ", and the schema says that it is a new tensor",
    ),
}


def _other_numbers(call: Call, sample: Call) -> dict[str, object]:
    """Return the sample's value for each argument that is no tensor, and differs."""
    has_tensors = {name.partition("[")[0] for name in (*call.tensors, *sample.tensors)}
    return {
        name: usual
        for name, usual in sample.values.items()
        if name not in has_tensors and call.values[name] != usual
    }
