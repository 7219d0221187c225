"""Time a call through a generated binding, beside one through a hand-written binding."""

import functools
import importlib
import sys
import tempfile
from pathlib import Path

import results
import torch

from opsmith.bench.timing import interleaved
from opsmith.build import build_project
from opsmith.scaffold import new_project
from opsmith.scaffold.writing import TEMPLATE_SCHEMA

ROUNDS = 5
DTYPES = {"x": "float16,bfloat16,float64,float32", "y": "x"}


def compare(situation: str) -> list[str | results.Timed]:
    x = torch.ones(1)
    operators = [
        getattr(torch.ops, n).scaled_add.default for n in ("peer", "my_ops", "typed")
    ]
    calls = [functools.partial(op, x, x, 0.5) for op in operators]
    rounds = [[1e6 * each.median for each in interleaved(calls)] for _ in range(ROUNDS)]
    peer, *ours = zip(*rounds, strict=True)
    return [situation, results.Timed(peer), *(results.ratio(x, peer) for x in ours)]


def main(folder: Path) -> None:
    build_project(Path(__file__).with_name("binding_peer"), targets=["peer"]).load(
        "peer"
    )
    for name, dtypes in (("my_ops", None), ("typed", DTYPES)):
        new_project(
            folder / name, TEMPLATE_SCHEMA.replace("my_ops", name), dtypes=dtypes
        )
        build_project(folder / name, targets=[f"{name}_torch"]).load(f"{name}_torch")
        sys.path.insert(0, str(folder / name))
    table = [["Call", "By hand, µs", "One dtype", "Four dtypes"]]
    table.append(compare("The binding alone"))
    for name in ("my_ops", "typed"):
        importlib.import_module(name)
    table.append(compare("With the package's gradient"))
    with torch.inference_mode():
        table.append(compare("The same in inference mode"))
    results.save("binding", table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
