"""StableHLO files, converted by the copy of StableHLO in torch-mlir and run by its interpreter."""

import codecs
import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from . import stablehlo_regions
from .assertions import Condition
from .console import ExportError, say
from .declared import Declared, make_samples, to_numpy, to_torch
from .lowering import operations, require_runnable, run_passes
from .model import Tensors
from .options import Options
from .places import describe
from .weights import Weights

# The interpreter takes about half a microsecond for each element and each term of a product.
_INTERPRETED_STEPS = 50_000_000

_DTYPES: dict[str, Any] = {"i1": bool, "bf16": ml_dtypes.bfloat16}
_DTYPES |= {f"f{bits}": f"float{bits}" for bits in (16, 32, 64)}
_DTYPES |= {f"{u}i{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


def _dtype(kind: ir.Type) -> np.dtype[Any]:
    if not isinstance(kind, ir.RankedTensorType) or str(kind.element_type) not in _DTYPES:
        raise ExportError(f"flash-run cannot take or return a {kind}")
    return np.dtype(_DTYPES[str(kind.element_type)])


def _parse(path: str) -> ir.Module:
    data = Path(path).read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode("utf-8-sig")
    context = ir.Context()
    context.allow_unregistered_dialects = True
    _stablehlo.register_dialect(context)
    _stablehlo.register_stablehlo_passes()
    # CHLO and VHLO cannot be registered from Python, but passes that make their ops load them.
    loaders = "func.func(convert-torch-to-stablehlo), stablehlo-legalize-to-vhlo"
    run_passes(ir.Module.parse("", context), loaders)
    try:
        if data.startswith(codecs.BOM_UTF8):
            module = ir.Module.parse(data.removeprefix(codecs.BOM_UTF8), context)
        else:
            module = ir.Module.parseFile(path, context)
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        place = describe(first.location).replace("at -:", f"at {path}:")
        raise ExportError(f"cannot read StableHLO {place}: {first.message[:300]}") from error
    if any(op.name.startswith("vhlo.") for op in operations(module)):
        upgrade = f"vhlo-to-version{{target={_stablehlo.get_current_version()}}}"
        run_passes(module, f"{upgrade}, vhlo-legalize-to-stablehlo")
    return module


def _find_main(module: ir.Module, path: str) -> ir.Operation:
    functions = [op for op in module.body.operations if op.operation.name == "func.func"]
    public = [
        op
        for op in functions
        if "sym_visibility" not in op.attributes
        or op.attributes["sym_visibility"].value == "public"
    ]
    named = [op for op in functions if op.name.value == "main"] or public
    if len(named) != 1:
        raise ExportError(f"{path} has no function 'main', and {len(public)} public ones")
    named[0].attributes["sym_name"] = ir.StringAttr.get("main", module.context)
    return named[0]


def _steps(op: ir.Operation) -> int:
    """Roughly what interpreting `op` takes. A product of [m, k] and [k, n] takes m k n."""
    values = *op.operands, *op.results
    sizes = [math.prod(x.type.shape) for x in values if isinstance(x.type, ir.RankedTensorType)]
    if op.name == "stablehlo.dot_general":
        axes = _stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
        return sizes[2] * math.prod(
            values[0].type.shape[n] for n in axes.lhs_contracting_dimensions
        )
    if op.name == "stablehlo.convolution":
        return sizes[2] * sizes[1]
    return max(sizes, default=0) * (10 if op.regions else 1)


class StableHloModel:
    """Open sizes are fixed at those of the sample."""

    def __init__(self, options: Options) -> None:
        self.conditions: list[Condition] = []
        self._module = _parse(options.source)
        kinds = _find_main(self._module, options.source).type.inputs
        self.input_names = [f"argument {index}" for index in range(len(kinds))]
        declared = [
            Declared(name, [size if size >= 0 else None for size in kind.shape], _dtype(kind))
            for name, kind in zip(self.input_names, kinds, strict=True)
        ]
        self.samples = make_samples(declared, options)

        passes = []
        if any(one.open_axes() for one in declared):
            pairs = zip(next(iter(self.samples.values())), kinds, strict=True)
            fixed = ",".join(
                str(
                    ir.RankedTensorType.get(
                        x.shape, kind.element_type, loc=self._module.operation.location
                    )
                )
                for x, kind in pairs
            )
            passes = [
                f"stablehlo-refine-arguments{{types='{fixed}'}}",
                "stablehlo-refine-shapes",
                "func.func(stablehlo-canonicalize-dynamism, stablehlo-check-shape-assertions)",
            ]
        passes += [
            "func.func(stablehlo-legalize-composite-to-call, chlo-legalize-to-stablehlo)",
            "inline",
            "symbol-dce",
        ]
        run_passes(self._module, ", ".join(passes))
        for op in operations(self._module):
            if op.name == "stablehlo.custom_call":
                target = op.attributes["call_target_name"].value
                raise ExportError(
                    f"cannot export the custom call '{target}', {describe(op.location)}"
                )

    def run(self, inputs: Tensors) -> Tensors:
        if sum(map(_steps, operations(self._module))) > _INTERPRETED_STEPS:
            say("  there are none, since the graph is too large for StableHLO's interpreter")
            return ()
        kinds = ir.SymbolTable(self._module.operation)["main"].type.inputs
        with self._module.context, ir.Location.unknown():
            arguments = list(map(_to_attribute, map(to_numpy, inputs), kinds))
            return tuple(map(_from_attribute, _stablehlo.eval_module(self._module, arguments)))

    def trace(self, options: Options) -> "StableHloModel":
        return self

    def to_linalg(self, weights: Weights) -> ir.Module:
        module = ir.Module.parse(
            self._module.operation.get_asm(binary=False, enable_debug_info=True),
            self._module.context,
        )
        for op in operations(module):
            if op.name in stablehlo_regions.REWRITES:
                stablehlo_regions.rewrite(op)
            # It only lets a product be less exact than its types, and stops the conversion.
            elif op.name == "stablehlo.dot_general" and "algorithm" in op.attributes:
                del op.attributes["algorithm"]
        run_passes(
            module,
            "func.func(stablehlo-legalize-deprecated-ops, stablehlo-legalize-to-linalg), canonicalize",
        )
        return require_runnable(module)


def _to_attribute(array: Any, kind: ir.RankedTensorType) -> ir.Attribute:
    bits = array.view(np.int16) if array.dtype == ml_dtypes.bfloat16 else array
    return ir.DenseElementsAttr.get(bits, type=kind)


def _from_attribute(values: ir.DenseElementsAttr) -> Any:
    kind = values.type
    if _dtype(kind) == ml_dtypes.bfloat16:  # The bindings read none, so the interpreter widens it.
        wide = ir.RankedTensorType.get(kind.shape, ir.F32Type.get())
        body = f"%y = stablehlo.convert %x : ({kind}) -> {wide}\nreturn %y : {wide}"
        widen = ir.Module.parse(f"func.func @main(%x: {kind}) -> {wide} {{ {body} }}")
        (values,) = _stablehlo.eval_module(widen, [values])
    return to_torch(np.broadcast_to(np.array(values), kind.shape).astype(_dtype(kind)))
