"""From the torch dialect to text that a stock MLIR reads."""

import re
from collections.abc import Sequence

import torch
from torch_mlir import ir
from torch_mlir.dialects import builtin
from torch_mlir.passmanager import PassManager

from . import scalars, tm_tensor, views
from .console import ExportError
from .places import describe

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


def operations(module: ir.Module) -> list[ir.Operation]:
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _explain(module: ir.Module, error: ir.MLIRError) -> str:
    """An op that torch-mlir lacks is reported as a `torch.operator`, or by one of its constants."""
    first = error.error_diagnostics[0]
    reason, location = first.message.partition(": %")[0].partition("\n")[0], first.location
    for op in operations(module):
        if op.name == "torch.operator" and op.name in reason:
            return f"torch-mlir lacks {op.attributes['name'].value}, {describe(op.location)}"
        if op.name.startswith(("torch.aten.", "torch.prims.")) and "'torch.constant" in reason:
            return f"torch-mlir cannot lower this use of {op.name}, {describe(op.location)}"
    there = (op.name for op in operations(module) if op.location == location)
    what = next((name for name in there if name.startswith("torch.aten.")), "the op")
    return f"torch-mlir cannot lower {what}, {describe(location)}: {reason[:300]}"


def run_passes(module: ir.Module, pipeline: str) -> None:
    with module.context:
        try:
            PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
        except ir.MLIRError as error:
            if not error.error_diagnostics:
                raise
            raise ExportError(_explain(module, error)) from error


def lower(module: ir.Module) -> ir.Module:
    """Leaves only upstream ops on tensors, and tm_tensor.attention, which the compiler reads."""
    for op in [op for op in operations(module) if views.is_ambiguous(op)]:
        views.rewrite(op)
    run_passes(module, "torch-backend-to-linalg-on-tensors-backend-pipeline, symbol-dce")
    for op in [op for op in operations(module) if op.name in scalars.REPAIRS]:
        scalars.REPAIRS[op.name](op)
    for op in [op for op in operations(module) if op.name in tm_tensor.REWRITES]:
        tm_tensor.rewrite(op)
    return require_runnable(module)


def require_runnable(module: ir.Module) -> ir.Module:
    for op in operations(module):
        if op.name == "stablehlo.return":  # The op around it is the one to name.
            continue
        if op.name.partition(".")[0] not in _RUNNABLE_DIALECTS and op.name != "tm_tensor.attention":
            hint = (
                "; does the model draw random numbers?" if op.name.startswith("ml_program") else ""
            )
            raise ExportError(
                f"the graph needs {op.name}, {describe(op.location)}, which flash-run lacks{hint}"
            )
    return module


def mark_unsigned_results(module: ir.Module, outputs: Sequence[torch.Tensor]) -> None:
    """Linalg's integers have no sign, so a uint8 200 would be returned as -56."""
    main = ir.SymbolTable(module.operation)["main"]
    end = main.entry_block.operations[-1]
    with module.context, end.location, ir.InsertionPoint(end):
        for index, (result, output) in enumerate(zip(end.operands, outputs, strict=False)):
            is_unsigned = output.dtype != torch.bool and not output.dtype.is_signed
            if is_unsigned and result.type.element_type.is_signless:
                element = ir.IntegerType.get_unsigned(8 * output.element_size())
                unsigned = ir.RankedTensorType.get(result.type.shape, element)
                end.operands[index] = builtin.unrealized_conversion_cast([unsigned], [result])
        signature = ir.FunctionType.get(main.type.inputs, [value.type for value in end.operands])
        main.function_type = ir.TypeAttr.get(signature)


def to_text(module: ir.Module, locations: bool, resources: bool) -> list[str]:
    """Prints upstream ops in their own syntax, and tm_tensor.attention in the generic one.

    The printer has no such mode, but it is what a context without tm_tensor does. The weights,
    which are nearly all of the text, need not make that trip.
    """
    generic = module.operation.get_asm(
        print_generic_op_form=True,
        enable_debug_info=locations,
        large_resource_limit=None if resources else 0,
    )
    code, marker, weights = generic.partition(_RESOURCES)
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        code = ir.Module.parse(code).operation.get_asm(enable_debug_info=locations)
    # With no location of its own, a module gets that of its file, beside which the weights lie.
    code = re.sub(r"^} loc\(.*\)$", "}", code, flags=re.MULTILINE)
    return [code, marker, weights] if resources else [code]
