"""Draw a program's random numbers from a seed. ExecuTorch's own kernels take none.

Each number is a hash of the seed, of the call that draws it, of its position, and of a
buffer that counts the program's runs.
"""

import hashlib
import math
from typing import Any

import torch
from executorch.backends.transforms.utils import create_mutable_buffer
from torch.export import ExportedProgram

from .graphs import dtype_of, new_call, nodes

aten = torch.ops.aten

_MASK = (1 << 32) - 1
# Below 2^31, so that no product overflows.
_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)
_SWITCHES = {"dropout_p", "train", "training"}


def random_operators(program: ExportedProgram) -> set[Any]:
    """Leave out those that are random only in training."""
    targets: set[Any] = {node.target for node in nodes(program)}
    return {
        target
        for target in targets
        if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        and not _SWITCHES & {argument.name for argument in target._schema.arguments}
    }


def draw_from(program: ExportedProgram, seed: int) -> Any:
    ways: dict[Any, Any] = {aten.rand.default: _uniform, aten.randn.default: _normal}
    draws, graph = (
        [node for node in nodes(program) if node.target in ways],
        program.graph,
    )
    if not draws:
        return
    if any(node.graph is not graph for node in draws):
        raise ValueError(
            "A seed cannot reach random numbers that are drawn in a branch or a loop. "
            "Draw them before it."
        )
    runs = create_mutable_buffer(program, "random_runs", torch.zeros(1).long())
    for position, node in enumerate(draws):
        digest = hashlib.sha256(f"{seed} {position}".encode()).digest()
        key = int.from_bytes(digest[:4])
        with graph.inserting_before(node):
            way, size = ways[node.target], node.args[0]
            drawn = new_call(node, way, runs, key, size, dtype_of(node))
        node.replace_all_uses_with(drawn)
    output = graph.output_node()
    with graph.inserting_before(output):
        output.replace_input_with(runs, new_call(draws[0], aten.add.Tensor, runs, 1))


def _uniform(runs: torch.Tensor, key: int, size: Any, dtype: Any) -> torch.Tensor:
    stream = _mixed(_mixed(runs & _MASK) ^ key)
    bits = _mixed(_mixed(torch.arange(math.prod(size))) ^ stream)
    # As many bits as the dtype holds, so that rounding never gives 1.
    kept = min(32, 1 - round(math.log2(torch.finfo(dtype).eps)))
    return (_shifted(bits, 32 - kept).to(dtype) * 0.5**kept).view(size)


def _normal(runs: torch.Tensor, key: int, size: Any, dtype: Any) -> Any:
    """Box and Muller's transform."""
    wide = torch.promote_types(dtype, torch.float32)
    radius, turn = _uniform(runs, key, (2, math.prod(size)), wide)
    normal = (-2 * (1 - radius).log()).sqrt() * (2 * math.pi * turn).cos()
    return normal.to(dtype).view(size)


def _mixed(bits: torch.Tensor) -> torch.Tensor:
    """A permutation of 32 bits, with the constants of Wellons's hash prospector."""
    for shift, multiplier in zip((16, 15), _MULTIPLIERS, strict=True):
        bits = ((bits ^ _shifted(bits, shift)) * multiplier) & _MASK
    return bits ^ _shifted(bits, 15)


def _shifted(bits: torch.Tensor, count: int) -> torch.Tensor:
    """Lowering refuses >>, and this runs after the rewrites."""
    return bits.div(torch.full((), 1 << count), rounding_mode="trunc")
