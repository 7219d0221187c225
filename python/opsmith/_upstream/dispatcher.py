"""The dispatcher's keys, tables and registrations, and watching it dispatch."""

import contextlib
import functools
import itertools
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch

_C: Any = torch._C
_OpOverload: Any = torch._ops.OpOverload

#: The key of a call that has no tensor arguments.
UNDEFINED = "Undefined"

# Each stands for one key per backend, whose name starts with the prefix.
_PREFIXES = {
    "Dense": "",
    "Quantized": "Quantized",
    "Sparse": "Sparse",
    "SparseCsr": "SparseCsr",
    "NestedTensor": "NestedTensor",
    "AutogradFunctionality": "Autograd",
}
_REGISTRATION = re.compile(
    r"^(?P<key>\w+)(?:\[alias\])?(?P<inactive> \(inactive\))?: "
    r"(?:registered at )?(?P<location>.*) :: .* \[ (?P<flags>[a-z ]*)\]$",
    re.MULTILINE,
)
_TABLE_ENTRY = re.compile(
    r"^(?P<key>\w+): (?P<skips>fallthrough )?(?:registered at )?(?P<location>.*) "
    r"\[(?P<kind>[a-z ]+)\]$",
    re.MULTILINE,
)
_PROBE = "_opsmith::probe"
_probe_lock = threading.Lock()


@dataclass(frozen=True)
class Kernel:
    #: The file and line of its registration; ``None`` for one that is only supposed.
    location: str | None
    fallthrough: bool = False
    #: Where the kernel that it overrides was registered.
    overrides: str | None = None


@functools.cache
def _keys() -> dict[str, Any]:
    """Number the keys, since the enum's members and its parser both leave some out."""
    last = max(map(int, _C.DispatchKey.__members__.values()))
    keys: dict[str, Any] = {}
    for key in map(_C.DispatchKey, range(last + 1)):
        keys.setdefault(_C._dispatch_key_name(key), key)
    return keys


@functools.cache
def runtime_keys() -> tuple[str, ...]:
    """List the keys that have a row in the table, highest priority first."""
    names = list(_keys())
    backends = names[names.index("CPU") :][: _C._dispatch_num_backends()]
    ordered = []
    for name in reversed(names[: names.index("PythonDispatcher") + 1]):
        if name in _PREFIXES:
            ordered += [_PREFIXES[name] + backend for backend in backends]
        else:
            ordered.append(name)
    return tuple(ordered)


@functools.cache
def aliases() -> dict[str, frozenset[str]]:
    """Map each alias key to the runtime keys that it covers."""
    return {
        name: frozenset(
            key
            for key in runtime_keys()
            if _C._dispatch_is_included_in_alias(_keys()[key], alias)
        )
        for name, alias in _keys().items()
        if _C._dispatch_is_alias_key(alias)
    }


@functools.cache
def backends_below(key: str) -> tuple[str, ...]:
    """List the backend keys that an autograd key stands in front of."""
    below = _C._dispatch_get_backend_keyset_from_autograd(_keys()[key])
    return tuple(
        name
        for name in runtime_keys()
        if name != UNDEFINED and below.has(_keys()[name])
    )


def operator_names() -> list[str]:
    return list(_C._dispatch_get_all_op_names())


def spelling(operator: object) -> str:
    """Spell out a name, an operator of ``torch.ops``, or a ``custom_op``."""
    return str(getattr(operator, "_opoverload", operator))


def schema(operator: str) -> str | None:
    found = re.search(r"^schema: (.*)$", _C._dispatch_dump(operator), re.MULTILINE)
    return found[1] if found and found[1] != "(none)" else None


def registrations(operator: str) -> dict[str, Kernel]:
    """Return the newest kernel under each runtime or alias key that has one."""
    kernels: dict[str, Kernel] = {}
    lines = _REGISTRATION.finditer(_C._dispatch_dump(operator))
    for key, group in itertools.groupby(lines, lambda line: line["key"]):
        newest, *older = group
        kernels[key] = Kernel(
            newest["location"],
            "fallthrough" in newest["flags"],
            older[0]["location"] if older else None,
        )
    return kernels


def is_out_of_date(operator: str) -> bool:
    """Say whether the table that calls use differs from what the registrations give."""
    try:
        _C._dispatch_check_invariants(operator)
    except RuntimeError:
        return True
    return False


def fallbacks() -> dict[str, Kernel]:
    """Return the kernels that serve every operator, by key."""
    return {
        entry["key"]: Kernel(entry["location"], bool(entry["skips"]))
        for entry in _probe(())
    }


def observe(keys: Iterable[str]) -> dict[str, str]:
    """Really register kernels under ``keys``, and return each filled row's source."""
    kinds = {"backend fallback": "fallback", "ambiguous autogradother": "ambiguous"}
    return {
        entry["key"]: kinds.get(entry["kind"]) or entry["location"].partition(":")[0]
        for entry in _probe(keys)
    }


def kernels_reached(
    keys: Iterable[str], tensors: Iterable[torch.Tensor]
) -> list[str | None]:
    """Register kernels under ``keys`` in that order, and call the operator on each tensor.

    Return the key of the first kernel that each call runs, or ``None`` where it fails.
    """
    ran: list[str | None] = []

    def kernel(key: str, x: torch.Tensor) -> torch.Tensor:
        ran[-1] = key
        return torch.empty(0)

    with _probing({key: functools.partial(kernel, key) for key in keys}):
        operator = _C._dispatch_find_schema_or_throw(_PROBE, "")
        for tensor in tensors:
            ran.append(None)
            with contextlib.suppress(RuntimeError):
                _C._dispatch_call_boxed(operator, tensor)
    return ran


def _probe(keys: Iterable[str]) -> list[re.Match[str]]:
    with _probing(dict.fromkeys(keys, torch.clone)):
        return list(_TABLE_ENTRY.finditer(_C._dispatch_dump_table(_PROBE)))


@contextlib.contextmanager
def _probing(kernels: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Define a passing operator, whose kernels' "files" are their keys."""
    with _probe_lock, contextlib.ExitStack() as undo:

        def library(file: str) -> Any:
            made = _C._dispatch_library("FRAGMENT", "_opsmith", "", file, 0)
            undo.callback(made.reset)
            return made

        library("schema").define("probe(Tensor x) -> Tensor", "")
        for key, kernel in kernels.items():
            library(key).impl("probe", _keys()[key], kernel, False)
        yield


class Watcher(Protocol):
    def enter(self, operator: str, key: str) -> str | None:
        """Return the key under which the kernel to run is registered, if any is."""

    def leave(self) -> None:
        """Note that the latest kernel has returned or thrown."""


_get_dispatch = _OpOverload._get_dispatch
_watchers: dict[int, list[Watcher]] = {}
_watchers_lock = threading.Lock()


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Report the start and the end of each kernel that this thread dispatches to.

    With the Python dispatcher on, C++ asks ``OpOverload._dispatch_cache`` and then
    ``_get_dispatch`` which kernel to run. Their own answers favour kernels written
    for the compiler, so both are replaced. Nothing is registered: a Python kernel
    would displace the user's in a map that PyTorch never restores.
    """
    thread = threading.get_ident()
    with _watchers_lock:
        if not _watchers:
            _OpOverload._dispatch_cache = property(_get_cache, _set_cache)
            _OpOverload._get_dispatch = _get_watched_dispatch
        _watchers.setdefault(thread, []).append(watcher)
    try:
        with _C._EnablePythonDispatcher():
            yield
    finally:
        with _watchers_lock:
            _watchers[thread].remove(watcher)
            if not _watchers[thread]:
                del _watchers[thread]
            if not _watchers:
                del _OpOverload._dispatch_cache
                _OpOverload._get_dispatch = _get_dispatch


def _get_cache(op: Any) -> Any:
    return {} if threading.get_ident() in _watchers else vars(op)["_dispatch_cache"]


def _set_cache(op: Any, cache: Any) -> None:
    vars(op)["_dispatch_cache"] = cache


def _get_watched_dispatch(op: Any, key: Any) -> Any:
    watchers = _watchers.get(threading.get_ident())
    if not watchers:
        return _get_dispatch(op, key)
    *_, source = [
        each.enter(op.name(), _C._dispatch_key_name(key)) for each in watchers
    ]
    answer = _C.DispatchKey(int(_keys()[source])) if source else _unwatched(op, key)
    # C++ drops this new object when the kernel returns or throws.
    for watcher in watchers:
        weakref.finalize(answer, watcher.leave)
    return answer


def _unwatched(op: Any, key: Any) -> Callable[..., Any]:
    """Hand a call back to the dispatcher, so that it raises its own error."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return op.redispatch(_C.DispatchKeySet(key), *arguments, **keywords)

    return call
