"""The models of bench_generation.py: random AQLM checkpoints, and XNNPACK programs."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.config.xnnpack_config import (
    ConfigPrecisionType,
)
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization import (
    Int8DynamicActivationIntxWeightConfig,
    PerGroup,
    quantize_,
)

from opsmith.aqlm.deployment.decoder import Decoder
from opsmith.aqlm.hub import Scheme, locate, write_checkpoint
from opsmith.aqlm.hub.config import Config
from opsmith.aqlm.hub.skeleton import build_skeleton, linear_layers
from opsmith.aqlm.hub.tokenizer import copy_tokenizer

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: What turns that model's configuration into Llama 3.2 1B's.
BILLION = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}


def random_checkpoint(folder: Path, sizes: dict[str, int], scheme: Scheme) -> None:
    """Speed does not depend on what the weights are."""
    small = locate(SMALL, weights=False)
    with tempfile.TemporaryDirectory() as name:
        source = Path(name)
        copy_tokenizer(small, source)
        (source / "config.json").write_text(
            json.dumps(Config.read(small).document | sizes)
        )
        model = build_skeleton(Config.read(source))
        tensors = {}
        for path, parameter in model.named_parameters():
            layer = path.removesuffix(".weight")
            if parameter.dim() == 1 or "embed" in path:
                tensors[path] = torch.randn(parameter.shape, dtype=torch.half)
                continue
            shapes = scheme.shapes(*parameter.shape)
            codes = torch.randint(-128, 128, shapes["codes"], dtype=torch.int8)
            tensors[f"{layer}.codes"] = codes
            tensors[f"{layer}.codebooks"] = torch.randn(shapes["codebooks"]).half()
            tensors[f"{layer}.scales"] = torch.full(shapes["scales"], 0.01)
        folder.mkdir()
        write_checkpoint(folder, source, tensors, scheme)


def xnnpack_program(checkpoint: Path, out: Path, *, four_bits: bool) -> None:
    """Opsmith's own decoder, with every linear layer and the head given to XNNPACK.

    That is a harder peer than transformers' export, whose attention is slower.
    """
    model: Any = build_skeleton(Config.read(checkpoint))
    model.to_empty(device="cpu").requires_grad_(False)
    model.model.rotary_emb.inv_freq.fill_(0.1)
    for name, parameter in model.named_parameters():
        if "proj" not in name:
            parameter.normal_()
    config = Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32))
    decoder = Decoder(model, context=2048)
    decoder.head = _RowOfOne(model.lm_head)
    for layer in linear_layers(decoder).values():
        layer.weight.uniform_(-0.02, 0.02)
        if four_bits:
            quantize_(layer, config)
    del model

    example = (torch.zeros(2, dtype=torch.long), torch.zeros(1, dtype=torch.long))
    shapes = ({0: torch.export.Dim("tokens", min=1, max=128)}, None)
    kind = ConfigPrecisionType.DYNAMIC_QUANT if four_bits else ConfigPrecisionType.FP32
    edge = to_edge_transform_and_lower(
        torch.export.export(decoder, example, dynamic_shapes=shapes),
        partitioner=[XnnpackPartitioner(config_precisions=kind, per_op_mode=True)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    left = [str(node.target) for node in edge.exported_program().graph.nodes]
    assert not any("mm" in name or "linear" in name for name in left), "not delegated"
    with out.open("wb") as file:
        edge.to_executorch().write_to_file(file)


class _RowOfOne(torch.nn.Module):
    """XNNPACK wants a matrix."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.layer(x[None])
        return out
