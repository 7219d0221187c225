"""Why a program that runs from Python fails in the C++ runner."""

import subprocess
from pathlib import Path

from opsmith._upstream import executorch
from opsmith.check.context.subject import Program, Subject, Trial
from opsmith.check.faults import Fault, define
from opsmith.project.layout import TARGETS
from opsmith.system.processes import describe_exit

_OUT_OF_MEMORY = ("MemoryAllocationFailed", "0x21")


define(
    "kernel-not-linked",
    "cmake",
    "Link the library that has the kernel to the runner.",
    TARGETS,
)
define(
    "kernel-dropped",
    "cmake",
    "Link a static library with $<LINK_LIBRARY:WHOLE_ARCHIVE,...>, and a shared one "
    "with --no-as-needed. A generated project's ::kernels target does that.",
    TARGETS,
)
define(
    "no-scratch-memory",
    "runner",
    "Give the method a temp allocator with room for the kernel's scratch. Module's "
    "default one grows as needed.",
)
define(
    "runner-differs",
    "runner",
    "Compare how the runner loads the program and its inputs with the template's.",
)


def why_failed(
    subject: Subject,
    runner: str,
    program: Program,
    trial: Trial,
    result: subprocess.CompletedProcess[str],
) -> Fault:
    assert program.method
    listing = subprocess.run(
        [runner, "--list"], capture_output=True, text=True, errors="replace"
    )
    if listing.returncode < 0:
        entry = "two-copies" if "Re-registering" in listing.stderr else "crash-on-load"
        return Fault(
            entry,
            f"The runner {describe_exit(listing.returncode)} before main().",
            "cmake",
        )
    if listing.returncode == 0:
        linked = set(listing.stdout.splitlines())
        for operator in program.method.operators:
            if f"kernel {operator}" not in linked:
                return _why_absent(subject, operator)
        for backend in program.method.delegates:
            if f"backend {backend}" not in linked:
                return _why_no_backend(subject, backend)
    if any(sign in result.stderr for sign in _OUT_OF_MEMORY):
        cause = "A kernel asks for scratch memory, which Python's runtime has and the runner lacks."
        return Fault("no-scratch-memory", cause)
    how = describe_exit(result.returncode)
    return Fault(
        "runner-differs", f"On {trial.label} the runner {how}. From Python it works."
    )


def _why_absent(subject: Subject, operator: str) -> Fault:
    if dropped := _dropped(subject, operator):
        return dropped
    cause = f"The runner is linked to no library that has {operator}."
    return Fault("kernel-not-linked", cause, fix=_from_wheel(operator))


def _why_no_backend(subject: Subject, backend: str) -> Fault:
    cause = f"The program delegates to {backend}, which the runner lacks."
    return _dropped(subject, backend) or Fault(
        "missing-backend", cause, fix=_from_wheel(backend)
    )


def _dropped(subject: Subject, name: str) -> Fault | None:
    for library in map(Path, subject.session.products.runner_libraries):
        if name.encode() + b"\0" in library.read_bytes():
            return Fault(
                "kernel-dropped",
                f"{library.name} has {name} and is linked to the runner, but the "
                "linker left it out because nothing calls it by name.",
            )
    return None


def _from_wheel(name: str) -> str:
    found = executorch.wheel_library_with(name)
    return f"The wheel has it in {found[0].name}: {found[1]}." if found else ""
