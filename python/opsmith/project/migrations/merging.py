"""Put the modules of a flat operator together, as its one module."""

import ast
import re
from collections.abc import Iterator, Mapping

_IMPORTS = (ast.Import, ast.ImportFrom)


def merged(modules: Mapping[str, str], package: str) -> str | None:
    """Join texts, given by their modules' names, unless that could change what they do."""
    siblings = {f"{package}.{name}" for name in modules}
    meanings: dict[str, str] = {}
    imports: dict[str, None] = {}
    bodies = []
    for name, text in modules.items():
        text = re.sub(
            r"\bfrom \.(\w*)", lambda m: f"from {package}.{m[1]}".rstrip("."), text
        )
        try:
            statements = ast.parse(text).body
        except (SyntaxError, ValueError):
            return None
        if re.search(r"__(file|name|package|future)__|import \*|\bfrom \.", text):
            return None
        lines, is_leading = text.splitlines(keepends=True), True
        for node in statements:
            own = slice(node.lineno - 1, node.end_lineno)
            source = "".join(lines[own])
            if isinstance(node, ast.ImportFrom) and node.module in siblings:
                if any(alias.asname for alias in node.names) or ";" in source:
                    return None
                lines[own] = [""] * len(lines[own])
                continue
            for bound, meaning in _bindings(node, name):
                if meanings.setdefault(bound, meaning) != meaning:
                    return None
            if node is statements[0] and ast.get_docstring(ast.Module([node], [])):
                lines[own] = [
                    f"# {line}".replace('"""', "").rstrip() + "\n"
                    for line in lines[own]
                ]
            elif is_leading := is_leading and isinstance(node, _IMPORTS):
                imports[source] = None
                lines[own] = [""] * len(lines[own])
        bodies.append(
            re.sub(r"\A((?:#.*\n)+?)(?:#\n)?\n+", r"\1\n\n", "".join(lines).strip())
        )
    whole = "\n\n\n".join(["".join(imports).strip(), *bodies]).lstrip() + "\n"
    # The package imports this module, which therefore cannot use much of the package.
    uses_package = rf"(from|import) {package}\b(?!\.tracing | import tracing$)"
    return None if re.search(uses_package, whole, re.M) else whole


def _bindings(node: ast.AST, module: str) -> Iterator[tuple[str, str]]:
    """Yield each global name that a statement binds, and what to."""
    if isinstance(node, _IMPORTS):
        for alias in node.names:
            origin = getattr(node, "module", None)
            name = (
                alias.name if origin or alias.asname else alias.name.partition(".")[0]
            )
            yield alias.asname or name, f"{origin}.{name}"
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name, module
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id, module
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bindings(child, module)


def forwarding(modules: Mapping[str, str], package: str) -> str:
    """Return a module that stands for modules which stay where they are."""
    imports = "".join(
        f"from {package}.reference import reference  # noqa: F401\n"
        if name == "reference"
        else f"import {package}.{name}  # noqa: F401\n"
        for name in reversed(list(modules))
        if name != "samples"
    )
    samples = f"def samples():\n    from {package}.samples import samples\n\n    return samples()\n"
    return f"{imports}\n\n{samples}" if "samples" in modules else imports
