"""The sanitizers stage: the core under ASan, UBSan and TSan."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from opsmith.build import BuildError, find_toolchain
from opsmith.check.context.subject import Subject
from opsmith.check.deep.replaying import (
    build_replay,
    calls_to_replay,
    first_error,
    replay,
)
from opsmith.check.faults import DEEP_HINT, ENTRIES, DoesNotApply, Fault, define
from opsmith.check.variations.call import Call, Kind
from opsmith.system.processes import describe_exit

_MEMORY = "-fsanitize=address,undefined -fno-sanitize-recover=all"
_THREADS = "-fsanitize=thread"
_SETTINGS = {
    # The values stage has looked for leaks, and a container may forbid this way of it.
    "ASAN_OPTIONS": "detect_leaks=0:handle_abort=1:handle_sigill=1:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1",
    # TSan cannot see how OpenMP's own threads wait for one another.
    "OMP_THREAD_LIMIT": "1",
}
_HEADLINE = re.compile(
    r"(?:ERROR|WARNING): \w+Sanitizer: (data race|[\w-]+)|runtime error: (.*)"
)

define(
    "undefined-behavior",
    "kernel",
    "Fix that line. It may give right results today, and will not with every compiler.",
)


def run(subject: Subject) -> str:
    calls = calls_to_replay(subject)
    for flags in (_MEMORY, _THREADS):
        _require_runtime(subject, flags)
    memory, threads = (_build(subject, flags) for flags in (_MEMORY, _THREADS))
    _run(subject, calls, [memory])
    if "threads" in subject.description.skip:
        return f"{len(calls)} calls under ASan and UBSan"
    # Which thread touches what does not depend on the odd values and dtypes.
    plain = [call for call in calls if call.kinds <= {Kind.SIZES, Kind.NUMBERS}]
    _run(subject, plain or calls, [*_fixed_addresses(), threads], "twice")
    return f"{len(calls)} calls under ASan and UBSan, {len(plain)} under TSan"


def _fixed_addresses() -> list[str]:
    """Older sanitizers cannot start under the address randomisation of newer kernels."""
    command = ["setarch", platform.machine(), "-R"]
    return command if _succeeds([*command, "true"]) else []


def _require_runtime(subject: Subject, flags: str) -> None:
    probe = str(subject.session.folder / "probe")
    compile = [*find_toolchain().compiler, *flags.split(), "-xc++", "-", "-o", probe]
    if not _succeeds(compile, "int main() {}"):
        raise DoesNotApply(
            f"the compiler cannot link {flags.split()[0]}: install its sanitizer libraries "
            "(libasan, libubsan and libtsan for gcc, libclang-rt-dev for clang)"
        )


def _succeeds(command: list[str], text: str = "") -> bool:
    try:
        return not subprocess.run(
            command, input=text.encode(), capture_output=True
        ).returncode
    except OSError:
        return False


def _build(subject: Subject, flags: str) -> Path:
    options = {
        "CMAKE_CXX_FLAGS": f"{os.environ.get('CXXFLAGS', '')} {flags} -g1".strip(),
        "CMAKE_CXX_FLAGS_RELEASE": "-O1",
    }
    try:
        return build_replay(subject, options)
    except BuildError as error:
        raise DoesNotApply(
            f"the core does not build alone: {first_error(error)}"
        ) from None


def _run(
    subject: Subject, calls: list[Call], program: list[str | Path], *words: str
) -> None:
    found = replay(subject, calls, program, *words, settings=_SETTINGS)
    if not found.status:
        return
    headline = _HEADLINE.search(found.log)
    if not headline and "Sanitizer" in found.log and not found.outputs:
        raise DoesNotApply(
            f"a sanitizer cannot start here: {found.log.splitlines()[0]}"
        )
    call = calls[min(len(found.outputs), len(calls) - 1)]
    what = (headline[1] or headline[2]) if headline else describe_exit(found.status)
    places = _own_places(subject, found.log)
    entry = "data-race" if what == "data race" else "undefined-behavior"
    fault = Fault(
        entry,
        f"On {call.label}, a sanitizer reports: {what}.",
        fix=ENTRIES[entry].fix.removesuffix(DEEP_HINT).strip(),
    )
    fault.file = places[0] if places else ""
    print(
        *([headline[0]] if headline else []),
        *places[:3],
        sep="\n  at ",
        file=sys.stderr,
    )
    raise fault


def _own_places(subject: Subject, log: str) -> list[str]:
    folder = re.escape(str(subject.description.folder))
    places = re.findall(rf"{folder}/([^:\n]+:\d+)", log)
    generated = Path(subject.description.generated)
    glue = tuple(f"{generated / name}/" for name in ("support", "bindings"))
    return [place for place in dict.fromkeys(places) if not place.startswith(glue)]
