"""opsmith aqlm chat"""

import sys
from collections.abc import Iterator

import click

from opsmith.cli.examples import Command
from opsmith.cli.status import refusing_bad_input

_CUT_SHORT = {
    "max_tokens": "[stopped at --max-tokens]",
    "context": "[stopped: the context is full]",
}


@click.command(
    cls=Command,
    examples="""
    # Ask an exported program one question.
    opsmith aqlm chat smol.pte --prompt "Why is the sky blue?"

    # Hold a conversation with a checkpoint, and sample its replies.
    opsmith aqlm chat smol --system "Answer briefly." --temperature 0.7
    """,
)
@click.argument("model", metavar="DIR_OR_PTE")
@click.option("--prompt", help="Reply to this one message, and stop.")
@click.option("--system", help="Standing instructions for the model.")
@click.option(
    "--max-tokens",
    type=click.IntRange(min=1),
    default=256,
    show_default=True,
    help="The most tokens in a reply.",
)
@click.option(
    "--temperature",
    default=0.0,
    show_default=True,
    help="0 takes the likeliest token, and 1 samples as the model would.",
)
@click.option("--seed", default=0, show_default=True, help="Fixes the sampling.")
def chat(
    model: str,
    prompt: str | None,
    system: str | None,
    max_tokens: int,
    temperature: float,
    seed: int,
) -> None:
    """Stream replies from a checkpoint or a .pte file.

    Without --prompt, each line of standard input is a turn of one conversation.
    """
    from opsmith.aqlm.chat import Chat, PromptError

    with refusing_bad_input():
        conversation = Chat(model, system=system, temperature=temperature, seed=seed)
        for message in _lines() if prompt is None else [prompt]:
            try:
                for piece in conversation.reply(message, max_tokens):
                    click.echo(piece, nl=False)
            except PromptError as error:
                if prompt is not None:
                    raise
                click.echo(f"Error: {error} That line is left out.", err=True)
                continue
            click.echo()
            if note := _CUT_SHORT.get(conversation.stop_reason or ""):
                click.echo(note, err=True)


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            click.echo("> ", nl=False, err=True)
        if not (line := sys.stdin.buffer.readline()):
            return
        if message := line.decode("utf-8-sig", "replace").strip():
            yield message
