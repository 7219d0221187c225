"""Decide how each operator of a project is built: all that the templates need to know."""

import keyword
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from opsmith._upstream.executorch import has_built_in_kernel
from opsmith._upstream.operators import (
    PYTORCH_NAMESPACES,
    TRACER_NAMES,
    executorch_can_parse,
)
from opsmith.project import dtypes, names
from opsmith.project.description import DescriptionError, matching
from opsmith.project.entry import Entry
from opsmith.project.operator import Operator
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.schema.backward import Backward, inherited_dtypes, wire
from opsmith.scaffold.schema.parsing import parse_operator


@dataclass(eq=False)
class Blueprint:
    entry: Entry
    package: str
    #: What the project defines in PyTorch.
    op: Operator
    #: PyTorch's or another package's operator, if it is one of those. It is the reference.
    original: Operator | None = None
    #: Whether the project supplies the ExecuTorch kernel of ``original`` itself.
    supplies: bool = False
    notes: list[str] = field(default_factory=list)
    #: The link between an operator and its gradient, which both of them hold.
    backward: "Backward | None" = None
    forward: "Blueprint | None" = None
    gradient: "Blueprint | None" = None

    @property
    def public(self) -> Operator:
        """What a model calls."""
        return self.original if self.original and self.supplies else self.op

    @property
    def kernel(self) -> Operator:
        return self.op.kernel

    @property
    def out_variant(self) -> str:
        return f"{self.public.namespace}::{self.kernel.out_name}"

    @property
    def outs(self) -> list[str]:
        """The core's results. It does not know of the empty one that a wrapper may add."""
        return self.op.outs

    @property
    def is_foreign(self) -> bool:
        """Whether it belongs to a package other than PyTorch and the project."""
        return self.supplies and self.public.namespace not in PYTORCH_NAMESPACES

    @property
    def stem(self) -> str:
        return names.stem(self.op.name, self.op.overload)

    @property
    def attribute(self) -> str:
        """Its name in the package."""
        return names.package_attribute(self.stem if self.op.overload else self.op.name)

    @property
    def module(self) -> str:
        """The module, within the package, that has the author's functions."""
        return f"operators.{self.stem}"

    def file(self, role: str) -> str:
        if role == "kernel":
            return f"core/{self.stem}.cpp"
        return f"{self.package}/operators/{self.stem}.py"

    @cached_property
    def typing(self) -> dtypes.Typing:
        inherited: dtypes.Declared = {}
        if self.forward and self.backward:
            inherited = inherited_dtypes(self.backward, self.forward.typing)
        own = dtypes.result_names(self.op)
        stated = {own.get(name, name): v for name, v in self.entry.dtypes.items()}
        try:
            return dtypes.resolve(self.op, {**inherited, **stated})
        except ValueError as error:
            raise ScaffoldError(str(error)) from None

    @cached_property
    def bounded(self) -> list[str]:
        results = dict(zip(self.outs, self.op.new_results, strict=True))
        known = {
            name: out
            for name, out in dtypes.result_names(self.op).items()
            if results[out].kind == "Tensor"
        }
        for name in set(self.entry.bounded) - known.keys():
            raise ScaffoldError(
                f"{self.op} has no Tensor result named {name} to bound. It has "
                f"{', '.join(dict.fromkeys(known.values())) or 'none'}."
            )
        return [known[name] for name in self.entry.bounded]

    @property
    def torch_only(self) -> str:
        return _why_not_executorch(self.op)

    @property
    def eager_only(self) -> str:
        kinds = {result.kind for result in self.op.new_results}
        if not all(kind.startswith("Tensor") for kind in kinds):
            return "it returns a number, which a traced graph cannot hold"
        if self.op.mutated and kinds - {"Tensor"}:
            return "PyTorch traces a mutating operator only if its results are plain tensors"
        return ""

    @property
    def dispatch_key(self) -> str:
        """The dispatcher learns the device from the tensors, and a call may have none."""
        return "CPU" if self.op.required_tensors else "CompositeExplicitAutograd"

    @property
    def is_differentiable(self) -> bool:
        """Whether the project registers a gradient for it."""
        return not (self.op.mutated or self.supplies or self.eager_only)

    @property
    def lowers_a_list(self) -> bool:
        return not self.torch_only and self.kernel.results[0].kind == "Tensor[]"

    @property
    def is_converted(self) -> bool:
        """Whether Python converts its arguments for the C++ binding."""
        return self.op.native is not self.kernel

    @property
    def has_registrations(self) -> bool:
        """Whether the project gives it a fake kernel, and a gradient if it can have one."""
        return not (self.supplies or self.eager_only)


def blueprints(entries: Sequence[Entry], package: str) -> list[Blueprint]:
    found = [_blueprint(entry, package) for entry in entries]
    _require_distinct(found)
    for backward in found:
        if backward.entry.gradient_of:
            _link(backward, found)
    for blueprint in found:
        _ = blueprint.typing, blueprint.bounded  # Now, as they may be refused.
    return found


def _blueprint(entry: Entry, package: str) -> Blueprint:
    op, notes = parse_operator(entry.schema, package)
    original = op if op.namespace in PYTORCH_NAMESPACES else None
    supplies = False
    if entry.defined_by and not original:
        _require_suppliable(op)
        original, op, supplies = op, replace(op, namespace=package), True
    elif original:
        op = replace(op, namespace=package)
        if reason := _why_not_supplied(original):
            op = replace(op, out_overload="")
            notes.append(
                f"{reason}, so yours is {op}, with PyTorch's as its reference."
            )
        supplies = not reason
    if not op.out_arguments:
        wanted = zip(op.new_results, op.outs, strict=True)
        op = replace(op, out_arguments=tuple(r.name or out for r, out in wanted))
    if reason := _why_not_executorch(op):
        notes.append(f"{op} has only its PyTorch half: {reason}.")
    if not supplies and (reason := _why_wrap(op)):
        op = replace(op, is_wrapper=True)
        notes.append(
            f"{reason}, so {op} is a thin wrapper around {op.kernel}, which has the kernels."
        )
    return Blueprint(entry, package, op, original, supplies, notes)


def _require_suppliable(foreign: Operator) -> None:
    """No wrapper can stand between a model and another package's operator."""
    if reason := _why_not_executorch(foreign) or _why_wrap(foreign):
        raise ScaffoldError(
            f"{foreign} cannot get an ExecuTorch kernel as it is. {reason}. Start an "
            "operator of your own with --schema, and let the model call that."
        )


def _why_not_supplied(original: Operator) -> str:
    out = f"{original.namespace}::{original.out_name}"
    if original.mutated or not original.out_overload or _why_not_executorch(original):
        return f"ExecuTorch does not call a kernel for {original} as it is"
    return (
        f"ExecuTorch has a kernel for {out} already" if has_built_in_kernel(out) else ""
    )


def _why_not_executorch(operator: Operator) -> str:
    kinds = [result.kind for result in operator.new_results]
    for argument in operator.arguments:
        if not argument.spelling.executorch:
            return f"ExecuTorch cannot pass {argument.name}, a {argument.type}"
        if argument.mutated and argument.kind == "Tensor[]":
            return f"ExecuTorch cannot write to {argument.name}, a list"
    for kind in kinds:
        if kind != "Tensor" and kinds != ["Tensor[]"]:
            beside = " beside other results" if kind == "Tensor[]" else ""
            return f"ExecuTorch plans memory ahead of time, and cannot return a {kind}{beside}"
    if operator.mutated and kinds == ["Tensor[]"]:
        return "ExecuTorch cannot return a list from an operator that mutates"
    return ""


def _why_wrap(operator: Operator) -> str:
    if not operator.new_results:
        return "ExecuTorch can lower only an operator that returns a new tensor"
    if len(operator.new_results) < len(operator.results):
        return "Tracing cannot follow a result that is an argument"
    if any(a.keyword_only and a.python != a.name for a in operator.arguments):
        return "A keyword-only argument has a name that the generated Python needs"
    if any(argument.keyword_only for argument in operator.tensors):
        return "Autograd and ExecuTorch need tensor arguments to be positional"
    given = {argument.name for argument in operator.arguments}
    if {"self", "input"} <= given:
        return "PyTorch's tests confuse arguments named `self` and `input`"
    for argument in operator.arguments:
        if keyword.iskeyword(argument.name):
            return f"PyTorch cannot test or trace an argument named `{argument.name}`"
        if operator.mutated and argument.name in TRACER_NAMES:
            return f"PyTorch cannot trace a mutating operator with an argument `{argument.name}`"
    if not _why_not_executorch(operator):
        for schema in (operator.schema, operator.out_schema):
            if not executorch_can_parse(f"{operator.namespace}::{schema}"):
                return "ExecuTorch cannot read this schema's name or defaults"
    return ""


def _require_distinct(found: list[Blueprint]) -> None:
    owners: dict[str, Blueprint] = {}
    for blueprint in found:
        op = blueprint.op
        claimed = {
            *(f"the name {one}" for one in (op, op.kernel, op.native)),
            f"the name {blueprint.out_variant}",
            f"the file {blueprint.file('kernel')}",
            f"the name {blueprint.package}.{blueprint.attribute}",
        }
        for claim in sorted(claimed, key=lambda claim: claim != f"the name {op}"):
            other = owners.setdefault(claim, blueprint)
            if other is not blueprint and str(other.public) == str(blueprint.public):
                raise ScaffoldError(
                    f"The project has {blueprint.public} already. To change it, edit its "
                    "schema in opsmith.toml and run `opsmith sync`."
                )
            if other is not blueprint:
                raise ScaffoldError(
                    f"{other.public} and {blueprint.public} would both need {claim}."
                )


def _link(backward: Blueprint, found: list[Blueprint]) -> None:
    others = [b for b in found if not b.entry.gradient_of]
    try:
        name, *rest = matching(backward.entry.gradient_of, [b.public for b in others])
    except DescriptionError as error:
        raise ScaffoldError(f"{backward.op} cannot be a gradient. {error}") from None
    forward = next(b for b in others if b.public is name)
    if rest:
        raise ScaffoldError(
            f"Say whether {backward.op} belongs to {name} or {rest[0]}."
        )
    if forward.gradient:
        raise ScaffoldError(f"{name} has a gradient already: {forward.gradient.op}.")
    if forward.supplies:
        raise ScaffoldError(f"{name} has PyTorch's own gradient.")
    for one in (forward, backward):
        if not one.is_differentiable:
            raise ScaffoldError(
                f"Autograd cannot use {one.public}: it must return only new tensors, and "
                "write to no argument."
            )
    backward.backward = forward.backward = wire(forward.op, forward.typing, backward.op)
    backward.forward, forward.gradient = forward, backward
