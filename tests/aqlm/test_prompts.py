"""The integer kernel keeps the promise of precision="fast" on its hardest prompts."""

import pytest
import torch
from aqlm_layers import instruction_sets, random_layer, reference

from opsmith.aqlm import AQLMLinear, dequantize

TOKENS = 150  # More than share one unpacking.


@pytest.fixture(autouse=True, params=["best", "next best"])
def with_an_integer_product(request, monkeypatch):
    names = [name for name in instruction_sets() if name not in ("neon", "portable")]
    if not names:
        pytest.skip("This CPU has no product of bytes.")
    name = names[min(request.param == "next best", len(names) - 1)]
    monkeypatch.setenv("OPSMITH_AQLM_INSTRUCTION_SET", name)


def layer_of(rows=601, groups=35, books=8, bits=4, **options):
    tensors = random_layer(rows, groups, books, bits, **options)
    tensors["bias"].zero_()
    return tensors


def in_integers(tensors, x):
    """Hold each token to the promise, and return whether the integer kernel made it."""
    layer = AQLMLinear.from_codes(**tensors, precision="fast")
    together, expected = layer(x), reference(x, **tensors)
    size = expected.norm(dim=1)
    errors = (together - expected).norm(dim=1) / size
    assert (errors <= 0.015).all()
    # A token that is computed again is rounded as in a call of two.
    looked_up = torch.cat([layer(pair) for pair in x.split(2)])
    return (errors > 1e-4) & ((together - looked_up).double().norm(dim=1) > 1e-4 * size)


@pytest.mark.parametrize("outlier", [1, 30, 1e4])
@pytest.mark.parametrize(
    ("books", "bits", "in_group"),
    [(8, 4, 8), (7, 4, 8), (16, 4, 16), (4, 8, 8), (3, 6, 32)],
)
def test_outliers_among_the_activations(books, bits, in_group, outlier):
    x = torch.randn(TOKENS, 35 * in_group)
    x[:, ::173] *= outlier
    tensors = layer_of(books=books, bits=bits, in_group=in_group)
    assert in_integers(tensors, x).float().mean() > 0.8


def test_tokens_that_are_the_rows_themselves_overflow_no_sum():
    tensors = layer_of(rows=128, groups=16)
    tensors["scales"].fill_(1)
    # One weight in 64, whose rotation has the same size everywhere.
    tensors["codebooks"][:, 0] = 0
    tensors["codebooks"][:, 1] = torch.eye(8)[0] * 2
    tensors["codes"][:32], tensors["codes"][:32, ::8] = 0, 1
    rows = dequantize(tensors["codes"], tensors["codebooks"], tensors["scales"])
    assert in_integers(tensors, torch.cat([rows, -rows])).float().mean() > 0.9


def test_tokens_whose_products_cancel_are_computed_again():
    tensors, x = layer_of(groups=64), torch.randn(TOKENS, 512)
    tensors["codes"][:, 32:] = tensors["codes"][:, :32]
    cancels = torch.arange(TOKENS) % 50 == 7
    x[cancels, 256:] = -0.97 * x[cancels, :256]
    made = in_integers(tensors, x)
    assert not made[cancels].any() and made[~cancels].float().mean() > 0.9


def test_a_huge_unused_entry_and_a_row_that_outweighs_all_others_are_noticed():
    tensors, x = layer_of(), torch.randn(TOKENS, 280)
    tensors["scales"][77] = 1e4
    assert in_integers(tensors, x).float().mean() < 0.2
    tensors = layer_of()
    tensors["codebooks"][:, 0] *= 100
    tensors["codes"][tensors["codes"] == 0] = 1
    assert not in_integers(tensors, x).any()


@pytest.mark.parametrize("size", [1e-36, 1e-20, 1e-14, 1e15, 1e20, 1e33])
@pytest.mark.parametrize("part", ["x", "codebooks", "scales"])
def test_extreme_magnitudes(part, size):
    tensors = layer_of(rows=100) | {"x": torch.randn(100, 280)}
    tensors[part] *= size
    tensors["x"][:, :130] = 0
    in_integers(tensors, tensors.pop("x"))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_is_not_lost(value):
    tensors, x = layer_of(rows=100, groups=2), torch.randn(TOKENS, 16)
    x[0, 10], x[2] = value, 0
    result = AQLMLinear.from_codes(**tensors, precision="fast")(x)
    assert not result[0].isfinite().any()
    assert result[1:].isfinite().all() and not result[2].any()

    tensors["codebooks"][1, 5, 0, 2] = value
    result = AQLMLinear.from_codes(**tensors, precision="fast")(x)[-1]
    assert torch.equal(result.isfinite(), (tensors["codes"][..., 1] != 5).all(1))
