"""The kernels of cpp/kernels, as another project can take them."""

import functools
import importlib
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from opsmith._upstream.operators import find_operator_if_any
from opsmith.project.entry import Entry
from opsmith.project.reading import read_project
from opsmith.system.paths import cpp_dir

PACKAGE = "ready_ops"

#: The namespace of the operators that only rewrites call.
FOR_REWRITES = "opsmith_ready::"

_ALIAS = "opsmith_ready_references"


@dataclass(frozen=True)
class ReadyKernel:
    entry: Entry
    #: What opsmith.lock says of it.
    record: dict[str, Any]

    def takes(self, dtypes: Iterable[tuple[str, str]]) -> bool:
        """Tell whether it has each of these dtypes for the argument of that name."""
        return all(
            dtype in self.record["dtypes"].get(name, ()) for name, dtype in dtypes
        )

    def sources(self, package: str) -> dict[str, str]:
        """Return its kernel, and the headers of its own that it includes."""
        folder, files, names = cpp_dir("kernels"), {}, [self.record["core"]]
        for name in names:  # It grows.
            text = (folder / name).read_text(encoding="utf-8")
            files[name] = text.replace(PACKAGE, package)
            included = re.findall(r'#include "(core/.+)"', text)
            names += [n for n in included if n not in names and (folder / n).is_file()]
        return files

    @property
    def python(self) -> str:
        file = cpp_dir("kernels") / self.record["check"]["files"]["fake"]
        return str(file.read_text(encoding="utf-8"))

    def define(self, name: str) -> None:
        """Let its reference stand in for an operator that nothing else has defined."""
        if not find_operator_if_any(name):
            torch.library.define(name, self.entry.schema.removeprefix(name))
            torch.library.impl(name, "CPU", self.module().reference)
            torch.library.register_fake(name, self.module().fake)

    def module(self) -> ModuleType:
        """Import its reference, without the package's __init__, which loads a library."""
        spec = importlib.machinery.ModuleSpec(_ALIAS, None)
        spec.submodule_search_locations = [str(cpp_dir("kernels") / PACKAGE)]
        sys.modules.setdefault(_ALIAS, importlib.util.module_from_spec(spec))
        name = self.record["check"]["reference"].partition(":")[0]
        return importlib.import_module(name.replace(PACKAGE, _ALIAS))


@functools.cache
def ready_kernels() -> dict[str, ReadyKernel]:
    """Return them by the name that a model calls."""
    project = read_project(cpp_dir("kernels"))
    pairs = zip(project.entries, project.lock.operators, strict=True)
    return {r["check"]["operator"]: ReadyKernel(entry, r) for entry, r in pairs}


def ready_among(kernels: Iterable[str]) -> set[str]:
    """Return the operators of the ready kernels that are among a runtime's or a program's."""
    names = {kernel.partition(".")[0] for kernel in kernels}
    return {name for name in ready_kernels() if name.partition(".")[0] in names}
