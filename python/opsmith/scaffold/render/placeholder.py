"""The working stand-in that a new operator computes, and sample calls of it.

It adds up its tensors, which all have one shape, weighting by its first float.
If a call may have no tensor at all, it counts from 0 to 3.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from opsmith.project import names
from opsmith.project.operator import Argument, Operator
from opsmith.scaffold.schema import examples
from opsmith.scaffold.schema.blueprint import Blueprint
from opsmith.scaffold.schema.examples import Example


@dataclass(frozen=True)
class Placeholder:
    blueprint: Blueprint

    @property
    def operator(self) -> Operator:
        return self.blueprint.op

    @property
    def is_derived(self) -> bool:
        """Whether its reference is the derivative of another operator's."""
        backward = self.blueprint.backward
        return bool(self.blueprint.forward and backward and backward.has_all_arguments)

    @property
    def is_unwritten(self) -> bool:
        """Whether the reference is the real one, which no stand-in could match."""
        return self.is_derived or bool(self.blueprint.original)

    @property
    def is_float32(self) -> bool:
        return self.blueprint.typing.is_float32

    @property
    def first(self) -> Argument | None:
        """The argument whose shape the others, and the results, have."""
        tensors = self.operator.required_tensors
        return min(tensors, key=lambda a: a.kind != "Tensor", default=None)

    @property
    def tensors(self) -> list[Argument]:
        """Those that it reads."""
        return self.operator.tensors if self.first else []

    @property
    def written(self) -> list[Argument]:
        return [argument for argument in self.tensors if argument.mutated]

    @property
    def others(self) -> list[Argument]:
        return [a for a in self.tensors if a != self.first or a.kind != "Tensor"]

    @property
    def weight(self) -> Argument | None:
        return next((a for a in self.operator.arguments if a.kind == "float"), None)

    @property
    def is_one_line(self) -> bool:
        is_plain = all(
            a.kind == "Tensor" and not a.mutated for a in self.operator.tensors
        )
        is_single = [result.kind for result in self.operator.results] == ["Tensor"]
        return is_plain and is_single and self.is_float32 and not self.blueprint.bounded

    def used(self, function: str) -> set[str]:
        """Name the parameters that the stand-in's C++ reads."""
        if self.is_unwritten:
            return set()
        weight = [self.weight] if self.weight and function == "compute" else []
        return {
            *self.blueprint.outs,
            *(a.cpp for a in (*self.tensors, *weight)),
        }

    def model(self, language: str) -> str:
        """Spell the tensor that gives the shape."""
        if not self.first:
            return "torch.arange(4.0)" * (language == "python")
        name = getattr(self.first, language)
        return f"{name}[0]" if self.first.kind == "Tensor[]" else str(name)

    def local(self, name: str) -> str:
        return names.unused(name, [a.python for a in self.operator.arguments])

    def loop(self, argument: Argument) -> str:
        """Open a C++ loop over a list of tensors."""
        items = argument.cpp
        if argument.kind.endswith("?"):
            items = f"{items}.value_or(std::decay_t<decltype(*{items})>())"
        return f"for (const auto& item : {items})"

    def read(self, tensor: str, language: str) -> str:
        """Spell an element in C++, or a tensor in Python, in the type of the sum."""
        if language == "python":
            return tensor if self.is_float32 else f"{tensor}.double()"
        element = f"{tensor}data[i]" if tensor.endswith("->") else f"{tensor}.data[i]"
        return element if self.is_float32 else f"static_cast<double>({element})"

    def stored(self, value: str, name: str, language: str) -> str:
        """Spell a value in the dtype of a result or an argument."""
        if self.is_float32:
            return value
        if language == "cpp":
            return f"convert<{self.blueprint.typing.element(name)}>({value})"
        return f"{f'({value})' if ' ' in value else value}.to({self.dtype(name)})"

    def dtype(self, name: str) -> str:
        """Spell a result's dtype in Python."""

        def of(argument: Argument) -> str:
            if not argument.is_tensor:
                return argument.python
            return f"{argument.python}{'[0]' * ('[]' in argument.kind)}.dtype"

        choice = self.blueprint.typing.choices[name]
        if not choice.leader:
            return f"torch.{choice.dtypes[0]}"
        if choice.leader.kind == "bool":
            true, false = choice.dtypes
            return f"torch.{true} if {choice.leader.python} else torch.{false}"
        if choice.leader.kind != "ScalarType?":
            return of(choice.leader)
        fallback = of(choice.fallback) if choice.fallback else "torch.float32"
        return f"{of(choice.leader)} or {fallback}"

    def sum_of_required(self, language: str) -> str:
        """Spell the part of the formula that needs no `if` and no loop."""
        weight = getattr(self.weight, language, "")
        if weight and language == "cpp" and self.is_float32:
            weight = f"static_cast<float>({weight})"
        first = self.read(self.model(language), language)
        if language == "cpp" and not self.first:
            first = f"static_cast<{'float' if self.is_float32 else 'double'}>(i)"
        rest = [
            self.read(getattr(a, language), language)
            for a in self.others
            if a.kind == "Tensor"
        ]
        if not rest:
            return f"{weight or 2} * {first}"
        return " + ".join(
            [first, *(f"{weight} * {term}" if weight else term for term in rest)]
        )

    @property
    def reference_results(self) -> list[str]:
        spelled, outs = [], iter(enumerate(self.blueprint.outs, 1))
        for result in self.operator.results:
            if result.returned:
                spelled.append(result.returned.python)
                continue
            factor, out = next(outs)
            value = (
                f"value[{self.local('is_kept')}]"
                if out in self.blueprint.bounded
                else "value"
            )
            value = f"{factor} * {value}" if factor > 1 else value
            if result.is_tensor:
                value = self.stored(value, out, "python")
                is_list = result.kind == "Tensor[]"
                spelled.append(
                    f"[{value}.clone() for _ in range(2)]" if is_list else value
                )
            else:
                total = "any" if result.kind == "bool" else "sum"
                spelled.append(f"{result.kind}((value > 0).{total}())")
        return spelled

    @property
    def fake_results(self) -> list[str]:
        first, spelled = self.model("python"), []
        for out, result in zip(
            self.blueprint.outs, self.operator.new_results, strict=True
        ):
            is_bounded = out in self.blueprint.bounded
            shape = (
                f"tracing.up_to({first}.numel())" if is_bounded else f"{first}.shape"
            )
            dtype = "" if self.is_float32 else f", dtype={self.dtype(out)}"
            empty = f"{first}.new_empty({shape}{dtype})"
            is_list = result.kind == "Tensor[]"
            spelled.append(f"[{empty} for _ in range(2)]" if is_list else empty)
        if not spelled and not self.is_float32:
            return [f"{first}.new_empty(0, dtype=torch.float32)"]
        return spelled

    def own(self, argument: Argument) -> Argument:
        """Find the backward operator's copy of one of the forward operator's arguments."""
        return next(a for a in self.operator.arguments if a.name == argument.name)

    def unless_absent(self, position: int, gradient: str) -> str:
        """The gradient of a tensor that is None is empty, where it cannot be None too."""
        assert self.blueprint.backward
        target = self.own(self.blueprint.backward.targets[position])
        if (
            target.kind != "Tensor?"
            or self.operator.results[position].kind == "Tensor?"
        ):
            return gradient
        empty = f"torch.empty(0, dtype={self.dtype(self.blueprint.outs[position])})"
        return f"{empty} if {target.python} is None else {gradient}"

    @cached_property
    def samples(self) -> list[Example]:
        """The first example in each of the dtypes, and then the second."""
        original, typing = self.blueprint.original, self.blueprint.typing
        found = original and examples.find_valid(original)
        first, *rest = found.examples if found else examples.made_up(self.operator)
        count = max((len(choice.dtypes) for choice in typing.parameters), default=1)

        def typed(example: Example, turn: int) -> Example:
            def value(argument: Argument) -> Any:
                given, choice = (
                    example[argument.name],
                    typing.choices.get(argument.name),
                )
                if not choice:
                    return given
                if argument.kind == "bool":
                    return bool(given) != bool(turn % 2)
                dtype = choice.dtypes[turn % len(choice.dtypes)]
                if argument.is_tensor:
                    return examples.with_dtype(given, dtype)
                return None if given is None and not turn else getattr(torch, dtype)

            return {
                argument.name: value(argument) for argument in self.operator.arguments
            }

        others = [typed(first, turn) for turn in range(1, count)]
        return [typed(first, 0), *(typed(example, 0) for example in rest), *others]

    @property
    def model_inputs(self) -> dict[str, examples.Random]:
        """The model's inputs, which make up the first sample's tensors."""
        return {
            name: tensor
            for argument in self.operator.tensors
            for name, tensor in self.parts(argument).items()
            if tensor
        }

    def parts(self, argument: Argument) -> dict[str, Any]:
        value = self.samples[0][argument.name]
        if isinstance(value, list):
            return {f"{argument.python}_{i}": item for i, item in enumerate(value)}
        return {argument.python: value}

    def model_argument(self, argument: Argument) -> str:
        given = self.samples[0][argument.name]
        value = examples.spelled(given)
        if argument.is_tensor:
            value = ", ".join(
                n if t else "None" for n, t in self.parts(argument).items()
            )
            value = f"[{value}]" if isinstance(given, list) else value
        return f"{argument.name}={value}" if argument.keyword_only else value
