"""The tokenizer file and the turns that the LLM runner gets, in the shapes of real families."""

import random

import pytest
from pytorch_tokenizers import CppHFTokenizer
from tiny_models import byte_tokenizer
from tiny_tokenizers import SHAPES, llama_2, pieces
from tokenizers import Tokenizer, models, normalizers
from transformers import PreTrainedTokenizerFast

from opsmith.aqlm.deployment.runner.tokenizer import tokenizer_json
from opsmith.aqlm.deployment.runner.turns import turns_of
from opsmith.errors import OpsmithError

BITS = [*" \n\t<[▁.éß中한😀", "  ", "the", "dog", "12", "|>"]


def composing():
    """Qwen's is like this."""
    tokenizer = byte_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    return tokenizer


@pytest.fixture(params=[*SHAPES.values(), composing], ids=[*SHAPES, "Qwen"])
def tokenizer(request):
    return request.param()


@pytest.fixture
def runners(tokenizer, tmp_path):
    (tmp_path / "t.json").write_text(tokenizer_json(tokenizer, "it"))
    loaded = CppHFTokenizer()
    loaded.load(str(tmp_path / "t.json"))
    return loaded


def test_the_runner_reads_any_text_as_transformers_does(tokenizer, runners):
    generator, bits = random.Random(0), [*BITS, *tokenizer.get_added_vocab()]
    for _ in range(300):
        text = "".join(generator.choices(bits, k=generator.randint(1, 8)))
        assert runners.encode(text) == tokenizer.encode(text, add_special_tokens=False)
    assert runners.encode("The dog", 1) == tokenizer.encode("The dog")


def test_a_reply_keeps_its_spaces_token_by_token(tokenizer, runners):
    tokens = tokenizer.encode("It  is the lazy dog", add_special_tokens=False)
    text = "".join(map(runners.decode, tokens))
    assert (
        text.removeprefix(" " * turns_of(tokenizer).hides_space)
        == "It  is the lazy dog"
    )


def test_the_turns_give_the_tokens_that_chat_reads(tokenizer, runners):
    texts = ["\n Hello, dog ", " The fox\n", "And é?", "A story.", " Go on "]
    if tokenizer.chat_template:
        roles = ["user", "assistant"] * 3
        messages = [
            {"role": r, "content": t} for r, t in zip(roles, texts, strict=False)
        ]
        wanted = tokenizer.apply_chat_template(messages, add_generation_prompt=True)[
            "input_ids"
        ]
    else:
        wanted = tokenizer.encode(texts[-1])
        assert wanted[0] == tokenizer.bos_token_id
    assert runners.encode(turns_of(tokenizer).prompt(texts)) == wanted


def test_a_template_that_fixed_strings_cannot_stand_for_has_no_history():
    numbered = "{% for m in messages %}{{ loop.index }}: {{ m.content }}\n{% endfor %}"
    assert turns_of(llama_2(numbered)).prompt(["a", "b", "c"]) == "1: c\n"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda core: setattr(core, "normalizer", normalizers.NFKD()),
            "it (reads|does not load)",
        ),
        (
            lambda core: setattr(core, "model", models.Unigram([("a", 0.0)], 0)),
            "it is Unigram",
        ),
    ],
)
def test_a_tokenizer_with_no_equivalent_is_refused(change, cause):
    core = Tokenizer(models.BPE(*pieces(), byte_fallback=True))
    change(core)
    with pytest.raises(OpsmithError, match=f"cannot use the tokenizer of it: {cause}"):
        tokenizer_json(PreTrainedTokenizerFast(tokenizer_object=core), "it")
