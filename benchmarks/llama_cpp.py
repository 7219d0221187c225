"""llama.cpp as a peer, compiled for this very CPU from the folder that LLAMA_CPP names."""

import ctypes
import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsmith.build import build_project

SOURCE = os.environ.get("LLAMA_CPP")
_CONTEXT = 512


class _Importance(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    )


@functools.cache
def library() -> ctypes.CDLL:
    assert SOURCE
    project = Path(__file__).parent / "llama_peer"
    build = build_project(
        project, targets=["llama_peer"], options={"LLAMA_CPP": SOURCE}
    )
    peer = ctypes.CDLL(str(build.path("llama_peer")))
    text, pointer = ctypes.c_char_p, ctypes.c_void_p
    integer, flag = ctypes.c_int, ctypes.c_bool
    floats = ctypes.POINTER(ctypes.c_float)
    for function, result, arguments in (
        (peer.make_product, pointer, [flag, pointer, *[integer] * 3, pointer]),
        (peer.run_product, floats, [pointer, integer]),
        (peer.quantize_model, flag, [text, text, text, flag, pointer]),
        (peer.open_model, pointer, [text, integer, integer]),
        (peer.feed, floats, [pointer, pointer, integer, integer, flag]),
    ):
        function.restype, function.argtypes = result, arguments
    return peer


class Model:
    """A GGUF file, run with llama.cpp's default settings."""

    def __init__(self, file: Path, vocabulary: int) -> None:
        threads = len(os.sched_getaffinity(0))
        self._context = library().open_model(bytes(file), _CONTEXT, threads)
        self._vocabulary = vocabulary
        assert self._context, f"llama.cpp cannot open {file}"

    def feed(self, tokens: Tensor, position: int, *, every: bool = False) -> Tensor:
        """Return the last token's logits, or every token's, until the next call."""
        count = len(tokens)
        logits = library().feed(
            self._context, tokens.data_ptr(), count, position, every
        )
        shape = (count if every else 1, self._vocabulary)
        return torch.from_numpy(np.ctypeslib.as_array(logits, shape))


def quantize(
    model: Any, files: dict[str, Path], calibration: Tensor | None = None
) -> None:
    """Write a Llama in each type. With no calibration text, all its blocks have that type."""
    squares = {} if calibration is None else _importance(model, calibration)
    entries = [(name.encode(), x.data_ptr(), len(x)) for name, x in squares.items()]
    matrix = (_Importance * (len(entries) + 1))(*entries) if entries else None
    with tempfile.TemporaryDirectory() as folder:
        _write_gguf(model, whole := Path(folder) / "whole.gguf")
        for kind, file in files.items():
            draft = file.with_suffix(".partial")
            assert library().quantize_model(
                bytes(whole), bytes(draft), kind.encode(), not entries, matrix
            )
            draft.replace(file)


def _gguf() -> Any:
    sys.path.insert(0, f"{SOURCE}/gguf-py")
    import gguf

    return gguf


def _their_name(model: Any, name: str) -> str:
    gguf, blocks = _gguf(), model.config.num_hidden_layers
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, blocks)
    return str(names.get_name(name, try_suffixes=(".weight",)))


@torch.no_grad()
def _importance(model: Any, windows: Tensor) -> dict[str, Tensor]:
    """The mean square of each input of each layer, which is what llama-imatrix stores."""
    squares: dict[str, Tensor] = {}

    def add(name: str, layer: torch.nn.Module, inputs: tuple[Tensor]) -> None:
        mean = inputs[0][0].square().mean(0) / len(windows)
        squares[name] = mean + squares.get(name, 0)

    hooks = [
        layer.register_forward_pre_hook(
            functools.partial(add, _their_name(model, f"{name}.weight"))
        )
        for name, layer in model.model.named_modules(prefix="model")
        if isinstance(layer, torch.nn.Linear)
    ]
    for ids in windows:
        model.model(ids[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return squares


def _write_gguf(model: Any, file: Path) -> None:
    config, writer = model.config, _gguf().GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers a head's halves.
            halves = weight.view(-1, 2, config.head_dim // 2, weight.shape[1])
            weight = halves.transpose(1, 2).reshape(weight.shape)
        stored = weight.detach().to(torch.half if weight.dim() > 1 else torch.float)
        writer.add_tensor(_their_name(model, name), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
