"""Trim a module's text to the lines that matter."""

import re
import textwrap


def excerpt(ir: object, pattern: str, *, after: int = 0) -> str:
    """Return the lines of some IR that match, with ``...`` for the gaps between them.

    :param ir: A module, or its text.
    :param pattern: A regular expression. It is an error if no line matches.
    :param after: How many lines to keep after each match.
    """
    lines = [line.rstrip() for line in str(ir).splitlines()]
    matches = [index for index, line in enumerate(lines) if re.search(pattern, line)]
    if not matches:
        raise ValueError(f"No line of the IR matches {pattern!r}.")
    kept = {
        index
        for match in matches
        for index in range(match, min(match + after + 1, len(lines)))
    }
    shown: list[str] = []
    for index in sorted(kept):
        line = lines[index]
        if shown and index - 1 not in kept:
            shown.append(line.removesuffix(line.lstrip()) + "...")
        shown.append(line)
    return textwrap.dedent("\n".join(shown))
