"""A tutorial, and what became of it in a build."""

import enum
from dataclasses import dataclass, field
from pathlib import Path

from opsmith_site.requirements import Requirement


@dataclass(frozen=True)
class Cell:
    """A block of code, and the line of the script on which it starts."""

    line: int
    code: str
    #: Whether it or an earlier cell needs the machine to itself, to measure time.
    alone: bool = False
    #: The name by which another page can quote it.
    excerpt: str = ""


@dataclass(frozen=True)
class Tutorial:
    #: "chapter/script", without the suffix.
    name: str
    script: Path
    cells: tuple[Cell, ...]
    #: Without one of these, the tutorial is not run.
    requires: tuple[Requirement, ...]
    #: Without one of these, it runs and leaves a part out.
    optional: tuple[Requirement, ...]
    time_limit: float
    #: The name of the tutorial to read before it, if there is one.
    after: str = ""
    #: Whether a cell that runs commands or edits files is shown as those, not as Python.
    terminal: bool = False
    #: Whether the reader takes those steps, or only looks them up.
    followed: bool = True

    @property
    def path(self) -> str:
        return f"tutorials/{self.name}.py"


@dataclass
class CellOutput:
    text: str = ""
    html: str = ""
    #: The description of each figure, by its file's name in the run's folder.
    figures: dict[str, str] = field(default_factory=dict)


class Status(enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"


@dataclass
class Outcome:
    tutorial: Tutorial
    status: Status
    #: One line on why it failed or was not run.
    reason: str = ""
    #: For a failure: the traceback and the end of the output.
    details: str = ""
    #: Whether this is an earlier run that nothing has outdated.
    reused: bool = False
    seconds: float = 0.0
    started_ns: int = 0
    missing: list[Requirement] = field(default_factory=list)
    #: One for each cell that was started.
    outputs: list[CellOutput] = field(default_factory=list)
    stderr: str = ""
    #: The digest of each C++ file that the run compiled.
    compiled: list[str] = field(default_factory=list)
    #: The project's files that the run read.
    files: list[Path] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    #: The folder that holds the figures.
    folder: Path = field(default_factory=Path)
