"""From the torch dialect to text that a stock MLIR reads."""

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from . import tm_tensor, views
from .console import ExportError

_RUNNABLE_DIALECTS = {
    "affine",
    "arith",
    "builtin",
    "cf",
    "complex",
    "func",
    "linalg",
    "math",
    "scf",
    "tensor",
}

_RESOURCES = "\n{-#\n"


def run_passes(module: ir.Module, pipeline: str) -> None:
    with module.context:
        PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def _operations(module: ir.Module) -> list[ir.Operation]:
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def lower(module: ir.Module) -> None:
    """Leaves only upstream ops on tensors, and tm_tensor.attention, which the compiler reads."""
    for op in [op for op in _operations(module) if views.is_ambiguous(op)]:
        views.rewrite(op)
    run_passes(module, "torch-backend-to-linalg-on-tensors-backend-pipeline, symbol-dce")
    for op in [op for op in _operations(module) if op.name in tm_tensor.REWRITES]:
        tm_tensor.rewrite(op)
    for op in _operations(module):
        if op.name.partition(".")[0] not in _RUNNABLE_DIALECTS and op.name != "tm_tensor.attention":
            hint = (
                "; does the model draw random numbers?" if op.name.startswith("ml_program") else ""
            )
            raise ExportError(
                f"the graph needs {op.name} at {op.location}, which flash-run lacks{hint}"
            )


def to_text(module: ir.Module, locations: bool) -> list[str]:
    """Prints upstream ops in their own syntax, and tm_tensor.attention in the generic one.

    The printer has no such mode, but it is what a context without tm_tensor does. The weights,
    which are nearly all of the text, need not make that trip.
    """
    generic = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=locations)
    code, marker, weights = generic.partition(_RESOURCES)
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        code = ir.Module.parse(code).operation.get_asm(enable_debug_info=locations)
    return [code, marker, weights]
