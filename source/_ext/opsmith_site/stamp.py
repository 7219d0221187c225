"""Tell when a clean build has already made the site from exactly these inputs."""

import os
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from sphinx.application import Sphinx

import opsmith
from opsmith.build import find_toolchain
from opsmith.digests import file_digest, value_digest
from opsmith_site import gallery
from opsmith_site.tutorial import Outcome

_NOT_INPUTS = {"__pycache__", "_build", "build", "dist", "notebooks"}


class Stamp:
    def __init__(self, app: Sphinx, outcomes: Iterable[Outcome]) -> None:
        self._output = Path(app.outdir)
        self._file = self._output.with_name(f"{self._output.name}.stamp")
        generated = Path(app.srcdir) / gallery.FOLDER
        roots = {
            Path(app.confdir),
            Path(opsmith.__file__).parent,
            Path(__file__).parent,
        }
        files = {file for root in roots for file in _inputs(root)}
        self._inputs = value_digest(
            [
                {
                    str(f): file_digest(f)
                    for f in files
                    if not f.is_relative_to(generated)
                },
                [
                    [o.status.value, o.reason, o.seconds, len(o.missing)]
                    for o in outcomes
                ],
                [app.builder.name, repr(app.config.overrides)],
                find_toolchain().identity(),
                sorted(
                    path.name
                    for path in Path(sysconfig.get_path("purelib")).glob("*-info")
                ),
            ]
        )

    def is_current(self) -> bool:
        return self._file.is_file() and self._file.read_text() == self._text()

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)

    def write(self) -> None:
        self._file.write_text(self._text())

    def _text(self) -> str:
        written = {str(path): path.stat().st_mtime_ns for path in _inputs(self._output)}
        return f"{self._inputs} {value_digest(written)}"


def _inputs(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        folders[:] = [
            f for f in folders if f not in _NOT_INPUTS and not f.startswith(".")
        ]
        yield from (Path(parent, name) for name in names)
