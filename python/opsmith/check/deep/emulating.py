"""What the stages share that run the core on another processor, under qemu."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from opsmith.build import BuildError
from opsmith.check.context.subject import Subject
from opsmith.check.deep.replaying import Replay, build_replay, first_error
from opsmith.check.faults import DoesNotApply, Fault
from opsmith.check.judging.comparing import Outputs
from opsmith.check.variations.call import Call, Kind


def programs(packages: Mapping[str, str]) -> list[str]:
    """:param packages: Debian's package of each program."""
    if missing := [name for each, name in packages.items() if not shutil.which(each)]:
        raise DoesNotApply(f"install {' and '.join(missing)}")
    return [str(shutil.which(program)) for program in packages]


def built_for(processor: str, subject: Subject, options: Mapping[str, str]) -> Path:
    try:
        return build_replay(subject, options)
    except BuildError as error:
        reason = first_error(error).replace(f"{subject.description.folder}/", "")
        raise DoesNotApply(
            f"the core does not build for {processor}: {reason}"
        ) from None


def calls_within(subject: Subject, elements: int) -> list[Call]:
    """Emulation is slow, and the sanitizers have had the large calls."""
    return [
        call
        for call in subject.accepted
        if call.is_sample
        or (call.kind is not Kind.STRIDES and call.elements <= elements)
    ]


def first_wrong(
    subject: Subject, calls: Sequence[Call], found: Replay
) -> tuple[Call, str] | None:
    print(found.log, file=sys.stderr)
    for call, actual in zip(calls, found.outputs, strict=False):
        if actual is None:
            return call, "the core refuses the call"
        expected = _of_core(subject, subject.run(subject.reference, call))
        if fault := subject.fault_in(actual, expected, call):
            return call, str(fault)
    return None


def at_line(subject: Subject, fault: Fault, likely: re.Pattern[str]) -> Fault:
    """No tool names the line of such a fault, so name the likeliest, if there is one."""
    file = subject.description.file_for("kernel")
    lines = (subject.description.folder / file).read_text(errors="replace").splitlines()
    for number, line in enumerate(lines, 1):
        if not line.startswith("#include") and likely.search(line.partition("//")[0]):
            fault.file = f"{file}:{number}"
            break
    return fault


def _of_core(subject: Subject, expected: Outputs) -> Outputs:
    """Leave out the results that are arguments, which a core does not return."""
    returned = {
        n
        for n, r in zip(expected, subject.schema.returns, strict=False)
        if r.alias_info
    }
    return {name: value for name, value in expected.items() if name not in returned}
