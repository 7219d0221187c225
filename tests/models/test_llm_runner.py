"""Programs for ExecuTorch's own LLM runner, and the folder that an app team gets."""

import json

import pytest
import torch
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
from helpers import ROOT, run
from tiny_models import quantized_model, reference_model

from opsmith.aqlm import load_executorch_kernels
from opsmith.aqlm.deployment import Program, build_generator, export
from opsmith.aqlm.hub import load_tokenizer

CONTEXT = 200
# Each character is one token, so this is more than the 128 that other programs take at once.
PROMPT = "The quick brown fox jumps over the lazy dog. " * 4

pytestmark = pytest.mark.slow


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
    export(folder, folder / "model.pte", context=CONTEXT, llm_runner=True)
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


@pytest.mark.clang_only
def test_a_packed_folder_has_all_that_the_runner_needs(aqlm, folder, tmp_path):
    out = tmp_path / "packed"
    assert "self-test passes" in aqlm("pack", folder / "model.pte", "--out", out).stdout
    for packed, exported in [
        ("model.pte",) * 2,
        ("tokenizer.json", "model.tokenizer.json"),
    ]:
        assert (out / packed).read_bytes() == (folder / exported).read_bytes()
    assert not [f for f in out.rglob("*.cpp") if "torch/csrc" in f.read_text()]
    assert (
        "not empty" in aqlm("pack", folder / "model.pte", "--out", out, status=2).stderr
    )


def test_a_program_for_the_generator_alone_is_not_packed(aqlm, tmp_path):
    program = ROOT / "tests/models/format_1/model.pte"
    assert (
        "--llm-runner"
        in aqlm("pack", program, "--out", tmp_path / "out", status=2).stderr
    )
    assert not list(tmp_path.iterdir())
