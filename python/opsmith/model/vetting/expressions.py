"""Sizes and guards, which a model holds as Python source. Only arithmetic passes."""

import ast
import builtins
import math
import re
from collections.abc import Callable

import sympy

from opsmith.model.vetting.refusal import Untrusted

_ARITHMETIC = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.keyword, ast.Load),
)
# An input, by its path among the arguments, or one of its sizes.
_INPUT = re.compile(
    r"""L(\[(-?\d+|'[^'"]*')\]|\.[^\W_]\w*)+(\.(size|stride)\(\)\[\d+\]|\.storage_offset\(\))?"""
)
_GUARD_FUNCTIONS = {
    *("abs", "min", "max", "round", "int", "float", "bool", "pow"),
    *(f"math.{name}" for name in dir(math) if not name.startswith("_")),
    *(f"torch.sym_{name}" for name in ("float", "int", "min", "max", "not", "ite")),
    "torch._sym_sqrt",
}


def vet_size(text: str) -> None:
    """A size is what SymPy prints, as in ``Mul(Integer(2), Symbol('s0'))``."""
    if not _is_made_of(text, _is_size):
        raise Untrusted("size", text)


def vet_guard(text: str) -> None:
    """A guard is a condition on the inputs, as in ``L['x'].size()[0] % 2 == 0``."""
    if not _is_made_of(text, _is_guard):
        raise Untrusted("guard", text)


def _is_made_of(text: str, is_allowed: Callable[[ast.AST], bool]) -> bool:
    # PyTorch edits the text, and puts it between quotes, so it must read only one way.
    if re.search(r'["\\#]', text) or not text.isprintable():
        return False
    try:
        return is_allowed(ast.parse(text, mode="eval").body)
    except SyntaxError:
        return False


def _is_size(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=int() | float()):
            return True
        case ast.Name(id=name):
            # Any other name becomes a symbol, or a function that does nothing.
            meaning = getattr(sympy, name, getattr(builtins, name, sympy.Basic))
            kind = meaning if isinstance(meaning, type) else type(meaning)
            return name.isascii() and issubclass(kind, sympy.Basic)
        case ast.Call(
            ast.Name(id="Symbol" | "Float"), [ast.Constant(str(word))], named
        ):
            return bool(re.fullmatch(r"[\w.+-]+", word)) and all(map(_is_size, named))
        case ast.Call(func=ast.Name()):
            return all(map(_is_size, ast.iter_child_nodes(node)))
    return _is_arithmetic(node, _is_size)


def _is_guard(node: ast.AST) -> bool:
    if _INPUT.fullmatch(text := ast.unparse(node)) or text in ("inf", "math.inf"):
        return True
    match node:
        case ast.Constant(value=value):
            return not re.search("['\"]", str(value))
        case ast.Call(func=function, args=arguments, keywords=[]):
            is_known = ast.unparse(function) in _GUARD_FUNCTIONS
            return is_known and all(map(_is_guard, arguments))
    return _is_arithmetic(node, _is_guard)


def _is_arithmetic(node: ast.AST, is_allowed: Callable[[ast.AST], bool]) -> bool:
    parts = ast.iter_child_nodes(node)
    return isinstance(node, _ARITHMETIC) and all(map(is_allowed, parts))
