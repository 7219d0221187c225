"""Describe an extension that Opsmith did not generate, so that it can be checked."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from opsmith.build import BuildError
from opsmith.build.extension import build_extension
from opsmith.project.description import FILE_NAME, FORMAT
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.files import formatted, turn_at
from opsmith.system.processes import describe_exit, process_group
from opsmith.system.transaction import commit

_MODULE = "opsmith_samples"
_NOT_PACKAGES = {"benchmarks", "build", "docs", "examples", "test", "tests"}
_IMPORT_SECONDS = 300
_LOG_LINES = 12


@dataclass(frozen=True)
class Described:
    """What :func:`describe_extension` wrote."""

    #: The operators' qualified names.
    operators: tuple[str, ...]
    #: Paths in the extension's folder.
    written: tuple[str, ...]
    #: What was left out, and what is left to the author.
    notes: tuple[str, ...]


def describe_extension(folder: str | os.PathLike[str] = ".") -> Described:
    """Write ``opsmith.toml`` and samples for the operators that a folder's package defines.

    :raises ScaffoldError: The folder has a description, or no package that defines any.
    """
    folder = Path(folder).expanduser().resolve()
    if not folder.is_dir():
        raise ScaffoldError(f"{folder} is not a folder.")
    with turn_at(folder):
        _require_undescribed(folder)
    has_setup = (folder / "setup.py").is_file()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "packages") if has_setup else folder
        if has_setup:
            try:
                build_extension(folder / "setup.py", root)
            except BuildError as error:
                raise ScaffoldError(
                    f"The extension does not build.\n{_tail(str(error))}"
                ) from None
        module, operators = _discover(root, folder, Path(scratch, "found.json"))

    notes = [
        f"No valid call of {operator['name']} was found, so correct its samples."
        for operator in operators
        if not operator["is_valid"]
    ]
    notes.append(
        "Until an operator has a reference, its values are compared only with its own on "
        f"contiguous inputs. {FILE_NAME} shows where to name one."
    )
    files = formatted({f"{_MODULE}.py": _samples(operators)})
    files[FILE_NAME] = _description(folder, module, has_setup, operators)
    with turn_at(folder):
        _require_undescribed(folder)  # The build may have taken minutes.
        commit(folder, files, {})
    return Described(tuple(o["name"] for o in operators), tuple(files), tuple(notes))


def _require_undescribed(folder: Path) -> None:
    for name in (FILE_NAME, f"{_MODULE}.py"):
        if (folder / name).exists():
            raise ScaffoldError(f"{folder} has {name} already, which is left as it is.")


def _discover(
    root: Path, folder: Path, report: Path
) -> tuple[str, list[dict[str, Any]]]:
    """Import each package in turn, in a process that it may crash."""
    packages = sorted({path.parent.name for path in root.glob("*/__init__.py")})
    modules = sorted(
        {path.name.partition(".")[0] for path in root.glob("*.py")} - {"setup"}
    )
    failure = ""
    for module in [name for name in packages or modules if name not in _NOT_PACKAGES]:
        command = [sys.executable, "-BP", "-m", "opsmith.scaffold.existing.discovering"]
        with process_group(
            [*command, root, module, report],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                output = process.communicate(timeout=_IMPORT_SECONDS)[0]
            except subprocess.TimeoutExpired:
                raise ScaffoldError(
                    f"Importing and trying {module} took more than {_IMPORT_SECONDS} s."
                ) from None
        if process.returncode:
            failure = f" Importing {module} {describe_exit(process.returncode)}:\n{_tail(output)}"
        elif operators := json.loads(report.read_bytes()):
            return module, operators
    raise ScaffoldError(
        f"No Python package in {folder} defines a PyTorch operator when it is imported."
        f"{failure or ' If it has no setup.py, build it in place first.'}"
    )


def _tail(output: str) -> str:
    errors = [
        line
        for line in output.splitlines()
        if re.search(r": error|undefined reference", line)
    ]
    return "\n".join((errors or output.splitlines())[-_LOG_LINES:])


def _samples(operators: list[dict[str, Any]]) -> str:
    functions = (
        f"def {operator['stem']}_samples():\n    return [{', '.join(operator['samples'])},]\n"
        for operator in operators
    )
    head = '"""Valid calls of each operator, for `opsmith check`. Add those that matter."""'
    return "\n".join([head, "import torch", *functions])


def _description(
    folder: Path, module: str, has_setup: bool, operators: list[dict[str, Any]]
) -> str:
    table: dict[str, Any] = {"format": FORMAT, "python": {"module": module}}
    if has_setup:
        table["build"] = {"setup": "setup.py"}
    text = f"# What `opsmith check` needs to know.\n{tomlkit.dumps(table)}"
    sources = {
        path.relative_to(folder).as_posix(): path.read_text(errors="replace")
        for suffix in ("cpp", "cc", "py")
        for path in sorted(folder.glob(f"{'**/' * has_setup}{module}/**/*.{suffix}"))
        if not _NOT_PACKAGES & set(path.relative_to(folder).parts)
    }
    for operator in operators:
        own = {
            "name": operator["name"],
            "samples": f"{_MODULE}:{operator['stem']}_samples",
        }
        own |= {"gradients": False} if operator["mutates"] else {}
        text += f"\n[[operators]]\n{tomlkit.dumps(own)}"
        text += f'# reference = "{_MODULE}:{operator["stem"]}_reference"\n'
        if files := _files(operator["name"], sources):
            inline = tomlkit.inline_table()
            inline.update(files)
            text += f"files = {inline.as_string()}\n"
    return text


def _files(operator: str, sources: dict[str, str]) -> dict[str, str]:
    """Guess where to point when a stage fails: at the first file that has the name."""
    name = operator.partition("::")[2].partition(".")[0]
    having = [file for file, text in sources.items() if name in text]
    python = [file for file in having if file.endswith(".py")]
    found = {"kernel": having, "torch": having, "fake": python, "gradient": python}
    return {role: files[0] for role, files in found.items() if files}
