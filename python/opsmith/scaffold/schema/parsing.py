"""Read a schema with PyTorch's parser, into an operator that a project can be made for."""

import keyword
import re
from dataclasses import replace
from typing import Any

from opsmith._upstream.operators import (
    PYTORCH_NAMESPACES,
    TRACER_NAMES,
    declarations,
    full_name,
    is_argument_name,
    overloads_of,
    parse_schema,
    result_types,
)
from opsmith.project import names
from opsmith.project.operator import Argument, Operator, OperatorName, Result
from opsmith.project.schema import arguments_of
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.schema.refusing import require_workable

_MAX_CHARACTERS = 4000
_MAX_ARGUMENTS = 48
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
# A string, or a word where an argument's name goes: after a type, before , ) or =.
_ARGUMENT_NAME = re.compile(rf"{_STRING}|(?<=[\w\])?!])(\s*)\b(\w+)(?=\s*[,)=])")


def parse_operator(text: str, package: str = "") -> tuple[Operator, list[str]]:
    """Return the operator, and a note on each way in which it departs from ``text``."""
    if len(text) > _MAX_CHARACTERS:
        raise ScaffoldError(f"The schema is longer than {_MAX_CHARACTERS} characters.")
    if re.search("[\ud800-\udfff]", text):
        raise ScaffoldError(f"The schema {text!r} has a byte that is not UTF-8.")
    notes: list[str] = []
    text = text.strip().removesuffix(";")
    parsed = _built_in(text, notes) or _parse(_rename_keywords(text, notes))
    if len(parsed.arguments) + len(parsed.returns) > _MAX_ARGUMENTS:
        raise ScaffoldError(
            f"A schema may have {_MAX_ARGUMENTS} arguments and results."
        )
    operator = _operator(parsed, package)
    if functional := _functional(operator):
        operator = _built_in_sibling(functional, package) or functional
        notes.append(
            f"{full_name(parsed)} is an out variant. Models call {operator}, so the "
            "project has both."
        )
    elif operator.namespace in PYTORCH_NAMESPACES:
        operator = _built_in_sibling(operator, package) or operator
    require_workable(operator, parsed)
    return operator, notes


def canonical(operator: Operator) -> str:
    """Spell the schema from which ``parse_operator`` gives this operator again."""
    is_out = operator.out_overload and operator.namespace not in PYTORCH_NAMESPACES
    return f"{operator.namespace}::{operator.out_schema if is_out else operator.schema}"


def _parse(text: str) -> Any:
    try:
        return parse_schema(text)
    except (RuntimeError, ValueError, IndexError) as error:
        cause = re.sub(r".*report a bug to PyTorch\. ", "", str(error).strip())
        raise ScaffoldError(f"PyTorch cannot parse the schema: {cause}") from None


def _built_in(text: str, notes: list[str]) -> Any:
    """Return PyTorch's own schema for one of its operators, for which a name is enough."""
    written, has_arguments, _ = text.partition("(")
    name = OperatorName.parse("".join(written.split()))
    if name.namespace not in PYTORCH_NAMESPACES:
        return None
    known = {full_name(s): s for s in overloads_of(f"{name.namespace}::{name.name}")}
    if str(name) not in known:
        others = f" It has {', '.join(known)}." if known else ""
        own = re.sub(r"^\w+", "my_ops", text if has_arguments else f"{text}(...)")
        raise ScaffoldError(
            f"The namespace {name.namespace} is PyTorch's, and has no {name}.{others} "
            f"For an operator of your own, the nearest schema that works is: {own}"
        )
    schema = known[str(name)]
    if has_arguments and str(_parse(text)) != str(schema):
        notes.append(f"The project follows PyTorch's own schema, which is {schema}.")
    return schema


def _built_in_sibling(operator: Operator, package: str) -> Operator | None:
    """Pair a built-in operator with its out variant, starting from either."""
    if operator.namespace not in PYTORCH_NAMESPACES:
        return None

    def signature(one: Operator) -> list[tuple[str, str, bool]]:
        return [(a.name, a.kind, a.mutated) for a in one.arguments]

    schemas = overloads_of(f"{operator.namespace}::{operator.name}")
    siblings = [_operator(s, package) for s in schemas if not _is_variadic(s)]
    outs = [out for out in map(_functional, siblings) if out]
    out = next((o for o in outs if signature(o) == signature(operator)), None)
    candidates = [operator] if not operator.out_overload else siblings
    plain = next((s for s in candidates if signature(s) == signature(operator)), None)
    if not out or not plain:
        return None
    return replace(
        plain, out_overload=out.out_overload, out_arguments=out.out_arguments
    )


def _is_variadic(parsed: Any) -> bool:
    return len(declarations(parsed)) != len(parsed.arguments)


def _rename_keywords(text: str, notes: list[str]) -> str:
    """Add an underscore to the argument names that PyTorch cannot work with."""
    words = set(re.findall(r"\w+", text))
    bare = re.sub(_STRING, lambda match: " " * len(match[0]), text)

    def rename(match: re.Match[str]) -> str:
        name = match[2] or ""
        if "*" in re.sub(r"->\s*\*", "", bare[: match.start()]):
            # A traced graph is Python source, which passes these to methods by name.
            is_usable = not keyword.iskeyword(name) and name != "self"
        else:
            is_usable = not keyword.iskeyword(name) or is_argument_name(name)
        if is_usable:
            return match[0]
        renamed = names.unused(name, words)
        notes.append(f"PyTorch cannot use `{name}` as this name, so it is `{renamed}`.")
        return match[1] + renamed

    return _ARGUMENT_NAME.sub(rename, text)


def _operator(parsed: Any, package: str) -> Operator:
    namespace, _, name = parsed.name.rpartition("::")
    arguments = _arguments(parsed, package or names.package_name(namespace))
    written = {
        frozenset(theirs.alias_info.before_set): ours
        for ours, theirs in zip(arguments, parsed.arguments, strict=True)
        if ours.mutated and ours.kind == "Tensor"
    }
    results = tuple(
        Result(
            result.name,
            type,
            result.alias_info and written.get(frozenset(result.alias_info.before_set)),
        )
        for result, type in zip(parsed.returns, result_types(parsed), strict=False)
    )
    return Operator(namespace, name, parsed.overload_name, arguments, results)


def _arguments(parsed: Any, package: str) -> tuple[Argument, ...]:
    given = {argument.name for argument in parsed.arguments}
    reserved = {package, *(TRACER_NAMES if parsed.is_mutable else ())}
    arguments: list[Argument] = []
    for argument in arguments_of(parsed):
        if isinstance(argument.default, float):  # PyTorch prints 1e-5 with 17 digits.
            argument = replace(argument, default_text=repr(argument.default))
        others = given - {argument.name}
        cpp = names.cpp_variable(argument.name, others | {a.cpp for a in arguments})
        python = names.python_variable(
            argument.name, others | reserved | {a.python for a in arguments}
        )
        arguments.append(replace(argument, cpp=cpp, python=python))
    return tuple(arguments)


def _functional(operator: Operator) -> Operator | None:
    """If this is an out variant, return the operator that it belongs to."""
    outs = [a for a in operator.arguments if a.mutated and a.keyword_only]
    is_named_out = re.fullmatch(r"(.*_)?out", operator.overload)
    returned = [result.returned for result in operator.results]
    if not outs or not operator.overload:
        return None
    if returned != outs and (returned or not is_named_out):
        return None
    return replace(
        operator,
        overload=(is_named_out[1] or "").rstrip("_") if is_named_out else "",
        arguments=tuple(a for a in operator.arguments if a not in outs),
        results=tuple(Result(type=out.type) for out in outs),
        out_overload=operator.overload,
        out_arguments=tuple(out.name for out in outs),
    )
