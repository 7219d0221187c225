"""Run a model in PyTorch: as it is, with other rounding, and with float activations."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from opsmith._upstream import archive
from opsmith.model import quantization
from opsmith.model.places import name_of, operator_of, tensors_of
from opsmith.rewrites.graphs import nodes

# How far another right kernel's float32 result may be, in units of the last place.
_FLOAT32_ULPS = 8
_UNINITIALIZED = ("aten::empty", "aten::new_empty")


class Run(Interpreter):
    """Calls of a model, one after another. Their state is their own, and not the model's."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        #: The buffers that have been read so far.
        self.state: dict[str, Any] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Return what a program does: the inputs that it wrote to, and then the results."""
        given = [copied(value) for value in inputs]
        versions = list(map(archive.version_of, given))
        with torch.no_grad():
            results = self.run(*given, enable_io_processing=False)
        pairs = zip(given, versions, strict=True)
        written = [value for value, old in pairs if archive.version_of(value) != old]
        return [*written, *map(copied, results)]

    @property
    def written(self) -> list[str]:
        """The buffers that a call has written to."""
        return [name for name, value in self.state.items() if archive.version_of(value)]

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = self.fetch_attr(target)
        if isinstance(value, torch.nn.Parameter) and value.requires_grad:
            return value
        if target not in self.state:
            self.state[target] = copied(value)
        return self.state[target]


class Jittered(Run):
    """Rounds each step at random, as another right implementation might.

    This is Monte Carlo arithmetic (Parker, 1997): the spread of the results shows how much
    rounding alone can change them.
    """

    def __init__(self, module: GraphModule, seed: int) -> None:
        super().__init__(module)
        self._generator = torch.Generator().manual_seed(seed)

    def run_node(self, node: Node) -> Any:
        operator = operator_of(node)
        if not operator or name_of(node).endswith("_"):
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        call: Any = node.target
        if quantization.is_quantize(node) and "get_attr" not in _ops(node.args[:1]):
            return call(args[0] + self._half_step(node, args), *args[1:], **kwargs)
        if quantization.is_part(node):
            return call(*args, **kwargs)
        # Terms that cancel inside an operator make its rounding larger than its result's.
        is_smooth = all(result.is_floating_point() for result in tensors_of(node))
        if is_smooth and torch.Tag.pointwise not in operator.tags:
            args = archive.map_only(torch.Tensor, self._jittered, args)
        terms = max((tensor.numel() for tensor in tensors_of(args)), default=0)
        return archive.map_only(
            torch.Tensor,
            lambda result: self._jittered(result, terms / max(result.numel(), 1)),
            call(*args, **kwargs),
        )

    def _jittered(self, tensor: torch.Tensor, terms: float = 1) -> torch.Tensor:
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            return tensor
        in_sums = torch.finfo(torch.float32).eps * max(_FLOAT32_ULPS, math.sqrt(terms))
        size = max(torch.finfo(tensor.dtype).eps, in_sums)
        moved = (tensor * (1 + size * self._uniform(tensor))).to(tensor.dtype)
        # Whole numbers are exact in any implementation, and masks and indices rely on it.
        result = torch.empty_like(tensor)
        return torch.where(tensor == tensor.round(), tensor, moved, out=result)

    def _half_step(self, node: Node, args: Any) -> torch.Tensor:
        tensor = args[0]
        scale = torch.as_tensor(args[2 if "affine" in name_of(node) else 1])
        return (self._uniform(tensor) * scale.min() / 2).to(tensor.dtype)

    def _uniform(self, tensor: torch.Tensor) -> torch.Tensor:
        return 2 * torch.rand(tensor.shape, generator=self._generator) - 1


class Unquantized(Run):
    """Skips each quantization that the model makes as it runs. Stored weights stay."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self._before: dict[Any, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        if quantization.is_quantize(node):
            self._before[node] = self.fetch_args_kwargs_from_env(node)[0][0]
        result = super().run_node(node)
        if quantization.is_dequantize(node) and node.args[0] in self._before:
            return self._before[node.args[0]].to(result.dtype)
        return result


class Recording(Run):
    """Keeps the values of some nodes."""

    def __init__(self, module: GraphModule, wanted: Collection[Node]) -> None:
        super().__init__(module)
        self._wanted = wanted
        self.values: dict[Node, Any] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if node in self._wanted:
            self.values[node] = archive.map_only(torch.Tensor, copied, result)
        return result


class Reference:
    """The forms of a model that those runs take. Each is made when it is first needed."""

    def __init__(self, exported: torch.export.ExportedProgram) -> None:
        self.exported = exported

    @cached_property
    def module(self) -> GraphModule:
        """It refuses the sizes that export ruled out."""
        return self.exported.module()

    @cached_property
    def functional(self) -> GraphModule:
        """It writes to tensors only at its end, and has no ``no_grad`` blocks."""
        exported: torch.export.ExportedProgram = self.exported.run_decompositions({})
        return exported.module(check_guards=False)

    @cached_property
    def is_random(self) -> bool:
        return any(map(is_random, nodes(self.exported)))

    @cached_property
    def is_quantized(self) -> bool:
        return quantization.is_quantized(self.exported)

    @cached_property
    def has_halves(self) -> bool:
        dtypes = {tensor.dtype for tensor in tensors_of(list(nodes(self.exported)))}
        return bool(dtypes & {torch.float16, torch.bfloat16})


def is_random(node: Node) -> bool:
    operator = operator_of(node)
    if not operator or torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    given = arguments_of(node)
    return all(given.get(key, True) for key in ("train", "training", "dropout_p")) and (
        "dropout" not in name_of(node) or bool(given.get("p"))
    )


def is_uninitialized(node: object) -> bool:
    return isinstance(node, Node) and name_of(node).startswith(_UNINITIALIZED)


def arguments_of(node: Node) -> dict[str, Any]:
    """Return a call's arguments by name, with the defaults."""
    declared = archive.declared_arguments(operator_of(node))
    return declared | dict(zip(declared, node.args, strict=False)) | dict(node.kwargs)


def copied(value: Any) -> Any:
    return value.detach().clone() if torch.is_tensor(value) else value


def _ops(arguments: Sequence[Any]) -> list[str]:
    return [each.op for each in arguments if isinstance(each, Node)]
