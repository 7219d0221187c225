"""Find the rewrites that a model needs, and apply them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import traceback

from . import folding, pairs, seeding
from .graphs import editable, nodes, tidy
from .registry import Rewrite, by_operator, rewrites_in

aten = torch.ops.aten

# A rewrite's calls of these stay whole, since XNNPACK does not take their parts.
_FOR_DELEGATES = (aten.max_pool2d.default, aten.linear.default)
# Lowering leaves their operators for a delegate to find.
_QUANTIZATION = ("quantized_decomposed", "torchao")
_VIEWS = (aten.view.default, aten._unsafe_view.default)


@dataclass(frozen=True)
class Needs:
    """What :func:`apply` would do to a model."""

    #: The rewrites that each of its operators needs, named as ``family.function``.
    rewrites: dict[str, list[str]]
    #: The families of those.
    families: list[str]
    #: The operators that are left, after those and the usual decompositions.
    operators: set[str]


def apply(
    exported: ExportedProgram,
    *,
    keep: Collection[str] = (),
    seed: int | None = None,
    families: Collection[str] | None = None,
) -> ExportedProgram:
    """Return the model with each call rewritten that ExecuTorch lacks or gets wrong.

    A complex input or result becomes a real one with a last dimension of 2.

    :param exported: It does not change. If it needs no rewrite, it is the result.
    :param keep: Operators to leave alone, such as ``"aten::erfinv"``.
    :param seed: Makes the program draw the same random numbers after each loading.
    :param families: The only families to use. By default, all are.
    """
    program = _prepared(exported)
    survey, _ = _surveyed(program, rewrites_in(families), keep)
    random = seeding.random_operators(program) if seed is not None else set()
    if not survey.used and not random:
        return exported
    # A delegate finds the other calls as the model made them.
    whole = {node.target for node in nodes(program)} | {*_FOR_DELEGATES}
    used = {rewrite.family for rewrite in survey.every_used}
    rewrites = [
        each
        for each in rewrites_in(used)
        if each in survey.every_used or not each.is_needed
    ]
    program = _Rewriting(rewrites, keep).run(program, whole - survey.opened - random)
    if seed is not None:
        seeding.draw_from(program, seed)
    pairs.cancel(program)
    folding.narrow_expansions(program)
    _loosen_views(program)
    traced: ExportedProgram = program.run_decompositions({})
    folding.fold(traced)
    tidy(traced)
    return traced


def needs(
    exported: ExportedProgram,
    *,
    keep: Collection[str] = (),
    families: Collection[str] | None = None,
) -> Needs:
    """Tell which rewrites :func:`apply` would use, and for which operators."""
    survey, left = _surveyed(_prepared(exported), rewrites_in(families), keep)
    return Needs(
        {name: sorted(r.name for r in own) for name, own in survey.used.items()},
        sorted({rewrite.family for rewrite in survey.every_used}),
        {_name(node.target) for node in nodes(left) if node.op == "call_function"},
    )


class _Rewriting:
    """One trace of a model, with rewrites and the decompositions that lead to them."""

    def __init__(self, rewrites: Collection[Rewrite], keep: Collection[str]) -> None:
        self._rewrites, self._keep = by_operator(rewrites), keep
        #: By the operator that the model calls.
        self.used: dict[str, set[Rewrite]] = {}
        #: The operators that were rewritten, or decomposed on the way to one that was.
        self.opened: set[Any] = set()
        self._path: list[Any] = []
        self._running: set[tuple[Any, Rewrite]] = set()

    @property
    def every_used(self) -> set[Rewrite]:
        return {rewrite for own in self.used.values() for rewrite in own}

    def run(self, program: ExportedProgram, whole: Collection[Any]) -> ExportedProgram:
        every: dict[Any, Any] = torch.export.default_decompositions().materialize()
        usual = {
            op: function
            for op, function in every.items()
            if op not in whole and op.namespace not in _QUANTIZATION
        }
        # An operator that was defined again has several objects. A graph may have any.
        by_name = {_name(op): own for op, own in self._rewrites.items()}
        targets = {node.target for node in nodes(program) if node.op == "call_function"}
        called: set[Any] = {target for target in targets if _name(target) in by_name}
        table = {
            op: self._first_of(op, by_name.get(_name(op), ()), usual.get(op))
            for op in {*usual, *self._rewrites, *called}
            if op.name() not in self._keep
        }
        table[aten.detach_.default] = lambda tensor: tensor  # torch.tensor() calls it.
        result: ExportedProgram = program.run_decompositions(table)
        return result

    def _first_of(
        self, operator: Any, rewrites: Sequence[Rewrite], otherwise: Any
    ) -> Callable[..., Any]:
        def decomposed(*args: Any, **kwargs: Any) -> Any:
            self._path.append(operator)
            try:
                for rewrite in rewrites:
                    result = self._call(operator, rewrite, args, kwargs)
                    if result is not NotImplemented:
                        return result
                return otherwise(*args, **kwargs) if otherwise else NotImplemented
            finally:
                self._path.pop()

        return decomposed

    def _call(self, operator: Any, rewrite: Rewrite, args: Any, kwargs: Any) -> Any:
        if (operator, rewrite) in self._running:  # It calls the operator itself.
            return NotImplemented
        self._running.add((operator, rewrite))
        with traceback.annotate({folding.REWRITTEN: True}):
            result = rewrite.result_of(operator, args, kwargs)
        self._running.remove((operator, rewrite))
        if result is not NotImplemented:
            sources = traceback.get_current_meta().get("from_node")
            source = sources[0].target if sources else self._path[0]
            self.used.setdefault(_name(source), set()).add(rewrite)
            self.opened.update(self._path)
        return result


def _prepared(exported: ExportedProgram) -> ExportedProgram:
    program = editable(exported)
    pairs.make_ends_real(program)
    _loosen_views(program)
    return program


def _loosen_views(program: ExportedProgram) -> None:
    """A rewrite's result may have other strides than the call that it replaces."""
    for node in nodes(program):
        if node.target in _VIEWS:
            node.target = aten.reshape.default
    tidy(program)


def _surveyed(
    program: ExportedProgram, rewrites: Collection[Rewrite], keep: Collection[str]
) -> tuple[_Rewriting, ExportedProgram]:
    """Decompose everything, as lowering will, to see which rewrites that meets."""
    survey = _Rewriting([each for each in rewrites if each.is_needed], keep)
    left = survey.run(program, ())
    if obsolete := set(filter(Rewrite.is_obsolete, survey.every_used)):
        return _surveyed(program, [r for r in rewrites if r not in obsolete], keep)
    return survey, left


def _name(target: Any) -> str:
    """Name an operator as ``aten::sort.stable``, given it or its printed form."""
    return str(target).removesuffix(".default").replace(".", "::", 1)
