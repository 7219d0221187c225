"""Judge a model by running it: its faults, and the ways out that made it right."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from opsmith._upstream import archive
from opsmith.model import whole
from opsmith.model.attempt import Attempt, Failure, Limits, attempt
from opsmith.model.comparing import signal_to_noise
from opsmith.model.explaining import Explained, Explainer
from opsmith.model.loading import WHEEL_MODULES, Runtime
from opsmith.model.locating import UNTRIED, Search, is_rounding
from opsmith.model.messages import is_out_of_memory
from opsmith.model.names.remedies import WhyUnwritable
from opsmith.model.pieces import Steps
from opsmith.model.places import Places, name_of, tensors_of
from opsmith.model.plain import plain_model
from opsmith.model.preload import warm_up
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.reference import Reference, is_random
from opsmith.model.results import Gap, Remedy, Verdict
from opsmith.model.rewriting import LEFT_TO_KERNELS, Rewriting, rewriting_for
from opsmith.model.trials import BEYOND, ranges_of, reaches_maxima
from opsmith.model.ways_out import NO_WAY_OUT, settings_of
from opsmith.project.description import DEFAULT_TOLERANCE
from opsmith.rewrites.graphs import nodes

# A way out can bring another fault to light, which has its own.
_ROUNDS = 6
# Several times what a slow machine needs.
LEAST_TIMEOUT = 120
_SECONDS_A_NODE, _SECONDS_A_GIGABYTE = 1, 600

_ROUNDING = (
    "{} That is rounding, which grows through the model: each part is right on its own."
)
_WRONG_BY_VALUE = tuple(
    f"aten::{name}"
    for name in (
        *("remainder", "fmod", "div", "pow", "var", "std", "cumsum"),
        *("avg_pool1d", "avg_pool2d", "layer_norm", "instance_norm", "batch_norm"),
    )
)
_SAFE_DTYPES = (torch.float32, torch.float64)
_HIDDEN = (
    "{} is right on these inputs, but ExecuTorch gets it wrong on others of this dtype. "
    "`opsmith pack` and opsmith.rewrites.apply() route around it."
)
_NARROW_SUM = (
    "{} is right on these inputs, but outside XNNPACK it adds up in 16 bits, which goes wrong "
    "on others. `opsmith pack` and projects add up in float32."
)
_RANDOM = (
    "The model draws random numbers, so its results cannot be compared. Every other step "
    "was, on the numbers that PyTorch drew."
)


def default_timeout(exported: torch.export.ExportedProgram) -> float:
    weights = archive.leaves([dict(exported.state_dict), dict(exported.constants)])
    size = sum(t.numel() * t.element_size() for t in filter(torch.is_tensor, weights))
    for_nodes = _SECONDS_A_NODE * sum(1 for _ in nodes(exported))
    return math.ceil(LEAST_TIMEOUT + for_nodes + _SECONDS_A_GIGABYTE * size / 1e9)


@dataclass
class Examination:
    """Call :meth:`verdict` once. The fields then hold what it came to."""

    reference: Reference
    recipe: Recipe
    explainer: Explainer
    limits: Limits
    on_step: Callable[[str], None]
    #: The attempt in which the whole model was right, if there was one.
    right: Attempt | None = None
    _gaps: list[Gap] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _faults: list[Explained] = field(default_factory=list)
    _search: Search | None = None

    @classmethod
    def of(
        cls,
        exported: torch.export.ExportedProgram,
        runtime: Runtime,
        recipe: Recipe,
        timeout: float | None,
        on_step: Callable[[str], None],
        why_unwritable: WhyUnwritable = lambda _: "",
        tolerance: float = DEFAULT_TOLERANCE,
    ) -> "Examination":
        limits = Limits(tolerance, timeout or default_timeout(exported))
        places = Places(exported)
        explainer = Explainer(
            runtime, places, recipe.delegate, tolerance, why_unwritable
        )
        return cls(Reference(exported), recipe, explainer, limits, on_step)

    def verdict(self, rewrites_first: bool = False) -> Verdict:
        """:param rewrites_first: Do not wait for a fault to show, as it may on other inputs."""
        warm_up()
        exported = self.reference.exported
        if gap := whole.training_gap(exported):
            self._gaps.append(gap)
            self.reference = Reference(whole.as_after_eval(exported))
        rewritten: tuple[str, ...] = ()
        if rewrites_first and (rewriting := self._rewriting):
            self.recipe = rewriting.way.applied_to(self.recipe)
            rewritten = tuple(sorted(rewriting.needs.rewrites))
        first = self._attempt("Lowering the model")
        done = self._without_whole_faults(self._without_lowering_faults(first))
        for _ in range(_ROUNDS):
            if (further := self._next(done)) is None:
                break
            done = further
        else:
            self._withdraw()
        gaps = [*self._gaps, *(fault.gap for fault in self._faults)]
        program, noise = self.right and self.right.program, None
        if done.program and not self.recipe.fuse_quantization:
            gaps += self.explainer.in_libraries(done.program)
        if self.right and self.reference.is_quantized and not self.reference.is_random:
            noise = signal_to_noise(
                self.reference, self.right.trials[0], self.right.results[0]
            )
        self._notes += self._hidden_faults()
        self._notes += map(_NARROW_SUM.format, program.narrow_sums if program else ())
        if exported.example_inputs is None:
            self._notes.append("The file has no example inputs, so they were made up.")
        if ranges_of(exported) and len({trial.label for trial in first.trials}) == 1:
            self._notes.append("PyTorch refused each other size that was tried.")
        elif first.trials and not reaches_maxima(exported, first.trials):
            self._notes.append("It was not run at the largest sizes that it allows.")
        return Verdict(
            tuple(dict.fromkeys(gaps)),
            tuple(trial.label for trial in first.trials) if first.program else (),
            tuple(self._notes),
            program.delegation if program else None,
            noise,
            settings_of(self.recipe),
            rewritten=rewritten,
        )

    @functools.cached_property
    def _rewriting(self) -> Rewriting | None:
        runnable = self.explainer.runtime.runnable
        # XNNPACK gets many of those calls right, and a wrong layout shows on any input.
        return rewriting_for(
            self.reference.exported, self.recipe, runnable, ["layouts"]
        )

    def _hidden_faults(self) -> list[str]:
        """Some kernels are wrong only for some values, which the example may not have."""
        may_hide = {
            name_of(node)
            for node in nodes(self.reference.exported)
            if name_of(node).startswith(_WRONG_BY_VALUE)
            and any(t.dtype not in _SAFE_DTYPES for t in tensors_of(node))
        }
        if not may_hide or "workarounds" in self.recipe.rewrites or not self._rewriting:
            return []
        names = sorted(may_hide & self._rewriting.needs.rewrites.keys())
        return [_HIDDEN.format(name) for name in names]

    def _attempt(self, doing: str) -> Attempt:
        self.on_step(doing)
        done = attempt(self.reference, self.recipe.lower, self.limits, (), self.on_step)
        self.right = None if done.failure else done
        return done

    def _without_lowering_faults(self, done: Attempt) -> Attempt:
        """Only the whole model is lowered as in the guide. In a piece these would mislead."""
        for _ in whole.LOWERING_FAULTS:
            for name, gap in whole.lowering_gaps(done.failure).items():
                if getattr(self.recipe, name):
                    continue
                self._switch_on(name)
                done = self._attempt("Trying the way out")
                if name not in whole.lowering_gaps(done.failure):
                    model = self.reference.exported
                    self._gaps.append(
                        self.explainer.with_script(gap, model, done.trials)
                    )
        self._switch_on(*whole.LOWERING_FAULTS)
        return done

    def _switch_on(self, *names: str) -> None:
        fields: dict[str, Any] = dict.fromkeys(names, True)
        self.recipe = dataclasses.replace(self.recipe, **fields)

    def _without_whole_faults(self, done: Attempt) -> Attempt:
        if done.failure and done.failure.kind == "timeout":
            return done
        count, exported = len(self._gaps), self.reference.exported
        may_lack_state = done.failure and not self.recipe.initial_state
        if may_lack_state and (
            gap := whole.state_gap(self.reference, done.trials, self.limits.tolerance)
        ):
            self._gaps.append(self.explainer.with_script(gap, exported, done.trials))
            self._switch_on("initial_state")
        if gap := whole.bound_gap(exported, done):
            self._gaps.append(self.explainer.with_script(gap, exported, done.trials))
            self.reference = Reference(plain_model(exported, BEYOND).exported)
        is_changed = len(self._gaps) > count
        return self._attempt("Trying the way out") if is_changed else done

    def _next(self, done: Attempt) -> Attempt | None:
        """Explain an attempt's failure, and try what follows from that, if anything does."""
        failure = done.failure
        if not failure:
            if done is not self.right or not self.reference.is_random:
                return None
            self._notes.append(_RANDOM)
            if not self._search:
                steps = Steps(self.reference, done.trials)
                self._search = Search(steps, self.limits, self.on_step)
            return self._attempt_rest(self._search, "Comparing the other steps")
        if failure.kind == "timeout":
            advice = Remedy("none", "If it is only slow, raise --timeout.")
            self._gaps.append(
                Gap("", "", failure.problem, False, (), advice, "timeout")
            )
            self.right = None
            self._withdraw()
            return None
        if not (search := self._searching(done)):
            return self._without_culprit(done, failure)
        search.guilty = {kind for fault in self._faults for kind in fault.left_out}
        culprits = search.culprits(self.recipe, failure)
        if not culprits:
            return self._without_culprit(done, failure)
        self.right = None
        found = [self.explainer.explain(c, search, self.recipe) for c in culprits]
        self._faults = self.explainer.merged([*self._faults, *found])
        ways = [fault.way for fault in found if fault.way]
        for way in ways:
            self.recipe = way.applied_to(self.recipe)
        search.guilty = {kind for fault in self._faults for kind in fault.left_out}
        if not search.guilty:
            return self._attempt("Trying the ways out")
        used = {name_of(n).partition("::")[0] for n in nodes(self.reference.exported)}
        if ways or search.is_partial or used & WHEEL_MODULES.keys():
            return self._attempt_rest(search, "Trying the rest of the model")
        return None

    def _without_culprit(self, done: Attempt, failure: Failure) -> Attempt | None:
        is_whole = not self._search or not (
            self._search.guilty or self.reference.is_random
        )
        if failure == UNTRIED:
            return None
        if self._search and not self._search.untried and is_rounding(failure):
            self._notes.append(_ROUNDING.format(failure.problem))
            self.right = done if is_whole else self.right
            return None
        ways = self.explainer.for_whole(self.reference.exported, self.recipe)
        gap = self.explainer.without_culprit(failure, self.reference, done)
        usual, self.right = self.recipe, None
        for way in ways if is_whole else ():
            self.recipe = way.applied_to(usual)
            if not (further := self._attempt("Trying a way out")).failure:
                self._gaps.append(dataclasses.replace(gap, remedy=way.remedy))
                return further
        self.recipe = usual
        self._gaps.append(gap)
        self._withdraw()
        return None

    def _searching(self, done: Attempt) -> Search | None:
        if not self._search:
            self.on_step("That failed. Looking for the cause")
            try:
                steps = Steps(self.reference, done.trials)
            except Exception as error:  # Cutting it up starts as lowering does.
                if is_out_of_memory(error):
                    raise
                return None
            rewritten = self._rewriting.needs.rewrites if self._rewriting else {}
            suspects = [
                name
                for name, own in rewritten.items()
                if not self.recipe.rewrites
                or any(r.startswith("kernels.") for r in own)
            ]
            suspects += LEFT_TO_KERNELS
            self._search = Search(steps, self.limits, self.on_step, suspects)
        return self._search

    def _attempt_rest(self, search: Search, doing: str) -> Attempt | None:
        """Leave out the calls that cannot be right yet, and those that cannot be compared."""
        rest = [s for s in search.innocent(search.steps.all) if not is_random(s)]
        if not rest:
            return None
        self.on_step(doing)
        try:
            piece = search.steps.piece(rest)
        except Exception:  # The next search tries it in parts.
            return Attempt(UNTRIED)
        reference = Reference(piece.exported)
        return attempt(reference, self.recipe.lower, self.limits, piece.calls)

    def _withdraw(self) -> None:
        """The ways out did not make the model right, so none of them is offered."""
        self.right = None
        self._faults = [
            dataclasses.replace(
                fault, gap=dataclasses.replace(fault.gap, remedy=NO_WAY_OUT), way=None
            )
            if fault.way
            else fault
            for fault in self._faults
        ]


def command_for(gaps: Sequence[Gap]) -> str:
    """Name the command that takes a model with these faults further, if one does."""
    kinds = {gap.remedy.kind for gap in gaps}
    # The wheel has the LLM kernels only for Python.
    if kinds & {"export", "none"} or any(
        g.operator.startswith("llama::") for g in gaps
    ):
        return ""
    return "new" if "new" in kinds else "pack"
