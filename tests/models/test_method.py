"""Each step of the quantizer against its definition."""

import pytest
import torch

from opsmith.aqlm.hub import Scheme
from opsmith.aqlm.hub.embeddings import (
    from_bytes,
    round_to_bytes_,
    to_bytes,
    to_nibbles,
)
from opsmith.aqlm.quantization import layer, native, products, triangular
from opsmith.aqlm.quantization.codebooks import fit_codebooks, generic_codebooks
from opsmith.aqlm.quantization.effort import EFFORTS
from opsmith.aqlm.quantization.encoding import Hessian, encode, improve
from opsmith.aqlm.quantization.layer import LayerQuantizer
from opsmith.aqlm.quantization.moments import Moments
from opsmith.aqlm.quantization.replica import built_linear
from opsmith.aqlm.quantization.team import Team
from opsmith.errors import OpsmithError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def codebooks():
    return generic_codebooks(Scheme(2, 6), torch.Generator().manual_seed(0))


def correlated(width):
    inputs = torch.randn(2000, width) * torch.logspace(-1.5, 0, width)
    inputs = inputs @ torch.randn(width, width)
    return Hessian(inputs.T @ inputs / 2000, 8)


def loss(weight, codes, codebooks, hessian):
    error = weight - native.decode(codes, codebooks).flatten(1)
    return (error @ hessian.matrix * error).sum(1)


@pytest.mark.parametrize(("entries", "size"), [(2, 1), (16, 5), (256, 8), (4096, 32)])
def test_with_one_codebook_the_search_finds_the_nearest_entry(entries, size):
    book, targets = torch.randn(1, entries, size), torch.randn(300, size)
    found = native.decode(native.search(targets, book, 4), book)
    nearest = torch.cdist(targets.double(), book[0].double()).amin(1).float()
    torch.testing.assert_close(
        (targets - found).norm(dim=1), nearest, atol=1e-2, rtol=0
    )


def test_a_wider_beam_comes_nearer_to_trying_every_pair(codebooks):
    targets = torch.randn(2000, 8)
    sums = (codebooks[0, :, None] + codebooks[1]).flatten(0, 1)
    best = torch.cdist(targets, sums).amin(1).square().mean()
    errors = [
        (targets - native.decode(native.search(targets, codebooks, width), codebooks))
        .square()
        .sum(1)
        .mean()
        for width in (1, 4, 32)
    ]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1.01 * best


@pytest.mark.parametrize("size", [8, 5])
def test_the_narrow_search_comes_near_to_trying_every_sum(size):
    books = generic_codebooks(Scheme(3, 4, size), torch.Generator().manual_seed(0))
    targets = torch.randn(1000, size)
    sums = native.decode(torch.cartesian_prod(*[torch.arange(16)] * 3).int(), books)
    best = torch.cdist(targets, sums).amin(1).square().sum()
    found = [native.search(targets, books, width) for width in (8, 16, 64)]
    errors = [(targets - native.decode(c, books)).square().sum() for c in found]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1.01 * best
    lost = native.search(torch.full((1, size), torch.nan), books, 64)
    assert ((lost >= 0) & (lost < 16)).all()


def test_decoding_and_products_have_torchs_gradients():
    books = torch.randn(3, 16, 8, requires_grad=True)
    x, codes = torch.randn(2, 5, 32, requires_grad=True), torch.randint(16, (7, 4, 3))
    ours = built_linear(x, lambda b: native.decode(codes.int(), b).flatten(1), books)
    theirs = x @ books[torch.arange(3), codes].sum(2).flatten(1).T
    pair = [torch.autograd.grad(y.square().sum(), (x, books)) for y in (ours, theirs)]
    torch.testing.assert_close((ours, pair[0]), (theirs, pair[1]), rtol=1e-4, atol=1e-2)


def test_onednn_is_still_where_it_was():
    has_it = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    assert has_it == torch.backends.mkldnn.is_available()


def test_onednn_gets_a_quick_kernel_for_a_slice(capfd):
    x, weight = torch.randn(64, 256)[:, :128], torch.randn(96, 256)[:, :128]
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        found = products.onednn_linear(x, weight)
    torch.testing.assert_close(found, x @ weight.T, atol=1e-4, rtol=0)
    assert ",ref" not in capfd.readouterr().out


@pytest.mark.parametrize("width", [8, 192, 513, 1100])
def test_work_done_in_pieces_agrees_with_lapack_in_float64(width):
    inputs, right = torch.randn(300, width), torch.randn(width, 7)
    exact = (inputs.T @ inputs).double() + 100 * torch.eye(width)
    matrix = 100 * torch.eye(width)
    products.add_lower_triangle_(matrix, inputs)
    products.mirror_lower_triangle_(matrix)
    assert torch.equal(matrix, matrix.T)
    torch.testing.assert_close(matrix.double(), exact, rtol=1e-5, atol=1e-3)

    lower, inverse = torch.linalg.cholesky(matrix), exact.inverse()
    solved = triangular.cholesky_solve(lower, right)
    torch.testing.assert_close(solved, inverse.float() @ right, rtol=0, atol=1e-6)
    diagonal = triangular.inverse_diagonal(lower)
    torch.testing.assert_close(diagonal, inverse.diagonal().float(), rtol=1e-4, atol=0)


def test_the_factor_holds_in_float32_when_all_inputs_move_together():
    inputs = torch.randn(4000, 1) * torch.logspace(-3, 3, 512)
    hessian = Hessian(Moments.collect([(inputs, inputs)], Team()).damped(), 8)
    error = torch.randn(20, 512)
    found = (error[:, hessian.columns] @ hessian.factor).square().sum(1)
    exact = (error.double() @ hessian.matrix.double() * error).sum(1)
    torch.testing.assert_close(found.double(), exact, rtol=1e-4, atol=0)


def test_fitting_narrow_codebooks_to_a_sample_of_rows_loses_little(monkeypatch):
    start = generic_codebooks(Scheme(4, 4), torch.Generator().manual_seed(0))
    quantize = LayerQuantizer.starting_from(start, EFFORTS["quick"], Team())
    weight, hessian = torch.randn(2048, 256), correlated(256)

    def error():
        return float(hessian.loss(weight - quantize(weight, hessian).weight()).sum())

    whole = error()
    monkeypatch.setattr(layer, "_FITTING_WEIGHTS", weight.numel() // 4)
    assert whole != error() < 1.01 * whole


def test_every_step_lowers_the_outputs_error(codebooks):
    weight, hessian = torch.randn(64, 160), correlated(160)
    blind = native.search(weight.view(-1, 8), codebooks, 8).view(64, 20, 2)
    codes = encode(weight, codebooks, hessian, 8)
    start = loss(weight, codes, codebooks, hessian)
    assert start.sum() < 2 / 3 * loss(weight, blind, codebooks, hessian).sum()

    fitted = fit_codebooks(weight, torch.ones(64, 1), codes, codebooks, hessian)
    assert loss(weight, codes, fitted, hessian).sum() < 0.95 * start.sum()

    before = loss(weight, blind, codebooks, hessian)
    after = loss(
        weight, improve(weight, blind, codebooks, hessian, 8), codebooks, hessian
    )
    assert (after <= before).all()
    assert after.sum() < 0.7 * before.sum()


def test_rows_make_up_for_each_other_where_their_errors_add_up(codebooks):
    weight, hessian = torch.randn(192, 64), correlated(64)
    directions = torch.randn(192, 8)
    coupling = directions @ directions.T + torch.eye(192)
    quantize = LayerQuantizer(codebooks, (2, 8), Team())

    def harm(coded):
        error = weight - coded.weight()
        return (coupling @ error @ hessian.matrix * error).sum()

    alone = harm(quantize(weight, hessian))
    assert harm(quantize(weight, hessian, coupling)) < alone / 2


def test_a_lone_huge_weight_and_a_row_of_zeros_survive(codebooks):
    weight = torch.randn(200, 256)
    weight[3, 17], weight[4] = 60, 0
    quantize = LayerQuantizer(codebooks, (2, 8), Team())
    result = quantize(weight, Hessian(torch.eye(256), 8)).weight()
    assert result[3, 17] == pytest.approx(60, rel=0.1)
    assert not result[4].any()
    assert not quantize(0 * weight, Hessian(torch.eye(256), 8)).weight().any()


def test_scaling_brings_outliers_within_the_reach_of_narrow_codebooks():
    start = generic_codebooks(Scheme(8, 4), torch.Generator().manual_seed(0))
    quantize = LayerQuantizer.starting_from(start, EFFORTS["quick"], Team())
    weight, matrix = torch.randn(200, 256), torch.eye(256)
    weight[::3, 40] *= 12
    weight[3, 17], weight[4] = 25, 0
    factors = quantize.column_factors([weight], matrix)
    hessian = Hessian(matrix / factors.outer(factors), 8)
    first, second, zeros = quantize.together(
        [*(weight * factors).split(100), torch.zeros(9, 256)], hessian
    )
    assert first.codebooks is second.codebooks and not zeros.weight().any()
    result = torch.cat([first.weight(), second.weight()]) / factors
    assert result[3, 17] == pytest.approx(25, rel=0.1)
    assert not result[4].any()
    unscaled = LayerQuantizer(start, (64,), Team())(weight, Hessian(matrix, 8)).weight()
    assert (result - weight).square().sum() < (unscaled - weight).square().sum() / 2


def test_a_table_in_four_bits_is_no_worse_than_plain_rounding():
    table = torch.randn(300, 70) * torch.logspace(-3, 2, 300)[:, None]
    values, exponents = to_nibbles(table)
    assert values.nbytes + exponents.nbytes == 300 * 3 * 17
    groups = table[:, :64].unflatten(1, (2, 32))
    scales = groups.abs().amax(2, keepdim=True) / 7.5
    plain = (((groups / scales).floor() + 0.5) * scales - groups) / scales
    ours = (from_bytes(values, exponents, 70) - table)[:, :64].view_as(groups) / scales
    assert ours.square().mean() < plain.square().mean()
    with pytest.raises(OpsmithError, match="needs 8 bits"):
        to_nibbles(torch.full((1, 8), 3000.0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_table_on_the_grid_loses_nothing_more(dtype):
    table = (torch.randn(300, 70) * torch.logspace(-3, 2, 300)[:, None]).to(dtype)
    table[7] = 0
    rounded = table.clone()
    round_to_bytes_(rounded)
    assert ((rounded - table).abs() <= table.abs().amax(1, True) / 120).all()
    assert torch.equal(from_bytes(*to_bytes(rounded), 70), rounded.float())
