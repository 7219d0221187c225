"""The dtypes of an operator's tensors, and which of them vary together."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from opsmith.project import names
from opsmith.project.operator import Argument, Operator
from opsmith.system.paths import cpp_dir

_MAX_COMBINATIONS = 64


class Spelled(NamedTuple):
    element: str
    scalar_type: str


_TABLE = (cpp_dir("common") / "support/dtype.h").read_text(encoding="utf-8")
#: By PyTorch's name.
DTYPES = {
    name: Spelled(*spellings)
    for name, *spellings in re.findall(r"DTYPE\((\w+), (\w+), \w+, (\w+),", _TABLE)
}
_ALIASES = {
    **{"float": "float32", "half": "float16", "double": "float64"},
    **{"long": "int64", "int": "int32", "short": "int16"},
}

#: For a tensor whose dtype the core learns at run time.
ANY = "any"
_SWITCH = re.compile(r"(\S+) +if +(\w+) +else +(\S+)")

#: For each argument or result that is named: its dtypes, or the name that it follows.
Declared = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Choice:
    """One dtype, which several arguments and results may share."""

    dtypes: tuple[str, ...]
    #: The argument that makes the choice at run time. A fixed one needs none.
    leader: Argument | None = None
    #: The tensor whose dtype counts when the leader, a ``ScalarType?``, is None.
    fallback: Argument | None = None
    is_any: bool = False

    @property
    def varies(self) -> bool:
        return len(self.dtypes) > 1 and not self.is_any


@dataclass(frozen=True)
class Typing:
    #: By the name of a tensor argument, of a ScalarType that is followed, or of an out.
    choices: dict[str, Choice]
    #: The C++ template parameter of each choice that varies.
    parameters: dict[Choice, str]

    @property
    def is_float32(self) -> bool:
        return all(choice.dtypes == ("float32",) for choice in self.choices.values())

    @property
    def combinations(self) -> list[tuple[str, ...]]:
        return list(itertools.product(*(choice.dtypes for choice in self.parameters)))

    def element(self, name: str) -> str:
        choice = self.choices[name]
        if choice.is_any:
            return "Any"
        return self.parameters.get(choice) or DTYPES[choice.dtypes[0]].element

    def is_floating(self, name: str) -> bool:
        return any("float" in dtype for dtype in self.choices[name].dtypes)


def result_names(operator: Operator) -> dict[str, str]:
    """Map each name by which a result can be called to its name in the out variant."""
    found: dict[str, str] = {}
    pairs = zip(operator.new_results, operator.outs, strict=True)
    for position, (result, out) in enumerate(pairs):
        if result.is_tensor:
            found |= dict.fromkeys(
                filter(
                    None,
                    (f"out{position}" * (len(operator.outs) > 1), result.name, out),
                ),
                out,
            )
    if len(operator.outs) == 1 and found:
        found["out"] = operator.outs[0]
    arguments = {argument.name for argument in operator.arguments}
    return {name: out for name, out in found.items() if name not in arguments}


def typed_names(operator: Operator) -> list[str]:
    """List the names that can be given a dtype."""
    return [*_typed_arguments(operator), *result_names(operator)]


def resolve(operator: Operator, declared: Declared) -> Typing:
    """Give every tensor its dtypes, or raise ValueError."""
    arguments, results = _typed_arguments(operator), result_names(operator)
    for name in declared.keys() - arguments.keys() - results.keys():
        raise ValueError(
            f"{operator} has no tensor named {name}. It has "
            f"{', '.join([*arguments, *dict.fromkeys(results.values())])}."
        )
    stated = {results.get(name, name): value for name, value in declared.items()}

    def of_argument(name: str, followers: tuple[str, ...] = ()) -> Choice:
        argument = arguments[name]
        usual = ("float32",) if argument.is_tensor else tuple(DTYPES)
        value = stated.get(name, usual)
        if name in followers:
            raise ValueError(f"The dtype of {name} follows itself.")
        if len(value) == 1 and value[0] in arguments:
            return followed(value[0], (*followers, name))
        if value == (ANY,):
            if argument.kind != "Tensor" or argument.mutated:
                raise ValueError(
                    f"{name} cannot be {ANY}: only a Tensor that is read can."
                )
            return Choice(tuple(DTYPES), is_any=True)
        dtypes = _dtypes(name, value, arguments)
        if argument.kind != "ScalarType?":
            is_checked = len(dtypes) > 1 or not argument.is_tensor
            return Choice(dtypes, argument if is_checked else None)
        fallback = usual_tensor((*followers, name))
        if not fallback:  # None then means the first dtype, which should be float32.
            return Choice(tuple(dict.fromkeys(("float32", *dtypes))), argument)
        dtypes += of_argument(fallback.name, (*followers, name)).dtypes
        return Choice(tuple(dict.fromkeys(dtypes)), argument, fallback)

    def followed(name: str, followers: tuple[str, ...] = ()) -> Choice:
        choice = of_argument(name, followers)
        leader = choice.leader
        if choice.is_any:
            raise ValueError(f"No dtype can follow that of {name}, which is {ANY}.")
        if leader and leader.is_tensor and "?" in leader.kind:
            raise ValueError(
                f"No dtype can follow that of {leader.name}, which may be None. Let "
                f"{leader.name} follow the other."
            )
        return choice

    def usual_tensor(followers: tuple[str, ...] = ()) -> Argument | None:
        """The first floating tensor that is always there, or else the first."""
        present = [a for a in operator.required_tensors if stated.get(a.name) != (ANY,)]
        free = [
            a for a in present if not {a.name, *stated.get(a.name, ())} & {*followers}
        ]
        floating = (
            a for a in free if "float" in str(of_argument(a.name, followers).dtypes)
        )
        return next(itertools.chain(floating, free, present), None)

    def of_result(out: str) -> Choice:
        value = stated.get(out)
        selector = next((a for a in arguments.values() if not a.is_tensor), None)
        if value is None:
            leader = selector or usual_tensor()
            return followed(leader.name) if leader else Choice(("float32",))
        if len(value) == 1 and value[0] in arguments:
            return followed(value[0])
        if switch := _SWITCH.fullmatch(",".join(value)):
            return _switched(operator, out, switch)
        dtypes = _dtypes(out, value, arguments)
        if len(dtypes) == 1:
            return Choice(dtypes)
        if selector and selector.name not in stated:
            stated[selector.name] = dtypes
            return followed(selector.name)
        for name in arguments:
            if set(of_argument(name).dtypes) == set(dtypes):
                return followed(name)
        raise ValueError(
            f"Nothing would choose among the dtypes of the result {out}. Give one "
            f"dtype, or an argument to follow, as in {out}=x."
        )

    # Those that were stated go first, since one may narrow a ScalarType for the rest.
    outs = sorted(dict.fromkeys(results.values()), key=lambda out: out not in stated)
    of_results = {out: of_result(out) for out in outs}
    choices = {a.name: of_argument(a.name) for a in operator.tensors} | of_results
    leaders = {c.leader.name: c for c in choices.values() if c.leader}
    selectors = {
        n: of_argument(n) for n in arguments if n in stated and n not in choices
    }
    choices = selectors | leaders | choices
    return Typing(choices, _parameters(operator, choices))


def _switched(operator: Operator, out: str, switch: re.Match[str]) -> Choice:
    """The first dtype is for a bool that is true."""
    flags = {a.name: a for a in operator.arguments if a.kind == "bool"}
    if switch[2] not in flags:
        raise ValueError(
            f"{operator} has no bool named {switch[2]} to choose {out}'s dtype."
        )
    dtypes = _dtypes(out, (switch[1], switch[3]), _typed_arguments(operator))
    return Choice(dtypes, flags[switch[2]] if len(dtypes) > 1 else None)


def _typed_arguments(operator: Operator) -> dict[str, Argument]:
    return {
        argument.name: argument
        for argument in operator.arguments
        if argument.is_tensor or argument.kind.startswith("ScalarType")
    }


def _dtypes(
    name: str, words: tuple[str, ...], arguments: dict[str, Argument]
) -> tuple[str, ...]:
    bare = [word.removeprefix("torch.") for word in words]
    dtypes = [_ALIASES.get(word, word) for word in bare]
    for dtype in dtypes or [""]:
        if dtype not in DTYPES:
            raise ValueError(
                f"{name} cannot have the dtype {dtype!r}. Give some of "
                f"{', '.join(DTYPES)}, or one argument to follow: {', '.join(arguments)}."
            )
    return tuple(dict.fromkeys(dtypes))


def _parameters(operator: Operator, choices: dict[str, Choice]) -> dict[Choice, str]:
    varying = {
        choice: argument
        for argument in operator.arguments
        for choice in choices.values()
        if choice.leader == argument and choice.varies
    }
    if (count := math.prod(len(c.dtypes) for c in varying)) > _MAX_COMBINATIONS:
        raise ValueError(
            f"The dtypes of {operator} make {count} combinations, and at most "
            f"{_MAX_COMBINATIONS} are compiled. List fewer, or let one tensor follow "
            "another, as in weight=x."
        )
    taken = {*operator.outs, *(argument.cpp for argument in operator.arguments)}
    parameters: dict[Choice, str] = {}
    for choice, leader in varying.items():
        wanted = (
            "T" if len(varying) == 1 else f"{leader.name.title().replace('_', '')}T"
        )
        parameters[choice] = names.unused(wanted, {*taken, *parameters.values()})
    return parameters
