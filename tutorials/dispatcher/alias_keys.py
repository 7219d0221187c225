"""
Choose an alias key
===================

A dispatch table has more than a hundred rows, one for each *runtime key* such as
``CPU`` or ``AutogradCUDA``. An *alias key* has no row of its own. It stands for a set
of runtime keys, so that one registration fills many rows. Where two registrations cover
the same row, a fixed rule of precedence decides.

Here you will learn which alias to use, and see two ways in which adding a CPU kernel
can break an operator. Then you will write the rule down and test it against the real
dispatcher.
"""

# sphinx_gallery_order = 4
# sphinx_gallery_terminal = True

# %%
# Three aliases to know
# ---------------------
# A *composite* kernel only calls other operators, so one kernel serves every backend.
# The two composite keys differ in where the derivative comes from.
#
# ``CompositeImplicitAutograd``, once called ``Math``
#     covers the backend keys *and* the autograd keys. Autograd records the operators
#     that the kernel calls, so the derivative follows from theirs.
#
# ``CompositeExplicitAutograd``, once called ``DefaultBackend``
#     covers the backend keys but not the autograd keys, so you must register the
#     derivative yourself.
#
# ``Autograd``
#     covers ``AutogradCPU``, ``AutogradCUDA`` and the other autograd keys.
#
# With ``register=``, :func:`~opsmith.dispatch.explain` shows the table that some
# registrations would give, without making them. It accepts the old names too.

import matplotlib.pyplot as plt
import torch

from opsmith.dispatch import explain, trace

IMPLICIT, EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"
assert explain(register=["Math", "DefaultBackend"]).registered == (IMPLICIT, EXPLICIT)

rows = ["AutogradCPU", "AutogradCUDA", "CPU", "CUDA", "Meta"]
cases = [[IMPLICIT], [EXPLICIT], [EXPLICIT, "Autograd"], [IMPLICIT, "CPU"]]
short = {IMPLICIT: "implicit", EXPLICIT: "explicit"}
colors = {IMPLICIT: "#b7ebc6", EXPLICIT: "#e3d0ff", "fallback": "#eceff2"}

figure, axes = plt.subplots(figsize=(4.6, 3), layout="constrained")
for column, keys in enumerate(cases):
    table = explain(register=keys)
    for row, source in enumerate(table[key].source for key in rows):
        color = colors.get(source, "#ffd699")
        axes.barh(row, 0.94, 0.84, left=column - 0.47, color=color, ec="gray")
        axes.text(column, row, short.get(source, source), ha="center", va="center")
labels = ["\n+ ".join(short.get(key, key) for key in keys) for keys in cases]
axes.set_xticks(range(len(cases)), labels)
axes.set_yticks(range(len(rows)), rows)
axes.invert_yaxis()
axes.tick_params(length=0)
axes.set_frame_on(False)
axes.margins(x=0.01)
axes.set(title="Which kernel fills each row", xlabel="registered kernels")
plt.show()

# %%
# Which key to use
# ----------------
# .. list-table::
#    :header-rows: 1
#
#    * - Your kernel
#      - Register it under
#    * - reads memory, or calls a library for one device
#      - ``CPU``, ``CUDA`` and so on, and a derivative under ``Autograd``
#    * - only calls operators, and their derivatives are good enough
#      - ``CompositeImplicitAutograd``, and nothing else
#    * - only calls operators, but you have a better derivative, or want
#        ``torch.compile`` to keep it as one operator
#      - ``CompositeExplicitAutograd``, and a derivative under ``Autograd``
#    * - is a derivative for one backend alone
#      - ``AutogradCPU``, ``AutogradXLA`` and so on
#
# Three more aliases are rarely needed outside PyTorch itself:
#
# - ``CompositeExplicitAutogradNonFunctional`` is for an explicit composite that uses
#   views or in-place writes internally, although its operator has neither. It does not
#   cover XLA, Lazy or the ``Sparse`` keys.
#
# - ``CompositeImplicitAutogradNestedTensor`` is an implicit composite for nested
#   tensors.
#
# - ``FuncTorchBatchedDecomposition`` is a composite for ``vmap``.
#
# The kernel that you did not know you had
# ----------------------------------------
# PyTorch declares its own operators in ``native_functions.yaml``. An entry with no
# ``dispatch:`` section names no key, but by default its function is registered as an
# implicit composite. The wheel includes ``torchgen``, the code generator that reads the
# file, so we can ask it. Then we add a ``CPU`` line, as you might after writing a fast
# CPU kernel.

from torchgen.model import Location, NativeFunction

from opsmith.tutorial import Table


def generated_keys(**section):
    entry = {"func": "length(Tensor x, Tensor y) -> Tensor", **section}
    _, kernels = NativeFunction.from_yaml(entry, Location("example", 1), set())
    return sorted(map(str, kernels))


default, edited = generated_keys(), generated_keys(dispatch={"CPU": "length_cpu"})
assert default == [IMPLICIT]
assert edited == ["CPU"]
Table(["dispatch:", "Registered under"], [["absent", *default], ["CPU", *edited]])

# %%
# The CPU kernel *replaced* the composite one. A custom operator has the same default
# key. In a ``TORCH_LIBRARY`` block, ``m.def("name", function)`` and ``m.impl`` both
# register under ``CompositeImplicitAutograd``, and so does Python's ``impl`` when given
# no key.
#
# Let us build the operator both ways. The ``meta`` device, whose tensors have shapes and
# no data, stands in for every other backend.

import numpy as np

from opsmith.tutorial import expect_error

library = None  # Lets a notebook run this cell again.
library = torch.library.Library("alias", "DEF")
ops = torch.ops.alias


def composite(x, y):
    return (x * x + y * y).sqrt()


def fast_cpu(x, y):
    return torch.from_numpy(np.hypot(x.numpy(force=True), y.numpy(force=True)))


library.define("original(Tensor x, Tensor y) -> Tensor")
library.impl("original", composite)
library.define("edited(Tensor x, Tensor y) -> Tensor")
library.impl("edited", fast_cpu, "CPU")

x, y = torch.tensor([3.0, 5.0], requires_grad=True), torch.tensor([4.0, 12.0])
on_meta = x.to("meta"), y.to("meta")

assert explain(ops.original).registered == (IMPLICIT,)
assert ops.original(*on_meta).shape == (2,)
torch.testing.assert_close(ops.edited(x, y), ops.original(x, y))
with expect_error("alias::edited", lines=1):
    ops.edited(*on_meta)

explain(ops.edited).since(explain(ops.original)).show("CPU", "CUDA", "Meta")

# %%
# Tests of the values on the CPU still pass, but the operator no longer runs on any
# other backend. When you add a backend kernel, keep the composite one, and name its key
# explicitly.
#
# A CPU kernel changes what autograd runs
# ---------------------------------------
# Keeping both leads to the second problem. The CPU kernel also changes ``AutogradCPU``,
# a row that it was not registered for.

library.define("both(Tensor x, Tensor y) -> Tensor")
library.impl("both", composite, IMPLICIT)
before = explain(ops.both)
library.impl("both", fast_cpu, "CPU")

after = explain(ops.both).since(before)
assert set(after.changed) == {"AutogradCPU", "CPU"}
after.show("AutogradCPU", "AutogradCUDA", "CPU", "CUDA")

# %%
# That row has to change. ``AutogradCPU`` has priority over ``CPU``, so if it still ran
# the composite, ordinary calls would never reach your CPU kernel. But the composite was
# also what supplied the derivative, so the gradient is now wrong:

import warnings


def gradient(operator):
    with warnings.catch_warnings(action="ignore"):
        return torch.autograd.grad((operator(x, y) + x).sum(), x)[0]


print("composite alone: ", gradient(ops.original))
print("with a CPU kernel:", gradient(ops.both))
torch.testing.assert_close(gradient(ops.original), gradient(torch.hypot))
assert torch.equal(gradient(ops.both), torch.ones(2))

# %%
# ``Autograd`` or ``AutogradCPU``?
# --------------------------------
# The fix is to register a derivative, as in :doc:`autograd`. Under the alias
# ``Autograd`` it is used only where it is needed. On backends with no kernel of their
# own, the implicit composite still takes precedence.


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs, output)


def backward(ctx, grad):
    x, y, length = ctx.saved_tensors
    return grad * x / length, grad * y / length


torch.library.register_autograd(
    "alias::both", backward, setup_context=setup_context, lib=library
)
torch.testing.assert_close(gradient(ops.both), gradient(torch.hypot))

fixed = explain(ops.both).since(after)
assert [fixed[key].source for key in rows[:2]] == ["Autograd", IMPLICIT]
fixed.show("AutogradCPU", "AutogradCUDA")

# %%
# ``AutogradCPU`` is a runtime key, so a kernel under it takes precedence over every
# alias, on the CPU alone. Use it when one backend needs a different derivative. If we
# register the composite there, CPU calls get its gradients again. The CPU kernel then
# runs only when the autograd keys are skipped, as under ``inference_mode``:

library.impl("both", composite, "AutogradCPU")

with trace(ops.both) as calls:
    ops.both(x, y)
    with torch.inference_mode():
        ops.both(x, y)

assert [step.entry.source for step in calls.steps] == ["AutogradCPU", "CPU"]
calls

# %%
# The whole rule
# --------------
# Each autograd key belongs to one or more backends. Its row runs the implicit composite
# unless one of them has a kernel of its own, or there is an explicit composite. Sparse,
# quantized and a few other backends share ``AutogradOther``. If one of those has its
# own kernel, that row cannot suit both it and the rest, so PyTorch marks the row
# *ambiguous* and a call that reaches it fails.
#
# ``winner`` is the rule for these keys. It returns the registration that fills a row.

BACKENDS = {
    "AutogradCPU": {"CPU"},
    "AutogradCUDA": {"CUDA"},
    "AutogradXLA": {"XLA"},
    "AutogradOther": {"SparseCPU", "QuantizedCPU"},
}
NON_FUNCTIONAL = "CompositeExplicitAutogradNonFunctional"


def winner(key, registered):
    if key in registered:
        return key

    if key not in BACKENDS:  # A backend key.
        if NON_FUNCTIONAL in registered and key not in ("XLA", "SparseCPU"):
            return NON_FUNCTIONAL
        if EXPLICIT in registered:
            return EXPLICIT
        return IMPLICIT if IMPLICIT in registered else None

    has_own_kernel = bool(BACKENDS[key] & registered)
    if IMPLICIT in registered:
        if key == "AutogradOther" and has_own_kernel:
            return "ambiguous"
        if not has_own_kernel and EXPLICIT not in registered:
            return IMPLICIT
    return "Autograd" if "Autograd" in registered else "fallback"


# %%
# To test it, register every subset of twelve keys with the real dispatcher and read the
# table that it prints. The printout gives each kernel's source file, so we pass the key
# as the file name to see which registration won.

import itertools
import re

ROWS = [*BACKENDS, "CPU", "CUDA", "XLA", "SparseCPU", "QuantizedCPU", "MPS"]
CHOICES = [
    *("CPU", "CUDA", "XLA", "SparseCPU", "QuantizedCPU"),
    *("AutogradCPU", "AutogradXLA", "AutogradOther"),
    *("Autograd", IMPLICIT, EXPLICIT, NON_FUNCTIONAL),
]
library.define("probe(Tensor x) -> Tensor")


def real_table(registered):
    blocks = [torch._C._dispatch_library("IMPL", "alias", k, k, 0) for k in registered]
    for block, key in zip(blocks, registered, strict=True):
        block.impl("probe", key, torch.clone)
    dump = torch._C._dispatch_dump_table("alias::probe")
    for block in blocks:
        block.reset()
    found = re.findall(r"^(\w+): .*?(?:at (\w+):0|(fallback|ambiguous)\b)", dump, re.M)
    return {key: file or kind for key, file, kind in found}


subsets = [
    set(keys)
    for size in range(len(CHOICES) + 1)
    for keys in itertools.combinations(CHOICES, size)
]
for registered in subsets:
    table = real_table(registered)
    for key in ROWS:
        assert winner(key, registered) == table.get(key), (key, registered)

print(f"The rule holds for {len(ROWS)} rows in each of {len(subsets)} tables.")

# %%
# Two things the rule does not tell you
# -------------------------------------
# First, a sparse CPU tensor really carries ``AutogradCPU``, not ``AutogradOther``. A
# ``SparseCPU`` kernel does not change that row, so the implicit composite runs and the
# call never reaches the sparse kernel:

library.define("sparse(Tensor x) -> Tensor")
library.impl("sparse", torch.clone, IMPLICIT)
library.impl("sparse", torch.clone, "SparseCPU")

with trace(ops.sparse) as calls:
    ops.sparse(y.to_sparse())

assert [step.entry.source for step in calls.steps] == [IMPLICIT]
explain(ops.sparse).show("AutogradCPU", "AutogradOther", "SparseCPU")

# %%
# Second, the order of registration can matter. If an explicit composite is registered
# after an implicit one, PyTorch does not refresh the autograd rows. It prints the table
# that the rule gives, but calls go on using the old one. A late sparse, quantized or
# nested kernel can leave a row out of date in the same way.

library.define("late(Tensor x) -> Tensor")
library.impl("late", lambda x: x + 1, IMPLICIT)
library.impl("late", lambda x: x + 2, EXPLICIT)
library.define("early(Tensor x) -> Tensor")
library.impl("early", lambda x: x + 2, EXPLICIT)
library.impl("early", lambda x: x + 1, IMPLICIT)

zero = torch.zeros(())
assert (ops.late(zero), ops.early(zero)) == (1, 2)
print("explicit last: ", ops.late(zero))
print("explicit first:", ops.early(zero))
print(*explain(ops.late).notes)

# %%
# So give an operator an implicit composite or an explicit one, but not both.
#
# Before you register
# -------------------
# ``opsmith dispatch --register`` shows which rows a new kernel would change. It works
# on PyTorch's own operators too:

from opsmith.tutorial import shell

shell(
    "opsmith dispatch aten::linear --register XLA --key AutogradXLA XLA",
    containing="Was CompositeImplicitAutograd",
)

# %%
# The :doc:`explorer </reference/dispatch-explorer>` answers the same question in your
# browser. :doc:`autocast_vmap_and_compile` fills in the rows for three more features.
