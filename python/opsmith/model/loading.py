"""Load an exported model, whatever this process knows of its operators."""

import contextlib
import importlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream import archive, executorch
from opsmith._upstream.log import captured_log, silence_upstream
from opsmith._upstream.operators import all_schemas, find_operator_if_any
from opsmith.build import load_library
from opsmith.model.files import ModelError, OutOfMemory
from opsmith.model.messages import cause_of, is_out_of_memory
from opsmith.model.ready import FOR_REWRITES, ready_among, ready_kernels
from opsmith.model.vetting.programs import vet_loaded, vet_stored
from opsmith.model.vetting.refusal import IN_SCRIPT, Untrusted

#: The wheel's modules that define a namespace's out variants, and register its kernels.
WHEEL_MODULES = {
    "quantized_decomposed": "executorch.kernels.quantized",
    "llama": "executorch.extension.llm.custom_ops.custom_ops",
}

_DEFINITION = rb"""(?:custom_op|triton_op|define)\(\s*(?:\w+=)?["']%s\b"""


class Runtime:
    """The kernels that count as present, and who defined each of the other operators."""

    def __init__(
        self, libraries: Sequence[str | os.PathLike[str]], imports: Iterable[str]
    ) -> None:
        silence_upstream()
        with captured_log():
            executorch.define_operators()
            importlib.import_module("executorch.runtime")
        self._libraries = [Path(library).resolve() for library in libraries]
        for library in libraries:
            load_library(library)
        #: By operator: the module to import for it.
        self.definers: dict[str, str] = {}
        #: The operators whose schema was guessed from their calls, and that cannot run.
        self.guessed: set[str] = set()
        self._imports = tuple(imports)
        for module in self._imports:
            self._import_from_here(module)
        self.kernels = {kernel.name for kernel in executorch.registered_kernels()}
        for name, ready in ready_kernels().items():
            if name.startswith(FOR_REWRITES):
                ready.define(name)

    @property
    def runnable(self) -> set[str]:
        """The operators of the ready kernels that are loaded."""
        return ready_among(self.kernels)

    def load(
        self, file: Path, trust: bool = False
    ) -> dict[str, torch.export.ExportedProgram]:
        """Load an archive's programs, by name. Without ``trust``, none of its code runs."""
        try:
            if not (programs := archive.stored_programs(file)):
                raise ModelError(
                    f"{file} is not an exported model: the archive holds no graph. Write "
                    "one with torch.export.save(torch.export.export(model, inputs), file)."
                )
            return {stored.name: self._load(stored, trust) for stored in programs}
        except Untrusted as part:
            advice = "--trust if you trust the file"
            if part.module == IN_SCRIPT:
                advice += (
                    ", or move the class out of the exporting script into a module, export "
                    "again, and name the module with --import"
                )
            elif part.module:
                advice = f"--import {part.module} if that module is yours, or {advice}"
            raise ModelError(
                f"{file} is not loaded, because {part} in it could run code. "
                f"Add {advice}."
            ) from None
        except ModelError:
            raise
        except Exception as error:  # The reader raises whatever it trips over.
            raise _why_not_loaded(file, error) from None

    def load_one(self, file: Path, trust: bool) -> torch.export.ExportedProgram:
        first, *others = programs = self.load(file, trust)
        if others:
            raise ModelError(
                f"{file} holds several models: {', '.join(programs)}. This takes one, so "
                "save that with torch.export.save."
            )
        return programs[first]

    def preamble(self, operators: Iterable[str]) -> list[str]:
        """Return Python that gives another process these operators, and their kernels."""
        lines = [f"torch.ops.load_library({str(file)!r})" for file in self._libraries]
        lines += [f"sys.path.insert(0, {str(Path.cwd())!r})"] * bool(self._imports)
        definers = (self.definers.get(name) for name in sorted(operators))
        modules = dict.fromkeys([*self._imports, *filter(None, definers)])
        return lines + [f"import {name}" for name in modules if name in sys.modules]

    def define(self, name: str) -> bool:
        """Find an operator's definition, and return whether there is one."""
        namespace = name.partition("::")[0]
        if namespace in WHEEL_MODULES or not find_operator_if_any(name):
            self.definers[name] = WHEEL_MODULES.get(namespace, namespace)
            # Most namespaces are named after their package, which may not be installed.
            with contextlib.suppress(Exception), captured_log():
                if namespace not in sys.stdlib_module_names:
                    self._import_definer(name)
        if ready := ready_kernels().get(name):
            ready.define(name)
        return bool(find_operator_if_any(name))

    def _import_definer(self, name: str) -> None:
        """A large package imports its modules late, so find those that spell the name."""
        package = importlib.import_module(self.definers[name])
        spelled = name.partition(".")[0].encode()
        for folder in map(Path, getattr(package, "__path__", ())):
            for file in sorted(folder.rglob("*.py")):
                if find_operator_if_any(name):
                    return
                parts = file.relative_to(folder).with_suffix("").parts
                if re.search(_DEFINITION % re.escape(spelled), file.read_bytes()):
                    module = ".".join([package.__name__, *parts])
                    self.definers[name] = module.removesuffix(".__init__")
                    importlib.import_module(self.definers[name])

    def _load(
        self, stored: archive.StoredProgram, trust: bool
    ) -> torch.export.ExportedProgram:
        if devices := archive.stored_devices(stored.module) - {"cpu"}:
            raise ModelError(
                f"The model was exported on {min(devices)}, and ExecuTorch lowers from the "
                "CPU. Call cpu() on the model and on its inputs, and export it again."
            )
        calls = defaultdict(list)
        for call in archive.stored_calls(stored.module["graph"]):
            calls[call.operator].append(call)
        for name, own in calls.items():
            if not self.define(name):
                _define_from_calls(name, own)
                self.guessed.add(name)
        if not trust:
            vet_stored(stored, self._imports)
        archive.accept_containers(stored.module)
        with captured_log():
            program = stored.load()
        if not trust:
            vet_loaded(program)
        return program

    def _import_from_here(self, module: str) -> None:
        before, here = all_schemas().keys(), str(Path.cwd())
        sys.path.insert(0, here)
        try:
            importlib.import_module(module)
        except Exception as error:
            raise ModelError(f"Cannot import {module}: {cause_of(error)}") from None
        finally:
            sys.path.remove(here)
        self.definers |= dict.fromkeys(all_schemas().keys() - before, module)


def _why_not_loaded(file: Path, error: Exception) -> ModelError:
    if is_out_of_memory(error):
        return OutOfMemory()
    cause = cause_of(error)
    if isinstance(error, ImportError) or "Can't get attribute" in cause:
        return ModelError(
            f"{file} holds an object of a class that is not defined here. Put the class in "
            f"a module, and name that with --import. {cause}"
        )
    return ModelError(
        f"{file} is damaged, or from a PyTorch that {torch.__version__} cannot read: {cause}"
    )


def _define_from_calls(name: str, calls: list[archive.StoredCall]) -> None:
    """Give an unknown operator a schema and a fake kernel, so that tracing gets past it."""
    arguments: list[str] = []
    for argument in dict.fromkeys(each for call in calls for each in call.types):
        types = [call.types.get(argument) for call in calls]
        type = next(filter(None, types), "Tensor")
        is_optional = not all(types) or any("=" in each for each in arguments)
        arguments.append(f"{type}{'?' * is_optional} {argument}{'=None' * is_optional}")
    results = ", ".join(["Tensor"] * len(calls[0].results))
    torch.library.define(name, f"({', '.join(arguments)}) -> ({results})")
    names = [argument.split()[1].partition("=")[0] for argument in arguments]

    def fake(*values: Any) -> Any:
        given = dict(zip(names, values, strict=False))
        tensors = [
            (t.dtype, tuple(n if isinstance(n, int) else None for n in t.shape))
            for t in filter(torch.is_tensor, values)
        ]
        call = max(
            calls,
            key=lambda c: (
                c.tensors == tensors,
                all(str(given.get(n)) == str(v) for n, v in c.constants.items()),
            ),
        )
        context = torch.library.get_ctx()
        made = tuple(
            torch.empty(
                [context.new_dynamic_size() if n is None else n for n in sizes],
                dtype=dtype,
            )
            for dtype, sizes in call.results
        )
        return made[0] if len(made) == 1 else made or None

    torch.library.register_fake(name, fake)
