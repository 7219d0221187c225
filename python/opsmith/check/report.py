"""The result of a check."""

from dataclasses import dataclass
from typing import Any

#: Every stage, in order.
STAGES = (
    "toolchain",
    "build",
    "load",
    "values",
    "fake",
    "gradients",
    "compile",
    "export",
    "out-variant",
    "executorch",
    "runner",
)
PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"


@dataclass(frozen=True)
class Finding:
    """Why a stage failed, and what to do about it."""

    #: The name of its entry on the troubleshooting page.
    entry: str
    cause: str
    fix: str
    #: The file to edit, relative to the project, with a line number where it is known.
    file: str
    #: A shell command that shows the failure without Opsmith.
    reproduce: str
    #: What PyTorch, ExecuTorch or the compiler said, if anything.
    symptom: str = ""

    def rows(self) -> list[tuple[str, str]]:
        rows = [
            ("Cause", self.cause),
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

    name: str
    #: ``"passed"``, ``"failed"`` or ``"not run"``.
    status: str
    seconds: float = 0.0
    #: What was tried, or why the stage does not apply.
    note: str = ""
    finding: Finding | None = None


@dataclass(frozen=True)
class Report:
    """One :class:`Stage` for each name in ``STAGES``."""

    stages: tuple[Stage, ...]

    @property
    def failure(self) -> Stage | None:
        """The stage that failed, if one did."""
        return next((stage for stage in self.stages if stage.status == FAILED), None)

    @property
    def ok(self) -> bool:
        """Whether no stage failed."""
        return self.failure is None

    def to_json(self) -> dict[str, Any]:
        """Return what ``opsmith check --json`` prints."""
        details = ("cause", "fix", "file", "reproduce", "entry", "symptom")
        stages = [
            {
                "name": s.name,
                "status": s.status,
                "seconds": round(s.seconds, 3),
                "note": s.note,
            }
            | {name: getattr(s.finding, name, None) for name in details}
            for s in self.stages
        ]
        return {"ok": self.ok, "stages": stages}

    def __str__(self) -> str:
        if not self.failure or not self.failure.finding:
            return f"Passed: {', '.join(s.name for s in self.stages if s.status == PASSED)}."
        rows = [
            f"{label:10} " + text.replace("\n", "\n" + " " * 11)
            for label, text in self.failure.finding.rows()
        ]
        return "\n".join([f"Failed at the {self.failure.name} stage.", *rows])
