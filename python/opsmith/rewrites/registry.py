"""The rewrites that there are, by the operator that each one replaces."""

import contextlib
import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from . import probing
from .empty import constant_result
from .graphs import find_operator
from .tensors import is_complex

Function = TypeVar("Function", bound=Callable[..., Any])

_FAMILIES = f"{__package__}.families"
#: They are tried first. The other families see only real numbers, and what is left.
_FIRST = ("kernels", "fourier", "complex_numbers")
#: They are for operators that ExecuTorch mostly runs.
_CHOOSY = ("complex_numbers", "layouts", "workarounds")


@dataclass(frozen=True)
class Rewrite:
    function: Callable[..., Any]
    operators: tuple[Any, ...]
    fault: probing.Fault | None
    is_needed: bool

    @property
    def family(self) -> str:
        return str(self.function.__module__).removeprefix(f"{_FAMILIES}.")

    @property
    def is_built_in(self) -> bool:
        return self.family != str(self.function.__module__)

    @property
    def name(self) -> str:
        return f"{self.family}.{self.function.__name__}"

    def result_of(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Return ``NotImplemented`` if it leaves the call alone."""
        if self.is_built_in and self.family not in _FIRST and is_complex(args, kwargs):
            return NotImplemented
        if self.is_built_in and self.family not in _CHOOSY:
            result = constant_result(operator, args, kwargs)
            if result is not NotImplemented:
                return result
        return self.function(*args, **kwargs)

    def is_obsolete(self) -> bool:
        """Tell whether ExecuTorch has fixed the fault that it avoids."""
        is_known = self.is_built_in and probing.installed_release() == probing.SEEN_IN
        return bool(self.fault and not is_known and not probing.shows(self.fault))


_REWRITES: dict[tuple[str, ...], Rewrite] = {}


def register(
    *operators: Any, fault: probing.Fault | None = None, needed: bool = True
) -> Callable[[Function], Function]:
    """Make a function the rewrite of some operators. Yours come before Opsmith's.

    The function takes the operator's arguments, and computes its results with other
    operators. It returns ``NotImplemented`` for a call that it leaves alone. It replaces
    one of the same name for the same operators, as when a notebook's cell runs again.

    :param operators: Overloads, such as ``torch.ops.aten.exp2.default``. Without the
        last name, it stands for each overload that writes to no argument. One that may
        not be defined yet is given as a string, such as ``"my_ops::rope"``.
    :param fault: For a way round a faulty kernel: returns a function and the tensors
        that show the fault. With an ExecuTorch that gets them right, the rewrite is off.
    :param needed: ``False`` if it is only faster. It is then used where another rewrite
        of its module is.
    """

    def registered(function: Function) -> Function:
        rewrite = Rewrite(function, operators, fault, needed)
        _REWRITES[(rewrite.name, *map(str, operators))] = rewrite
        return function

    return registered


def family_names() -> list[str]:
    return [
        module.name
        for module in pkgutil.iter_modules([str(Path(__file__).with_name("families"))])
    ]


def rewrites_in(chosen: Collection[str] | None) -> list[Rewrite]:
    """Return those of some families, or of all, in the order in which they are tried."""
    for name in family_names():
        if chosen is None or name in chosen:
            importlib.import_module(f"{_FAMILIES}.{name}")

    def rank(rewrite: Rewrite) -> tuple[bool, int, str]:
        family = rewrite.family
        return rewrite.is_built_in, (*_FIRST, family).index(family), family

    own = (r for r in _REWRITES.values() if chosen is None or r.family in chosen)
    return sorted(own, key=rank)


def by_operator(rewrites: Collection[Rewrite]) -> dict[Any, list[Rewrite]]:
    table = defaultdict(list)
    for rewrite in rewrites:
        for operator in rewrite.operators:
            for overload in overloads_of(operator):
                table[overload].append(rewrite)
    return table


def overloads_of(operator: Any) -> list[Any]:
    if isinstance(operator, str):
        with contextlib.suppress(AttributeError):
            return [find_operator(operator)]
        return []
    if not hasattr(operator, "overloads"):
        return [operator]
    every = (getattr(operator, name) for name in operator.overloads())
    return [each for each in every if _is_traced(each._schema)]


def _is_traced(schema: Any) -> bool:
    """A packet also has TorchScript's overloads, for lists and numbers."""
    types = [str(result.type) for result in schema.returns]
    is_plain = all(kind in ("Tensor", "List[Tensor]") for kind in types)
    return is_plain and not schema.is_mutable and "Dimname" not in str(schema)
