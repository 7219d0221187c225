"""Build the program that replays calls of a generated project's core, and run it."""

import contextlib
import itertools
import re
import shlex
import struct
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from opsmith.build import BuildError, build_project
from opsmith.check.context.subject import Subject
from opsmith.check.deep import recording
from opsmith.check.faults import DoesNotApply
from opsmith.check.judging.comparing import Outputs, flattened, outputs_of
from opsmith.check.variations.call import Call, Kind
from opsmith.project.description import Description
from opsmith.project.reading import read_project
from opsmith.project.schema import arguments_of
from opsmith.system.paths import cpp_dir


@dataclass(frozen=True)
class Replay:
    #: The outputs of each call that ended, or None where the core refused it.
    outputs: list[Outputs | None]
    #: The stack that each of them took. Only the board measures it.
    stack_bytes: list[int]
    status: int
    log: str


@dataclass(frozen=True)
class _Core:
    header: str
    namespace: str
    #: The template arguments of each, as C++.
    instances: list[str]


def _core_of(description: Description) -> _Core | None:
    header = Path(description.file_for("kernel")).with_suffix(".h")
    generated = description.folder / description.generated
    space = re.search(
        r"^namespace ([\w:]+) \{.*\bplan\(.*\bcompute\(",
        _text(generated / header),
        re.M | re.S,
    )
    compiled = _text(generated / "bindings" / f"{header.stem}_instances.cpp")
    instances = [
        " ".join(i.split()) for i in re.findall(r"\bplan(<[^()]*>)\(", compiled)
    ]
    return space and _Core(header.as_posix(), space[1], instances or [""])


def build_replay(subject: Subject, options: Mapping[str, str]) -> Path:
    """:raises BuildError: The core does not build with these CMake variables."""
    description = subject.description
    if (
        not _core_of(description)
        or f"{description.module}_torch" not in description.torch
    ):
        raise DoesNotApply(
            "only the core of a project from `opsmith new` can run alone"
        )
    # One program has all the project's cores, so that it is built once.
    operators = read_project(description.file).operators
    cores = list(filter(None, map(_core_of, operators)))
    project = {
        "PROJECT": str(description.cmake_folder),
        "PACKAGE": str(description.module),
        "HEADERS": ";".join(core.header for core in cores),
        "CORES": " ".join(
            f"CORE({core.namespace}, {instance})"
            for core in cores
            for instance in core.instances
        ),
    }
    subject.session.attempt("Building the core alone")
    settings = {**description.options, **project, **options}
    source = cpp_dir("check") / "replay"
    return build_project(source, targets=["replay"], options=settings).path("replay")


def first_error(error: BuildError) -> str:
    lines = str(error).splitlines()
    return next((line for line in lines if "error" in line.lower()), lines[0]).strip()


def calls_to_replay(subject: Subject) -> list[Call]:
    """A binding makes strided tensors dense, so the core would see nothing new in those."""
    if subject.suspect:
        return [subject.suspect]
    return [call for call in subject.tried if call.kind is not Kind.STRIDES]


def replay(
    subject: Subject,
    calls: Sequence[Call],
    program: Sequence[str | Path],
    *words: str,
    settings: Mapping[str, str],
    on_board: bool = False,
) -> Replay:
    folder = subject.session.folder
    files = [folder / "calls.bin", folder / "results.bin"]
    with files[0].open("wb") as file:
        for call in calls:
            recording.write(_record(subject, call), file)
    files[1].write_bytes(b"")
    core = _core_of(subject.description)
    assert core
    # The board gets its arguments as one line, so no path in them may have a space.
    arguments = [*(file.name for file in files), core.namespace, *words]
    arguments = ["-append", " ".join(arguments)] if on_board else arguments
    command = [*map(str, program), *arguments]
    # A sanitizer has to be the first library, and Arm cannot load ours.
    command[:0] = [
        "env",
        "-u",
        "LD_PRELOAD",
        *(f"{n}={v}" for n, v in settings.items()),
    ]
    doing = "Replaying the calls through the core"
    shown = f"cd {shlex.quote(str(folder))} && {shlex.join(command)}"
    subject.session.attempt(doing, command=shown)
    result = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    records = list(_read(files[1]))
    outputs = [
        _outputs(call, *record[:2])
        for call, record in zip(calls, records, strict=False)
    ]
    return Replay(
        outputs, [record[2] for record in records], result.returncode, result.stderr
    )


def _record(subject: Subject, call: Call) -> list[Any]:
    values = []
    for argument in arguments_of(subject.schema):
        value = call.values[argument.name]
        if argument.length and isinstance(value, int):
            value = [value] * argument.length
        if argument.spelling.core:
            values.append(value)
    expected = subject.expected(call) or {}
    # A result that is an argument is not the core's to make.
    is_new = [not result.alias_info for result in subject.schema.returns]
    results = [
        value for name, value in expected.items() if not name.startswith("argument")
    ]
    results = results if all(is_new) else list(itertools.compress(results, is_new))
    return [
        values,
        [r.dtype for r in filter(torch.is_tensor, results)],
        bool(call.mutated),
    ]


def _read(file: Path) -> Iterator[Any]:
    with (
        file.open("rb") as stream,
        contextlib.suppress(struct.error, ValueError, RuntimeError),
    ):
        while True:
            yield recording.read(stream)


def _outputs(
    call: Call, results: list[Any] | None, arguments: list[Any] | None
) -> Outputs | None:
    if results is None:
        return None
    after = iter(filter(torch.is_tensor, flattened(arguments)))
    return outputs_of(call.mapped(lambda _, tensor: next(after, tensor)), results)


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
