"""ExecuTorch's kernel registry, its file format and its choice of out variant."""

import ctypes
import functools
import importlib.metadata
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: The namespaces in which define_operators() adds to those of ``import torch``.
NAMESPACES = frozenset(
    """
    _c10d_functional _dtensor _inductor_test c10d_functional cplib dim_order_ops et_copy
    executorch_prim flex_lib float8_sparse fsdp llama onnx onnx_symbolic prims quant_fusion
    quantized_decomposed streams symm_mem torchao
    """.split()  # noqa: SIM905
)
_WHEEL_LIBRARIES = {
    "lib/libexecutorch_kernels_optimized.*": "link executorch::kernels_optimized",
    "lib/libexecutorch_kernels_quantized.*": (
        "link executorch::kernels_quantized, or import executorch.kernels.quantized"
    ),
    "lib/libexecutorch_backend_xnnpack.*": "link executorch::backend_xnnpack",
    "extension/llm/custom_ops/libcustom_ops_aot_lib.*": (
        "import executorch.extension.llm.custom_ops.custom_ops"
    ),
}
# executorch::runtime::get_registered_kernels()
_GET_KERNELS = "_ZN10executorch7runtime22get_registered_kernelsEv"


@dataclass(frozen=True)
class Kernel:
    """An entry of the runtime's registry, which Python's own API gives only by name."""

    name: str
    #: The dtypes and dim orders that it is for, or None if it takes any.
    key: str | None
    address: int

    def locate(self) -> tuple[Path, int]:
        """Return the library that holds the kernel, and its offset there."""
        found = _AddressInfo()
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(self.address), ctypes.byref(found))
        return Path(os.fsdecode(found.file)), self.address - found.base


class _Kernel(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("key", ctypes.c_char_p),
        ("call", ctypes.c_void_p),
    )


class _Kernels(ctypes.Structure):
    _fields_ = (("first", ctypes.POINTER(_Kernel)), ("count", ctypes.c_size_t))


class _AddressInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("symbol_address", ctypes.c_void_p),
    )


def _library(name: str) -> Path:
    folder = importlib.metadata.distribution("executorch").locate_file("executorch/lib")
    return next(Path(str(folder)).glob(f"lib{name}.*"))


@functools.cache
def load_runtime() -> ctypes.CDLL:
    """Load the C++ runtime alone, which is far quicker than importing its bindings."""
    return ctypes.CDLL(str(_library("executorch")))


def has_built_in_kernel(name: str) -> bool:
    """Tell whether the wheel registers a kernel, without registering any here."""
    libraries = (_library("executorch"), _library("executorch_kernels_optimized"))
    # The first string of a section follows no NUL.
    return any(f"{name}\0".encode() in file.read_bytes() for file in libraries)


def wheel_library_with(name: str) -> tuple[Path, str] | None:
    """Find the wheel's library that registers a kernel or a backend, and how to get it."""
    root = Path(
        str(importlib.metadata.distribution("executorch").locate_file("executorch"))
    )
    for pattern, use in _WHEEL_LIBRARIES.items():
        for file in root.glob(pattern):
            if f"\0{name}\0".encode() in file.read_bytes():
                return file, use
    return None


def is_linkable(kernel: str) -> bool:
    """Tell whether an app gets a kernel by linking the wheel's C++ libraries."""
    found = wheel_library_with(kernel)
    return found[1].startswith("link") if found else has_built_in_kernel(kernel)


def define_operators() -> None:
    """Define what every process that lowers a model has. It takes several seconds."""
    importlib.import_module("executorch.exir")
    importlib.import_module("executorch.backends.xnnpack.partition.xnnpack_partitioner")


def edge_settings(operator: Any) -> dict[str, Any]:
    """Return the EdgeCompileConfig arguments with which an operator is lowered whole."""
    if any("List" in str(result.type) for result in operator._schema.returns):
        # The verifier takes len() of the list's first tensor, which fixes that size.
        settings: dict[str, Any] = {"_check_ir_validity": False}
    else:
        settings = {}
    if operator.namespace == "aten":
        settings |= {
            "preserve_ops": [operator],
            "_core_aten_ops_exception_list": [operator],
        }
    return settings


def lowered_variant(operator: Any) -> Any:
    """Do as out_variant() does, but by the edge dialect's table, which has more of ATen."""
    from executorch.exir.dialects._ops import ops

    packet = getattr(getattr(ops.edge, operator.namespace), operator._opname)
    return getattr(packet, operator._overloadname).to_out_variant()


def edge_program(exported: Any, *, delegated: bool = False) -> Any:
    """Lower as far as operators without a kernel allow: to the edge dialect, unverified."""
    from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower

    config = EdgeCompileConfig(_check_ir_validity=False)
    if not delegated:
        return to_edge(exported, compile_config=config).exported_program()
    from executorch.backends.xnnpack.partition import xnnpack_partitioner

    partitioner = [xnnpack_partitioner.XnnpackPartitioner()]
    return to_edge_transform_and_lower(
        exported, partitioner=partitioner, compile_config=config
    ).exported_program()


def is_core(operator: Any) -> bool:
    """Tell whether lowering takes an operator without being told to."""
    from executorch.exir.verification.verifier import EXIRATenDialectVerifier
    from torch._export.verifier import SpecViolationError

    try:
        EXIRATenDialectVerifier().check_valid_op(operator)
    except SpecViolationError:
        return False
    return True


def decompositions(operator: Any) -> dict[Any, Any]:
    """Return PyTorch's decomposition of an operator as a table, which may be empty."""
    from torch._decomp import get_decompositions

    return dict(get_decompositions([operator]))


def has_decomposition(name: str) -> bool:
    from torch._decomp import decomposition_table

    return any(operator.name() == name for operator in decomposition_table)


def xnnpack_may_take(name: str) -> bool:
    """Tell whether XNNPACK's partitioner has a config for some overload of an operator."""
    from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS

    known = (config.target_name.partition(".")[0] for config in ALL_PARTITIONER_CONFIGS)
    return name.partition("::")[2].partition(".")[0] in known


def instruction_seconds(etdump: bytes) -> list[dict[int, float]]:
    """Return the time of each instruction, by its number, for each recorded call."""
    from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

    calls = []
    for block in deserialize_from_etdump_flatcc(etdump).run_data:
        seconds: dict[int, float] = {}
        for event in (each.profile_event for each in block.events or ()):
            if event and event.name in ("OPERATOR_CALL", "DELEGATE_CALL"):
                span = (event.end_time - event.start_time) / 1e9
                seconds[event.instruction_id] = (
                    seconds.get(event.instruction_id, 0) + span
                )
        calls += [seconds] * bool(seconds)
    return calls


def registered_kernels() -> list[Kernel]:
    function = load_runtime()[_GET_KERNELS]
    function.restype = _Kernels
    kernels = function()
    return [
        Kernel(entry.name.decode(), entry.key and entry.key.decode(), entry.call)
        for entry in kernels.first[: kernels.count]
    ]


def kernel_key(tensors: list[Any]) -> str:
    """Spell the key under which the runtime looks for a specialised kernel."""
    return "v1/" + "|".join(
        f"{int(tensor.scalar_type)};{','.join(map(str, tensor.dim_order))}"
        for tensor in tensors
    )


def dtype_of(tensor: Any) -> Any:
    """Return PyTorch's dtype for a tensor of a program."""
    from executorch.exir.tensor import get_scalar_type

    return get_scalar_type(tensor.scalar_type)


def declared_size(data: bytes) -> int | None:
    """Return the least size that a program's header promises, if it has one."""
    from executorch.exir._serialize._program import _get_extended_header

    header = _get_extended_header(data)
    if header is None:
        return None
    return int(
        max(header.program_size, header.segment_base_offset + header.segment_data_size)
    )


def read_program(data: bytes) -> Any:
    """Parse a .pte file into the dataclasses of ``executorch.exir.schema``."""
    from executorch.exir._serialize._program import deserialize_pte_binary

    return deserialize_pte_binary(data).program


def out_variant(operator: Any) -> Any:
    """Return the out variant that lowering would choose, or raise RuntimeError."""
    from executorch.exir.operator.convert import to_out_variant

    return to_out_variant(operator)[0]
