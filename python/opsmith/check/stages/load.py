"""The load stage: the libraries, then the Python module, then the operator's name."""

import ctypes
import difflib
import importlib
import os
import re
import sys
from pathlib import Path

from opsmith._upstream import executorch, interpreting
from opsmith._upstream.operators import (
    find_operator,
    find_operator_if_any,
    noting_definitions,
    registered_for_nothing,
    schemas_in,
)
from opsmith.build import LoadError
from opsmith.build.errors import LoaderRefused
from opsmith.build.loading import trial_load
from opsmith.check.context.session import Session
from opsmith.check.context.subject import Subject
from opsmith.check.diagnoses import registering
from opsmith.check.diagnoses.importing import why_not_imported, why_refused_by_loader
from opsmith.check.diagnoses.lowering import swallowed_load
from opsmith.check.diagnoses.staleness import why_stale
from opsmith.check.diagnoses.symbols import definitions, demangled, explain_undefined
from opsmith.check.faults import Diagnosis, Fault, define
from opsmith.project.operator import OperatorName

define(
    "two-copies",
    "cmake",
    "Compile each registration into one library only, and load that library from "
    "one path only.",
)
define(
    "crash-on-load",
    "torch",
    "Look at what runs on load: static initializers, and schemas that PyTorch "
    "cannot parse or that disagree with their kernel.",
)
define(
    "unknown-operator",
    "torch",
    "Make the schema's name agree with opsmith.toml, and with each registration for it.",
)
_NAME_A_LIBRARY = (
    "Name the library that defines it under [build] in opsmith.toml, as in "
    'torch = ["target or path"], or load it before anything is registered for it.'
)


def run(subject: Subject) -> str:
    session, description = subject.session, subject.description
    if not session.loaded.script:
        _load_project(session)
    if description.is_model:
        return ""
    for name in dict.fromkeys([description.lowers_to, description.operator]):
        _require_operator(session, name)
    reference = (
        description.reference and f"pkgutil.resolve_name({description.reference!r})"
    )
    session.prelude += [
        f"op = {description.operator.in_python}",
        f"reference = {reference or 'op'}",
    ]
    return str(subject.schema)


def _load_project(session: Session) -> None:
    description = session.description
    folders = filter(None, [str(description.folder), session.products.packages])
    if interpreting.is_switched_on():
        interpreting.allow_tracing()
        session.loaded.script.append("import os; os.environ['TRITON_INTERPRET'] = '1'")
    session.loaded.script += [
        "import copy, pickle, pkgutil, sys",
        "import torch",
        *(f"sys.path.insert(0, {folder!r})" for folder in folders),
    ]
    libraries = [
        Path(name) for name in (*session.products.torch, *session.products.executorch)
    ]
    built_in = _kernel_names() if description.executorch else set()
    # Each is tried alone first, which tells a clash from a fault of its own.
    for library in libraries:
        _try_alone(session, library)
    for position, library in enumerate(libraries):
        earlier = (
            " or ".join(
                other.name
                for other in libraries[:position]
                if (str(other) in session.products.torch)
                == (str(library) in session.products.torch)
            )
            or "an earlier library"
        )
        clash = (
            f"{library.name} loads alone, so it repeats a registration of {earlier}."
        )
        line = f"torch.ops.load_library({str(library)!r})"
        crash = _owned_twice(library, libraries[:position]) or Diagnosis(
            "two-copies", clash
        )
        session.attempt(f"Loading {library.name}", line, if_crash=crash)
        ctypes.CDLL(str(library))
        session.loaded.script.append(line)
    if description.executorch:
        session.loaded.kernels = _kernel_names() - built_in
    if description.module:
        _import_module(session, description.module)


def _owned_twice(library: Path, earlier: list[Path]) -> Diagnosis | None:
    for other in earlier:
        (ours, our_names), (theirs, their_names) = map(definitions, (library, other))
        for namespace in ours & theirs if not our_names & their_names else ():
            return Diagnosis(
                "two-copies",
                f"{library.name} and {other.name} define different operators, and each "
                f"has a TORCH_LIBRARY block for {namespace}. A namespace may have only one.",
                "torch",
                "Use TORCH_LIBRARY_FRAGMENT, or STABLE_TORCH_LIBRARY_FRAGMENT, in its place.",
            )
    return None


def _kernel_names() -> set[str]:
    return {kernel.name for kernel in executorch.registered_kernels()}


def _try_alone(session: Session, library: Path) -> None:
    session.attempt(
        f"Loading {library.name}", f"torch.ops.load_library({str(library)!r})"
    )
    try:
        trial_load(library)
    except LoadError as error:
        if undefined := re.search(r"undefined symbol: (\w+)", error.output):
            raise explain_undefined(
                demangled(undefined[1]), session.description
            ) from OSError(undefined[0])
        if isinstance(error, LoaderRefused):
            raise why_refused_by_loader(str(error)) from None
        print(error.output, file=sys.stderr)
        is_torch = str(library) in session.products.torch
        entry = "two-copies" if "Re-registering" in error.output else "crash-on-load"
        thrown = registering.thrown_in(error.output)
        cause = f"{library.name} ends any process that loads it. {thrown}".strip()
        role = "torch" if is_torch else "executorch"
        raise Fault(entry, cause, role, registering.fix_for(thrown)) from None


def _import_module(session: Session, module: str) -> None:
    script = f"import {module}"
    crash = Diagnosis("crash-on-load", role="module")
    is_watching = True
    own_libraries: list[Path] = []

    def watch_loads(event: str, arguments: tuple[object, ...]) -> None:
        """The module may load libraries of its own, and hide how that went."""
        nonlocal is_watching
        if not is_watching or event != "ctypes.dlopen" or not arguments[0]:
            return
        path = Path(os.fsdecode(arguments[0]))  # type: ignore[arg-type]
        if "site-packages" in path.parts or not path.is_absolute():
            return
        is_watching = False
        own_libraries.append(path)
        try:
            trial_load(path)
        except LoadError as error:
            session.loaded.failures[path.name] = str(error).partition("\n")[0]
            if not isinstance(error, LoaderRefused) and session.products.torch:
                cause = (
                    f"It loads {path.name}, on top of the libraries in opsmith.toml."
                )
                clash = Diagnosis("two-copies", cause, "module")
                session.attempt(f"Importing {module}", script, if_crash=clash)
        finally:
            is_watching = True

    session.attempt(f"Importing {module}", script, if_crash=crash)
    sys.addaudithook(watch_loads)
    try:
        blame = Diagnosis("python-error", f"{module} cannot be imported.")
        with session.blaming(blame), noting_definitions(session.loaded.defined):
            importlib.import_module(module)
    except Fault as fault:
        # A fake kernel for an operator that is absent fails too; name the deeper cause.
        if deeper := why_not_imported(session, fault.__cause__):
            raise deeper from fault.__cause__
        if absent := registered_for_nothing(fault.__cause__):
            _require_operator(session, OperatorName.parse(absent))
        name = session.description.lowers_to
        if session.products.torch and not find_operator_if_any(str(name)):
            _require_operator(session, name)
        raise
    finally:
        is_watching = False
    session.loaded.script.append(script)
    for library in own_libraries:
        if cause := why_stale(session.description, library):
            raise Fault("stale-library", cause)


def _require_operator(session: Session, name: OperatorName) -> None:
    session.attempt(f"Looking up {name}", f"op = {name.in_python}")
    try:
        find_operator(str(name))
    except AttributeError as error:
        if session.loaded.failures:
            raise swallowed_load(session) from error
        if str(name) in session.loaded.defined:
            cause = f"{name} was defined, and went when its torch.library.Library was freed."
            fix = "Keep the Library in a variable of the module."
            raise Fault("unknown-operator", cause, "module", fix) from error
        known = schemas_in(name.namespace)
        close = difflib.get_close_matches(str(name), known, n=3, cutoff=0)
        found = (
            f"Its namespace has {', '.join(close)}."
            if close
            else "Its namespace is empty."
        )
        fix = _NAME_A_LIBRARY if not close else ""
        role = "description" if not close else ""
        raise Fault(
            "unknown-operator", f"No loaded library defines {name}. {found}", role, fix
        ) from error
