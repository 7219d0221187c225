"""Tell an exported model from other files, and refuse one, before PyTorch is imported."""

import contextlib
import os
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opsmith.errors import OpsmithError
from opsmith.project.description import DELEGATES
from opsmith.pte.reading import require_program

_LONGEST_TIMEOUT = 10**7


class ModelError(OpsmithError):
    """The file is not a whole exported model, or the model cannot be examined."""


class FailsInPyTorch(ModelError):
    """There is nothing to compare a program with."""


class OutOfMemory(ModelError):
    def __str__(self) -> str:
        return (
            "Out of memory: the model is too large for what this machine has free. "
            "Lowering takes several times the size of its weights."
        )


def is_model(file: str | os.PathLike[str]) -> bool:
    """Tell whether a file is, or is named like, what ``torch.export.save`` writes."""
    with contextlib.suppress(OSError, zipfile.BadZipFile):
        with Path(file).open("rb") as stream:
            if stream.read(8)[4:6] == b"ET":
                return False
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith("/archive_format") for name in archive.namelist()):
                return True
    return Path(file).suffix.lower() == ".pt2"


def require_archive(file: Path) -> None:
    try:
        with file.open("rb") as stream:
            start = stream.read(64)
    except OSError as error:
        raise ModelError(f"Cannot read {file}: {error.strerror}.") from None
    if start.startswith(b"PK"):
        if not zipfile.is_zipfile(file):
            raise ModelError(f"{file} is cut short: the archive has no end.")
        return
    if start[4:6] == b"ET":
        detail = "a program that is lowered already"
    elif start.startswith(b"version https://git-lfs"):
        detail = "a Git LFS pointer; run `git lfs pull`"
    else:
        detail = "not an archive from torch.export.save" if start else "empty"
    raise ModelError(f"{file} is not an exported model: it is {detail}.")


@dataclass(frozen=True)
class Request:
    """A file, and how to load and judge it."""

    file: Path
    libraries: tuple[Path, ...] = ()
    imports: tuple[str, ...] = ()
    trust: bool = False
    delegate: str = DELEGATES[0]
    quick: bool = False
    timeout: float | None = None
    seed: int | None = None

    @classmethod
    def of(
        cls,
        file: str | os.PathLike[str],
        libraries: Iterable[str | os.PathLike[str]] = (),
        imports: Iterable[str] = (),
        trust: bool = False,
        delegate: str = DELEGATES[0],
        quick: bool = False,
        timeout: float | None = None,
        seed: int | None = None,
    ) -> "Request":
        """Refuse at once what can be refused without PyTorch."""
        path = Path(file).expanduser()
        if delegate not in DELEGATES:
            raise ModelError(
                f"The delegate is {' or '.join(DELEGATES)}, not {delegate!r}."
            )
        if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
            raise ModelError(
                f"The timeout must be above 0 and at most {_LONGEST_TIMEOUT:,} seconds."
            )
        if is_model(path):
            require_archive(path)
        else:
            require_program(path)
        given = tuple(map(Path, libraries)), tuple(imports)
        return cls(path, *given, trust, delegate, quick, timeout, seed)
