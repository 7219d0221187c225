"""The .pt2 archive that torch.export.save writes."""

import dataclasses
import functools
import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

leaves = _pytree.tree_leaves
map_only = _pytree.tree_map_only

# A schema's type for each kind of stored argument.
_TYPES = {
    **{
        "as_tensor": "Tensor",
        "as_tensors": "Tensor[]",
        "as_optional_tensors": "Tensor?[]",
    },
    **{"as_int": "SymInt", "as_sym_int": "SymInt", "as_ints": "SymInt[]"},
    **{"as_sym_ints": "SymInt[]", "as_float": "float", "as_sym_float": "float"},
    **{"as_floats": "float[]", "as_bool": "bool", "as_sym_bool": "bool"},
    **{"as_bools": "bool[]", "as_string": "str", "as_scalar_type": "ScalarType"},
    **{
        "as_device": "Device",
        "as_layout": "Layout",
        "as_memory_format": "MemoryFormat",
    },
}

# What PyTorch does with the strings in a field of its schema.
_ROLES = {
    "size": r"SymExpr\.expr_str",
    "guard": r"ExportedProgram\.guards_code",
    "operator": r"Node\.target|Argument\.as_operator",
    "inputs": r"ModuleCallSignature\.in_spec",
    "outputs": r"ModuleCallSignature\.out_spec",
    # Metadata is only kept, and the strings of calls and results are written with repr.
    "data": r"(Node|GraphModule)\.metadata|(NamedArgument\.arg|Graph\.outputs"
    r"|UserOutputSpec\.arg|ModuleCallSignature\.outputs) Argument\.as_string\w*",
    "variable": r"\w+\.(name|as_name|forward_arg_names)",
    "quoted": r"\w+\.(\w+_name|fqn|field_names|treespec_\w+|as_strings?)"
    r"|ExportedProgram\.range_constraints",
}

#: A tensor's dtype and sizes, with None for a size that is not fixed.
Described = tuple[torch.dtype, tuple[int | None, ...]]


@dataclass(frozen=True)
class StoredCall:
    """A call as the file has it, which is known without the operator's definition."""

    operator: str
    #: By name: the type, or "" for None, and the value if it is a number or a text.
    types: dict[str, str]
    constants: dict[str, object]
    tensors: list[Described]
    results: list[Described]


class StoredProgram:
    """One exported program of an archive. All is read with the reader that will load it."""

    def __init__(self, reader: Any, file: str) -> None:
        self._reader, self._file = reader, file
        self.name = file.removeprefix("models/")[: -len(".json")]
        self.module: dict[str, Any] = json.loads(reader.read_bytes(file))[
            "graph_module"
        ]

    def strings(self) -> Iterator[tuple[str, str]]:
        """Yield each string of its JSON, after its role."""
        from torch._export.serde import schema, serialize

        data = self._reader.read_bytes(self._file)
        program = serialize._bytes_to_dataclass(schema.ExportedProgram, data)
        for fields, text in _strings(program, ("", "")):
            yield _role(*fields), text

    def pickles(self) -> Iterator[bytes]:
        """Yield what will go to torch.load."""
        folders = ("sample_inputs", "weights", "constants")
        names = {f"data/{folder}/{self.name}.pt" for folder in folders}
        names &= set(self._reader.get_file_names())
        for folder in folders[1:]:
            payloads = self._payloads(folder).values()
            names |= {f"data/{folder}/{p.path_name}" for p in payloads if p.use_pickle}
        return filter(None, map(self._reader.read_bytes, sorted(names)))

    def objects(self) -> list[str]:
        """Name the constants that are not tensors. They are unpickled in other ways."""
        constants = self._payloads("constants").items()
        return [name for name, c in constants if not c.path_name.startswith("tensor_")]

    def load(self) -> torch.export.ExportedProgram:
        """Unlike torch.export.load, this loads no compiled library, and raises its error."""
        from torch.export.pt2_archive._package import _load_exported_programs

        program = _load_exported_programs(self._reader, [self._file], None)[self.name]
        _forget_formulas(program)
        return program

    def _payloads(self, folder: str) -> dict[str, Any]:
        from torch.export.pt2_archive._package import _load_payload_config

        file = f"data/{folder}/{self.name}_{folder}_config.json"
        if file not in self._reader.get_file_names():
            return {}
        return _load_payload_config(self._reader, file).config


def stored_programs(file: Path) -> list[StoredProgram]:
    from torch.export.pt2_archive import PT2ArchiveReader, constants

    with zipfile.ZipFile(file) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
        if not any(name.endswith("/archive_format") for name in archive.namelist()):
            return []
    reader = PT2ArchiveReader(file.open("rb"))
    version = reader.read_string(constants.ARCHIVE_VERSION_PATH)
    if version != constants.ARCHIVE_VERSION_VALUE:
        raise ValueError(f"the archive has version {version}")
    names = reader.get_file_names()
    return [StoredProgram(reader, name) for name in names if name.startswith("models/")]


def _forget_formulas(program: torch.export.ExportedProgram) -> None:
    """Loading files a size such as 2 * n among the symbols, where lowering trips over it."""
    from torch._export.utils import _get_shape_env_from_gm

    if sizes := _get_shape_env_from_gm(program.graph_module):
        for table in (sizes.var_to_range, sizes.backed_var_to_val):
            for formula in [key for key in table if not key.is_Symbol]:
                del table[formula]


def _strings(
    value: Any, fields: tuple[str, str]
) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield strings after the field that holds them, and the field that holds that."""
    if isinstance(value, str):
        yield fields, value
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        chosen = getattr(value, "_type", None)  # Of a union, only this field is set.
        for name in [chosen] if chosen else names:
            field = f"{type(value).__name__}.{name}"
            yield from _strings(getattr(value, name), (fields[1], field))
    elif isinstance(value, list | tuple | dict):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _strings(part, fields)


@functools.cache
def _role(outer: str, field: str) -> str:
    for role, pattern in _ROLES.items():
        if re.fullmatch(pattern, field) or re.fullmatch(pattern, f"{outer} {field}"):
            return role
    return "unknown"


def harmless_callee(target: str) -> str | None:
    """Name what a node calls, or return None unless that is an operator or arithmetic."""
    from torch._export.serde import serialize
    from torch._export.verifier import Verifier

    found = serialize.GraphModuleDeserializer().deserialize_operator(target)
    if isinstance(found, torch._ops.OpOverload):
        return found._schema.name
    helpers = (*serialize._SYM_OPS, *Verifier().allowed_builtin_ops(), torch.sym_sum)
    is_harmless = (
        isinstance(found, torch._ops.HigherOrderOperator)
        or found is target  # Nothing has that name, which loading will say.
        or any(found is helper for helper in helpers)
        or getattr(found, "__module__", "") == "torch._functorch.predispatch"
    )
    return target if is_harmless else None


def version_of(value: object) -> int:
    """Count the writes to a tensor."""
    return value._version if isinstance(value, torch.Tensor) else 0


def declared_arguments(operator: Any) -> dict[str, Any]:
    """Return each argument's default, which is None where it has none."""
    return {each.name: each.default_value for each in operator._schema.arguments}


def paths(tree: Any) -> list[str]:
    return [_pytree.keystr(path) for path, _ in _pytree.tree_leaves_with_path(tree)]


def stored_calls(graph: dict[str, Any]) -> Iterator[StoredCall]:
    from torch._export.serde.serialize import deserialize_scalar_type

    def described(arguments: list[dict[str, Any]]) -> list[Described]:
        names = [a["as_tensor"]["name"] for a in arguments if "as_tensor" in a]
        metas = (graph["tensor_values"][name] for name in names)
        return [
            (
                deserialize_scalar_type(m["dtype"]),
                tuple(s.get("as_int") for s in m["sizes"]),
            )
            for m in metas
        ]

    for node in graph["nodes"]:
        given = {each["name"]: each["arg"] for each in node["inputs"]}
        for each in node["inputs"]:
            if "as_graph" in each["arg"]:
                yield from stored_calls(each["arg"]["as_graph"]["graph"])
        if target := re.fullmatch(r"torch\.ops\.(\w+)\.(\w+\.\w+)", node["target"]):
            kinds = {name: next(iter(value.items())) for name, value in given.items()}
            yield StoredCall(
                f"{target[1]}::{target[2]}".removesuffix(".default"),
                {name: _TYPES.get(kind, "") for name, (kind, _) in kinds.items()},
                {n: v for n, (k, v) in kinds.items() if k in ("as_int", "as_string")},
                described(list(given.values())),
                described(node["outputs"]),
            )


def stored_devices(module: dict[str, Any]) -> set[str]:
    """Name the kinds of device that a graph's tensors were on."""
    return {
        meta["device"]["type"] for meta in module["graph"]["tensor_values"].values()
    }


def accept_containers(module: dict[str, Any]) -> None:
    """Stand in for the classes of inputs and outputs that this process does not know."""
    names = re.findall(
        r'\\"type\\": \\"([^\\]+)\\"', json.dumps(module["module_call_graph"])
    )
    for name in set(names) - _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.keys():
        container = type("Container", (tuple,), {})
        _pytree.register_pytree_node(
            container,
            lambda items: (list(items), None),
            lambda items, _, container=container: container(items),  # type: ignore[misc]
            serialized_type_name=name,
            to_dumpable_context=str,
            from_dumpable_context=lambda _: None,
            flatten_with_keys_fn=lambda items: (
                [(_pytree.SequenceKey(i), item) for i, item in enumerate(items)],
                None,
            ),
        )
