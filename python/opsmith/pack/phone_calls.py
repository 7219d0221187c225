"""A model's call in Kotlin and in Swift, as Markdown."""

import re

from opsmith.model.ports import Port, Signature
from opsmith.system.literals import (
    kotlin_number,
    kotlin_string,
    swift_number,
    swift_string,
)

# The array that holds each dtype, and the property that returns it.
_KOTLIN = {
    "float32": ("Float", "Float"),
    "float64": ("Double", "Double"),
    "float16": ("Short", "Float"),
    "int64": ("Long", "Long"),
    "int32": ("Int", "Int"),
    "int8": ("Byte", "Byte"),
    "uint8": ("Byte", "UnsignedByte"),
}
_SWIFT = {"float32": "Float", "float64": "Double", "bool": "Bool", "uint8": "UInt8"} | {
    f"int{bits}": f"Int{bits}" for bits in (8, 16, 32, 64)
}
_SWIFT_HALVES = {"float16": ".half", "bfloat16": ".bFloat16"}


class _NoWay(Exception):
    """Says what the language's API lacks."""


def kotlin_call(signature: Signature) -> str:
    try:
        inputs = "".join(f"  {_kotlin_value(port)},\n" for port in signature.inputs)
    except _NoWay as lack:
        return _instead("Kotlin", lack)
    arrays = "".join(
        f"val {_array(port)} = {_KOTLIN[port.dtype][0]}Array({_count(port)})"
        + "  // The bits of float16 numbers." * (port.dtype == "float16")
        + "\n"
        for port in signature.inputs
        if port.dtype
    )
    results = "".join(
        f"val output{at} = outputs[{at}].toTensor().dataAs{_KOTLIN[port.dtype][1]}Array\n"
        if port.dtype in _KOTLIN
        else f"// Kotlin's Tensor cannot read output {at}, which is {port.dtype}.\n"
        for at, port in enumerate(signature.outputs)
        if port.dtype
    )
    return (
        "```kotlin\nimport org.pytorch.executorch.*\n\n"
        'val module = Module.load("$filesDir/model.pte")\n'
        f"{arrays}val outputs = module.forward(\n{inputs})\n{results}```"
    )


def swift_call(signature: Signature) -> str:
    try:
        inputs = "".join(f"  {_swift_value(port)},\n" for port in signature.inputs)
    except _NoWay as lack:
        return _instead("Swift", lack)
    arrays = "".join(
        f"let {_array(port)} = "
        + (
            f"[{_SWIFT[port.dtype]}](repeating: {'false' if port.dtype == 'bool' else 0}, "
            f"count: {_count(port)})\n"
            if port.dtype in _SWIFT
            else f"Data(count: 2 * {_count(port)})\n"
        )
        for port in signature.inputs
        if port.dtype
    )
    results = "".join(
        f"let output{at} = try Tensor<{_SWIFT[port.dtype]}>(outputs[{at}]).scalars()\n"
        if port.dtype in _SWIFT
        else f"let output{at} = try AnyTensor(outputs[{at}])\n"
        for at, port in enumerate(signature.outputs)
        if port.dtype
    )
    return (
        "```swift\nimport ExecuTorch\nimport Foundation\n\n"
        'let module = Module(filePath: Bundle.main.path(forResource: "model", ofType: "pte")!)\n'
        f"{arrays}let outputs: [Value] = try module.forward([\n{inputs}])\n{results}```"
    )


def _kotlin_value(port: Port) -> str:
    if not port.dtype:
        if port.value is None:
            return "EValue.optionalNone()"
        if isinstance(port.value, str):
            return f"EValue.from({kotlin_string(port.value)})"
        suffix = "L" * (type(port.value) is int)
        return f"EValue.from({kotlin_number(port.value)}{suffix})"
    if port.dtype not in _KOTLIN:
        raise _NoWay(f"{port.dtype} tensors")
    if not port.is_contiguous:
        raise _NoWay("tensors that are not contiguous")
    function = "fromBlobUnsigned" if port.dtype == "uint8" else "fromBlob"
    shape = ", ".join(map(str, port.shape))
    return f"EValue.from(Tensor.{function}({_array(port)}, longArrayOf({shape})))"


def _swift_value(port: Port) -> str:
    if not port.dtype:
        if port.value is None:
            return "Value()"
        return (
            swift_string(port.value)
            if isinstance(port.value, str)
            else swift_number(port.value)
        )
    shape = f"shape: {list(port.shape)}"
    shape += f", dimensionOrder: {list(port.dim_order)}" * (not port.is_contiguous)
    if port.dtype in _SWIFT_HALVES:
        return f"AnyTensor(data: {_array(port)}, {shape}, dataType: {_SWIFT_HALVES[port.dtype]})"
    if port.dtype not in _SWIFT:
        raise _NoWay(f"{port.dtype} tensors")
    # An empty shape would mean one dimension.
    return (
        f"Tensor({_array(port)}, {shape})"
        if port.shape
        else f"Tensor({_array(port)}[0])"
    )


def _instead(language: str, lack: Exception) -> str:
    return (
        f"ExecuTorch's {language} API cannot make {lack}, which this model takes. Call it from "
        "C++, as `example.cpp` does, or export a model that converts its input."
    )


def _array(port: Port) -> str:
    """The suffix keeps a name such as ``val`` from being a keyword."""
    return re.sub(r"_+([a-z\d])", lambda found: found[1].upper(), port.name) + "Data"


def _count(port: Port) -> str:
    return " * ".join(str(size) for size in port.shape if size != 1) or "1"
