"""Lower a decoder to ExecuTorch."""

import warnings
from typing import Any

import torch

from opsmith.aqlm.deployment.decoder import BatchOfOne, Decoder
from opsmith.aqlm.layer.linear import AQLMLinear


def lower(
    decoder: Decoder, facts: dict[str, Any], precision: str, *, batched: bool
) -> Any:
    """Return the program, with ``facts`` as its constant methods."""
    from executorch.exir import EdgeCompileConfig, to_edge

    for layer in decoder.modules():
        if isinstance(layer, AQLMLinear):
            layer.precision = precision
            _halve_codebooks(layer)
    if precision == "fast":
        decoder.screen_head()
    tokens = torch.zeros((1, 2) if batched else (2,), dtype=torch.long)
    count = torch.export.Dim("tokens", min=1, max=facts["get_max_seq_len"])
    with torch.no_grad(), warnings.catch_warnings():
        # The cache needs no first value: no place in it is read before it is written.
        warnings.filterwarnings("ignore", "Mutation on a buffer")
        exported = torch.export.export(
            BatchOfOne(decoder) if batched else decoder,
            (tokens, torch.zeros(1, dtype=torch.long)),
            dynamic_shapes=({tokens.dim() - 1: count}, None),
        )
        edge = to_edge(
            exported,
            constant_methods=facts,
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
        return edge.to_executorch()


def _halve_codebooks(layer: AQLMLinear) -> None:
    """Store codebooks in 16 bits again, where that loses nothing."""
    narrow = layer.codebooks.half()
    if torch.equal(narrow.to(layer.codebooks.dtype), layer.codebooks):
        layer.codebooks = narrow
