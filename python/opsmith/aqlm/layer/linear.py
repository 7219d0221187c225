"""A linear layer whose weights stay quantized."""

from typing import Any, Self

import torch

from opsmith.aqlm.layer.checkpoint import check_layer
from opsmith.aqlm.layer.operator import load_torch_kernels
from opsmith.aqlm.layer.packing import FORMAT, pack_codes, unpack_codes

_PRECISIONS = ("exact", "fast")
_HALF_DTYPES = (torch.float16, torch.bfloat16)


def require_precision(precision: str) -> None:
    if precision not in _PRECISIONS:
        raise ValueError(f"precision must be one of {_PRECISIONS}, got {precision!r}")


class AQLMLinear(torch.nn.Module):
    """``x @ W.T + bias``, computed from AQLM codes without ever forming ``W``.

    Make one with :meth:`from_codes`. The codes are held once, packed for the
    kernel; ``state_dict()`` and ``load_state_dict()`` use the checkpoint's layout.
    ``x`` may be float32, float16 or bfloat16, and the result has its dtype. The
    weights are frozen, and gradients flow through them to ``x``.
    """

    #: The indices into the codebooks, packed for the kernel.
    codes: torch.Tensor
    #: The vectors that the codes select, ``[K, 2^B, out_group, in_group]``.
    codebooks: torch.Tensor
    #: A float32 scale for each group of outputs, ``[out/out_group, 1, 1, 1]``.
    scales: torch.Tensor
    #: The float32 bias, ``[out]``, or ``None``.
    bias: torch.Tensor | None

    def __init__(
        self,
        codes: torch.Tensor,
        codebooks: torch.Tensor,
        scales: torch.Tensor,
        bias: torch.Tensor | None = None,
        *,
        precision: str = "exact",
    ) -> None:
        super().__init__()
        check_layer(codes, codebooks, scales, bias)
        require_precision(precision)
        load_torch_kernels()
        rows, groups, books = codes.shape
        _, self._entries, out_group, in_group = codebooks.shape
        self._codes_shape = (rows, groups, books)
        #: The size of the input's last dimension.
        self.in_features = groups * in_group
        #: The size of the result's last dimension.
        self.out_features = rows * out_group
        #: ``"exact"`` or ``"fast"``, as in :meth:`from_codes`.
        self.precision = precision
        self._format = FORMAT
        self.register_buffer("codes", pack_codes(codes, self._entries))
        # Widening a large codebook would cost memory, and misses in the cache.
        stays_half = self._entries > 256 and codebooks.dtype in _HALF_DTYPES
        dtype = codebooks.dtype if stays_half else torch.float32
        self.register_buffer("codebooks", _float_copy(codebooks, dtype))
        self.register_buffer("scales", _float_copy(scales))
        self.register_buffer("bias", None if bias is None else _float_copy(bias))

    @classmethod
    def from_codes(
        cls,
        codes: torch.Tensor,
        codebooks: torch.Tensor,
        scales: torch.Tensor,
        bias: torch.Tensor | None = None,
        *,
        precision: str = "exact",
    ) -> Self:
        """Make a layer from tensors laid out as in a Hugging Face checkpoint.

        The first call in a process compiles the kernel, or finds it in the cache.

        :param codes: ``[out/out_group, in/in_group, K]``, read modulo ``2^B``.
        :param codebooks: ``[K, 2^B, out_group, in_group]``, with B from 1 to 16.
        :param scales: ``[out/out_group, 1, 1, 1]``.
        :param bias: ``[out]``, or ``None``.
        :param precision: ``"exact"`` keeps within 1e-5 relative of dequantizing and
            multiplying in float32. ``"fast"`` keeps within 1.5%. It is several
            times as quick with 4-bit codes, and quicker for a few tokens through a
            large layer with 8-bit codes.
        """
        return cls(codes, codebooks, scales, bias, precision=precision)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = torch.ops.opsmith.aqlm_linear.default(
            x,
            self.codes,
            self.codebooks,
            self.scales,
            self.bias,
            self.in_features,
            FORMAT,
            self.precision,
        )
        return out

    def extra_repr(self) -> str:
        scheme = f"{self._codes_shape[2]}x{self._entries.bit_length() - 1}"
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"scheme={scheme}, bias={self.bias is not None}, "
            f"precision={self.precision}"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        load_torch_kernels()  # An unpickled layer may be the first in its process.
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if (stored := state.get("_format", 1)) < FORMAT:
            codes = unpack_codes(self.codes, self._codes_shape, self._entries, stored)
            self.codes, self._format = pack_codes(codes, self._entries), FORMAT

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}codes"] = unpack_codes(
            self.codes, self._codes_shape, self._entries
        )

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any
    ) -> None:
        # PyTorch hands each module a copy of the dict, so the caller's is untouched.
        key = f"{prefix}codes"
        if key in state_dict:
            codes = state_dict[key]
            check_layer(codes, self.codebooks, self.scales)
            if codes.shape != self._codes_shape:
                raise ValueError(
                    f"{key} must have shape {list(self._codes_shape)}, "
                    f"got {list(codes.shape)}"
                )
            state_dict[key] = pack_codes(codes, self._entries)
        codebooks = state_dict.get(f"{prefix}codebooks", self.codebooks)
        if torch.is_tensor(codebooks) and codebooks.dtype != self.codebooks.dtype:
            self.codebooks = self.codebooks.float()  # A half dtype would round them.
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _float_copy(
    tensor: torch.Tensor, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    return tensor.detach().to(dtype, copy=True).contiguous()
