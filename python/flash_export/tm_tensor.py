"""Rewrites torch-mlir's scan, scatter and sort, which upstream MLIR lacks, as loops on tensors."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith, tensor

from .console import ExportError
from .loops import Values, extents, index, nest, replaced
from .places import describe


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
        after = replaced(here, axis, arith.addi(here[axis], index(1)))
        total = _inline_region(
            op, [tensor.extract(state[0], here), tensor.extract(state[0], after)]
        )
        return [tensor.insert(total, state[0], after)]

    sizes = extents(source)
    return nest(replaced(sizes, axis, arith.subi(sizes[axis], index(1))), [source], accumulate)


def _scatter(op: ir.Operation) -> Values:
    """x[indices[n] + offset] = f(updates[n, offset], x[indices[n] + offset]), in order of n."""
    updates, indices, original = op.operands

    def update(here: Values, state: Values) -> Values:
        target = [index(0)] * (original.type.rank - len(here) + 1) + here[1:]
        for column, axis in enumerate(op.attributes["dimension_map"]):
            start = tensor.extract(indices, [here[0], index(column)])
            target[axis] = arith.addi(target[axis], arith.index_cast(ir.IndexType.get(), start))
        merged = _inline_region(
            op, [tensor.extract(updates, here), tensor.extract(state[0], target)]
        )
        return [tensor.insert(merged, state[0], target)]

    return nest(extents(updates), [original], update)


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
        after = replaced(here, axis, arith.addi(here[axis], index(1)))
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

    sizes = extents(op.operands[0])
    neighbours = arith.subi(sizes[axis], index(1))
    return nest([neighbours, *replaced(sizes, axis, neighbours)], list(op.operands), order_pair)


REWRITES = {"tm_tensor.scan": _scan, "tm_tensor.scatter": _scatter, "tm_tensor.sort": _sort}


def rewrite(op: ir.Operation) -> None:
    with op.context, op.location, ir.InsertionPoint(op):
        for old, new in zip(op.results, REWRITES[op.name](op), strict=False):
            old.replace_all_uses_with(new if new.type == old.type else tensor.cast(old.type, new))
    op.erase()
