"""Read an opsmith.toml of any format as the current format would describe the same files."""

from dataclasses import replace
from typing import Any, NamedTuple

from opsmith.project import keys
from opsmith.project import lock as locks
from opsmith.project.description import FORMAT
from opsmith.project.entry import Entry
from opsmith.project.layout import GENERATED
from opsmith.project.lock import Lock
from opsmith.system.digests import value_digest

#: What leaving a key out meant, before a generated project implied it.
ABSENT: dict[str, dict[str, Any]] = {
    "python": {"model": False, "lower": False},
    "build": {"torch": [], "executorch": [], "runner": False},
}


class Reading(NamedTuple):
    table: dict[str, Any]
    lock: Lock
    #: The folder that holds bindings/ and support/, within the project's.
    generated: str
    is_outdated: bool


def format_of(stored: dict[str, Any]) -> Any:
    return stored.get("format", 2 if "operators" in stored else 1)


def is_flat(operator: dict[str, Any]) -> bool:
    return operator.get("layout") == "flat"


def as_current(stored: dict[str, Any], lock: Lock) -> Reading:
    """:raises ValueError: A key is unknown, missing, or holds the wrong thing."""
    # First, since a later format may have keys that this release does not know.
    version, table = format_of(stored), dict(stored)
    if isinstance(version, int) and not 1 <= version <= FORMAT:
        raise ValueError(
            f"it has format {version}, and this Opsmith reads formats 1 to {FORMAT}."
        )
    if version == 1:
        table = _with_operators(table)
    elif version == 2 and isinstance(operators := table.get("operators"), list):
        flat = [own for own in operators if isinstance(own, dict) and is_flat(own)]
        table["operators"] = [_without_layout(o) if o in flat else o for o in operators]
    keys.validate(table)

    is_outdated = version < FORMAT
    if is_outdated:
        table |= {name: ABSENT[name] | table.get(name, {}) for name in ABSENT}
        # The model had no tolerance of its own, and this was how to give it one.
        if "tolerance" in table:
            table.setdefault("model", {"tolerance": table["tolerance"]})
    for own in filter(is_flat, stored.get("operators", ())):
        lock = _with_current_digest(lock, own)
    # The lock knows best, since an author may change the format's number by hand.
    has_old_layout = lock.format < locks.FORMAT if lock.operators else is_outdated
    generated = "" if has_old_layout else GENERATED
    return Reading(table, lock, generated, is_outdated or has_old_layout)


def _with_operators(table: dict[str, Any]) -> dict[str, Any]:
    keys.validate_top(table, operator=keys.OPERATOR_NAME, lowers_to=keys.OPERATOR_NAME)
    if "operator" not in table:
        raise ValueError('operator is missing; give it as "namespace::name".')
    if "operators" in table:
        raise ValueError(
            f"[[operators]] needs format = {FORMAT}, in place of operator."
        )
    if "samples" not in table.get("python", {}):
        raise ValueError('python.samples is missing; give it as "module:function".')
    name = table.pop("operator")
    own = {"name": name, "lowers_to": table.pop("lowers_to", name)}
    return table | {"operators": [own]}


def _without_layout(operator: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in operator.items() if key != "layout"}


def _with_current_digest(lock: Lock, flat: dict[str, Any]) -> Lock:
    """An entry's digest covered its layout."""
    entry = Entry.from_table(flat)
    schema = " ".join(entry.schema.split())
    earlier = value_digest(entry.to_table() | {"schema": schema, "layout": "flat"})
    records = [
        record | {"entry": entry.digest} if record.get("entry") == earlier else record
        for record in lock.operators
    ]
    return replace(lock, operators=records)
