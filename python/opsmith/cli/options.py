"""The options of every command that takes an exported model."""

from collections.abc import Mapping
from pathlib import Path

import click

from opsmith.gaps import is_model
from opsmith.project.description import DELEGATES

LIBRARIES = click.option(
    "--library",
    "libraries",
    multiple=True,
    metavar="SO",
    type=click.Path(path_type=Path),
    help="A library of kernels or backends to count as present. May be repeated.",
)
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
DELEGATE = click.option(
    "--delegate",
    type=click.Choice(DELEGATES),
    help="What to lower a model with. The default is xnnpack; none leaves every call to "
    "ExecuTorch's own kernels.",
)
TIMEOUT = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="Seconds for each lowering and each run. The default grows with the model.",
)


def names_a_model(source: Path, options: Mapping[str, object]) -> bool:
    """Tell a model from a project, which refuses the options that only a model takes."""
    if not source.is_dir() and (is_model(source) or source.suffix == ".pte"):
        return True
    if any(options.values()) or options.get("seed") is not None:
        raise click.UsageError(
            "A project takes no option that is about loading or lowering a model. Its "
            "opsmith.toml chooses the delegate and the seed, under [model]."
        )
    return False
