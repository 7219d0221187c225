"""A dispatch table, as data."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opsmith._upstream import dispatcher
from opsmith.dispatch import display
from opsmith.dispatch.names import UnknownName, key_name
from opsmith.dispatch.rows import Entry


@dataclass(frozen=True, repr=False)
class Table:
    """An operator's dispatch table. Index it by key; print it or let a notebook."""

    #: The operator's name, or ``None`` for an imaginary one.
    operator: str | None
    #: Its schema, if it has one.
    schema: str | None
    #: The runtime and alias keys under which it has a kernel.
    registered: tuple[str, ...]
    #: The row of every runtime key, highest priority first.
    entries: Mapping[str, Entry]
    #: The keys that printing shows.
    shown: tuple[str, ...]
    #: Warnings about the table as a whole.
    notes: tuple[str, ...] = ()
    #: The earlier row of each key whose kernel has changed.
    changed: Mapping[str, Entry] = dataclasses.field(default_factory=dict)

    def __getitem__(self, key: str) -> Entry:
        name = key_name(key)
        if name not in self.entries:
            covered = sorted(dispatcher.aliases()[name])
            example = min(covered, key=lambda row: ("CPU" not in row, len(row)))
            raise UnknownName(
                f"{name} is an alias key, which has no row of its own. Ask for a key "
                f"that it covers, such as {example}."
            )
        return self.entries[name]

    def show(self, *keys: str) -> "Table":
        """Return this table with only ``keys`` shown, or with all if none is given."""
        shown = [self[key].key for key in keys] or self.entries
        return dataclasses.replace(self, shown=tuple(dict.fromkeys(shown)))

    def since(self, earlier: "Table") -> "Table":
        """Return this table with the rows marked that differ from ``earlier``."""
        changed = {
            key: old
            for key, old in earlier.entries.items()
            if dataclasses.replace(self.entries[key], why=old.why) != old
        }
        return dataclasses.replace(self, changed=changed)

    def to_json(self) -> dict[str, Any]:
        """Return what ``opsmith dispatch --json`` prints."""
        return {
            "version": 1,
            "operator": self.operator,
            "schema": self.schema,
            "registered": list(self.registered),
            "notes": list(self.notes),
            "table": _rows(self.entries),
            "changed": _rows(self.changed),
        }

    def __repr__(self) -> str:
        return display.plain(self)

    def __rich__(self) -> object:
        return display.table_text(self)

    def _repr_html_(self) -> str:
        return display.table_html(self)


def _rows(entries: Mapping[str, Entry]) -> dict[str, dict[str, Any]]:
    return {
        key: {field: value for field, value in vars(entry).items() if field != "key"}
        for key, entry in entries.items()
    }
