"""opsmith aqlm pack"""

from pathlib import Path

import click

from opsmith.cli.examples import Command
from opsmith.cli.status import refusing_bad_input


@click.command(
    cls=Command,
    examples="""
    # Export for the LLM runner, then write the folder app.
    opsmith aqlm export smol smol.pte --llm-runner
    opsmith aqlm pack smol.pte --out app
    """,
)
@click.argument("program", metavar="MODEL.pte", type=click.Path(path_type=Path))
@click.option(
    "--out",
    required=True,
    metavar="OUT",
    type=click.Path(path_type=Path),
    help="The folder to write, which must be new or empty.",
)
@click.option(
    "--system", help="Standing instructions, in place of the chat template's own."
)
def pack(program: Path, out: Path, system: str | None) -> None:
    """Write a program, its tokenizer and the kernels as a folder for an app.

    MODEL.pte comes from `opsmith aqlm export --llm-runner`.
    """
    from opsmith.pack.language_model import pack_language_model

    with refusing_bad_input():
        files = pack_language_model(program, out, system=system)
    click.echo(
        f"Wrote {len(files)} files to {click.format_filename(out)}, and its self-test "
        "passes. An app links aqlm::conversation, which\n"
        "has aqlm::kernels. README.md there has the steps."
    )
