"""The pass pipelines from the torch dialect down to LLVM."""

import re

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

TO_TORCH_BACKEND = (
    "func.func(torch-match-quantized-custom-ops)",
    "torchdynamo-export-to-torch-backend-pipeline",
)

TO_DIALECT = {
    "tosa": ("torch-backend-to-tosa-backend-pipeline",),
    "stablehlo": ("torch-backend-to-stablehlo-backend-pipeline",),
}

DIALECT_TO_LINALG = {
    "tosa": (
        "func.func(tosa-to-linalg-named, tosa-to-linalg, tosa-to-arith)",
        "func.func(tosa-to-scf, tosa-to-tensor, canonicalize)",
    ),
    "stablehlo": (
        "func.func(stablehlo-legalize-to-linalg)",
        "stablehlo-convert-to-signless",
        "func.func(shape-to-shape-lowering, convert-shape-constraints)",
        "convert-shape-to-std",
        "canonicalize",
    ),
}

PREPARE_BUFFERS = (
    # A tensor whose size is read cannot be fused away.
    "func.func(resolve-shaped-type-result-dims, canonicalize)",
    "func.func(convert-elementwise-to-linalg, linalg-fuse-elementwise-ops)",
    "func.func(refback-generalize-tensor-pad, refback-generalize-tensor-concat)",
    "func.func(tm-tensor-bufferize)",
)

TO_BUFFERS = (
    "one-shot-bufferize{bufferize-function-boundaries "
    "function-boundary-type-conversion=identity-layout-map}",
    "refback-mlprogram-bufferize",
)

FREE_BUFFERS = (
    "buffer-deallocation-pipeline",
    "convert-bufferization-to-memref",
    "func.func(optimize-allocation-liveness)",
)

TO_LLVM = (
    # A strided memref.copy would call a runtime library that the wheel lacks.
    "func.func(tm-tensor-to-loops, refback-munge-memref-copy, convert-linalg-to-loops)",
    "expand-strided-metadata",
    # Without bounds checks, an index that comes from the data could crash the process.
    "generate-runtime-verification{verbose-level=0}",
    "lower-affine",
    "convert-scf-to-cf",
    "func.func(refback-expand-ops-for-llvm, arith-expand, convert-math-to-llvm)",
    "convert-math-to-libm",
    "finalize-memref-to-llvm{use-generic-functions}",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
)

_VERIFIER = "torch-verify-linalg-on-tensors-backend-contract"


def torch_to_linalg(context: ir.Context, *, verify: bool) -> tuple[str, ...]:
    """Return the stock pipeline. Its last pass, a verifier, rejects ``func.call``."""
    stock = "torch-backend-to-linalg-on-tensors-backend-pipeline"
    if verify:
        return (stock,)
    spelled_out = str(PassManager.parse(f"builtin.module({stock})", context))
    match = re.fullmatch(
        rf"builtin\.module\((.*),\s*{_VERIFIER}\s*\)\s*", spelled_out, re.DOTALL
    )
    assert match, f"torch-mlir's linalg pipeline no longer ends in {_VERIFIER}"
    return (match[1],)


def run_passes(module: ir.Module, *passes: str) -> None:
    """Unlike torch-mlir's own runner, this leaves the diagnostics in the exception."""
    pipeline = f"builtin.module({', '.join(passes)})"
    PassManager.parse(pipeline, module.context).run(module.operation)


def main_function(module: ir.Module) -> ir.OpView:
    return ir.SymbolTable(module.operation)["main"]
