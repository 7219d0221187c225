"""Go through all that an archive holds of one exported program."""

import json
import re
from collections.abc import Collection
from typing import Any

import torch

from opsmith._upstream import archive
from opsmith.model.vetting.expressions import vet_guard, vet_size
from opsmith.model.vetting.pickles import find_class, vet_pickle
from opsmith.model.vetting.refusal import Untrusted

# Operators, but they read or write any file that the model names.
_FILE_OPERATORS = {"aten::from_file", "aten::save", "debugprims::load_tensor"}

_IDENTIFIER = r"\w*"
_WORD = r"[\w.+<=-]*"
# It goes between quotes as it is, and each part may be looked up as an attribute.
_QUOTABLE = r"""(?!(.*\.)?__\w*__(\.|$))[^'"\\\x00-\x1f]*"""


def vet_stored(stored: archive.StoredProgram, imports: Collection[str]) -> None:
    """Call this once its operators are defined, and before it is loaded."""
    for role, text in dict.fromkeys(stored.strings()):
        match role:
            case "size":
                vet_size(text)
            case "guard":
                vet_guard(text)
            case "operator":
                _vet_operator(text)
            case "inputs" | "outputs":
                _vet_containers(json.loads(text), role, imports)
            case "variable":
                _require(_IDENTIFIER, "name", text)
            case "quoted":
                _require(_QUOTABLE, "name or text", text)
            case "unknown":
                _require(_WORD, "value", text)
    for name in stored.objects():
        raise Untrusted("custom object", name)
    for data in stored.pickles():
        vet_pickle(data, imports)


def vet_loaded(program: torch.export.ExportedProgram) -> None:
    """The keys among the example inputs go into guards, once the program is run."""
    for path in archive.paths(program.example_inputs):
        _require(r'[^"\\\x00-\x1f]*', "input", path)


def _require(pattern: str, kind: str, text: str) -> None:
    if not re.fullmatch(pattern, text):
        raise Untrusted(kind, text)


def _vet_operator(target: str) -> None:
    name = archive.harmless_callee(target)
    if name is None or name in _FILE_OPERATORS:
        raise Untrusted("call of", target)


def _vet_containers(part: Any, role: str, imports: Collection[str]) -> None:
    """Their description names the keys, and modules that PyTorch would import."""
    match part:
        case {"__enum__": _, "fqn": str(name)}:
            find_class(*name.partition(":")[::2], imports)
        case {"default_factory_module": str(module), "default_factory_name": str(name)}:
            find_class(module, name, imports)
    match part:
        case dict():
            for key, value in part.items():
                # Most containers store their keys as JSON within the JSON.
                is_json = key == "context" and isinstance(value, str)
                _vet_containers(_parsed(value) if is_json else value, role, imports)
        case list():
            for value in part:
                _vet_containers(value, role, imports)
        case str() if role == "inputs":
            _require(_QUOTABLE, "input", part)


def _parsed(context: str) -> Any:
    try:
        return json.loads(context)
    except ValueError:  # A container may store it in its own way.
        return context
