"""Say why a schema cannot work, and give the nearest one that can."""

import keyword
import re
from dataclasses import replace
from typing import Any

from opsmith._upstream.operators import PYTORCH_NAMESPACES, declarations
from opsmith.project import names
from opsmith.project.operator import Argument, Operator, Result
from opsmith.project.spellings import RESULT_KINDS, SPELLINGS
from opsmith.scaffold.errors import ScaffoldError

_NEAREST_TYPES = {
    **dict.fromkeys(("int64_t", "int32_t", "size_t", "long", "Dimname"), "int"),
    **{"double": "float", "SymFloat": "float", "SymBool": "bool", "complex": "Scalar"},
}
_DEFAULT_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float, int),
    "bool": (bool,),
    "str": (str,),
    "Scalar": (float, int, bool),
}


def require_workable(operator: Operator, parsed: Any) -> None:
    reasons: list[str] = []
    nearest = _with_usable_names(operator, reasons)
    if len(declarations(parsed)) != len(parsed.arguments):
        reasons.append("A variable number of arguments (...) is not supported.")
    arguments = _usable_arguments(operator.arguments, reasons)
    results = _usable_results(operator, parsed, reasons)
    if not results and not operator.mutated:
        reasons.append(
            "The operator returns nothing and mutates nothing, so tracing would drop it. "
            "If it writes to an argument, declare that as Tensor(a!)."
        )
        results.append(Result())
    if reasons:
        nearest = replace(nearest, arguments=tuple(arguments), results=tuple(results))
        namespace = (
            "my_ops" if nearest.namespace in PYTORCH_NAMESPACES else nearest.namespace
        )
        raise ScaffoldError(
            f"{' '.join(dict.fromkeys(reasons))} The nearest schema that works is: "
            f"{namespace}::{nearest.schema}"
        )


def _with_usable_names(operator: Operator, reasons: list[str]) -> Operator:
    def usable(part: str) -> str:
        is_plain = re.fullmatch(r"(?!.*__)_?[A-Za-z0-9]\w*", part, re.ASCII)
        if not part or (is_plain and not keyword.iskeyword(part)):
            return part
        reasons.append(
            f"`{part}` cannot be part of an operator's name. It must have a letter, no "
            "double underscore, and not be a Python keyword."
        )
        return "_".join(["my", *re.findall("[A-Za-z0-9]+", part)])

    if not operator.namespace:
        reasons.append("The operator needs a namespace.")
    return replace(
        operator,
        namespace=usable(operator.namespace) or "my_ops",
        name=usable(operator.name),
        overload=usable(operator.overload),
    )


def _usable_arguments(
    given: tuple[Argument, ...], reasons: list[str]
) -> list[Argument]:
    arguments: list[Argument] = []
    for argument in given:
        name, kind, taken = argument.name, argument.kind, [a.name for a in arguments]
        if name in taken:
            reasons.append(f"More than one argument is named {name}.")
            argument = replace(argument, name=names.unused(name, taken))
        if kind.startswith("Generator"):
            reasons.append(
                f"Argument {name} is a Generator, which neither a core nor ExecuTorch can "
                "draw from. Pass a seed."
            )
            seed = names.unused("seed", [a.name for a in given])
            argument = Argument(seed, "int", keyword_only=argument.keyword_only)
        elif kind not in SPELLINGS:
            reasons.append(
                f"Argument {name} has the type {argument.type}, which a core cannot take."
            )
            argument = replace(argument, type=_nearest_type(kind), default_text=None)
        elif argument.default_text is not None and not _fits(kind, argument.default):
            reasons.append(
                f"The default of {name}, {argument.default!r}, is not of type {kind}."
            )
            argument = replace(argument, default_text=None)
        if argument.mutated and argument.kind not in ("Tensor", "Tensor?", "Tensor[]"):
            reasons.append(f"Argument {name} is a {kind}, which cannot be written to.")
            type = "Tensor[]" if argument.is_tensor else "Tensor"
            argument = replace(argument, type=type, default_text=None)
        if argument.default_text is None and not argument.keyword_only:
            arguments = [replace(earlier, default_text=None) for earlier in arguments]
        arguments.append(argument)
    return arguments


def _nearest_type(kind: str) -> str:
    base = _NEAREST_TYPES.get(kind.rstrip("[]?"), kind.rstrip("[]?"))
    suffix = kind.removeprefix(kind.rstrip("[]?"))
    candidates = (
        base + suffix,
        f"{base}[]" if "[]" in suffix else base,
        base,
        "Tensor",
    )
    return next(type for type in candidates if type in SPELLINGS)


def _fits(kind: str, value: object) -> bool:
    base = kind.rstrip("[]?")
    if value is None:
        return kind.endswith("?")
    if base in ("ScalarType", "Layout", "MemoryFormat", "Device"):
        return type(value).__module__ == "torch"
    allowed = _DEFAULT_TYPES.get(base, ())
    if "[]" in kind:
        return isinstance(value, list) and all(type(item) in allowed for item in value)
    return type(value) in allowed


def _usable_results(
    operator: Operator, parsed: Any, reasons: list[str]
) -> list[Result]:
    views = [r for r in parsed.returns if r.alias_info and not r.alias_info.is_write]
    aliases = [r for r in parsed.returns if r.alias_info]
    is_as_parsed = len(operator.arguments) == len(parsed.arguments)
    returned = [result for result in operator.results if result.returned]
    if views or (is_as_parsed and len(aliases) != len(returned)):
        reasons.append(
            "A core fills new tensors, so views are not supported. A result may be an "
            "argument only if that is written to, as in op_(Tensor(a!) x) -> Tensor(a!)."
        )
    results = []
    for result in operator.results:
        if result.kind not in RESULT_KINDS:
            reasons.append(
                f"The operator returns a {result.type}, for which a core would have to "
                "allocate. Return a tensor."
            )
            result = replace(result, type="Tensor[]" if result.is_tensor else "Tensor")
        results.append(result)
    return results
