"""
Work with autocast, vmap and torch.compile
==========================================

An operator with a kernel and a derivative can train a model. Three more features each
need one more registration: mixed precision, ``vmap``, and ``torch.compile``.

Here you will see how each one fails without it and add it. Then you will tell the
schema a lie, watch the compiler believe it, and learn what ``opcheck`` can catch.
"""

# sphinx_gallery_order = 5

# %%
# We start where :doc:`autograd` ended, with ``squared_norm``, which computes
# :math:`x^2 + y^2` in float32 or float64.

import torch

import opsmith
from opsmith.build import build_project
from opsmith.dispatch import explain, trace
from opsmith.tutorial import expect_error

targets = ["demo_schema", "demo_cpu", "demo_autograd", "demo_autocast"]
build = build_project(opsmith.cpp_dir("dispatcher"), targets=targets)
for target in targets[:3]:
    build.load(target)

squared_norm = torch.ops.demo.squared_norm.default
library = None  # Lets a notebook run this page again.
library = torch.library.Library("demo", "FRAGMENT")
before = explain(squared_norm)

# %%
# Autocast
# --------
# Under ``torch.autocast``, matrix products return 16-bit floats. Our operator's
# ``AutocastCPU`` entry is a fallthrough, so it gets them as they are.

torch.manual_seed(0)
layer, x, y = torch.nn.Linear(3, 3), torch.randn(4, 3), torch.randn(4, 3)

with torch.autocast("cpu"), expect_error("must have the dtype of x"):
    squared_norm(layer(x), y)

# %%
# An autocast kernel has the shape of an autograd kernel: exclude its own key, do its one
# job, and redispatch. The job is to cast the arguments. A sum of squares loses
# accuracy in 16 bits, so ours casts up.
#
# .. literalinclude:: /../cpp/dispatcher/autocast.cpp
#    :region: autocast

build.load("demo_autocast")

with torch.autocast("cpu"):
    hidden = layer(x)
    with trace(squared_norm, "aten::to.dtype") as calls:
        result = squared_norm(hidden, y)

assert hidden.dtype == torch.bfloat16
torch.testing.assert_close(result, hidden.float() ** 2 + y**2)
assert calls.keys(squared_norm) == ["AutocastCPU", "AutogradCPU", "CPU"]
calls

# %%
# Autocast sits above autograd, so the cast is recorded and gradients flow back through
# it. Every CPU tensor has the key; it is in the thread's excluded set until
# ``torch.autocast`` takes it out.
#
# An operator that gains from 16 bits, like a matrix product, casts down instead, with
# ``at::autocast::cached_cast`` so that a weight is cast only once. One with mixed inputs
# and no preference casts to the widest. Each device has its own key, such as
# ``AutocastCUDA``. In Python, ``torch.library.register_autocast`` writes the kernel.
#
# vmap
# ----
# ``torch.vmap`` runs a function over a batch by hiding one dimension from it. A
# *batching rule* handles the whole batch in one call. Without one, a fallback loops:

rows = torch.randn(5, 3)


def batched_calls():
    with trace(squared_norm) as calls:
        result = torch.vmap(squared_norm, in_dims=(0, None))(rows, y[0])
    torch.testing.assert_close(result, rows**2 + y[0] ** 2)
    return calls.keys(squared_norm).count("CPU")


assert batched_calls() == len(rows)
print("calls of the CPU kernel:", batched_calls())

# %%
# The rule receives the real tensors and, in ``in_dims``, where each one's batch
# dimension is, or ``None`` if it has none. It returns the result and where the batch
# dimension is in that.


def batching_rule(info, in_dims, x, y):
    x, y = (
        tensor.expand(info.batch_size, *tensor.shape)
        if dim is None
        else tensor.movedim(dim, 0)
        for tensor, dim in zip((x, y), in_dims, strict=True)
    )
    return squared_norm(x, y), 0


torch.library.register_vmap(squared_norm, batching_rule, lib=library)

torch.testing.assert_close(
    torch.vmap(squared_norm, in_dims=(1, 0))(x, y.T), (x**2 + y**2).T
)
assert batched_calls() == 1
print("calls of the CPU kernel:", batched_calls())

# %%
# torch.compile
# -------------
# The compiler traces your function with *fake tensors*, which have a shape, strides and
# a dtype but no data. It cannot run the C++ kernel on those. We use the ``aot_eager``
# backend, which traces as the default one does and skips generating code.


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def model(x, y):
    return squared_norm(x, y).sqrt()


with expect_error("fake tensors", lines=1):
    compiled(model)(x, y)

# %%
# A *fake kernel* returns an empty tensor that is like the real result in every other
# way. Our CPU kernel always returns a contiguous one, so ``torch.empty_like(x)``, which
# copies the strides of ``x``, would be wrong.


@torch.library.register_fake(squared_norm, lib=library)
def squared_norm_fake(x, y):
    torch._check(x.shape == y.shape, lambda: "y must have the shape of x")
    return x.new_empty(x.shape)


torch.testing.assert_close(compiled(model)(x, y), torch.hypot(x, y))

keys = ["FuncTorchBatched", "AutocastCPU", "AutogradCPU", "CPU", "Meta"]
explain(squared_norm).since(before).show(*keys)

# %%
# That is the finished table. The fake kernel also serves the ``meta`` device.
#
# Mutation and aliasing
# ---------------------
# The compiler never looks inside a kernel. It believes the schema, where a plain
# ``Tensor`` promises that an argument is only read, and that a result shares memory with
# nothing else. This kernel writes to ``total``:
#
# .. literalinclude:: /../cpp/dispatcher/cpu.cpp
#    :region: mutating
#
# Its schema says so, with ``Tensor(a!)``. We define a second operator that runs the same
# kernel and keeps quiet about it.

honest = torch.ops.demo.add_square_.default
library.define("quiet(Tensor total, Tensor x) -> ()")
library.impl("quiet", honest, "CPU")
quiet = torch.ops.demo.quiet.default


def sum_of_squares(add_square):
    def function(x):
        total = torch.ones_like(x)
        add_square(total, x)
        return total

    return function


v = torch.tensor([2.0, 3.0])
for operator, expected in ((honest, 1 + v**2), (quiet, torch.ones(2))):
    torch.library.register_fake(operator, lambda total, x: None, lib=library)
    function = sum_of_squares(operator)
    eager, result = function(v), compiled(function)(v)
    print(f"{operator._schema}\n  eager {eager.tolist()}, compiled {result.tolist()}")
    torch.testing.assert_close(eager, 1 + v**2)
    torch.testing.assert_close(result, expected)

# %%
# By its schema, ``quiet`` returns nothing and changes nothing, so the compiler deleted
# the call. There was no warning.
#
# Returning an argument, or a view of one, is the same kind of lie. A schema can declare
# such *aliasing*, by giving the argument and the result one letter, but the compiler
# refuses it in a custom operator:

library.define("first_row(Tensor(a) x) -> Tensor(a)")
library.impl("first_row", lambda x: x[0], "CompositeExplicitAutograd")

with expect_error("alias annotations", lines=2):
    compiled(lambda x: torch.ops.demo.first_row(x) + 1)(x)

# %%
# So return a copy, or mutate and return nothing.
#
# What opcheck catches
# --------------------
# ``torch.library.opcheck`` runs four tests on the inputs that you give it. Our operator
# passes them.

leaves = x.clone().requires_grad_(), y.clone().requires_grad_()
for test, verdict in torch.library.opcheck(squared_norm, leaves).items():
    print(f"{test:28}{verdict}")

# %%
# Now give it operators that are each wrong in one way. It finds only half of them.

import warnings


def broken(name, kernel=squared_norm, fake=squared_norm_fake, backward=None):
    library.define(f"{name}(Tensor x, Tensor y) -> Tensor")
    library.impl(name, kernel, "CPU")
    torch.library.register_fake(f"demo::{name}", fake, lib=library)
    if backward:
        torch.library.register_autograd(f"demo::{name}", backward, lib=library)
    return getattr(torch.ops.demo, name).default


strides = broken("strides", fake=lambda x, y: torch.empty_like(x))
mistakes = {
    "undeclared write": (torch.ops.demo.quiet.default, (x.clone(), y)),
    "returns its argument": (broken("same", kernel=lambda x, y: x), (x, y)),
    "fake strides, transposed input": (strides, (x.T, y.T)),
    "fake strides, contiguous input": (strides, (x, y)),
    "wrong values": (broken("minus", kernel=lambda x, y: x * x - y * y), (x, y)),
    "wrong derivative": (broken("ones", backward=lambda _, g: (g, g)), leaves),
}

verdicts = {}
for mistake, (operator, arguments) in mistakes.items():
    with warnings.catch_warnings(action="ignore"):
        verdicts[mistake] = torch.library.opcheck(
            operator, arguments, raise_exception=False
        )

caught = [set(map(str, tests.values())) != {"SUCCESS"} for tests in verdicts.values()]
assert caught == [True, True, True, False, False, False]

import matplotlib.pyplot as plt

figure, axes = plt.subplots(figsize=(6.8, 3.2), layout="constrained")
for row, tests in enumerate(verdicts.values()):
    for column, verdict in enumerate(tests.values()):
        word, color = ("passes", "white") if verdict == "SUCCESS" else ("fails", "gold")
        axes.barh(row, 0.94, 0.84, left=column - 0.47, color=color, ec="gray")
        axes.text(column, row, word, ha="center", va="center")
axes.set_xticks(range(4), [name[5:].replace("_", "\n") for name in tests])
axes.set_yticks(range(len(verdicts)), verdicts)
axes.invert_yaxis()
axes.tick_params(length=0)
axes.set_frame_on(False)
axes.set_title("The four tests of opcheck, on six mistakes")
plt.show()

# %%
# ``opcheck`` tests that the registrations agree with one another, on your inputs. It
# has no idea what the operator should compute. So pass it awkward inputs, compare values
# with a reference yourself, and run ``gradcheck``. It tries neither autocast nor
# ``vmap``.
#
# What became of the tracer key
# -----------------------------
# Older guides have you register a kernel under ``Tracer``, for ``torch.jit.trace``. That
# key now has a fallback which records any operator, and TorchScript is deprecated.
# ``torch.export`` replaces it, and needs only the fake kernel.


class Model(torch.nn.Module):
    def forward(self, x, y):
        return model(x, y)


with warnings.catch_warnings(action="ignore"):
    assert "demo::squared_norm" in str(torch.jit.trace(model, (x, y)).graph)
assert explain(squared_norm)["Tracer"].source == "fallback"

exported = torch.export.export(Model(), (x, y))
assert squared_norm in [node.target for node in exported.graph.nodes]
print(exported.graph_module.code.strip())

# %%
# For your own operator
# ---------------------
# - Always write the fake kernel, and mark every argument that you write to.
# - Add an autocast kernel if the operator will meet mixed precision, and a batching rule
#   if the loop is too slow.
# - Test with ``opcheck``, ``gradcheck`` and a reference. Each finds what the others miss.
#
# So far we have added rows to one operator's table. :doc:`your_own_backend` adds one row
# to every operator's.
