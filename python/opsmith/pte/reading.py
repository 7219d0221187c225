"""Describe the methods of a program, without loading them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsmith._upstream import executorch
from opsmith._upstream.log import captured_log
from opsmith.pte.errors import ProgramError

Source = str | os.PathLike[str] | bytes

#: A program may carry constant methods that give each input's smallest shape.
MIN_SHAPE_METHOD = "{method}_min_shape_v1_{position}"

_MIN_SHAPE_PATTERN = re.compile(MIN_SHAPE_METHOD.format(method=".+", position=r"\d+"))
_IDENTIFIER = slice(4, 8)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as torch.save and torch.export.save write",
    b"\x7fELF": "a compiled library or program",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}


@dataclass(frozen=True)
class Value:
    """An input or an output."""

    #: ``"Tensor"``, ``"Int"``, ``"Double"``, ``"Bool"`` and so on.
    kind: str
    #: A tensor's dtype, such as ``"float32"``. ``None`` for any other kind.
    dtype: str | None = None
    #: The shape; for a dynamic tensor, the largest.
    shape: tuple[int, ...] | None = None
    #: The smallest shape. For a dynamic tensor it is all zeros, unless the tensor is an
    #: input whose smallest shape the program records.
    min_shape: tuple[int, ...] | None = None
    #: The dimensions from outermost to innermost in memory.
    dim_order: tuple[int, ...] | None = None

    def __str__(self) -> str:
        if self.dim_order is None:
            return self.kind
        return f"{self.dtype} {self.sizes}, {layout_name(self.dim_order)}"

    @property
    def sizes(self) -> str:
        """The allowed shapes, as in ``[0..64, 3]``."""
        ranges = zip(self.min_shape or (), self.shape or (), strict=True)
        return f"[{', '.join(str(b) if a == b else f'{a}..{b}' for a, b in ranges)}]"


@dataclass(frozen=True)
class Method:
    """One entry point of a program."""

    #: Its name, such as ``"forward"``.
    name: str
    #: What it takes, in order.
    inputs: tuple[Value, ...]
    #: What it returns, in order.
    outputs: tuple[Value, ...]
    #: The kernels that it calls.
    operators: tuple[str, ...]
    #: The backend of each delegated part.
    delegates: tuple[str, ...]
    #: The memory that is set aside for its tensors.
    planned_bytes: int
    #: For each kernel call: the operator, and the dtypes and dim orders of its tensors.
    calls: frozenset[tuple[str, str]] = field(repr=False)


def layout_name(dim_order: tuple[int, ...]) -> str:
    if dim_order == tuple(range(len(dim_order))):
        return "contiguous"
    is_last = dim_order == (0, *range(2, len(dim_order)), 1)
    return "channels_last" if is_last else f"dim order {list(dim_order)}"


def describe(program: Source) -> dict[str, Method]:
    """Return the methods of a ``.pte`` file, or of its bytes, by name.

    :raises ProgramError: The file is missing, cut short, damaged or something else.
    """
    return parse_methods(*read_whole(program))


def parse_methods(name: str, data: bytes) -> dict[str, Method]:
    try:
        with captured_log():
            return methods_of(executorch.read_program(data))
    except Exception:  # Garbage makes the reader raise whatever it trips over first.
        raise ProgramError(
            f"{name} is cut short or damaged: it cannot be parsed."
        ) from None


def read_whole(program: Source) -> tuple[str, bytes]:
    """Return a name for messages and the bytes, if they can be a whole program."""
    if isinstance(program, bytes):
        name, data = "The program", program
        _check_identifier(name, data)
    else:
        name = os.fspath(program)
        require_program(program)
        data = _read(program)
    with captured_log():
        declared = executorch.declared_size(data) if len(data) >= 64 else 64
    if declared and len(data) < declared:
        raise ProgramError(
            f"{name} is cut short: it has {len(data)} of {declared} bytes."
        )
    return name, data


def require_program(file: str | os.PathLike[str]) -> None:
    """Read only the start, so that a huge foreign file is refused at once."""
    _check_identifier(os.fspath(file), _read(file, 64))


def methods_of(program: Any) -> dict[str, Method]:
    """Describe an ``executorch.exir.schema.Program``."""
    plans = {plan.name: plan for plan in program.execution_plan}
    if not plans:
        raise ValueError("there is no method")
    return {
        name: _method(plan, plans)
        for name, plan in plans.items()
        if not _MIN_SHAPE_PATTERN.fullmatch(name)
    }


def _read(file: str | os.PathLike[str], size: int = -1) -> bytes:
    try:
        with Path(file).open("rb") as stream:
            return stream.read(size)
    except OSError as error:
        raise ProgramError(f"Cannot read {file}: {error.strerror}.") from None


def _check_identifier(name: str, start: bytes) -> None:
    if re.fullmatch(rb"ET\d\d", start[_IDENTIFIER]):
        return
    kinds = [kind for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic)]
    if start[_IDENTIFIER].startswith(b"FT"):
        kinds = ["a .ptd file, which holds only weights"]
    detail = f": it is {kinds[0]}" if kinds else "" if start else ": it is empty"
    raise ProgramError(f"{name} is not an ExecuTorch program{detail}.")


def _method(plan: Any, plans: dict[str, Any]) -> Method:
    values = [value.val for value in plan.values]
    operators = [f"{op.name}.{op.overload}".rstrip(".") for op in plan.operators]
    names = [
        plan.name,
        *(op.name for op in plan.operators),
        *(d.id for d in plan.delegates),
    ]
    # Zeros are a valid flatbuffer, in which every field is absent.
    if not all(isinstance(name, str) and name.isprintable() and name for name in names):
        raise ValueError("a name is missing")
    inputs = []
    for position, index in enumerate(plan.inputs):
        record = plans.get(MIN_SHAPE_METHOD.format(method=plan.name, position=position))
        smallest = record and [record.values[i].val.int_val for i in record.outputs]
        inputs.append(_value(values[index], smallest))
    calls = set()
    for chain in plan.chains:
        for step in (instruction.instr_args for instruction in chain.instructions):
            if _kind(step) == "KernelCall":
                tensors = [values[i] for i in step.args if _kind(values[i]) == "Tensor"]
                calls.add((operators[step.op_index], executorch.kernel_key(tensors)))
    return Method(
        name=plan.name,
        inputs=tuple(inputs),
        outputs=tuple(_value(values[index], None) for index in plan.outputs),
        operators=tuple(operators),
        delegates=tuple(delegate.id for delegate in plan.delegates),
        planned_bytes=sum(plan.non_const_buffer_sizes[1:]),  # The first is reserved.
        calls=frozenset(calls),
    )


def _value(value: Any, smallest: list[int] | None) -> Value:
    if _kind(value) != "Tensor":
        return Value(_kind(value))
    shape = tuple(value.sizes)
    is_static = value.shape_dynamism.name == "STATIC"
    return Value(
        "Tensor",
        str(executorch.dtype_of(value)).removeprefix("torch."),
        shape,
        shape if is_static else tuple(smallest or [0] * len(shape)),
        tuple(value.dim_order),
    )


def _kind(value: object) -> str:
    return type(value).__name__
