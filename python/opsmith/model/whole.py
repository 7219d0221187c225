"""The faults of a whole model, and of no one call: its mode, bounds, state, partitions."""

import copy
import math
from collections.abc import Sequence

import torch
from torch.fx import GraphModule, Node

from opsmith.model.attempt import Attempt, Failure
from opsmith.model.comparing import difference
from opsmith.model.places import Places, name_of, operator_of
from opsmith.model.reference import Reference, Run, arguments_of, is_random
from opsmith.model.results import Gap, Remedy
from opsmith.model.trials import Trial, example_of, ranges_of, traced_inputs
from opsmith.rewrites.graphs import find_operator, nodes

aten = torch.ops.aten

#: By the field of a recipe: words of upstream's message, the problem, and the advice.
LOWERING_FAULTS = {
    "acyclic": (
        "dependency cycles",
        "XnnpackPartitioner makes partitions that wait for each other.",
        "Split them into their connected parts, as `opsmith pack` and projects do.",
    ),
    "detached": (
        "leaf Variable that requires grad",
        "the model writes to a buffer, and was exported with gradients on.",
        "Export or lower it under torch.no_grad(), so that no buffer needs a gradient.",
    ),
}
_FILLED = {
    aten.empty.memory_format: aten.ones.default,
    aten.empty_like.default: aten.ones_like.default,
    aten.new_empty.default: aten.new_ones.default,
}


def training_gap(exported: torch.export.ExportedProgram) -> Gap | None:
    if not (calls := list(filter(_is_training, nodes(exported)))):
        return None
    places = Places(exported)
    names = ", ".join(dict.fromkeys(name_of(call).partition(".")[0] for call in calls))
    return Gap(
        name_of(calls[0]),
        "",
        f"The model was exported in training mode, and calls {names} as training does.",
        False,
        tuple(dict.fromkeys(map(places.of, calls))),
        Remedy("export", "Call eval() on the model, and export it again."),
        "export",
    )


def as_after_eval(
    exported: torch.export.ExportedProgram,
) -> torch.export.ExportedProgram:
    """Stand in for the model that eval() would give, to try that way out."""
    edited = copy.deepcopy(exported)
    for node in list(filter(_is_training, nodes(edited))):
        name, given = name_of(node), arguments_of(node)
        if name.startswith("aten::bernoulli"):  # Stochastic depth, as a mask.
            node.target = aten.fill_.Scalar if "_." in name else aten.full_like.default
            node.args, node.kwargs = (given["self"], given["p"]), {}
            # ExecuTorch cannot resize an empty tensor, and eval() would make none.
            source = given["self"]
            source.target = _FILLED.get(source.target, source.target)
        elif name == "aten::rand":  # The same, as floor(keep + rand).
            node.target = aten.ones.default
        elif "batch_norm_legit_functional" in name:
            node.target = find_operator("aten::_native_batch_norm_legit_no_training")
            node.args = (*node.args[:5], *node.args[6:])
            for part in [user for user in node.users if user.args[1] in (3, 4)]:
                part.replace_all_uses_with(node.args[part.args[1]])  # type: ignore[arg-type, index]
                node.graph.erase_node(part)
        else:
            for key in given.keys() & {"train", "training", "dropout_p"}:
                off = 0.0 if key == "dropout_p" else False
                if (at := list(given).index(key)) < len(node.args):
                    node.update_arg(at, off)
                else:
                    node.update_kwarg(key, off)
    for module in edited.graph_module.modules():
        if isinstance(module, GraphModule):
            module.recompile()
    return edited


def bound_gap(exported: torch.export.ExportedProgram, done: Attempt) -> Gap | None:
    """Report the sizes with no maximum, if PyTorch took a larger one than the example's.

    Every trial may have passed all the same, where lowering chose a maximum beyond them.
    """
    open_ended = {s for s, (_, most) in ranges_of(exported).items() if math.isinf(most)}
    traced = zip(traced_inputs(exported), example_of(exported), strict=True)
    found = [
        (position, dim)
        for position, (value, given) in enumerate(traced)
        for dim, size in enumerate(value.shape if torch.is_tensor(value) else ())
        if isinstance(size, torch.SymInt)
        and size.node.expr.free_symbols & open_ended
        and any(t.inputs[position].shape[dim] > given.shape[dim] for t in done.trials)
    ]
    if not found:
        return None
    places = tuple(f"dimension {dim} of input {position}" for position, dim in found)
    position, dim = found[0]
    shape = done.program and done.program.method.inputs[position].shape
    most = shape[dim] if shape else "the example's size"
    return Gap(
        "",
        "",
        f"Export gave {places[0]} no maximum. ExecuTorch takes {most} for one, and "
        "refuses anything larger.",
        False,
        places,
        Remedy("export", "Export it again with a maximum: Dim.DYNAMIC(max=...)."),
        "export",
    )


def state_gap(
    reference: Reference, trials: Sequence[Trial], tolerance: float
) -> Gap | None:
    """Report the written buffers, if the results depend on what those start with."""
    if reference.is_random:
        return None
    usual, zeroed = Run(reference.module), Run(reference.module)
    usual(trials[0].inputs)
    written = [name for name in usual.written if usual.fetch_attr(name).any()]
    if not written:
        return None
    zeroed.state = {name: torch.zeros_like(usual.state[name]) for name in written}
    try:
        results = [zeroed(trial.inputs) for trial in trials]
        if not difference(reference, trials, results, tolerance):
            return None
    except (RuntimeError, IndexError):
        pass
    return Gap(
        "",
        "",
        f"The model writes to the buffer {written[0]}. The program does not store what "
        "that holds at first, so it starts at 0 and the results are wrong.",
        False,
        tuple(written),
        Remedy(
            "setting",
            'Pass passes=[InitializedMutableBufferPass([""])] to ExecutorchBackendConfig.',
        ),
        "value",
    )


def lowering_gaps(failure: Failure | None) -> dict[str, Gap]:
    """Recognize upstream's message, and name the field of a recipe that gets round it."""
    return {
        field: Gap(
            "",
            "",
            f"Lowering fails: {problem}",
            True,
            (),
            Remedy("setting", advice),
            "lowering",
            symptom=failure.symptom,
        )
        for field, (words, problem, advice) in LOWERING_FAULTS.items()
        if failure and words in failure.symptom
    }


def _is_training(node: Node) -> bool:
    if not operator_of(node):
        return False
    name, given = name_of(node), arguments_of(node)
    if "batch_norm" in name:
        return bool(given.get("training")) and given.get("running_mean") is not None
    if name == "aten::rand":
        sums = (user for user in node.users if name_of(user).startswith("aten::add"))
        return any(name_of(u).startswith("aten::floor") for s in sums for u in s.users)
    is_mask = name.startswith("aten::bernoulli") and isinstance(given.get("p"), float)
    has_switch = bool(given.keys() & {"train", "training", "dropout_p"})
    return is_random(node) and (is_mask or has_switch)
