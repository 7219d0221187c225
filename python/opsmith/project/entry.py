"""What opsmith.toml says of one generated operator."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from opsmith.system.digests import value_digest


@dataclass(frozen=True)
class Entry:
    """Everything from which an operator's glue follows. The fields are the file's keys."""

    schema: str
    dtypes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    scratch: bool = False
    parallel: bool = False
    #: The results whose size depends on values.
    bounded: tuple[str, ...] = ()
    gradient_of: str = ""
    #: The module that defines the operator, if it is not the project's own.
    defined_by: str = ""
    #: The variations that a check leaves out. No glue follows from it.
    skip: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> "Entry":
        own = {
            f.name: table[f.name] for f in dataclasses.fields(cls) if f.name in table
        }
        own["dtypes"] = {name: _words(v) for name, v in own.get("dtypes", {}).items()}
        own["bounded"] = _words(own.get("bounded", []))
        own["skip"] = _words(own.get("skip", []))
        return cls(**own)

    def to_table(self) -> dict[str, Any]:
        table = dataclasses.asdict(self)
        table["dtypes"] = {
            name: words[0] if len(words) == 1 else list(words)
            for name, words in self.dtypes.items()
        }
        table["bounded"] = list(self.bounded)
        return {key: value for key, value in table.items() if value and key != "skip"}

    @property
    def digest(self) -> str:
        return value_digest(self.to_table() | {"schema": " ".join(self.schema.split())})


def _words(value: str | list[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
