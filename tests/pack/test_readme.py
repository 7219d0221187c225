"""What a packed folder tells the app team about a model's call."""

import torch
from torch.export import Dim

from opsmith.model.plain import plain_model
from opsmith.model.ports import Port, Signature
from opsmith.model.reference import Reference
from opsmith.model.signature import signature_of
from opsmith.model.trials import trials_of
from opsmith.pack.phone_calls import kotlin_call, swift_call
from opsmith.pack.rendering import Frame
from opsmith.pack.runtime import Runtime
from opsmith.pte import Method, Value
from opsmith.system import literals


def declared(*shape):
    return Value(
        "Tensor", "float32", shape, (0,) * len(shape), tuple(range(len(shape)))
    )


def test_the_signature_has_names_limits_ties_and_state():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, audio, gain):
            twice = torch.cat([audio, audio]) * gain + self.calls.add_(1)
            return {"twice": twice, "spectrum": torch.fft.fft(audio.sum(0))}

    shapes = ({0: Dim("frames", min=2, max=9)}, None)
    exported = torch.export.export(
        Model(), (torch.rand(4, 6), 3), dynamic_shapes=shapes
    )
    inputs, outputs = (declared(9, 6), Value("Int")), (declared(18, 6), declared(6, 2))
    method = Method("forward", inputs, outputs, (), (), 0, frozenset())
    reference = Reference(exported)
    found = signature_of(reference, method, trials_of(reference)[0])
    assert [(p.name, p.type, *p.notes) for p in (*found.inputs, *found.outputs)] == [
        ("audio", "float32 [2..9, 6], contiguous", "size 0 is `n`"),
        ("gain", "Int", "always 3"),
        ("result['twice']", "float32 [4..18, 6], contiguous", "size 0 is `2*n`"),
        (
            "result['spectrum']",
            "float32 [6, 2], contiguous",
            "complex, as pairs of a real and an imaginary part",
        ),
    ]
    assert found.has_state and not found.is_random
    assert (
        "Tensor.fromBlob(audioData, longArrayOf(4, 6))),\n  EValue.from(3L)"
        in kotlin_call(found)
    )
    assert "Tensor(audioData, shape: [4, 6]),\n  3," in swift_call(found)


def test_a_model_that_is_exported_again_keeps_its_least_sizes():
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return x.sum(), y.sum()

    batch = Dim("batch", max=8)
    shapes = (
        {0: batch, 1: Dim("pairs", min=2, max=8), 2: Dim.DYNAMIC(max=8)},
        {0: Dim("long", min=3, max=8), 1: Dim("short", min=1, max=8)},
    )
    inputs = (torch.rand(4, 5, 6), torch.rand(7, 3))
    plain = plain_model(torch.export.export(Model(), inputs, dynamic_shapes=shapes))
    tried = [trial.inputs for trial in trials_of(Reference(plain.exported))]
    least = [
        [min(call[at].shape[dim] for call in tried) for dim in own]
        for at, own in enumerate(shapes)
    ]
    assert least == [[1, 2, 2], [3, 1]]


def test_a_layout_that_kotlin_cannot_pass_is_named():
    image = Port("image", "", "float32", (1, 3, 4, 5), (0, 2, 3, 1))
    signature = Signature([image], [], False, False)
    assert "cannot make tensors that are not contiguous" in kotlin_call(signature)
    assert "dimensionOrder: [0, 2, 3, 1]" in swift_call(signature)


def test_a_templates_text_stays_text():
    text = '"${x}\\(y)\n\f\\f'
    assert literals.kotlin_string(text) == r'"\"\${x}\\(y)\n\u000c\\f"'
    assert literals.swift_string(text) == r'"\"${x}\\(y)\n\u{c}\\f"'


def test_the_check_of_inputs_holds_sizes_that_must_agree():
    sizes = [(2, 8, "s0"), (3, 3, "3")]
    ports = [Port(name, "", "float32", sizes=sizes) for name in ("image", "bias")]
    facts = {"signature": Signature(ports, [], False, False)}
    frame = Frame("app", Runtime([], [], 0, False), False, "model.md", facts)
    header = frame.render("inputs.h")
    assert (
        'if (size(1, 0) != size(0, 0)) return "dimension 0 of input 1 (bias) must be that of'
        in header
    )
    assert "if (size(1, 1) != 3)" in header
