"""Turn a culprit into a fault that a person can act on, with a way out that was tried."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from opsmith._upstream import executorch
from opsmith._upstream.log import captured_log
from opsmith.model import quantization
from opsmith.model.attempt import Attempt, Failure, Program
from opsmith.model.comparing import LEAST_TOLERANCE
from opsmith.model.loading import Runtime
from opsmith.model.locating import Culprit, Search, is_rounding
from opsmith.model.names import calls, remedies
from opsmith.model.names.calls import Call
from opsmith.model.pieces import Piece, kind_of
from opsmith.model.places import Places, name_of, spelled, tensors_of
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.reference import Reference
from opsmith.model.results import Gap, Remedy
from opsmith.model.rewriting import rewriting_for
from opsmith.model.scripts import write_script
from opsmith.model.trials import Trial, running_order
from opsmith.model.ways_out import NO_WAY_OUT, WayOut, candidates
from opsmith.rewrites.graphs import nodes

_NO_DELEGATE = WayOut(
    Remedy("setting", "Lower it with no delegate, which is several times slower."),
    {"delegate": "none"},
)


@dataclass(frozen=True)
class Explained:
    gap: Gap
    way: WayOut | None
    #: The kinds of call that stay wrong, since no recipe helps them.
    left_out: tuple[object, ...]


@dataclass
class Explainer:
    runtime: Runtime
    places: Places
    delegate: str
    tolerance: float
    why_unwritable: remedies.WhyUnwritable

    def explain(self, culprit: Culprit, search: Search, recipe: Recipe) -> Explained:
        steps, failure = culprit.steps, culprit.failure
        step, piece = steps[-1], search.steps.piece(steps)
        made = self._calls_of(piece, is_delegated=False)
        lacking = self._lacking(made) if failure.kind in ("kernel", "lowering") else []
        if recipe.delegate != "none" and any(
            executorch.xnnpack_may_take(group[0].name) for group in lacking
        ):
            lacking = self._lacking(self._calls_of(piece, is_delegated=True))
        around = [node for each in steps for node in search.steps.around(each)]
        ways = [way for group in lacking for way in self._keeping(group[0])]
        rewriting = rewriting_for(piece.exported, recipe, self.runtime.runnable)
        is_ready = bool(rewriting and rewriting.ready)
        if rewriting and rewriting.way.applied_to(recipe) != recipe:
            ways.append(rewriting.way)
        ways += candidates(around, recipe, list(dict.fromkeys(c.name for c in made)))
        ways += [_NO_DELEGATE] * (recipe.delegate != "none" and not lacking)
        if rewriting and is_ready:  # It can be tried only once the kernels are built.
            way: WayOut | None = rewriting.way
        else:
            outcomes = search.outcomes([(steps, w.applied_to(recipe)) for w in ways])
            tried = zip(ways, outcomes, strict=True)
            way = next((w for w, f in tried if not f or is_rounding(f, steps)), None)

        alike = [s for s in search.steps.all if kind_of(s) == kind_of(step)]
        problem = failure.problem
        if len(steps) > 1:
            names = ", ".join(dict.fromkeys(map(name_of, steps)))
            problem += f" It takes {len(steps)} calls together: {names}."
        gap = Gap(
            name_of(step),
            "",
            problem,
            failure.kind == "lowering",
            tuple(dict.fromkeys(map(self.places.of, [step, *alike]))),
            way.remedy if way else NO_WAY_OUT,
            "lowering" if failure.kind == "kernel" else failure.kind,
            spelled(step.all_input_nodes),
            failure.symptom,
            self._script(piece.exported, [Trial("", each, []) for each in piece.calls]),
        )
        if lacking:
            call = lacking[0][0]
            gap = dataclasses.replace(
                gap,
                operator=call.name,
                kernel=call.kernel,
                kind="kernel",
                problem=remedies.problem_of(call, self.runtime),
                remedy=way.remedy if way else self._kernel_for(lacking),
            )
        return Explained(gap, way, () if way and not is_ready else (kind_of(step),))

    def merged(self, faults: Sequence[Explained]) -> list[Explained]:
        """One operator that fails in one way is one fault, whatever its dtypes and ranks."""
        by_key: dict[object, Explained] = {}
        for fault in faults:
            gap = fault.gap
            first = by_key.setdefault((gap.operator, gap.kind, gap.remedy), fault)
            places = tuple(dict.fromkeys(first.gap.places + gap.places))
            by_key[gap.operator, gap.kind, gap.remedy] = Explained(
                dataclasses.replace(first.gap, places=places),
                first.way,
                first.left_out + fault.left_out,
            )
        return list(by_key.values())

    def without_culprit(
        self, failure: Failure, reference: Reference, done: Attempt
    ) -> Gap:
        gap = Gap(
            "",
            "",
            f"{failure.problem} No part of the model does that on its own.",
            failure.kind == "lowering",
            (),
            NO_WAY_OUT,
            failure.kind,
            symptom=failure.symptom,
        )
        return self.with_script(gap, reference.exported, done.trials)

    def for_whole(
        self, exported: torch.export.ExportedProgram, recipe: Recipe
    ) -> list[WayOut]:
        """List the ways out that are about no one operator."""
        ways = candidates(list(nodes(exported)), recipe, ())
        general = [
            w for w in ways if not w.settings.keys() & {"per_operator", "undelegated"}
        ]
        return general + [_NO_DELEGATE] * (recipe.delegate != "none")

    def with_script(
        self, gap: Gap, exported: torch.export.ExportedProgram, trials: Sequence[Trial]
    ) -> Gap:
        return dataclasses.replace(gap, script=self._script(exported, trials))

    def in_libraries(self, program: Program) -> list[Gap]:
        """List what ran only since a further library of the wheel was loaded for it."""
        gaps = []
        for kernel in sorted(set(program.method.operators) - self.runtime.kernels):
            name = kernel.partition(".")[0]
            if remedy := remedies.in_wheel(kernel):
                own = (i for i in program.instructions.values() if i.name == name)
                places = tuple(dict.fromkeys(each.calls[0][1] for each in own))
                gaps.append(
                    Gap(name, kernel, remedies.NO_KERNEL, False, places, remedy)
                )
        return gaps

    def _calls_of(self, piece: Piece, is_delegated: bool) -> list[Call]:
        """List the kernel calls that a piece lowers to, if it gets that far."""
        with contextlib.suppress(Exception), captured_log():
            edge = executorch.edge_program(piece.exported, delegated=is_delegated)
            return calls.in_model(piece.exported, edge)
        return []

    def _lacking(self, made: list[Call]) -> list[list[Call]]:
        groups = calls.lacking(made, self.runtime)
        return [group for group in groups if not quantization.is_part(group[0].node)]

    def _keeping(self, call: Call) -> list[WayOut]:
        remedy = remedies.library(call, self.runtime)
        return [WayOut(remedy, {"keep": [call.name]})] if remedy else []

    def _kernel_for(self, lacking: list[list[Call]]) -> Remedy:
        """A kernel is no way out for a call that lowering stops at even with its kernel."""
        if any(remedies.library(group[0], self.runtime) for group in lacking):
            return NO_WAY_OUT
        ways = [remedies.new_kernel(group, self.why_unwritable) for group in lacking]
        return max(ways, key=lambda remedy: ("ready", "new", "none").index(remedy.kind))

    def _script(
        self, exported: torch.export.ExportedProgram, trials: Sequence[Trial]
    ) -> str:
        piece = Piece(exported, [trials[at].inputs for at in running_order(trials)])
        dtypes = {t.dtype for t in tensors_of(piece.exported.graph.output_node().args)}
        least = max((LEAST_TOLERANCE.get(dtype, 0) for dtype in dtypes), default=0)
        preamble = self.runtime.preamble(set(map(name_of, nodes(piece.exported))))
        with (
            contextlib.suppress(Exception),
            captured_log(),
        ):  # Not all graphs can be saved.
            tolerance = max(least, self.tolerance)
            return str(write_script(piece, self.delegate, preamble, tolerance))
        return ""
