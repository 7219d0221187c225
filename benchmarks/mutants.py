"""Right kernels, and others that are each a small edit away from them.

For each kernel, a folder of mistakes/ has its core, its reference with two samples, and a
TOML file with its schema and the edits. An edit is under [[wrong]], or [[right]] if it only
writes the kernel in another way.
"""

import re
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from opsmith.check import Finding
from opsmith.scaffold import new_project

TUNED, HELD_OUT = (
    Path(__file__).with_name("mistakes") / n for n in ("tuned", "held_out")
)

# The entries that claim a cause, and the kinds of mistake of which that can be true. The
# others, such as wrong-values and crash, say only what was seen.
_TRUE_OF = {
    "data-race": {"race"},
    "work-division": {"division"},
    "alignment-assumed": {"alignment"},
    "memory-leak": {"leak"},
    "undeclared-mutation": {"mutation"},
    "shape-unchecked": {"unchecked"},
    "argument-unchecked": {"unchecked"},
    "strides-ignored": set(),
    "dtype-unchecked": set(),
}


@dataclass(frozen=True)
class Mutant:
    #: The right kernel.
    file: Path
    what: str
    edits: tuple[tuple[str, str], ...]
    #: Neither is set for a right one.
    kind: str = ""
    cause: str = ""

    @property
    def operator(self) -> str:
        return self.file.stem

    def source(self) -> str:
        """White space does not count, so that formatting the kernel breaks nothing."""
        text = self.file.read_text()
        for old, new in self.edits:
            found = re.search(r"\s*".join(map(re.escape, old.split())), text)
            assert found, f"{self.operator} has no {old}"
            text = text[: found.start()] + new + text[found.end() :]
        return text

    def is_misnamed_by(self, finding: Finding) -> bool:
        is_elsewhere = finding.file.partition(":")[0] != f"core/{self.file.name}"
        return is_elsewhere or self.cause not in _TRUE_OF.get(
            finding.entry, {self.cause}
        )


def mutants_in(kernels: Path) -> list[Mutant]:
    return [
        Mutant(
            file.with_suffix(".cpp"),
            **table | {"edits": tuple(map(tuple, table["edits"]))},
        )
        for file in sorted(kernels.glob("*.toml"))
        for key in ("wrong", "right")
        for table in tomllib.loads(file.read_text()).get(key, ())
    ]


def write_project(folder: Path, kernel: Path) -> Path:
    keys = tomllib.loads(kernel.with_suffix(".toml").read_text())
    options = {key: keys[key] for key in keys.keys() - {"schema", "wrong", "right"}}
    new_project(folder, [keys["schema"]], **options)
    shutil.copy(kernel, folder / "core")
    shutil.copy(kernel.with_suffix(".py"), folder / "lab_ops/operators")
    with (folder / "opsmith.toml").open("a") as description:
        description.write(
            "\n[build]\nexecutorch = []\n"
        )  # The mistakes are in the core.
    return folder
