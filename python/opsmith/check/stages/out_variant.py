"""The out-variant stage: lower the exported programs to .pte files."""

import functools
import importlib.metadata
import os
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream.executorch import edge_settings
from opsmith._upstream.operators import Operator, has_kernel, schemas_in
from opsmith.check.context.subject import Program, Subject
from opsmith.check.diagnoses.lowering import (
    out_schema,
    why_call_not_lowered,
    why_not_lowered,
)
from opsmith.check.faults import Diagnosis, Fault
from opsmith.check.judging.comparing import flattened
from opsmith.check.stages.export import export_call
from opsmith.check.variations.call import Kind
from opsmith.check.variations.dtypes import as_dtype
from opsmith.check.variations.strides import channels_last
from opsmith.pte.reading import Method, methods_of
from opsmith.system.digests import value_digest
from opsmith.system.paths import cache_dir

_LOWER = """
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
config = EdgeCompileConfig(**{settings})
to_edge_transform_and_lower(exported, compile_config=config).to_executorch()
"""


def run(subject: Subject) -> str:
    for program in subject.programs:
        _lower(subject, program)
    for program in _variant_programs(subject):
        try:
            _lower(subject, program)
        except Fault:
            continue
        subject.programs.append(program)
    schema = out_schema(subject)
    return f"{schema.name}.{schema.overload_name}"


def _variant_programs(subject: Subject) -> Iterator[Program]:
    """Programs in another dtype and layout, which the kernel has to run or refuse."""
    samples = subject.samples
    is_single = any(t.dtype == torch.float32 for t in samples[0].tensors.values())
    variants = [as_dtype(samples[0], torch.float64)] if is_single else []
    images = [s for s in samples if any(t.dim() == 4 for t in s.tensors.values())]
    variants += [
        s.varied(Kind.STRIDES, "channels_last", channels_last) for s in images[:1]
    ]
    for call in variants:
        if subject.expected(call) is not None:
            try:
                program = export_call(subject, call, {})
            except Fault:
                continue
            program.may_fail = True
            yield program


def _lower(subject: Subject, program: Program) -> None:
    session, own = subject.session, subject.description.lower
    lower = session.resolve("lower") if own and _needs_own_settings(subject) else None
    settings = re.sub("<OpOverload.*?>", "op", repr(edge_settings(session.operator)))
    last = _LOWER.format(settings=settings)
    last = f"pkgutil.resolve_name({own!r})(exported)" if lower else last
    lower = lower or functools.partial(lower_call, session.operator)
    crash = Diagnosis("lowering-error")
    session.attempt(
        f"Lowering {program.label}",
        f"{program.script}\n{last}",
        data=program.data,
        if_crash=crash,
    )
    program.file = (
        session.folder / f"program-{len(list(session.folder.glob('*.pte')))}.pte"
    )
    try:
        if kept := _kept_file(subject, program):
            if not kept.is_file():
                _keep(kept, _lowered(program, lower))
            data, program.method = pickle.loads(kept.read_bytes())
        else:
            data, program.method = _lowered(program, lower)
        program.file.write_bytes(data)
    except Exception as error:
        cause = f"ExecuTorch cannot lower {program.label}."
        role = "lower" if _needs_own_settings(subject) else "torch"
        raise (
            why_not_lowered(subject)
            or why_call_not_lowered(program.exported)
            or Fault("lowering-error", cause, role)
        ) from error


def _needs_own_settings(subject: Subject) -> bool:
    """The author's lowering keeps one of PyTorch's operators whole."""
    description = subject.description
    return description.operator.namespace == "aten" and not description.twin


def lower_call(operator: Operator, exported: torch.export.ExportedProgram) -> Any:
    """Lower a program so that it calls ``operator``, even one that is PyTorch's."""
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    config = EdgeCompileConfig(**edge_settings(operator))
    return to_edge_transform_and_lower(exported, compile_config=config).to_executorch()


def _lowered(program: Program, lower: Callable[..., Any]) -> tuple[bytes, Method]:
    lowered = lower(program.exported)
    return lowered.buffer, methods_of(lowered.executorch_program)["forward"]


def _kept_file(subject: Subject, program: Program) -> Path | None:
    """Name the cache file of a program that a kernel edit cannot have changed.

    That holds for one call of an operator which lowering does not look inside.
    """
    operator = subject.session.operator
    is_composite = has_kernel(operator, "CompositeImplicitAutograd")
    if is_composite or _needs_own_settings(subject):
        return None
    traced = flattened([node.meta.get("val") for node in program.exported.graph.nodes])
    key = [
        str(program.exported),
        program.exported.graph_module.code,
        [str(tensor.stride()) for tensor in traced if isinstance(tensor, torch.Tensor)],
        sorted(map(str, schemas_in(operator.namespace).values())),
        [
            importlib.metadata.version(name)
            for name in ("torch", "executorch", "opsmith")
        ],
    ]
    return (
        cache_dir()
        / "checks"
        / f"lowered-{value_digest(key)}"
        / "program-and-method.pickle"
    )


def _keep(file: Path, lowered: object) -> None:
    file.parent.mkdir(exist_ok=True)
    partial = file.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(lowered))
    partial.replace(file)
