from unittest import mock

import torch
from helpers import run_python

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


def test_a_program_has_the_same_bytes_and_its_callers_process_is_left_alone():
    run_python(
        """
        import torch
        from torch.fx.traceback import NodeSource
        from opsmith.model.attempt import lowered_apart
        from opsmith.model.preload import warm_up
        from opsmith.model.recipe.lowering import Recipe

        warm_up()
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4), torch.nn.GELU())
        shapes = ({0: torch.export.Dim("rows", max=9)},)
        exported = torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=shapes)
        hastened = lowered_apart(exported, Recipe().lower).data
        assert not hasattr(NodeSource, "__deepcopy__")
        assert hastened == Recipe().lower(exported).buffer
        """,
        fresh=True,
    )
