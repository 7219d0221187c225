"""Spell the C++ by which a core is declared, and by which its bindings call it."""

from dataclasses import dataclass
from functools import cached_property

from opsmith.project import names
from opsmith.project.dtypes import DTYPES, Choice
from opsmith.project.operator import Argument, Result
from opsmith.project.spellings import SPELLINGS
from opsmith.scaffold.schema.blueprint import Blueprint

# A result's type in plan().
_PLANNED = {"Tensor": "Shape", "Tensor?": "std::optional<Shape>", "Tensor[]": "Shapes"}
# EXECUTORCH_LIBRARY cannot unbox these.
_BOXED_KINDS = ("Tensor?[]", "Tensor[]?", "Scalar?", "ScalarType?")


@dataclass(frozen=True)
class Signature:
    blueprint: Blueprint

    @cached_property
    def results(self) -> dict[str, Result]:
        return dict(
            zip(self.blueprint.outs, self.blueprint.op.new_results, strict=True)
        )

    @property
    def tensor_results(self) -> dict[str, Result]:
        return {out: r for out, r in self.results.items() if r.is_tensor}

    @property
    def template(self) -> str:
        parameters = self.blueprint.typing.parameters.values()
        listed = ", ".join(f"typename {parameter}" for parameter in parameters)
        return listed and f"template <{listed}>\n"

    @property
    def is_boxed(self) -> bool:
        op = self.blueprint.op
        is_single = [result.kind for result in op.new_results] == ["Tensor"]
        is_unusual = any(a.mutated or a.kind in _BOXED_KINDS for a in op.arguments)
        return is_unusual or not is_single

    @property
    def checked(self) -> list[Choice]:
        """The choices that an argument makes at run time."""
        choices = self.blueprint.typing.choices.values()
        return list(dict.fromkeys(choice for choice in choices if choice.leader))

    def local(self, name: str) -> str:
        """Name a variable of our own, so that it hides no argument."""
        op = self.blueprint.op
        return names.unused(name, {*op.outs, *(a.cpp for a in op.native.arguments)})

    def symbol(self, suffix: str) -> str:
        """Name a function of a binding."""
        return f"{self.blueprint.stem}_{suffix}"

    def declaration(
        self,
        function: str,
        used: set[str] | None = None,
        dtypes: tuple[str, ...] = (),
    ) -> str:
        """Declare ``plan`` or ``compute``, or with ``dtypes`` one instance of it.

        :param used: The parameters to name; the rest have their names hidden.
        """
        parameters = ", ".join(
            f"{type} {name if used is None or name in used else f'/*{name}*/'}"
            for type, name in self._parameters(function == "compute", dtypes)
        )
        returns = "void" if function == "compute" else "Status"
        if dtypes:
            elements = ", ".join(DTYPES[dtype].element for dtype in dtypes)
            return f"template {returns} {function}<{elements}>({parameters})"
        return f"{self.template}{returns} {function}({parameters})"

    def call(self, function: str, runtime: str) -> str:
        """Call ``plan`` or ``compute`` from the binding of "torch" or "executorch"."""
        blueprint, writes = self.blueprint, function == "compute"
        arguments = [
            self._passed(argument, writes, runtime)
            for argument in blueprint.op.arguments
            if argument.spelling.core
        ]
        for out, result in self.results.items():
            if not writes:
                arguments += [self.shape(out)] * result.is_tensor
            elif out in blueprint.bounded:
                arguments.append(self.local(f"{out}_view"))
            else:
                arguments.append(self.view("output", out) if result.is_tensor else out)
        arguments += [name for _, name in self._borrowed(writes)]
        scope = f"core::{blueprint.stem}"
        elements = ", ".join(blueprint.typing.parameters.values())
        return (
            f"{scope}::{function}{elements and f'<{elements}>'}({', '.join(arguments)})"
        )

    def shape(self, out: str) -> str:
        return "out_shape" if out == "out" else self.local(f"{out}_shape")

    def planned_type(self, out: str) -> str:
        return _PLANNED[self.results[out].kind].replace("Shape", "support::Shape")

    def torch_type(self, out: str) -> str:
        return SPELLINGS[self.results[out].kind].torch

    def view(self, adapter: str, name: str, variable: str = "") -> str:
        if self.blueprint.typing.choices[name].is_any:
            return f"support::any_input({variable or name})"
        element = _in_binding(self.blueprint.typing.element(name))
        typed = "" if element == "float" else f"<{element}>"
        return f"support::{adapter}{typed}({variable or name})"

    def dtype(self, name: str) -> str:
        """Spell the last argument of a helper whose default is float32."""
        choice = self.blueprint.typing.choices[name]
        if choice.is_any:
            (tensor,) = (a for a in self.blueprint.op.tensors if a.name == name)
            return f", support::own_dtype({tensor.cpp})"
        if choice.varies:
            return f", support::kScalarType<{self.blueprint.typing.element(name)}>"
        return "" if choice.dtypes == ("float32",) else f", {_enum(choice.dtypes[0])}"

    def chosen(self, choice: Choice) -> str:
        """Spell the dtype that a call has chosen."""
        assert choice.leader
        leader, found = choice.leader, _enum(choice.dtypes[0])
        if leader.kind == "bool":
            return f"{leader.cpp} ? {found} : {_enum(choice.dtypes[1])}"
        if tensor := leader if leader.is_tensor else choice.fallback:
            found = f"support::scalar_type({tensor.cpp}, {found})"
        if leader.kind == "ScalarType?":
            return f"{leader.cpp}.value_or({found})"
        return found if leader.is_tensor else leader.cpp

    def variable(self, choice: Choice) -> str:
        assert choice.leader
        return self.local(f"{choice.leader.cpp.rstrip('_')}_dtype")

    def is_among(self, choice: Choice) -> str:
        return " || ".join(
            f"{self.variable(choice)} == {_enum(d)}" for d in choice.dtypes
        )

    def demand(self, choice: Choice) -> str:
        assert choice.leader
        *rest, last = (DTYPES[dtype].scalar_type for dtype in choice.dtypes)
        verb = "have dtype" if choice.leader.is_tensor else "be"
        allowed = f"{', '.join(rest)} or {last}" if rest else last
        return f"{choice.leader.name} must {verb} {allowed}, got "

    def branches(self) -> list[tuple[str, str]]:
        """Return a condition and template arguments for each combination of dtypes."""
        typing, branches = self.blueprint.typing, []
        for dtypes in typing.combinations:
            pairs = zip(typing.parameters, dtypes, strict=True)
            condition = " && ".join(
                f"{self.variable(c)} == {_enum(d)}" for c, d in pairs
            )
            elements = ", ".join(_in_binding(DTYPES[d].element) for d in dtypes)
            branches.append((condition, elements and f"<{elements}>"))
        return branches

    def _parameters(
        self, writes: bool, dtypes: tuple[str, ...]
    ) -> list[tuple[str, str]]:
        typing = self.blueprint.typing
        fixed = dict(zip(typing.parameters, dtypes, strict=False))

        def viewed(type: str, name: str, is_written: bool) -> str:
            if name not in typing.choices:
                return type
            dtype = fixed.get(typing.choices[name])
            element = DTYPES[dtype].element if dtype else typing.element(name)
            if element == "float":
                return type.replace("Input", "Output") if is_written else type
            return type.replace(
                "Input", f"View<{'' if is_written else 'const '}{element}>"
            )

        parameters = [
            (viewed(a.spelling.core, a.name, writes and a.mutated), a.cpp)
            for a in self.blueprint.op.arguments
            if a.spelling.core
        ]
        for out, result in self.results.items():
            if writes:
                is_changed = out in self.blueprint.bounded or not result.is_tensor
                type = viewed(SPELLINGS[result.kind].core, out, True)
                parameters.append((type + "&" * is_changed, out))
            elif result.is_tensor:
                parameters.append((f"{_PLANNED[result.kind]}&", out))
        return parameters + self._borrowed(writes)

    def _borrowed(self, writes: bool) -> list[tuple[str, str]]:
        entry, borrowed = self.blueprint.entry, []
        if entry.scratch:
            borrowed.append(
                ("Scratch" if writes else "Scratch&", self.local("scratch"))
            )
        # plan() needs the thread count only to size the scratch.
        if entry.parallel and (writes or entry.scratch):
            borrowed.append(("const Parallel&", self.local("parallel")))
        return borrowed

    def _passed(self, argument: Argument, writes: bool, runtime: str) -> str:
        adapter, name = argument.spelling.adapter, argument.cpp
        if argument.is_tensor:
            if argument.mutated and runtime == "torch":
                name = self.local(f"dense_{name}")
            adapter = "output" if argument.mutated and writes else adapter
            return self.view(adapter, argument.name, name)
        if adapter == "scalar" and runtime == "torch":
            native = [a.cpp for a in self.blueprint.op.native.arguments]
            name += f", {native[native.index(name) + 1]}"
        return f"support::{adapter}({name})" if adapter else name


def _enum(dtype: str) -> str:
    return f"support::ScalarType::{DTYPES[dtype].scalar_type}"


def _in_binding(element: str) -> str:
    return f"support::{element}" if element in ("Half", "BFloat16") else element
