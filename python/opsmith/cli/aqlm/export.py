"""opsmith aqlm export, and opsmith aqlm generator"""

from pathlib import Path

import click

from opsmith.cli.examples import Command
from opsmith.cli.status import refusing_bad_input


@click.command(
    cls=Command,
    examples="""
    # Export with a context of 512 tokens.
    opsmith aqlm export smol smol.pte --context 512

    # Export for ExecuTorch's LLM runner.
    opsmith aqlm export smol smol.pte --llm-runner
    """,
)
@click.argument("checkpoint", metavar="DIR")
@click.argument("out", metavar="OUT.pte", type=click.Path(path_type=Path))
@click.option(
    "--context",
    type=int,
    help="The most tokens in a text.  [default: the model's, up to 2048]",
)
@click.option(
    "--precision",
    type=click.Choice(["exact", "fast"]),
    default="fast",
    show_default=True,
    help="fast allows each layer an error of 1.5%, and unlikely tokens rougher logits. "
    "exact is several times slower.",
)
@click.option(
    "--embedding-bits",
    type=click.Choice([8, 4]),
    default=8,
    show_default=True,
    help="For the embedding and the head. 4 gives a smaller file and a worse model.",
)
@click.option(
    "--cache-bits",
    type=click.Choice([32, 16]),
    default=32,
    show_default=True,
    help="For the KV cache. 16 halves the memory that a long text takes.",
)
@click.option(
    "--llm-runner",
    is_flag=True,
    help="Write the program for ExecuTorch's LLM runner, and OUT.tokenizer.json beside it.",
)
@click.option("--overwrite", is_flag=True, help="Replace OUT.pte if it exists.")
def export(
    checkpoint: str,
    out: Path,
    context: int | None,
    precision: str,
    embedding_bits: int,
    cache_bits: int,
    llm_runner: bool,
    overwrite: bool,
) -> None:
    """Lower the AQLM checkpoint in DIR to an ExecuTorch program.

    A model that the program would not reproduce is refused, with the setting at fault.
    """
    from opsmith._upstream.hastening import hasten_export
    from opsmith.aqlm import deployment
    from opsmith.aqlm.deployment.exporting import tokenizer_file

    hasten_export()
    with refusing_bad_input():
        file = deployment.export(
            checkpoint,
            out,
            context=context,
            precision=precision,
            embedding_bits=embedding_bits,
            cache_bits=cache_bits,
            llm_runner=llm_runner,
            overwrite=overwrite,
        )
    for each in (file, *[tokenizer_file(file)] * llm_runner):
        size = each.stat().st_size / 1e6
        click.echo(f"Wrote {click.format_filename(each)}, {size:.1f} MB.")


@click.command(
    cls=Command,
    examples="""
    # Print the generator's path.
    opsmith aqlm generator

    # Run it on a program. It takes token ids, and prints token ids.
    "$(opsmith aqlm generator)" smol.pte 504 3575 282 4649 314
    """,
)
def generator() -> None:
    """Compile the C++ generator, and print its path."""
    from opsmith.aqlm import deployment

    with refusing_bad_input():
        click.echo(deployment.build_generator())
