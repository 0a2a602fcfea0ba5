"""Conditions on the sizes of a graph's arguments, and the assertions that check them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter
from torch_mlir import ir
from torch_mlir.dialects import arith, cf, math, tensor

from .console import ExportError

# A truth value over the symbols that `size_symbol` makes.
Condition: TypeAlias = sympy.Basic

Emit: TypeAlias = Callable[..., ir.Value]


def size_symbol(argument: int, axis: int) -> sympy.Symbol:
    return sympy.Symbol(f"in{argument}.shape[{axis}]", integer=True, nonnegative=True)


def _spell(condition: Condition) -> str:
    return PythonPrinter().doprint(condition)


def first_broken(conditions: list[Condition], inputs: Sequence[torch.Tensor]) -> str | None:
    sizes = {
        size_symbol(argument, axis): sympy.Integer(size)
        for argument, value in enumerate(inputs)
        for axis, size in enumerate(value.shape)
    }
    return next((_spell(one) for one in conditions if not one.xreplace(sizes)), None)


def _integer(value: int) -> ir.Value:
    return arith.constant(ir.IntegerType.get_signless(64), int(value))


def _is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.FloatType)


def _to_float(value: ir.Value) -> ir.Value:
    return value if _is_float(value) else arith.sitofp(ir.F64Type.get(), value)


def _rounding(round_float: Emit) -> Emit:
    return lambda x: arith.fptosi(ir.IntegerType.get_signless(64), round_float(_to_float(x)))


def _folding(on_integers: Emit, on_floats: Emit) -> Emit:
    def emit(*values: ir.Value) -> ir.Value:
        if any(map(_is_float, values)):
            return functools.reduce(on_floats, map(_to_float, values))
        return functools.reduce(on_integers, values)

    return emit


def _comparing(on_integers: str, on_floats: str) -> Emit:
    return _folding(
        functools.partial(arith.cmpi, arith.CmpIPredicate[on_integers]),
        functools.partial(arith.cmpf, arith.CmpFPredicate[on_floats]),
    )


def _modulo(x: ir.Value, y: ir.Value) -> ir.Value:
    return arith.subi(x, arith.muli(arith.floordivsi(x, y), y))


def _quotient(x: ir.Value, y: ir.Value) -> ir.Value:
    return arith.divf(_to_float(x), _to_float(y))


# By the name of the class, in SymPy or among PyTorch's additions to it.
_FUNCTIONS: dict[str, Emit] = {
    "Add": _folding(arith.addi, arith.addf),
    "Mul": _folding(arith.muli, arith.mulf),
    "Max": _folding(arith.maxsi, arith.maximumf),
    "Min": _folding(arith.minsi, arith.minimumf),
    "FloorDiv": arith.floordivsi,
    "CleanDiv": arith.floordivsi,
    "Mod": _modulo,
    "PythonMod": _modulo,
    "Pow": _folding(math.ipowi, math.powf),
    "PowByNatural": math.ipowi,
    "FloatPow": _folding(math.ipowi, math.powf),
    "IntTrueDiv": _quotient,
    "FloatTrueDiv": _quotient,
    "ToFloat": _to_float,
    "TruncToInt": _rounding(math.trunc),
    "FloorToInt": _rounding(math.floor),
    "CeilToInt": _rounding(math.ceil),
    "RoundToInt": _rounding(math.roundeven),
    "OpaqueUnaryFn_sqrt": lambda x: math.sqrt(_to_float(x)),
    "Equality": _comparing("eq", "OEQ"),
    "Unequality": _comparing("ne", "UNE"),
    "LessThan": _comparing("sle", "OLE"),
    "StrictLessThan": _comparing("slt", "OLT"),
    "GreaterThan": _comparing("sge", "OGE"),
    "StrictGreaterThan": _comparing("sgt", "OGT"),
    "And": lambda *values: functools.reduce(arith.andi, values),
    "Or": lambda *values: functools.reduce(arith.ori, values),
    "Not": lambda x: arith.xori(x, arith.constant(x.type, 1)),
}


def insert(module: ir.Module, conditions: list[Condition]) -> None:
    """Opens `main` with an assertion of each condition."""
    body = ir.SymbolTable(module.operation)["main"].entry_block
    axes = {
        size_symbol(index, axis): (argument, axis)
        for index, argument in enumerate(body.arguments)
        for axis in range(argument.type.rank)
    }

    @functools.cache
    def emit(term: Any) -> ir.Value:
        if term in axes:
            argument, axis = axes[term]
            size = tensor.dim(argument, arith.constant(ir.IndexType.get(), axis))
            return arith.index_cast(ir.IntegerType.get_signless(64), size)
        if term.is_Integer:
            return _integer(term)
        if term.is_Number:
            return arith.constant(ir.F64Type.get(), float(term))
        if function := _FUNCTIONS.get(type(term).__name__):
            return function(*map(emit, term.args))
        raise ExportError(f"the trace depends on {term}, which the graph cannot check")

    with module.context, ir.Location.unknown(), ir.InsertionPoint.at_block_begin(body):
        for condition in conditions:
            message = f"the model was exported for sizes with {_spell(condition)}"
            cf.AssertOp(emit(condition), message)
