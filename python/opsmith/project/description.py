"""What opsmith.toml says: the one model of a project, which every command reads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opsmith.errors import OpsmithError
from opsmith.project.entry import Entry
from opsmith.project.layout import implied_keys
from opsmith.project.lock import Lock, read_lock
from opsmith.project.operator import OperatorName
from opsmith.project.source import Source

FILE_NAME = "opsmith.toml"
#: What a check calls the model, where it would name an operator.
MODEL = "model"
DEFAULT_TOLERANCE = 1e-4

_MAX_BYTES = 1 << 20
_PYTHON_ROLES = ("module", "reference", "samples", "model", "lower")
_OWN_KEYS = ("gradients", "dynamic", "tolerance", "skip", "reference", "samples")
_OPERATOR_NAMES = ("operator", "lowers_to", "bound_as", "twin", "gradient_of")


class DescriptionError(OpsmithError):
    """The description file is missing or unusable, or the call's options are."""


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
    #: Whether its description or its files have an earlier format.
    is_outdated: bool

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def model(self) -> Description | None:
        # It gets as far towards a device as any of the operators does.
        best = min(
            self.operators, key=lambda d: (bool(d.eager_only), bool(d.torch_only))
        )
        tolerance = self.table.get("model", {}).get("tolerance", DEFAULT_TOLERANCE)
        model = replace(best, is_model=True, tolerance=tolerance, twin=None)
        return model if model.model else None

    @property
    def is_synced(self) -> bool:
        known = [operator.get("entry") for operator in self.lock.operators]
        return not self.entries or known == [entry.digest for entry in self.entries]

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
            f"The project has no operator {text}. It has {', '.join(map(str, known))}."
        )
    return found


def is_path(library: str) -> bool:
    return "/" in library or library.endswith((".so", ".dylib"))


def description_file(place: str | os.PathLike[str]) -> Path:
    """Return the description file that ``place`` is, or the one in that folder."""
    place = Path(place).expanduser()
    try:
        return (place if place.is_file() else place / FILE_NAME).resolve(strict=True)
    except FileNotFoundError:
        raise DescriptionError(
            f"There is no {FILE_NAME} in {place.resolve()}. `opsmith new` writes a "
            "project that has one, and `opsmith init` describes an existing extension."
        ) from None
    except OSError as error:
        raise DescriptionError(f"Cannot read {place}: {error.strerror}.") from None


def read_project(place: str | os.PathLike[str]) -> Project:
    """Read a description file, or the one in a folder."""
    file = description_file(place)
    try:
        return parse_project(_read(file), file)
    except OSError as error:
        raise DescriptionError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise DescriptionError(f"{file}: {error}") from None


def read_description(place: str | os.PathLike[str]) -> Description:
    """Read the first operator of a project."""
    return read_project(place).operators[0]


def parse_project(data: bytes, file: Path) -> Project:
    """Read the content of ``file``, or raise ValueError."""
    # Not at the top, since `--help` has no use for a validator.
    from opsmith.project.migrations.reading import as_current

    source = Source.from_bytes(data)
    table, lock, generated, is_outdated = as_current(
        source.table(), read_lock(file.parent)
    )
    tables = table["operators"]
    entries = tuple(Entry.from_table(own) for own in tables if "schema" in own)
    shared = _with_implied_keys(table, file.parent, generated) if entries else table
    build = shared.get("build", {})
    if table.get("build", {}).get("runner") and not build.get("executorch"):
        raise ValueError("build.runner needs build.executorch, to compare it with.")
    operators = tuple(
        replace(_description(file, shared, own, lock), generated=generated)
        for own in tables
    )
    return Project(file, source, table, lock, entries, operators, is_outdated)


def _with_implied_keys(
    table: dict[str, Any], folder: Path, generated: str
) -> dict[str, Any]:
    implied = implied_keys(table["python"]["module"], generated)
    # A project does without a module that its author has deleted.
    for role, name in list(implied["python"].items()):
        module = folder / name.partition(":")[0].replace(".", "/")
        if not module.is_dir() and not module.with_suffix(".py").is_file():
            del implied["python"][role]
    if not table.get("build", {}).get("executorch", True):
        del implied["build"]["runner"]
    return table | {name: keys | table.get(name, {}) for name, keys in implied.items()}


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        data = stream.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError("a description is at most 1 MB.")
    return data


def _description(
    file: Path, shared: dict[str, Any], own: dict[str, Any], lock: Lock
) -> Description:
    derived: dict[str, Any]
    if "schema" in own:
        digest = Entry.from_table(own).digest
        name = "".join(own["schema"].partition("(")[0].split())
        derived = next(
            (o.get("check", {}) for o in lock.operators if o.get("entry") == digest),
            {"operator": name, "samples": ""},
        )
    else:
        derived = {"operator": own["name"], "lowers_to": own.get("lowers_to")}

    build = dict(shared.get("build", {}))
    for key in ("torch", "executorch"):
        if isinstance(build.get(key), str):
            build[key] = [build[key]]
    build["options"] = {
        name: value if isinstance(value, bool) else str(value)
        for name, value in build.get("options", {}).items()
    }
    fields = {**shared.get("python", {}), **build}
    fields = {
        key: value for key, value in fields.items() if value is not False
    } | derived
    for table in (shared, own):
        fields |= {key: table[key] for key in _OWN_KEYS if key in table}
    fields["files"] = {
        role: name
        for table in (shared, derived, own)
        for role, name in table.get("files", {}).items()
    }
    fields["lowers_to"] = fields.get("lowers_to") or fields["operator"]
    for key in fields.keys() & _OPERATOR_NAMES:
        fields[key] = OperatorName.parse(fields[key])
    return Description(file=file, **fields)
