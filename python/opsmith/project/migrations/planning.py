"""Work out where each file of an earlier project goes. Nothing is written here."""

import re
from dataclasses import dataclass, field, replace

from opsmith.project import names
from opsmith.project.description import DescriptionError, Project
from opsmith.project.layout import GENERATED, GENERATED_MODULES
from opsmith.project.lock import Lock, content_digest
from opsmith.project.migrations import description, flat, recognizing, references
from opsmith.project.migrations.earlier import FLAT_KERNEL, MODULES, Earlier
from opsmith.project.migrations.tables import format_of, is_flat
from opsmith.project.settings import with_model_settings
from opsmith.project.source import Source

_PACKAGE = f'''"""Importing this package registers its operators with PyTorch."""

from .{GENERATED_MODULES} import tracing  # noqa: F401
from .{GENERATED_MODULES}.library import *  # noqa: F403
'''
_PACKAGE_IMPORTS = (
    "import importlib",
    "import sys",
    "from pathlib import Path",
    "import torch",
)


@dataclass
class Migration:
    """What has to happen before a project's files can be synced."""

    #: The project's description and lock, as the current format has them.
    description: Source
    lock: Lock
    #: Where each generated file is now, by the path that it is to have.
    origins: dict[str, str] = field(default_factory=dict)
    #: The author's files, as they are to be.
    rewritten: dict[str, bytes] = field(default_factory=dict)
    #: Files that go, or that a rewritten one replaces.
    retired: set[str] = field(default_factory=set)
    #: Files that may hold an edit, and are to be backed up before they go.
    doubtful: set[str] = field(default_factory=set)
    #: Generated files with an edit that cannot be carried over.
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_migration(project: Project, render: recognizing.Render) -> Migration:
    """Plan the upgrade of a generated project. For any other, that is nothing."""
    stored, migration = project.source.table(), Migration(project.source, project.lock)
    schema = recognizing.format_1_schema(project) if format_of(stored) == 1 else None
    if not project.is_outdated or not (schema or project.entries):
        return migration
    migration.description = description.rewritten(project.source, schema)
    if not project.operators[0].generated:
        schemas = (own["schema"] for own in stored.get("operators", ()) if is_flat(own))
        earlier = Earlier(project, schema or next(schemas, ""))
        recognizing.recognize(earlier, render)
        if earlier.kept:
            kept = {"keep": earlier.kept}
            migration.description = with_model_settings(migration.description, kept)
        _plan_moves(earlier, migration)
    return migration


def _plan_moves(earlier: Earlier, migration: Migration) -> None:
    _hand_over_package(earlier, migration)
    moved = {name: earlier.new_path(name) for name in earlier.generated}
    generated = {moved[name]: digest for name, digest in earlier.generated.items()}
    migration.origins = {
        new: old for old, new in moved.items() if earlier.read(old) is not None
    }
    migration.notes.append(
        f"The generated files are now in {GENERATED}/ and {earlier.package}/{GENERATED_MODULES}/."
    )
    if earlier.flat:
        moved[FLAT_KERNEL] = f"core/{earlier.stem}.cpp"
        for name in (moved[FLAT_KERNEL], flat.module_file(earlier)):
            if earlier.read(name) is not None and name != FLAT_KERNEL:
                raise DescriptionError(
                    f"The code of {earlier.flat_name} has to move to {name}, which is taken. "
                    "Give that file another name, and run `opsmith sync` again."
                )
        migration.notes.append(
            f"{FLAT_KERNEL} is now {moved[FLAT_KERNEL]}, and {flat.module_file(earlier)} has "
            "the operator's Python, or imports it where joining the modules was not safe."
        )
    _rewrite_own_files(earlier, migration, moved)

    gone = migration.retired - migration.rewritten.keys()
    drafts = {
        name: digest for name, digest in earlier.drafts.items() if name not in gone
    }
    # Its results may have other names now, which by itself asks nothing of the author.
    current = {entry.digest for entry in earlier.project.entries}
    records = [
        record | {"core": record.get("entry") not in current and moved.get(FLAT_KERNEL)}
        if record.get("core") == FLAT_KERNEL and earlier.flat
        else record
        for record in earlier.project.lock.operators
    ]
    migration.lock, migration.doubtful = (
        Lock(generated, drafts, records),
        earlier.doubtful,
    )


def _hand_over_package(earlier: Earlier, migration: Migration) -> None:
    """Its __init__.py is now the author's, and keeps what they added at the end."""
    empty = f"{earlier.package}/operators/__init__.py"
    if earlier.generated.pop(empty, None) == earlier.digest(empty):
        migration.retired.add(empty)
    digest = earlier.generated.pop(earlier.init, None)
    if earlier.read(earlier.init) is None:
        return
    migration.retired.add(earlier.init)
    lines = earlier.text(earlier.init).splitlines(keepends=True)
    starts = ("".join(lines[:count]) for count in range(len(lines) + 1))
    written = next((s for s in starts if content_digest(s.encode()) == digest), None)
    if written is None:
        migration.conflicts.append(earlier.init)
    additions = "".join(lines).removeprefix(written) if written else ""
    if additions:
        earlier.doubtful.add(earlier.init)
        used = (
            i for i in _PACKAGE_IMPORTS if re.search(rf"\b{i.split()[-1]}\b", additions)
        )
        additions = "".join(f"{line}\n" for line in used) + additions
    if earlier.flat_name.overload:  # Its name in the package had no overload.
        before, now = map(
            names.package_attribute, (earlier.flat_name.name, earlier.stem)
        )
        additions = f"\n{before} = {now}  # noqa: F405\n{additions}"
    if additions:
        migration.rewritten[earlier.init] = (_PACKAGE + additions).encode()


def _rewrite_own_files(
    earlier: Earlier, migration: Migration, moved: dict[str, str]
) -> None:
    own = (
        n
        for n in earlier.sources()
        if n not in (*earlier.generated, *migration.retired)
    )
    sources = {name: Source.from_bytes(earlier.read(name) or b"") for name in own}
    texts = {name: source.text for name, source in sources.items()}
    modules = {name: f"{GENERATED_MODULES}.{name}" for name in MODULES}
    if earlier.flat:
        flat.give_own_namespace(earlier, texts)
        for role, file in flat.gather_modules(
            earlier, texts, migration.description.text
        ).items():
            modules[role] = f"operators.{earlier.stem}"
            migration.retired.add(file)
            del texts[file]
    if not earlier.project.entries and "CMakeLists.txt" in texts:  # Format 1 lacked it.
        texts["CMakeLists.txt"] += f"\ninclude({GENERATED}/cmake/operators.cmake)\n"

    for name, text in references.followed(
        texts, earlier.package, moved, modules
    ).items():
        source, target = (
            sources.get(name, Source.from_bytes(b"")),
            moved.get(name, name),
        )
        if target != name:
            migration.retired.add(name)
        # `sync` writes a first draft anew.
        if (text != source.text or target != name) and not earlier.is_draft(name):
            migration.rewritten[target] = bytes(replace(source, text=text))
            if name in sources:
                migration.retired.add(name)
                earlier.doubtful.add(name)
