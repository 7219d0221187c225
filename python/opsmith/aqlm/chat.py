"""A conversation with a checkpoint, or with an exported program."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from opsmith.aqlm.deployment import Program
from opsmith.aqlm.deployment.runner.turns import valid_text
from opsmith.aqlm.deployment.threads import one_torch_thread
from opsmith.aqlm.hub import load, load_dense, load_tokenizer, locate
from opsmith.aqlm.hub.config import Config
from opsmith.aqlm.hub.errors import blaming
from opsmith.aqlm.hub.families import end_tokens, longest_text
from opsmith.aqlm.hub.locating import Source
from opsmith.errors import OpsmithError

__all__ = ["Chat", "PromptError"]


class PromptError(OpsmithError):
    """A prompt that the model cannot take."""


class Chat:
    """Holds the turns so far, and the KV cache that spares reading them again.

    A model with no chat template continues each message as plain text.

    :param source: A ``.pte`` file, a model's folder, or ``owner/model`` on the hub.
    :param system: Standing instructions, in place of the template's own.
    :param temperature: 0 always takes the likeliest token.
    """

    def __init__(
        self,
        source: Source,
        *,
        system: str | None = None,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> None:
        if not 0 <= temperature < math.inf:
            raise OpsmithError(f"The temperature must be 0 or more, got {temperature}.")
        path = Path(source).expanduser()
        is_program = not path.is_dir() and (path.is_file() or path.suffix == ".pte")
        self._model = Program(path) if is_program else _Checkpoint(source)
        self._tokenizer = self._model.tokenizer
        if self._tokenizer is None:
            raise PromptError(
                f"{source} was exported from a checkpoint with no tokenizer."
            )
        if system is not None and not self._tokenizer.chat_template:
            raise PromptError(f"{source} has no chat template, so no system message.")
        #: The turns so far, as transformers writes them.
        self.messages = (
            []
            if system is None
            else [{"role": "system", "content": valid_text(system)}]
        )
        #: Why the last reply stopped: ``"end"``, ``"max_tokens"`` or ``"context"``.
        self.stop_reason: str | None = None
        self._temperature = temperature
        self._generator = torch.Generator().manual_seed(seed % 2**64)
        self._cached: list[int] = []

    def prompt_ids(self, message: str) -> list[int]:
        """Return the tokens that the model reads before it replies to ``message``."""
        message = valid_text(message)
        if not self._tokenizer.chat_template:
            return list(self._tokenizer.encode(message, verbose=False))
        with blaming("The model's chat template refused the conversation"):
            text = self._tokenizer.apply_chat_template(
                [*self.messages, {"role": "user", "content": message}],
                add_generation_prompt=True,
                tokenize=False,
            )
        return list(
            self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        )

    def reply(self, message: str, max_tokens: int = 256) -> Iterator[str]:
        """Yield the reply piece by piece.

        :raises PromptError: If the conversation no longer fits the model's context.
        """
        if not message.strip():
            raise PromptError("The message is empty.")
        prompt = self.prompt_ids(message)
        if len(prompt) > self._model.context:
            has_history = self.messages and self._tokenizer.chat_template
            what = "With the turns so far, the" if has_history else "The"
            raise PromptError(
                f"{what} prompt has {len(prompt)} tokens, but the model's context is "
                f"{self._model.context}."
            )
        tokens, shown, text = [], "", ""
        for token in self._continue(prompt, max_tokens):
            tokens.append(token)
            # The clean-up would remove spaces that have been shown already.
            text = self._tokenizer.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            # A character may take several tokens, and is shown once it is whole.
            if len(whole := text.rstrip("\ufffd")) > len(shown):
                yield whole[len(shown) :]
                shown = whole
        if rest := text[len(shown) :]:
            yield rest
        self.messages.append({"role": "user", "content": valid_text(message)})
        self.messages.append({"role": "assistant", "content": text})

    def _continue(self, prompt: list[int], max_tokens: int) -> Iterator[int]:
        known = len(self._cached)
        if known >= len(prompt) or prompt[:known] != self._cached:
            known = 0
        text, self.stop_reason = list(prompt), "max_tokens"
        for _ in range(max_tokens):
            if len(text) > self._model.context:
                self.stop_reason = "context"
                return
            self._cached = []  # Until the model is done, should it be interrupted.
            token = self._choose(self._model.feed(text[known:], known))
            self._cached, known = list(text), len(text)
            if token in self._model.end_tokens:
                self.stop_reason = "end"
                return
            text.append(token)
            yield token

    @one_torch_thread()
    def _choose(self, logits: torch.Tensor) -> int:
        if self._temperature == 0:
            return int(logits.argmax())
        chances = ((logits - logits.max()).double() / self._temperature).softmax(0)
        return int(chances.multinomial(1, generator=self._generator))


class _Checkpoint:
    """A transformers model with the interface of a :class:`Program`."""

    def __init__(self, source: Source) -> None:
        self.tokenizer: Any = load_tokenizer(source)
        quantized = Config.read(locate(source, weights=False)).quantization()
        self._model = load(source) if quantized else load_dense(source, torch.float32)
        self.context = longest_text(self._model.config)
        self.end_tokens = end_tokens(self._model, self.tokenizer)
        self._cache = None

    @torch.no_grad()
    def feed(self, tokens: list[int], position: int) -> torch.Tensor:
        cache = self._cache if position else None
        out = self._model(
            torch.tensor([tokens]), cache=cache, use_cache=True, logits_to_keep=1
        )
        self._cache = out.cache
        logits: torch.Tensor = out.logits[0, -1]
        return logits
