"""A whole quantization, from a model's name to a checkpoint."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opsmith.aqlm.hub import Scheme, load_tokenizer, locate
from opsmith.aqlm.hub.config import Config
from opsmith.aqlm.hub.families import find_blocks, longest_text
from opsmith.aqlm.hub.locating import Source
from opsmith.aqlm.hub.scheme import SchemeError
from opsmith.aqlm.hub.skeleton import build_skeleton, linear_layers
from opsmith.aqlm.hub.tokenizer import load_tokenizer_if_any
from opsmith.aqlm.quantization.effort import EFFORTS
from opsmith.aqlm.quantization.job import Job
from opsmith.aqlm.quantization.native import MAX_BOOKS, MAX_GROUP
from opsmith.aqlm.quantization.original import Original
from opsmith.aqlm.quantization.progress import Progress, Stage
from opsmith.aqlm.quantization.room import needed_bytes, require_room, training_device
from opsmith.aqlm.quantization.team import Team
from opsmith.aqlm.quantization.workspace import Workspace
from opsmith.aqlm.text import read_text, token_windows
from opsmith.errors import OpsmithError
from opsmith.system.digests import file_digest, value_digest

_WINDOW_TOKENS = 512
# The model writes the rest. On one kind of text alone, it would forget the other kinds.
_GIVEN_SHARE = 0.75


@torch.no_grad()
def quantize(
    model: Source,
    out: Source,
    scheme: str | Scheme = "8x4",
    *,
    effort: str = "quick",
    calibration: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    overwrite: bool = False,
    report: Callable[[Progress], None] = lambda progress: None,
) -> Path:
    """Quantize a model's blocks, and write a checkpoint in the Hugging Face format.

    A call that was interrupted goes on where it stopped. If ``torch.distributed`` is
    initialized, its processes share the work, and all must make the same call.

    :param model: A folder, or ``owner/model`` on the Hugging Face hub.
    :param out: The folder to write. It appears only once it is complete.
    :param scheme: Codebooks × bits, for each eight weights. ``"8x4"`` is four bits a
        weight, and ``"4x4"`` two. Those of 4-bit codes run fastest.
    :param effort: ``"quick"``, or ``"full"``, which also fine-tunes the whole model.
    :param calibration: A text file, for up to three quarters of the calibration text.
        The model writes the rest itself.
    :param device: Where ``"full"`` passes gradients through the model. The rest of the
        work is done on the CPU.
    :param overwrite: Whether ``out`` may be an AQLM checkpoint, which is replaced.
    :param report: Called as the work advances.
    :returns: The checkpoint's folder.
    """
    scheme = Scheme.parse(str(scheme))
    if effort not in EFFORTS:
        raise OpsmithError(f"effort must be {' or '.join(EFFORTS)}, got {effort!r}.")
    if not os.fspath(out):
        raise OpsmithError("The name of the folder to write is empty.")
    team, workspace = Team(), Workspace(Path(out), overwrite)
    team.lead(workspace.check_destination)
    text = None if calibration is None else read_text(calibration)
    config = Config.read(locate(model, weights=False))
    skeleton, work = build_skeleton(config), EFFORTS[effort]
    _check_fit(skeleton, scheme)
    length = min(_WINDOW_TOKENS, longest_text(config.architecture()))
    device = training_device(device)
    if work.tuning_windows:
        weight_bytes = getattr(config.architecture().dtype, "itemsize", 4)
        require_room(needed_bytes(skeleton, scheme, length, weight_bytes), device)
    elif device.type != "cpu":
        raise OpsmithError(
            f"Only --effort full uses {device}. {effort} runs on the CPU."
        )

    def given(most: float) -> Tensor:
        if text is None or not most:
            return torch.empty(0, length, dtype=torch.long)
        return token_windows(
            load_tokenizer(model), text, length, round(most), spread=True
        )

    count = max(work.windows, team.size)
    calibrating = given(_GIVEN_SHARE * count)
    tuning = given(_GIVEN_SHARE * work.tuning_windows)
    tokenizer = load_tokenizer_if_any(model)
    source, original = locate(model), Original(model)
    settings = {"scheme": str(scheme), "effort": effort, "seed": seed}
    prints = team.lead(lambda: _fingerprints(source, calibrating, tuning))
    job = Job(original, workspace, team, seed, device, report)
    try:
        team.lead(lambda: workspace.claim(settings | prints))
        # The tokenizer's and generation's files decide the text too.
        writer = [
            prints["model"],
            _digests(source, "*.json", "*.jinja", "*.model", "*.txt"),
        ]
        shape = (count - len(calibrating), length)
        sampled = job.sample("calibration", tokenizer, shape, writer)
        job.quantize(torch.cat([calibrating, sampled]), scheme, work)
        tuned = {}
        if work.tuning_windows:
            shape = (work.tuning_windows - len(tuning) - len(sampled), length)
            more = job.sample("tuning-text", tokenizer, shape, writer)
            tuned = job.tune(torch.cat([tuning, sampled, more]))
        Stage(report, "writing", 1)
        write = functools.partial(job.write, source=source, scheme=scheme, tuned=tuned)
        team.lead(lambda: workspace.publish(write))
    finally:
        workspace.release()
    return workspace.out


def _check_fit(skeleton: Any, scheme: Scheme) -> None:
    """Refuse before anything large is downloaded."""
    blocks = skeleton.get_submodule(find_blocks(skeleton))
    if scheme.out_group != 1 or scheme.books > MAX_BOOKS or scheme.in_group > MAX_GROUP:
        raise SchemeError(
            f"The quantizer makes up to {MAX_BOOKS} codebooks, for groups of up to "
            f"{MAX_GROUP} weights in one row. {scheme} is beyond that."
        )
    for layer in linear_layers(blocks).values():
        scheme.shapes(layer.out_features, layer.in_features)


def _digests(source: Path, *patterns: str) -> list[str | None]:
    return [
        file_digest(file) for each in patterns for file in sorted(source.glob(each))
    ]


def _fingerprints(source: Path, given: Tensor, tuning: Tensor) -> dict[str, Any]:
    files = sorted([*source.glob("*.safetensors"), source / "config.json"])
    return {
        "model": value_digest([file_digest(file) for file in files]),
        "calibration": value_digest(given.tolist()),
        "text to tune on": value_digest(tuning.tolist()),
    }
