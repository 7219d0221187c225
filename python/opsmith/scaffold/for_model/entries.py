"""Describe an operator for opsmith.toml, from the calls that a model makes of it."""

from typing import Any

import torch

from opsmith._upstream import archive
from opsmith._upstream.operators import PYTORCH_NAMESPACES, find_operator, schema_of
from opsmith._upstream.sizes import expression
from opsmith.model.names.calls import Call
from opsmith.project.entry import Entry
from opsmith.project.operator import Operator
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.schema.blueprint import blueprints
from opsmith.scaffold.schema.parsing import canonical, parse_operator

#: A tensor's dtype in each call, or None where it was absent.
_Seen = list[str | None]


def entry_for(calls: list[Call], definer: str) -> Entry:
    call = calls[0]
    is_foreign = call.name.partition("::")[0] not in PYTORCH_NAMESPACES
    # A package's own out variant has names that the kernel must follow.
    known = find_operator(call.kernel) if is_foreign and call.kernel else call.operator
    operator, _ = parse_operator(str(schema_of(known)))
    results = [_results(each, operator) for each in calls]
    seen = {
        a.name: [_dtype(c.arguments.get(a.name)) for c in calls]
        for a in operator.tensors
    }
    seen |= {out: [_dtype(r.get(out)) for r in results] for out in operator.outs}
    bounded = [
        out
        for out in operator.outs
        if any(
            _symbols(r.get(out)) - _symbols(c.arguments)
            for c, r in zip(calls, results, strict=True)
        )
    ]
    return Entry(
        canonical(operator),
        _declared(operator, seen, calls),
        bounded=tuple(bounded),
        defined_by=definer * is_foreign,
    )


def why_unwritable(calls: list[Call]) -> str:
    """Say why a project cannot supply the kernel for these calls, or return ""."""
    if not calls[0].node:  # A program's call: only its model can tell.
        return ""
    try:
        (blueprint,) = blueprints([entry_for(calls, "any_module")], "any_ops")
    except ScaffoldError as error:
        return str(error)
    return (
        "" if blueprint.supplies else blueprint.notes[0].replace("any_ops", "PACKAGE")
    )


def _results(call: Call, operator: Operator) -> dict[str, Any]:
    assert call.node
    value: Any = call.node.meta.get("val")
    return dict(
        zip(operator.outs, value if len(operator.outs) > 1 else [value], strict=False)
    )


def _dtype(value: Any) -> str | None:
    tensor = next(filter(torch.is_tensor, archive.leaves(value)), None)
    return None if tensor is None else str(tensor.dtype).removeprefix("torch.")


def _symbols(value: Any) -> set[object]:
    sizes = [t.shape if torch.is_tensor(t) else [t] for t in archive.leaves(value)]
    dynamic = (n for shape in sizes for n in shape if isinstance(n, torch.SymInt))
    return {symbol for size in dynamic for symbol in expression(size).free_symbols}


def _declared(
    operator: Operator, seen: dict[str, _Seen], calls: list[Call]
) -> dict[str, tuple[str, ...]]:
    """A tensor follows an earlier one whose dtype it always has, if that varies."""
    declared: dict[str, tuple[str, ...]] = {}
    leaders: list[str] = []
    for name, own in seen.items():
        dtypes = tuple(dict.fromkeys(filter(None, own)))
        followed = [
            leader
            for leader in leaders
            if all(a in (b, None) for a, b in zip(own, seen[leader], strict=True))
        ]
        if followed and dtypes:
            declared[name] = (followed[0],)
        elif len(dtypes) > 1 and name in operator.outs:
            declared[name] = (_chooser(operator, name, own, calls),)
        elif dtypes:
            declared[name] = dtypes
            leaders += [name] * (len(dtypes) > 1 and all(own))
    return declared


def _chooser(operator: Operator, out: str, seen: _Seen, calls: list[Call]) -> str:
    for argument in operator.arguments:
        given = [call.arguments.get(argument.name, argument.default) for call in calls]
        pairs = dict.fromkeys(zip(map(repr, given), seen, strict=True))
        if argument.kind.startswith("ScalarType"):
            return argument.name
        if argument.kind == "bool" and len(pairs) == len(dict(list(pairs))) == 2:
            chosen = dict(list(pairs))
            return f"{chosen['True']} if {argument.name} else {chosen['False']}"
    raise ScaffoldError(
        f"The model's calls of {operator} give {out} several dtypes, and no one argument "
        "chooses among them. Cast its inputs to one dtype in the model."
    )
