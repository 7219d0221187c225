"""Run one sample of each OpInfo operator in each dtype, and write the coverage page's table.

A sample is lowered as ExecuTorch's guide does. If that fails, it is treated as `opsmith pack`
treats a model, with all the ready kernels loaded.
"""

import argparse
import contextlib
import random
from collections import deque
from functools import partial

import coverage_tables as tables
import opinfo
import torch
from ready_runtime import with_ready_kernels

from opsmith.errors import OpsmithError
from opsmith.model.attempt import Limits, attempt, child
from opsmith.model.examining import Examination
from opsmith.model.ready import ready_among
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.reference import Reference
from opsmith.project.description import DEFAULT_TOLERANCE
from opsmith.system.children import Died, cores

SECONDS = 120


def way_of(name, dtype, seed, runtime):
    """Return "" if PyTorch has no such sample, or cannot export it."""
    try:
        exported = opinfo.drawn(name, getattr(torch, dtype), seed)
    except Exception:
        return ""
    limits = Limits(DEFAULT_TOLERANCE, SECONDS)
    done, way = attempt(Reference(exported), Recipe().lower, limits), tables.AS_IT_IS
    if done.failure:
        examination = Examination.of(
            exported, runtime, Recipe(), SECONDS, lambda _: None
        )
        examination.verdict(rewrites_first=True)
        if not (done := examination.right):
            return tables.NOT
        way = way if examination.recipe == Recipe() else tables.REWRITE
    return tables.KERNEL if ready_among(done.program.method.operators) else way


def ways_of(cells, seed, runtime):
    """Yield them in order, with a process for each core."""
    running = deque()
    for cell in [*cells, *[None] * cores()]:
        if running and (len(running) == cores() or not cell):
            stack, started = running.popleft()
            with stack:
                try:
                    yield started.result()
                except (
                    Died,
                    OpsmithError,
                    AttributeError,
                ):  # A dtype cannot be pickled.
                    yield tables.NOT
        if cell:
            stack = contextlib.ExitStack()
            job = child(partial(way_of, *cell, seed, runtime))
            running.append((stack, stack.enter_context(job)))


def main(seed, count, changed):
    rows = tables.OPERATORS.read()
    cells = [
        (name, dtype)
        for name, info in opinfo.INFOS.items()
        for at, dtype in enumerate(tables.DTYPES)
        if getattr(torch, dtype) in info.supported_dtypes("cpu")
        and (not changed or rows.get(name, [""] * 4)[at] in changed)
    ]
    cells = random.Random(seed).sample(cells, count) if count else cells
    ways = []
    for (name, dtype), way in zip(
        cells, ways_of(cells, seed, with_ready_kernels()), strict=True
    ):
        ways.append(way)
        rows.setdefault(name, [""] * 4)[tables.DTYPES.index(dtype)] = way
        if way == tables.NOT:
            print(name, dtype, flush=True)
    print(tables.summary(ways))
    if not seed and not count:
        tables.OPERATORS.write({name: row for name, row in rows.items() if any(row)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="The page has seed 0.")
    parser.add_argument("--count", type=int, help="Try so many, and write nothing.")
    parser.add_argument(
        "--changed", nargs="+", metavar="WAY", help="Try only the cells that say this."
    )
    main(**vars(parser.parse_args()))
