"""A user's text file, as the windows of tokens that calibration and evaluation take."""

import os
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from opsmith.errors import OpsmithError
from opsmith.system.text import decode

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

__all__ = ["TextError", "read_text", "token_windows"]

# Cutting a text can change the tokens just before the cut.
_UNSETTLED_TOKENS = 64
_USUAL_CHARACTERS_A_TOKEN = 5


class TextError(OpsmithError):
    """A text that cannot be read, or is too short to use."""


def read_text(path: str | os.PathLike[str]) -> str:
    """Read a text file in any ordinary encoding, with ``\\n`` line ends, as Unicode NFC."""
    try:
        text = decode(Path(path).expanduser().read_bytes(), str(path))
    except FileNotFoundError:
        raise TextError(f"There is no file {path}.") from None
    except IsADirectoryError:
        raise TextError(f"{path} is a folder. Give a text file.") from None
    except OSError as error:
        raise TextError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise TextError(f"{path} cannot be read as text: {error}.") from None
    # Joining files leaves byte order marks inside, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if not text or text.isspace():
        raise TextError(f"{path} is empty.")
    return unicodedata.normalize("NFC", text)


def token_windows(
    tokenizer: "PreTrainedTokenizerBase",
    text: str,
    length: int,
    count: int | None = None,
    *,
    spread: bool = False,
) -> torch.Tensor:
    """Cut a text into ``[windows, length]`` token ids. No two windows overlap.

    If the tokenizer starts a text with a special token, so does each window.

    :param count: The most windows to return; a short text gives fewer. ``None`` is all.
    :param spread: Take them evenly from the whole text, and not from its start.
    """
    if length < 2:
        raise TextError(f"A window must have at least 2 tokens, got {length}.")
    if count is not None and count < 1:
        raise TextError(f"The number of windows must be at least 1, got {count}.")
    opening = _opening(tokenizer)
    body = length - len(opening)
    if count is None:
        ids = _encode(tokenizer, text)
    elif spread:
        ids = _spread_tokens(tokenizer, text, body, count)
    else:
        ids = _first_tokens(tokenizer, text, body * count)
    if len(ids) < body:
        raise TextError(
            f"The text is too short: it has {len(opening) + len(ids)} tokens, and one "
            f"window takes {length}."
        )
    starts = range(0, len(ids) - body + 1, body)
    return torch.tensor([opening + ids[start : start + body] for start in starts])


def _encode(tokenizer: "PreTrainedTokenizerBase", text: str) -> list[int]:
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    return ids


def _opening(tokenizer: "PreTrainedTokenizerBase") -> list[int]:
    first = tokenizer.encode("a")[:1]
    return first if first == [tokenizer.bos_token_id] else []


def _first_tokens(
    tokenizer: "PreTrainedTokenizerBase", text: str, wanted: int
) -> list[int]:
    enough = wanted + _UNSETTLED_TOKENS
    characters = enough * _USUAL_CHARACTERS_A_TOKEN
    while True:
        ids = _encode(tokenizer, text[:characters])
        if len(ids) >= enough or characters >= len(text):
            return ids[:wanted]
        characters *= 2


def _spread_tokens(
    tokenizer: "PreTrainedTokenizerBase", text: str, body: int, count: int
) -> list[int]:
    """Return up to ``count`` runs of ``body`` tokens, end to end."""
    share = len(text) // count
    if share >= 2 * body * _USUAL_CHARACTERS_A_TOKEN:
        ids = []
        for start in range(0, share * count, share):
            # Start between two words, where there are any.
            first = max(start, text.find(" ", start, start + body)) if start else 0
            ids += _first_tokens(tokenizer, text[first : start + share], body)
        if len(ids) == body * count:
            return ids
    ids = _encode(tokenizer, text)
    count = min(count, len(ids) // body)
    starts = (index * len(ids) // count for index in range(count))
    return [token for start in starts for token in ids[start : start + body]] or ids
