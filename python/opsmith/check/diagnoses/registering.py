"""What PyTorch's refusal of a registration means. Its own message is the evidence."""

import re

_THROWN = re.compile(r"what\(\):\s*(.*?)(?:\nException raised from|\Z)", re.DOTALL)
_MAX_CHARACTERS = 500
_FIXES = {
    "Inferred operator schema|Mismatch in kernel C\\+\\+ signatures": (
        "Give the kernel the schema's parameters and results, in the same order. It takes "
        "a number, a SymInt too, by value."
    ),
    "Explicitly provided namespace": (
        "Leave the namespace out of the name, or make it that of the block."
    ),
    "Cannot define an operator inside": "Move m.def() into a TORCH_LIBRARY block.",
    "Only a single TORCH_LIBRARY": "Use TORCH_LIBRARY_FRAGMENT for all blocks but one.",
    "same name and overload name multiple times": (
        "Define each schema once. Two schemas of one name need overload names, as in name.dim."
    ),
    "unknown type specifier|expected .* but found|invalid numeric default|non-default": (
        "Correct the schema. It has PyTorch's types, such as Tensor, int, float, int[] and "
        "Tensor?, and not those of C++ or Python."
    ),
    "infer_schema": (
        "Annotate each parameter and the result with a type that a schema has, such as "
        "Tensor, int, float or Sequence[int]."
    ),
}


def thrown_in(log: str) -> str:
    """Return the message of the C++ exception that ended a process, if one did."""
    found = _THROWN.search(log)
    return in_a_line(found[1]) if found else ""


def in_a_line(message: str) -> str:
    text = " ".join(re.sub(r"~+ <--- HERE", "", message).split())
    return f"{text[:_MAX_CHARACTERS].rstrip('.')}{'...' if text[_MAX_CHARACTERS:] else '.'}"


def fix_for(message: str) -> str:
    fixes = (fix for sign, fix in _FIXES.items() if re.search(sign, message, re.I))
    return next(fixes, "")
