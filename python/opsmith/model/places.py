"""Say which call a node is: its operator, its module and line, and its tensors."""

import re
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from opsmith._upstream import archive
from opsmith._upstream.operators import is_operator, operator_name, unwrapped
from opsmith.pte.reading import layout_name
from opsmith.rewrites.graphs import nodes

_FRAME = re.compile(r'File "([^<].*?)", line (\d+)')
_MOST_TENSORS = 6


class Places:
    def __init__(self, exported: torch.export.ExportedProgram) -> None:
        self._traces = {
            (_module(node), node.name): node.meta.get("stack_trace") or ""
            for node in nodes(exported)
        }

    def of(self, node: Node) -> str:
        """Place a node of the model, or of any graph that was made from it."""
        trace = node.meta.get("stack_trace") or ""
        # For a node in a no_grad or autocast block, tracing quotes the exported graph's code.
        if quoted := re.search(r"<eval_with_key>.*\n\s*(\w+)", trace):
            trace = self._traces.get((_module(node), quoted[1]), "")
        frames = _FRAME.findall(trace)
        own = [
            frame
            for frame in frames
            if not re.search(r"/torch/(nn|_|utils|fx|export)", frame[0])
        ]
        line = [f"{Path(file).name}:{number}" for file, number in (own or frames)[-1:]]
        return ", ".join([_module(node) or "forward", *line])


def operator_of(node: Node) -> Any:
    """Return the operator that a node calls, even within a wrapper, or else None."""
    if "auto_functionalized" in str(node.target) or "with_effects" in str(node.target):
        return unwrapped(next(filter(is_operator, node.args)))
    is_call = node.op == "call_function" and is_operator(node.target)
    return unwrapped(node.target) if is_call else None


def name_of(node: Node) -> str:
    operator = operator_of(node)
    return operator_name(operator) if operator else getattr(node.target, "__name__", "")


def tensors_of(value: Any) -> list[torch.Tensor]:
    """List the tensors in a value. Those of nodes have shapes and dtypes, and no values."""
    values = archive.map_only(Node, lambda node: node.meta.get("val"), value)
    return list(filter(torch.is_tensor, archive.leaves(values)))


def spelled(values: Any) -> str:
    """Describe tensors, as in ``float32 [2, 3], int64 [4]``."""
    tensors = tensors_of(values)
    shown = [
        f"{dtype_name(t.dtype)} {list(t.shape)}{_layout(t)}"
        for t in tensors[:_MOST_TENSORS]
    ]
    return ", ".join(shown + ["…"] * (len(tensors) > _MOST_TENSORS))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _layout(tensor: torch.Tensor) -> str:
    is_fixed = all(isinstance(size, int) for size in tensor.shape)
    name = layout_name(tuple(tensor.dim_order())) if is_fixed else ""
    return f" {name}" if name == "channels_last" else ""


def _module(node: Node) -> str:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][0]) if stack else ""
