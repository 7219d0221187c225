"""A false or malformed entry fails on the exporting machine."""

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from helpers import replace, run_python, write

from opsmith.delegate import (
    Features,
    Layout,
    Prepack,
    Registry,
    RegistryError,
    builtin_registry,
)
from opsmith.delegate.partitioner import RegistryPartitioner

aten = torch.ops.aten

COSINE = """
    #include "each_element.glsl"
    T compute(ivec4 at) { return cos(self_get(at)); }
"""


def registry_of(operator, **fields):
    registry = Registry()
    registry.register(operator)(lambda name: Features(**fields))
    return registry


def test_an_operator_registered_twice_leaves_the_registry_as_it_was():
    registry = builtin_registry()
    before = dict(registry)
    for operators in ([aten.cos.default, aten.relu.default], ["aten::cos.default"] * 2):
        with pytest.raises(
            RegistryError, match=r"aten::(relu|cos) is registered twice"
        ):
            registry.register(*operators)(lambda name: Features(shader="any.glsl"))
        assert dict(registry) == before


@pytest.mark.parametrize(
    ("operator", "fields", "message"),
    [
        (aten.cos, {}, "not an overload"),
        ("aten::cosine", {}, "no operator 'aten::cosine'"),
        ("cos", {}, "no operator 'cos'"),
        (aten.cos_.default, {}, "return one tensor and change none"),
        (aten.max.dim, {}, "return one tensor and change none"),
        (aten.cat.default, {"inputs": ("tensors",)}, "list of tensors"),
        (aten.mm.default, {}, "mat2 is missing from its inputs"),
        (aten.cos.default, {"inputs": ("x",)}, "no argument x; it has self"),
        (aten.cos.default, {"inputs": "self"}, "inputs must be a list or tuple"),
        (aten.cos.default, {"scalars": ("alpha",)}, "no argument alpha"),
        (aten.cos.default, {"dtypes": ()}, "at least one dtype"),
        (aten.cos.default, {"layouts": ("texture",)}, "members of Layout"),
        (aten.cos.default, {"integers": {"a b": len}}, "cannot be a name in GLSL"),
        (aten.cos.default, {"integers": dict.fromkeys("abcdefghi")}, "at most 8"),
        (
            aten.cos.default,
            {"prepacks": {"w": Prepack(len)}},
            "prepacks w, which is not",
        ),
        ("later::op", {"inputs": list("abcdef")}, "at most 5 inputs"),
    ],
)
def test_a_malformed_entry(operator, fields, message):
    with pytest.raises(RegistryError, match=message):
        registry_of(operator, shader="any.glsl", **fields)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32], ids=str)
def test_a_dtype_without_a_shader_stops_the_export(require, export, tmp_path, dtype):
    require("vulkan")
    shader = write(tmp_path / "cos.glsl", COSINE)
    registry = registry_of(
        aten.cos.default, shader=shader, dtypes=(torch.float32, dtype)
    )
    with pytest.raises(
        RegistryError, match=f"aten::cos claims {dtype} in BUFFER"
    ) as error:
        to_edge_transform_and_lower(
            export(torch.cos, torch.randn(3)),
            partitioner=[RegistryPartitioner(registry)],
        )
    assert "claims torch.float32" not in str(error.value)


@pytest.mark.parametrize(
    ("operator", "layout", "message"),
    [
        ("aten::_softmax", Layout.TEXTURE, "out_set"),
        ("aten::linear", Layout.TEXTURE_BY_COLUMN, "last dimension must be packed"),
    ],
)
def test_a_layout_without_a_shader(require, changed, operator, layout, message):
    require("vulkan")
    registry = changed(
        lambda name, _: {"layouts": (layout,)} if name == operator else {}
    )
    with pytest.raises(
        RegistryError, match=f"{operator} claims .* {layout}.*\n.*{message}"
    ):
        registry.check()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "does not exist"),
        ("", "has no shader"),
        (
            "layout(binding = 2) buffer More { float more[]; };"
            "void main() { out_set(ivec4(0), more[0]); }",
            "binding that is not one of its inputs",
        ),
        (
            "void main() { out_set(ivec4(0), float(sqrt(double(self_get(ivec4(0)))))); }",
            "optional device feature",
        ),
    ],
)
def test_a_shader_that_could_not_run(require, tmp_path, text, message):
    require("vulkan")
    if text is not None:
        write(tmp_path / "cos.glsl", text)
    with pytest.raises(RegistryError, match=message):
        registry_of(aten.cos.default, shader=tmp_path / "cos.glsl").check()


def test_a_users_operator_follows_edits_to_what_it_includes(lower, tmp_path):
    folder = tmp_path / "my shadérs"
    included = write(folder / "wave.glsl", "T wave(T x) { return cos(x); }")
    text = '#include "wave.glsl"' + COSINE.replace("cos(", "wave(")
    registry = registry_of(aten.cos.default, shader=write(folder / "cos.glsl", text))
    x = torch.randn(3, 5)
    lower(torch.cos, x, registry=registry).assert_matches_eager(x)
    replace(included, "cos", "sin")
    torch.testing.assert_close(
        lower(torch.cos, x, registry=registry).run(x)[0], x.sin()
    )


def test_a_prepack_of_the_wrong_dtype_stops_the_export(lower, changed):
    wrong = {"prepacks": {"weight": Prepack(lambda given: given["weight"].double())}}
    registry = changed(lambda name, _: wrong if name == "aten::linear" else {})
    with pytest.raises(RegistryError, match=r"must prepack weight as torch\.float32"):
        x, weight = torch.randn(2, 4), torch.randn(3, 4)
        lower(torch.nn.functional.linear, x, constants=[weight], registry=registry)


def test_checking_without_glslc_says_what_to_install():
    output = run_python(
        """
        import sys
        from opsmith.build import ToolchainError
        from opsmith.delegate import builtin_registry
        assert "executorch.exir" not in sys.modules
        try:
            builtin_registry().check()
        except ToolchainError as error:
            print(error)
        """,
        env={"PATH": ""},
        fresh=True,
    )
    assert "install glslc" in output
