"""A chat template as a few fixed strings, since an app has no Jinja."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opsmith.aqlm.hub.errors import CheckpointError, blaming

_SPACES = " \t\n\r"
_TEXTS = tuple(f"\ufdd1{number}\ufdd2" for number in range(5))


@dataclass(frozen=True)
class Trim:
    """The white space that a template takes off a speaker's text."""

    left: str = ""
    right: str = ""

    def __call__(self, text: str) -> str:
        return text.lstrip(self.left).rstrip(self.right)


@dataclass(frozen=True)
class Turns:
    """A prompt is ``opening``, each earlier message and reply, the message, and ``cue``."""

    opening: str
    #: After an earlier message, and after an earlier reply.
    after_message: str = ""
    after_reply: str = ""
    cue: str = ""
    message: Trim = Trim()
    reply: Trim = Trim()
    #: Without it each message stands alone, as for a model with no chat template.
    has_history: bool = False
    #: Whether a text gets a space that it lacks, between the BOS token and its first word.
    needs_space: bool = False
    #: Whether a reply's first space belongs to its first token, and is not shown.
    hides_space: bool = False

    def prompt(self, texts: Sequence[str]) -> str:
        """Take messages and replies in turn, of which the last is a message."""
        *earlier, last = texts if self.has_history else texts[-1:]
        history = "".join(
            self.message(message)
            + self.after_message
            + self.reply(reply)
            + self.after_reply
            for message, reply in zip(earlier[::2], earlier[1::2], strict=True)
        )
        space = " " * (self.needs_space and not last.startswith(" "))
        return self.opening + history + space + self.message(last) + self.cue


def valid_text(message: str) -> str:
    """Bytes that are not UTF-8 reach an argument as characters that no tokenizer takes."""
    return re.sub("[\ud800-\udfff]", "\ufffd", message)


def turns_of(tokenizer: Any, system: str | None = None) -> Turns:
    """Find the strings by giving the template texts that it cannot contain."""
    if system is not None and not tokenizer.chat_template:
        raise CheckpointError("The model has no chat template, so no system message.")
    turns = (
        _templated(tokenizer, system) if tokenizer.chat_template else _plain(tokenizer)
    )
    spaced = tokenizer.encode("a a", add_special_tokens=False)
    first = tokenizer.encode("a", add_special_tokens=False)
    return replace(turns, hides_space=tokenizer.decode(spaced[len(first) :]) == "a")


def _plain(tokenizer: Any) -> Turns:
    """As text, BOS gets past the runner, which has to guess that token's id."""
    wanted, bare = (
        tokenizer.encode("a", add_special_tokens=on) for on in (True, False)
    )
    opening = "".join(tokenizer.convert_ids_to_tokens(wanted[: wanted.index(bare[0])]))
    cue = "".join(
        tokenizer.convert_ids_to_tokens(wanted[wanted.index(bare[0]) + len(bare) :])
    )
    as_text = tokenizer.encode(f"{opening}a{cue}", add_special_tokens=False)
    return Turns(opening, cue=cue, needs_space=as_text != wanted)


def _templated(tokenizer: Any, system: str | None) -> Turns:
    def rendered(*texts: str) -> str:
        messages = (
            [{"role": "system", "content": valid_text(system)}]
            if system is not None
            else []
        )
        roles = ("user", "assistant")
        messages += [{"role": roles[n % 2], "content": t} for n, t in enumerate(texts)]
        with blaming("The model's chat template refused a conversation"):
            return str(
                tokenizer.apply_chat_template(
                    messages, add_generation_prompt=True, tokenize=False
                )
            )

    def trim(at: int) -> Trim:
        def drops(padded: str) -> bool:
            return rendered(*_TEXTS[:at], padded, *_TEXTS[at + 1 : 3]) == three

        return Trim(
            "".join(space for space in _SPACES if drops(space + _TEXTS[at])),
            "".join(space for space in _SPACES if drops(_TEXTS[at] + space)),
        )

    opening, found, cue = rendered(_TEXTS[0]).partition(_TEXTS[0])
    if not found or _TEXTS[0] in cue:
        raise CheckpointError(
            "The model's chat template does not hold a message exactly once, so an app "
            "cannot apply it."
        )
    three = rendered(*_TEXTS[:3])
    after = (
        three.partition(a)[2].partition(b)[0] for a, b in (_TEXTS[:2], _TEXTS[1:3])
    )
    turns = Turns(opening, next(after), next(after), cue, trim(0), trim(1), True)
    # Mistral's moves the system message to the last turn, for one.
    return replace(turns, has_history=turns.prompt(_TEXTS) == rendered(*_TEXTS))
