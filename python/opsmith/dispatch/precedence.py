"""The dispatcher's rule for filling one row of a table, with the reason spelled out."""

import re
from collections.abc import Mapping

from opsmith._upstream import dispatcher
from opsmith._upstream.dispatcher import Kernel
from opsmith.dispatch.rows import AMBIGUOUS, FALLBACK, Entry

IMPLICIT = "CompositeImplicitAutograd"
_EXPLICIT = "CompositeExplicitAutograd"
_NON_FUNCTIONAL = "CompositeExplicitAutogradNonFunctional"
_NESTED = "CompositeImplicitAutogradNestedTensor"
_STRONGEST_FIRST = (
    _NON_FUNCTIONAL,
    _EXPLICIT,
    _NESTED,
    IMPLICIT,
    "Autograd",
    "FuncTorchBatchedDecomposition",
)


def resolve(
    key: str, kernels: Mapping[str, Kernel], fallbacks: Mapping[str, Kernel]
) -> Entry:
    """Choose the kernel for a runtime key, given an operator's registrations."""
    candidates = [key] if key in kernels else []
    candidates += [
        alias for alias in _STRONGEST_FIRST if alias in kernels and _covers(alias, key)
    ]

    aside = ""
    if candidates[:1] == [IMPLICIT] and (rival := _backend_kernel(key, kernels)):
        if key == "AutogradOther" and rival != _EXPLICIT:
            why = (
                f"Several backends share this key. {rival} has its own kernel and the "
                f"others need {IMPLICIT}, so a call that gets here fails. Register under "
                "AutogradOther to settle it."
            )
            return Entry(key, AMBIGUOUS, why)
        aside = f"{IMPLICIT} steps aside because of the {rival} kernel."
        del candidates[0]

    if candidates:
        source, *losers = candidates
        kernel = kernels[source]
        why = _why_registered(key, source, kernel, losers)
        if source == key and (above := _hidden_by(key, kernels)):
            why += f" But its tensors meet {above} first, where the composite runs."
        elif source in (_NON_FUNCTIONAL, _EXPLICIT):
            why += _behind_implicit(key, kernels)
    elif key in fallbacks:
        source, kernel = FALLBACK, fallbacks[key]
        why = _why_fallback(key, kernel)
    else:
        why = "No kernel covers this key, so a call that reaches it fails."
        return Entry(key, None, f"{aside} {why}".strip())
    return Entry(
        key, source, f"{aside} {why}".strip(), kernel.location, kernel.fallthrough
    )


def _covers(alias: str, key: str) -> bool:
    if key == dispatcher.UNDEFINED:
        return alias in (_NON_FUNCTIONAL, _EXPLICIT, IMPLICIT)
    return key in dispatcher.aliases()[alias]


def _is_autograd(key: str) -> bool:
    return key in dispatcher.aliases()["Autograd"]


def _backend_kernel(key: str, kernels: Mapping[str, Kernel]) -> str | None:
    """Name a kernel that keeps the implicit composite out of this row."""
    rivals = (*dispatcher.backends_below(key), _EXPLICIT)
    return next((rival for rival in rivals if rival in kernels), None)


def _hidden_by(key: str, kernels: Mapping[str, Kernel]) -> str | None:
    """Name an autograd row that runs the composite in front of this key's kernel.

    The rule files sparse and quantized keys under AutogradOther, but their tensors
    carry the autograd key of their device.
    """
    found = re.fullmatch(r"(?:SparseCsr|Sparse|Quantized)(\w+)", key)
    if found and dispatcher.backends_below(above := f"Autograd{found[1]}"):
        return above if resolve(above, kernels, {}).source == IMPLICIT else None
    return None


def _behind_implicit(key: str, kernels: Mapping[str, Kernel]) -> str:
    """Warn that a call may not get as far as the explicit composite in this row."""
    above = f"Autograd{re.sub(r'^(SparseCsr|Sparse|Quantized)', '', key)}"
    if above not in dispatcher.runtime_keys():
        return ""
    if resolve(above, kernels, {}).source == IMPLICIT:
        return f" But a call meets {above} first, where the implicit composite runs."
    others = {name: kernel for name, kernel in kernels.items() if name != _EXPLICIT}
    if resolve(above, others, {}).source == IMPLICIT:
        return (
            f" But if {_EXPLICIT} was registered after the implicit composite, a call can "
            f"still run that one, at {above}."
        )
    return ""


def _why_registered(key: str, source: str, kernel: Kernel, losers: list[str]) -> str:
    if source == key:
        why = "Registered under this very key"
    else:
        why = f"No {key} kernel, so this alias fills in"
    sentences = [f"{why}, ahead of {' and '.join(losers)}." if losers else f"{why}."]
    if kernel.fallthrough:
        sentences.append("It is a fallthrough, so a call goes on to the next key.")
    elif source in (IMPLICIT, _NESTED) and _is_autograd(key):
        sentences.append("Gradients come from the operators that it calls.")
    if kernel.overrides:
        sentences.append(
            f"It overrides the kernel from {kernel.overrides.rpartition('/')[2]}."
        )
    return " ".join(sentences)


def _why_fallback(key: str, kernel: Kernel) -> str:
    if kernel.fallthrough:
        return "No kernel here, and the fallback skips this key."
    if _is_autograd(key):
        return "No autograd kernel, so the fallback runs, which knows no derivative."
    if key == "Meta":
        return (
            "No kernel here, so the fallback raises an error that asks for a fake one."
        )
    if key == "FuncTorchBatched":
        return "No batching rule, so the fallback loops over the batch."
    return "No kernel here, so the fallback that serves every operator runs."
