"""The out-variant stage: lower the exported programs to .pte files."""

import difflib
import importlib.metadata
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from opsmith import executorch_internals, torch_internals
from opsmith.check.worker import calls
from opsmith.check.worker.calls import Kind
from opsmith.check.worker.comparing import flattened
from opsmith.check.worker.exporting import export_call
from opsmith.check.worker.loading import swallowed_load
from opsmith.check.worker.session import Diagnosis, DoesNotApply, Fault
from opsmith.check.worker.subject import Program, Subject
from opsmith.digests import value_digest
from opsmith.paths import cache_dir
from opsmith.pte.reading import Method, methods_of

_LOWER = """
from executorch.exir import to_edge_transform_and_lower
to_edge_transform_and_lower(exported).to_executorch()
"""


def check_out_variant(subject: Subject) -> str:
    if not subject.description.executorch:
        raise DoesNotApply("no ExecuTorch library in opsmith.toml")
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


def out_schema(subject: Subject) -> Any:
    operator = executorch_internals.out_variant(subject.session.kernel_operator)
    return torch_internals.schema_of(operator)


def _variant_programs(subject: Subject) -> Iterator[Program]:
    """Programs in another dtype and layout, which the kernel has to run or refuse."""
    samples = subject.samples
    is_single = any(t.dtype == torch.float32 for t in samples[0].tensors.values())
    variants = [calls.as_dtype(samples[0], torch.float64)] if is_single else []
    images = [s for s in samples if any(t.dim() == 4 for t in s.tensors.values())]
    variants += [
        s.varied(Kind.STRIDES, "channels_last", calls.channels_last) for s in images[:1]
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
    lower = session.resolve("lower") if own and program.is_model else None
    last = f"pkgutil.resolve_name({own!r})(exported)" if lower else _LOWER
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
            data, program.method, program.has_initial_state = pickle.loads(
                kept.read_bytes()
            )
        else:
            data, program.method, program.has_initial_state = _lowered(program, lower)
        program.file.write_bytes(data)
    except Exception as error:
        cause = f"ExecuTorch cannot lower {program.label}."
        role = "lower" if program.is_model else "torch"
        raise (
            _out_variant_fault(subject) or Fault("lowering-error", cause, role)
        ) from error


def _lowered(
    program: Program, lower: Callable[..., Any] | None
) -> tuple[bytes, Method, bool]:
    from executorch.exir import to_edge_transform_and_lower

    exported = program.exported
    lowered = (
        lower(exported)
        if lower
        else to_edge_transform_and_lower(exported).to_executorch()
    )
    parsed = lowered.executorch_program
    return (
        lowered.buffer,
        methods_of(parsed)["forward"],
        bool(parsed.mutable_data_segments),
    )


def _kept_file(subject: Subject, program: Program) -> Path | None:
    """Name the cache file of a program that a kernel edit cannot have changed.

    That holds for one call of an operator which lowering does not look inside.
    """
    operator = subject.session.operator
    if program.is_model or torch_internals.has_kernel(
        operator, "CompositeImplicitAutograd"
    ):
        return None
    traced = flattened([node.meta.get("val") for node in program.exported.graph.nodes])
    key = [
        str(program.exported),
        program.exported.graph_module.code,
        [str(tensor.stride()) for tensor in traced if isinstance(tensor, torch.Tensor)],
        sorted(map(str, torch_internals.schemas_in(operator.namespace).values())),
        [
            importlib.metadata.version(name)
            for name in ("torch", "executorch", "opsmith")
        ],
    ]
    return cache_dir() / "checks" / f"lowered-{value_digest(key)}" / "program.pickle"


def _keep(file: Path, lowered: object) -> None:
    file.parent.mkdir(exist_ok=True)
    partial = file.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(lowered))
    partial.replace(file)


def _out_variant_fault(subject: Subject) -> Fault | None:
    try:
        out_schema(subject)
    except Exception:
        pass
    else:
        return None
    ours = torch_internals.schema_of(subject.session.kernel_operator)
    if not torch_internals.executorch_can_parse(str(ours)) or not ours.returns:
        return Fault(
            "lowering-error",
            f"ExecuTorch cannot lower {ours}: it needs a new tensor as a result, no `_` "
            "at the end of the name, and no list as a default. `opsmith new --schema` "
            "writes a wrapper that gets round this.",
            "torch",
        )
    others = {
        name: schema
        for name, schema in torch_internals.schemas_in(
            ours.name.partition("::")[0]
        ).items()
        if schema != ours
        and (schema.is_mutable or "out" in name.removeprefix(ours.name))
    }
    same_name = [name for name, schema in others.items() if schema.name == ours.name]
    close = same_name or difflib.get_close_matches(
        f"{ours.name}.out", others, n=1, cutoff=0.85
    )
    if close:
        theirs = others[close[0]]
        cause = f"{theirs} is not the out variant of {ours}: {_first_difference(ours, theirs)}."
        return Fault("out-variant-differs", cause)
    if subject.session.failed_loads:
        return swallowed_load(subject.session)
    return Fault(
        "no-out-variant", f"{subject.description.lowers_to} has no out variant."
    )


def _first_difference(ours: Any, theirs: Any) -> str:
    if theirs.name != ours.name:
        return f"it must be an overload of the same name, such as {ours.name}.out"

    def declared(schema: Any) -> list[str]:
        pairs = zip(schema.arguments, torch_internals.declarations(schema), strict=True)
        return [
            f"{'*, ' * a.kwarg_only}{type} {a.name}{'' if default is None else f'={default}'}"
            for a, (type, default) in pairs
        ]

    wanted, found = declared(ours), declared(theirs)
    for expected, actual in zip(
        wanted, [*found, *["nothing"] * len(wanted)], strict=False
    ):
        if expected != actual:
            return f"it has `{actual}` where the operator has `{expected}`"
    outs = theirs.arguments[len(wanted) :]
    if len(outs) != len(ours.returns):
        return f"it adds {len(outs)} arguments for {len(ours.returns)} results"
    for out in outs:
        if not out.kwarg_only or not (out.alias_info and out.alias_info.is_write):
            return f"{out.name} must come after a `*`, and be written as Tensor(a!)"
    return "it must return its out arguments, with the same annotations"
