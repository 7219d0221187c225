"""Check a project's values, and then have a process of its own time it."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opsmith.bench.results import Benchmark, Comparison, Timing
from opsmith.check import check
from opsmith.check.events import LOG_FILE
from opsmith.check.stages import build
from opsmith.errors import OpsmithError
from opsmith.project.reading import read_project
from opsmith.system.processes import describe_exit, process_group

_LOG_LINES = 10


def bench(
    project: str | os.PathLike[str] = ".",
    *,
    operator: str | Sequence[str] = (),
    on_comparison: Callable[[Comparison], None] | None = None,
) -> Benchmark:
    """Time a project's operators on their samples, unless one gives wrong values.

    :param project: A description file, or a folder that holds ``opsmith.toml``.
    :param operator: The names of those to time. The default is all.
    :param on_comparison: Hears of each result as it is ready.
    :raises DescriptionError: The description is missing or unusable.
    """
    report = check(project, until="values", operator=operator)
    if not report.ok:
        return Benchmark(report)
    described, comparisons = read_project(project), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        products = build.run(described, folder, with_runner=False, timeout=None)
        job = {
            "description": str(described.file),
            "operators": [s.operator for s in report.stages if s.name == "load"],
            "products": dataclasses.asdict(products),
            "folder": name,
        }
        command = [
            sys.executable,
            "-P",
            "-m",
            "opsmith.bench.measuring",
            json.dumps(job),
        ]
        with (
            (folder / LOG_FILE).open("w") as log,
            process_group(command, stdout=subprocess.PIPE, stderr=log) as process,
        ):
            assert process.stdout
            for line in process.stdout:
                comparisons.append(_comparison(json.loads(line)))
                if on_comparison:
                    on_comparison(comparisons[-1])
            status = process.wait()
        if status:
            lines = (folder / LOG_FILE).read_text(errors="replace").splitlines()
            raise OpsmithError(
                f"The timing process {describe_exit(status)}. `opsmith check` may say why.\n"
                + "\n".join(lines[-_LOG_LINES:])
            )
    return Benchmark(report, tuple(comparisons))


def _comparison(record: dict[str, Any]) -> Comparison:
    timings: dict[str, Any] = {
        key: record[key] and Timing(**record[key]) for key in ("kernel", "reference")
    }
    return Comparison(**record | timings)
