"""Small tokenizers in the shapes of real families', trained without a download."""

import json

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
)
from tokenizers.processors import TemplateProcessing
from tokenizers.trainers import BpeTrainer
from transformers import GemmaTokenizer, LlamaTokenizer, PreTrainedTokenizerFast

TEXT = (
    "The quick brown fox jumps over the lazy dog, and then the user tells it a story."
)
SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
INSTRUCTIONS = (
    "{% for m in messages %}{% if m.role == 'user' %}"
    "<s>[INST] {{ m.content.strip() }} [/INST]"
    "{% else %} {{ m.content.strip() }} </s>{% endif %}{% endfor %}"
)
ROLES = (
    "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + '</s>\n' }}{% endfor %}"
    "{{ '<|assistant|>\n' }}"
)


def pieces(size=60):
    """A vocabulary and merges as SentencePiece makes them, with a token for each byte."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.train_from_iterator([TEXT], BpeTrainer(vocab_size=size, show_progress=False))
    model = json.loads(core.to_str())["model"]
    tokens = [*SPECIAL.values(), *(f"<0x{n:02X}>" for n in range(256)), *model["vocab"]]
    merges = [tuple(pair) for pair in model["merges"]]
    return {token: number for number, token in enumerate(tokens)}, merges


def llama_2(template=INSTRUCTIONS, **settings):
    return LlamaTokenizer(
        *pieces(), add_bos_token=True, chat_template=template, **settings
    )


def phi_3():
    core = Tokenizer(models.BPE(*pieces(), unk_token="<unk>", byte_fallback=True))
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    core.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    core.add_special_tokens(
        [
            AddedToken(f"<|{role}|>", rstrip=True, normalized=False)
            for role in ("user", "assistant")
        ]
    )
    core.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=ROLES, **SPECIAL
    )


def words(scheme):
    core = Tokenizer(models.BPE(*pieces(), unk_token="<unk>", byte_fallback=True))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    core.decoder = decoders.Sequence(
        [decoders.Metaspace(prepend_scheme=scheme), decoders.ByteFallback()]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=ROLES, **SPECIAL
    )


SHAPES = {
    "Llama 2": llama_2,
    "Llama 2, legacy": lambda: llama_2(legacy=True),
    "Llama 2, with no template": lambda: llama_2(None),
    "TinyLlama": lambda: llama_2(ROLES),
    "Phi-3": phi_3,
    "Gemma": lambda: GemmaTokenizer(*pieces(), add_bos_token=True, **SPECIAL),
    "split into words": lambda: words("always"),
    "split into words, marked once": lambda: words("first"),
}
