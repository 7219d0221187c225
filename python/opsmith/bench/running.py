"""Make sure that a project or a model is right, and have another process time it."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from opsmith.bench.results import Benchmark, Comparison, ModelBenchmark, Timing
from opsmith.check import check
from opsmith.check.stages import build
from opsmith.model.files import Request, require_archive
from opsmith.model.worker import in_worker
from opsmith.project.description import DELEGATES
from opsmith.project.reading import read_project


def bench(
    project: str | os.PathLike[str] = ".",
    *,
    operator: str | Sequence[str] = (),
    on_comparison: Callable[[Comparison], None] | None = None,
    only_model: bool = False,
) -> Benchmark:
    """Time a project's operators and its model, unless an operator gives wrong values.

    :param project: A description file, or a folder that holds ``opsmith.toml``.
    :param operator: The names of those to time. The default is all, and the model.
    :param on_comparison: Hears of each operator's result as it is ready.
    :param only_model: Time the model, and no operator on its own.
    :raises DescriptionError: The description is missing or unusable.
    """
    report = check(project, until="values", operator=operator)
    if not report.ok:
        return Benchmark(report)
    described, comparisons = read_project(project), []

    def hear(line: str) -> None:
        comparisons.append(_comparison(json.loads(line)))
        if on_comparison:
            on_comparison(comparisons[-1])

    names = [s.operator for s in report.stages if s.name == "load" and not only_model]
    with tempfile.TemporaryDirectory() as name:
        products = build.run(described, Path(name), with_runner=False, timeout=None)
        model, profile = in_worker(
            "opsmith.bench.measuring:measure",
            *(described.file, names, products, not operator, Path(name)),
            on_step=hear,
        )
    return Benchmark(report, tuple(comparisons), model, profile)


def bench_model(
    model: str | os.PathLike[str],
    libraries: Iterable[str | os.PathLike[str]] = (),
    imports: Iterable[str] = (),
    *,
    trust: bool = False,
    delegate: str = DELEGATES[0],
    on_step: Callable[[str], None] | None = None,
) -> ModelBenchmark:
    """Lower a model as ``pack`` does, and if it is right, find where its time goes.

    The options are those of :func:`~opsmith.gaps.inspect_model`.
    """
    require_archive(Path(model).expanduser())
    request = Request.of(model, libraries, imports, trust, delegate)
    return ModelBenchmark(
        *in_worker("opsmith.bench.profiling:profile_model", request, on_step=on_step)
    )


def _comparison(record: dict[str, Any]) -> Comparison:
    timings: dict[str, Any] = {
        key: record[key] and Timing(**record[key]) for key in ("kernel", "reference")
    }
    return Comparison(**record | timings)
