"""Every kind of failure that a check can name is an entry, with a file to edit and a fix.

An entry is defined in the module that finds it, and really provoked on the troubleshooting
page. Those here can come from any stage.
"""

from dataclasses import dataclass
from typing import NamedTuple

from opsmith.check.report import Finding


class Entry(NamedTuple):
    #: The role of the file to edit, as ``Description.file_for`` knows it.
    role: str
    fix: str
    #: The ends of the paths of the generated files that prevent it, unless they were edited.
    glue: tuple[str, ...] = ()


#: Those of the modules imported so far. A check's fork imports all.
ENTRIES: dict[str, Entry] = {}


def define(name: str, role: str, fix: str, *glue: str) -> None:
    ENTRIES[name] = Entry(role, fix, glue)


DEEP_HINT = "`opsmith check --deep` names the line."
UNKNOWN = (
    "Opsmith does not know the cause. The symptom is the error as it was raised, and the "
    "line to edit, if one is given, is the last of yours that it came through."
)

define("python-error", "module", UNKNOWN)
define(
    "bad-sample",
    "samples",
    "Make the samples, the reference and the schema take the same arguments.",
)
define(
    "crash",
    "kernel",
    "Look for an index out of bounds, a null pointer, or an abort where an error "
    f"should be returned. {DEEP_HINT}",
)
define(
    "data-race",
    "kernel",
    "Give each thread memory of its own: no static buffer, and no variable that several "
    f"ranges of a parallel loop write to. {DEEP_HINT}",
)
define(
    "hang",
    "kernel",
    "Look for a loop that never ends. If it is only slow, raise --timeout.",
)


@dataclass(frozen=True)
class Diagnosis:
    entry: str
    cause: str = ""
    #: The role of the file to edit, where it is not the entry's usual one.
    role: str = ""
    #: The same for the fix.
    fix: str = ""


class Fault(Exception):
    """Ends a stage. Raise it from the exception that showed the fault, if one did."""

    def __init__(self, entry: str, cause: str, role: str = "", fix: str = "") -> None:
        self.diagnosis = Diagnosis(entry, cause, role, fix)
        #: The file and line, where they are known better than by role.
        self.file = ""
        #: The arguments of the smallest call that was found to fail in the same way.
        self.smallest = ""
        #: What upstream said, and a command that shows the fault, if another process found it.
        self.symptom = self.command = ""

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "Fault":
        return cls(diagnosis.entry, diagnosis.cause, diagnosis.role, diagnosis.fix)


class Failed(Exception):
    """Ends a stage that runs in the parent process."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class DoesNotApply(Exception):
    """Leaves a stage as not run. Its message says why."""
