"""Write keys into the [model] table of a description, and leave the rest as it is."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from opsmith.project.source import Source
from opsmith.system.text import with_unix_line_ends


def with_model_settings(source: Source, settings: Mapping[str, Any]) -> Source:
    present = source.table().get("model")
    changed = {k: v for k, v in settings.items() if (present or {}).get(k) != v}
    if not changed:
        return source
    document = tomlkit.parse(with_unix_line_ends(source.text))
    table = document.setdefault("model", tomlkit.table())
    for key, value in changed.items():
        if isinstance(value, dict):
            table[key] = tomlkit.inline_table()
            table[key].update(value)
        else:
            table[key] = value
    return source.with_text(tomlkit.dumps(document))
