"""A generated project of an earlier format, as it lies on disk."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from opsmith.project import names
from opsmith.project.contents import BACKUP_FOLDER, read_if_any, sources_in
from opsmith.project.description import Project
from opsmith.project.layout import GENERATED, GENERATED_MODULES
from opsmith.project.lock import content_digest
from opsmith.project.operator import OperatorName
from opsmith.system.text import with_unix_line_ends

FLAT_KERNEL = "core/kernel.cpp"
#: The package's modules that were generated, besides __init__.py.
MODULES = ("catalog", "foreign", "registrations", "tracing", "wrapper")


@dataclass
class Earlier:
    project: Project
    #: The schema of its flat operator, if it has one.
    flat: str
    #: The digest that each file had when it was written, as far as that is known.
    generated: dict[str, str] = field(default_factory=dict)
    drafts: dict[str, str] = field(default_factory=dict)
    #: Files that may hold an edit, and are to be backed up before they go.
    doubtful: set[str] = field(default_factory=set)
    #: The operators that its unedited lowering kept whole.
    kept: list[str] = field(default_factory=list)

    @property
    def package(self) -> str:
        return str(self.project.table["python"]["module"])

    @property
    def init(self) -> str:
        return f"{self.package}/__init__.py"

    @property
    def flat_name(self) -> OperatorName:
        return OperatorName.parse("".join(self.flat.partition("(")[0].split()))

    @property
    def stem(self) -> str:
        return names.stem(self.flat_name.name, self.flat_name.overload)

    def read(self, name: str) -> bytes | None:
        return read_if_any(self.project.folder / name)

    def text(self, name: str) -> str:
        content = self.read(name) or b""
        return with_unix_line_ends(content.decode("utf-8-sig", errors="replace"))

    def digest(self, name: str) -> str:
        return content_digest(self.read(name) or b"")

    def is_draft(self, name: str) -> bool:
        return self.digest(name) == self.drafts.get(name)

    def new_path(self, name: str) -> str:
        """Say where a generated file goes."""
        if name in (f"{self.package}/{module}.py" for module in MODULES):
            return f"{self.package}/{GENERATED_MODULES}/{Path(name).name}"
        if self.flat:
            name = re.sub(r"(?<=/)kernel(?=\.h$|_instances)", self.stem, name)
        return f"{GENERATED}/{name}"

    def sources(self) -> list[str]:
        """List its files of code, without those of a pack or a project inside it."""
        folder = self.project.folder
        files = sorted(
            f for f in sources_in(folder) if f.suffix not in (".so", ".dylib")
        )
        others = [
            parent
            for parent in {file.parent for file in files} - {folder}
            if (parent / "selftest/call.txt").exists()
            or (parent / "opsmith.toml").exists()
        ]
        others += [folder / BACKUP_FOLDER, self.project.file]
        own = (file for file in files if not any(map(file.is_relative_to, others)))
        return [file.relative_to(folder).as_posix() for file in own]
