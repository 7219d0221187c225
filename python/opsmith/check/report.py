"""The result of a check."""

from dataclasses import dataclass
from typing import Any

from opsmith.check.pipeline import DEEP_STAGES
from opsmith.project.description import MODEL

PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"


@dataclass(frozen=True)
class Finding:
    """Why a stage failed, and what to do about it."""

    #: The name of its entry on the troubleshooting page.
    entry: str
    #: What is wrong.
    cause: str
    #: What to change or run to correct it.
    fix: str
    #: The file to edit, relative to the project, with a line number where it is known.
    file: str
    #: A shell command that shows the failure without Opsmith.
    reproduce: str
    #: What PyTorch, ExecuTorch or the compiler said, if anything.
    symptom: str = ""
    #: The smallest arguments that were found to fail in the same way, if it was a call.
    smallest: str = ""

    def rows(self) -> list[tuple[str, str]]:
        rows = [
            ("Cause", self.cause),
            ("Smallest", self.smallest),
            ("Symptom", self.symptom),
            ("Edit", self.file),
            ("Fix", self.fix),
            ("Reproduce", self.reproduce),
            (
                "Read",
                f"In the manual: tutorials/troubleshooting/errors.html#{self.entry}",
            ),
        ]
        return [(label, text) for label, text in rows if text]


@dataclass(frozen=True)
class Stage:
    """How one stage ended."""

    #: The stage's name, such as ``"build"``.
    name: str
    #: ``"passed"``, ``"failed"`` or ``"not run"``.
    status: str
    #: How long it took, by the clock.
    seconds: float = 0.0
    #: What was tried, or why the stage does not apply.
    note: str = ""
    #: Why it failed, if it did.
    finding: Finding | None = None
    #: The operator that it is about, or ``"model"``. The toolchain and the build have none.
    operator: str | None = None
    #: What it would have tried, had that been possible or allowed.
    untried: tuple[str, ...] = ()
    #: Whether this is the result of an earlier check, which read the same files.
    reused: bool = False
    #: The sizes, and the lines of the kernel, that no call has reached.
    limits: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    """A :class:`Stage` for each name in ``STAGES``, and from ``load`` on for each operator.

    The model's own stages follow them.
    """

    #: Every stage in order, including those that were not run.
    stages: tuple[Stage, ...]

    @property
    def failure(self) -> Stage | None:
        """The stage that failed, if one did."""
        return next((stage for stage in self.stages if stage.status == FAILED), None)

    @property
    def ok(self) -> bool:
        """Whether no stage failed."""
        return self.failure is None

    @property
    def untried(self) -> list[str]:
        """What a pass does not cover."""
        passed = {stage.name for stage in self.stages if stage.status == PASSED}
        found = [what for stage in self.stages for what in stage.untried]
        found += [stage.name for stage in self.stages if stage.name not in passed]
        if self.stages[-1].name not in DEEP_STAGES:
            found.append("sanitizers and Arm (--deep)")
        return [*dict.fromkeys(found), "a real device"]

    @property
    def limits(self) -> dict[str, tuple[str, ...]]:
        """For each operator, the sizes and the lines that its calls did not reach."""
        return {
            str(stage.operator): stage.limits for stage in self.stages if stage.limits
        }

    def to_json(self) -> dict[str, Any]:
        """Return what ``opsmith check --json`` prints."""
        details = ("cause", "fix", "file", "reproduce", "entry", "symptom", "smallest")
        stages = [
            {
                "name": s.name,
                "operator": s.operator,
                "status": s.status,
                "seconds": round(s.seconds, 3),
                "note": s.note,
                "reused": s.reused,
            }
            | {name: getattr(s.finding, name, None) for name in details}
            for s in self.stages
        ]
        limits = {operator: list(own) for operator, own in self.limits.items()}
        return {
            "ok": self.ok,
            "stages": stages,
            "untried": self.untried,
            "limits": limits,
        }

    def __str__(self) -> str:
        if not self.failure or not self.failure.finding:
            passed = dict.fromkeys(s.name for s in self.stages if s.status == PASSED)
            return f"Passed: {', '.join(passed)}."
        rows = [
            f"{label:10} " + text.replace("\n", "\n" + " " * 11)
            for label, text in self.failure.finding.rows()
        ]
        is_one_of_several = (
            len({stage.operator for stage in self.stages}) > 2 and self.failure.operator
        )
        name = "the model" if self.failure.operator == MODEL else self.failure.operator
        whose = f" of {name}" if is_one_of_several else ""
        return "\n".join([f"Failed at the {self.failure.name} stage{whose}.", *rows])
