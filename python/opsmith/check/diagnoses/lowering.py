"""Why an operator does not lower."""

import difflib
import math
import os
import re
from typing import Any

import torch

from opsmith._upstream import executorch
from opsmith._upstream.operators import (
    Operator,
    executorch_can_parse,
    schema_of,
    schemas_in,
)
from opsmith._upstream.sizes import size_range
from opsmith.check.context.session import Session
from opsmith.check.context.subject import Subject
from opsmith.check.faults import UNKNOWN, Fault, define
from opsmith.check.judging.comparing import flattened
from opsmith.project.schema import arguments_of

define(
    "no-out-variant", "torch", "Define the out variant's schema beside the operator's."
)
define(
    "out-variant-differs",
    "torch",
    "Repeat the operator's name and arguments exactly, then add one keyword-only "
    "Tensor(a!) for each result, and return those.",
)
define(
    "swallowed-load-error",
    "module",
    "Let the error through instead of catching it, then fix the library.",
)
define("lowering-error", "lower", UNKNOWN)


def out_schema(subject: Subject) -> Any:
    operator = executorch.out_variant(subject.session.kernel_operator)
    return schema_of(operator)


def why_not_lowered(subject: Subject) -> Fault | None:
    if _has_out_variant(subject.session.kernel_operator):
        return None
    ours = schema_of(subject.session.kernel_operator)
    if not executorch_can_parse(str(ours)) or not ours.returns:
        return Fault(
            "lowering-error",
            f"ExecuTorch cannot lower {ours}: it needs a new tensor as a result, no `_` "
            "at the end of the name, and no list as a default. `opsmith new --schema` "
            "writes a wrapper that gets round this.",
            "torch",
        )
    others = {
        name: schema
        for name, schema in schemas_in(ours.name.partition("::")[0]).items()
        if schema != ours
        and (schema.is_mutable or "out" in name.removeprefix(ours.name))
    }
    same_name = [name for name, schema in others.items() if schema.name == ours.name]
    close = same_name or difflib.get_close_matches(
        f"{ours.name}.out", others, n=1, cutoff=0.85
    )
    if close:
        theirs = others[close[0]]
        cause = f"{theirs} is not the out variant of {ours}: {_first_difference(ours, theirs)}."
        return Fault("out-variant-differs", cause)
    if subject.session.loaded.failures:
        return swallowed_load(subject.session)
    return Fault(
        "no-out-variant", f"{subject.description.lowers_to} has no out variant."
    )


def why_model_not_lowered(
    exported: torch.export.ExportedProgram, error: Exception
) -> Fault | None:
    """Look among the model's other operators, as decomposing leaves them."""
    for node in exported.run_decompositions().graph.nodes:
        if not isinstance(node.target, Operator) or not any(
            map(torch.is_tensor, flattened(node.meta.get("val")))
        ):
            continue
        name = node.target.name()
        # Another may be kept on purpose, and not be what lowering stopped at.
        if re.split("::|\\.", name)[1] not in str(error):
            continue
        if node.target.namespace == "aten" and torch.Tag.core not in node.target.tags:
            fault = Fault(
                "lowering-error",
                f"The model calls {name}, which is not a core ATen operator and does not "
                "decompose into those.",
                "model",
                f"Write its kernel, starting from `opsmith add --schema {name}`, or put it "
                "in other operators.",
            )
        elif node.target.namespace != "aten" and not _has_out_variant(node.target):
            fault = Fault(
                "no-out-variant", f"The model calls {name}, which has no out variant."
            )
        else:
            continue
        places = re.findall(
            r'File "(.+?)", line (\d+)', node.meta.get("stack_trace") or ""
        )
        own = [
            f"{os.path.relpath(file)}:{line}"
            for file, line in places
            if "site-packages" not in file
        ]
        fault.file = own[-1] if own else ""
        return fault
    return None


def why_call_not_lowered(exported: torch.export.ExportedProgram) -> Fault | None:
    results = flattened([node.meta.get("val") for node in exported.graph.nodes])
    for result in filter(torch.is_tensor, results):
        for dim, size in enumerate(result.shape):
            if math.isinf(size_range(size)[1]):
                return Fault(
                    "unbounded-size",
                    f"The fake kernel gives dimension {dim} of a result no maximum, and "
                    "ExecuTorch has to set its memory aside ahead of time.",
                    "fake",
                    "Give the bound: new_dynamic_size(max=...), or tracing.up_to(...) in a "
                    "generated project.",
                )
    return None


def _has_out_variant(operator: Operator) -> bool:
    try:
        executorch.out_variant(operator)
    except Exception:
        return False
    return True


def swallowed_load(session: Session) -> Fault:
    reason = next(iter(session.loaded.failures.values()))
    return Fault(
        "swallowed-load-error",
        f"{session.description.module} tried to load a library and hid the error: {reason}",
    )


def _first_difference(ours: Any, theirs: Any) -> str:
    if theirs.name != ours.name:
        return f"it must be an overload of the same name, such as {ours.name}.out"

    def declared(schema: Any) -> list[str]:
        return [
            f"{'*, ' * a.keyword_only}{a.type} {a.name}"
            + ("" if a.default_text is None else f"={a.default_text}")
            for a in arguments_of(schema)
        ]

    wanted, found = declared(ours), declared(theirs)
    for expected, actual in zip(
        wanted, [*found, *["nothing"] * len(wanted)], strict=False
    ):
        if expected != actual:
            return f"it has `{actual}` where the operator has `{expected}`"
    outs = theirs.arguments[len(wanted) :]
    if len(outs) != len(ours.returns):
        return f"it adds {len(outs)} arguments for {len(ours.returns)} results"
    for out in outs:
        if not out.kwarg_only or not (out.alias_info and out.alias_info.is_write):
            return f"{out.name} must come after a `*`, and be written as Tensor(a!)"
    return "it must return its out arguments, with the same annotations"
