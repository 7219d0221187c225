"""Write a script that shows a fault with PyTorch and ExecuTorch alone."""

import functools
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream.tracing import PYTREE
from opsmith.model.pieces import Piece
from opsmith.rewrites.graphs import nodes
from opsmith.system.paths import cache_dir, remove_unused

_KEPT_DAYS = 7
_MOST_LINES = 20
_SCRIPT = """\
# Lowers and runs the model in the .pt2 file beside this, which makes these calls:
{code}
import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from {pytree} import tree_leaves, tree_unflatten
{preamble}
exported = torch.export.load(Path(__file__).with_suffix(".pt2"))
edge = to_edge_transform_and_lower(exported, partitioner=[{partitioner}])
program = Runtime.get().load_program(edge.to_executorch().buffer)
method, model = program.load_method("forward"), exported.module()
for inputs in torch.load(Path(__file__).with_suffix(".pt")):
    actual = method.execute([x.clone() if torch.is_tensor(x) else x for x in inputs])
    args, kwargs = tree_unflatten(inputs, exported.call_spec.in_spec)
    expected = tree_leaves(model(*args, **kwargs))
    actual = actual[-len(expected) :]
    torch.testing.assert_close(actual, expected, rtol={rtol}, atol={rtol}, equal_nan=True)
"""


def write_script(
    piece: Piece, delegate: str, preamble: Sequence[str], tolerance: float
) -> Path:
    """:param preamble: Python that defines the model's custom operators."""
    folder = _folder()
    file = folder / f"fault_{len(list(folder.glob('*.py'))) + 1}.py"
    torch.export.save(piece.exported, file.with_suffix(".pt2"))
    torch.save(piece.calls, file.with_suffix(".pt"))
    calls = [
        _call(node) for node in nodes(piece.exported) if node.op == "call_function"
    ]
    text = _SCRIPT.format(
        code="\n".join(f"#   {line}" for line in calls[:_MOST_LINES]),
        pytree=PYTREE,
        preamble="".join(f"\n{line}" for line in preamble) + "\n" * bool(preamble),
        partitioner="XnnpackPartitioner()" * (delegate == "xnnpack"),
        rtol=tolerance,
    )
    text = text if "sys." in text else text.replace("import sys\n", "")
    file.write_text(text, encoding="utf-8")
    return file


def _call(node: Any) -> str:
    given = [*map(repr, node.args), *(f"{k}={v!r}" for k, v in node.kwargs.items())]
    return re.sub(r"\s+", " ", f"{node.name} = {node.target}({', '.join(given)})")


@functools.cache
def _folder() -> Path:
    parent = cache_dir() / "faults"
    parent.mkdir(parents=True, exist_ok=True)
    remove_unused(parent, _KEPT_DAYS)
    return Path(tempfile.mkdtemp(prefix="run-", dir=parent))
