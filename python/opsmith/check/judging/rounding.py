"""Round the reference's steps as another right kernel might.

Each inexact step moves by a few roundings. An exact one stays, since no way of computing
it could differ. That is what tells a wrong rule for halves from a harmless last bit.
"""

import math
from typing import Any

import torch

from opsmith._upstream.rerounding import OPAQUE
from opsmith.check.variations.call import seeded
from opsmith.model.comparing import is_inexact

EPSILON = torch.finfo(torch.float32).eps

_TINY = torch.finfo(torch.float32).tiny
# A value of so few bits is exact in any float32 formula.
_EXACT_BITS = 10


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Their error is a fraction of the result.
_RELATIVE = _names("""
    add sub rsub mul div reciprocal sqrt rsqrt pow addcmul addcdiv lerp hypot arange linspace
    sum nansum mean prod cumsum cumprod var std var_mean std_mean linalg_vector_norm
    dot mv mm bmm addmv addmm baddbmm convolution index_add scatter_add
    avg_pool2d avg_pool3d _adaptive_avg_pool2d
    native_layer_norm native_group_norm native_batch_norm _fused_rms_norm
""")
#: So is theirs, but a kernel may give 0 for a subnormal result.
_UNDERFLOWING = _names("exp exp2 _softmax _safe_softmax")
#: They are often computed by way of values near 1, as in exp(x) - 1, or from a polynomial.
_ABSOLUTE = _names("""
    tanh sigmoid erf erfc elu celu softplus log_sigmoid_forward expm1 log log2 log10 log1p
    _log_softmax logsumexp logcumsumexp logaddexp logit sin cos tan asin acos atan atan2
    sinh asinh acosh atanh lgamma digamma
""")
#: The input, times such a function.
_GATED = _names("gelu silu mish")
_FACTORING = (
    *("linalg_qr", "linalg_lu", "linalg_inv", "linalg_cholesky", "linalg_solve"),
    *(
        "linalg_lstsq",
        "linalg_pinv",
        "linalg_eig",
        "_linalg_",
        "cholesky",
        "triangular",
    ),
)
#: The error of each element follows the size of the whole result.
_NORMWISE = ("_fft_", "linalg_matrix_exp", *_FACTORING, OPAQUE)
#: They round a position, whose error grows with the image, and then blend neighbours.
_RESAMPLING = (
    "upsample_linear",
    "upsample_bi",
    "upsample_tri",
    "_upsample_bi",
    "grid_samp",
)
#: PyTorch does not say which of equal elements these pick, unless a sort is stable.
_OPEN_TIES = _names("sort topk kthvalue median nanmedian")


def are_exact(tensor: torch.Tensor, bits: int = _EXACT_BITS) -> torch.Tensor:
    """Mark the elements that have at most so many significant bits."""
    if tensor.is_complex():
        return are_exact(tensor.real, bits) & are_exact(tensor.imag, bits)
    wide = tensor if tensor.dtype == torch.float64 else tensor.double()
    return wide.view(torch.int64) & ((1 << 53 - bits) - 1) == 0


def is_exact(tensor: torch.Tensor) -> bool:
    """Tell values that were chosen, such as 2.5, from those that were drawn."""
    own_bits = 1 - round(math.log2(torch.finfo(tensor.dtype).eps))
    return bool(are_exact(tensor, min(_EXACT_BITS, own_bits - 1)).all())


class Rerounding:
    """A change for ``Intercepting``. One seed with either sign moves in opposite ways."""

    def __init__(self, seed: int, sign: int, relative: float, absolute: float) -> None:
        self._generator = seeded(~seed)
        self._sign, self._relative, self._absolute = sign, relative, absolute
        #: Whether the reference picked one of equal elements, where any would do.
        self.has_open_tie = False
        #: Whether it factored a matrix that has many right results.
        self.is_open = False

    def __call__(self, name: str, given: dict[str, Any], result: Any) -> Any:
        if name.startswith(_FACTORING) and _has_many_factors(
            next(iter(given.values()))
        ):
            self.is_open = True
        if isinstance(result, tuple):
            if name in _OPEN_TIES and not given.get("stable"):
                return result[0], self._other_picks(given, *result)
            return tuple(self(name, given, each) for each in result)
        if not isinstance(result, torch.Tensor) or result.layout != torch.strided:
            return result
        if name == "_to_copy":
            return _unspecified_casts(given["self"], result)
        if not is_inexact(result) or not result.numel():
            return result
        error = self._error(name, given, result)
        if error is None:
            return result
        noise = torch.empty_like(result).uniform_(-1, 1, generator=self._generator)
        moved = noise.mul_(error.nan_to_num_(0, 0, 0).mul_(self._sign)).add_(result)
        if (divisor := _divisor(name, given)) is not None:
            # A kernel may multiply by the reciprocal, which overflows here.
            is_subnormal = (divisor != 0) & (divisor.abs() < _TINY)
            moved = torch.where(is_subnormal, self._sign * math.inf, moved)
        return moved

    def _error(
        self, name: str, given: dict[str, Any], result: torch.Tensor
    ) -> torch.Tensor | None:
        size = result.abs()
        if name in _RELATIVE:
            error = size * self._relative + _TINY * EPSILON
            return error.masked_fill_(_has_no_error(name, given, result), 0)
        if name in _UNDERFLOWING:
            return size * self._relative + 4 * _TINY
        if name in _ABSOLUTE:
            return size * self._relative + self._absolute
        if name in _GATED:
            return given["self"].abs() * self._absolute  # type: ignore[no-any-return]
        if name.startswith(_RESAMPLING):
            image = next(iter(given.values()))
            largest = image.abs().nan_to_num(0, 0, 0).flatten(2).amax(2)
            largest = largest.view(*largest.shape, *[1] * (size.dim() - 2))
            return size.copy_(largest * max(image.shape[2:]) * EPSILON)
        if name.startswith(_NORMWISE) and not (name == OPAQUE and is_exact(result)):
            least = name == OPAQUE and result.numel() > 1
            largest = size.nan_to_num(0, 0, 0).max().clamp(min=float(least))
            return size.fill_(largest * self._relative)
        return None

    def _other_picks(
        self, given: dict[str, Any], values: torch.Tensor, indices: torch.Tensor
    ) -> torch.Tensor:
        source, dim = given["self"], given.get("dim", -1)
        if not source.dim() or source.shape[dim] < 2 or not values.numel():
            return indices
        picked = values if values.dim() == source.dim() else values.unsqueeze(dim)
        lines, picked = (t.movedim(dim, -1).double() for t in (source, picked))
        lines, picked = lines.sort().values.contiguous(), picked.contiguous()
        first, end = (
            torch.searchsorted(lines, picked, right=right) for right in (False, True)
        )
        is_tied = (end - first > 1).movedim(-1, dim).reshape(indices.shape)
        self.has_open_tie |= bool(is_tied.any())
        length = source.shape[dim]
        steps = torch.randint(1, length, indices.shape, generator=self._generator)
        return torch.remainder(indices + steps * is_tied, length)


def _has_many_factors(matrices: Any) -> bool:
    if not isinstance(matrices, torch.Tensor) or matrices.dim() < 2:
        return False
    if not matrices.numel() or not matrices.isfinite().all():
        return False
    if is_inexact(matrices) and is_exact(matrices):  # Its pivots may tie, or be zero.
        return True
    # A wide matrix is factored by its first columns.
    first = matrices[..., : matrices.shape[-2]]
    values = torch.linalg.svdvals(
        first.to(torch.promote_types(first.dtype, torch.float))
    )
    return bool((values[..., -1] <= 8 * EPSILON * values[..., 0]).any())


def _divisor(name: str, given: dict[str, Any]) -> torch.Tensor | None:
    key = {"div": "other", "reciprocal": "self"}.get(name)
    return None if key is None else _as_tensor(given[key])


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    wide = torch.complex128 if isinstance(value, complex) else torch.float64
    return torch.scalar_tensor(value, dtype=wide)


def _has_no_error(
    name: str, given: dict[str, Any], result: torch.Tensor
) -> torch.Tensor:
    exact = are_exact(result)
    if not exact.any():
        return exact
    for value in given.values():
        if isinstance(value, float | torch.Tensor):
            own = are_exact(_as_tensor(value))
            exact &= own if own.shape == exact.shape else own.all()
    # A kernel may multiply by the reciprocal. x * (1 / x) is 1, for the usual x.
    if (divisor := _divisor(name, given)) is not None:
        exact &= are_exact(divisor, 1) | are_exact(result, 1)
    # A product with 0 is 0 in any precision.
    return exact | (result == 0) if name in ("mul", "div") else exact


def _unspecified_casts(source: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """C++ does not say which integer a NaN becomes, or a float that does not fit."""
    is_to_integer = not is_inexact(result) and result.dtype != torch.bool
    if not source.is_floating_point() or not is_to_integer:
        return result
    limits = torch.iinfo(result.dtype)
    fits = (source > float(limits.min - 1)) & (source < float(limits.max + 1))
    return torch.where(fits, result, result ^ 1)
