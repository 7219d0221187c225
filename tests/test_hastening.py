from unittest import mock

import torch

from opsmith._upstream.hastening import hasten_export


def test_export_walks_the_dispatcher_once_and_still_sees_a_new_operator():
    hasten_export()
    torch.export.default_decompositions().materialize()
    library = torch.library.Library("hastened", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: 2 * x, "CompositeImplicitAutograd")
    name = "_dispatch_get_registrations_for_dispatch_key"
    with mock.patch.object(torch._C, name, wraps=getattr(torch._C, name)) as walk:
        table = torch.export.default_decompositions().materialize()
    assert walk.call_count == 1
    assert torch.ops.hastened.twice.default in table
