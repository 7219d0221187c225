"""opsmith new, add, sync and init"""

import contextlib
import functools
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from opsmith import scaffold
from opsmith.cli.examples import Command
from opsmith.cli.faults import progress
from opsmith.cli.options import DELEGATE, IMPORTS, TRUST
from opsmith.cli.status import refusing_bad_input
from opsmith.model.files import require_archive
from opsmith.model.worker import in_worker
from opsmith.project.description import DELEGATES
from opsmith.project.reading import description_file
from opsmith.scaffold.writing import new_folder

_MOST_LISTED = 8
_DIR = click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path)
)
_OVERWRITE = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace generated files that you edited, and keep yours in opsmith-backup/.",
)


def _dtypes(_: object, __: object, options: tuple[str, ...]) -> dict[str, str]:
    dtypes: dict[str, str] = {}
    for option in options:
        name, _, value = (part.strip() for part in option.partition("="))
        if not name or not value:
            raise click.BadParameter(f"{option!r} is not like table=float32,float16.")
        dtypes[name] = f"{dtypes[name]},{value}" if name in dtypes else value
    return dtypes


def _operator_options(*, required: bool) -> Callable[[Any], Any]:
    options = (
        click.option(
            "--schema",
            multiple=True,
            required=required,
            help="An operator's schema, such as 'ns::op(Tensor x, float eps) -> Tensor'. "
            "Give it once for each operator.",
        ),
        click.option(
            "--dtype",
            "dtypes",
            multiple=True,
            callback=_dtypes,
            metavar="NAME=T[,T]...",
            help="The dtypes of a tensor argument or result, as in table=float32,float16, "
            "or the argument whose dtype it has, as in weight=x.",
        ),
        click.option("--scratch", is_flag=True, help="Give the core scratch memory."),
        click.option(
            "--parallel",
            is_flag=True,
            help="Give the core a loop on the host's threads.",
        ),
        click.option(
            "--bounded",
            multiple=True,
            metavar="NAME",
            help="A result whose size depends on values. One without a name is `out`.",
        ),
        click.option(
            "--gradient-of",
            metavar="OPERATOR",
            help="Make the last schema the backward operator of this one.",
        ),
    )

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


@click.command(
    cls=Command,
    examples=r"""
    # Start from a schema.
    opsmith new my_op \
        --schema 'my_ops::blend(Tensor a, Tensor b, float t) -> Tensor'

    # Start from an exported model, with the kernels that ExecuTorch lacks for it.
    opsmith new kernels --for model.pt2
    """,
)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@_operator_options(required=False)
@click.option(
    "--for",
    "model",
    metavar="MODEL.pt2",
    type=click.Path(path_type=Path),
    help="Make a project for this model, with an operator for each kernel that it lacks.",
)
@IMPORTS
@TRUST
@DELEGATE
def new(
    folder: Path,
    schema: tuple[str, ...],
    model: Path | None,
    imports: tuple[str, ...],
    trust: bool,
    delegate: str | None,
    **options: Any,
) -> None:
    """Write an operator project into DIR, which must be new or empty."""
    if model and (schema or any(options.values())):
        raise click.UsageError(
            "--for takes the schemas and their options from the model. Add others "
            "afterwards, with `opsmith add`."
        )
    if (imports or trust or delegate) and not model:
        raise click.UsageError("--import, --trust and --delegate go with --for.")
    if model:
        with refusing_bad_input():
            new_folder(folder)
            project = _for_model(
                scaffold.new_project_for,
                folder,
                model,
                imports,
                trust=trust,
                delegate=delegate or DELEGATES[0],
            )
        _show_notes(project.notes)
        click.echo(f"Wrote {project.package}, a project for the model.")
        _show_kernels(project.operators or {}, project.unwritten, folder)
        return
    with refusing_bad_input():
        project = scaffold.new_project(folder, schema or None, **options)
    _show_notes(project.notes)
    _show_start("Wrote a project for", project.operators or {}, folder)


@click.command(
    cls=Command,
    examples=r"""
    # Add an operator that takes two float dtypes, and integer indices.
    opsmith add my_op \
        --schema 'my_ops::take(Tensor x, Tensor rows) -> Tensor' \
        --dtype x=float32,float16 --dtype rows=int64
    """,
)
@_DIR
@_operator_options(required=True)
@_OVERWRITE
def add(folder: Path, schema: tuple[str, ...], **options: Any) -> None:
    """Add an operator to the project in DIR."""
    with _refusing_conflicts():
        changes = scaffold.add_operator(folder, schema, **options)
    _show_notes(changes.notes, changes.to_do)
    _show_start("Added", changes.operators, folder)


@click.command(
    cls=Command,
    examples="""
    # After you change a schema in my_op/opsmith.toml.
    opsmith sync my_op

    # Also replace the generated files that you edited.
    opsmith sync my_op --overwrite

    # Take in a newly exported model, and keep every kernel.
    opsmith sync my_op --for model.pt2
    """,
)
@_DIR
@_OVERWRITE
@click.option(
    "--for",
    "model",
    metavar="MODEL.pt2",
    type=click.Path(path_type=Path),
    help="Make this the project's model, and add an operator for each kernel that it lacks.",
)
@IMPORTS
@TRUST
def sync(
    folder: Path,
    overwrite: bool,
    model: Path | None,
    imports: tuple[str, ...],
    trust: bool,
) -> None:
    """Bring the generated files in DIR in line with its opsmith.toml.

    No edit is lost. If a generated file has to change and you have edited it, nothing is
    written and the exit status is 1.
    """
    if (imports or trust) and not model:
        raise click.UsageError("--import and --trust go with --for.")
    with _refusing_conflicts():
        if model:
            description_file(folder)
            changes = _for_model(
                scaffold.sync_project_for,
                folder,
                model,
                imports,
                trust=trust,
                overwrite=overwrite,
            )
        else:
            changes = scaffold.sync_project(folder, overwrite=overwrite)
    glue = [name for name in changes.written if "generated/" in name]
    own = [name for name in changes.written if name not in glue]
    for verb, names, kind in (
        ("Wrote", own, ""),
        ("Wrote", glue, "generated files"),
        ("Removed", changes.removed, "files that held no edit"),
    ):
        is_long = kind and len(names) > _MOST_LISTED
        for name in [f"{len(names)} {kind}"] if is_long else names:
            click.echo(f"{verb} {name}")
    if not changes.written and not changes.removed:
        click.echo("The generated files are up to date.")
    _show_notes(changes.notes, changes.to_do)
    if model:
        _show_kernels(changes.operators, changes.unwritten, folder)


@click.command(
    cls=Command,
    examples="""
    # Write an opsmith.toml for the extension, then check its operators.
    opsmith init my_extension
    opsmith check my_extension
    """,
)
@_DIR
def init(folder: Path) -> None:
    """Describe the existing extension in DIR, so that `opsmith check` runs on it.

    It builds the extension if it has a setup.py, and imports it to find its operators.
    """
    with refusing_bad_input():
        described = scaffold.describe_extension(folder)
    _show_notes(described.notes)
    click.echo(
        f"Wrote {' and '.join(described.written)} for {', '.join(described.operators)}.\n"
        f"\n    opsmith check {shlex.quote(str(folder))}"
    )


@contextlib.contextmanager
def _refusing_conflicts() -> Iterator[None]:
    with refusing_bad_input():
        try:
            yield
        except scaffold.Conflict as conflict:
            raise click.ClickException(str(conflict)) from None


def _show_notes(notes: Sequence[str], to_do: Sequence[str] = ()) -> None:
    for note in notes:
        click.echo(f"Note: {note}")
    for step in to_do:
        click.echo(f"Now change {step}")


def _for_model(
    function: Callable[..., Any], folder: Path, model: Path, *args: Any, **options: Any
) -> Any:
    require_archive(model.expanduser())
    job = functools.partial(function, folder, model, *args, **options)
    return in_worker(job, on_step=progress())


def _show_kernels(
    operators: Mapping[str, tuple[str, str]], unwritten: Sequence[str], folder: Path
) -> None:
    for operator, (kernel, _) in operators.items():
        state = "for you to write" if kernel in unwritten else "ready"
        click.echo(f"  {operator}: {kernel}, {state}")
    click.echo(f"Then:\n\n    opsmith check {shlex.quote(str(folder))}")


def _show_start(
    done: str, operators: Mapping[str, tuple[str, str]], folder: Path
) -> None:
    files = ",\nthen ".join(" and ".join(pair) for pair in operators.values())
    click.echo(
        f"{done} {', '.join(operators)}. The places to change are marked EDIT;\n"
        f"start with {files}. After each edit:\n"
        f"\n    opsmith check {shlex.quote(str(folder))}"
    )
