"""PyTorch's types and symbolic sizes in the description."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from ...bridge.tensors import Tensors
from ...bridge.writer import Size, Type, Value

ELEMENTS = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.bool: "i1",
}
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)

_OTHER_ELEMENT = "ui8"  # No rule takes it, so it stands for all the rest.
_INDEX = Type("index")
_ARITHMETIC = {sympy.Add: "addi", sympy.Mul: "muli", FloorDiv: "floordivsi", Mod: "remsi"}


def size_of(size: int | torch.SymInt) -> Size:
    if isinstance(size, int):
        return size
    if size.node.expr.is_number:
        return int(size.node.expr)
    # Something like n // 64 may be 1 for now, and broadcast. A plain symbol never is.
    return 1 if size.node.hint == 1 and guard_or_false(size == 1) else size.node.expr


def type_of(tensor: torch.Tensor) -> Type:
    return Type(ELEMENTS.get(tensor.dtype, _OTHER_ELEMENT), tuple(map(size_of, tensor.shape)))


class _OnProxies(PythonReferenceAnalysis):
    """The base class leaves this to SymPy, which cannot take a traced number."""

    int_truediv = staticmethod(operator.truediv)


class SymbolicWriter(Tensors):
    """Writes a symbol as the size of some tensor, since the analysis knows those to be positions."""

    def __init__(self, arguments: Sequence[Type], nodes: Sequence[fx.Node]) -> None:
        super().__init__(arguments)
        self.draws: dict[tuple[Value, float], Value] = {}  # See rules/dropout.py.
        self._symbols: dict[sympy.Symbol, fx.Node] = {}
        for node in reversed(nodes):
            if isinstance(number := node.meta.get("example_value"), SYMBOLS):
                self._symbols[number.node.expr] = node
                self._shape_env = number.node.shape_env

    def knows(self, number: Any) -> bool:
        """Whether the graph has a node for each of the symbols in a size or another number."""
        return number.node.expr.free_symbols <= self._symbols.keys()

    def tie(self, tensor: Value) -> None:
        """Says how the dynamic sizes of an argument or an opaque value relate to the others."""
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, int):
                continue
            own = self.emit(
                f"tensor.dim {tensor.name}, {self.size(axis).name} : {tensor.type}", _INDEX
            )
            if size not in self.sizes and (
                size.is_Symbol or not size.free_symbols <= {*self._symbols, *self.sizes}
            ):
                self.sizes[size] = own
                continue
            same = self.emit(
                f"arith.cmpi eq, {own.name}, {self.size(size).name} : index", Type("i1")
            )
            self.emit_all(f'cf.assert {same.name}, ""', [])

    def number(self, number: Any) -> Any:
        """A symbolic number as a scalar, or as a constant if it has become one."""
        expr = number.node.expr
        if isinstance(number, torch.SymInt):
            return int(expr) if expr.is_number else self.size(expr)
        if expr.free_symbols:
            return self._compute(expr, Type("f64" if isinstance(number, torch.SymFloat) else "i1"))
        return float(expr) if isinstance(number, torch.SymFloat) else bool(expr)

    def compute_size(self, size: Size) -> Value:
        if isinstance(size, int) or size.is_number:
            return super().compute_size(int(size))
        name = next((name for kind, name in _ARITHMETIC.items() if isinstance(size, kind)), None)
        operands = size.args
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            name, operands = "muli", [size.base] * int(size.exp)
        if name and not isinstance(size, PythonMod) and all(x.is_integer for x in operands):
            return functools.reduce(
                lambda x, y: self.emit(f"arith.{name} {x.name}, {y.name} : index", _INDEX),
                map(self.size, operands),
            )
        number = self._compute(size, _INDEX)
        if self._shape_env.bound_sympy(size).lower < 0:
            return number
        (ruler,) = self.call(
            [number], [Type("i1", (size,))], lambda arrays, n: [arrays.full([n], False, "i1")]
        )
        return self.emit(f"tensor.dim {ruler.name}, {self.size(0).name} : {ruler.type}", _INDEX)

    def _compute(self, expr: sympy.Expr, kind: Type) -> Value:
        def compute(splicer: Any) -> list[Any]:
            symbols = {symbol: splicer.proxy(self._symbols[symbol]) for symbol in expr.free_symbols}
            return [sympy_interp(_OnProxies, symbols, expr)]

        return self.call([], [kind], compute)[0]
