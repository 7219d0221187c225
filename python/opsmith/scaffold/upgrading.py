"""Bring a generated project of format 1 to format 2.

Format 1 recorded neither the schema nor what was generated. The schema is in the binding.
The glue of one float32 operator has the same code in both formats, which tells an edit.
"""

import ast
import re
from pathlib import Path

import tomlkit

from opsmith.project.description import Project, parse_project
from opsmith.project.entry import FLAT, Entry
from opsmith.project.keys import FORMAT
from opsmith.project.lock import Lock, content_digest, loose_digest
from opsmith.project.source import Source
from opsmith.scaffold.blueprint import blueprints
from opsmith.scaffold.entries import as_toml
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.files import read_if_any
from opsmith.scaffold.rendering import Renderer
from opsmith.scaffold.syncing import Plan, backup_name, plan_sync
from opsmith.system.text import with_unix_line_ends

# The files that were the same in every project, but for the name of one CMake option.
_RELEASED = {
    "cmake/aarch64-linux.cmake": "d481d75bc6cc2b28",
    "cmake/build_backend.py": "f18c32864302b827",
    "cmake/wheels.cmake": "052a96c91706f6cf",
    "runner/inputs.cpp": "f9d706d49c8fdb0b",
    "runner/inputs.h": "1f9681a2dfa320ef",
    "runner/main.cpp": "d9f9ad95ac7aec2c",
    "runner/npy.cpp": "8c341f1bd455a61e",
    "runner/npy.h": "f841738d9cf8c071",
    "support/boxed.h": "cc149961f5d0ec91",
    "support/executorch.h": "92193ece539979a0",
    "support/status.h": "8a6dea7fd449f107",
    "support/torch.h": "09f22e0943f5a71f",
    "support/view.h": "37a27d1976ae44f4",
}
_STRING = r'"(?:\\.|[^"\\])*"'
_INCLUDE = "include(cmake/operators.cmake)"


def plan_upgrade(project: Project, extra: list[Entry], overwrite: bool) -> Plan:
    """Plan the upgrade of ``project``, and the addition of ``extra`` operators."""
    folder, entry = project.folder, _entry(project)
    document = tomlkit.parse(with_unix_line_ends(project.source.text))
    for key in ("operator", "lowers_to"):
        document.pop(key, None)
    document["format"] = FORMAT
    (blueprint,) = found = blueprints([entry], project.table["python"]["module"])
    if blueprint.op.mutated:  # It would be taken to hold for every later operator too.
        document.pop("gradients", None)
    text = tomlkit.dumps(document).replace(
        "# What `opsmith check` needs to know. Nothing else reads this file.",
        Renderer(found, blueprint.package).description().partition("\n")[0],
    )
    source = project.source.with_text(text).followed_by(as_toml([entry, *extra]))

    generated, option = {}, f"-D{blueprint.package.upper()}_TORCH".encode()
    for name, wanted in Renderer(found, blueprint.package).render(set()).glue.items():
        if old := read_if_any(folder / name):
            unnamed = old.replace(option, b"-DMY_OPS_TORCH")
            is_released = loose_digest(unnamed) == _RELEASED.get(name)
            if is_released or _code(name, _read(folder / name)) == _code(name, wanted):
                generated[name] = content_digest(old)
    plan = plan_sync(
        parse_project(bytes(source), project.file), Lock(generated), overwrite=overwrite
    )
    plan.files.pop(f"{blueprint.package}/model.py", None)
    # A comment or a space is not code, and may be the author's all the same.
    for name in generated.keys() & plan.files.keys():
        plan.moves[name] = backup_name(folder, name)
    cmake = Source.from_bytes(read_if_any(folder / "CMakeLists.txt") or b"")
    if _INCLUDE not in cmake.text:
        plan.amended["CMakeLists.txt"] = bytes(cmake.followed_by(f"\n{_INCLUDE}\n"))
    plan.amended[project.file.name] = bytes(source)
    plan.notes.insert(
        0,
        f"The project now has format {FORMAT}. Its earlier glue is in opsmith-backup/.",
    )
    return plan


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def _entry(project: Project) -> Entry:
    name, binding = project.operators[0].operator, project.folder / "bindings/torch.cpp"
    needed = (
        binding,
        project.folder / "core/kernel.h",
        project.folder / "CMakeLists.txt",
    )
    if all(file.is_file() for file in needed) and project.operators[0].module:
        for literals in re.findall(rf"\.def\(\s*((?:{_STRING}\s*)+)\)", _read(binding)):
            pieces = (piece[1:-1] for piece in re.findall(_STRING, literals))
            escaped = "".join(pieces).replace("\\?", "?").encode()
            schema = escaped.decode("unicode_escape").encode("latin-1").decode()
            if schema.startswith(f"{name.overloaded_name}("):
                return Entry(f"{name.namespace}::{schema}", layout=FLAT)
    raise ScaffoldError(
        f"{project.file} describes an operator that `opsmith new` did not generate, so "
        "there is no glue to write. `opsmith check` reads it as it is."
    )


def _code(name: str, text: str) -> str:
    """Reduce a file to what does not differ between the formats."""
    if name.endswith(".py"):
        try:
            return "".join(map(ast.dump, ast.parse(text).body[1:]))
        except (SyntaxError, ValueError):
            return text
    ignored = (
        r'//.*|using (?:support::\w+|namespace support);|#include "support/\w+\.h"|\s'
    )
    return re.sub(rf"({_STRING})|{ignored}", r"\1", text).replace('""', "")
