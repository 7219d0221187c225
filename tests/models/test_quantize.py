"""`opsmith aqlm quantize`, on models small enough to quantize many times."""

import json
import re
import shutil
import signal
import socket
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import run, run_python
from safetensors.torch import load_file
from tiny_models import FAMILIES, IDS, NEWER_FAMILIES, dense_model

from opsmith.aqlm import AQLMLinear, load
from opsmith.aqlm.deployment import Program, export
from opsmith.aqlm.deployment.decoder import Decoder
from opsmith.aqlm.evaluation import evaluate
from opsmith.aqlm.hub import CheckpointError, load_dense, load_tokenizer
from opsmith.aqlm.hub.embeddings import from_bytes, to_nibbles
from opsmith.aqlm.quantization import original, quantize, remembering
from opsmith.aqlm.quantization.codebooks import generic_codebooks
from opsmith.aqlm.text import read_text, token_windows

# Small codebooks, which a tiny layer cannot simply memorize.
SCHEME = "4x4"


class Interrupted(Exception):
    pass


def stop_after_one_block(progress):
    if (progress.stage, progress.done) == ("quantizing", 1):
        raise Interrupted


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def logit_error(dense, model, ids=IDS):
    model = model if isinstance(model, torch.nn.Module) else load(model)
    expected = load_dense(dense, torch.float32)(ids).logits
    return ((model(ids).logits - expected).norm() / expected.norm()).item()


def rounded_to_four_bits(dense):
    model = load_dense(dense, torch.float32).requires_grad_(False)
    for name, weight in model.named_parameters():
        if ".layers." in name and weight.dim() == 2:
            step = weight.abs().amax(1, keepdim=True) / 7.5
            weight.copy_(((weight / step).floor() + 0.5) * step)
    return model


@pytest.fixture(scope="module")
def finished(dense, tmp_path_factory):
    return quantize(
        dense, tmp_path_factory.mktemp("out") / "out", SCHEME, effort="full"
    )


@pytest.fixture(scope="module", autouse=True)
def starting_codebooks_trained_once():
    """They are most of a tiny model's time, and only the scheme and seed decide them."""
    trained = {}

    def remembered(scheme, generator):
        key = (scheme, generator.initial_seed())
        if key not in trained:
            trained[key] = generic_codebooks(scheme, generator)
        return trained[key].clone()

    with mock.patch("opsmith.aqlm.quantization.job.generic_codebooks", remembered):
        yield


@pytest.mark.slow
def test_stock_transformers_gives_the_same_logits_for_each_family(tmp_path):
    families = (*FAMILIES, *NEWER_FAMILIES, "starcoder2", "gpt_neox")
    schemes = dict.fromkeys(families, "4x8") | {"llama-narrow": "8x4"}
    for name, scheme in schemes.items():
        family = name.partition("-")[0]
        dense = dense_model(tmp_path / name, family, dtype=torch.bfloat16)
        out = quantize(dense, tmp_path / f"{name}-aqlm", scheme)
        assert logit_error(dense, out) < logit_error(dense, rounded_to_four_bits(dense))
    run_python(
        """
        import sys, torch
        from transformers import AutoModelForCausalLM, AutoTokenizer
        for folder in sys.argv[1:]:
            model = AutoModelForCausalLM.from_pretrained(folder)
            assert any(type(m).__module__.startswith("aqlm") for m in model.modules())
            assert AutoTokenizer.from_pretrained(folder).chat_template
            with torch.no_grad():
                torch.save(model(torch.arange(4, 260, 7)[None]).logits, f"{folder}.pt")
        """,
        *tmp_path.glob("*-aqlm"),
        # Its kernel is compiled again for each shape, and races on several threads.
        env={"NUMBA_DISABLE_JIT": "1"},
    )
    for name in schemes:
        ours = load(tmp_path / f"{name}-aqlm")(IDS).logits
        stock = torch.load(tmp_path / f"{name}-aqlm.pt")
        torch.testing.assert_close(ours, stock, atol=1e-4, rtol=0)
    narrow, wide = (weights(tmp_path / f"{n}-aqlm") for n in ("llama-narrow", "llama"))
    assert len(narrow) == len(wide)


@pytest.mark.slow
def test_narrow_codebooks_stay_narrow_and_shared_up_to_the_program(
    finished, text, tmp_path
):
    model = load(finished)
    assert "scheme=4x4" in repr(model.model.layers[0].mlp.up_proj)
    assert evaluate(finished, text, windows=1).scheme == SCHEME
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(load(tmp_path / "saved")(IDS).logits, model(IDS).logits)

    file = export(finished, tmp_path / "model.pte", precision="exact", embedding_bits=4)
    layers = [m for m in Decoder(model, 8).modules() if isinstance(m, AQLMLinear)]
    assert len(layers) == 4 * len(model.model.layers)
    for table in {model.lm_head.weight, model.model.embed_tokens.weight}:
        table.data = from_bytes(*to_nibbles(table), table.shape[1])
    torch.testing.assert_close(
        Program(file).feed(IDS[0].tolist(), 0),
        model(IDS).logits[0, -1],
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.slow
def test_more_bits_more_effort_and_fitting_text_each_help(dense, text, tmp_path):
    ids = token_windows(load_tokenizer(dense), read_text(text), 128, 8)

    def error(scheme, **options):
        out = quantize(dense, tmp_path / "out", scheme, overwrite=True, **options)
        return logit_error(dense, out, ids)

    plain = error(SCHEME)
    assert error("6x4") < plain
    fitted = error(SCHEME, calibration=text)
    assert error(SCHEME, calibration=text, effort="full") < fitted < plain


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bytes(dense, finished, tmp_path):
    out = tmp_path / "out"
    code = f"""
import os, signal, sys
from opsmith.aqlm.quantization import quantize
def report(progress):
    if (progress.stage, progress.done) == ("quantizing", 1):
        os.kill(os.getpid(), signal.SIGKILL)
quantize(*sys.argv[1:], {SCHEME!r}, effort="full", report=report)
"""
    assert run(sys.executable, "-c", code, dense, out).returncode == -signal.SIGKILL
    assert not out.exists()
    (tmp_path / "out.partial/block-1.safetensors").write_bytes(b"cut short")

    seen = []

    def stop_while_tuning(progress):
        seen.append(progress)
        if (progress.stage, progress.done) == ("tuning", 20):
            raise Interrupted

    with pytest.raises(Interrupted):
        quantize(dense, out, SCHEME, effort="full", report=stop_while_tuning)
    assert [(p.stage, p.done) for p in seen if p.stage != "sampling"] == [
        *(("resuming", 0), ("resuming", 1), ("quantizing", 1), ("quantizing", 2)),
        *(("tuning", done) for done in range(21)),
    ]
    seen.clear()
    quantize(dense, out, SCHEME, effort="full", report=seen.append)
    assert [(p.stage, p.done) for p in seen[:2]] == [("quantizing", 2), ("tuning", 16)]
    assert weights(out) == weights(finished)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.slow
def test_sampled_text_is_reused_only_for_the_same_model_and_seed(
    dense, tmp_path, monkeypatch
):
    monkeypatch.setattr(remembering, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(remembering, "cache_dir", lambda: tmp_path / "cache")

    def samples(model, out, scheme=SCHEME, **options):
        seen = []
        quantize(model, tmp_path / out, scheme, report=seen.append, **options)
        return any(p.stage == "sampling" and p.done for p in seen)

    assert samples(dense, "first")
    assert not samples(dense, "again")
    assert weights(tmp_path / "again") == weights(tmp_path / "first")
    assert not samples(dense, "narrower", "2x4")
    (kept,) = (tmp_path / "cache/calibration").iterdir()
    kept.write_bytes(kept.read_bytes()[:50])
    assert samples(dense, "after damage")

    assert samples(dense, "reseeded", seed=1)
    assert weights(tmp_path / "reseeded") != weights(tmp_path / "first")
    edited = shutil.copytree(dense, tmp_path / "edited")
    (edited / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert samples(edited, "other template")


def test_unfinished_work_is_not_mixed_with_another_job(dense, text, tmp_path):
    with pytest.raises(Interrupted):
        quantize(dense, tmp_path / "out", SCHEME, report=stop_after_one_block)
    for change, value in {"seed": 1, "calibration": text, "effort": "full"}.items():
        with pytest.raises(CheckpointError, match=f"another {change}"):
            quantize(dense, tmp_path / "out", SCHEME, **{change: value})


def test_unfinished_work_of_format_1_is_taken_up(tmp_path):
    stored = Path(__file__).parent / "unfinished_1"
    partial = shutil.copytree(stored / "out.partial", tmp_path / "out.partial")
    block = load_file(partial / "block-0.safetensors")
    with pytest.raises(CheckpointError, match=r"another scheme \(--scheme 2x4\)"):
        quantize(stored / "dense", tmp_path / "out")
    model = load(quantize(stored / "dense", tmp_path / "out", "2x4"))
    codes = model.model.layers[0].mlp.up_proj.state_dict()["codes"]
    assert torch.equal(codes & 15, block["mlp.up_proj.codes"])


def test_a_model_that_will_not_fit_is_refused_before_it_is_read(aqlm, dense, tmp_path):
    config = json.loads((dense / "config.json").read_text())
    sizes = {"hidden_size": 2**14, "intermediate_size": 2**15, "num_hidden_layers": 200}
    (tmp_path / "config.json").write_text(json.dumps(config | sizes))
    result = aqlm("quantize", tmp_path, tmp_path / "out", "--effort", "full", status=2)
    assert re.search(r"needs about \d{4}\.\d GB .* cpu has", result.stderr)


def test_two_runs_cannot_write_one_folder(dense, tmp_path):
    def start_another(progress):
        with pytest.raises(CheckpointError, match="Another process"):
            quantize(dense, tmp_path / "out", SCHEME)
        raise Interrupted

    with pytest.raises(Interrupted):
        quantize(dense, tmp_path / "out", SCHEME, report=start_another)


@pytest.mark.slow
def test_nothing_is_overwritten_unasked(aqlm, dense, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    assert "--overwrite" in aqlm("quantize", dense, out, status=2).stderr
    with pytest.raises(Interrupted):
        quantize(dense, out, "2x4", overwrite=True, report=stop_after_one_block)
    assert weights(out) == weights(finished)

    (out / "notes.txt").write_text("mine")
    assert "notes.txt" in aqlm("quantize", dense, out, "--overwrite", status=2).stderr
    assert (
        "unquantized" in aqlm("quantize", dense, dense, "--overwrite", status=2).stderr
    )
    (out / "notes.txt").unlink()
    result = aqlm("quantize", dense, out, "--scheme", "2x4", "--overwrite")
    assert "block 2 of 2" in result.stderr
    assert weights(out) != weights(finished)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--scheme", "four"], "not a scheme"),
        (["--scheme", "1x17"], "at most 16 bits"),
        (["--scheme", "99x8"], "up to 16 codebooks"),
        (["--scheme", "2x8g32"], "do not fill a matrix of 32 × 80"),
        (["--calibration", "absent.txt"], "no file absent.txt"),
        (["--effort", "full", "--device", "gpu"], "device 'gpu' cannot be used"),
        (["--effort", "full", "--device", "cuda:99"], "'cuda:99' cannot be used"),
        (["--effort", "full", "--device", "meta"], "'meta' cannot be used"),
    ],
)
def test_a_refusal_leaves_nothing(aqlm, dense, tmp_path, options, cause):
    assert cause in aqlm("quantize", dense, tmp_path / "out", *options, status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("family", "cause"),
    [
        ("gpt2", "'gpt2' model have no torch.nn.Linear"),
        ("mixtral", "mixtures of experts are not supported"),
        ("gemma3", "as a 'gemma3_text' model"),
    ],
)
def test_another_kind_of_model_is_refused(aqlm, tmp_path, family, cause):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    assert cause in aqlm("quantize", tmp_path, tmp_path / "out", status=2).stderr


def test_reading_a_block_at_a_time_changes_no_byte(dense, tmp_path, monkeypatch):
    kept = quantize(dense, tmp_path / "kept", "2x4")
    monkeypatch.setattr(original, "_KEPT_BYTES", 0)
    assert weights(quantize(dense, tmp_path / "mapped", "2x4")) == weights(kept)
    model = original.Original(dense)
    with model.running():
        logits = model.model(IDS).logits
    assert all(parameter.is_meta for parameter in model.blocks.parameters())
    torch.testing.assert_close(logits, load_dense(dense)(IDS).logits, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_two_ranks_share_the_work(dense, finished, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    result = run(
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2),
        *("--master-addr", "127.0.0.1", "--master-port", port),
        *("-m", "opsmith", "aqlm", "quantize", dense, tmp_path / "out"),
        *("--scheme", SCHEME, "--effort", "full"),
        env={"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1
    assert logit_error(dense, tmp_path / "out") < 1.2 * logit_error(dense, finished)
    # Later layers may differ, as sums that are split round differently.
    ours, alone = (
        load_file(folder / "model.safetensors")["model.layers.0.self_attn.q_proj.codes"]
        for folder in (tmp_path / "out", finished)
    )
    assert (ours == alone).float().mean() > 0.9
