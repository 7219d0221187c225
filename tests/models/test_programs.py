"""Exported programs, in Python and in the C++ generator, against stock transformers."""

import json
from pathlib import Path

import pytest
import torch
from helpers import ROOT, run
from safetensors.torch import load_file
from tiny_models import IDS, quantized_model, reference_model

from opsmith import pte
from opsmith.aqlm import load
from opsmith.aqlm.deployment import Program, build_generator, export
from opsmith.aqlm.deployment.decoder import Decoder

LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.5, 2.0],
    "long_factor": [2.0, 4.0, 8.0],
    "factor": 8.0,
}
MIXED = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 9}
MODELS = {
    "llama 3": (
        "llama",
        {"rope_parameters": LLAMA_3, "head_dim": 64, "mlp_bias": True},
    ),
    "mistral": ("mistral", {"sliding_window": 20, "hidden_size": 40, "head_dim": 10}),
    "qwen2": (
        "qwen2",
        {
            "rope_parameters": YARN,
            "use_sliding_window": True,
            "sliding_window": 9,
            "max_window_layers": 1,
            "quantize_head": True,
            "hidden_act": "gelu",
        },
    ),
    "gemma": ("gemma", {"scheme": "1x12", "num_key_value_heads": 1}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "phi-4 mini": (
        "phi3",
        {
            "rope_parameters": LONG_ROPE,
            "original_max_position_embeddings": 256,
            "sliding_window": 70,
        },
    ),
    "gemma 3": ("gemma3_text", MIXED | {"query_pre_attn_scalar": 5}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0]}),
}


@pytest.fixture(scope="module")
def generator():
    return build_generator()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = quantized_model(tmp_path_factory.mktemp("model"))
    return export(folder, folder / "model.pte", context=40, precision="exact")


@pytest.fixture(scope="module")
def longer(generator, program, tmp_path_factory):
    """The same model with all of its context, and an end token that it does write."""
    folder = quantized_model(tmp_path_factory.mktemp("longer"))
    end = generated(generator, program, "--ignore-eos", 5)[3]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [end]}))
    return export(folder, folder / "model.pte", context=128, precision="exact")


def greedy(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt) :]


def generated(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return [int(word) for word in result.stdout.split()]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_logits_and_greedy_tokens_match(tmp_path, generator, name):
    family, settings = MODELS[name]
    quantized_model(tmp_path, family, max_position_embeddings=256, **settings)
    file = export(tmp_path, tmp_path / "m.pte", precision="exact")
    reference = reference_model(tmp_path)
    # More than one chunk.
    ids = torch.randint(260, (150,), generator=torch.Generator().manual_seed(0))
    expected = reference(ids[None]).logits[0]

    program, eager = Program(file), Decoder(load(tmp_path), 256)
    for first, end in [(0, 140), (140, 141), (141, 150), (0, 1)]:
        for logits in (
            program.feed(ids[first:end].tolist(), first),
            eager(ids[first:end], torch.tensor([first])),
        ):
            torch.testing.assert_close(logits, expected[end - 1], atol=1e-4, rtol=0)
    command = (generator, file, "--ignore-eos", "--max-tokens", 20, *ids.tolist())
    assert generated(*command) == greedy(reference, ids.tolist(), 20)


@pytest.mark.slow
def test_a_cache_of_16_bits_loses_only_its_rounding(tmp_path):
    quantized_model(tmp_path, hidden_size=144, head_dim=76, num_attention_heads=2)
    file = export(tmp_path, tmp_path / "m.pte", precision="exact", cache_bits=16)
    ids, reference = IDS[0].tolist(), reference_model(tmp_path)
    program, eager = Program(file), Decoder(load(tmp_path), 128)
    eager.replace_caches(torch.float16)
    program.feed(ids[:-1], 0)
    logits, exact = program.feed(ids[-1:], len(ids) - 1), reference(IDS).logits[0, -1]
    loss = (logits - exact).norm()
    assert 1e-5 < loss / exact.norm() < 3e-3
    assert (logits - eager(IDS[0], torch.tensor([0]))).norm() < loss / 2


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "is_tied"), [(8, True), (4, False)])
def test_by_default_only_the_likely_tokens_logits_are_exact(tmp_path, bits, is_tied):
    # No kernel rounds 12-bit codes, so only the head does.
    sizes = {"vocab_size": 8000, "hidden_size": 72, "num_hidden_layers": 1}
    quantized_model(tmp_path, scheme="1x12", tie_word_embeddings=is_tied, **sizes)
    file = export(tmp_path, tmp_path / "m.pte", embedding_bits=bits)
    found = Program(file).feed(IDS[0].tolist(), 0)
    model = load(tmp_path)
    Decoder(model, 128, bits).round_tables_of_(model)
    exact = model(IDS).logits[0, -1].detach()
    is_exact = (found - exact).abs() < 1e-4
    assert is_exact[exact.topk(300).indices].all() and is_exact.float().mean() < 0.5
    divergence = exact.softmax(0) @ (exact.log_softmax(0) - found.log_softmax(0))
    assert divergence < 0.005


@pytest.mark.slow
def test_the_cache_is_written_in_place_and_not_stored(program, longer):
    operators = pte.describe(program)["forward"].operators
    assert not any("copy" in name and "select" not in name for name in operators)
    assert longer.stat().st_size < program.stat().st_size + 1000


def test_the_generator_needs_neither_python_nor_libtorch(generator, require):
    require("program:ldd")
    libraries = [line.split()[0] for line in run("ldd", generator).stdout.splitlines()]
    assert any("executorch" in name for name in libraries)
    assert not [
        n for n in libraries if n.startswith(("libtorch", "libc10", "libpython"))
    ]


def test_ids_may_come_as_python_prints_them(generator, program):
    command = (generator, program, "--max-tokens", 5)
    assert generated(*command, input="\ufeff[5, 6,\r\n7]\r\n") == generated(
        *command, 5, 6, 7
    )


def test_generation_stops_at_the_context_and_at_an_end_token(
    generator, program, longer
):
    result = run(generator, program, "--ignore-eos", *range(38))
    assert len(result.stdout.split()) == 3
    assert "the context is full" in result.stderr
    assert "tokens/s" in result.stderr
    assert "cpuinfo" not in result.stderr

    free = generated(generator, program, "--ignore-eos", 5)
    assert generated(generator, longer, 5) == free[: free.index(free[3]) + 1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (range(41), "41 tokens, but the model was exported with a context of 40"),
        ([260], "token 260 is outside the vocabulary of 260"),
        (["-1"], "'-1' is not a token id"),
        (["9" * 30], "is not a token id"),
        (["hello"], "'hello' is not a token id"),
        ([], "no tokens"),
        ([1, "--max-tokens"], "cannot use --max-tokens"),
        ([1, "--max-tokens", 0], "at least 1"),
    ],
)
def test_the_generator_refuses_a_bad_prompt(generator, program, words, cause):
    result = run(generator, program, *words, input="")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_file_that_is_no_language_model_is_refused(
    aqlm, generator, program, tmp_path
):
    (tmp_path / "cut.pte").write_bytes(program.read_bytes()[:-2000])
    (tmp_path / "empty.pte").touch()
    others = [ROOT / "tests/aqlm/format_1.pte", tmp_path / "absent.pte"]
    for file in [*tmp_path.iterdir(), *others]:
        result = run(generator, file, 1)
        assert result.returncode == 2
        assert file.name in result.stderr
        assert file.name in aqlm("chat", file, "--prompt", "Hi", status=2).stderr


@pytest.mark.parametrize(
    ("tokens", "position", "cause"),
    [
        ([1, 2], 39, "do not fit the context"),
        ([1], -1, "do not fit"),
        ([260], 0, "vocabulary"),
    ],
)
def test_the_kernels_check_what_a_caller_passes(program, tokens, position, cause):
    with pytest.raises(pte.RunError, match=cause):
        Program(program).feed(tokens, position)


def test_torch_leaves_the_cores_to_a_program_and_gets_them_back(program, monkeypatch):
    loaded, before, during = Program(program), torch.get_num_threads(), []
    run_method = pte.LoadedMethod.__call__

    def watched(*arguments):
        during.append(torch.get_num_threads())
        return run_method(*arguments)

    monkeypatch.setattr(pte.LoadedMethod, "__call__", watched)
    torch.set_num_threads(3)
    try:
        loaded.feed([1], 0)
        with pytest.raises(pte.RunError):
            loaded.feed([1], loaded.context)
        assert (during, torch.get_num_threads()) == ([1, 1], 3)
    finally:
        torch.set_num_threads(before)


def test_export_refuses_before_it_works(aqlm, checkpoint, dense, tmp_path):
    out = tmp_path / "model.pte"
    assert (
        "2 to 128" in aqlm("export", checkpoint, out, "--context", 129, status=2).stderr
    )
    assert "not an AQLM" in aqlm("export", dense, out, status=2).stderr
    assert "no folder" in aqlm("export", checkpoint, out / "a.pte", status=2).stderr
    out.write_text("mine")
    assert "--overwrite" in aqlm("export", checkpoint, out, status=2).stderr
    assert out.read_text() == "mine"
    aqlm("export", checkpoint, out, "--overwrite")
    assert Program(out).context == 128
    assert set(tmp_path.iterdir()) == {out, checkpoint}


@pytest.mark.parametrize("version", [1, 2])
def test_a_program_of_an_earlier_format_still_runs(generator, version):
    stored = Path(__file__).parent / f"format_{version}"
    expected = load_file(stored / "logits.safetensors")["logits"]
    program, ids = Program(stored / "model.pte"), IDS[0].tolist()
    torch.testing.assert_close(program.feed(ids, 0), expected, atol=1e-4, rtol=0)
    assert program.tokenizer.chat_template
    assert generated(generator, stored / "model.pte", *ids)[0] == expected.argmax()
