import functools
import gc
from dataclasses import dataclass, replace

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from executorch.runtime import Runtime

from opsmith.delegate import Registry, Report, builtin_registry, load_backend
from opsmith.delegate.partitioner import RegistryPartitioner, planned_graph


class Function(torch.nn.Module):
    """A function as a module. Its constants come after its inputs."""

    def __init__(self, function, constants=()):
        super().__init__()
        self.function = function
        self.constants = torch.nn.ParameterList(
            torch.nn.Parameter(constant, requires_grad=False) for constant in constants
        )

    def forward(self, *inputs):
        return self.function(*inputs, *self.constants)


@dataclass
class Lowered:
    model: torch.nn.Module
    report: Report
    graphs: list
    buffer: bytes
    method = None

    def run(self, *inputs):
        if self.method is None:
            self.program = Runtime.get().load_program(self.buffer)
            self.method = self.program.load_method("forward")
        return self.method.execute(inputs)

    def assert_matches_eager(self, *inputs, tolerance=2e-5):
        expected = self.model(*inputs)
        torch.testing.assert_close(
            list(self.run(*inputs)),
            [expected] if isinstance(expected, torch.Tensor) else list(expected),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
        )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def operators_listed_once(monkeypatch):
    """PyTorch looks up every composite operator 200 times in a lowering, in case of new ones."""
    module, name = torch._export.utils, "_materialize_cpp_cia_ops"
    if hasattr(module, name):
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name)))


@pytest.fixture
def export():
    def export(function, *inputs, constants=(), dynamic=None):
        model = Function(function, constants)
        shapes = (tuple(dynamic),) if dynamic else None
        return torch.export.export(model, inputs, dynamic_shapes=shapes)

    return export


@pytest.fixture
def changed():
    """Return the built-in registry, with the fields that `change` gives replaced."""

    def changed(change):
        builtin, registry = builtin_registry(), Registry()
        registry.register(*builtin)(
            lambda name: replace(builtin[name], **change(name, builtin[name]))
        )
        return registry

    return changed


@pytest.fixture
def lower(require, export, monkeypatch, capfd):
    """Lower a function for the device. Validation is on, and has to stay silent."""
    require("vulkan")
    monkeypatch.setenv("OPSMITH_VULKAN_VALIDATE", "1")
    load_backend()
    made = []

    def lower(function, *inputs, constants=(), dynamic=None, registry=None):
        exported = export(function, *inputs, constants=constants, dynamic=dynamic)
        partitioner = RegistryPartitioner(registry)
        edge = to_edge_transform_and_lower(exported, partitioner=[partitioner])
        parts = get_lowered_backend_modules(edge.exported_program().graph_module)
        assert len(parts) == partitioner.report.partitions
        graphs = [planned_graph(part.original_module) for part in parts]
        model, buffer = Function(function, constants), edge.to_executorch().buffer
        made.append(Lowered(model, partitioner.report, graphs, buffer))
        return made[-1]

    yield lower
    # Closing the device is when the layers report what leaked.
    for lowered in made:
        lowered.method = lowered.program = None
    gc.collect()
    assert "Vulkan validation" not in capfd.readouterr().err
