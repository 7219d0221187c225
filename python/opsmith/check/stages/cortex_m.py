"""The cortex-m stage: the core on a 32-bit microcontroller, with no heap and a small stack."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from opsmith.check.context.subject import Subject
from opsmith.check.deep import emulating
from opsmith.check.deep.replaying import Replay, replay
from opsmith.check.faults import DoesNotApply, Fault, define
from opsmith.check.variations.call import Call
from opsmith.system.paths import cpp_dir

_PACKAGES = {
    "arm-none-eabi-g++": "gcc-arm-none-eabi",
    "qemu-system-arm": "qemu-system-arm",
}
_BOARD = ("-machine", "mps2-an386", "-nographic", "-monitor", "none", "-serial", "none")
_MAX_ELEMENTS = 1 << 14
# From cpp/check/replay/board/board.h.
_USED_HEAP, _FAULTED, _OUT_OF_MEMORY = 70, 71, 72
_NOT_PORTABLE = re.compile(
    r"\b(size_t|u?intptr_t|ptrdiff_t)\b|(?<!long )\blong\b(?! long)|(?<!signed )\bchar\b|\dU?L\b"
)
_ALLOCATES = re.compile(
    r"\b(new|[mc]alloc|aligned_alloc|vector|string|map|set|make_unique|stable_sort)\b"
)
_HAS_ARRAY = re.compile(r"\w[\w>*]* \w+\[[^]]+\]\s*[;={[]|\barray<|\balloca\b")
_SKIP = 'If it never runs on a microcontroller, add "cortex-m" to skip in opsmith.toml.'

define(
    "cortex-m-differs",
    "kernel",
    "size_t, long and pointers have 32 bits there. Use int64_t or uint64_t for a value "
    f"that needs more. {_SKIP}",
)
define(
    "uses-heap",
    "kernel",
    f"Set scratch = true, reserve the memory in plan() and take it in compute(). {_SKIP}",
)
define(
    "stack-too-large",
    "kernel",
    "Keep large arrays in scratch memory, and avoid deep recursion. If your device has a "
    "larger stack, set stack_bytes in opsmith.toml.",
)


def run(subject: Subject) -> str:
    if "cortex-m" in subject.description.skip:
        raise DoesNotApply("opsmith.toml skips it")
    compiler, emulator = emulating.programs(_PACKAGES)
    _require_libraries(compiler)
    options = {
        "CMAKE_TOOLCHAIN_FILE": str(cpp_dir("check") / "replay/board/toolchain.cmake"),
        "CMAKE_CXX_COMPILER": compiler,
    }
    program = emulating.built_for("a Cortex-M", subject, options)
    # qemu puts the program's path before its arguments.
    shutil.copy(program, subject.session.folder / "replay.elf")
    command = [emulator, *_BOARD, "-semihosting", "-kernel", "replay.elf"]
    count = deepest = 0
    limit = subject.description.stack_bytes
    for calls, found in _replays(subject, command):
        for call, used in zip(calls, found.stack_bytes, strict=False):
            if used > limit:
                cause = (
                    f"the core takes {used:,} bytes of stack, and {limit:,} are allowed"
                )
                raise _fault(subject, "stack-too-large", call, cause, _HAS_ARRAY)
        if wrong := emulating.first_wrong(subject, calls, found):
            cause = f"{wrong[1]}. Here it is right"
            raise _fault(subject, "cortex-m-differs", wrong[0], cause, _NOT_PORTABLE)
        last = calls[min(len(found.outputs), len(calls) - 1)]
        if found.status == _USED_HEAP:
            raise _fault(
                subject, "uses-heap", last, "the core allocates memory", _ALLOCATES
            )
        if found.status not in (0, _OUT_OF_MEMORY):
            end = "faults" if found.status == _FAULTED else "stops the processor"
            raise _fault(
                subject, "cortex-m-differs", last, f"the core {end}", _NOT_PORTABLE
            )
        count += len(found.outputs)
        deepest = max([deepest, *found.stack_bytes])
    if not count:
        raise DoesNotApply("no call fits the board's 16 MB")
    return f"{count} calls right, with no heap and {deepest:,} bytes of stack"


def _replays(
    subject: Subject, command: list[str]
) -> Iterator[tuple[list[Call], Replay]]:
    """Start again after each call that the board has no memory for."""
    calls = emulating.calls_within(subject, _MAX_ELEMENTS)
    while calls:
        found = replay(subject, calls, command, settings={}, on_board=True)
        yield calls, found
        calls = calls[len(found.outputs) + 1 :]


def _require_libraries(compiler: str) -> None:
    for library, package in (
        ("librdimon.a", "libnewlib-arm-none-eabi"),
        ("libstdc++.a", "libstdc++-arm-none-eabi-newlib"),
    ):
        command = [compiler, f"-print-file-name={library}"]
        if not Path(subprocess.check_output(command, text=True).strip()).is_absolute():
            raise DoesNotApply(f"install {package}")


def _fault(
    subject: Subject, entry: str, call: Call, cause: str, likely: re.Pattern[str]
) -> Fault:
    return emulating.at_line(
        subject, Fault(entry, f"On a Cortex-M4, on {call.label}, {cause}."), likely
    )
