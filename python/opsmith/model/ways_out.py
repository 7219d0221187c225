"""The changes to a recipe that may get round a fault, from the cheapest to the dearest."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch.fx import Node

from opsmith._upstream import executorch
from opsmith._upstream.sizes import example_size
from opsmith.model import quantization
from opsmith.model.comparing import LEAST_TOLERANCE
from opsmith.model.places import name_of, operator_of, tensors_of
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.results import Remedy, RemedyKind
from opsmith.project.operator import OperatorName

XNNPACK = "XNNPACK takes it: pass XnnpackPartitioner() to to_edge_transform_and_lower."
NO_WAY_OUT = Remedy(
    "none",
    "Opsmith found none that works. Write this step with other operators, and report "
    "the script to ExecuTorch.",
)


@dataclass(frozen=True)
class WayOut:
    remedy: Remedy
    #: Fields of a recipe.
    settings: dict[str, Any]

    def applied_to(self, recipe: Recipe) -> Recipe:
        changes = dict(self.settings)
        for key, value in self.settings.items():
            if isinstance(value, dict):
                changes[key] = {**getattr(recipe, key), **value}
            elif isinstance(value, list):
                changes[key] = sorted({*getattr(recipe, key), *value})
        return replace(recipe, **changes)


def candidates(
    nodes: Sequence[Node], recipe: Recipe, lowered_to: Sequence[str]
) -> list[WayOut]:
    """:param lowered_to: The operators that the nodes become, where that is known."""
    ways = _candidates(nodes, recipe, lowered_to)
    return [way for way in ways if way.applied_to(recipe) != recipe]


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """Return where a recipe departs from a project's usual one, but for what it omits."""
    usual = asdict(Recipe())
    return {
        key: v
        for key, v in asdict(recipe).items()
        if (v or key == "seed") and v != usual[key]
    }


def decomposing(name: str, within: str = "") -> WayOut:
    """:param within: The operator that the model calls, if that only becomes this one."""
    first = ".run_decompositions()" * bool(within)
    return _way(
        "decomposition",
        f"Decompose it before lowering: exported{first}.run_decompositions("
        f"torch._decomp.get_decompositions([{OperatorName.parse(name).in_python}])).",
        per_operator=dict.fromkeys(filter(None, [within, name]), "decompose"),
    )


def _candidates(
    nodes: Sequence[Node], recipe: Recipe, lowered_to: Sequence[str]
) -> Iterator[WayOut]:
    tensors = tensors_of([[node, node.all_input_nodes] for node in nodes])
    has_halves = any(tensor.dtype in LEAST_TOLERANCE for tensor in tensors)
    calls = [n for n in nodes if operator_of(n) and not quantization.is_part(n)]
    names = list(dict.fromkeys(name_of(call) for call in calls if tensors_of(call)))
    if any(map(quantization.is_part, nodes)):
        yield from _for_quantized(has_halves)
    if not all(map(_is_contiguous, tensors)):
        if len(names) == 1:
            yield _way(
                "rewrite",
                "Give this call its tensors in the usual layout, with x.contiguous().",
                per_operator={names[0]: "contiguous"},
            )
        yield _way(
            "rewrite",
            "Compute in the usual layout: start forward() with x.contiguous(), and keep the "
            "weights contiguous. An input is still passed in the example's layout.",
            contiguous=True,
        )
    if has_halves and len(names) == 1:
        yield _way(
            "rewrite",
            "Compute it in float32, and convert the result back.",
            per_operator={names[0]: "float32"},
        )
    if recipe.delegate == "none":
        yield _way("delegate", XNNPACK, delegate="xnnpack")
    elif taken := sorted(
        name
        for name in {*names, *lowered_to}
        if executorch.xnnpack_may_take(name)
        and not name.startswith(quantization.NAMESPACES)
    ):
        yield _way(
            "setting",
            f"Keep {', '.join(taken)} out of XNNPACK: give XnnpackPartitioner those of "
            "ALL_PARTITIONER_CONFIGS that have another target_name.",
            undelegated=taken,
        )
    for name in dict.fromkeys([*names[-1:], *lowered_to]):
        if executorch.has_decomposition(name):
            yield decomposing(name, "" if name in names else "".join(names[-1:]))


def _for_quantized(has_halves: bool) -> Iterator[WayOut]:
    yield _way("delegate", XNNPACK, delegate="xnnpack")
    yield _way(
        "setting",
        "Pass do_quant_fusion_and_const_prop=True to ExecutorchBackendConfig, import "
        "executorch.kernels.quantized, and link executorch::kernels_quantized.",
        fuse_quantization=True,
    )
    if has_halves:
        yield _way(
            "rewrite",
            "XNNPACK needs float32 around quantized layers: convert the model to float32.",
            delegate="xnnpack",
            float32=True,
        )


def _way(kind: RemedyKind, advice: str, **settings: Any) -> WayOut:
    return WayOut(Remedy(kind, advice), settings)


def _is_contiguous(tensor: torch.Tensor) -> bool:
    """Judge by the example's strides, since asking could put a guard on a dynamic size."""
    pairs = zip(tensor.stride(), tensor.shape, strict=True)
    strides = [example_size(s) or 0 for s, size in pairs if example_size(size) != 1]
    return strides == sorted(strides, reverse=True)
