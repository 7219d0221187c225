"""Time programs that need a rewrite or a ready kernel beside eager PyTorch, on one thread.

Each is lowered as `opsmith pack` does, and is compared with PyTorch first. An argument keeps
only the cases whose label has that text, and shows where their time goes.
"""

import sys
from functools import partial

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


def row(label, runtime, is_profiled):
    torch.manual_seed(0)
    portable_lib._unsafe_reset_threadpool(1)
    model, *inputs = CASES[label]()
    exported = torch.export.export(model.eval(), tuple(inputs))
    examination = Examination.of(exported, runtime, Recipe(), None, lambda _: None)
    verdict = examination.verdict(rewrites_first=True)
    assert examination.right, verdict
    program = examination.right.program
    with torch.no_grad():
        ours, eager = interleaved([caller(program, inputs), partial(model, *inputs)])
    has_kernel = ready_among(program.method.operators)
    cells = (label, "kernel" if has_kernel else "rewrite", f"{eager.median * 1e3:.3f}")
    lines = [f"| {' | '.join(cells)} | {eager.median / ours.median:.2f}× |"]
    for part in profile(program, inputs, ours).parts[:6] if is_profiled else ():
        lines.append(f"    {part.share:4.0%} {part.name} {part.inside or ''}")
    return "\n".join(lines)


def main(wanted):
    runtime = with_ready_kernels()
    print("| Model | By | Eager, ms | Speed over eager |\n|---|---|--:|--:|")
    for label in CASES:
        if not wanted or any(text in label for text in wanted):
            with child(partial(row, label, runtime, bool(wanted))) as timing:
                print(timing.result(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
