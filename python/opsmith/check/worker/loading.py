"""The load stage: the libraries, then the Python module, then the operator's name."""

import ctypes
import difflib
import importlib
import os
import re
import sys
from pathlib import Path

from opsmith import executorch_internals, torch_internals
from opsmith.build import LoadError
from opsmith.build.loading import trial_load
from opsmith.check.symbols import demangled, explain_undefined
from opsmith.check.worker.session import Diagnosis, Fault, Session
from opsmith.check.worker.subject import Subject


def check_load(subject: Subject) -> str:
    session, description = subject.session, subject.description
    session.prelude += [
        "import copy, pkgutil, sys",
        "import torch",
        f"sys.path.insert(0, {str(description.folder)!r})",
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
        session.attempt(
            f"Loading {library.name}", line, if_crash=Diagnosis("two-copies", clash)
        )
        ctypes.CDLL(str(library))
        session.prelude.append(line)
    if description.executorch:
        subject.own_kernels = _kernel_names() - built_in
    if description.module:
        _import_module(session, description.module)

    for name in dict.fromkeys([description.lowers_to, description.operator]):
        _require_operator(session, name)
    session.prelude.append(_lookup_line(description.operator))
    session.prelude.append(
        f"reference = pkgutil.resolve_name({description.reference!r})"
    )
    return str(subject.schema)


def _kernel_names() -> set[str]:
    return {kernel.name for kernel in executorch_internals.registered_kernels()}


def _try_alone(session: Session, library: Path) -> None:
    session.attempt(
        f"Loading {library.name}", f"torch.ops.load_library({str(library)!r})"
    )
    try:
        trial_load(library)
    except LoadError as error:
        if undefined := re.search(r"undefined symbol: (\w+)", str(error)):
            raise Fault(*explain_undefined(demangled(undefined[1]))) from OSError(
                undefined[0]
            )
        if "does not load" in str(error):
            raise Fault("undefined-symbol", str(error)) from None
        output = str(error).partition("\n")[2]
        print(output, file=sys.stderr)
        is_torch = str(library) in session.products.torch
        entry = "two-copies" if "Re-registering" in output else "crash-on-load"
        cause = f"{library.name} ends any process that loads it."
        raise Fault(entry, cause, "torch" if is_torch else "executorch") from None


def _import_module(session: Session, module: str) -> None:
    script = f"import {module}"
    crash = Diagnosis("crash-on-load", role="module")
    is_watching = True

    def watch_loads(event: str, arguments: tuple[object, ...]) -> None:
        """The module may load libraries of its own, and hide how that went."""
        nonlocal is_watching
        if not is_watching or event != "ctypes.dlopen" or not arguments[0]:
            return
        path = Path(os.fsdecode(arguments[0]))  # type: ignore[arg-type]
        if "site-packages" in path.parts or not path.is_absolute():
            return
        is_watching = False
        try:
            trial_load(path)
        except LoadError as error:
            session.failed_loads[path.name] = str(error).partition("\n")[0]
            if "does not load" not in str(error) and session.products.torch:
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
        with session.blaming(
            Diagnosis("python-error", f"{module} cannot be imported.")
        ):
            importlib.import_module(module)
    except Fault:
        # A fake kernel for an operator that is absent fails too; name the deeper cause.
        if session.products.torch and not _exists(session.description.lowers_to):
            _require_operator(session, session.description.lowers_to)
        raise
    finally:
        is_watching = False
    session.prelude.append(script)


def _exists(name: str) -> bool:
    try:
        torch_internals.find_operator(name)
    except AttributeError:
        return False
    return True


def _require_operator(session: Session, name: str) -> None:
    session.attempt(f"Looking up {name}", _lookup_line(name))
    try:
        torch_internals.find_operator(name)
    except AttributeError as error:
        if session.failed_loads:
            raise swallowed_load(session) from error
        known = torch_internals.schemas_in(name.partition("::")[0])
        close = difflib.get_close_matches(name, known, n=3, cutoff=0)
        found = (
            f"Its namespace has {', '.join(close)}."
            if close
            else "Its namespace is empty."
        )
        raise Fault("unknown-operator", f"Nothing defines {name}. {found}") from error


def swallowed_load(session: Session) -> Fault:
    reason = next(iter(session.failed_loads.values()))
    return Fault(
        "swallowed-load-error",
        f"{session.description.module} tried to load a library and hid the error: {reason}",
    )


def _lookup_line(name: str) -> str:
    return (
        f"op = torch.ops.{name.replace('::', '.')}{'' if '.' in name else '.default'}"
    )
