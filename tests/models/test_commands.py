"""`opsmith aqlm eval` and `chat`."""

import json
import shutil
import sys

import pytest
import torch
from helpers import run
from tiny_models import byte_tokenizer, quantized_model, reference_model

from opsmith.aqlm.chat import Chat
from opsmith.aqlm.deployment import export


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = quantized_model(tmp_path_factory.mktemp("model"))
    return folder, export(folder, folder / "model.pte", precision="exact")


def test_eval_agrees_with_transformers_loss(aqlm, checkpoint, text):
    result = aqlm("eval", checkpoint, "--text", text, "--windows", 3, "--json")
    found = json.loads(result.stdout)
    ids = torch.tensor(byte_tokenizer().encode(text.read_text("utf-8"))[:384]).view(
        3, -1
    )
    loss = reference_model(checkpoint)(ids, labels=ids).loss
    assert found["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)
    assert found["file_bytes"] == (checkpoint / "model.safetensors").stat().st_size
    weights, rows = 32 * (32 + 16 + 16 + 32 + 3 * 80), 32 + 16 + 16 + 32 + 2 * 80 + 32
    assert found["bits_per_weight"] == 2 + 32 * (7 * 2 * 256 * 8 + rows) / weights


def test_eval_takes_a_dense_model_and_names_a_bad_text(aqlm, dense, text, tmp_path):
    assert "bits per weight  32." in aqlm("eval", dense, "--text", text).stdout
    (tmp_path / "short").write_text("Too short.")
    result = aqlm("eval", dense, "--text", tmp_path / "short", "--json", status=2)
    assert "too short" in json.loads(result.stdout)["error"]


def test_each_turn_is_what_transformers_would_generate(both):
    reference, tokenizer = reference_model(both[0]), byte_tokenizer()
    for source in both:
        chat = Chat(source, system="Be brief.")
        for message in ("Hi", "Why?"):
            prompt = torch.tensor([chat.prompt_ids(message)])
            ids = reference.generate(prompt, max_new_tokens=9, do_sample=False)
            expected = tokenizer.decode(
                ids[0, prompt.shape[1] :], skip_special_tokens=True
            )
            assert "".join(chat.reply(message, 9)) == expected
        assert [turn["role"][0] for turn in chat.messages] == list("suaua")


def test_a_tokenizers_wish_to_strip_spaces_is_ignored(dense, tmp_path, monkeypatch):
    # SmolLM3 sets the first. Without the second, transformers warns in mid-reply.
    settings = (
        "clean_up_tokenization_spaces",
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
    )
    file = shutil.copytree(dense, tmp_path / "dense") / "tokenizer_config.json"
    file.write_text(
        json.dumps(json.loads(file.read_bytes()) | dict.fromkeys(settings, True))
    )
    reply = "Run ls . if x != y"
    monkeypatch.setattr(Chat, "_continue", lambda *_: byte_tokenizer().encode(reply))
    assert "".join(Chat(file.parent).reply("Hi")) == reply


def test_chat_reads_turns_from_standard_input(aqlm, both):
    words = ("--max-tokens", 6, "--temperature", 1)
    first, second = (
        aqlm("chat", each, *words, stdin="Hi\r\n\nWhy?").stdout for each in both
    )
    assert first == second
    assert first != aqlm("chat", both[0], *words, "--seed", 1, stdin="Hi\nWhy?").stdout


@pytest.mark.slow
def test_only_text_needs_a_tokenizer(aqlm, dense, tmp_path):
    source = shutil.copytree(
        dense, tmp_path / "dense", ignore=shutil.ignore_patterns("tok*")
    )
    aqlm("quantize", source, tmp_path / "out", "--scheme", "2x4")
    aqlm("export", tmp_path / "out", tmp_path / "out.pte")
    for model in ("out", "out.pte"):
        assert "no tokenizer" in aqlm("chat", tmp_path / model, status=2).stderr


def test_a_prompt_beyond_the_context_is_refused(aqlm, both):
    for source in both:
        result = aqlm("chat", source, "--prompt", "x" * 200, status=2)
        assert "the model's context is 128" in result.stderr
        assert "context is full" in aqlm("chat", source, "--prompt", "x" * 105).stderr


def test_a_line_beyond_the_context_is_refused_and_the_conversation_goes_on(aqlm, both):
    for source in both:
        words = ("chat", source, "--max-tokens", 4, "--temperature", 1)
        result = aqlm(*words, stdin=f"Hi\n{'x' * 200}\nWhy?")
        assert result.stdout == aqlm(*words, stdin="Hi\nWhy?").stdout
        assert result.stderr.count("That line is left out") == 1


@pytest.mark.parametrize("option", ["--prompt", "--system"])
def test_a_byte_that_is_not_utf_8_reads_as_the_replacement(aqlm, both, option):
    words = ("chat", both[1], "--max-tokens", 6, option)
    odd, clean = (
        aqlm(*words, f"caf{letter}", stdin="Hi").stdout for letter in "\udce9\ufffd"
    )
    assert odd == clean


@pytest.mark.parametrize(
    "words", ["quantize . out", "chat model.pte", "export . m.pte"]
)
@pytest.mark.slow
def test_a_missing_extra_is_named(tmp_path, words):
    code = "import sys; sys.modules['transformers'] = None; import opsmith.__main__"
    result = run(sys.executable, "-c", code, "aqlm", *words.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert "transformers, from Opsmith's extra 'llm'" in result.stderr
