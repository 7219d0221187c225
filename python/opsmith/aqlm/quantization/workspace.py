"""``OUT.partial``: where finished blocks wait until the checkpoint is whole."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from torch import Tensor

from opsmith.aqlm.hub import CheckpointError, files
from opsmith.aqlm.hub.config import Config
from opsmith.aqlm.hub.errors import blaming

#: The version of what a workspace holds.
FORMAT = 2

_JOB = "job.json"
_OPTIONS = ("scheme", "effort", "seed")
_LOCK = "lock"
_NEW, _OLD = "new", "old"
_CHECKPOINT_FILES = (
    *(files.CONFIG, files.GENERATION_CONFIG, files.SHARD_INDEX, "model*.safetensors"),
    *(pattern.partition("/")[0] for pattern in files.TOKENIZER_PATTERNS),
)


class Workspace:
    def __init__(self, out: Path, overwrite: bool) -> None:
        self.out = out.expanduser().resolve()
        self.folder = Path(f"{self.out}.partial")
        self._overwrite = overwrite
        self._lock = filelock.FileLock(self.folder / _LOCK, blocking=False)

    def check_destination(self) -> None:
        out = self.out
        with blaming(f"{out} cannot be written"):
            if not out.exists():
                return
            if not out.is_dir():
                raise CheckpointError(f"{out} is a file. Give a folder to write.")
            if out.is_mount():
                raise CheckpointError(f"{out} is a mount point. Give a folder in it.")
            entries = sorted(out.iterdir())
        if not entries:
            return
        if not self._overwrite:
            raise CheckpointError(
                f"{out} is not empty. Give another folder, or pass --overwrite to "
                "replace a checkpoint."
            )
        for entry in entries:
            if not any(map(entry.match, _CHECKPOINT_FILES)):
                raise CheckpointError(
                    f"{out} holds {entry.name}, which is no part of a checkpoint and "
                    "would be lost. Move it, or give another folder."
                )
        if Config.read(out).quantization() is None:
            raise CheckpointError(
                f"{out} holds an unquantized model, and --overwrite replaces only an "
                "AQLM checkpoint."
            )

    def claim(self, job: Mapping[str, Any]) -> None:
        """Start the job here, or take it up where it stopped."""
        job = {"format": FORMAT, **job}
        record = self.folder / _JOB
        with blaming(f"{self.folder} cannot be written"):
            self.folder.mkdir(parents=True, exist_ok=True)
            names = {entry.name for entry in self.folder.iterdir()}
            if _JOB not in names and names - {_LOCK, f"{_JOB}.tmp"}:
                raise CheckpointError(f"{self.folder} is in the way. Move it.")
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise CheckpointError(
                    f"Another process is writing {self.out}."
                ) from None
            # With nothing saved yet, there is no work to lose.
            if not any(self.folder.glob("*.safetensors")):
                with _replacing(record) as draft:
                    files.write_json(draft, job)
        earlier = files.read_json(record)
        # Format 1 had no text to fine-tune on. All that it saved still serves.
        if earlier.get("format") == 1:
            earlier = job | earlier | {"format": FORMAT}
        if changed := [key for key in job if earlier.get(key) != job[key]]:
            key = changed[0]
            option = f" (--{key} {earlier.get(key)})" if key in _OPTIONS else ""
            raise CheckpointError(
                f"{self.folder} holds unfinished work with another {key}{option}. Repeat "
                "the earlier command to finish it, or delete that folder."
            )
        with blaming(f"{record} cannot be written"), _replacing(record) as draft:
            files.write_json(draft, job)

    def release(self) -> None:
        self._lock.release()

    def load(self, name: str) -> dict[str, Tensor] | None:
        """Return what was saved under a name. Damaged work is simply done again."""
        from safetensors import SafetensorError
        from safetensors.torch import load

        try:
            return load((self.folder / f"{name}.safetensors").read_bytes())
        except (OSError, SafetensorError):
            return None

    def require(self, name: str) -> dict[str, Tensor]:
        if tensors := self.load(name):
            return tensors
        raise CheckpointError(
            f"{name} has gone from {self.folder}. Repeat the command."
        )

    def save(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        from safetensors.torch import save

        file = self.folder / f"{name}.safetensors"
        with blaming(f"{file} cannot be written"), _replacing(file) as draft:
            draft.write_bytes(save({k: v.contiguous() for k, v in tensors.items()}))

    def publish(self, write: Callable[[Path], None]) -> None:
        """Have ``write`` fill a folder, and move that to the destination in one step."""
        new, old = self.folder / _NEW, self.folder / _OLD
        with blaming(f"{self.out} cannot be written"):
            shutil.rmtree(new, ignore_errors=True)
            new.mkdir()
            write(new)
            for file in new.rglob("*"):
                _flush(file)
            self.check_destination()  # Hours may have passed.
            if self.out.exists():
                shutil.rmtree(old, ignore_errors=True)
                self.out.rename(old)
            new.rename(self.out)
            shutil.rmtree(self.folder)


@contextlib.contextmanager
def _replacing(file: Path) -> Iterator[Path]:
    draft = file.with_name(f"{file.name}.tmp")
    yield draft
    _flush(draft)
    draft.replace(file)


def _flush(file: Path) -> None:
    descriptor = os.open(file, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
