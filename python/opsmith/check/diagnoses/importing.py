"""Why a project's Python module cannot be imported."""

import ctypes
import os
import re
from pathlib import Path

from opsmith._upstream.operators import (
    find_operator_if_any,
    has_kernel,
    refused_registration,
    registered_for_nothing,
)
from opsmith.check.context.session import Session
from opsmith.check.diagnoses import registering
from opsmith.check.diagnoses.symbols import demangled, explain_undefined
from opsmith.check.faults import Fault


def why_not_imported(session: Session, error: BaseException | None) -> Fault | None:
    if error is None:
        return None
    if absent := registered_for_nothing(error):
        return _loaded_too_late(session, absent)
    if (name := refused_registration(error)) is not None:
        return _why_refused(name, error)
    # torch.ops.load_library wraps the loader's error in one of its own.
    message = f"{error.__cause__ or error}"
    if not isinstance(error, ImportError | OSError):
        return None
    if undefined := re.search(r"undefined symbol: (\w+)", message):
        return explain_undefined(demangled(undefined[1]), session.description)
    if start := re.search(r"does not define module export function \((\w+)\)", message):
        return Fault(
            "python-error",
            f"A library is imported as a Python module, and has no {start[1]}.",
            fix="Load it with torch.ops.load_library. To import it, give it a module of "
            "exactly its file's name.",
        )
    is_the_loaders = "shared object file" in message or "GLIBC" in message
    return why_refused_by_loader(message) if is_the_loaders else None


def why_refused_by_loader(message: str) -> Fault:
    if needed := re.search(r"([\w.+-]+): cannot open shared object file", message):
        return Fault(
            "undefined-symbol",
            f"The loader cannot find {needed[1]}.",
            fix="If another library needs it, put its folder on that library's RPATH.",
        )
    if version := re.search(r"version .(\w+[\d.]+). not found", message):
        return Fault(
            "undefined-symbol",
            f"The library needs {version[1]}, and this Python has loaded an older runtime.",
            fix="Build it with the compiler of this environment, or update the runtime.",
        )
    return Fault("undefined-symbol", message)


def _why_refused(name: str, error: BaseException) -> Fault:
    operator = find_operator_if_any(name) if name else None
    is_composite = operator and has_kernel(operator, "CompositeImplicitAutograd")
    if is_composite and "CompositeImplicit" in str(error):
        return Fault(
            "composite-kernel",
            f"The kernel of {name} has no dispatch key, which makes it composite. "
            "PyTorch allows no fake kernel for such an operator.",
        )
    message = registering.in_a_line(str(error).partition(" The valid types")[0])
    fix = (
        registering.fix_for(message) or "Change that registration as the message says."
    )
    return Fault("python-error", f"PyTorch refuses a registration: {message}", fix=fix)


def _loaded_too_late(session: Session, name: str) -> Fault | None:
    places = [session.products.packages, session.description.folder]
    definition = f"{name.partition('::')[2]}(".encode()
    for place in filter(None, places):
        for library in sorted(Path(place).glob("*/*.so")):
            if definition in library.read_bytes() and not _is_loaded(library):
                return Fault(
                    "unknown-operator",
                    f"{os.path.relpath(library, place)} defines {name}, and is not loaded "
                    "yet when something is registered for it.",
                    "module",
                    "Import or load that library first.",
                )
    return None


def _is_loaded(library: Path) -> bool:
    try:
        ctypes.CDLL(str(library), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
