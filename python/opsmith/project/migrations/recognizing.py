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
from opsmith.project.migrations.earlier import Earlier
from opsmith.system.digests import value_digest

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
_FORMAT_1_GLUE = {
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
# `new --for` wrote these arguments into export.py, so they are no edit.
_KEPT_BY_NEW = re.compile(r"edge_config\(((?:\s*torch\.ops\.aten\.[\w.]+,?)+\s*)\)")
_STRING = r'"(?:\\.|[^"\\])*"'
# No file has this digest, so the file counts as edited.
_EDITED = ""


def recognize(earlier: Earlier, render: Render) -> None:
    """Fill in the digests that its files had when they were written."""
    project, package = earlier.project, earlier.package
    earlier.generated |= project.lock.generated
    earlier.drafts |= project.lock.drafts
    if not project.entries:
        _recognize_format_1(earlier, render)
    elif (
        not project.lock.operators
    ):  # Only a file that is today's is known to be unedited.
        today = render(project.entries)
        glue = (name for name in earlier.sources() if earlier.new_path(name) in today)
        earlier.generated |= dict.fromkeys(glue, _EDITED)
    elif project.lock.format == 1:
        _recognize_lock_1(earlier, render)
    first = (".gitignore", "CMakeLists.txt", "README.md", "pyproject.toml")
    for name in (*first, "tests/test_operator.py", f"{package}/export.py"):
        text = earlier.text(name).replace("STATIC core/kernel.cpp", "STATIC")
        plain = _KEPT_BY_NEW.sub("edge_config()", text)
        if content_digest(_as_my_ops(plain, package).encode()) in _FIRST_FILES:
            earlier.drafts[name] = earlier.digest(name)
            for arguments in _KEPT_BY_NEW.findall(text):
                earlier.kept += [
                    f"aten::{operator}".removesuffix(".default")
                    for operator in re.findall(r"aten\.([\w.]+)", arguments)
                ]


def format_1_schema(project: Project) -> str | None:
    """Find the schema in the binding, if `opsmith new` wrote the project."""
    earlier, own = Earlier(project, ""), project.operators[0]
    if own.module and earlier.read("core/kernel.h"):
        binding = earlier.text("bindings/torch.cpp")
        for literals in re.findall(rf"\.def\(\s*((?:{_STRING}\s*)+)\)", binding):
            pieces = (piece[1:-1] for piece in re.findall(_STRING, literals))
            escaped = "".join(pieces).replace("\\?", "?").encode()
            schema = escaped.decode("unicode_escape").encode("latin-1").decode()
            if schema.startswith(f"{own.operator.overloaded_name}("):
                return f"{own.operator.namespace}::{schema}"
    return None


def _loose_digest(text: str) -> str:
    """Hash a file as lock 1 did, which cannot show an edit to white space."""
    return value_digest(_BLANKS_AND_MARKERS.sub("", text))


def _as_my_ops(text: str, package: str) -> str:
    for name, usual in ((package, "my_ops"), (package.upper(), "MY_OPS")):
        text = re.sub(rf"(?:(?<=-D)|(?<![A-Za-z_])){name}(?![A-Za-z])", usual, text)
    return text


def _recognize_format_1(earlier: Earlier, render: Render) -> None:
    # A flat operator's glue did not use the names of its results.
    arguments, arrow, results = earlier.flat.rpartition("->")
    today = render(
        [Entry(arguments + arrow + re.sub(r"(?<=[\w)\]?]) \w+(?=[,)]|$)", "", results))]
    )
    for name in (*_FORMAT_1_GLUE, earlier.init, f"{earlier.package}/wrapper.py"):
        if not (text := earlier.text(name)):
            continue
        if (
            name == earlier.init
        ):  # Up to its last line, after which the author's may follow.
            text = "".join(re.split(r"(\n\w+ = torch\.ops.*\n)", text)[:2])
            named = rf'""".*|{_STRING}|.*(torch\.ops\.(?!load_)|for module in).*'
            is_glue = _loose_digest(re.sub(named, "", text)) == _FORMAT_1_PACKAGE
        elif digest := _FORMAT_1_GLUE.get(name):
            is_glue = _loose_digest(_as_my_ops(text, earlier.package)) == digest
        else:
            texts = (text, today.get(earlier.new_path(name), ""))
            is_glue = len({_code(name, each, earlier.stem) for each in texts}) == 1
        earlier.generated[name] = content_digest(text.encode()) if is_glue else _EDITED
        earlier.doubtful.add(name)  # A comment may be the author's.


def _code(name: str, text: str, stem: str) -> str:
    """Reduce the glue of one float32 operator to what is the same today as in format 1."""
    ignored = r'//.*|using (?:namespace )?support.*|#include "(?:support|core)/.*'
    if name.endswith(".py"):
        ignored, text = r"#.*|^def \w+", text.partition("import torch")[2]
    text = re.sub(rf"({_STRING})|{ignored}", r"\1", text, flags=re.M)
    own_names = rf"\b\w+(?=_(?:cpu|out)\b)|\w+_(?=registered)|(?<=core)::{stem}\b"
    text = re.sub(rf"({_STRING})|\s", r"\1", re.sub(own_names, "", text)).replace(
        '""', ""
    )
    return re.sub(r'->[^"]*(?="\);)', "", text)


def _recognize_lock_1(earlier: Earlier, render: Render) -> None:
    """Its digests cannot tell "a b" from "ab", but can confirm a file that is made again."""
    project, again = earlier.project, dict[str, str]()
    with contextlib.suppress(OpsmithError, LookupError, ValueError):
        again |= render([_locked_entry(project, one) for one in project.lock.operators])
    for digests in (earlier.generated, earlier.drafts):
        for name, loose in digests.items():
            is_glue = digests is earlier.generated
            text = again.get(earlier.new_path(name) if is_glue else name, "").replace(
                *_REWRAPPED
            )
            if _loose_digest(text) == loose:
                digests[name] = content_digest(text.encode())
            elif is_glue and _loose_digest(earlier.text(name)) == loose:
                digests[name] = earlier.digest(name)
                earlier.doubtful.add(name)
            else:
                digests[name] = _EDITED


def _locked_entry(project: Project, record: dict[str, Any]) -> Entry:
    """Work out the entry that a record came from, which may have changed since."""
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
