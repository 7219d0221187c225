import copy
import os
from unittest import mock

import pytest
import torch
from aqlm_layers import (
    assert_near,
    instruction_sets,
    random_layer,
    reference,
    stored_as,
)
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st

from opsmith.aqlm import AQLMLinear, dequantize

# What rounding the result to each dtype may cost.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2**-11, torch.bfloat16: 2**-8}


@given(
    rows=st.integers(4, 100) | st.integers(1000, 2000),
    groups=st.integers(1, 40),
    books=st.integers(1, 5),
    bits=st.integers(1, 16) | st.just(8),
    out_group=st.sampled_from([1, 1, 1, 3]),
    in_group=st.sampled_from([1, 3, 8, 8, 16]),
    leading=st.lists(st.integers(0, 5), max_size=3),
    dtypes=st.tuples(*[st.sampled_from(list(TOLERANCES))] * 2),
    instruction_set=st.deferred(lambda: st.sampled_from(instruction_sets())),
)
def test_every_scheme_matches_the_definition(
    leading, dtypes, instruction_set, **scheme
):
    tensors = stored_as(dtypes[0], random_layer(**scheme))
    layer = AQLMLinear.from_codes(**tensors)
    x = torch.randn(*leading, 2 * layer.in_features).to(dtypes[1])[..., ::2]
    with mock.patch.dict(os.environ, OPSMITH_AQLM_INSTRUCTION_SET=instruction_set):
        result = layer(x)
    assert result.dtype == x.dtype
    assert_near(result, reference(x, **tensors), TOLERANCES[x.dtype])
    for name, tensor in layer.state_dict().items():
        assert torch.equal(tensor, tensors[name])


@pytest.mark.parametrize("tokens", [1, 140])
@pytest.mark.parametrize(
    "scheme",
    [
        {"groups": 3584, "rows": 300},
        {"groups": 9, "rows": 3000, "books": 8, "in_group": 32},
        {"groups": 40, "rows": 1100, "books": 1, "bits": 16, "in_group": 16},
        {
            "groups": 2,
            "rows": 5,
            "books": 19,
            "bits": 2,
            "in_group": 300,
            "out_group": 70,
        },
    ],
)
def test_large_layers_and_groups_match_the_definition(scheme, tokens):
    tensors = random_layer(**scheme)
    layer = AQLMLinear.from_codes(**tensors)
    x = torch.randn(tokens, layer.in_features)
    assert_near(layer(x), reference(x, **tensors))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_read_and_rounded_as_pytorch_does(dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)[:, None]  # Every value.
    factors = torch.tensor([1, 1.5, 0.37, 1e-3, 300])
    codes, ones = torch.zeros(5, 1, 1).char(), torch.ones(1, 2, 1, 1)
    layer = AQLMLinear.from_codes(codes, ones, factors.reshape(5, 1, 1, 1))
    expected = (x.float() * factors).to(dtype)
    torch.testing.assert_close(layer(x), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_layer_can_be_cast(dtype):
    tensors, x = random_layer(600, 9), torch.randn(72).to(dtype)
    layer = AQLMLinear.from_codes(**tensors).to(dtype)
    assert_near(layer(x), reference(x, **stored_as(dtype, tensors)), TOLERANCES[dtype])


@pytest.mark.parametrize("scheme", [{}, {"books": 1, "bits": 16}, {"out_group": 2}])
def test_the_aqlm_package_agrees(scheme):
    from aqlm.inference_kernels.dequantization import dequantize_gemm

    tensors = random_layer(400, 6, **scheme)
    x = torch.eye(48)
    expected = dequantize_gemm(x, **tensors)
    assert_near(AQLMLinear.from_codes(**tensors)(x), expected)
    bias = tensors.pop("bias")
    assert_near(dequantize(**tensors).T + bias, expected)


@pytest.mark.parametrize("tokens", [1, 40])
@pytest.mark.parametrize(
    ("precision", "bits"), [("exact", 8), ("fast", 8), ("exact", 12)]
)
def test_the_thread_count_changes_no_bit(precision, bits, tokens):
    layer = AQLMLinear.from_codes(
        **random_layer(3000, 150, bits=bits), precision=precision
    )
    x = torch.randn(tokens, 1200, requires_grad=True)
    before, results = torch.get_num_threads(), []
    for threads in (1, 2, 3, 7):
        torch.set_num_threads(threads)
        out = layer(x)
        results.append(torch.cat([out, *torch.autograd.grad(out, x, out)], dim=1))
    torch.set_num_threads(before)
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize(
    ("books", "bits", "in_group"),
    [(2, 8, 8), (1, 8, 8), (8, 8, 32), (1, 16, 8), (1, 16, 16)],
)
def test_a_layer_is_little_larger_than_its_checkpoint(books, bits, in_group):
    tensors = random_layer(11008, 4096 // in_group, books, bits, 1, in_group)
    tensors = stored_as(torch.float16, tensors)
    layer = AQLMLinear.from_codes(**tensors)
    layer(torch.zeros(4096))
    loose = [value for value in vars(layer).values() if torch.is_tensor(value)]
    held = sum(t.untyped_storage().nbytes() for t in [*layer.buffers(), *loose])
    assert held <= 1.1 * sum(tensor.nbytes for tensor in tensors.values())


def test_no_call_forms_the_dense_matrix():
    growth = run_python("""
        import re, pathlib, torch
        from opsmith.aqlm import AQLMLinear

        def kilobytes(field):
            status = pathlib.Path("/proc/self/status").read_text()
            return int(re.search(field + r":\\s*(\\d+)", status)[1])

        torch.set_num_threads(2)
        codes = torch.zeros(11008, 512, 2, dtype=torch.int8)
        layer = AQLMLinear.from_codes(codes, torch.ones(2, 256, 1, 8), torch.ones(11008, 1, 1, 1))
        before = kilobytes("VmRSS")
        for tokens in (1, 32):
            layer(torch.ones(tokens, 4096, requires_grad=True)).sum().backward()
        print(kilobytes("VmHWM") - before)
    """)
    assert int(growth) * 1024 < 4096 * 11008  # A quarter of the float32 matrix.


def test_a_state_dict_loads_into_another_layer():
    tensors = random_layer(33, 9)
    layer = AQLMLinear.from_codes(**{name: t.flip(0) for name, t in tensors.items()})
    layer.load_state_dict(tensors)
    x = torch.randn(72)
    assert_near(copy.deepcopy(layer)(x), reference(x, **tensors))
    assert tensors["codes"].shape == (33, 9, 2)
    with pytest.raises(ValueError, match=r"codes must have shape \[33, 9, 2\]"):
        layer.load_state_dict(random_layer(33, 10))


def test_loading_into_half_codebooks_rounds_nothing():
    tensors = random_layer(8, 4, books=1, bits=10)
    layer = AQLMLinear.from_codes(**stored_as(torch.bfloat16, tensors))
    layer.load_state_dict(tensors)
    x = torch.randn(32)
    assert_near(layer(x), reference(x, **tensors))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codes": torch.zeros(8, 4, 2)}, "codes must have an integer dtype"),
        (
            {"codes": torch.zeros(8, 4, 3).char()},
            r"codes must have shape .*\[8, 4, 3\]",
        ),
        ({"codebooks": torch.zeros(2, 200, 1, 8)}, "got 200"),
        ({"codebooks": torch.zeros(2, 512, 1, 8)}, "cannot index 512"),
        ({"scales": torch.zeros(8)}, r"scales must have shape \[8, 1, 1, 1\]"),
        ({"bias": torch.zeros(9)}, r"bias must have shape \[8\], got \[9\]"),
        ({"precision": "rough"}, "got 'rough'"),
    ],
)
def test_inconsistent_tensors_are_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        AQLMLinear.from_codes(**random_layer(8, 4) | change)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.zeros(24), "x must have 32 features"),
        (0, torch.zeros(()), "x must have 32 features"),
        (
            0,
            torch.zeros(32).double(),
            "x must have dtype Float, Half or BFloat16, got Double",
        ),
        (1, torch.zeros(1, 2, 16, 32).byte(), "codes must have the packed shape"),
        (1, torch.zeros(1, 1, 16, 32).short(), "codes must have dtype uint8"),
        (2, torch.zeros(2, 3, 1, 8), "entries, got 3"),
        (4, torch.zeros(7), "bias must have shape"),
        (2, torch.zeros(2, 256, 1, 8).int(), "codebooks must have dtype Float"),
        (3, torch.zeros(0, 1, 1, 1), "scales must have shape"),
        (5, 0, "in_features must be a multiple of the group size 8"),
        (5, 2**62, "in_features must be a multiple of the group size 8"),
        (7, "rough", "precision must be 'exact' or 'fast', got 'rough'"),
        (6, 99, "packed format 99"),
    ],
)
def test_the_operator_checks_its_own_arguments(position, value, message):
    layer = AQLMLinear.from_codes(**random_layer(8, 4))
    arguments = [torch.zeros(32), *layer.buffers(), 32, 1, "exact"]
    arguments[position] = value
    with pytest.raises(RuntimeError, match=message):
        torch.ops.opsmith.aqlm_linear(*arguments)


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("OPSMITH_AQLM_INSTRUCTION_SET", "sse9")
    with pytest.raises(
        RuntimeError, match=r"no instruction set 'sse9'; choose .*'portable'"
    ):
        AQLMLinear.from_codes(**random_layer(8, 4))(torch.zeros(32))
