"""opsmith inspect"""

import dataclasses
import json
from collections import Counter
from pathlib import Path
from typing import Any

import click

from opsmith import gaps, pte
from opsmith.cli import faults
from opsmith.cli.examples import Command
from opsmith.cli.options import DELEGATE, IMPORTS, LIBRARIES, TIMEOUT, TRUST
from opsmith.cli.status import FAULT, refusing_bad_input
from opsmith.model.results import counted
from opsmith.project.description import DELEGATES


@click.command(
    cls=Command,
    examples="""
    # Lower an exported model, run it, and compare it with PyTorch.
    opsmith inspect model.pt2

    # One that calls operators from the module my_ops, with no delegate.
    opsmith inspect model.pt2 --import my_ops --delegate none

    # A program, counting the kernels in a library of yours as present.
    opsmith inspect model.pte --library libmy_ops_executorch.so
    """,
)
@click.argument("file", metavar="FILE", type=click.Path(path_type=Path))
@LIBRARIES
@IMPORTS
@TRUST
@DELEGATE
@click.option(
    "--quick", is_flag=True, help="Compare operators' names, and run nothing."
)
@TIMEOUT
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def inspect(
    file: Path,
    libraries: tuple[Path, ...],
    imports: tuple[str, ...],
    delegate: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a model (.pt2) or a program (.pte), and list its faults with their ways out.

    A model is lowered as ExecuTorch's guide does, and compared with PyTorch. The exit status
    is 1 if that fails, even where there is a way out.
    """
    with refusing_bad_input(as_json):
        verdict = gaps.inspect_model(
            file,
            libraries,
            imports,
            delegate=delegate or DELEGATES[0],
            on_step=faults.progress(),
            **options,
        )
    if as_json:
        click.echo(json.dumps(_as_json(verdict), indent=2))
    elif verdict.program:
        click.echo(_about_program(verdict, verdict.program))
    else:
        step = faults.next_step(verdict, file, imports, options["trust"])
        click.echo(f"{_about_model(verdict)}\n\n{step}".strip())
    if not verdict.ok:
        raise SystemExit(FAULT)


def _about_model(verdict: gaps.Verdict) -> str:
    parts = [*map(faults.about_gap, verdict.gaps)]
    if verdict.gaps:
        summary = f"The model has {counted(len(verdict.gaps), 'fault')}."
        summary += " With the ways out, it is right." * bool(verdict.delegation)
        if verdict.command == "pack" and not verdict.delegation:
            summary += (
                " You have no C++ to write. `opsmith pack` builds the kernels that it\n"
                "brings along, and writes its folder only if the model is right with them."
            )
    elif verdict.calls:
        calls = [("" if n else "On", call) for n, call in enumerate(verdict.calls)]
        summary = f"The model runs, and agrees with PyTorch.\n{faults.rows(calls)}"
    else:
        summary = "Every operator has a kernel."
    parts.append(f"{summary}\n{faults.about_run(verdict)}".strip())
    return "\n\n".join(parts)


def _about_program(verdict: gaps.Verdict, found: pte.Inspection) -> str:
    ran = [f"It ran on {', '.join(verdict.calls)}."] * bool(verdict.calls)
    parts = [_as_text(found), *map(faults.about_gap, verdict.gaps)]
    return "\n\n".join([*parts, " ".join([*ran, *verdict.notes])]).strip()


def _as_json(verdict: gaps.Verdict) -> dict[str, Any]:
    missing = {g.kernel or g.operator for g in verdict.gaps if g.kind == "kernel"}
    found = verdict.program or pte.Inspection({}, tuple(sorted(missing)), ())
    methods = [dataclasses.asdict(method) for method in found.methods.values()]
    fields = dataclasses.asdict(dataclasses.replace(verdict, program=None))
    del fields["program"]
    if noise := fields["signal_to_noise"]:  # JSON has no infinity.
        noise |= {name: max(-999, min(value, 999)) for name, value in noise.items()}
    return {
        "ok": verdict.ok,
        "methods": [
            {k: v for k, v in method.items() if k != "calls"} for method in methods
        ],
        "missing_kernels": found.missing_kernels,
        "missing_backends": found.missing_backends,
        "in_wheel": {name: str(file) for name, (file, _) in found.in_wheel.items()},
    } | fields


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
