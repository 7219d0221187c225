"""The half of the delegate that runs at export. ExecuTorch finds it by its class name."""

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

from opsmith.delegate.graph import FEATURES_KEY, Graph, graph_of
from opsmith.delegate.passes import insert_transitions, prepack_constants
from opsmith.delegate.serialize import serialize
from opsmith.errors import OpsmithError


def planned_graph(partition: ExportedProgram) -> Graph:
    """Return the steps that the device will run for a partition."""
    for node in partition.graph.nodes:
        if node.op == "call_function" and FEATURES_KEY not in node.meta:
            raise OpsmithError(
                f"{node.name} has no entry: lower the program with RegistryPartitioner."
            )
    graph = graph_of(partition)
    insert_transitions(graph)
    prepack_constants(graph)
    return graph


# begin: preprocess
class OpsmithVulkan(BackendDetails):  # type: ignore[misc]
    @staticmethod
    def preprocess(
        partition: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> PreprocessResult:
        return PreprocessResult(processed_bytes=serialize(planned_graph(partition)))


# end: preprocess
class OpsmithVulkanDryRun(BackendDetails):  # type: ignore[misc]
    """Takes the same partitions and compiles nothing, so it needs no Vulkan tools."""

    @staticmethod
    def preprocess(
        partition: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> PreprocessResult:
        return PreprocessResult(processed_bytes=b"")
