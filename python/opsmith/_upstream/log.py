"""What PyTorch and ExecuTorch write to standard error, and which of it matters."""

import contextlib
import io
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import TextIO

_NOISE = re.compile(
    r"^(?:"
    r"Failed to load \S.*torchao.*"
    r"|.*cpuinfo_utils\.cpp:\d+\].*"
    r"|PyTorchObserver \{.*"
    r"|W\d{4} .*Calling register_constant\(\) on Enum subclasses.*"
    r"|.*FutureWarning: `isinstance\(treespec, LeafSpec\)`.*\n.*"
    r")(?:\n|\Z)",
    re.MULTILINE,
)
# After an error ExecuTorch lists every argument, a few characters to a line.
_DETAIL = re.compile(
    r"^.*(?:operator_registry\.cpp:\d+\] (?:dtype: .*|\d+,|\])|arg \d+ with type id \d+)\n",
    re.MULTILINE,
)


def without_noise(text: str) -> str:
    """Remove the lines that say nothing about what went wrong."""
    return _DETAIL.sub("", _NOISE.sub("", text))


def silence_upstream() -> None:
    """Stop the harmless warnings that importing and using ExecuTorch sets off."""
    for name in ("torchao", "torch.utils._pytree"):
        logging.getLogger(name).addFilter(
            lambda record: (
                not re.search(r"^Failed to load|register_constant", record.getMessage())
            )
        )
    # This record lacks an argument, so a handler that formats it fails.
    logging.getLogger("torch._export.serde.serialize").addFilter(
        lambda record: not str(record.msg).startswith("Fallback to weights_only")
    )
    warnings.filterwarnings("ignore", r"`isinstance\(treespec, LeafSpec\)`")
    # From saving a loaded model, whose weights are on the CPU.
    warnings.filterwarnings("ignore", "No complete tensor found in the group")
    if "ipykernel" in sys.modules and not isinstance(sys.stderr, _WithoutNoise):
        sys.stderr = _WithoutNoise(sys.stderr)


class _WithoutNoise:
    """A stream that drops what native code logs, which a notebook would show in red."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._unfinished = ""

    def write(self, text: str) -> int:
        lines, newline, last = (self._unfinished + text).rpartition("\n")
        # ExecuTorch writes a line in pieces, and starts it with a bracket.
        self._unfinished = last if last.startswith("[") else ""
        if shown := without_noise(lines + newline) + last.removeprefix(
            self._unfinished
        ):
            self._stream.write(shown)
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextlib.contextmanager
def captured_log() -> Iterator[io.StringIO]:
    """Collect standard error, native code's too. Read the result after the block."""
    log = io.StringIO()
    stream = sys.__stderr__ or sys.stderr
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            # ExecuTorch logs to sys.stderr, which in a notebook bypasses the descriptor.
            with contextlib.redirect_stderr(stream):
                yield log
        finally:
            stream.flush()
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            log.write(without_noise(file.read().decode(errors="replace")))
