"""Match a backward operator's arguments and results to its forward operator's, by name."""

from dataclasses import dataclass
from typing import NamedTuple

from opsmith.project.dtypes import Choice, Declared, Typing, result_names
from opsmith.project.operator import Argument, Operator
from opsmith.scaffold.errors import ScaffoldError


class Source(NamedTuple):
    #: Of the forward operator's "arguments", its "results", or their "gradients".
    among: str
    position: int


@dataclass(frozen=True)
class Backward:
    forward: Operator
    op: Operator
    #: For each argument of ``op``, but those that keep their default.
    sources: dict[str, Source]
    #: For each result of ``op``, the forward argument whose gradient it is.
    targets: tuple[Argument, ...]

    @property
    def positions(self) -> list[int]:
        return [self.forward.arguments.index(target) for target in self.targets]

    @property
    def saves_results(self) -> bool:
        return any(source.among == "results" for source in self.sources.values())

    @property
    def has_all_arguments(self) -> bool:
        """Whether the forward reference can be called, and so differentiated, from it."""
        return all(argument.name in self.sources for argument in self.forward.arguments)


def wire(forward: Operator, typing: Typing, op: Operator) -> Backward:
    return Backward(
        forward, op, _sources(forward, typing, op), _targets(forward, typing, op)
    )


def inherited_dtypes(backward: Backward, typing: Typing) -> Declared:
    """Give each tensor the dtypes of the forward operator's that it stands for."""
    forward, op = backward.forward, backward.op
    choices: dict[str, Choice] = {}
    for argument in sorted(op.tensors, key=lambda argument: "?" in argument.kind):
        if source := backward.sources.get(argument.name):
            is_input = source.among == "arguments"
            name = argument.name if is_input else forward.outs[source.position]
            choices[argument.name] = typing.choices[name]
    for out, target in zip(op.outs, backward.targets, strict=True):
        choices[out] = typing.choices[target.name]
    leaders: dict[Choice, str] = {}
    return {
        name: (
            (leaders[choice],)
            if choice.varies and leaders.setdefault(choice, name) != name
            else choice.dtypes
        )
        for name, choice in choices.items()
    }


def _sources(forward: Operator, typing: Typing, op: Operator) -> dict[str, Source]:
    arguments = {a.name: (position, a) for position, a in enumerate(forward.arguments)}
    results = {n: forward.outs.index(out) for n, out in result_names(forward).items()}
    floating = [i for i, out in enumerate(forward.outs) if typing.is_floating(out)]
    sources = {}
    for argument in op.arguments:
        if argument.name in arguments:
            position, theirs = arguments[argument.name]
            if theirs.kind != argument.kind:
                raise ScaffoldError(
                    f"{argument.name} is a {theirs.type} in {forward}, and a "
                    f"{argument.type} in {op}."
                )
            sources[argument.name] = Source("arguments", position)
        elif argument.name in results:
            sources[argument.name] = Source("results", results[argument.name])
        elif argument.is_tensor and floating:
            sources[argument.name] = Source("gradients", floating.pop(0))
        elif argument.default_text is None:
            raise ScaffoldError(
                f"Nothing supplies {argument.name} to {op}. Beside one gradient for each "
                f"floating result, it can take these of {forward}: "
                f"{', '.join([*arguments, *forward.outs])}."
            )
    if floating:
        raise ScaffoldError(
            f"{op} needs a Tensor argument for the gradient of {forward.outs[floating[0]]}, "
            f"with a name that {forward} does not have."
        )
    return sources


def _targets(forward: Operator, typing: Typing, op: Operator) -> tuple[Argument, ...]:
    floating = [a for a in forward.tensors if typing.is_floating(a.name)]
    by_name = {
        name: argument
        for argument in floating
        for name in (
            f"grad_{argument.name}",
            f"{argument.name}_grad",
            f"d{argument.name}",
        )
    }
    named = [by_name.get(result.name) for result in op.results]
    rest = iter(a for a in floating if a not in named and not a.keyword_only)
    targets = []
    for result, target in zip(op.results, named, strict=True):
        target = target or next(rest, None)
        if not target or target in targets:
            raise ScaffoldError(
                f"{op} has more results than {forward} has floating tensors: "
                f"{', '.join(a.name for a in floating) or 'none'}."
            )
        if ("[]" in result.kind) != ("[]" in target.kind):
            raise ScaffoldError(
                f"The gradient of {target.name}, a {target.type}, cannot be a {result.type}."
            )
        targets.append(target)
    return tuple(targets)
