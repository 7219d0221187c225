"""Turn a command's schemas and options into the [[operators]] of opsmith.toml."""

import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import tomlkit

from opsmith._upstream import executorch
from opsmith._upstream.operators import (
    INTERNAL_NAMESPACES,
    PYTORCH_NAMESPACES,
    overloads_of,
)
from opsmith.project import dtypes, names
from opsmith.project.entry import Entry
from opsmith.project.operator import Operator
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.schema import examples
from opsmith.scaffold.schema.parsing import canonical, parse_operator


@dataclass(frozen=True)
class Request:
    schemas: Sequence[str]
    dtypes: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    scratch: bool = False
    parallel: bool = False
    bounded: Sequence[str] = ()
    #: Of the last schema.
    gradient_of: str | None = None


def entries_for(request: Request) -> tuple[list[Entry], list[str]]:
    """Return an entry for each schema, and a note on each departure from it."""
    entries, notes = [], []
    unmatched = {*request.dtypes, *request.bounded}
    operators = []
    for schema in request.schemas:
        operator, departures = parse_operator(schema)
        notes += departures
        if is_taken(operator):
            taken, operator = operator, with_free_name(operator)
            notes.append(
                f"The name {taken} is taken by PyTorch or ExecuTorch, so yours is {operator}."
            )
        operators.append(operator)

    for operator in operators:
        typed = dtypes.typed_names(operator)
        given = _meant_for(operator, request.dtypes, typed)
        bounded = _meant_for(
            operator, request.bounded, list(dtypes.result_names(operator))
        )
        unmatched -= {*given.values(), *bounded.values()}
        declared = {
            name: _words(request.dtypes[key], typed) for name, key in given.items()
        }
        entries.append(
            Entry(
                canonical(operator),
                _built_in_dtypes(operator, declared) | declared,
                request.scratch,
                request.parallel,
                tuple(bounded),
            )
        )
    for name in sorted(unmatched):
        known = dict.fromkeys(
            n for operator in operators for n in dtypes.typed_names(operator)
        )
        what = "tensor" if name in request.dtypes else "result"
        raise ScaffoldError(
            f"No schema has a {what} named {name}. Their tensors are {', '.join(known)}."
        )
    entries[-1] = replace(entries[-1], gradient_of=request.gradient_of or "")
    return entries, notes


def package_for(entry: Entry) -> str:
    return names.package_name(entry.schema.partition("::")[0])


def as_toml(entries: Sequence[Entry]) -> str:
    """Return the tables, to go at the end of opsmith.toml."""
    text = ""
    for entry in entries:
        table = entry.to_table()
        if entry.skip:
            table["skip"] = list(entry.skip)
        if "dtypes" in table:
            table["dtypes"] = tomlkit.inline_table()
            table["dtypes"].update(entry.to_table()["dtypes"])
        text += f"\n[[operators]]\n{tomlkit.dumps(table)}"
    return text


def is_taken(operator: Operator) -> bool:
    """Tell whether defining it would clash in a process that lowers a model."""
    if operator.namespace in PYTORCH_NAMESPACES:
        return False
    if operator.namespace in executorch.NAMESPACES:
        executorch.define_operators()
    elif operator.namespace not in INTERNAL_NAMESPACES:
        return False
    return bool(overloads_of(f"{operator.namespace}::{operator.name}"))


def with_free_name(operator: Operator) -> Operator:
    return replace(operator, namespace=f"{operator.namespace}_ops")


def _meant_for(
    operator: Operator, keys: Sequence[str] | Mapping[str, object], known: list[str]
) -> dict[str, str]:
    """Map each of an operator's names to the option that has it, bare or as op.NAME."""
    prefixes = (
        "",
        *(f"{n}." for n in (operator.name, operator.overloaded_name, operator)),
    )
    return {
        name: prefix + written
        for prefix in prefixes
        for written, name in _as_written(known).items()
        if prefix + written in keys
    }


def _as_written(known: list[str]) -> dict[str, str]:
    """A keyword has gained an underscore since it was typed."""
    renamed = {name[:-1]: name for name in known if keyword.iskeyword(name[:-1])}
    return renamed | {name: name for name in known}


def _words(value: str | Sequence[str], known: list[str]) -> tuple[str, ...]:
    words = value.split(",") if isinstance(value, str) else value
    bare = (str(word).strip() for word in words)
    return tuple(_as_written(known).get(word, word) for word in bare)


def _built_in_dtypes(
    operator: Operator, declared: dict[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    """Ask PyTorch's own kernel which tensors are indices or masks, and which follow."""
    if operator.namespace not in PYTORCH_NAMESPACES or not operator.required_tensors:
        return {}
    if not (found := examples.find_valid(operator)):
        return {}
    first = operator.required_tensors[0]
    seen = {
        a.name: examples.dtype_in(found.examples[0][a.name]) for a in operator.tensors
    }
    results = dtypes.result_names(operator)
    new = [
        d
        for d, r in zip(found.result_dtypes, operator.results, strict=False)
        if not r.returned
    ]
    has_selector = any(a.kind.startswith("ScalarType") for a in operator.arguments)
    for out, dtype, result in zip(
        operator.outs, new, operator.new_results, strict=False
    ):
        is_stated = any(results.get(name) == out for name in declared)
        is_selected = has_selector and dtype == seen[first.name]
        if dtype and result.is_tensor and not is_stated and not is_selected:
            seen[out] = dtype
    return {
        name: (
            first.name if dtype == seen[first.name] and name != first.name else dtype,
        )
        for name, dtype in seen.items()
        if dtype in dtypes.DTYPES
    }
