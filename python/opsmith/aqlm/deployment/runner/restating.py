"""Restate a ``tokenizer.json`` in the parts that the runner's tokenizer has.

It lacks ``Metaspace``, ignores the white space that an added token swallows, and decodes each
token alone.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

Part = dict[str, Any]

# A noncharacter, which stands where a word marker may have to go.
_PLACE = "\ufdd0"
_MEMBERS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "decoder": "decoders",
}


def restatements(document: Part) -> Iterator[Part]:
    """Yield files that may be equivalent, the most faithful first."""
    decoders = [
        _replace(part["replacement"], " ") if part["type"] == "Metaspace" else part
        for part in _parts(document, "decoder")
        # Meant for the start of a text, it would take the space off every token.
        if part["type"] != "Strip"
    ]
    document = _with(document, decoder=decoders) | {"truncation": None, "padding": None}
    # The runner's NFC drops accents and Korean vowels. Keyboards give composed text.
    normalizers = [p for p in _parts(document, "normalizer") if p["type"] != "NFC"]
    document = _with(document, normalizer=normalizers)
    splitters = _parts(document, "pre_tokenizer")
    metaspace = next((p for p in splitters if p["type"] == "Metaspace"), {})
    swallows = any(t["lstrip"] or t["rstrip"] for t in document["added_tokens"])
    only_marks = splitters == [metaspace] * bool(metaspace)
    if only_marks and (swallows or metaspace.get("prepend_scheme") == "first"):
        yield _as_one_segment(document, metaspace)
    yield _by_segments(document, metaspace) if metaspace else document


def _by_segments(document: Part, metaspace: Part) -> Part:
    """The runner normalizes each run of text between two added tokens by itself."""
    places = [_prepend(_PLACE)] * (metaspace["prepend_scheme"] != "never")
    others = [p for p in _parts(document, "pre_tokenizer") if p != metaspace]
    marker = metaspace["replacement"]
    words = f"{marker}[^{marker}]*|[^{marker}]+"
    return _with(
        document,
        normalizer=[*_parts(document, "normalizer"), *places, *_marking(marker)],
        pre_tokenizer=others + [_isolate(words)] * metaspace["split"],
    )


def _as_one_segment(document: Part, metaspace: Part) -> Part:
    """Make the added tokens words of the vocabulary, so that a normalizer sees around them."""
    model, normalizers = document["model"], _parts(document, "normalizer")
    unknown = None if model["byte_fallback"] else model["unk_token"]
    kept = [token for token in document["added_tokens"] if token["content"] == unknown]
    moved = [token for token in document["added_tokens"] if token not in kept]
    steps = [
        _replace(pattern.format(_any_of(tokens)), "", "Regex")
        for side, pattern in (("rstrip", r"(?<={})\s+"), ("lstrip", r"\s+(?={})"))
        if (tokens := [token for token in moved if token[side]])
    ]
    prefix = next((p["prepend"] for p in normalizers if p["type"] == "Prepend"), "")
    scheme = "always" if prefix else metaspace.get("prepend_scheme", "never")
    if scheme == "always":
        steps += [_replace(t["content"], t["content"] + _PLACE) for t in moved]
    if scheme != "never":
        steps.append(_prepend(_PLACE))
        steps.append(_replace(rf"{_PLACE}(?={_any_of(moved)}|\z)", "", "Regex"))
    steps += [_replace(_PLACE, prefix)] * bool(prefix)
    steps += [part for part in normalizers if part["type"] != "Prepend"]
    steps += _marking(metaspace["replacement"]) if metaspace else []
    words = _tokens_or_between(
        moved, metaspace["replacement"] if metaspace.get("split") else ""
    )
    vocabulary = model["vocab"] | {token["content"]: token["id"] for token in moved}
    return _with(document, normalizer=steps, pre_tokenizer=[_isolate(words)]) | {
        "added_tokens": kept,
        "model": model | {"vocab": vocabulary, "ignore_merges": True},
    }


def _tokens_or_between(tokens: list[Part], marker: str) -> str:
    """The runner drops a text in which nothing matches, so match every part of it."""
    starts = re.escape("".join(sorted({token["content"][0] for token in tokens})))
    other = f"(?:[^{starts}{marker}]++|(?!{_any_of(tokens)})[{starts}])"
    return f"{_any_of(tokens)}|{other}++" + f"|{marker}{other}*+" * bool(marker)


def _marking(marker: str) -> list[Part]:
    """As ``Metaspace`` does: a text that starts with a space gets no second marker."""
    return [
        _replace(" ", marker),
        _replace(_PLACE + marker, marker),
        _replace(_PLACE, marker),
    ]


def _parts(document: Part, stage: str) -> list[Part]:
    if not (part := document.get(stage)):
        return []
    if part["type"] != "Sequence":
        return [part]
    members = part[_MEMBERS[stage]]
    return [each for member in members for each in _parts({stage: member}, stage)]


def _with(document: Part, **stages: list[Part]) -> Part:
    return document | {
        stage: {"type": "Sequence", _MEMBERS[stage]: parts} if parts else None
        for stage, parts in stages.items()
        if parts != _parts(document, stage)
    }


def _any_of(tokens: Iterable[Part]) -> str:
    contents = sorted((token["content"] for token in tokens), key=len, reverse=True)
    return "|".join(map(re.escape, contents))


def _prepend(text: str) -> Part:
    return {"type": "Prepend", "prepend": text}


def _replace(pattern: str, content: str, kind: str = "String") -> Part:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def _isolate(pattern: str) -> Part:
    return {
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": False,
    }
