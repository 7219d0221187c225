"""Keep a passed run, with all that it depended on, and tell when it is out of date."""

import dataclasses
import functools
import importlib.metadata
import importlib.util
import json
from collections import defaultdict
from pathlib import Path

from opsmith.digests import file_digest
from opsmith_site.execution import TRACE_FILE
from opsmith_site.requirements import package_version
from opsmith_site.tutorial import CellOutput, Outcome, Status, Tutorial

_RECORD_FILE = "record.json"
_VERSION = 1

# These shape every run's output, though the tutorial's process does not import them.
_MACHINERY = [
    Path(__file__).parent / name
    for name in (
        "execution.py",
        "scrubbing.py",
        "child/sitecustomize.py",
        "child/run_cells.py",
    )
]


def save(outcome: Outcome, tools: dict[str, str | None], started_ns: int) -> None:
    """Record a run that began at ``started_ns``, from the trace in its folder."""
    traced = defaultdict(set)
    for line in (outcome.folder / TRACE_FILE).read_bytes().splitlines():
        kind, subject = json.loads(line)
        traced[kind].add(subject)
    read = {_source_of(path) for path in traced["file"]}
    files = {
        path for path in read if path.is_file() and path.parent != outcome.folder
    } | {
        outcome.tutorial.script,
        *_MACHINERY,
    }
    packages = {
        name for module in traced["package"] for name in _owners().get(module, ())
    }
    outcome.files = sorted(files)
    outcome.compiled = sorted(traced["compiled"])
    record = {
        "version": _VERSION,
        "tools": tools,
        "packages": {name: package_version(name) for name in sorted(packages)},
        "files": {
            # The run may have seen either version of a file that was edited meanwhile.
            str(path): None
            if path.stat().st_ctime_ns > started_ns
            else file_digest(path)
            for path in sorted(files)
        },
        "compiled": outcome.compiled,
        "seconds": outcome.seconds,
        "stderr": outcome.stderr,
        "outputs": [dataclasses.asdict(output) for output in outcome.outputs],
    }
    partial = outcome.folder / f"{_RECORD_FILE}.partial"
    partial.write_text(json.dumps(record, indent=1))
    partial.replace(outcome.folder / _RECORD_FILE)


def load(
    tutorial: Tutorial, folder: Path, tools: dict[str, str | None]
) -> Outcome | str:
    """Return the recorded run if it still holds, or else the reason why not."""
    try:
        record = json.loads((folder / _RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        return "it has no passed run"
    if record["version"] != _VERSION or str(tutorial.script) not in record["files"]:
        return "it has no passed run"
    for name in tools | record["tools"]:
        if tools.get(name) != record["tools"].get(name):
            return f"{name} changed"
    for name, version in record["packages"].items():
        if package_version(name) != version:
            return f"{name} changed"
    for path, digest in record["files"].items():
        if digest is None or file_digest(Path(path)) != digest:
            return f"{Path(path).name} changed"
    outputs = [CellOutput(**output) for output in record["outputs"]]
    if not all(
        (folder / name).is_file() for output in outputs for name in output.figures
    ):
        return "a figure is missing"
    return Outcome(
        tutorial,
        Status.PASSED,
        reused=True,
        seconds=record["seconds"],
        outputs=outputs,
        stderr=record["stderr"],
        compiled=record["compiled"],
        files=[Path(path) for path in record["files"]],
        folder=folder,
    )


def _source_of(path: str) -> Path:
    """An import opens the cached bytecode, when there is some, and not the source."""
    if Path(path).parent.name == "__pycache__" and path.endswith(".pyc"):
        return Path(importlib.util.source_from_cache(path))
    return Path(path)


@functools.cache
def _owners() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())
