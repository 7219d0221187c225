"""What opsmith.toml says: the one model of a project, which every command reads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opsmith.errors import OpsmithError
from opsmith.project.entry import Entry
from opsmith.project.lock import Lock
from opsmith.project.operator import OperatorName
from opsmith.project.source import Source

FILE_NAME = "opsmith.toml"
FORMAT = 3
#: What a check calls the model, where it would name an operator.
MODEL = "model"
DEFAULT_TOLERANCE = 1e-4
#: What a model can be lowered with. The first is the default.
DELEGATES = ("xnnpack", "none")

_PYTHON_ROLES = ("module", "reference", "samples", "model", "lower")


class DescriptionError(OpsmithError):
    """The description file is missing or unusable, or the call's options are."""


@dataclass(frozen=True)
class Budget:
    """What the values stage may spend on an operator."""

    calls: int = 800
    #: Of the largest tensor in a call. All calls together get a few times as many.
    elements: int = 1 << 20


@dataclass(frozen=True)
class Description:
    """One operator, together with what it shares with the rest of its project."""

    file: Path
    operator: OperatorName
    #: The operator that reaches ExecuTorch, which a composite one differs from.
    lowers_to: OperatorName
    samples: str
    reference: str | None = None
    #: The operator whose CPU kernel is the C++ function, if Python stands between.
    bound_as: OperatorName | None = None
    #: For one of PyTorch's own operators: the project's core, as PyTorch can call it.
    twin: OperatorName | None = None
    gradient_of: OperatorName | None = None
    #: Why it has no ExecuTorch kernel, and why it cannot be traced, where that is so.
    torch_only: str = ""
    eager_only: str = ""
    module: str | None = None
    model: str | None = None
    lower: str | None = None
    gradients: bool | list[str] = True
    dynamic: bool = True
    tolerance: float = DEFAULT_TOLERANCE
    #: The kinds of variation that are outside the operator's contract.
    skip: list[str] = field(default_factory=list)
    budget: Budget = Budget()
    #: On a microcontroller. ExecuTorch's example for a Cortex-M has this much in all.
    stack_bytes: int = 32 * 1024
    source: str = "."
    setup: str | None = None
    #: Each a CMake target, or the path of a file that is already built.
    torch: list[str] = field(default_factory=list)
    executorch: list[str] = field(default_factory=list)
    runner: str | None = None
    options: dict[str, str | bool] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    #: The folder that holds a generated project's bindings/ and support/.
    generated: str = ""
    #: Whether it describes the model. The operator is then one that the model may call.
    is_model: bool = False
    #: How the model is lowered, as the fields of a recipe.
    recipe: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return MODEL if self.is_model else str(self.operator)

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def cmake_folder(self) -> Path:
        return (self.folder / self.source).resolve()

    def targets(self, *, with_runner: bool) -> list[str]:
        """Name what CMake has to build."""
        runner = [self.runner] if with_runner and self.runner else []
        names = [*self.torch, *self.executorch, *runner]
        return [name for name in names if not is_path(name)]

    def with_every_file(self) -> "Description":
        """Look for the modules now, so that no stage seems to depend on another's."""
        modules = {role: self.file_for(role) for role in _PYTHON_ROLES}
        return replace(self, files=modules | self.files)

    def file_for(self, role: str) -> str:
        """Name the file that plays a role, or the nearest thing that is known."""
        if self.is_model and role in ("kernel", "fake", "gradient", "module"):
            role = "model"
        if role == "cmake":
            return self.setup or os.path.normpath(Path(self.source) / "CMakeLists.txt")
        if role in self.files or role == "description":
            return self.files.get(role, self.file.name)
        if role not in _PYTHON_ROLES and "module" in self.files:
            return self.files["module"]
        named = getattr(self, role) if role in _PYTHON_ROLES else None
        module = (named or self.module or "").partition(":")[0].replace(".", "/")
        candidates = (f"{module}.py", f"{module}/__init__.py") if module else ()
        return next(
            (name for name in candidates if (self.folder / name).is_file()),
            self.file.name,
        )


@dataclass(frozen=True)
class Project:
    file: Path
    #: The file's text, and what that says in the current format.
    source: Source
    table: dict[str, Any]
    lock: Lock
    #: The operators that have a schema, from which their glue is generated.
    entries: tuple[Entry, ...]
    operators: tuple[Description, ...]
    #: What all share, such as the build. A project for a model may have no operator.
    shared: Description
    #: Whether its description or its files have an earlier format.
    is_outdated: bool

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def model(self) -> Description | None:
        # It gets as far towards a device as any of the operators does.
        best = min(
            self.operators or [self.shared],
            key=lambda d: (bool(d.eager_only), bool(d.torch_only)),
        )
        tolerance = self.table.get("model", {}).get("tolerance", DEFAULT_TOLERANCE)
        model = replace(
            best,
            is_model=True,
            tolerance=tolerance,
            twin=None,
            recipe=self.model_recipe,
        )
        return model if model.model else None

    @property
    def recipe(self) -> dict[str, Any]:
        """The keys of [model] that say how it is lowered."""
        return {
            k: v for k, v in self.table.get("model", {}).items() if k != "tolerance"
        }

    @property
    def model_recipe(self) -> dict[str, Any]:
        """Those keys, with what follows from the rest of the project."""
        kept = [
            str(one.operator)
            for one in self.operators
            if one.operator.namespace == "aten"
        ]
        # An existing extension's runner need not link XNNPACK.
        recipe = {
            "delegate": DELEGATES[0] if self.is_generated else "none"
        } | self.recipe
        recipe |= {"keep": [*self.recipe.get("keep", ()), *kept]}
        return recipe

    @property
    def is_generated(self) -> bool:
        return bool(self.entries) or not self.operators

    @property
    def is_synced(self) -> bool:
        known = [operator.get("entry") for operator in self.lock.operators]
        return not self.is_generated or (
            known == [entry.digest for entry in self.entries]
            and self.recipe == self.lock.recipe
        )

    def select(self, wanted: Sequence[str]) -> tuple[Description, ...]:
        """Return the operators of these names, or all if none is named."""
        known = [description.operator for description in self.operators]
        chosen = {name for text in wanted for name in matching(text, known)}
        return tuple(d for d in self.operators if not wanted or d.operator in chosen)


def matching(text: str, known: Sequence[OperatorName]) -> list[OperatorName]:
    """Find operators by name. The namespace may be left out, and so may the overload."""
    exact = [n for n in known if text in (str(n), n.overloaded_name)]
    found = exact or [n for n in known if text in (n.name, f"{n.namespace}::{n.name}")]
    if not found:
        raise DescriptionError(
            f"The project has no operator {text}. It has {', '.join(map(str, known)) or 'none'}."
        )
    return found


def is_path(library: str) -> bool:
    return "/" in library or library.endswith((".so", ".dylib"))
