import torch

from opsmith.dispatch import explain, trace


def test_the_default_view_is_short_and_says_how_much_it_leaves_out():
    table = explain("aten::linear")
    assert {"CPU", "AutogradCPU", "AutocastCPU"} <= set(table.shown)
    assert len(table.shown) < 15
    assert f"Keys not shown: {len(table.entries) - len(table.shown)}." in str(table)
    assert "not shown" not in str(table.show())


def test_the_default_view_includes_what_was_registered(library):
    library.impl("op", torch.clone, "XPU")
    table = explain("scratch::op", register=["CompositeImplicitAutogradNestedTensor"])
    assert {"XPU", "AutogradXPU", "NestedTensorCPU"} <= set(table.shown)


def test_changes_are_marked_and_hidden_ones_counted():
    table = explain("aten::linear", register=["XLA"]).show("XLA", "CPU")
    for text in (str(table), table._repr_html_().replace("<wbr>", "")):
        assert text.count("Was CompositeImplicitAutograd.") == 1
        assert "of which 1 changed" in text
    assert "* XLA" in str(table)


def test_a_users_text_stays_text(library):
    library.define('odd(Tensor x, str s="<script>[red]") -> Tensor')
    block = torch._C._dispatch_library("IMPL", "scratch", "CPU", "<i>[bold].cpp", 7)
    try:
        block.impl("odd", "CPU", lambda x, s="": x.clone())
        table = explain("scratch::odd")
        with trace("scratch::odd") as calls:
            torch.ops.scratch.odd(torch.ones(1))
    finally:
        block.reset()

    assert "<script>[red]" in str(table)
    for shown in (table, calls):
        assert "<i>[bold].cpp:7" in str(shown)
        html = shown._repr_html_()
        assert "&lt;i&gt;[bold].cpp:7" in html
        assert "<i>" not in html and "<script>" not in html


def test_an_empty_trace_says_so():
    with trace() as calls:
        pass
    assert str(calls) == "No kernel ran."
    assert "No kernel ran." in calls._repr_html_()
