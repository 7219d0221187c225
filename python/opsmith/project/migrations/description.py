"""Rewrite an earlier opsmith.toml in the current format, with the author's comments."""

import re
from typing import Any

import tomlkit

from opsmith.project.description import FORMAT
from opsmith.project.layout import implied_keys
from opsmith.project.migrations.tables import ABSENT, format_of, is_flat
from opsmith.project.source import Source
from opsmith.system.text import with_unix_line_ends

_OWN_COMMENTS = re.compile(
    r"^# (?:CMake targets|Where to point when a stage fails)\.\n", re.M
)
_EARLIER_FIRST_LINES = re.compile(
    r"# What `opsmith check` needs to know\. Nothing else reads this file\."
    r"|# The project's description\. After you change an \[\[operators]] table, "
    r"run `opsmith sync`\."
)
_FIRST_LINE = (
    "# The project's description. After you change [model] or [[operators]], "
    "run `opsmith sync`."
)


def rewritten(source: Source, schema: str | None) -> Source:
    """Leave out what follows from the rest. Format 1 needs its operator's ``schema``."""
    stored, text = source.table(), with_unix_line_ends(source.text)
    if schema:
        own = tomlkit.dumps({"schema": schema, "layout": "flat"})
        text = f"{text.rstrip()}\n\n[[operators]]\n{own}"
    document: Any = tomlkit.parse(text)
    package, operators = stored["python"]["module"], document["operators"]
    implied = implied_keys(package, "")
    implied["files"] |= {
        "kernel": "core/kernel.cpp",
        "fake": f"{package}/fake.py",
        "gradient": f"{package}/gradient.py",
    }
    roles = {role: f"{package}.{role}:{role}" for role in ("reference", "samples")}
    for own in filter(is_flat, operators):
        _remove(own, "layout")
        for role in (role for role in roles if role not in own):
            if stored["python"].get(role, roles[role]) != roles[role]:
                own[role] = stored["python"][role]
    if not any("name" in own for own in operators):  # Only those take the defaults.
        implied["python"] |= {role: stored["python"].get(role, "") for role in roles}
    for name, values in implied.items():
        _leave_out(
            document,
            name,
            values,
            ABSENT[name] if name in ABSENT and format_of(stored) < FORMAT else {},
        )

    if schema:
        for key in ("operator", "lowers_to", *["gradients"] * ("!" in schema)):
            _remove(document, key)
    document["format"] = FORMAT
    if "tolerance" in stored and "model" not in stored:
        document["model"] = {"tolerance": stored["tolerance"]}
    text = _OWN_COMMENTS.sub("", tomlkit.dumps(document))
    text = _EARLIER_FIRST_LINES.sub(_FIRST_LINE, text)
    for name in (name for name in implied if not document.get(name)):
        text = re.sub(rf"^\[{name}\][ \t]*\n?", "", text, flags=re.M)
    return source.with_text(re.sub("\n{3,}", "\n\n", text))


def _leave_out(
    document: Any, name: str, implied: dict[str, Any], absent: dict[str, Any]
) -> None:
    for key, value in implied.items():
        if document.get(name, {}).get(key) == value:
            _remove(document[name], key)
        elif key in absent and key not in document.get(name, {}):
            document.setdefault(name, {})[key] = absent[key]


def _remove(table: Any, key: str) -> None:
    if key in table:
        comment = table.item(key).trivia.comment if hasattr(table, "item") else ""
        del table[key]
        if comment:
            table.add(tomlkit.comment(comment.lstrip("# ")))
