"""Edits to linalg IR that make it safe to run on a caller's tensors."""

from torch_mlir import ir
from torch_mlir.dialects import arith, cf

from opsmith.mlir.passes import main_function

_DIVISIONS = ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi")


def annotate_buffers(module: ir.Module) -> None:
    with module.context:
        main = main_function(module)
        main.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
        # Bufferization would otherwise reuse the caller's tensors as scratch.
        read_only = ir.DictAttr.get({"bufferization.writable": ir.BoolAttr.get(False)})
        main.arg_attrs = [read_only] * len(main.arguments)
        # tm-tensor-bufferize wraps fresh buffers, and omits to say that they are.
        for operation in _find(module, {"bufferization.to_tensor"}):
            operation.attributes["restrict"] = ir.UnitAttr.get()


def check_divisors(module: ir.Module) -> None:
    """Dividing an integer by zero would end the process with SIGFPE."""
    for operation in _find(module, {f"arith.{name}" for name in _DIVISIONS}):
        divisor = operation.operands[1]
        if isinstance(divisor.type, ir.IntegerType):
            with module.context, ir.InsertionPoint(operation), operation.location:
                zero = arith.constant(divisor.type, 0)
                nonzero = arith.cmpi(arith.CmpIPredicate.ne, divisor, zero)
                cf.assert_(nonzero, "integer division by zero")


def _find(module: ir.Module, names: set[str]) -> list[ir.Operation]:
    found = []

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name in names:
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found
