"""Writes `scf.for` loops over the elements of tensors, at the insertion point."""

from collections.abc import Callable

from torch_mlir import ir
from torch_mlir.dialects import arith, scf, tensor

Values = list[ir.Value]


def index(value: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), value)


def extents(value: ir.Value) -> Values:
    return [
        tensor.dim(value, index(axis)) if value.type.is_dynamic_dim(axis) else index(size)
        for axis, size in enumerate(value.type.shape)
    ]


def replaced(values: Values, position: int, value: ir.Value) -> Values:
    return [*values[:position], value, *values[position + 1 :]]


def nest(counts: Values, state: Values, body: Callable[[Values, Values], Values]) -> Values:
    """A nest of loops from zero, in which `body(indices, state)` returns the next state."""
    if not counts:
        return body([], state)
    loop = scf.ForOp(index(0), counts[0], index(1), state)
    with ir.InsertionPoint(loop.body):
        first, carried = loop.induction_variable, list(loop.inner_iter_args)
        scf.YieldOp(nest(counts[1:], carried, lambda rest, now: body([first, *rest], now)))
    return list(loop.results)
