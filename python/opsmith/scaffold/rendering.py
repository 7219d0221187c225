"""Make a project's files: the template's, adapted to an operator."""

import re
import subprocess
import tempfile
from pathlib import Path

from opsmith.build.toolchain import find_pip_program
from opsmith.paths import cpp_dir
from opsmith.scaffold import names
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.operator import Operator
from opsmith.scaffold.placeholder import Placeholder

_TEMPLATES = Path(__file__).parent / "templates"
_MARKER = re.compile(r"^[ \t]*(?://|#) (?:begin|end): \S+\n", re.MULTILINE)
_CPP_STYLE = (
    "{BasedOnStyle: Google, ColumnLimit: 88, DerivePointerAlignment: false, "
    "AllowShortFunctionsOnASingleLine: Inline, IncludeBlocks: Preserve}"
)


def template_files() -> dict[str, str]:
    """Read cpp/template, less the comments that mark the tutorials' listings."""
    root = cpp_dir("template")
    files = {}
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        if path.is_file() and not re.search(
            r"^build/|(__pycache__|_cache)/|\.pte$", name
        ):
            text = _MARKER.sub("", path.read_text(encoding="utf-8"))
            files[name] = text.rstrip("\n") + "\n"
    return files


def generated_files(operator: Operator) -> dict[str, str]:
    """Render the files that depend on the schema, and rename within the rest."""
    import jinja2

    package = names.package_name(operator.namespace)
    attribute = names.package_attribute(operator.name)
    renames = {
        'register_autograd("my_ops::scaled_add': (
            f'register_autograd("{operator.kernel.qualified_name}'
        ),
        "torch.ops.my_ops.scaled_add": "torch.ops."
        + operator.qualified_name.replace("::", "."),
        "my_ops::scaled_add": operator.qualified_name,
        "scaled_add": attribute,
        "my_ops": package,
        "MY_OPS": package.upper(),
    }
    pattern = re.compile("|".join(map(re.escape, renames)))
    files = {
        name: pattern.sub(lambda match: renames[match[0]], text)
        for name, text in template_files().items()
    }

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(cpp_string=_cpp_string, python_string=repr)
    environment.globals.update(
        op=operator,
        kernel=operator.kernel,
        # A wrapped operator with no result returns an empty one, unknown to the core.
        outs=operator.kernel.outs if operator.results else [],
        placeholder=Placeholder(operator),
        package=package,
        attribute=attribute,
        cpp_namespace=names.cpp_namespace(operator.namespace),
    )
    for template in environment.list_templates(extensions=["jinja"]):
        if not template.startswith("macros"):
            files[template.removesuffix(".jinja")] = environment.get_template(
                template
            ).render()
    if not operator.is_wrapper:
        del files["my_ops/wrapper.py"]
    if operator.mutated:
        del files["my_ops/gradient.py"]
    return _formatted(
        {re.sub("^my_ops/", f"{package}/", n): t for n, t in files.items()}
    )


def write_files(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _cpp_string(text: str) -> str:
    plain = re.sub(r'(["\\])|(?<=\?)(\?)', lambda match: "\\" + match[0], text)
    escaped = (
        chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in plain.encode()
    )
    return f'"{"".join(escaped)}"'


def _formatted(files: dict[str, str]) -> dict[str, str]:
    """Let the usual formatters wrap the lines, whose length the names decide."""
    cpp = [name for name in files if name.startswith(("core/", "bindings/"))]
    with tempfile.TemporaryDirectory() as scratch:
        write_files(files, Path(scratch))
        for command in (
            [
                str(find_pip_program("clang-format")),
                "-i",
                f"--style={_CPP_STYLE}",
                *cpp,
            ],
            [str(find_pip_program("ruff")), "format", "--isolated", "--no-cache"],
        ):
            result = subprocess.run(
                command, cwd=scratch, capture_output=True, text=True
            )
            if result.returncode:
                raise ScaffoldError(f"The generated code is not valid: {result.stderr}")
        return {
            name: (Path(scratch) / name).read_text(encoding="utf-8") for name in files
        }
