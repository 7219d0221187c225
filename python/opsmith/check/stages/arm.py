"""The arm stage: the core, compiled for 64-bit Arm and run under qemu."""

import re

from opsmith.check.context.subject import Subject
from opsmith.check.deep import emulating
from opsmith.check.deep.replaying import replay
from opsmith.check.faults import Fault, define
from opsmith.system.processes import describe_exit

_PACKAGES = {
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
    "qemu-aarch64": "qemu-user",
}
_MAX_ELEMENTS = 1 << 17
_NOT_PORTABLE = re.compile(r"(?<!signed )\bchar\b|\blong double\b|__ARM_|__aarch64__")

define(
    "arm-differs",
    "kernel",
    "Look for what differs there: plain char is unsigned, a float that does not fit "
    "saturates when cast, and code under __ARM_NEON is compiled in.",
)


def run(subject: Subject) -> str:
    compiler, emulator = emulating.programs(_PACKAGES)
    options = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_CXX_FLAGS": "",
        "CMAKE_EXE_LINKER_FLAGS": "-static",
    }
    program = emulating.built_for("Arm", subject, options)
    calls = emulating.calls_within(subject, _MAX_ELEMENTS)
    found = replay(subject, calls, [emulator, program], settings={})
    if wrong := emulating.first_wrong(subject, calls, found):
        cause = f"On Arm, on {wrong[0].label}, {wrong[1]}. Here it is right."
    elif found.status:
        label = calls[min(len(found.outputs), len(calls) - 1)].label
        cause = f"On Arm, on {label}, the core {describe_exit(found.status)}."
    else:
        return f"{len(calls)} calls right under qemu"
    raise emulating.at_line(subject, Fault("arm-differs", cause), _NOT_PORTABLE)
