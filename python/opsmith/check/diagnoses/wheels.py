"""Look things up in the headers and libraries of the installed PyTorch and ExecuTorch."""

import contextlib
import functools
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

from opsmith.build import find_toolchain


@functools.cache
def folders() -> dict[str, Path]:
    """Each wheel's folder, by its name and version."""
    toolchain = find_toolchain()
    return {
        f"{name} {toolchain.versions[name]}": folder
        for name, folder in toolchain.wheels.items()
    }


def owner_of(file: str) -> str | None:
    owners = (n for n, folder in folders().items() if Path(file).is_relative_to(folder))
    return next(owners, None)


def headers() -> Iterator[Path]:
    for folder in folders().values():
        yield from sorted((folder / "include").rglob("*.h"))


def header_declaring(name: str) -> Path | None:
    """Prefer the header that is named after it, as each of ATen's operators has one."""
    word = re.escape(name).encode()
    declaration = re.compile(
        rb"^(?!\s*(?:return|//|\*))(?:#define|[\w:<>&*, ]+)[ &*]"
        + word
        + rb"\s*[({:=]",
        re.MULTILINE,
    )
    for header in sorted(headers(), key=lambda file: file.stem != name):
        if word in (text := header.read_bytes()) and declaration.search(text):
            return header
    return None


def as_included(header: Path) -> str:
    return header.as_posix().rpartition("/include/")[2]


def libraries_naming(word: str) -> Iterator[Path]:
    for folder in folders().values():
        for library in sorted(folder.glob("lib/*.so")):
            with contextlib.suppress(OSError, ValueError), library.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                if data.find(word.encode()) >= 0:
                    yield library
