"""What is wrong with a model, what to do about it, and what was run to find that out."""

from dataclasses import dataclass, field
from typing import Any, Literal

from opsmith.pte import Inspection

RemedyKind = Literal[
    "library",
    "setting",
    "decomposition",
    "rewrite",
    "delegate",
    "ready",
    "export",
    "new",
    "none",
]
FaultKind = Literal[
    "kernel", "lowering", "refusal", "crash", "value", "timeout", "export"
]


@dataclass(frozen=True)
class Remedy:
    """The cheapest way out."""

    #: Which way out it is. The choices are listed from the least work to the most.
    kind: RemedyKind
    #: What to do, in a sentence or two.
    advice: str


@dataclass(frozen=True)
class Gap:
    """A fault that keeps a model from running, or from being right."""

    #: As the model calls it: ``aten::sort``. Empty if the fault is the whole model's.
    operator: str
    #: As ExecuTorch looks it up: ``aten::sort.values``. Empty unless that is what is missing.
    kernel: str
    #: What goes wrong, in a sentence or two.
    problem: str
    #: Whether lowering raises, or only the runtime would.
    stops_lowering: bool
    #: The module and the line of each call; in a program, the method and the instruction.
    places: tuple[str, ...]
    #: What to do about it.
    remedy: Remedy
    #: A missing ``"kernel"``, a failure in ``"lowering"``, a ``"refusal"`` or a ``"crash"`` at
    #: run time, a wrong ``"value"``, a ``"timeout"``, or a mistake in the ``"export"``.
    kind: FaultKind = "kernel"
    #: The dtypes and shapes of the first call's tensors.
    arguments: str = ""
    #: What PyTorch or ExecuTorch said.
    symptom: str = ""
    #: The path of a script that shows the fault without Opsmith.
    script: str = ""


@dataclass(frozen=True)
class Delegation:
    """How much of a program its delegates run. Quantizing and reshaping count as calls."""

    #: The calls inside partitions.
    delegated: int
    #: How many partitions there are.
    partitions: int
    #: How often each other operator is called.
    left: dict[str, int]
    #: The calls of custom operators that have a partition before and after them.
    splits: tuple[str, ...] = ()

    def __str__(self) -> str:
        total = self.delegated + sum(self.left.values())
        if not self.partitions:
            return f"none of {counted(total, 'call')} delegated"
        parts = counted(self.partitions, "partition")
        return f"{self.delegated} of {counted(total, 'call')} delegated, in {parts}"


@dataclass(frozen=True)
class SignalToNoise:
    """For a quantized model's noisiest result on the example inputs, in decibels."""

    #: The program's, against the quantized model in PyTorch.
    against_quantized: float
    #: The program's, against the model with the same weights and float activations.
    against_float: float
    #: The quantized model's own, in PyTorch, against that float model.
    pytorch_against_float: float

    def __str__(self) -> str:
        return (
            f"{self.against_quantized:.1f} dB against the quantized model, "
            f"{self.against_float:.1f} dB against the float model "
            f"(PyTorch has {self.pytorch_against_float:.1f} dB)"
        )


@dataclass(frozen=True)
class Verdict:
    """What an inspection found."""

    #: Every fault. There is none if all is well.
    gaps: tuple[Gap, ...]
    #: The inputs of each call that was run. It is empty if nothing was.
    calls: tuple[str, ...] = ()
    #: What else there is to know, such as what was not compared.
    notes: tuple[str, ...] = ()
    #: Of the program that ran right, which may be the one with the ways out.
    delegation: Delegation | None = None
    #: Of that program too, if the model is quantized.
    signal_to_noise: SignalToNoise | None = None
    #: The ways out, as keys of ``[model]`` in a project's ``opsmith.toml``.
    settings: dict[str, Any] = field(default_factory=dict)
    #: The command that takes the model further, if one does: ``"pack"`` or ``"new"``.
    command: str = ""
    #: For a ``.pte`` file, its methods and what is missing to run them.
    program: Inspection | None = None
    #: The operators that were rewritten before the model was tried, as `pack` does.
    rewritten: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there is no fault."""
        return not self.gaps and (not self.program or self.program.ok)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
