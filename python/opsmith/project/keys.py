"""The keys of opsmith.toml, and what each may hold."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as schemas

from opsmith.project.description import DELEGATES, FORMAT
from opsmith.system.paths import REWRITES_DIR

MAX_OPERATORS = 200
FAMILIES = tuple(file.stem for file in sorted(REWRITES_DIR.glob("families/[!_]*.py")))
EDITS = ("decompose", "float32", "contiguous")
SKIPPABLE = (
    *("sizes", "ranks", "0-d", "mismatches"),
    *("strides", "alignment", "aliasing", "dtypes"),
    *("numbers", "integers", "large-values", "tiny-values", "nan", "infinity"),
    *("zeros", "ties", "threads", "leaks", "huge", "cortex-m"),
)

Keys = Mapping[str, CoreSchema]


def must(demand: str, *choices: CoreSchema) -> CoreSchema:
    """Accept any of ``choices``, and otherwise say that the value must do as demanded."""
    either = schemas.union_schema(list(choices))
    return schemas.custom_error_schema(
        either, "must", custom_error_message=f"must {demand}"
    )


def _form(pattern: str, example: str, *others: CoreSchema) -> CoreSchema:
    matching = schemas.str_schema(pattern=f"^{pattern}$")
    return must(f'be a string of the form "{example}"', matching, *others)


def _one_of(words: tuple[str, ...]) -> CoreSchema:
    quoted = " or ".join(f'"{word}"' for word in words)
    return must(f"be {quoted}", schemas.literal_schema(list(words)))


def _table(keys: Keys) -> CoreSchema:
    def refuse_unknown(table: object) -> object:
        if not isinstance(table, dict):
            raise ValueError(f" must be a table, got {table!r}.")
        for key in (key for key in table if key not in keys):
            close = difflib.get_close_matches(key, keys, n=1)
            hint = f"Did you mean {close[0]}?" if close else ""
            hint = hint or f"The keys are {', '.join(keys)}."
            raise ValueError(f".{key} is not a known key. {hint}")
        return table

    fields = {k: schemas.typed_dict_field(v, required=False) for k, v in keys.items()}
    known = schemas.typed_dict_schema(fields)
    return schemas.no_info_before_validator_function(refuse_unknown, known)


_STRINGS = schemas.list_schema(schemas.str_schema())
_FALSE = schemas.literal_schema([False])
_STRING = must("be a string", schemas.str_schema())
_BOOL = must("be true or false", schemas.bool_schema())
_WORDS = must("be a string, or a list of them", _STRINGS, schemas.str_schema())
_FUNCTION = _form(r"[\w.]+:[\w.]+", "module:function")
_FUNCTION_OR_FALSE = _form(r"[\w.]+:[\w.]+", "module:function", _FALSE)
_MODULE = _form(r"\w[\w.]*", "package.module")
_TOLERANCE = must("be a number from 0 to 1", schemas.float_schema(ge=0, lt=1))
_ROLES = ("kernel", "torch", "executorch", "fake", "gradient", "runner")
_FILES = _table(dict.fromkeys(_ROLES, _STRING))
OPERATOR_NAME = _form(r"[A-Za-z_]\w*::[A-Za-z_]\w*(\.\w+)?", "namespace::name")
_OPERATOR_NAMES = must(
    'be a list of names of the form "namespace::name"',
    schemas.list_schema(OPERATOR_NAME),
)

#: An operator takes these from the top of the file unless it has its own.
_SETTINGS = {
    "gradients": must(
        "be false, or a list of strings", schemas.bool_schema(), _STRINGS
    ),
    "dynamic": _BOOL,
    "tolerance": _TOLERANCE,
    "stack_bytes": must(
        "be a whole number from 1 to 4000000", schemas.int_schema(ge=1, le=4_000_000)
    ),
    "budget": _table(
        {
            "calls": must(
                "be a whole number from 10 to 1000000",
                schemas.int_schema(ge=10, le=10**6),
            ),
            "elements": must(
                "be a whole number from 100 to 100000000",
                schemas.int_schema(ge=100, le=10**8),
            ),
        }
    ),
    "skip": must(
        f"be a list of some of {', '.join(SKIPPABLE)}",
        schemas.list_schema(schemas.literal_schema(list(SKIPPABLE))),
    ),
}
_TOP = {
    "format": must("be a whole number", schemas.int_schema()),
    **_SETTINGS,
    "python": _table(
        {"module": _MODULE}
        | dict.fromkeys(("reference", "samples"), _FUNCTION)
        | dict.fromkeys(("model", "lower"), _FUNCTION_OR_FALSE)
    ),
    "model": _table(
        {
            "tolerance": _TOLERANCE,
            "delegate": _one_of(DELEGATES),
            "rewrites": must(
                f"be a list of some of {', '.join(FAMILIES)}",
                schemas.list_schema(_one_of(FAMILIES)),
            ),
            "seed": must("be a whole number", schemas.int_schema()),
            "per_operator": must(
                f"be a table from operators' names to {' or '.join(EDITS)}",
                schemas.dict_schema(OPERATOR_NAME, _one_of(EDITS)),
            ),
        }
        | dict.fromkeys(("undelegated", "keep"), _OPERATOR_NAMES)
        | dict.fromkeys(("contiguous", "float32", "fuse_quantization"), _BOOL)
    ),
    "build": _table(
        dict.fromkeys(("source", "setup"), _STRING)
        | dict.fromkeys(("torch", "executorch"), _WORDS)
        | {"runner": must("be a string, or false", schemas.str_schema(), _FALSE)}
        | {"options": must("be a table", schemas.dict_schema())}
    ),
    "files": _FILES,
    "operators": schemas.any_schema(),
}
_ANY = {**_SETTINGS, "reference": _FUNCTION, "samples": _FUNCTION, "files": _FILES}
_EXISTING = {"name": OPERATOR_NAME, "lowers_to": OPERATOR_NAME, **_ANY}
_GENERATED = {
    "schema": _STRING,
    "dtypes": must(
        "be a table of strings, or of lists of them",
        schemas.dict_schema(values_schema=_WORDS),
    ),
    "scratch": _BOOL,
    "parallel": _BOOL,
    "bounded": _WORDS,
    "gradient_of": _STRING,
    "defined_by": _MODULE,
    **_ANY,
}


def validate_top(table: dict[str, Any], **more: CoreSchema) -> None:
    """Check all but the operators, with ``more`` keys allowed, or raise ValueError."""
    _validate(table, _TOP | more)


def validate(table: dict[str, Any]) -> None:
    """:raises ValueError: A key is unknown, missing, or holds the wrong thing."""
    validate_top(table)
    operators, python = table.get("operators", []), table.get("python", {})
    is_for_model = "module" in python and table.get("format") == FORMAT
    least = 0 if is_for_model else 1
    if not isinstance(operators, list) or not least <= len(operators) <= MAX_OPERATORS:
        raise ValueError(
            f"it must have {least} to {MAX_OPERATORS} [[operators]] tables."
        )
    if not operators or any("schema" in o for o in operators if isinstance(o, dict)):
        module = {"python.module": _form(r"[A-Za-z]\w*", "package")}
        _validate({"python.module": python.get("module")}, module)
    for own in operators:
        exists = isinstance(own, dict) and "name" in own
        _validate(
            {"operators": own},
            {"operators": _table(_EXISTING if exists else _GENERATED)},
        )
        if exists and "samples" not in own | python:
            raise ValueError(
                'operators.samples is missing; give it as "module:function".'
            )
        if not exists and "schema" not in own:
            raise ValueError("each of the [[operators]] needs a schema, or a name.")


def _validate(table: dict[str, Any], keys: Keys) -> None:
    try:
        SchemaValidator(_table(keys)).validate_python(table, strict=True)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"]))
        if error["type"] == "must":
            given = "nothing" if error["input"] is None else repr(error["input"])
            raise ValueError(f"{key} {error['msg']}, got {given}.") from None
        raise ValueError(f"{key}{error['ctx']['error']}".lstrip(".")) from None
