"""Keep a benchmark's results in the data file from which the manual's tables are made.

A further run of the same code on the same machine adds its rounds to the file. Any other
run replaces them.
"""

import json
import math
import os
import re
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from opsmith.build import find_toolchain
from opsmith.system.children import cores
from opsmith.system.digests import file_digest, value_digest
from opsmith.tutorial import Table

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "source/reference/figures"
_INSTRUCTION_SETS = ("avx2", "avx512_vbmi", "avx512_vnni", "dot", "i8mm")
# These change PyTorch's speed.
_SETTINGS = ("OMP_NUM_THREADS", "THP_MEM_ALLOC_ENABLE")


class Timed(NamedTuple):
    """What each round measured."""

    rounds: Sequence[float]
    unit: str = ""


#: The heading, and then the rows. The first cell of each is its name.
Rows = Sequence[Sequence[str | Timed]]


def ratio(above: Iterable[float], below: Iterable[float]) -> Timed:
    return Timed([a / b for a, b in zip(above, below, strict=True)], "×")


def rounded(rounds: Sequence[float]) -> tuple[str, str]:
    """Return the median, and the distance from it within which four rounds in five lie.

    The distance gets one digit, and the median ends at that digit's place, or at its third.
    """
    median = statistics.median(rounds)
    distances = sorted(abs(each - median) for each in rounds)
    spread = distances[math.ceil(0.8 * len(rounds)) - 1]
    size = math.floor(math.log10(abs(median) or 1))
    spread = float(f"{max(spread, 10.0 ** (size - 2)):.0e}")
    places = -min(math.floor(math.log10(spread)), size)
    value, spread = round(median, places), max(spread, 10.0**-places)
    return f"{value:.{max(places, 0)}f}", f"{spread:.{max(places, 0)}f}"


def save(name: str, *tables: Rows, arguments: str = "") -> None:
    """Write the file, and print what it now says."""
    settings = [
        f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ
    ]
    script = f"python benchmarks/{Path(sys.argv[0]).name}"
    source = {
        "command": " ".join([*settings, script, arguments]).strip(),
        "machine": _machine(),
        "code": _code(),
    }
    earlier = load(name) if (FOLDER / f"{name}.json").exists() else {}
    is_repeat = source.items() <= earlier.items() and _layout(
        earlier["tables"]
    ) == _layout(tables)
    stored = [
        [
            [
                _stored(cell, earlier["tables"][t][r][c] if is_repeat else None)
                for c, cell in enumerate(row)
            ]
            for r, row in enumerate(table)
        ]
        for t, table in enumerate(tables)
    ]
    runs = earlier["runs"] + 1 if is_repeat else 1
    text = json.dumps(
        source | {"runs": runs, "tables": stored}, indent=1, ensure_ascii=False
    )
    FOLDER.mkdir(exist_ok=True)
    # A line for each figure, and not for each round.
    text = re.sub(r'\{\s+"value"[^}]*\}', lambda m: " ".join(m[0].split()), text)
    (FOLDER / f"{name}.json").write_text(f"{text}\n", encoding="utf-8")
    show(*stored)
    print(f"Runs on {source['machine']}: {runs}")


def show(*tables: Any) -> None:
    for heading, *rows in tables:
        print(Table(heading, [[*map(_shown, row)] for row in rows]), end="\n\n")


def load(name: str) -> dict[str, Any]:
    return dict(json.loads((FOLDER / f"{name}.json").read_bytes()))


def _stored(cell: str | Timed, earlier: Any) -> Any:
    if isinstance(cell, str):
        return cell
    rounds = [*(earlier["rounds"] if earlier else ()), *cell.rounds]
    rounds = [float(f"{each:.4g}") for each in rounds]
    value, spread = rounded(rounds)
    return {"value": value, "unit": cell.unit, "spread": spread, "rounds": rounds}


def _shown(cell: Any) -> str:
    if isinstance(cell, Timed):
        cell = _stored(cell, None)
    return cell if isinstance(cell, str) else "{value}{unit} ±{spread}".format(**cell)


def _layout(tables: Any) -> list[Any]:
    return [[list(table[0]), [row[0] for row in table]] for table in tables]


def _machine() -> str:
    has, versions = torch.cpu.get_capabilities(), find_toolchain().versions
    sets = ", ".join(name for name in _INSTRUCTION_SETS if has.get(name))
    return (
        f"{cores()} cores of {has.get('cpu_name')} ({sets}), with torch "
        f"{versions['torch']} and {versions['C++ compiler']}"
    )


def _code() -> str:
    files = (
        file
        for folder in ("python", "cpp")
        for file in sorted((ROOT / folder).rglob("*"))
        if file.suffix in (".py", ".cpp", ".h", ".jinja")
    )
    return value_digest([file_digest(file) for file in files])
