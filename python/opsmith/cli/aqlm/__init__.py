"""opsmith aqlm"""

import click


@click.group()
def aqlm() -> None:
    """Quantize a language model, measure it, export it and talk to it."""
