"""opsmith inspect"""

import dataclasses
import json
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from opsmith import gaps, pte
from opsmith.cli.examples import Command
from opsmith.cli.status import FAULT, refusing_bad_input, stdout_to_stderr

_MAX_PLACES = 5

IMPORTS = click.option(
    "--import",
    "imports",
    multiple=True,
    metavar="MODULE",
    help="A module that defines the model's operators, or the classes of its inputs. "
    "May be repeated.",
)
TRUST = click.option(
    "--trust",
    is_flag=True,
    help="Load the model even if that runs code which it holds.",
)


@click.command(
    cls=Command,
    examples="""
    # An exported model that calls operators from the module my_ops.
    opsmith inspect model.pt2 --import my_ops

    # A program, counting the kernels in a library of yours as present.
    opsmith inspect model.pte --library libmy_ops_executorch.so
    """,
)
@click.argument("file", metavar="FILE", type=click.Path(path_type=Path))
@click.option(
    "--library",
    "libraries",
    multiple=True,
    metavar="SO",
    type=click.Path(path_type=Path),
    help="A library of kernels or backends to count as present. May be repeated.",
)
@IMPORTS
@TRUST
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def inspect(
    file: Path,
    libraries: tuple[Path, ...],
    imports: tuple[str, ...],
    trust: bool,
    as_json: bool,
) -> None:
    """List the kernels that a model (.pt2) or a program (.pte) lacks, and the ways out."""
    with refusing_bad_input(as_json), stdout_to_stderr():
        is_model = gaps.is_model(file)
        # First, since looking for a way out may load kernels.
        found = None if is_model else pte.inspect(file, libraries)
        is_whole = found and not found.missing_kernels
        lacking = (
            () if is_whole else gaps.find_gaps(file, libraries, imports, trust=trust)
        )
    kernels = tuple(sorted({gap.kernel or gap.operator for gap in lacking}))
    found = found or pte.Inspection({}, kernels, ())
    if as_json:
        described = [dataclasses.asdict(gap) for gap in lacking]
        click.echo(json.dumps(_as_json(found) | {"gaps": described}, indent=2))
    elif is_model:
        options = [word for module in imports for word in ("--import", module)]
        click.echo(_about_model([str(file), *options, *["--trust"] * trust], lacking))
    else:
        click.echo("\n\n".join([_as_text(found), *map(_about, lacking)]))
    if not found.ok:
        raise SystemExit(FAULT)


def _about_model(arguments: list[str], lacking: Sequence[gaps.Gap]) -> str:
    if not lacking:
        return "Every operator has a kernel."
    parts = [*map(_about, lacking)]
    if any(gap.remedy.kind != "library" for gap in lacking):
        command = shlex.join(["opsmith", "new", "DIR", "--for", *arguments])
        parts.append(f"For one project with all the missing kernels:\n\n    {command}")
    return "\n\n".join(parts)


def _about(gap: gaps.Gap) -> str:
    places = list(gap.places[:_MAX_PLACES])
    if more := len(gap.places[_MAX_PLACES:]):
        places.append(f"and {more} more")
    rows = [("Problem", gap.problem)]
    rows += [("" if n else "Called in", place) for n, place in enumerate(places)]
    rows.append(("Way out", gap.remedy.advice))
    return "\n".join([gap.operator, *(f"  {label:11}{text}" for label, text in rows)])


def _as_json(found: pte.Inspection) -> dict[str, Any]:
    methods = [dataclasses.asdict(method) for method in found.methods.values()]
    return {
        "ok": found.ok,
        "methods": [
            {k: v for k, v in method.items() if k != "calls"} for method in methods
        ],
        "missing_kernels": found.missing_kernels,
        "missing_backends": found.missing_backends,
        "in_wheel": {name: str(file) for name, (file, _) in found.in_wheel.items()},
    }


def _as_text(found: pte.Inspection) -> str:
    def mark(name: str) -> str:
        return "  MISSING" * (name in found.missing_kernels + found.missing_backends)

    lines = []
    for method in found.methods.values():
        rows = [(f"input {n}", str(value)) for n, value in enumerate(method.inputs)]
        rows += [(f"output {n}", str(value)) for n, value in enumerate(method.outputs)]
        rows += [("operator", name + mark(name)) for name in method.operators]
        rows += [
            ("delegate", f"{name}, {count} part{'s' * (count > 1)}{mark(name)}")
            for name, count in Counter(method.delegates).items()
        ]
        rows.append(("memory", f"{method.planned_bytes:,} bytes planned"))
        lines += [method.name, *(f"  {label:10}{text}" for label, text in rows), ""]
    if found.ok:
        lines.append("Every kernel and backend is present.")
    else:
        missing = ", ".join(found.missing_kernels + found.missing_backends)
        lines.append(f"Missing: {missing}")
        lines += [
            f"The installed wheel has {name} in {file}: {use}."
            for name, (file, use) in found.in_wheel.items()
            if name in found.missing_backends  # A kernel has its own way out, below.
        ]
        lines.append("Name the library that has it with --library.")
    return "\n".join(lines)
