"""Tell which files of an earlier project are still as they were generated."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opsmith.errors import OpsmithError
from opsmith.project.description import Project
from opsmith.project.dtypes import DTYPES
from opsmith.project.entry import Entry
from opsmith.project.lock import content_digest
from opsmith.system.digests import value_digest
from opsmith.system.text import with_unix_line_ends

#: Gives the files that today's templates make for some operators, by their paths.
Render = Callable[[Sequence[Entry]], Mapping[str, str]]

# The digests of the files that no operator had a say in, for a package named my_ops.
_FIRST_FILES = {
    *("82c008f40a1b139c", "93452d7674017491", "e58b025175885f83", "fad99fe393f294fc"),
    *("46f6fc845a66c3a1", "b4de533e0634e594", "bc1b8fa13f621187", "e0556c845b0a9088"),
    *("1405d56f897a4235", "1a56a90a926eb4d9", "5bca63cac9ddb780", "e35168c0e98d6631"),
    *("2f2872d5ed8dc347", "b09e2e17788aa32e", "ecb72f46e8cc27a5", "0a54556ea27b1693"),
}
# The same for format 1's glue, as loose digests.
FORMAT_1_GLUE = {
    "cmake/aarch64-linux.cmake": "d481d75bc6cc2b28",
    "cmake/build_backend.py": "f18c32864302b827",
    "cmake/wheels.cmake": "052a96c91706f6cf",
    "runner/inputs.cpp": "f9d706d49c8fdb0b",
    "runner/inputs.h": "1f9681a2dfa320ef",
    "runner/main.cpp": "d9f9ad95ac7aec2c",
    "runner/npy.cpp": "8c341f1bd455a61e",
    "runner/npy.h": "f841738d9cf8c071",
    "support/boxed.h": "cc149961f5d0ec91",
    "support/executorch.h": "92193ece539979a0",
    "support/status.h": "8a6dea7fd449f107",
    "support/torch.h": "09f22e0943f5a71f",
    "support/view.h": "37a27d1976ae44f4",
    # These follow from the schema.
    **dict.fromkeys(("bindings/torch.cpp", "bindings/executorch.cpp", "core/kernel.h")),
}
_FORMAT_1_PACKAGE = "554a286a911b40cb"
# A first draft's docstring as it is today, and as it was.
_REWRAPPED = ("values.\nIf it has", "values. If\nit has")
_BLANKS_AND_MARKERS = re.compile(
    r"^[ \t]*(?://|#) (?:begin|end): \S+$|\s|\ufeff", re.MULTILINE
)
_STRING = r'"(?:\\.|[^"\\])*"'


def as_text(content: bytes) -> str:
    return with_unix_line_ends(content.decode("utf-8-sig", errors="replace"))


def loose_digest(text: str) -> str:
    """Hash a file as lock 1 did, which cannot show an edit to white space."""
    return value_digest(_BLANKS_AND_MARKERS.sub("", text))


def is_first_file(content: bytes, package: str) -> bool:
    text = as_text(content)
    if text.startswith("cmake_minimum_required"):
        text = text.replace(" core/kernel.cpp", "")
    return content_digest(_as_my_ops(text, package).encode()) in _FIRST_FILES


def _as_my_ops(text: str, package: str) -> str:
    for name, usual in ((package, "my_ops"), (package.upper(), "MY_OPS")):
        text = re.sub(rf"(?:(?<=-D)|(?<![A-Za-z_])){name}(?![A-Za-z])", usual, text)
    return text


def format_1_schema(binding: str, operator: str) -> str | None:
    """Find an operator's schema in the text of its PyTorch binding."""
    namespace, _, name = operator.partition("::")
    for literals in re.findall(rf"\.def\(\s*((?:{_STRING}\s*)+)\)", binding):
        pieces = (piece[1:-1] for piece in re.findall(_STRING, literals))
        escaped = "".join(pieces).replace("\\?", "?").encode()
        schema = escaped.decode("unicode_escape").encode("latin-1").decode()
        if schema.startswith(f"{name}("):
            return f"{namespace}::{schema}"
    return None


def without_result_names(schema: str) -> str:
    """A flat operator's glue did not use them."""
    arguments, arrow, results = schema.rpartition("->")
    return arguments + arrow + re.sub(r"(?<=[\w)\]?]) \w+(?=[,)]|$)", "", results)


def is_format_1_glue(name: str, text: str, today: str, package: str, stem: str) -> bool:
    """The glue of one float32 operator has the same code today, but for some names."""
    if FORMAT_1_GLUE.get(name):
        return loose_digest(_as_my_ops(text, package)) == FORMAT_1_GLUE[name]
    if name.endswith("/__init__.py"):
        unnamed = re.sub(
            rf'""".*|{_STRING}|.*(torch\.ops\.(?!load_)|for module in).*', "", text
        )
        return loose_digest(unnamed) == _FORMAT_1_PACKAGE

    def code(text: str) -> str:
        ignored = r'//.*|using (?:namespace )?support.*|#include "(?:support|core)/.*'
        if name.endswith(".py"):
            ignored = r"#.*|^def \w+"
            text = text.partition("import torch")[2]
        text = re.sub(rf"({_STRING})|{ignored}", r"\1", text, flags=re.M)
        text = re.sub(
            rf"\b\w+(?=_(?:cpu|out)\b)|\w+_(?=registered)|(?<=core)::{stem}\b", "", text
        )
        text = re.sub(rf"({_STRING})|\s", r"\1", text).replace('""', "")
        return re.sub(r'->[^"]*(?="\);)', "", text)

    return code(text) == code(today)


def rendered_as_locked(project: Project, render: Render) -> Mapping[str, str]:
    """Render the operators as lock 1 has them, since opsmith.toml may have changed."""
    with contextlib.suppress(OpsmithError, LookupError, ValueError):
        files = render([_locked_entry(project, one) for one in project.lock.operators])
        return {name: text.replace(*_REWRAPPED) for name, text in files.items()}
    return {}


def _locked_entry(project: Project, record: dict[str, Any]) -> Entry:
    for entry in project.entries:
        if entry.digest == record["entry"]:
            return entry
    check, compute = record["check"], record["declarations"][1]
    pairs = zip(project.entries, project.operators, strict=False)
    now = next(
        (entry for entry, own in pairs if str(own.operator) == check["operator"]),
        Entry(""),
    )
    dtypes = {name: tuple(choices) for name, choices in record["dtypes"].items()}
    for name, stated in now.dtypes.items():
        # The record has the dtypes of a tensor, but not whose it follows.
        if len(dtypes.get(name, ())) > 1 and not set(stated) <= DTYPES.keys():
            dtypes[name] = stated
    return replace(
        now,
        schema=record["schema"],
        dtypes=dtypes,
        scratch="Scratch " in compute,
        parallel="Parallel& " in compute,
        bounded=tuple(record["bounded"]),
        gradient_of=check.get("gradient_of", ""),
    )
