import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opsmith.aqlm import AQLMLinear, dequantize, load_executorch_kernels


def random_layer(rows, groups, books=2, bits=8, out_group=1, in_group=8):
    torch.manual_seed(0)
    half = 2 ** (bits - 1)
    dtype = torch.int8 if bits <= 8 else torch.int16
    return {
        "codes": torch.randint(-half, half, (rows, groups, books), dtype=dtype),
        "codebooks": torch.randn(books, 2**bits, out_group, in_group),
        "scales": torch.rand(rows, 1, 1, 1) + 0.5,
        "bias": torch.randn(rows * out_group),
    }


def reference(x, codes, codebooks, scales, bias):
    """The definition, in NumPy and float64."""
    books, entries = codebooks.shape[:2]
    chosen = codebooks.double().numpy()[
        np.arange(books), codes.long().numpy() % entries
    ]
    blocks = chosen.sum(axis=2) * scales.numpy()
    weight = blocks.transpose(0, 2, 1, 3).reshape(len(bias), -1)
    return torch.from_numpy(x.double().numpy() @ weight.T + bias.numpy())


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= 1e-5 * expected.norm()


@given(
    rows=st.integers(4, 100),
    groups=st.integers(1, 40),
    books=st.integers(1, 5),
    bits=st.sampled_from([1, 3, 7, 8, 8, 8, 9, 12, 16]),
    out_group=st.sampled_from([1, 1, 1, 3]),
    in_group=st.sampled_from([1, 3, 8, 16]),
    leading=st.lists(st.integers(0, 3), max_size=3),
)
def test_every_scheme_matches_the_definition(leading, **scheme):
    tensors = random_layer(**scheme)
    layer = AQLMLinear.from_codes(**tensors)
    x = torch.randn(*leading, 2 * layer.in_features)[..., ::2]
    assert_near(layer(x), reference(x, **tensors))
    assert torch.equal(layer.state_dict()["codes"], tensors["codes"])


@pytest.mark.parametrize("scheme", [{}, {"books": 1, "bits": 16}, {"out_group": 2}])
def test_dequantize_agrees_with_the_aqlm_package(scheme):
    from aqlm.utils import _dequantize_weight, unpack_int_data

    codes, codebooks, scales, _ = random_layer(20, 6, **scheme).values()
    unsigned = unpack_int_data(codes, scheme.get("bits", 8))
    expected = _dequantize_weight(unsigned, codebooks, scales)
    torch.testing.assert_close(dequantize(codes, codebooks, scales), expected)


def test_the_thread_count_changes_no_bit():
    layer = AQLMLinear.from_codes(**random_layer(1000, 150))
    x, before, results = torch.randn(3, 1200), torch.get_num_threads(), []
    for threads in (1, 2, 3, 7):
        torch.set_num_threads(threads)
        results.append(layer(x))
    torch.set_num_threads(before)
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_state_dict_loads_into_another_layer():
    tensors = random_layer(33, 9)
    layer = AQLMLinear.from_codes(**{name: t.flip(0) for name, t in tensors.items()})
    layer.load_state_dict(tensors)
    x = torch.randn(72)
    assert_near(copy.deepcopy(layer)(x), reference(x, **tensors))
    assert tensors["codes"].shape == (33, 9, 2)
    with pytest.raises(ValueError, match=r"codes must have shape \[33, 9, 2\]"):
        layer.load_state_dict(random_layer(33, 10))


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
        (0, torch.zeros(()), "x must end in whole groups"),
        (0, torch.zeros(32).double(), "x must have dtype Float, got Double"),
        (1, torch.zeros(1, 2, 16, 32).byte(), "codes must have the packed shape"),
        (1, torch.zeros(1, 1, 16, 32).short(), "codes must have dtype uint8"),
        (2, torch.zeros(2, 3, 1, 8), "entries, got 3"),
        (4, torch.zeros(7), "bias must have shape"),
        (6, 99, "packed format 99"),
    ],
)
def test_the_operator_checks_its_own_arguments(position, value, message):
    layer = AQLMLinear.from_codes(**random_layer(8, 4))
    arguments = [torch.zeros(32), *layer.buffers(), 32, 1, "exact"]
    arguments[position] = value
    with pytest.raises(RuntimeError, match=message):
        torch.ops.opsmith.aqlm_linear(*arguments)


def test_backward_raises_rather_than_dropping_the_gradient():
    layer = AQLMLinear.from_codes(**random_layer(8, 4))
    with pytest.raises(NotImplementedError, match="no gradient"):
        layer(torch.ones(32, requires_grad=True)).sum().backward()


@pytest.mark.parametrize("scheme", [{}, {"bits": 10, "out_group": 2}])
def test_a_program_matches_the_definition_and_refuses_another_width(scheme):
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    tensors = random_layer(300, 21, **scheme)
    shapes = ({0: torch.export.Dim("tokens", max=9)},)
    layer = AQLMLinear.from_codes(**tensors)
    exported = torch.export.export(layer, (torch.zeros(2, 168),), dynamic_shapes=shapes)
    program = to_edge_transform_and_lower(exported).to_executorch().buffer
    load_executorch_kernels()
    method = Runtime.get().load_program(program).load_method("forward")
    for tokens in (1, 9):
        x = torch.randn(tokens, 168)
        assert_near(method.execute([x])[0], reference(x, **tensors))
    with pytest.raises(RuntimeError, match="0x12"):
        method.execute([torch.zeros(2, 160)])
