"""The process that gives `pack` a model's program, or a project if it needs ready kernels."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from opsmith._upstream import executorch
from opsmith.gaps.judging import as_shipped
from opsmith.model.files import Request
from opsmith.model.loading import Runtime
from opsmith.model.results import Verdict
from opsmith.model.self_test import keep_model
from opsmith.pack.packing import PackError
from opsmith.project.keys import SKIPPABLE
from opsmith.scaffold.for_model.studying import study
from opsmith.scaffold.for_model.writing import write_project


def prepare(
    request: Request, kept: Path, project: Path, on_step: Callable[[str], None]
) -> Verdict:
    runtime = Runtime((), request.imports)
    verdict, examination = as_shipped(request, runtime, on_step)
    if verdict.command != "pack" or not examination:
        return verdict
    if not (right := examination.right):
        file, recipe = request.file, examination.recipe
        found = study(file, runtime, request.trust, recipe, on_step, (), verdict)
        # The ready kernels have had their variations. Only this model's calls are new.
        write_project(project, found, runtime, tuple(SKIPPABLE))
        return dataclasses.replace(verdict, notes=tuple(found.notes))
    assert right.program
    for kernel in right.program.method.operators:
        if not executorch.is_linkable(kernel):
            raise PackError(
                f"The model calls {kernel}, whose kernel an app does not get from "
                "ExecuTorch. Pack the project that has its source instead."
            )
    keep_model(kept, examination.reference, right, examination.limits.tolerance)
    return verdict
