"""Programs for ExecuTorch's own LLM runner, and the folder that an app team gets."""

import json
import re
import shutil
import subprocess

import pytest
import torch
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
from helpers import ROOT, run
from safetensors.torch import load_file, save_file
from source_builds import block, shell
from tiny_models import quantized_model, reference_model
from tiny_tokenizers import llama_2
from transformers.convert_slow_tokenizer import bytes_to_unicode

from opsmith.aqlm import load_executorch_kernels
from opsmith.aqlm.chat import Chat
from opsmith.aqlm.deployment import Program, build_generator, export
from opsmith.aqlm.deployment.decoder import BatchOfOne
from opsmith.aqlm.deployment.runner.turns import turns_of
from opsmith.aqlm.hub import load_tokenizer
from opsmith.errors import OpsmithError

CONTEXT = 200
# Each character is one token, so this is more than the 128 that other programs take at once.
PROMPT = "The quick brown fox jumps over the lazy dog. " * 4

pytestmark = pytest.mark.slow


def silence(folder, tokens):
    """Give the tokens a logit of 0, which is never the largest."""
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"][tokens] = 0
    save_file(tensors, folder / "model.safetensors")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = quantized_model(
        tmp_path_factory.mktemp("model"), max_position_embeddings=256
    )
    # The runner's Python binding fails on a token that is part of a character.
    document = json.loads((folder / "tokenizer.json").read_bytes())
    document["model"]["vocab"] = {
        token if token.isascii() or token == "Ġ" else f"[{number}]": number
        for token, number in document["model"]["vocab"].items()
    }
    (folder / "tokenizer.json").write_text(json.dumps(document))
    export(
        folder,
        folder / "model.pte",
        context=CONTEXT,
        precision="exact",
        llm_runner=True,
    )
    return folder


def test_the_stock_runner_and_ours_fill_the_context_with_the_same_text(folder):
    tokenizer, reference = load_tokenizer(folder), reference_model(folder)
    prompt = tokenizer.encode(PROMPT)
    ids = reference.generate(
        torch.tensor([prompt]), max_length=CONTEXT, do_sample=False
    )[0].tolist()
    assert len(ids) == CONTEXT

    load_executorch_kernels()
    runner = TextLLMRunner(
        str(folder / "model.pte"), str(folder / "model.tokenizer.json")
    )
    pieces = []
    runner.generate(PROMPT, GenerationConfig(echo=False, temperature=0), pieces.append)
    assert "".join(pieces) == tokenizer.decode(ids[len(prompt) :])

    ours = run(build_generator(), folder / "model.pte", *prompt).stdout.split()
    assert [*map(int, ours)][: CONTEXT - len(prompt)] == ids[len(prompt) :]
    assert Program(folder / "model.pte").feed(prompt, 0).argmax() == ids[len(prompt)]


def test_neither_file_is_written_unless_both_can_be(aqlm, checkpoint, tmp_path):
    command = ("export", checkpoint, tmp_path / "m.pte", "--llm-runner")
    (tmp_path / "m.tokenizer.json").write_text("mine")
    assert "m.tokenizer.json exists" in aqlm(*command, status=2).stderr
    (checkpoint / "tokenizer.json").unlink()
    assert "needs a tokenizer" in aqlm(*command, "--overwrite", status=2).stderr
    assert [file.read_text() for file in tmp_path.glob("*.*")] == ["mine"]


def test_a_llama_2_tokenizer_says_the_same_in_the_runner_as_in_chat(tmp_path):
    tokenizer = llama_2()
    quantized_model(tmp_path, vocab_size=len(tokenizer), max_position_embeddings=256)
    tokenizer.save_pretrained(tmp_path)
    # The runner's Python binding fails on a token that is part of a character.
    silence(tmp_path, list(range(tokenizer.convert_tokens_to_ids("<0xFF>") + 1)))
    program = export(
        tmp_path, tmp_path / "m.pte", context=256, precision="exact", llm_runner=True
    )

    chat, turns, texts = Chat(program), turns_of(tokenizer), []
    runner = TextLLMRunner(str(program), str(tmp_path / "m.tokenizer.json"))
    greedy = GenerationConfig(echo=False, temperature=0, max_new_tokens=12)
    for message in ("Tell the dog a story.", "And then?"):
        texts.append(message)
        pieces = []
        runner.reset()
        runner.generate(turns.prompt(texts), greedy, pieces.append)
        texts.append("".join(pieces).removeprefix(" "))
        assert texts[-1] == "".join(chat.reply(message, 12))
    assert " " in texts[1] + texts[3]


def test_a_program_that_lowering_made_wrong_is_not_written(
    checkpoint, tmp_path, monkeypatch
):
    def forgets_its_position(self, tokens, position):
        return self.decoder(tokens[0], position * 0)[None]

    monkeypatch.setattr(BatchOfOne, "forward", forgets_its_position)
    with pytest.raises(OpsmithError, match="lowered program's logits differ"):
        export(checkpoint, tmp_path / "m.pte", precision="fast", llm_runner=True)
    assert list(tmp_path.iterdir()) == [checkpoint]


@pytest.mark.clang_only
def test_a_packed_folder_has_all_that_the_runner_needs(aqlm, tmp_path):
    model = quantized_model(tmp_path / "model", max_position_embeddings=4096)
    program = export(
        model, model / "model.pte", context=4096, precision="exact", llm_runner=True
    )
    out, system = tmp_path / "packed", 'Say "é" \\ ${x}'
    assert (
        "self-test passes"
        in aqlm("pack", program, "--out", out, "--system", system).stdout
    )
    for packed, exported in [
        ("model.pte",) * 2,
        ("tokenizer.json", "model.tokenizer.json"),
    ]:
        assert (out / packed).read_bytes() == (model / exported).read_bytes()
    assert not [f for f in out.rglob("*.cpp") if "torch/csrc" in f.read_text()]
    assert "not empty" in aqlm("pack", program, "--out", out, status=2).stderr

    # The stand-in reads no JSON.
    tokenizer = load_tokenizer(model)
    by_character = {
        character: bytes([byte]) for byte, character in bytes_to_unicode().items()
    }
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    pieces = [by_character.get(token, token.encode()) for token in tokens]
    (out / "tokenizer.json.pieces").write_bytes(
        b"".join(bytes([len(p)]) + p for p in pieces)
    )
    assert "out of 2" in shell(block(out, "Test it", "sh"), out).stdout

    def positions_in_a_conversation(program):
        messages, chat = (
            ["Name a color.", "And é?", "Why?"],
            Chat(program, system=system),
        )
        shutil.copy(program, out / "model.pte")
        said = subprocess.run(
            [out / "build/test/aqlm_chat", out, *messages], capture_output=True
        )
        replies = ["".join(chat.reply(message)) + "\n" for message in messages]
        assert said.stdout.decode() == "".join(replies)
        assert said.stderr.endswith(b"[cut off]\n") == (chat.stop_reason != "end")
        return [
            int(position) for position in re.findall(rb"reads from (\d+)", said.stderr)
        ]

    # Bytes that are no text come back as other tokens, so that all is read again.
    assert positions_in_a_conversation(program) == [0, 0, 0]
    silence(
        model,
        [n for n, piece in enumerate(pieces) if not piece.isascii() or n in (0, 1, 3)],
    )
    first, second, third = positions_in_a_conversation(
        export(model, model / "ascii.pte", context=4096, llm_runner=True)
    )
    assert 0 == first < second < third


def test_a_program_for_the_generator_alone_is_not_packed(aqlm, tmp_path):
    program = ROOT / "tests/models/format_1/model.pte"
    assert (
        "--llm-runner"
        in aqlm("pack", program, "--out", tmp_path / "out", status=2).stderr
    )
    assert not list(tmp_path.iterdir())
