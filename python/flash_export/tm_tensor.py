"""Rewrites torch-mlir's scan, scatter and sort, which upstream MLIR lacks, as loops on tensors."""

from collections.abc import Callable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith, scf, tensor

from .console import ExportError
from .places import describe

Values = list[ir.Value]


def _index(value: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), value)


def _extents(value: ir.Value) -> Values:
    return [
        tensor.dim(value, _index(axis)) if value.type.is_dynamic_dim(axis) else _index(size)
        for axis, size in enumerate(value.type.shape)
    ]


def _replaced(values: Values, position: int, value: ir.Value) -> Values:
    return [*values[:position], value, *values[position + 1 :]]


def _loops(extents: Values, state: Values, body: Callable[[Values, Values], Values]) -> Values:
    """A nest of loops from zero, in which `body(indices, state)` returns the next state."""
    if not extents:
        return body([], state)
    loop = scf.ForOp(_index(0), extents[0], _index(1), state)
    with ir.InsertionPoint(loop.body):
        first, carried = loop.induction_variable, list(loop.inner_iter_args)
        scf.YieldOp(_loops(extents[1:], carried, lambda rest, now: body([first, *rest], now)))
    return list(loop.results)


def _inline_region(op: ir.Operation, arguments: Sequence[ir.Value]) -> ir.Value:
    """Moves the op's scalar function to the insertion point, and returns its result."""
    block = op.regions[0].blocks[0]
    for parameter, argument in zip(block.arguments, arguments, strict=True):
        parameter.replace_all_uses_with(argument)
    *steps, terminator = block.operations
    for scalar in steps:
        ir.InsertionPoint.current.insert(scalar.detach_from_parent())
    return terminator.operands[0]


def _scan(op: ir.Operation) -> Values:
    """x[i + 1] = f(x[i], x[i + 1]) along one axis, in order."""
    source, axis = op.operands[0], op.attributes["dimension"].value
    if not op.attributes["inclusive"].value or list(op.results[1].uses):
        raise ExportError(
            f"cannot export a scan that is exclusive or returns its total, {describe(op.location)}"
        )

    def accumulate(here: Values, state: Values) -> Values:
        after = _replaced(here, axis, arith.addi(here[axis], _index(1)))
        total = _inline_region(
            op, [tensor.extract(state[0], here), tensor.extract(state[0], after)]
        )
        return [tensor.insert(total, state[0], after)]

    extents = _extents(source)
    return _loops(
        _replaced(extents, axis, arith.subi(extents[axis], _index(1))), [source], accumulate
    )


def _scatter(op: ir.Operation) -> Values:
    """x[indices[n] + offset] = f(updates[n, offset], x[indices[n] + offset]), in order of n."""
    updates, indices, original = op.operands

    def update(here: Values, state: Values) -> Values:
        target = [_index(0)] * (original.type.rank - len(here) + 1) + here[1:]
        for column, axis in enumerate(op.attributes["dimension_map"]):
            start = tensor.extract(indices, [here[0], _index(column)])
            target[axis] = arith.addi(target[axis], arith.index_cast(ir.IndexType.get(), start))
        merged = _inline_region(
            op, [tensor.extract(updates, here), tensor.extract(state[0], target)]
        )
        return [tensor.insert(merged, state[0], target)]

    return _loops(_extents(updates), [original], update)


def _sort(op: ir.Operation) -> Values:
    """A stable bubble sort of all operands together; the region says whether a pair is in order.

    It says no wherever there is a NaN, which PyTorch puts above every number.
    """
    axis = op.attributes["dimension"].value
    comparison = op.regions[0].blocks[0].operations[0]
    has_nan = comparison.name == "arith.cmpf"
    ascends = comparison.attributes["predicate"].value == arith.CmpFPredicate.OLE

    def order_pair(indices: Values, state: Values) -> Values:
        here = indices[1:]
        after = _replaced(here, axis, arith.addi(here[axis], _index(1)))
        pairs = [(tensor.extract(part, here), tensor.extract(part, after)) for part in state]
        ordered = _inline_region(op, [element for pair in pairs for element in pair])
        if has_nan:
            greater = pairs[0][ascends]
            ordered = arith.ori(ordered, arith.cmpf(arith.CmpFPredicate.UNO, greater, greater))
        return [
            tensor.insert(
                arith.select(ordered, second, first),
                tensor.insert(arith.select(ordered, first, second), part, here),
                after,
            )
            for part, (first, second) in zip(state, pairs, strict=True)
        ]

    extents = _extents(op.operands[0])
    neighbours = arith.subi(extents[axis], _index(1))
    return _loops(
        [neighbours, *_replaced(extents, axis, neighbours)], list(op.operands), order_pair
    )


REWRITES = {"tm_tensor.scan": _scan, "tm_tensor.scatter": _scatter, "tm_tensor.sort": _sort}


def rewrite(op: ir.Operation) -> None:
    with op.context, op.location, ir.InsertionPoint(op):
        for old, new in zip(op.results, REWRITES[op.name](op), strict=False):
            old.replace_all_uses_with(new if new.type == old.type else tensor.cast(old.type, new))
    op.erase()
