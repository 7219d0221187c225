"""Random AQLM checkpoints, and XNNPACK programs, for the benchmarks of whole models."""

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
from opsmith.aqlm.hub.merging import as_stored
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
#: And into Llama 3.1 8B's.
EIGHT_BILLION = BILLION | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "head_dim": 128,
    "tie_word_embeddings": False,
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
        # The quantizer shares narrow codebooks among the layers that read one input.
        shared = torch.randn(scheme.books, 2**scheme.bits, 1, scheme.in_group).half()
        for path, parameter in model.named_parameters():
            layer = path.removesuffix(".weight")
            if parameter.dim() == 1 or "embed" in path or "head" in path:
                tensors[path] = torch.randn(parameter.shape, dtype=torch.half)
                continue
            shapes = scheme.shapes(*parameter.shape)
            half = 2**scheme.bits // 2
            codes = torch.randint(-half, half, shapes["codes"], dtype=torch.int8)
            tensors[f"{layer}.codes"] = codes
            tensors[f"{layer}.codebooks"] = (
                shared if scheme.bits == 4 else torch.randn_like(shared)
            )
            tensors[f"{layer}.scales"] = torch.full(shapes["scales"], 0.01)
        folder.mkdir()
        write_checkpoint(folder, source, *as_stored(tensors, scheme))


def random_model(sizes: dict[str, int]) -> Any:
    config = Config.read(locate(SMALL, weights=False))
    model: Any = build_skeleton(Config(config.file, config.document | sizes))
    model.to_empty(device="cpu").requires_grad_(False)
    model.tie_weights()
    for parameter in model.parameters():
        parameter.uniform_(-0.02, 0.02)
    return model


def quantize_for_xnnpack_(model: Any) -> None:
    """8da4w in groups of 32, with HQQ's scales, as ExecuTorch's LLM export has it."""
    config = Int8DynamicActivationIntxWeightConfig(
        torch.int4,
        PerGroup(32),
        intx_choose_qparams_algorithm="hqq_scale_only",
    )
    for layer in linear_layers(model).values():
        quantize_(layer, config)
    model.lm_head = _Head(model.lm_head)


def xnnpack_program(model: Any, out: Path) -> None:
    """Opsmith's own decoder, with its quantized linear layers given to XNNPACK.

    That is a harder peer than transformers' export, whose attention is slower.
    """
    decoder = Decoder(model.requires_grad_(False), context=2048)
    example = (torch.zeros(2, dtype=torch.long), torch.zeros(1, dtype=torch.long))
    shapes = ({0: torch.export.Dim("tokens", min=1, max=128)}, None)
    kind = ConfigPrecisionType.DYNAMIC_QUANT
    edge = to_edge_transform_and_lower(
        torch.export.export(decoder, example, dynamic_shapes=shapes),
        partitioner=[XnnpackPartitioner(config_precisions=kind, per_op_mode=True)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    left = [str(node.target) for node in edge.exported_program().graph.nodes]
    assert not any("mm" in name or "linear" in name for name in left), "not delegated"
    with (draft := out.with_suffix(".partial")).open("wb") as file:
        edge.to_executorch().write_to_file(file)
    draft.replace(out)


class _Head(torch.nn.Module):
    """XNNPACK wants a matrix, and the decoder gives one token."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.layer(torch.atleast_2d(x))
        return out
