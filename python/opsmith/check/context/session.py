"""One check, as the process that runs the operator sees it."""

import contextlib
import glob
import json
import os
import pkgutil
import re
import sys
import textwrap
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from opsmith._upstream.operators import Operator, find_operator
from opsmith.check.context.saving import save
from opsmith.check.events import DATA_FILE, EVENTS_FILE, LOG_FILE, log_since
from opsmith.check.faults import DEEP_HINT, ENTRIES, Diagnosis, Fault
from opsmith.check.products import Products
from opsmith.project.description import Description
from opsmith.project.layout import GENERATED_MODULES
from opsmith.project.lock import edited_glue

_MESSAGE_LINES = 4
_MESSAGE_WIDTH = 300
_NATIVE_LOG = re.compile(r"\.(cpp|cc|h):\d+\]")


@dataclass
class Loaded:
    """What loading the project left, for all of its operators."""

    #: Python that loads it again. It is empty until the first operator's load stage.
    script: list[str] = field(default_factory=list)
    #: Why each library failed, of those that Python code tried to load.
    failures: dict[str, str] = field(default_factory=dict)
    #: The ExecuTorch kernels that the project's libraries registered.
    kernels: set[str] = field(default_factory=set)
    #: The operators that its Python defined, even if they are gone again.
    defined: set[str] = field(default_factory=set)
    #: What the reproducer's data file holds.
    saved: object = None


@dataclass
class Session:
    description: Description
    products: Products
    folder: Path
    loaded: Loaded
    #: The lines that follow the loading in every reproducer.
    prelude: list[str] = field(default_factory=list)
    #: Seconds that each step may take, unless the user has set a limit.
    patience: float = 0
    _attempt: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def operator(self) -> Operator:
        return find_operator(str(self.description.operator))

    @cached_property
    def kernel_operator(self) -> Operator:
        return find_operator(str(self.description.lowers_to))

    @cached_property
    def core_operator(self) -> Operator:
        """The operator that runs the project's kernel, even if the name is PyTorch's."""
        return find_operator(str(self.description.twin or self.description.operator))

    @cached_property
    def _events(self) -> int:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        return os.open(self.folder / EVENTS_FILE, flags, 0o666)

    @cached_property
    def _log_file(self) -> Path:
        return self.folder / LOG_FILE

    @cached_property
    def _data_file(self) -> str:
        return f"{self.folder}/{DATA_FILE}"

    def emit(self, event: dict[str, Any]) -> None:
        os.write(self._events, f"{json.dumps(event)}\n".encode())

    def attempt(
        self,
        doing: str,
        script: str = "",
        *,
        data: object = None,
        command: str = "",
        if_crash: Diagnosis | None = None,
        is_guarded: bool = False,
        suspect: object = None,
    ) -> None:
        """Say what comes next, so that its failure or crash can be told and repeated.

        :param doing: The subject of a sentence: "Calling the operator on sample 1".
        :param script: Python that does the same, after the prelude. It sees ``data``.
        :param is_guarded: Whether the script needs the library with the guard zones.
        :param suspect: A call that another process should look into, if it crashes.
        """
        lines = [*self.loaded.script, *self.prelude]
        if data is not None:
            if data is not self.loaded.saved:
                save(self._data_file, data, suspect)
                self.loaded.saved = data
            lines.append(f"data = pickle.load(open({self._data_file!r}, 'rb'))")
        sys.stdout.flush()
        sys.stderr.flush()
        self._attempt = {
            "doing": doing,
            "script": "\n".join([*lines, script.strip(), ""]),
            "command": command,
            "is_guarded": is_guarded,
            "patience": self.patience,
            "log_offset": self._log_file.stat().st_size,
            "is_suspect": suspect is not None and if_crash is None,
        }
        self.emit({"attempt": self._record(if_crash or Diagnosis("crash"))})

    def finding(self, fault: Fault) -> dict[str, Any]:
        sys.stderr.flush()
        record = self._record(fault.diagnosis)
        symptom = log_since(self.folder, self._attempt["log_offset"]).splitlines()
        if error := fault.__cause__:
            # Python's log repeats the exception; ExecuTorch's is all that explains it.
            symptom = [line for line in symptom if _NATIVE_LOG.search(line)]
            symptom.append(summary(error))
            record["file"] = self._own_line(error, fault.diagnosis) or record["file"]
        symptom = fault.symptom.splitlines() or symptom
        own_folder = f"{self.description.folder}/"
        glue = edited_glue(self.description.folder, ENTRIES[record["entry"]].glue)
        return record | {
            "file": fault.file or glue or record["file"],
            "smallest": fault.smallest,
            "command": fault.command or record["command"],
            "symptom": "\n".join(filter(None, symptom)).replace(own_folder, ""),
        }

    def resolve(self, role: str) -> Any:
        """Import the function that the description names for a role."""
        name = getattr(self.description, role)
        self.attempt(f"Importing {name}", f"pkgutil.resolve_name({name!r})")
        with self.blaming(
            Diagnosis("python-error", f"{name} cannot be imported.", role)
        ):
            return pkgutil.resolve_name(name)

    @contextlib.contextmanager
    def blaming(self, diagnosis: Diagnosis) -> Iterator[None]:
        """Turn an exception in the block, which runs the user's code, into a fault."""
        try:
            yield
        except Fault:
            raise
        except (Exception, SystemExit) as error:
            raise Fault.of(diagnosis) from error

    def unexpected(self, error: Exception) -> Fault:
        fault = Fault("python-error", f"{self._attempt['doing']} raised an exception.")
        fault.__cause__ = error
        return fault

    def _record(self, diagnosis: Diagnosis) -> dict[str, Any]:
        entry = ENTRIES[diagnosis.entry]
        fix = diagnosis.fix or entry.fix
        if not self.description.bound_as:  # Only a generated core can run alone.
            fix = fix.removesuffix(DEEP_HINT).strip()
        return self._attempt | {
            "entry": diagnosis.entry,
            "cause": diagnosis.cause,
            "fix": fix,
            "file": self.description.file_for(diagnosis.role or entry.role),
        }

    def _own_line(self, error: BaseException, diagnosis: Diagnosis) -> str:
        """Find the deepest line of the project's own Python that an error came through."""
        if diagnosis.entry in (
            "no-fake-kernel",
            "no-out-variant",
            "out-variant-differs",
            "shape-unchecked",
            "argument-unchecked",
            "built-in-fault",
            "composite-kernel",
            "undefined-symbol",
        ):
            return ""  # Something is absent; the line that missed it is not at fault.
        places = [
            (f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)
        ]
        # Tracers and lowering quote the line that a node came from.
        quoted = re.findall(r'File "(.+?)", line (\d+)', str(error))
        places += [(name, int(line)) for name, line in quoted]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
        for name, line in reversed(places):
            path = Path(name)
            if (built := self.products.packages) and path.is_relative_to(built):
                copied = path.relative_to(built)
                originals = self.description.folder.glob(
                    f"**/{glob.escape(str(copied))}"
                )
                path = min(originals, key=lambda found: len(found.parts), default=path)
            if path.is_relative_to(self.description.folder) and not {
                "site-packages",
                GENERATED_MODULES,
            } & set(path.parts):
                return f"{os.path.relpath(path, self.description.folder)}:{line}"
        return ""


def summary(error: BaseException) -> str:
    paragraph = str(error).strip().partition("\n\n")[0]
    lines = f"{type(error).__name__}: {paragraph}".splitlines()[:_MESSAGE_LINES]
    return "\n".join(textwrap.shorten(line, _MESSAGE_WIDTH) for line in lines)
