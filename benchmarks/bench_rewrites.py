"""Time programs that need a rewrite or a ready kernel beside eager PyTorch, on one thread.

Each is lowered as `opsmith pack` does, and is compared with PyTorch first. An argument keeps
only the cases whose label has that text, and shows where their time goes.
"""

import sys
from functools import partial

import results
import torch
from executorch.extension.pybindings import portable_lib
from ready_runtime import with_ready_kernels
from rewritten_models import CASES

from opsmith.bench.profiling import caller, profile
from opsmith.bench.timing import interleaved
from opsmith.model.attempt import child
from opsmith.model.examining import Examination
from opsmith.model.ready import ready_among
from opsmith.model.recipe.lowering import Recipe

ROUNDS = 3


def row(label, runtime, is_profiled):
    torch.manual_seed(0)
    portable_lib._unsafe_reset_threadpool(1)
    model, *inputs = CASES[label]()
    exported = torch.export.export(model.eval(), tuple(inputs))
    examination = Examination.of(exported, runtime, Recipe(), None, lambda _: None)
    verdict = examination.verdict(rewrites_first=True)
    assert examination.right, verdict
    program = examination.right.program
    calls = [caller(program, inputs), partial(model, *inputs)]
    with torch.no_grad():
        ours, eager = zip(*(interleaved(calls) for _ in range(ROUNDS)), strict=True)
    speed = results.ratio(*([each.median for each in side] for side in (eager, ours)))
    if is_profiled:
        print(label, results.rounded(speed.rounds)[0])
        for part in profile(program, inputs, ours[0]).parts[:6]:
            print(f"    {part.share:4.0%} {part.name} {part.inside or ''}", flush=True)
    has_kernel = ready_among(program.method.operators)
    return [label, "kernel" if has_kernel else "rewrite", speed]


def main(wanted):
    runtime = with_ready_kernels()
    table = [["Model", "By", "Speed over eager"]]
    for label in CASES:
        if not wanted or any(text in label for text in wanted):
            with child(partial(row, label, runtime, bool(wanted))) as timing:
                table.append(timing.result())
    if not wanted:
        results.save("rewrites", table)


if __name__ == "__main__":
    main(sys.argv[1:])
