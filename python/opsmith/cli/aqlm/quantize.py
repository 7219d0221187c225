"""opsmith aqlm quantize"""

import os
from pathlib import Path

import click

from opsmith.cli.aqlm.progress import showing_progress
from opsmith.cli.examples import Command
from opsmith.cli.status import refusing_bad_input


@click.command(
    cls=Command,
    examples="""
    # Quantize a model from the Hugging Face hub to 4 bits a weight.
    opsmith aqlm quantize HuggingFaceTB/SmolLM2-135M-Instruct smol

    # Work harder on a local model, with calibration text of your own.
    opsmith aqlm quantize my_model out --effort full --calibration notes.txt

    # Share the work between two processes.
    torchrun --nproc-per-node 2 -m opsmith aqlm quantize my_model out
    """,
)
@click.argument("model")
@click.argument("out")
@click.option(
    "--scheme",
    default="8x4",
    show_default=True,
    help="Codebooks x bits, for each 8 weights: 8x4 and 4x8 are 4 bits a weight, "
    "and 4x4 and 2x8 are 2. Those of 4-bit codes run fastest.",
)
@click.option(
    "--effort",
    type=click.Choice(["quick", "full"]),
    default="quick",
    show_default=True,
    help="full reads more text, searches wider and fine-tunes the whole model.",
)
@click.option(
    "--calibration",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Text like what the model will read. Without it, the model writes its own.",
)
@click.option(
    "--device",
    default="cpu",
    show_default=True,
    help="Where --effort full passes gradients through the model, such as cuda.",
)
@click.option("--seed", default=0, show_default=True, help="Fixes every random choice.")
@click.option("--overwrite", is_flag=True, help="Replace a checkpoint that is in OUT.")
def quantize(
    model: str,
    out: str,
    scheme: str,
    effort: str,
    calibration: Path | None,
    device: str,
    seed: int,
    overwrite: bool,
) -> None:
    """Quantize MODEL, a folder or a hub name, into the folder OUT.

    If it is interrupted, the same command goes on where it stopped. Under torchrun,
    the processes share the work.
    """
    # PyTorch then asks for huge pages. Without, page faults take a sixth of the time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from opsmith.aqlm import quantization
    from opsmith.aqlm.quantization.team import joining_torchrun

    leads = os.environ.get("RANK", "0") == "0"
    with refusing_bad_input(), joining_torchrun(), showing_progress(leads) as report:
        quantization.quantize(
            model,
            out,
            scheme,
            effort=effort,
            calibration=calibration,
            seed=seed,
            device=device,
            overwrite=overwrite,
            report=report,
        )
    if leads:
        click.echo(f"Wrote {click.format_filename(out)}.")
