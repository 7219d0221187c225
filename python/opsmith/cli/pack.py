"""opsmith pack"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from opsmith.cli import faults
from opsmith.cli.examples import Command
from opsmith.cli.options import DELEGATE, IMPORTS, TIMEOUT, TRUST, names_a_model
from opsmith.cli.status import FAULT, refusing_bad_input
from opsmith.gaps import Verdict
from opsmith.pack import pack as pack_project
from opsmith.pack import pack_model
from opsmith.project.description import DELEGATES


@click.command(
    cls=Command,
    examples="""
    # Write an exported model as the folder app.
    opsmith pack model.pt2 --out app

    # The same for the project in my_op, with its kernels.
    opsmith pack my_op --out app
    """,
)
@click.argument(
    "source", metavar="[DIR|MODEL.pt2]", default=".", type=click.Path(path_type=Path)
)
@click.option(
    "--out",
    required=True,
    metavar="OUT",
    type=click.Path(path_type=Path),
    help="The folder to write, which must be new or empty.",
)
@IMPORTS
@TRUST
@DELEGATE
@TIMEOUT
@click.option(
    "--seed",
    type=int,
    metavar="N",
    help="Make a model's program draw the same random numbers after each loading.",
)
def pack(source: Path, out: Path, timeout: float | None, **options: Any) -> None:
    """Write a model, or a project's kernels and model, as a folder that builds with CMake alone.

    A model is inspected first, and a project is checked. If a fault is left, nothing is
    written and the exit status is 1.
    """
    if names_a_model(source, options):
        _pack_model(source, out, timeout, **options)
        return
    with refusing_bad_input():
        packed = pack_project(source, out, timeout=timeout, on_step=faults.progress())
    if not packed.report.ok:
        click.echo(f"{packed.report}\nNothing was written.")
        raise SystemExit(FAULT)
    figures = Verdict((), (), (), packed.delegation, packed.signal_to_noise)
    _show_folder(out, packed.files, packed.target, figures)


def _pack_model(
    file: Path,
    out: Path,
    timeout: float | None,
    imports: tuple[str, ...],
    trust: bool,
    delegate: str | None,
    seed: int | None,
) -> None:
    with refusing_bad_input():
        packed = pack_model(
            file,
            out,
            imports,
            trust=trust,
            delegate=delegate or DELEGATES[0],
            timeout=timeout,
            seed=seed,
            on_step=faults.progress(),
        )
    verdict = packed.verdict
    if not packed.files:
        click.echo(faults.about_refusal(verdict, "written", file, imports, trust))
        raise SystemExit(FAULT)
    click.echo(faults.about_ways_out(verdict), nl=False)
    _show_folder(out, packed.files, packed.target, verdict)


def _show_folder(
    out: Path, files: Sequence[str], target: str, verdict: Verdict
) -> None:
    folder = shlex.quote(str(out))
    click.echo(
        f"{faults.about_run(verdict)}\n\n"
        f"Wrote {len(files)} files to {out}, and its self-test passes. An app links "
        f"{target.replace('::kernels', '::model')}.\n"
        "README.md there has the steps for Android and iOS. To test it again:\n"
        f"\n    cmake -S {folder} -B build && cmake --build build && ctest --test-dir build"
    )
