"""Keep the text that a model wrote, so that trying another scheme does not sample again."""

import contextlib
import importlib.metadata
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from opsmith.aqlm.quantization.team import Team
from opsmith.system.digests import file_digest, value_digest
from opsmith.system.paths import cache_dir

# What is quicker than this is not worth a file.
_LEAST_SECONDS = 10.0
_SAMPLER = ("openings.py", "original.py", "sampling.py")


def remembered(inputs: object, sample: Callable[[], Tensor], team: Team) -> Tensor:
    """Return the token ids that ``sample`` gives, which ``inputs`` and our code decide."""
    here = Path(__file__).parent
    files = [*(here / name for name in _SAMPLER), *sorted(here.parent.glob("hub/*.py"))]
    code = [file_digest(file) for file in files]
    versions = [importlib.metadata.version(name) for name in ("torch", "transformers")]
    file = (
        cache_dir() / "calibration" / f"{value_digest([inputs, code, versions])}.json"
    )
    if ids := team.lead(lambda: _read(file)):
        return torch.tensor(ids)
    started = time.monotonic()
    windows = sample()
    if team.rank == 0 and time.monotonic() - started >= _LEAST_SECONDS:
        with contextlib.suppress(OSError):  # The cache may be read-only or full.
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(windows.tolist()))
    return windows


def _read(file: Path) -> list[list[int]]:
    try:
        return list(json.loads(file.read_bytes()))
    except (OSError, ValueError):  # Absent, or cut short.
        return []
