"""Read opsmith.toml, together with what its lock and its layout add."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from opsmith.project.description import (
    FILE_NAME,
    Budget,
    Description,
    DescriptionError,
    Project,
)
from opsmith.project.entry import Entry
from opsmith.project.layout import implied_keys
from opsmith.project.lock import Lock, read_lock
from opsmith.project.operator import OperatorName
from opsmith.project.source import Source

_MAX_BYTES = 1 << 20
_NO_OPERATOR = {"name": "no::operator", "samples": ""}
_OWN_KEYS = (
    "gradients",
    "dynamic",
    "tolerance",
    "stack_bytes",
    "skip",
    "reference",
    "samples",
)
_OPERATOR_NAMES = ("operator", "lowers_to", "bound_as", "twin", "gradient_of")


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


def parse_project(data: bytes, file: Path) -> Project:
    """Read the content of ``file``, or raise ValueError."""
    # Not at the top, since `--help` has no use for a validator.
    from opsmith.project.migrations.tables import as_current

    source = Source.from_bytes(data)
    table, lock, generated, is_outdated = as_current(
        source.table(), read_lock(file.parent)
    )
    tables = table.get("operators", [])
    entries = tuple(Entry.from_table(own) for own in tables if "schema" in own)
    shared = (
        _with_implied_keys(table, file.parent, generated)
        if entries or not tables
        else table
    )
    build = shared.get("build", {})
    if table.get("build", {}).get("runner") and not build.get("executorch"):
        raise ValueError("build.runner needs build.executorch, to compare it with.")
    described = tuple(
        replace(_description(file, shared, own, lock), generated=generated)
        for own in tables or [_NO_OPERATOR]
    )
    operators = described if tables else ()
    return Project(
        file, source, table, lock, entries, operators, described[0], is_outdated
    )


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
    fields["budget"] = Budget(**shared.get("budget", {}) | own.get("budget", {}))
    fields["lowers_to"] = fields.get("lowers_to") or fields["operator"]
    for key in fields.keys() & _OPERATOR_NAMES:
        fields[key] = OperatorName.parse(fields[key])
    return Description(file=file, **fields)
