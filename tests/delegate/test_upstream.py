"""The private attributes that opsmith.delegate.upstream_torch relies on."""

import operator

import pytest
import torch
from executorch.exir.dialects._ops import ops
from torch.export import Dim

from opsmith.delegate import upstream_torch as upstream


def test_operators_have_one_name_in_every_dialect():
    for target in (torch.ops.aten.add.Tensor, ops.edge.aten.add.Tensor):
        assert upstream.operator_name(target) == "aten::add.Tensor"
        assert upstream.schema_of(target).arguments[2].default_value == 1
    assert upstream.find_operator("aten::relu") is torch.ops.aten.relu.default
    assert upstream.find_operator("aten::relu.missing") is None
    assert not upstream.is_operator(torch.ops.aten.relu)
    assert upstream.operator_name(operator.getitem) == "getitem"


def test_sizes_and_origins(export):
    dynamic = [{0: Dim("rows", max=9), 1: Dim("columns")}]
    program = export(torch.nn.functional.silu, torch.randn(3, 4, 5), dynamic=dynamic)
    last = program.run_decompositions().graph.output_node().args[0][0]
    assert upstream.is_aten_dialect(last)
    assert upstream.first_name(last) == "silu" != last.name

    rows, columns, depth = last.meta["val"].shape
    assert (upstream.upper_bound(2 * rows), upstream.size_key(depth)) == (18, 5)
    assert upstream.size_key(rows) != upstream.size_key(columns)
    with pytest.raises(OverflowError):
        upstream.upper_bound(columns)
