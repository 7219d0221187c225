"""The runner's ``tokenizer.json``, proven against transformers with the runner's own tokenizer."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opsmith._upstream.log import captured_log
from opsmith.aqlm.deployment.runner.restating import restatements
from opsmith.aqlm.deployment.runner.turns import turns_of
from opsmith.aqlm.hub.errors import CheckpointError

SAMPLES = (
    "The quick brown fox doesn't jump over 1,024.75 lazy dogs, does it?",
    "Größe, café, mañana, Việt Nam, İstanbul.",
    "Привет, мир! Καλημέρα κόσμε.",
    "你好，世界。こんにちは、カタカナ。안녕하세요.",  # noqa: RUF001
    "مرحبا بالعالم. שלום עולם. नमस्ते दुनिया। สวัสดี",
    "Fine 👍🏽, 3 ≤ π — “quoted” €20",
    "def f(x):\n    return x  # two spaces\n\n\tand a tab\r\nend",
)
_EDGES = (" one space first", "  two, and one last ", "\nlines\n", "a")


class _Differs(Exception):
    """Says on what, and how."""


def tokenizer_json(tokenizer: Any, origin: object) -> str:
    """Return a file with which the runner reads and writes text as transformers does."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise CheckpointError(
            f"The LLM runner needs a tokenizer.json, and {origin} has no tokenizer that "
            "can be saved as one."
        )
    refusal = f"ExecuTorch's LLM runner cannot use the tokenizer of {origin}"
    document, causes = json.loads(tokenizer.backend_tokenizer.to_str()), []
    if (kind := document["model"]["type"]) != "BPE":
        raise CheckpointError(f"{refusal}: it is {kind}, and the runner has only BPE.")
    for candidate in restatements(document):
        text = json.dumps(candidate, ensure_ascii=False, separators=(",", ":"))
        try:
            with _loaded(text) as runners:
                _compare_reading(runners, tokenizer)
                _compare_writing(runners, tokenizer)
            return text
        except _Differs as differs:
            causes.append(differs)
    raise CheckpointError(
        f"{refusal}: {causes[0]}. Without --llm-runner, the program takes token ids."
    )


def prompts(tokenizer: Any) -> list[str]:
    """Return texts as an app sends them: alone, and as the turns of a conversation."""
    turns = turns_of(tokenizer)
    alone = [turns.prompt([text]) for text in SAMPLES]
    return _spellable(tokenizer, [*SAMPLES, *alone, turns.prompt(SAMPLES)])


def _spellable(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """Leave out the characters that the vocabulary has no token for."""

    def is_lost(character: str) -> bool:
        around, without = (
            tokenizer.encode(f"a{middle}a", add_special_tokens=False)
            for middle in (character, "")
        )
        return bool(around == without or tokenizer.unk_token_id in around)

    lost = dict.fromkeys(map(ord, filter(is_lost, set("".join(texts)))))
    return [text.translate(lost) for text in texts]


@contextlib.contextmanager
def _loaded(text: str) -> Iterator[Any]:
    with captured_log() as log, tempfile.TemporaryDirectory() as folder:
        from pytorch_tokenizers import CppHFTokenizer

        file, runners = Path(folder, "tokenizer.json"), CppHFTokenizer()
        file.write_text(text, encoding="utf-8")
        try:
            runners.load(str(file))
        except RuntimeError as error:
            failure = error
        else:
            yield runners
            return
    last = log.getvalue().strip().rpartition("\n")[2].partition("] ")[2]
    raise _Differs(f"it does not load there ({last or failure})")


def _compare_reading(runners: Any, tokenizer: Any) -> None:
    def compare(text: str, wanted: list[int]) -> None:
        try:
            got = runners.encode(text)
        except RuntimeError:
            raise _Differs(f"it fails to read {text!r}") from None
        if got != wanted:
            pairs = enumerate(zip([*got, None], [*wanted, None], strict=False))
            at = next(at for at, (ours, theirs) in pairs if ours != theirs)
            ours, theirs = (
                tokenizer.convert_ids_to_tokens(ids[at : at + 3])
                for ids in (got, wanted)
            )
            raise _Differs(f"it reads {ours} where transformers reads {theirs}")

    for text in (*_spellable(tokenizer, _EDGES), *prompts(tokenizer)):
        compare(text, tokenizer.encode(text, add_special_tokens=False, verbose=False))
    if not tokenizer.chat_template:
        turns = turns_of(tokenizer)
        for text in _spellable(tokenizer, SAMPLES):
            compare(turns.prompt([text]), tokenizer.encode(text))


def _compare_writing(runners: Any, tokenizer: Any) -> None:
    """Each token of the vocabulary, as it reads in the middle of a reply."""
    backend = tokenizer.backend_tokenizer
    before = backend.encode("a", add_special_tokens=False).ids
    texts = [backend.encode(text, add_special_tokens=False).ids for text in SAMPLES]
    texts += [[token] for token in sorted(backend.get_vocab().values())]
    start = len(backend.decode(before))
    wanted = backend.decode_batch([before + ids for ids in texts], False)
    for ids, whole in zip(texts, wanted, strict=True):
        got = b"".join(_piece(runners, token) for token in ids).decode(errors="replace")
        if got != whole[start:]:
            raise _Differs(
                f"it writes {got!r} where transformers writes {whole[start:]!r}"
            )


def _piece(runners: Any, token: int) -> bytes:
    try:
        return str(runners.decode(token)).encode()
    except UnicodeDecodeError as error:  # A part of a character.
        return bytes(error.object)
    except RuntimeError:
        raise _Differs(f"it fails to write token {token}") from None
