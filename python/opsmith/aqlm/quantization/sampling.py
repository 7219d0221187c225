"""Calibration text from nowhere: samples from the model that is being quantized.

They suit whatever the model was trained for, and need no download.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from opsmith.aqlm.hub.errors import blaming
from opsmith.aqlm.hub.families import end_tokens
from opsmith.aqlm.quantization.openings import FORMATTED, PROSE, REQUESTS
from opsmith.aqlm.quantization.original import Original
from opsmith.aqlm.quantization.team import Team

# Sampling is quick only in large batches, so a window joins several short samples.
_SAMPLE_TOKENS = 128
# The KV cache may take this much, or a share of what the model's files do.
_CACHE_BYTES, _CACHE_SHARE = 600e6, 0.5
_LEAST_BATCH = 8


def sample_windows(
    original: Original,
    tokenizer: Any,
    shape: tuple[int, int],
    generator: torch.Generator,
    team: Team,
    report: Callable[[float], None],
) -> Tensor:
    """Return ``shape`` token ids. ``report`` is told the share that is done."""
    model, config = original.model, original.model.config
    length = min(_SAMPLE_TOKENS, shape[1])
    count = math.ceil(math.prod(shape) / length)
    # Drawn ahead, so that a sample does not depend on who computes it.
    chances = torch.rand(count, length, generator=generator)
    vocabulary = config.vocab_size
    # A random token leads to whatever else the model has read.
    strays = torch.randint(vocabulary, (count, 1), generator=generator).tolist()
    openings = [] if tokenizer is None else _openings(tokenizer, strays)
    openings = [ids for ids in openings if ids and max(ids) < vocabulary] or strays
    ends = end_tokens(model, tokenizer)
    room = max(_CACHE_BYTES, _CACHE_SHARE * original.file_bytes)
    cache_bytes = 8 * _key_width(config) * len(original.blocks) * length
    largest = max(_LEAST_BATCH, int(room / cache_bytes))

    def sample(rows: slice) -> Tensor:
        mine = torch.arange(count)[rows]
        batches = mine.chunk(math.ceil(len(mine) / largest))
        columns = []
        for batch in batches:
            starts = [
                itertools.islice(itertools.cycle(openings), row, None)
                for row in batch.tolist()
            ]
            for column in _continue(model, starts, chances[batch], ends):
                columns.append(column)
                report(len(columns) / (len(batches) * length))
        firsts = range(0, len(columns), length)
        return torch.cat([torch.stack(columns[at : at + length], 1) for at in firsts])

    with original.running():
        samples = team.by_rows(count, sample)
    return samples.flatten()[: math.prod(shape)].view(shape)


def draw(probabilities: Tensor, chances: Tensor) -> Tensor:
    """Return the token that each row's number between 0 and 1 picks."""
    totals = probabilities.cumsum(1)
    picks = torch.searchsorted(totals, chances * totals[:, -1:])
    return picks.clamp(max=totals.shape[1] - 1)


def _key_width(config: Any) -> int:
    heads = getattr(config, "num_attention_heads", 1)
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return int(size * (getattr(config, "num_key_value_heads", None) or heads))


def _openings(tokenizer: Any, strays: list[list[int]]) -> list[list[int]]:
    """Mix the kinds, so that even a short text has them all."""
    prose, formatted = (
        map(tokenizer.encode, itertools.cycle(k)) for k in (PROSE, FORMATTED)
    )
    first = tokenizer.encode("")
    stray = (first + ids for ids in strays)
    chat = itertools.cycle([_request(tokenizer, text) for text in REQUESTS])
    turns = zip(
        prose, formatted, chat, prose, formatted, stray, formatted, strict=False
    )
    return [*itertools.chain.from_iterable(turns)]


def _request(tokenizer: Any, text: str) -> list[int]:
    if not tokenizer.chat_template:
        return []
    with blaming("The model's chat template fails on one message"):
        turn = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            add_generation_prompt=True,
            tokenize=False,
        )
    ids: list[int] = tokenizer.encode(turn, add_special_tokens=False)
    return ids


def _continue(
    model: Any, starts: Sequence[Iterator[list[int]]], chances: Tensor, ends: list[int]
) -> Iterator[Tensor]:
    """Yield each row's next token. A row that ends is given another opening."""
    forced = [list(next(start)) for start in starts]
    drawn, cache = [0] * len(starts), None
    for chance in chances.T:
        tokens = [
            q.pop(0) if q else token for q, token in zip(forced, drawn, strict=True)
        ]
        for row, token in enumerate(tokens):
            if token in ends and not forced[row]:
                forced[row] = list(next(starts[row]))
        column = torch.tensor(tokens)
        out = model(column[:, None], cache=cache, use_cache=True)
        cache = out.cache
        drawn = draw(out.logits[:, -1].softmax(1), chance[:, None]).flatten().tolist()
        yield column
