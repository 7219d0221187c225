"""Gradients through a whole model, against those of stock transformers."""

import pytest
import torch
from safetensors.torch import load_file
from tiny_models import IDS, dense_model, quantized_model, reference_model

from opsmith.aqlm.hub import load_dense
from opsmith.aqlm.quantization import native
from opsmith.aqlm.quantization.distillation import Distillation
from opsmith.aqlm.quantization.fisher import measure_fisher
from opsmith.aqlm.quantization.original import Original
from opsmith.aqlm.quantization.replica import Replica, decode_anywhere
from opsmith.aqlm.quantization.survey import survey
from opsmith.aqlm.quantization.team import Team

CPU = torch.device("cpu")


def replicas(folder, family):
    """The student has random codes, and the teacher's other tensors."""
    coded = quantized_model(folder / "coded", family, "2x4")
    original = Original(dense_model(folder / "dense", family))
    tensors = load_file(coded / "model.safetensors")
    for name, tensor in original.outside_blocks().items():
        tensor.copy_(tensors[name])
    starts = [f"{original.prefix}.{index}." for index in range(len(original.blocks))]
    blocks = [
        {k.removeprefix(start): t for k, t in tensors.items() if k.startswith(start)}
        for start in starts
    ]
    teacher = Replica(original, original.block_tensors(), CPU)
    return teacher, Replica(original, blocks, CPU), reference_model(coded)


@pytest.mark.parametrize("family", ["qwen2", "gemma3_text", "phi3", "starcoder2"])
@torch.no_grad()
def test_a_student_is_the_stock_model_and_learns(tmp_path, family):
    teacher, student, stock = replicas(tmp_path, family)
    expected = stock(IDS).logits[0].log_softmax(1)
    torch.testing.assert_close(student(IDS[0]), expected, atol=1e-4, rtol=0)

    distillation = Distillation(teacher, student, Team())
    before, first = distillation.divergence(IDS), distillation.state()
    first = {key: tensor.clone() for key, tensor in first.items()}
    list(distillation.train(IDS.repeat(20, 1), 0, before))
    assert distillation.divergence(IDS) < 0.7 * before
    last = distillation.state()
    assert not any(torch.equal(first[key], last[key]) for key in first)


def test_decoding_on_another_device_has_the_same_values_and_gradient():
    codes = torch.randint(-128, 128, (9, 5, 3), dtype=torch.int32)
    codebooks = torch.randn(3, 256, 8, requires_grad=True)
    ours, theirs = (f(codes, codebooks) for f in (decode_anywhere, native.decode))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), codebooks) for y in (ours, theirs))
    )


def test_the_fisher_information_tells_which_errors_matter(dense):
    """Of two equally long errors, the one that it calls worse does far more harm."""
    original, layer = Original(dense), "self_attn.v_proj"
    windows = torch.randint(260, (8, 64), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        teacher = Replica(original, original.block_tensors(), CPU)
        arguments = (
            survey(original),
            windows,
            Team(),
            torch.Generator(),
            lambda n: None,
        )
        fisher = measure_fisher(teacher, *arguments)[0]
    assert fisher["mlp.up_proj"].dim() == 1

    model = load_dense(dense).requires_grad_(False)
    wanted = model(windows).logits.log_softmax(2)
    noise = 0.3 * torch.randn(*windows.shape, 1, generator=torch.Generator())

    def harm(direction):
        module = model.model.layers[0].get_submodule(layer)
        with module.register_forward_hook(lambda m, x, y: y + noise * direction):
            return (
                wanted.exp() * (wanted - model(windows).logits.log_softmax(2))
            ).sum()

    directions = torch.linalg.eigh(fisher[layer]).eigenvectors.T
    assert harm(directions[-1]) > 3 * harm(directions[0])
