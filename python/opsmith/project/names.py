"""Turn a schema's names into ones that are safe in C++, Python and CMake."""

import keyword
import re
import sys
from collections.abc import Collection

_CPP_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
char16_t char32_t class co_await co_return co_yield compl concept const const_cast
consteval constexpr constinit continue decltype default delete do double dynamic_cast
else enum explicit export extern false float for friend goto if inline int long mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public
register reinterpret_cast requires return short signed sizeof static static_assert
static_cast struct switch template this thread_local throw true try typedef typeid
typename union unsigned using virtual void volatile wchar_t while xor xor_eq
errno stdin stdout stderr size_t int64_t
"""
# What the generated code itself says, and an argument therefore must not hide.
_CPP_IN_USE = """
Any ArrayRef BFloat16 Dtype Half Input KernelRuntimeContext List Output Parallel Scalar Scratch
Shape Shapes Status Tensor View Wide context convert core count failed i int8_t int16_t
int32_t item out_shape status std support uint8_t value
"""
_CPP_RESERVED = frozenset((_CPP_WORDS + _CPP_IN_USE).split())
_PYTHON_IN_USE = {"all", "item", "self", "sum", "torch", "value"}
_PACKAGES_IN_USE = {
    *("bindings", "build", "cmake", "core", "generated", "runner", "support", "tests"),
    *("executorch", "numpy", "opsmith", "pytest", "torch", "torchao", "torchgen"),
    *("aten", "prims", "quantized"),
}
_PACKAGE_ATTRIBUTES = {
    *("export", "fake", "gradient", "importlib", "library_path", "model", "module"),
    *("load_executorch_kernels", "reference", "samples", "sys", "torch", "wrapper"),
    *("catalog", "foreign", "operators", "registrations", "tracing"),
}


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def cpp_variable(name: str, taken: Collection[str]) -> str:
    if re.fullmatch(r"[A-Z][A-Z0-9_]+", name):
        name = name.lower()  # It could be a macro, such as EOF or NAN.
    return unused(name, {*_CPP_RESERVED, *taken})


def python_variable(name: str, taken: Collection[str]) -> str:
    return unused(name, {*keyword.kwlist, *_PYTHON_IN_USE, *taken})


def package_name(namespace: str) -> str:
    if namespace != namespace.strip("_"):  # A distribution's name cannot be like _C.
        bare = namespace.strip("_").lower()
        return cpp_namespace(bare if bare[:1].isalpha() else f"my_{bare}")
    taken = {*sys.stdlib_module_names, *_PACKAGES_IN_USE}
    return f"{namespace}_ops" if namespace in taken else namespace


def cpp_namespace(namespace: str) -> str:
    # A short name could be one of the C library's many functions, such as `select`.
    return namespace if namespace.endswith("_ops") else f"{namespace}_ops"


def stem(name: str, overload: str) -> str:
    """Name an operator's own files, and the C++ namespace of its core."""
    words = [name.strip("_"), "inplace" if name.endswith("_") else "", overload]
    joined = "_".join(filter(None, words)).lower()
    taken = {
        *_CPP_RESERVED,
        *keyword.kwlist,
        *_PYTHON_IN_USE,
        "compute",
        "kernel",
        "plan",
    }
    return joined if joined[0].isalpha() and joined not in taken else f"op_{joined}"


def package_attribute(name: str) -> str:
    return f"{name}_op" if name in _PACKAGE_ATTRIBUTES else name


def package_after(name: str) -> str:
    """Name a model's package after its folder or its file."""
    words = re.findall("[a-z0-9]+", name.lower())
    return cpp_namespace(
        "_".join(words) if words and words[0][0].isalpha() else "model"
    )
