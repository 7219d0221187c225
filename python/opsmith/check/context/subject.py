"""The operator under check: its samples, its reference, and programs made from it."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream.operators import schema_of
from opsmith.check.context.session import Session
from opsmith.check.faults import Diagnosis, Fault
from opsmith.check.judging.comparing import Outputs, Tolerance, difference, outputs_of
from opsmith.check.judging.verdict import Mismatch, fault_in
from opsmith.check.variations.call import Call
from opsmith.model.attempt import Attempt
from opsmith.model.reference import Reference
from opsmith.project.description import DEFAULT_TOLERANCE
from opsmith.project.schema import arguments_of
from opsmith.pte import Method

REFERENCE_SCRIPT = "reference(*args, *kwargs.values())"

#: Counts the work that is done inside it.
Meter = AbstractContextManager[Any]
UNMETERED: Meter = nullcontext()

_MAX_SAMPLES = 100
_ON_THE_CPU = (
    "Give samples on the CPU. A Triton kernel runs there if you set TRITON_INTERPRET=1."
)
_REFERENCE_CRASHES = "Make the reference raise an exception for this call."


@dataclass
class Trial:
    """Inputs for a program, and the outputs that they should give."""

    label: str
    inputs: list[torch.Tensor]
    #: None where the inputs are invalid, and only an error is right.
    expected: Outputs | None
    call: Call | None = None


@dataclass
class Program:
    label: str
    exported: torch.export.ExportedProgram
    #: Python that exports it again, as `exported`, and the data that this needs.
    script: str
    data: object
    trials: list[Trial]
    #: Whether it is a variation, which lowering or the kernel is free to refuse.
    may_fail: bool = False
    file: Path = field(default_factory=Path)
    method: Method | None = None


class Subject:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.description = session.description
        #: The calls that the operator accepted, once the values stage has run. Of those
        #: that were drawn at random, it has the ones that reached something new.
        self.accepted: list[Call] = []
        #: Those, and the calls that it refused.
        self.tried: list[Call] = []
        #: What the values stage leaves for the stages that search further.
        self.exploration: Any = None
        #: A call that failed in an earlier process, if this one is only to find out why.
        self.suspect: Call | None = None
        #: What a pass does not cover, in a few words each.
        self.untried: list[str] = []
        #: The sizes and the lines that no call has reached.
        self.limits: list[str] = []
        #: The first sample's tensors whose gradients were found right.
        self.differentiable: list[str] = []
        #: Why the reference last refused a call.
        self.last_refusal: Exception | None = None
        self.programs: list[Program] = []
        #: For the model: how PyTorch runs it, and how far it has got.
        self.model: tuple[Reference, Attempt] | None = None

    @cached_property
    def schema(self) -> Any:
        return schema_of(self.session.operator)

    @cached_property
    def samples(self) -> list[Call]:
        name = self.description.samples
        function = self.session.resolve("samples")
        self.session.attempt(
            f"Calling {name}", f"print(list(pkgutil.resolve_name({name!r})()))"
        )
        torch.manual_seed(0)
        with self.session.blaming(
            Diagnosis("python-error", f"{name} raised.", "samples")
        ):
            given = list(itertools.islice(function(), _MAX_SAMPLES + 1))
        if not 0 < len(given) <= _MAX_SAMPLES:
            raise Fault("bad-sample", f"{name} must give 1 to {_MAX_SAMPLES} calls.")
        return [
            replace(self.as_call(f"sample {n + 1}", sample), origin=n)
            for n, sample in enumerate(given)
        ]

    @cached_property
    def reference(self) -> Callable[..., Any]:
        """The reference, called as the operator is even if it has no keyword-only part."""
        if not self.description.reference:
            return self._on_dense_copies
        function: Callable[..., Any] = self.session.resolve("reference")
        if self.takes_keywords(function, self.samples[0]):
            return function
        return lambda *args, **kwargs: function(*args, *kwargs.values())

    @staticmethod
    def takes_keywords(function: Callable[..., Any], call: Call) -> bool:
        try:
            inspect.signature(function).bind(*call.args, **call.kwargs)
        except TypeError:
            return False
        except ValueError:  # A built-in function has no signature to look at.
            pass
        return True

    def run(
        self, function: Callable[..., Any], call: Call, meter: Meter = UNMETERED
    ) -> Outputs:
        call = call.copied()
        args, kwargs = call.args, call.kwargs
        with meter:
            result = function(*args, **kwargs)
        return outputs_of(call, result)

    def expected(self, call: Call, meter: Meter = UNMETERED) -> Outputs | None:
        """Return the reference's outputs, or None if it refuses the call."""
        try:
            return self.run(self.reference, call, meter)
        except Fault:
            raise
        except Exception as error:
            self.last_refusal = error
            return None

    def announced_reference(
        self, call: Call, meter: Meter = UNMETERED
    ) -> Outputs | None:
        """Do as ``expected`` does, where a crash should be blamed on the reference."""
        if self.description.reference:
            crash = Diagnosis("crash", role="reference", fix=_REFERENCE_CRASHES)
            self.attempt("The reference on", call, REFERENCE_SCRIPT, crash)
        else:
            self.attempt("Calling the operator on", call, "op(*args, **kwargs)")
        return self.expected(call, meter)

    def differs(self, actual: Outputs, expected: Outputs) -> str | None:
        return difference(actual, expected, self.description.tolerance)

    def fault_in(
        self, actual: Outputs, expected: Outputs, call: Call | None
    ) -> Mismatch | str | None:
        """Describe a difference, unless rounding in ``call`` explains it."""
        if call is None:
            return self.differs(actual, expected)
        # An approximation, for which its author has raised the tolerance, errs by the
        # scale of the whole result.
        fraction = self.description.tolerance
        tolerance = Tolerance(fraction, is_shared=fraction > DEFAULT_TOLERANCE)
        return fault_in(actual, expected, call, self.expected, tolerance)

    def attempt(
        self,
        doing: str,
        call: Call,
        script: str,
        if_crash: Diagnosis | None = None,
        *,
        is_guarded: bool = False,
    ) -> None:
        """Announce a step on ``call``, whose script sees `op`, `args` and `kwargs`."""
        self.session.attempt(
            f"{doing} {call.label}",
            f"args, kwargs = data\ntorch.set_num_threads({call.threads})\n{script.strip()}",
            data=call.data,
            if_crash=if_crash,
            is_guarded=is_guarded,
            suspect=call,
        )

    def swap_hint(self, call: Call, actual: Outputs) -> str:
        """See whether wrong outputs are right for two arguments the other way round."""
        for first, second in itertools.combinations(call.values, 2):
            a, b = call.values[first], call.values[second]
            if type(a) is type(b):
                swapped = self.expected(
                    replace(call, values=call.values | {first: b, second: a})
                )
                if swapped and not self.differs(actual, swapped):
                    return f". It behaves as if {first} and {second} were swapped"
        return ""

    def _on_dense_copies(self, *args: Any, **kwargs: Any) -> Any:
        """Stand in for a reference: the operator itself, where strides cannot mislead it."""
        values = dict(
            zip(self.samples[0].values, (*args, *kwargs.values()), strict=True)
        )
        given = replace(self.samples[0], values=values)
        dense = given.dense()
        result = self.session.operator(*dense.args, **dense.kwargs)
        for name, tensor in given.tensors.items():
            if given.is_mutated(name):
                tensor.copy_(dense.tensors[name])
        return result

    def by_name(self, values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip((a.name for a in self.schema.arguments), values, strict=False))

    def as_call(self, label: str, sample: object) -> Call:
        arguments = arguments_of(self.schema)
        names = [argument.name for argument in arguments]
        if isinstance(sample, tuple | list) and len(sample) <= len(names):
            sample = self.by_name(sample)
        if not isinstance(sample, dict):
            raise Fault(
                "bad-sample",
                f"{label.capitalize()} is not a dict or a tuple of the arguments of {self.schema}.",
            )
        defaults = {a.name: a.default for a in arguments if a.default_text is not None}
        for problem, culprits in (
            ("has the unknown argument", _without(sample, names)),
            ("lacks", _without(names, [*sample, *defaults])),
        ):
            if culprits:
                raise Fault(
                    "bad-sample",
                    f"{label.capitalize()} {problem} {culprits}, and the schema is {self.schema}.",
                )
        call = Call(
            label,
            {name: (defaults | sample)[name] for name in names},
            frozenset(a.name for a in arguments if a.keyword_only),
            frozenset(a.name for a in arguments if a.mutated),
        )
        for name, tensor in call.tensors.items():
            if tensor.device.type != "cpu":
                raise Fault(
                    "bad-sample",
                    f"In {label}, {name} is on the device {tensor.device}. A check runs "
                    "only on the CPU, where it can guard memory.",
                    fix=_ON_THE_CPU,
                )
        return call.mapped(lambda _, tensor: tensor.detach())


def _without(names: Iterable[str], others: list[str]) -> str:
    return ", ".join(str(name) for name in names if name not in others)
