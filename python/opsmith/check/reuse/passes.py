"""The last pass of each of a project's jobs, in the cache."""

import contextlib
import dataclasses
import json
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import opsmith
from opsmith.check.events import KEPT_FOLDER, TRACE_FILE
from opsmith.check.pipeline import Job
from opsmith.check.products import Products
from opsmith.check.report import Stage
from opsmith.check.reuse.inputs import Files
from opsmith.system.digests import file_digest, value_digest
from opsmith.system.paths import cache_dir, remove_unused
from opsmith.system.traces import LOGS_VARIABLE, SKIP_VARIABLE, stamp

# These differ from one shell or test to the next. A job never sees them, so it cannot care.
_PASSING_VARIABLE = re.compile(
    r"(_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|TMUX(_PANE)?|PYTEST_\w+|(SSH|VSCODE)_\w+"
    rf"|\w*_SESSION(_ID)?|OPSMITH_FORK_SERVERS|{SKIP_VARIABLE})$"
)
# The parts of the cache that hold nothing but what follows from other files.
_DERIVED = ("builds", "ccache", "checks", "extensions", "passes")
_TUPLES = ("untried", "limits")
_UNUSED_DAYS = 30


def job_environment() -> dict[str, str]:
    return {
        n: value for n, value in os.environ.items() if not _PASSING_VARIABLE.match(n)
    }


def installation() -> str:
    """Sum up Python, its packages and Opsmith, much of which the fork server read unseen."""
    folders = (Path(entry) for entry in sys.path if Path(entry).is_dir())
    packages = {
        str(p): stamp(f"{p}/RECORD") for f in folders for p in f.glob("*.*-info")
    }
    own = Path(opsmith.__file__).parent
    code = {str(file): file_digest(file) for file in own.rglob("*.py")}
    return value_digest([sys.version, sys.executable, packages, code])


class Passes:
    def __init__(
        self, file: Path, products: Products, circumstances: Mapping[str, object]
    ) -> None:
        """:param circumstances: All else that a result may depend on, as JSON values."""
        self._folder = cache_dir() / "passes" / value_digest(str(file))
        self._products = products
        self._files = Files(
            file.parent, {"build": products.folder, "packages": products.packages}
        )
        environment = job_environment()
        environment.pop(LOGS_VARIABLE, None)
        self._shared = value_digest([circumstances, environment, platform.uname()[:5]])

    def recall(self, job: Job, timeout: float) -> list[Stage] | None:
        """Return the job's stages, if they passed on all that it would read now."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(self._file(job).read_bytes())
            found = {(s["name"], s["operator"]): s for s in record["stages"]}
            stages = [
                Stage(**found[step] | {k: tuple(found[step][k]) for k in _TUPLES})
                for step in job.steps
            ]
            is_same = record["key"] == self._key(job) and record["timeout"] <= timeout
            if is_same and self._files.are_unchanged(record["inputs"]):
                self._folder.touch()
                return stages
        return None

    def kept(self, job: Job) -> Path:
        """The folder of the files that a job has left for `pack`."""
        return self._file(job).with_suffix(f".{KEPT_FOLDER}")

    def forget(self, job: Job) -> None:
        with contextlib.suppress(OSError):
            self._file(job).unlink()
        shutil.rmtree(self.kept(job), ignore_errors=True)

    def save(
        self,
        job: Job,
        stages: Sequence[Stage],
        folder: Path,
        started_ns: int,
        timeout: float,
    ) -> None:
        """Keep the pass of the job that ran in ``folder``, if its inputs are known."""
        ignored = [str(cache_dir() / name) for name in _DERIVED]
        ignored += [] if job.calls_executorch else self._products.executorch
        inputs = self._files.used_by(folder / TRACE_FILE, ignored, started_ns)
        if inputs is None:
            return
        with contextlib.suppress(OSError):  # Then the next check runs it again.
            if not self._folder.exists():
                remove_unused(self._folder.parent, _UNUSED_DAYS)
            self._folder.mkdir(parents=True, exist_ok=True)
            self.forget(job)
            if (folder / KEPT_FOLDER).is_dir():
                (folder / KEPT_FOLDER).rename(self.kept(job))
                inputs |= self._files.of_folder(self.kept(job))
            reused = (dataclasses.replace(s, seconds=0.0, reused=True) for s in stages)
            record = {
                "key": self._key(job),
                # It passes under any limit that it passed under, or came in below.
                "timeout": min(timeout, max(stage.seconds for stage in stages)),
                "inputs": inputs,
                "stages": list(map(dataclasses.asdict, reused)),
            }
            with tempfile.NamedTemporaryFile(
                "w", dir=self._folder, delete=False
            ) as file:
                json.dump(record, file)
            Path(file.name).replace(self._file(job))

    def _file(self, job: Job) -> Path:
        return self._folder / f"{value_digest(job.name)}.json"

    def _key(self, job: Job) -> str:
        return value_digest([self._shared, repr(job.subjects)])
