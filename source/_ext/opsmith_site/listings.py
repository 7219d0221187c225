"""A ``literalinclude`` that refuses to show the wrong lines, or C++ that never ran.

It adds ``:region: NAME``, which selects the lines between the comments
``begin: NAME`` and ``end: NAME``.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from docutils import nodes
from docutils.parsers.rst import directives
from sphinx.application import Sphinx
from sphinx.directives.code import LiteralInclude
from sphinx.environment import BuildEnvironment

from opsmith.system.digests import file_digest
from opsmith_site import includes, pasting
from opsmith_site.languages import COMPILED, language_of
from opsmith_site.tutorial import Outcome, Status

_MARKER = re.compile(r"\s*(?://|#) (begin|end): (\S+)\s*")
_PATTERN_OPTIONS = ("start-after", "start-at", "end-before", "end-at")


@dataclass
class _Seen:
    faults: list[str] = field(default_factory=list)
    #: The page and the file of each listing in a compiled language; None if typed in.
    compiled: list[tuple[str, Path | None]] = field(default_factory=list)
    #: The page and the digest of each whole file in such a language.
    written: list[tuple[str, str]] = field(default_factory=list)


_seen: WeakKeyDictionary[BuildEnvironment, _Seen] = WeakKeyDictionary()


class CheckedInclude(LiteralInclude):
    option_spec: ClassVar[dict[str, Any]] = {
        **LiteralInclude.option_spec,
        "region": directives.unchanged_required,
    }

    def run(self) -> list[nodes.Node]:
        seen = _seen.setdefault(self.env, _Seen())
        path = Path(self.env.relfn2path(self.arguments[0])[1])
        shown = _relative(path, Path(self.env.srcdir).parent)
        language = language_of(path)
        self.options.setdefault("language", language)
        self.options.setdefault("caption", shown)
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
            self._select(lines)
            result = super().run()
            block = _only_block(result)
            text = _without_markers(block.astext())
            if not text:
                raise ValueError("the listing is empty")
        except (OSError, ValueError) as error:
            cause = "the file cannot be read" if isinstance(error, OSError) else error
            seen.faults.append(f"{self.env.docname}: listing of {shown}: {cause}")
            return [nodes.error("", nodes.paragraph(text=f"{shown}: {cause}"))]
        block.rawsource = text
        block[:] = [nodes.Text(text)]
        block["listed_file"] = shown
        if {language, self.options["language"]} & COMPILED:
            if (self.env.docname, path) not in seen.compiled:
                result += includes.left_out(lines, text, shown)
            seen.compiled.append((self.env.docname, path))
        return result

    def _select(self, lines: list[str]) -> None:
        for option in _PATTERN_OPTIONS:
            if pattern := self.options.get(option):
                found = [i for i, line in enumerate(lines) if pattern in line]
                _exactly_one(found, f"{option} {pattern!r}")
        if name := self.options.get("region"):
            if self.options.keys() & {"lines", "pyobject", *_PATTERN_OPTIONS}:
                raise ValueError("region cannot be combined with another selection")
            begin, end = (_find_marker(lines, edge, name) for edge in ("begin", "end"))
            if end < begin:
                raise ValueError(f"region {name!r} ends before it begins")
            if end == begin + 1:
                raise ValueError(f"region {name!r} is empty")
            self.options["lines"] = f"{begin + 2}-{end}"
            self.options.setdefault("dedent", None)


def install(app: Sphinx) -> None:
    app.add_directive("literalinclude", CheckedInclude, override=True)
    includes.install(app)
    app.connect("doctree-read", _note_typed_listings)


def broken(app: Sphinx) -> list[str]:
    """Describe each listing that is missing, empty or ambiguous."""
    return list(_seen.get(app.env, _Seen()).faults)


def never_compiled(app: Sphinx, outcomes: Iterable[Outcome]) -> list[str]:
    """Describe each C++ listing that no tutorial compiled."""
    digests: set[str | None] = set()
    excused = set()
    for outcome in outcomes:
        # By content, so that compiling a copy of the file counts.
        digests.update(outcome.compiled)
        if outcome.status is Status.NOT_RUN:  # Only a missing GPU gets this far.
            excused.add(outcome.tutorial.path.removesuffix(".py"))
    seen = _seen.get(app.env, _Seen())
    faults = [
        f"{page}: has the reader write C++ that no tutorial compiled"
        for page, digest in seen.written
        if digest not in digests
    ]
    for page, path in seen.compiled:
        if path is None:
            faults.append(f"{page}: C++ is typed into the page; use literalinclude")
        elif page not in excused and file_digest(path) not in digests:
            shown = _relative(path, Path(app.confdir))
            faults.append(f"{page}: lists {shown}, which no tutorial compiled")
    return faults


def _note_typed_listings(app: Sphinx, doctree: nodes.document) -> None:
    seen = _seen.setdefault(app.env, _Seen())
    for block in doctree.findall(nodes.literal_block):
        if block.get("language") == pasting.HERE_DOCUMENT:
            language, text = pasting.input_of(block.astext())
            if language in COMPILED:
                digest = hashlib.sha256(text.encode()).hexdigest()
                seen.written.append((app.env.docname, digest))
        elif block.get("language") in COMPILED and "listed_file" not in block:
            seen.compiled.append((app.env.docname, None))


def _find_marker(lines: list[str], edge: str, name: str) -> int:
    markers = (_MARKER.fullmatch(line) for line in lines)
    found = [i for i, m in enumerate(markers) if m and m.groups() == (edge, name)]
    return _exactly_one(found, f"the marker '{edge}: {name}'")


def _exactly_one(found: list[int], what: str) -> int:
    if not found:
        raise ValueError(f"{what} is missing")
    if len(found) > 1:
        numbers = ", ".join(str(index + 1) for index in found)
        raise ValueError(f"{what} is ambiguous: it matches lines {numbers}")
    return found[0]


def _only_block(result: list[nodes.Node]) -> nodes.literal_block:
    if isinstance(result[0], nodes.system_message):
        raise ValueError(result[0][0].astext())
    return next(result[0].findall(nodes.literal_block))


def _without_markers(text: str) -> str:
    lines = (line for line in text.splitlines() if not _MARKER.fullmatch(line))
    return "\n".join(lines).strip("\n").rstrip()


def _relative(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
