"""Recognise the nodes that PT2E and torchao put around a quantized operator."""

import torch
from torch.fx import Node

from opsmith.model.places import name_of
from opsmith.rewrites.graphs import nodes

NAMESPACES = ("quantized_decomposed", "torchao")


def is_quantize(node: object) -> bool:
    return _is(node, "quantize_")


def is_dequantize(node: object) -> bool:
    return _is(node, "dequantize_")


def is_part(node: object) -> bool:
    return _is(node, "quantize_", "dequantize_", "choose_qparams")


def is_quantized(exported: torch.export.ExportedProgram) -> bool:
    """Tell whether it quantizes as it runs. Quantized weights alone round as floats do."""
    return any(map(is_quantize, nodes(exported)))


def _is(node: object, *starts: str) -> bool:
    namespace, _, name = (name_of(node) if isinstance(node, Node) else "").partition(
        "::"
    )
    return namespace in NAMESPACES and name.startswith(starts)
