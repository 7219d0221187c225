import contextlib
import threading

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode

from opsmith.dispatch import UnknownName, trace

Key = torch.DispatchKey


def state():
    """Everything that a trace might disturb."""
    return (
        sorted(torch._C._dispatch_get_all_op_names()),
        [torch._C._dispatch_dump(name) for name in ("aten::mm", "scratch::op")],
        [torch._C._dispatch_dump_table(name) for name in ("aten::mm", "scratch::op")],
        torch._C._dispatch_tls_local_include_set().raw_repr(),
        torch._C._dispatch_tls_local_exclude_set().raw_repr(),
        dict(vars(torch._ops.OpOverload)),
        dict(torch.ops.aten.mm.default._dispatch_cache),
        set(torch.library._impls),
    )


def test_a_call_passes_autocast_autograd_and_cpu_each_inside_the_last():
    a = torch.ones(2, 2, requires_grad=True)
    with torch.autocast("cpu"), trace("aten::mm") as calls:
        result = torch.mm(a, a)
        torch.mm(a, a)
    assert result.dtype == torch.bfloat16 and result.grad_fn
    assert calls.keys("mm") == ["AutocastCPU", "AutogradCPU", "CPU"] * 2
    assert [step.depth for step in calls.steps] == [0, 1, 2] * 2


@pytest.mark.parametrize(
    "mode",
    [contextlib.nullcontext, torch.inference_mode, lambda: torch.autocast("cpu")],
    ids=["plain", "inference", "autocast"],
)
def test_a_trace_is_what_the_kernels_themselves_report_without_one(library, mode):
    ran = []

    def passing_on(key):
        def kernel(x):
            ran.append(key.name)
            with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
                return torch.ops.scratch.op(x)

        return kernel

    for key in (Key.AutocastCPU, Key.AutogradCPU, Key.ADInplaceOrView, Key.Negative):
        library.impl("op", passing_on(key), key.name)
    library.impl("op", lambda x: ran.append("CPU") or x.clone(), "CPU")

    for x in (torch.ones(1), torch._neg_view(torch.ones(1))):
        ran.clear()
        with mode():
            torch.ops.scratch.op(x)
            untraced = list(ran)
            with trace() as calls:
                torch.ops.scratch.op(x)
        assert calls.keys("scratch::op") == untraced
        assert ran == untraced * 2


def test_a_traced_training_step_gives_the_same_bits():
    def step():
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Conv2d(1, 4, 3),
            torch.nn.BatchNorm2d(4),
            torch.nn.Upsample(scale_factor=2, mode="bilinear"),
            torch.nn.Flatten(2),
            torch.nn.TransformerEncoderLayer(16, 2, 8, batch_first=True),
        )
        with torch.autocast("cpu"):
            result = torch.vmap(torch.sin)(model(torch.randn(2, 1, 4, 4)))
        result.sum().backward()
        return [result, *(parameter.grad for parameter in model.parameters())]

    with trace() as calls:
        traced = step()
    torch.testing.assert_close(traced, step(), rtol=0, atol=0)
    assert calls.keys("aten::convolution_backward")


def test_kernels_meant_for_the_compiler_stay_out_and_stay_usable(library):
    library.impl("op", lambda x: x + 1, "CPU")
    op, x = torch.ops.scratch.op.default, torch.zeros(())
    op.py_impl(Key.CPU)(lambda x: x + 2)
    with enable_python_dispatcher():
        assert op(x) == 2
    with trace() as calls:
        assert op(x) == 1
    assert calls.keys(op) == ["AutogradCPU", "CPU"]
    with enable_python_dispatcher():
        assert op(x) == 2


def test_a_python_kernel_works_under_a_mode_during_and_after(library):
    class Passing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    library.impl("op", lambda x: x + 1, "CompositeImplicitAutograd")
    with trace() as calls, Passing():
        assert torch.ops.scratch.op(torch.zeros(())) == 1
    assert "Python" in calls.keys("aten::add.Tensor")
    with Passing():
        assert torch.ops.scratch.op(torch.zeros(())) == 1


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_the_dispatcher_is_left_as_it_was(library, error):
    def kernel(x):
        result = x @ x
        if error:
            raise error
        return result

    library.impl("op", kernel, "CPU")
    before = state()
    with pytest.raises(error) if error else contextlib.nullcontext(), trace() as calls:
        torch.ops.scratch.op(torch.ones(2, 2))
    assert calls.keys("scratch::op") == ["AutogradCPU", "CPU"]
    assert state() == before

    count = len(calls.steps)
    torch.ones(1) + 1
    assert len(calls.steps) == count


@pytest.mark.parametrize(
    ("keys", "source", "message"),
    [
        (["CPU"], None, "from the 'MkldnnCPU' backend"),
        (["SparseCPU", "CompositeImplicitAutograd"], "ambiguous", "AutogradOther"),
    ],
)
def test_a_dead_end_raises_pytorchs_error_and_is_recorded(
    library, keys, source, message
):
    for key in keys:
        library.impl("op", torch.clone, key)
    x = torch.ones(1).to_mkldnn()
    with trace("scratch::op", "aten::neg") as calls:
        with pytest.raises(RuntimeError, match=message):
            torch.ops.scratch.op(x)
        assert calls.steps[-1].entry.source == source
        count = len(calls.steps)
        torch.ones(1).neg()
    assert calls.steps[count].depth == 0


def test_a_call_without_tensors_is_traced(library):
    library.define("count(int n) -> int")
    library.impl("count", lambda n: n + 1, "CompositeExplicitAutograd")
    with trace() as calls:
        assert torch.ops.scratch.count(1) == 2
    assert calls.keys("scratch::count") == ["Undefined"]


def test_traces_nest_and_keep_to_their_thread(library):
    x, seen, before = torch.ones(1), [], state()

    def elsewhere():
        x.cos()
        with trace() as calls:
            x.tan()
        seen.extend(step.operator for step in calls.steps)

    with trace() as outer:
        with trace() as inner:
            x.sin()
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        x.exp()

    assert set(seen) == {"aten::tan"}
    assert {step.operator for step in inner.steps} == {"aten::sin"}
    assert {step.operator for step in outer.steps} == {"aten::sin", "aten::exp"}
    assert state() == before


def test_a_mistyped_operator_is_refused_before_anything_changes(library):
    before = state()
    with pytest.raises(UnknownName, match="aten::linear"), trace("aten::lineer"):
        pass
    assert state() == before
