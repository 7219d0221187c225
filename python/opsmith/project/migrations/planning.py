"""Work out where each file of an earlier project goes. Nothing is written here."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opsmith.project import names
from opsmith.project.contents import BACKUP_FOLDER, read_if_any, sources_in
from opsmith.project.description import DescriptionError, Project
from opsmith.project.entry import Entry
from opsmith.project.layout import GENERATED, GENERATED_MODULES
from opsmith.project.lock import Lock, content_digest
from opsmith.project.migrations import description, merging, recognizing, references
from opsmith.project.migrations.recognizing import Render, as_text, loose_digest
from opsmith.project.migrations.references import FLAT_KERNEL
from opsmith.project.migrations.tables import format_of, is_flat
from opsmith.project.operator import OperatorName
from opsmith.project.source import Source

_MODULES = ("catalog", "foreign", "registrations", "tracing", "wrapper")
_ROLES = ("reference", "samples", "fake", "gradient")
_CPP = (".c", ".cc", ".cpp", ".cu", ".cxx", ".h", ".hpp", ".inl")
_PACKAGE = f'''"""Importing this package registers its operators with PyTorch."""

from .{GENERATED_MODULES} import tracing  # noqa: F401
from .{GENERATED_MODULES}.library import *  # noqa: F403
'''
# No file has this digest, so the file counts as edited.
_EDITED = ""


@dataclass
class Migration:
    """What has to happen before a project's files can be synced."""

    #: The project's description and lock, as the current format has them.
    description: Source
    lock: Lock
    #: Where each file is now, by the path that it is to have.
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


def plan_migration(project: Project, render: Render) -> Migration:
    """Plan the upgrade of a project. For a current one, that is nothing."""
    if not project.is_outdated:
        return Migration(project.source, project.lock)
    stored, schema = project.source.table(), None
    if format_of(stored) == 1:
        binding = read_if_any(project.folder / "bindings/torch.cpp") or b""
        schema = recognizing.format_1_schema(as_text(binding), stored["operator"])
        if not (
            schema
            and project.operators[0].module
            and (project.folder / "core/kernel.h").is_file()
        ):
            schema = None
    if not schema and not project.entries:
        return Migration(project.source, project.lock)
    migration = Migration(description.rewritten(project.source, schema), project.lock)
    if not project.operators[0].generated:
        flat = [own["schema"] for own in stored.get("operators", ()) if is_flat(own)]
        _Planner(project, migration, schema or next(iter(flat), "")).plan(render)
    return migration


class _Planner:
    def __init__(self, project: Project, migration: Migration, flat: str) -> None:
        """``flat`` is the schema of the flat operator, if there is one."""
        self.project, self.migration, self.flat = project, migration, flat
        self.package: str = project.table["python"]["module"]
        self.name = OperatorName.parse("".join(flat.partition("(")[0].split()))
        self.stem = flat and names.stem(self.name.name, self.name.overload)
        self.module = f"{self.package}/operators/{self.stem}.py"
        self.init = f"{self.package}/__init__.py"
        #: What the lock would say of each file, by its present path.
        self.generated: dict[str, str] = {}
        self.drafts: dict[str, str] = {}

    def plan(self, render: Render) -> None:
        migration = self.migration
        self._recognize(render)
        additions = self._retire_package()
        moved = {name: self._new_path(name) for name in self.generated}
        migration.origins = {
            new: old for old, new in moved.items() if self._read(old) is not None
        }
        generated = {moved[name]: digest for name, digest in self.generated.items()}
        if self.flat:
            moved[FLAT_KERNEL] = f"core/{self.stem}.cpp"
        self._rewrite_own_files(moved)
        if additions:
            migration.rewritten[self.init] = (_PACKAGE + additions).encode()
        records = [self._record(record) for record in self.project.lock.operators]
        migration.lock = Lock(generated, self.drafts, records)
        migration.notes.append(
            f"The generated files are now in {GENERATED}/ and {self.package}/{GENERATED_MODULES}/."
        )

    def _read(self, name: str) -> bytes | None:
        return read_if_any(self.project.folder / name)

    def _is_draft(self, name: str) -> bool:
        return content_digest(self._read(name) or b"") == self.drafts.get(name)

    def _new_path(self, name: str) -> str:
        if name.startswith(f"{self.package}/"):
            return f"{self.package}/{GENERATED_MODULES}/{Path(name).name}"
        if self.flat:
            name = re.sub(
                r"^(core|bindings)/kernel(?=\.h|_instances)", rf"\1/{self.stem}", name
            )
        return f"{GENERATED}/{name}"

    def _recognize(self, render: Render) -> None:
        lock = self.project.lock
        self.generated, self.drafts = dict(lock.generated), dict(lock.drafts)
        if not self.project.entries:
            self._recognize_format_1(render)
        elif not lock.operators:
            raise DescriptionError(
                "The project has an earlier format, and without its opsmith.lock there is no "
                "telling which files you have edited. Restore that from version control."
            )
        elif lock.format == 1:
            self._recognize_lock_1(render)
        first = (
            "CMakeLists.txt",
            "README.md",
            "pyproject.toml",
            "tests/test_operator.py",
        )
        for name in (*first, ".gitignore", f"{self.package}/export.py"):
            if recognizing.is_first_file(
                content := self._read(name) or b"", self.package
            ):
                self.drafts[name] = content_digest(content)

    def _recognize_format_1(self, render: Render) -> None:
        today = render([Entry(recognizing.without_result_names(self.flat))])
        for name in (
            *recognizing.FORMAT_1_GLUE,
            self.init,
            f"{self.package}/wrapper.py",
        ):
            if (content := self._read(name)) is not None:
                text, wanted = as_text(content), today.get(self._new_path(name), "")
                if name == self.init:
                    content = (
                        text := "".join(re.split(r"(\n\w+ = torch\.ops.*\n)", text)[:2])
                    ).encode()
                is_glue = recognizing.is_format_1_glue(
                    name, text, wanted, self.package, self.stem
                )
                self.generated[name] = content_digest(content) if is_glue else _EDITED
                self.migration.doubtful.add(name)  # A comment may be the author's.

    def _recognize_lock_1(self, render: Render) -> None:
        """Its digests cannot tell "a b" from "ab", but can confirm a file made again."""
        again = recognizing.rendered_as_locked(self.project, render)
        for digests in (self.generated, self.drafts):
            for name, loose in digests.items():
                is_glue, content = digests is self.generated, self._read(name) or b""
                text = again.get(self._new_path(name) if is_glue else name, "")
                if loose_digest(text) == loose:
                    digests[name] = content_digest(text.encode())
                elif is_glue and loose_digest(as_text(content)) == loose:
                    digests[name] = content_digest(content)
                    self.migration.doubtful.add(name)
                else:
                    digests[name] = _EDITED

    def _retire_package(self) -> str:
        """Return what the package's __init__.py, which is now the author's, has to keep."""
        empty = f"{self.package}/operators/__init__.py"
        if self.generated.pop(empty, None) == content_digest(self._read(empty) or b""):
            self.migration.retired.add(empty)
        digest, content = self.generated.pop(self.init, None), self._read(self.init)
        if content is None:
            return ""
        self.migration.retired.add(self.init)
        lines = as_text(content).splitlines(keepends=True)
        for count in range(len(lines), 0, -1):
            if content_digest("".join(lines[:count]).encode()) == digest:
                break
        else:
            self.migration.conflicts.append(self.init)
            count = len(lines)
        if additions := "".join(lines[count:]):
            self.migration.doubtful.add(self.init)
            used = re.findall(
                r"^(?:import|from pathlib import) (\w+)\n", "".join(lines[:count]), re.M
            )
            for name in (name for name in used if re.search(rf"\b{name}\b", additions)):
                additions = (
                    f"{'from pathlib ' * (name == 'Path')}import {name}\n{additions}"
                )
        if self.name.overload:  # A flat operator's name in the package had no overload.
            before, now = map(names.package_attribute, (self.name.name, self.stem))
            additions = f"\n{before} = {now}  # noqa: F405\n{additions}"
        return additions

    def _rewrite_own_files(self, moved: dict[str, str]) -> None:
        folder, package, migration = self.project.folder, self.package, self.migration
        paths = (file.relative_to(folder) for file in sources_in(folder))
        skipped = {*self.generated, *migration.retired, self.project.file.name}
        sources = {
            name: Source.from_bytes(self._read(name) or b"")
            for path in paths
            if path.suffix not in (".so", ".dylib") and path.parts[0] != BACKUP_FOLDER
            if (name := path.as_posix()) not in skipped
        }
        texts = {name: source.text for name, source in sources.items()}
        modules = {name: f"{GENERATED_MODULES}.{name}" for name in _MODULES}
        if self.flat:
            modules |= self._gather_modules(texts)
            self._give_own_namespace(texts)
        for name, text in texts.items():
            if name.endswith(_CPP):
                text = references.in_cpp(name, text, moved)
            elif name.endswith(".py"):
                text = references.in_python(name, text, package, modules)
            elif name.endswith(("CMakeLists.txt", ".cmake")):
                text = references.in_cmake(text, package, moved)
            elif name == "pyproject.toml":
                text = re.sub(
                    r'(backend-path.*["\'])cmake', rf"\1{GENERATED}/cmake", text
                )
            if name == "CMakeLists.txt" and not self.project.entries:
                text += f"\ninclude({GENERATED}/cmake/operators.cmake)\n"
            source = sources.get(name) or Source.from_bytes(b"")
            target = moved.get(name, name)
            if target not in sources or target != name:
                self._require_free(target)
            if name == FLAT_KERNEL and self.flat:
                migration.retired.add(name)
            if (text != source.text or target != name) and not self._is_draft(name):
                migration.rewritten[target] = bytes(replace(source, text=text))
                if name in sources:
                    migration.retired.add(name)
                    migration.doubtful.add(name)
        for name in migration.retired - migration.rewritten.keys():
            self.drafts.pop(name, None)

    def _require_free(self, name: str) -> None:
        if self._read(name) is not None and name not in self.migration.retired:
            raise DescriptionError(
                f"The files of {self.name} have to move to {name}, which is taken. Give that "
                "file another name, and run `opsmith sync` again."
            )

    def _give_own_namespace(self, texts: dict[str, str]) -> None:
        cpp = {name: text for name, text in texts.items() if name.endswith(_CPP)}
        is_alone = len(self.project.operators) == 1
        for name in cpp if is_alone else references.includers("core/kernel.h", cpp):
            namespace = names.cpp_namespace(self.package)
            texts[name] = references.in_own_namespace(cpp[name], namespace, self.stem)
        self.migration.notes.append(
            f"{FLAT_KERNEL} is now core/{self.stem}.cpp, and the operator's reference and "
            f"samples are in {self.module}."
        )

    def _gather_modules(self, texts: dict[str, str]) -> dict[str, str]:
        """Make the flat operator's module in ``texts``, and return the names that it takes."""
        files = {role: f"{self.package}/{role}.py" for role in _ROLES}
        imported = as_text(self._read(self.init) or b"")
        unused = {role for role in _ROLES[2:] if f'".{role}"' not in imported}
        drafts = {role for role, file in files.items() if self._is_draft(file)}
        # The first draft of a gradient does what the generated one does.
        dropped = (
            drafts
            if drafts | unused >= files.keys()
            else drafts & {"gradient", *unused}
        )
        kept = {
            r: texts[f]
            for r, f in files.items()
            if f in texts and r not in dropped | unused
        }
        as_modules = rf"from (\.|{self.package}) import .*\b({'|'.join(_ROLES)})\b"
        is_movable = not any(re.search(as_modules, text) for text in texts.values())
        merged = merging.merged(kept, self.package) if is_movable else None
        gone = dropped | (kept.keys() if merged else set())
        for role in gone:
            del texts[files[role]]
            self.migration.retired.add(files[role])
            self.migration.doubtful.update([files[role]] * (role not in drafts))
        self._require_free(self.module)
        for role in kept:
            self.drafts.pop(files[role], None)
        if kept:
            texts[self.module] = merged or merging.forwarding(kept, self.package)
        return dict.fromkeys(gone, f"operators.{self.stem}")

    def _record(self, record: dict[str, Any]) -> dict[str, Any]:
        is_moved = self.flat and record.get("core") == FLAT_KERNEL
        return record | {"core": f"core/{self.stem}.cpp"} if is_moved else record
