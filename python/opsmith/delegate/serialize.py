"""Write a graph as cpp/delegate/runtime/graph.cpp reads it.

Everything is a little-endian 32-bit word, and a list is its length and then its items.
After the magic number, the format and a CRC-32 of the rest come six lists: bounds,
shaders, values, inputs, outputs and steps.
"""

import struct
import zlib
from collections.abc import Iterable

import torch

from opsmith.delegate.graph import Graph, Step, Value
from opsmith.delegate.layouts import arrange, axis_of
from opsmith.delegate.shaders import compile_shader

MAGIC = b"OPVK"
FORMAT = 1

_DTYPES = (torch.float32, torch.int32)


def serialize(graph: Graph) -> bytes:
    """Compile the steps' shaders, and pack them with everything else."""
    used = [v for step in graph.steps for v in (*step.inputs.values(), step.result)]
    ids = {value: i for i, value in enumerate(dict.fromkeys(graph.inputs + used))}
    shaders: dict[bytes, int] = {}
    steps = [
        _word(shaders.setdefault(_shader(step), len(shaders)))
        + _list(_word(ids[value]) for value in (step.result, *step.inputs.values()))
        + _words(_parameters(step))
        for step in graph.steps
    ]
    body = b"".join(
        [
            _list(map(_word, graph.bounds.values())),
            _list(map(_words, shaders)),
            _list(_value(value, list(graph.bounds)) for value in ids),
            _list(_word(ids[value]) for value in graph.inputs),
            _list(_word(ids[value]) for value in graph.outputs),
            _list(steps),
        ]
    )
    return MAGIC + struct.pack("<II", FORMAT, zlib.crc32(body)) + body


def _shader(step: Step) -> bytes:
    assert step.result.layout, "insert_transitions has not run"
    plain = (v for name, v in step.inputs.items() if name not in step.features.prepacks)
    source = next(plain, step.result).layout
    return compile_shader(step.features, step.result.dtype, step.result.layout, source)


def _parameters(step: Step) -> bytes:
    scalars = [step.arguments[name] for name in step.features.scalars]
    integers = [compute(step.arguments) for compute in step.features.integers.values()]
    narrowed = torch.tensor(scalars, dtype=torch.float64).to(step.result.dtype)
    return _bytes(narrowed) + b"".join(map(_word, integers))


def _value(value: Value, variables: list[str]) -> bytes:
    assert value.layout, "prepack_constants has not run"
    layout = value.layout
    kind = (_DTYPES.index(value.dtype), layout.is_texture, axis_of(layout.packed_dim))
    shape = [-1 - variables.index(s) if isinstance(s, str) else s for s in value.shape]
    data = b"" if value.constant is None else _bytes(arrange(value.constant, layout))
    return b"".join(map(_word, kind)) + _list(map(_word, shape)) + _words(data)


def _bytes(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.numpy(force=True).tobytes())


def _word(number: int) -> bytes:
    return struct.pack("<i", number)


def _words(data: bytes) -> bytes:
    return _word(len(data) // 4) + data


def _list(items: Iterable[bytes]) -> bytes:
    parts = list(items)
    return _word(len(parts)) + b"".join(parts)
