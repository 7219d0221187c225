"""Which classes a model may name, and a trial of each pickle that admits only those."""

import collections
import io
import pickle
import pkgutil
import re
import sys
import types
from collections.abc import Collection
from typing import Any, ClassVar

import torch
from torch.fx.immutable_collections import immutable_dict, immutable_list

from opsmith._upstream import pickling
from opsmith.model.vetting.refusal import IN_SCRIPT, Untrusted

_USUAL = {
    f"{each.__module__}.{each.__name__}": each
    for each in (
        *(bool, int, float, str, bytes, tuple, list, dict, frozenset),
        *(collections.defaultdict, collections.deque, immutable_dict, immutable_list),
        *torch.return_types.all_return_types,
    )
}


def find_class(module: str, name: str, imports: Collection[str]) -> Any:
    """Return what makes tensors or containers, or a class of one of these modules."""
    known = _USUAL | pickling.tensor_globals()
    if (full := f"{module}.{name}") in known:
        return known[full]
    if _is_within(module, imports):
        found = pkgutil.resolve_name(f"{module}:{name}")
        # A module also holds what it imports itself, such as subprocess.Popen.
        if isinstance(found, type) and _is_within(found.__module__, imports):
            return found
    elif module == IN_SCRIPT:
        raise Untrusted("class or function", full, module)
    elif re.fullmatch(r"[\w.]+", module) and not _is_pythons_own(module):
        raise Untrusted("class", full, module)
    raise Untrusted("class or function", full)


def vet_pickle(data: bytes, imports: Collection[str]) -> None:
    """Load it with only those classes. After that, any unpickler finds only those."""

    class Unpickler(pickling.PythonUnpickler):  # type: ignore[misc]
        dispatch: ClassVar = dict(pickling.PythonUnpickler.dispatch)

        def find_class(self, module: str, name: str) -> Any:
            return find_class(*pickling.in_python_3(module, name), imports)

        def load_build(self) -> None:
            if isinstance(changed := self.stack[-2], type | types.FunctionType):
                raise Untrusted("change to", changed.__qualname__)
            super().load_build()

        dispatch[pickle.BUILD[0]] = load_build

    module = types.SimpleNamespace(
        __name__=__name__,
        Unpickler=Unpickler,
        load=lambda file, **options: Unpickler(file, **options).load(),
    )
    if pickling.is_torchscript(data):  # torch.load would hand it on, with no unpickler.
        raise Untrusted("code in", "TorchScript")
    torch.load(io.BytesIO(data), pickle_module=module, weights_only=False)


def _is_within(module: str, packages: Collection[str]) -> bool:
    is_program = "__main__" in module.split(".")
    return not is_program and any(f"{module}.".startswith(f"{p}.") for p in packages)


def _is_pythons_own(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
