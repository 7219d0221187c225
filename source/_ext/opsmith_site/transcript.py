"""Show what a cell printed as the commands and edits that a reader would make.

The helpers of ``opsmith.tutorial`` print a command after ``$``, and an edit as a unified
diff. Everything else is output.
"""

import re
from collections import deque
from pathlib import PurePath
from textwrap import indent

from opsmith_site import pasting

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def steps_rst(printed: str, *, is_followed: bool) -> str:
    """Return reStructuredText, or nothing if no command or edit was printed.

    :param is_followed: Whether the reader has these files, and so can paste an edit.
    """
    lines = deque(printed.expandtabs().splitlines())
    blocks: list[str] = []
    output_classes = ""
    has_steps = False
    while lines:
        if lines[0].startswith("$ "):
            blocks.append(code_rst(_take_command(lines), "sh", "command"))
            output_classes, has_steps = "command-output", True
        elif _starts_diff(lines):
            blocks.append(_edit_rst(_take_diff(lines), is_followed))
            output_classes, has_steps = "", True
        else:
            blocks.append(output_rst(_take_output(lines), output_classes))
    return "\n".join(blocks) if has_steps else ""


def output_rst(text: str, classes: str = "") -> str:
    if not text.strip():
        return ""
    return code_rst(text, "none", f"sphx-glr-script-out {classes}")


def code_rst(text: str, language: str, classes: str, caption: str = "") -> str:
    # Without :dedent:, docutils would strip the indentation common to all lines.
    options = [":dedent: 1"]
    options += [f":class: {classes}"] if classes else []
    options += [f":caption: {caption}"] if caption else []
    heading = "\n   ".join([f".. code-block:: {language}", *options])
    body = indent(text.expandtabs().strip("\n"), "    ")
    return f"{heading}\n\n{body}\n"


def _take_command(lines: deque[str]) -> str:
    command = lines.popleft().removeprefix("$ ")
    while command.endswith("\\"):
        command += f"\n{lines.popleft()}"
    return command


def _take_output(lines: deque[str]) -> str:
    output = []
    while lines and not (lines[0].startswith("$ ") or _starts_diff(lines)):
        output.append(lines.popleft())
    return "\n".join(output)


def _starts_diff(lines: deque[str]) -> bool:
    return (
        len(lines) > 2
        and (lines[0][:4], lines[1][:4]) == ("--- ", "+++ ")
        and bool(_HUNK.fullmatch(lines[2]))
    )


def _take_diff(lines: deque[str]) -> list[str]:
    diff = [lines.popleft(), lines.popleft()]
    while lines and (hunk := _HUNK.fullmatch(lines[0])):
        diff.append(lines.popleft())
        before, after = (int(count or 1) for count in hunk.groups())
        while before or after:
            diff.append(line := lines.popleft())
            before -= not line.startswith("+")
            after -= not line.startswith("-")
    return diff


def _edit_rst(diff: list[str], is_followed: bool) -> str:
    file = PurePath(diff[1].removeprefix("+++ "))
    if diff[0] == "--- /dev/null":
        text = "\n".join(line.removeprefix("+") for line in diff[3:])
        command, caption = pasting.writing(file, text), f"Write ``{file}``"
        return code_rst(command, pasting.HERE_DOCUMENT, "whole-file", caption)
    text, language = "\n".join(diff), "diff"
    if is_followed:
        text, language = pasting.patching(text), pasting.HERE_DOCUMENT
    return code_rst(text, language, "edit", f"Edit ``{file}``")
