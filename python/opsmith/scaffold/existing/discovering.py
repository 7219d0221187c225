"""The process in which `opsmith init` imports a package, to see what it defines."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from opsmith._upstream import executorch
from opsmith._upstream.operators import (
    INTERNAL_NAMESPACES,
    PYTORCH_NAMESPACES,
    all_schemas,
)
from opsmith.project import names
from opsmith.project.operator import Operator, OperatorName
from opsmith.project.schema import arguments_of
from opsmith.scaffold.schema import examples


def describe(schema: Any, name: OperatorName, stem: str) -> dict[str, Any]:
    arguments = tuple(arguments_of(schema))
    operator = Operator(name.namespace, name.name, name.overload, arguments, ())
    found = examples.find_valid(operator)
    calls = found.examples if found else examples.made_up(operator)
    return {
        "name": str(name),
        "stem": stem,
        "mutates": bool(operator.mutated),
        "is_valid": bool(found),
        "samples": [
            "{"
            + ", ".join(f"{n!r}: {examples.spelled(v)}" for n, v in call.items())
            + "}"
            for call in calls
        ],
    }


def main(root: str, module: str, report: str) -> None:
    before = all_schemas()
    sys.path.insert(0, root)
    importlib.import_module(module)
    # A package that imports more of PyTorch or ExecuTorch defines their operators too.
    foreign = (PYTORCH_NAMESPACES | INTERNAL_NAMESPACES | executorch.NAMESPACES) - {
        module
    }
    described: list[dict[str, Any]] = []
    for text, schema in sorted(all_schemas().items()):
        name, arguments = OperatorName.parse(text), arguments_of(schema)
        is_out_variant = name.overload and any(
            a.mutated and a.keyword_only for a in arguments
        )
        is_own = text not in before and name.namespace not in foreign
        if is_own and not is_out_variant and any(a.is_tensor for a in arguments):
            stem = names.stem(name.name, name.overload)
            stem = names.unused(stem, [other["stem"] for other in described])
            described.append(describe(schema, name, stem))
    Path(report).write_text(json.dumps(described), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
