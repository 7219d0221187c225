"""Tables and traces for a terminal and for a notebook."""

import io
import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Protocol

from rich.console import Console, Group
from rich.table import Table as Grid
from rich.text import Text

from opsmith.dispatch.rows import Entry, Step

# For a terminal, and for a page of any background colour.
_COLOURS = {
    "kernel": ("bold green", "#ff990040"),
    "alias": ("bold cyan", "#2da44e30"),
    "fallback": ("blue", "#2f81f730"),
    "fallthrough": ("dim", "#8c959f20"),
    "failure": ("red", "#f8514928"),
}
_CELL = (
    "text-align:left;vertical-align:top;padding:.3em .6em;border:1px solid #8c959f40"
)
_NOTHING_RAN = "No kernel ran."


class TableLike(Protocol):
    """What is shown of a table."""

    @property
    def operator(self) -> str | None: ...
    @property
    def schema(self) -> str | None: ...
    @property
    def registered(self) -> Sequence[str]: ...
    @property
    def entries(self) -> Mapping[str, Entry]: ...
    @property
    def shown(self) -> Sequence[str]: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def changed(self) -> Mapping[str, Entry]: ...


def plain(table: TableLike) -> str:
    text = io.StringIO()
    Console(file=text, width=88, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def table_text(table: TableLike) -> Group:
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for key in table.shown:
        entry = table.entries[key]
        cell = Text.assemble((_label(entry), _COLOURS[_kind(entry)][0]))
        if place := _place(entry):
            cell.append(f"  {place}")
        if key in table.changed:
            cell.append(f"\n{_was(table.changed[key])}", "yellow")
        cell.append(f"\n{entry.why}", "dim")
        grid.add_row(Text(f"{'*' if key in table.changed else ' '} {key}"), cell)
    return Group(
        Text(_title(table), "bold"),
        Text(f"Kernels: {', '.join(table.registered) or 'none'}"),
        *(Text(note, "yellow") for note in table.notes),
        Text(),
        grid,
        *([Text(f"\n{rest}")] if (rest := _not_shown(table)) else []),
    )


def table_html(table: TableLike) -> str:
    rows = []
    for key in table.shown:
        entry = table.entries[key]
        name, why = _wrapping(key), _wrapping(entry.why)
        if key in table.changed:
            name = f"<b>{name}</b>"
            why = f"<b>{_wrapping(_was(table.changed[key]))}</b> {why}"
        rows.append(_cell(name) + _kernel_cell(entry) + _cell(why))
    remarks = " ".join([*table.notes, _not_shown(table) if table.changed else ""])
    return _html(["Key", "Kernel", "Why"], rows, _title(table), remarks.strip())


def trace_text(steps: Sequence[Step]) -> str:
    calls = ["  " * step.depth + step.operator for step in steps]
    call_width = max(map(len, calls), default=0)
    key_width = max((len(step.entry.key) for step in steps), default=0)
    lines = (
        f"{call:{call_width}}  {step.entry.key:{key_width}}  {_label(step.entry)}  "
        f"{_place(step.entry)}".rstrip()
        for call, step in zip(calls, steps, strict=True)
    )
    return "\n".join(lines) or _NOTHING_RAN


def trace_html(steps: Sequence[Step]) -> str:
    rows = [
        _cell(_wrapping(step.operator), f"padding-left:{0.6 + step.depth}em")
        + _cell(_wrapping(step.entry.key))
        + _kernel_cell(step.entry)
        for step in steps
    ]
    return _html(["Call", "Key", "Kernel"], rows, "", "" if rows else _NOTHING_RAN)


def _kind(entry: Entry) -> str:
    if entry.fallthrough:
        return "fallthrough"
    kinds = {
        None: "failure",
        "ambiguous": "failure",
        "fallback": "fallback",
        entry.key: "kernel",
    }
    return kinds.get(entry.source, "alias")


def _label(entry: Entry) -> str:
    return "fallthrough" if entry.fallthrough else entry.source or "empty"


def _place(entry: Entry) -> str:
    if entry.location is None:
        return "" if _kind(entry) == "failure" else "(supposed)"
    return entry.location.rpartition("/")[2]


def _was(entry: Entry) -> str:
    return f"Was {_label(entry)}."


def _title(table: TableLike) -> str:
    return table.schema or table.operator or "A new operator"


def _not_shown(table: TableLike) -> str:
    hidden = table.entries.keys() - set(table.shown)
    if not hidden:
        return ""
    changed = len(hidden & table.changed.keys()) or "none"
    return f"Keys not shown: {len(hidden)}" + (
        f", of which {changed} changed." if table.changed else "."
    )


def _wrapping(text: str) -> str:
    """Escape text, and let its long names wrap between their words, as on a phone."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=::)|(?<=[a-z]_)", "<wbr>", escape(text))


def _cell(html: str, style: str = "") -> str:
    return f'<td style="{_CELL};{style}">{html}</td>'


def _kernel_cell(entry: Entry) -> str:
    place = escape(_place(entry))
    return _cell(
        f"{_wrapping(_label(entry))} "
        f'<small style="opacity:.75;display:inline-block;overflow-wrap:anywhere">{place}</small>',
        f"background:{_COLOURS[_kind(entry)][1]}",
    )


def _html(headings: list[str], rows: list[str], title: str, remarks: str) -> str:
    head = "".join(f'<th style="{_CELL}">{heading}</th>' for heading in headings)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    caption = f'<caption style="text-align:left"><code>{escape(title)}</code></caption>'
    return (
        '<table style="border-collapse:collapse;font-size:.85em;width:100%">'
        f"{caption if title else ''}<thead><tr>{head}</tr></thead>"
        f"<tbody>{body}</tbody></table>"
        + (f"<small>{escape(remarks)}</small>" if remarks else "")
    )
