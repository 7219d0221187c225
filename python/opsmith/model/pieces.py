"""Cut some steps out of a model, as a model of their own with the values that they had."""

import math
import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from opsmith._upstream.sizes import size_range
from opsmith.model import quantization
from opsmith.model.places import name_of, tensors_of
from opsmith.model.reference import (
    Recording,
    Reference,
    Run,
    is_random,
    is_uninitialized,
)
from opsmith.model.trials import Trial, laid_out

#: How many steps are lowered together at first. A lowering has a fixed cost of about 15.
CHUNK = 64

_FUSED = ("aten::relu", "aten::hardtanh", "aten::relu6", "aten::clamp")
_WRITE = torch.ops.aten.copy_.default
_CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class Piece:
    exported: torch.export.ExportedProgram
    #: Its inputs in each of the model's trials.
    calls: list[list[Any]]


class Steps:
    """A model as a list of calls.

    What only makes sense beside a call goes along with it: weights, sizes, quantization, and
    complex numbers.
    """

    def __init__(self, reference: Reference, trials: Sequence[Trial]) -> None:
        self._module = reference.functional
        self._nodes = list(self._module.graph.nodes)
        writes = [node for node in self._nodes if node.target is _WRITE]
        self._written = {node.args[0] for node in writes}
        fused = {later for node in self._nodes for later in _followers(node)}
        self.all = [
            node
            for node in self._nodes
            if node.op == "call_function"
            and node.target not in (operator.getitem, _WRITE)
            and tensors_of(node)
            and not self._goes_along(node)
            and node not in fused
        ]
        self.chunks = [
            self.all[at : at + CHUNK] for at in range(0, len(self.all), CHUNK)
        ]
        self._has_channels_last = any(
            node.kwargs.get("memory_format") == torch.channels_last
            or (node.op != "call_function" and any(map(_is_last, tensors_of(node))))
            for node in self._nodes
        )
        # Keeping every value could take more memory than there is.
        kept = {n for chunk in self.chunks for n in _inputs(self._members(chunk))}
        kept |= {n for n in self._nodes if n.op == "placeholder" or is_random(n)}
        run = Recording(self._module, kept | self._written)
        self._known = []
        for trial in trials:
            run.values = {}
            run(trial.inputs)
            self._known.append(run.values)

    def piece(self, steps: Collection[Node]) -> Piece:
        members = self._members(steps)
        inputs = _inputs(members)
        graph, copies = Graph(), dict[Node, Node]()
        for node in inputs:
            copies[node] = graph.placeholder(f"x{len(copies)}")
        for node in members:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
        own = {n for step in steps for n in (step, *_followers(step))}
        results = [
            node
            for node in members
            if node in own
            and torch.is_tensor(node.meta.get("val"))
            and not (node.users and own.issuperset(node.users))
        ]
        graph.output(tuple(copies[node] for node in results))
        calls = [self._values(inputs, known) for known in self._known]
        shapes = tuple(
            {
                dim: _dimension(size, max(call[at].shape[dim] for call in calls))
                for dim, size in enumerate(node.meta["val"].shape)
                if isinstance(size, torch.SymInt)
                and size_range(size)[0] < size_range(size)[1]
            }
            if torch.is_tensor(node.meta.get("val"))
            else torch.export.Dim.AUTO
            if isinstance(node.meta.get("val"), torch.SymInt)
            else None
            for at, node in enumerate(inputs)
        )
        exported = torch.export.export(
            GraphModule(self._module, graph),
            tuple(calls[0]),
            dynamic_shapes=shapes if any(shapes) else None,
        )
        return Piece(exported, calls)

    def around(self, step: Node) -> list[Node]:
        """Return the step, and all that goes along with it."""
        return self._members([step])

    def _goes_along(self, node: Node) -> bool:
        if node.op != "call_function":
            return node.op == "get_attr" and node not in self._written
        if node.target is operator.getitem:
            return self._goes_along(node.all_input_nodes[0]) or _is_inner_complex(node)
        return (
            not tensors_of(node)
            or quantization.is_part(node)
            or is_uninitialized(node)
            or _is_inner_complex(node)
        )

    def _members(self, steps: Iterable[Node]) -> list[Node]:
        members: set[Node] = set()
        due = [node for step in steps for node in (step, *_followers(step))]
        while due:
            if (node := due.pop()) in members:
                continue
            members.add(node)
            due += filter(self._goes_along, node.all_input_nodes)
            if node.target is operator.getitem:
                due.append(node.all_input_nodes[0])
        for node in self._nodes:  # What the model asserts about its sizes.
            is_check = node.op == "call_function" and not tensors_of(node)
            sources = node.all_input_nodes
            if is_check and sources and members.issuperset(sources):
                members.add(node)
        return [node for node in self._nodes if node in members]

    def _values(self, wanted: Sequence[Node], known: dict[Node, Any]) -> list[Any]:
        needed, due = set[Node](), list(wanted)
        while due:
            if (node := due.pop()) not in known and node not in needed:
                needed.add(node)
                due += node.all_input_nodes
        run = Run(self._module)
        run.env = dict(known)
        with torch.no_grad():
            for node in filter(needed.__contains__, self._nodes):
                run.env[node] = run.run_node(node)
        return [self._as_in_program(node, run.env[node]) for node in wanted]

    def _as_in_program(self, node: Node, value: Any) -> Any:
        """ExecuTorch copies where PyTorch has a view with other strides."""
        if not torch.is_tensor(value):
            return value
        keeps = node.op == "placeholder" or (
            self._has_channels_last and _is_last(value)
        )
        return laid_out(value, value.dim_order() if keeps else range(value.dim()))


def kind_of(step: Node) -> tuple[object, ...]:
    """Calls of one kind have the same operator, dtypes and ranks."""
    tensors = tensors_of(step.all_input_nodes)
    return name_of(step), *((t.dtype, t.dim(), _is_last(t)) for t in tensors)


def _followers(node: Node) -> list[Node]:
    """List the parts of a call's result, and what a delegate fuses with a quantized call."""
    users = list(node.users)
    if users and all(user.target is operator.getitem for user in users):
        return users
    if len(users) != 1 or node.op != "call_function" or quantization.is_part(node):
        return []
    if quantization.is_quantize(users[0]) and not _is_dynamic(users[0]):
        return [users[0], *filter(quantization.is_dequantize, users[0].users)]
    later = _followers(users[0]) if name_of(users[0]) in _FUSED else []
    return [users[0], *later] if later else []


def _is_dynamic(quantize: Node) -> bool:
    return any(node.op == "call_function" for node in quantize.all_input_nodes[1:])


def _inputs(members: Sequence[Node]) -> list[Node]:
    own = set(members)
    used = (source for node in members for source in node.all_input_nodes)
    return [node for node in dict.fromkeys(used) if node not in own]


def _is_inner_complex(node: Node) -> bool:
    is_inner = node.users and all(user.op != "output" for user in node.users)
    return bool(is_inner) and any(t.is_complex() for t in tensors_of(node))


def _is_last(tensor: torch.Tensor) -> bool:
    is_fixed = all(isinstance(size, int) for size in tensor.shape)
    if tensor.dim() != len(_CHANNELS_LAST):
        return False
    if is_fixed:
        return tuple(tensor.dim_order()) == _CHANNELS_LAST
    return str(tensor.stride(1)) == "1" and str(tensor.stride(3)) != "1"


def _dimension(size: torch.SymInt, largest: int) -> Any:
    least, most = size_range(size)
    return torch.export.Dim.AUTO(
        min=max(0, int(least)), max=max(largest, 2) if math.isinf(most) else int(most)
    )
