"""Operators, their schemas and their kernels."""

import contextlib
import functools
import re
import traceback
from collections.abc import Iterator
from typing import Any, TypeAlias, cast
from unittest import mock

import torch

Operator: TypeAlias = torch._ops.OpOverload
Overloads: TypeAlias = torch._ops.OpOverloadPacket

#: Where ``import torch`` defines operators that a model may call.
PYTORCH_NAMESPACES = frozenset(
    ("aten", "c10d", "higher_order", "prim", "prims", "quantized")
)
#: Where it defines others, for its own use.
INTERNAL_NAMESPACES = frozenset(
    """
    _c10d_functional _c10d_functional_autograd _dtensor _native _native_aot _quantized
    _test coor cuda debug_mode_ops debugprims export flex_gemm inductor inductor_prims
    mempool mkl mkldnn mkldnn_prepacked onednn onnx profiler quantization rngprims
    sparse static_runtime symm_mem
    """.split()  # noqa: SIM905
)
#: Tracing passes a mutating operator's arguments by name, beside these of its own.
TRACER_NAMES = frozenset(("ctx", "dispatch_key", "mode"))

# One argument of a printed schema: up to a comma outside strings and brackets.
_DECLARATION = re.compile(r'(?:"(?:\\.|[^"\\])*"|\[[^]]*\]|\([^)]*\)|[^,()])+')
DTYPES_BY_NUMBER = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128, torch.bool),
    *(torch.qint8, torch.quint8, torch.qint32, torch.bfloat16),
)


def parse_schema(text: str) -> Any:
    return torch._C.parse_schema(text)


def is_argument_name(word: str) -> bool:
    """Tell whether the parser takes ``word`` for a name, and not one of its own."""
    try:
        parse_schema(f"a::b(int {word}) -> ()")
    except RuntimeError:
        return False
    return True


def declarations(schema: Any) -> list[tuple[str, str | None]]:
    """Return each argument's type and default as text.

    The parsed types do not tell SymInt from int, but the printed schema does.
    """
    return _declared(str(schema).partition("(")[2].rpartition(") -> ")[0])


def result_types(schema: Any) -> list[str]:
    returns = str(schema).rpartition(") -> ")[2]
    return [type for type, _ in _declared(re.sub(r"^\((.*)\)$", r"\1", returns))]


def _declared(inside: str) -> list[tuple[str, str | None]]:
    found = []
    for declaration in _DECLARATION.findall(inside):
        left, equals, default = declaration.strip().partition("=")
        if left != "*":
            type = re.sub(r"\(.*\)", "", left).partition(" ")[0]
            found.append((type, default if equals else None))
    return found


def default_of(argument: Any) -> object:
    """Return an argument's default as a caller would give it. A schema holds numbers."""
    known: dict[str, list[object]] = {
        "ScalarType": list(DTYPES_BY_NUMBER),
        "Layout": [torch.strided],
        "MemoryFormat": [torch.contiguous_format, torch.preserve_format],
    }
    value = argument.default_value
    values = known.get(
        str(argument.real_type).removeprefix("Optional[").rstrip("]"), []
    )
    return values[value] if type(value) is int and 0 <= value < len(values) else value


def executorch_can_parse(schema: str) -> bool:
    """ExecuTorch reads a schema's printed form with torchgen, which is stricter."""
    from torchgen.model import FunctionSchema, SchemaKind

    try:
        return bool(
            FunctionSchema.parse(str(parse_schema(schema))).kind() != SchemaKind.inplace
        )
    except (AssertionError, RuntimeError, ValueError):
        return False


def find_operator(name: str) -> Operator:
    """Look up "namespace::name.overload", or raise AttributeError."""
    path, _, overload = name.partition(".")
    found: Any = functools.reduce(
        getattr, [*path.split("::"), overload or "default"], torch.ops
    )
    return cast(Operator, found)


def find_operator_if_any(name: str) -> Operator | None:
    """Return the overload of that name, if this process has it."""
    try:
        return find_operator(name)
    except AttributeError:
        return None


def operator_name(target: Any) -> str:
    """Name an operator alike in every dialect: ``aten::add.Tensor``, ``aten::relu``."""
    if isinstance(target, str):
        return target.removesuffix(".default")
    if not is_operator(target):
        return str(getattr(target, "__name__", target))
    return full_name(schema_of(target))


def full_name(schema: Any) -> str:
    return f"{schema.name}.{schema.overload_name}".removesuffix(".")


def is_operator(target: Any) -> bool:
    """Tell an overload, in any dialect, from a packet of them and from a function."""
    return isinstance(unwrapped(target), Operator)


def is_custom(operator: object) -> bool:
    return isinstance(operator, Operator) and operator.namespace not in (
        "aten",
        "prim",
        "prims",
    )


def schema_of(operator: Any) -> Any:
    return unwrapped(operator)._schema


def unwrapped(target: Any) -> Any:
    """ExecuTorch's edge dialect wraps each of PyTorch's overloads."""
    is_wrapper = type(target).__module__.startswith("executorch.")
    return getattr(target, "_op", target) if is_wrapper else target


def schemas_in(namespace: str) -> dict[str, Any]:
    """Return every schema of a namespace, by its name with the overload."""
    return {
        name: schema
        for name, schema in all_schemas().items()
        if name.startswith(f"{namespace}::")
    }


def overloads_of(name: str) -> list[Any]:
    """Return the schema of each overload of "namespace::name"."""
    return list(torch._C._jit_get_schemas_for_operator(name))


def all_schemas() -> dict[str, Any]:
    return {full_name(schema): schema for schema in torch._C._jit_get_all_schemas()}


def has_kernel(operator: Operator, *keys: str) -> bool:
    """Tell whether a kernel was registered under one of these very keys."""
    name = operator.name()
    return any(
        torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys
    )


def has_fake_kernel(operator: Operator) -> bool:
    from torch._library.simple_registry import singleton

    return singleton.find(operator.name()).fake_impl.kernel is not None or has_kernel(
        operator, "Meta", "CompositeImplicitAutograd"
    )


def refused_result(error: BaseException) -> Any:
    """Return the result, if this is torch.library.custom_op refusing one that is not new."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name.endswith("check_aliasing_constraint"):
            return frame.f_locals.get("result")
    return None


def registered_for_nothing(error: BaseException | None) -> str | None:
    """Name the operator, if torch.library raised this for one that does not exist."""
    for frame, _ in traceback.walk_tb(error.__traceback__ if error else None):
        name = frame.f_locals.get("qualname") or frame.f_locals.get("op")
        is_upstream = frame.f_globals.get("__name__") == "torch.library"
        if is_upstream and isinstance(name, str) and re.fullmatch(r"\w+::[\w.]+", name):
            return None if find_operator_if_any(name) else name
    return None


def refused_registration(error: BaseException) -> str | None:
    """If torch.library raised this, name the operator, or give "" if it has none yet."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    if not modules or not modules[-1].startswith(("torch.library", "torch._library")):
        return None
    names = (f.f_locals.get(key) for f in frames for key in ("qualname", "op", "name"))
    return next((n for n in names if isinstance(n, str) and "::" in n), "")


@contextlib.contextmanager
def noting_definitions(names: set[str]) -> Iterator[None]:
    """Add the name of each operator that Python code defines in the block."""
    define: Any = torch.library.Library.define

    def noted(library: Any, *args: Any, **kwargs: Any) -> Any:
        name = define(library, *args, **kwargs)
        names.add(f"{library.ns}::{name.rpartition('::')[2]}")
        return name

    with mock.patch.object(torch.library.Library, "define", noted):
        yield


def below_autograd() -> contextlib.AbstractContextManager[Any]:
    return torch._C._AutoDispatchBelowAutograd()


@contextlib.contextmanager
def poisoned_allocations(is_on: bool) -> Iterator[None]:
    """Fill new tensors with NaN, so that an unwritten element cannot be right by luck."""
    # The public switch would import Inductor.
    torch._C._set_deterministic_algorithms(is_on, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def onednn_linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return ``x @ weight.T`` for float32, through oneDNN where this build has it."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return torch.nn.functional.linear(x, weight)
    # A slice of a matrix would get oneDNN's reference kernel, a thousand times slower.
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(
        x.detach(), weight.detach().contiguous(), None, "none", [], ""
    )
    return product
