"""Take complex tensors out of a graph, before and after its calls are rewritten.

A rewrite reads a complex tensor with ``parts`` and makes one with ``joined``. Where one
meets the other they cancel, and only real tensors are left.
"""

import operator
from typing import Any, cast

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .graphs import convert, dtype_of, new_call, nodes, tidy, user_inputs

aten = torch.ops.aten


def make_ends_real(program: ExportedProgram) -> None:
    """An app has no complex tensors. Pairs of reals are the same bytes."""
    graph = program.graph
    output = graph.output_node()
    for node in filter(_is_complex, output.all_input_nodes):
        with graph.inserting_before(output):
            plain = new_call(node, aten.resolve_conj.default, node)
            pairs = new_call(node, aten.view_as_real.default, plain)
        output.replace_input_with(node, pairs)
    for node in filter(_is_complex, user_inputs(program)):
        value = node.meta["val"]
        with value.fake_mode:
            real = value.dtype.to_real()
            node.meta["val"] = torch.empty((*value.shape, 2), dtype=real)
        convert(node, aten.view_as_complex.default).meta["val"] = value
    tidy(program)


def cancel(program: ExportedProgram) -> None:
    apart: dict[Node, Node] = {}
    for node in list(nodes(program)):
        if node.target is not aten.view_as_real.default:
            continue
        (number,) = node.all_input_nodes
        is_joined = number.target is aten.complex.default
        if not is_joined and number.target is not aten.view_as_complex.default:
            continue
        with node.graph.inserting_before(node):
            both: Any = number.args
            whole = new_call(node, _interleaved, *both) if is_joined else both[0]
            if not is_joined:
                rows = apart.get(number) or new_call(node, _apart, whole)
                both = [new_call(node, operator.getitem, rows, at) for at in (0, 1)]
                apart[number] = rows
        for user in list(node.users):
            last, given = node.meta["val"].dim() - 1, cast(Any, user.args)
            if user.target is aten.select.int and given[1] in (-1, last):
                user.replace_all_uses_with(both[given[2]])
        node.replace_all_uses_with(whole)


def _apart(pairs: torch.Tensor) -> list[torch.Tensor]:
    rows = aten.permute_copy(pairs.reshape(-1, 2), [1, 0])
    return [rows[at : at + 1].view(pairs.shape[:-1]) for at in (0, 1)]


def _interleaved(real: torch.Tensor, imag: torch.Tensor) -> Any:
    """XNNPACK transposes several times faster than anything stacks single elements."""
    rows = torch.cat([real.reshape(1, -1), imag.reshape(1, -1)])
    return aten.permute_copy(rows, [1, 0]).view(*real.shape, 2)


def _is_complex(node: Node) -> bool:
    return bool(dtype_of(node) and dtype_of(node).is_complex)
