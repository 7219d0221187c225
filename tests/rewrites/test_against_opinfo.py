"""Each rewrite against PyTorch's own kernel, on the samples of PyTorch's own tests."""

import itertools
import math
import random
import re

import opinfo
import pytest
import torch
from eager_rewrites import Rewritten
from torch.utils._pytree import tree_leaves

from opsmith.model.loading import Runtime
from opsmith.rewrites.registry import family_names, rewrites_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

REAL = """
    __rmod__ __rpow__ _batch_norm_with_update add addbmm addmv angle argwhere
    as_strided_scatter bincount bitwise_.*_shift bucketize cholesky.* copysign cummax cummin
    cumprod cumsum diagonal_scatter digamma dist div.trunc_rounding fmod special.*chebyshev.*
    erfc erfinv exp2 fft\\.[hir]*fft[2n]? fmax
    fmin frexp gather geqrf histc histogram hypot i0 index_reduce.* kthvalue ldexp lgamma
    linalg\\.(cholesky.*|det|eigvalsh|householder_product|inv.*|lu.*|pinv|qr|slogdet|solve.*)
    linalg\\.(svdvals|tensorinv) log_softmax.with_dtype logcumsumexp lu_(solve|unpack)
    masked_select matrix_exp (nan)?median mode narrow_copy nextafter nonzero.* ormqr permute
    nn.functional\\.(adaptive_.*pool[23]d|avg_pool3d|bilinear|conv(_transpose)?3d)
    nn.functional\\.(embedding_bag|fractional.*|grid_sample|max_pool3d) polar complex
    polygamma.* put remainder renorm round.decimals.* scatter(_add)? searchsorted
    _segment_reduce.* signbit sort special\\.(erfcx|i0e|i1e?|ndtri|spherical.*|zeta) stft
    triangular_solve tri[lu]_indices unique.* var var_mean view_as_complex
"""
COMPLEX = """
    abs add addmm angle bmm cat conj_physical constant_pad_nd cos cumsum div.no_rounding_mode
    eq exp fft\\.[hi]?fft[2n]? fft.irfft[2n]? flip full full_like gather index_put isnan
    linalg.vector_norm log mean mm mul ne neg pow reciprocal sgn sin sqrt sub sum to where
"""
#: PyTorch leaves the position of a tie open, so only the values are compared.
TIES = ("kthvalue", "mode", "sort")
#: PyTorch rounds to float16 at each step of these, and a rewrite only once.
ROUGH = re.compile("matrix_exp|conv|grid_sample|addbmm")
SAMPLES = 12
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, -4, 1e-30, 1e30, -1e30, 20.25, -30.75]
SPECIAL += [math.inf, -math.inf, math.nan]


def named(patterns):
    pattern = "|".join(patterns.split())
    return [name for name in opinfo.INFOS if re.fullmatch(pattern, name)]


@pytest.fixture(scope="module", params=["alone", "with the kernels' references"])
def rewritten(request):
    Runtime((), ())
    left_out = {"kernels"} if request.param == "alone" else set()
    return Rewritten(set(family_names()) - left_out)


def assert_alike(mode, function, tensors, tolerance=2e-4, count=None):
    expected = tree_leaves(function(*[tensor.clone() for tensor in tensors]))
    with mode:
        actual = tree_leaves(function(*[tensor.clone() for tensor in tensors]))
    torch.testing.assert_close(
        actual[:count], expected[:count], rtol=tolerance, atol=tolerance, equal_nan=True
    )


def compare_samples(mode, name, dtypes):
    info = opinfo.INFOS[name]
    for dtype in filter(info.supported_dtypes("cpu").__contains__, dtypes):
        if dtype == torch.float16 and ROUGH.search(name):
            continue
        torch.manual_seed(0)
        samples = list(itertools.islice(info.sample_inputs("cpu", dtype), 200))
        for sample in random.Random(0).sample(samples, min(SAMPLES, len(samples))):
            call, tolerance = opinfo.Call(info, sample), 2e-2
            tolerance = tolerance if dtype == torch.float16 else 5e-4
            assert_alike(
                mode, call, call.tensors(), tolerance, 1 if name in TIES else None
            )


@pytest.mark.parametrize("name", named(REAL))
def test_reals(name):
    mode = Rewritten(set(family_names()) - {"kernels"})
    compare_samples(mode, name, (torch.float32, torch.float16, torch.int64, torch.bool))


@pytest.mark.parametrize(
    "name", [n for n in named(REAL) if re.match("linalg|chol|lu_", n)]
)
def test_linear_algebra_by_the_kernels_references(name):
    Runtime((), ())
    compare_samples(Rewritten(), name, [torch.float32])


def test_complex_powers_of_zero():
    bases = torch.zeros(4, dtype=torch.complex64)
    for exponents in (torch.tensor([0, 2, 1j, 1 + 1j]), torch.tensor([0, 2, 0.5, 1])):
        assert_alike(Rewritten(["complex_numbers"]), torch.pow, [bases, exponents])


@pytest.mark.parametrize("name", named(COMPLEX))
def test_complex_numbers(name):
    mode = Rewritten(["complex_numbers", "fourier"])
    compare_samples(mode, name, [torch.complex64])
    assert mode.used


@pytest.mark.parametrize(
    "name",
    named(
        "angle digamma erfc erfinv exp2 frexp i0 lgamma round.decimals_0 signbit "
        "special.(erfcx|i0e|i1e|ndtri|spherical.*) copysign fmax fmin hypot nextafter"
    ),
)
def test_special_values(name):
    info, values = opinfo.INFOS[name], torch.tensor(SPECIAL)
    is_binary = name in ("copysign", "fmax", "fmin", "hypot", "nextafter")
    tensors = torch.cartesian_prod(values, values).T if is_binary else [values]
    function = (lambda x: x.round(decimals=1)) if "round" in name else info.op
    assert_alike(Rewritten(), function, tensors, 0 if name == "nextafter" else 2e-6)


@pytest.mark.parametrize("length", [9, 300])
def test_nan_and_ties_in_statistics(rewritten, length):
    torch.manual_seed(0)
    x = torch.randint(4, (4, length)).float()
    x[0, 3] = x[0, 5] = x[1] = math.nan
    x[2, 2] = math.inf

    def statistics(x):
        return (
            *(f(1) for f in (x.cummax, x.cummin, x.cumprod, x.median, x.logcumsumexp)),
            x.nanmedian(1).values,
            x.kthvalue(length - 1).values,
            x.sort(stable=True, descending=True),
            x.histc(5, 0, 3),
            x[3].unique(return_inverse=True, return_counts=True),
            x[3].long().bincount(minlength=2),
            torch.bucketize(x, torch.arange(3.0), right=True),
        )

    assert_alike(rewritten, statistics, [x])


def test_singular_and_eigen_vectors_rebuild_their_matrix():
    def rebuilt(a):
        u, s, vh = torch.linalg.svd(a)
        values, vectors = torch.linalg.eigh(a @ a.mT - 1)
        return (
            u[..., :3] * s[:, None] @ vh,
            u @ u.mT,
            vectors * values[:, None] @ vectors.mT,
        )

    Runtime((), ())
    torch.manual_seed(0)
    a = torch.randn(2, 5, 3)
    a[1, :, 2] = a[1, :, 0]
    mode = Rewritten()
    assert_alike(mode, rebuilt, [a])
    assert "kernels.svd" in mode.used


@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.Conv3d(3, 16, (2, 4, 2), (2, 4, 2)),
        lambda: torch.nn.Conv3d(3, 16, 3, (2, 1, 2), (1, 0, 2), (1, 2, 1)),
        lambda: torch.nn.Conv3d(3, 3, 3, padding=1, groups=3),
    ],
)
def test_each_form_of_a_convolution(layer, monkeypatch):
    rewrites_in(["volumes"])
    monkeypatch.setattr("opsmith.rewrites.families.volumes._MOST_GATHERED", 6000)
    with torch.no_grad():
        assert_alike(Rewritten(["volumes"]), layer(), [torch.randn(2, 3, 6, 8, 6)])
