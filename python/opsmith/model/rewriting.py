"""The rewrites that a model needs, as a way out, with the ready kernels that they call."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass

import torch

from opsmith import rewrites
from opsmith._upstream.log import captured_log
from opsmith.model.ready import ready_kernels
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.results import Remedy
from opsmith.model.ways_out import WayOut
from opsmith.rewrites.registry import rewrites_in

#: They have a rewrite too, but their ready kernels are many times faster.
LEFT_TO_KERNELS = (
    *("aten::sort", "aten::sort.stable"),
    *("aten::searchsorted.Tensor", "aten::searchsorted.Scalar"),
)


@dataclass(frozen=True)
class Rewriting:
    needs: rewrites.Needs
    #: The operators of the ready kernels that the rewritten model calls.
    ready: list[str]

    @property
    def way(self) -> WayOut:
        kept = sorted(self.needs.operators.intersection(LEFT_TO_KERNELS))
        settings = {"rewrites": self.needs.families, "keep": kept}
        if self.ready:
            advice = "`opsmith pack` rewrites it into calls of ready kernels: "
            return WayOut(
                Remedy("ready", f"{advice}{', '.join(self.ready)}."), settings
            )
        advice = (
            "Compute it with other operators, as `opsmith pack` does by itself. In a script "
            "of your own, call exported = opsmith.rewrites.apply(exported) before lowering."
        )
        return WayOut(Remedy("rewrite", advice), settings)


def rewriting_for(
    exported: torch.export.ExportedProgram,
    recipe: Recipe,
    runnable: set[str],
    without: Collection[str] = (),
) -> Rewriting | None:
    """Return None if no rewrite applies.

    :param runnable: The operators of the ready kernels that are loaded.
    :param without: Families to leave out.
    """
    families = {each.family for each in rewrites_in(None)}.difference(without)
    # What cannot be decomposed cannot be lowered either, and an attempt says why.
    with contextlib.suppress(Exception), captured_log():
        keep = [*recipe.keep, *LEFT_TO_KERNELS]
        needs = rewrites.needs(exported, keep=keep, families=families)
        if needs.families:
            called = needs.operators & ready_kernels().keys()
            return Rewriting(needs, sorted(called - runnable))
    return None
