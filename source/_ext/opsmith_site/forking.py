"""Start each tutorial's process as a fork of one that has done its slowest imports."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from opsmith.system.forking import Fork, ForkServers
from opsmith_site.trace import TRACE_FILE, logging_to, tracing_variables
from opsmith_site.tutorial import Tutorial

# Imports register operators, so a tutorial gets only those that it would make itself.
_SLOW_IMPORTS = ("torch", "executorch.exir")
_HASTEN = "opsmith._upstream.hastening:hasten_export"


class TutorialServers(contextlib.ExitStack):
    """A server for each set of imports. The checks that tutorials run share theirs too."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        self._servers = self.enter_context(ForkServers(is_private=True))
        self._environment = {
            **os.environ,
            **tracing_variables(),
            **self._servers.variables,
            "MPLBACKEND": "agg",
            "NO_COLOR": "1",
            "COLUMNS": "88",
            "PYTHONUTF8": "1",
            "PYTHONUNBUFFERED": "1",
        }
        self._environment.pop("PYTHONOPTIMIZE", None)  # It switches assertions off.

    def fork(self, tutorial: Tutorial, folder: Path, work: Path) -> Fork:
        """Start the job in ``folder``."""
        modules = _slow_imports(tutorial)
        imported = self._folder / "-".join([TRACE_FILE, *modules])
        server = self._servers.server(modules, self._environment | logging_to(imported))
        name = {"OPSMITH_SITE_TUTORIAL": tutorial.name}
        return server.fork(
            "run_cells:main",
            [str(folder), str(imported)],
            after=[*modules, *[_HASTEN] * (modules == _SLOW_IMPORTS)],
            cwd=work,
            environment=self._environment | logging_to(folder / TRACE_FILE) | name,
            stdout=folder / "stdout",
            stderr=folder / "stderr",
        )


def _slow_imports(tutorial: Tutorial) -> tuple[str, ...]:
    code = "\n".join(cell.code for cell in tutorial.cells)
    found = [
        position
        for position, module in enumerate(_SLOW_IMPORTS, 1)
        if re.search(rf"^(import|from) {re.escape(module)}\b", code, re.MULTILINE)
    ]
    return _SLOW_IMPORTS[: max(found, default=0)]  # Each imports those before it.
