"""Rewrites the ops that StableHLO's own conversion to linalg leaves: control flow, scatter and sort."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo
from torch_mlir.dialects import arith, builtin, scf, tensor

from .loops import Values, extents, index, nest, replaced


def _inline(region: ir.Region, arguments: Sequence[ir.Value]) -> Values:
    """Moves the region's ops to the insertion point, and returns its results."""
    block = region.blocks[0]
    for parameter, argument in zip(block.arguments, arguments, strict=True):
        parameter.replace_all_uses_with(argument)
    *steps, terminator = block.operations
    for step in steps:
        ir.InsertionPoint.current.insert(step.detach_from_parent())
    return list(terminator.operands)


def _apply(region: ir.Region, elements: Values) -> Values:
    """The same for a function of scalars, which StableHLO holds in tensors."""
    boxed = [tensor.from_elements(ir.RankedTensorType.get([], x.type), [x]) for x in elements]
    kinds = [parameter.type for parameter in region.blocks[0].arguments]
    return [_read(x, []) for x in _inline(region, [*map(_retyped, boxed, kinds)])]


def _retyped(x: ir.Value, kind: ir.Type) -> ir.Value:
    return x if x.type == kind else builtin.unrealized_conversion_cast([kind], [x])


def _is_unsigned(x: ir.Value) -> bool:
    return isinstance(x.type.element_type, ir.IntegerType) and x.type.element_type.is_unsigned


def _signless(x: ir.Value) -> ir.Value:
    """Upstream's ops take no unsigned integers."""
    if not _is_unsigned(x):
        return x
    element = ir.IntegerType.get_signless(x.type.element_type.width)
    return _retyped(x, ir.RankedTensorType.get(x.type.shape, element))


def _read(x: ir.Value, at: Values) -> ir.Value:
    return tensor.extract(_signless(x), at)


def _while(op: ir.Operation) -> Values:
    kinds = [x.type for x in op.operands]
    loop = scf.WhileOp(kinds, op.operands)
    with ir.InsertionPoint(test := loop.before.blocks.append(*kinds)):
        (goes_on,) = _inline(op.regions[0], test.arguments)
        scf.ConditionOp(_read(goes_on, []), test.arguments)
    with ir.InsertionPoint(body := loop.after.blocks.append(*kinds)):
        scf.YieldOp(_inline(op.regions[1], body.arguments))
    return list(loop.results)


def _branch(op: ir.Operation, first: int = 0) -> Values:
    """`if` has a boolean. `case` has a number, and takes its last branch for one out of range."""
    if first == len(op.regions) - 1:
        return _inline(op.regions[first], [])
    which = _read(op.operands[0], [])
    if op.name == "stablehlo.case":
        which = arith.cmpi(arith.CmpIPredicate.eq, which, arith.constant(which.type, first))
    choice = scf.IfOp(which, [x.type for x in op.results], has_else=True)
    with ir.InsertionPoint(choice.then_block):
        scf.YieldOp(_inline(op.regions[first], []))
    with ir.InsertionPoint(choice.else_block):
        scf.YieldOp(_branch(op, first + 1))
    return list(choice.results)


def _scatter(op: ir.Operation) -> Values:
    """Combines each update with the element that it lands on. One that lands outside is dropped."""
    count = len(op.results)
    originals, starts, updates = op.operands[:count], op.operands[count], op.operands[count + 1 :]
    axes = _stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    sizes, vector_axis = extents(originals[0]), axes.index_vector_dim
    absent = *axes.inserted_window_dims, *axes.input_batching_dims
    window_axes = [axis for axis in range(len(sizes)) if axis not in absent]
    to_index = arith.index_castui if _is_unsigned(starts) else arith.index_cast

    def update(here: Values, state: Values) -> Values:
        which = [n for axis, n in enumerate(here) if axis not in axes.update_window_dims]
        target = [index(0)] * len(sizes)
        for axis, source in zip(window_axes, axes.update_window_dims, strict=True):
            target[axis] = here[source]
        batches = axes.input_batching_dims, axes.scatter_indices_batching_dims
        for axis, source in zip(*batches, strict=True):
            target[axis] = which[source - (source > vector_axis)]
        is_inside = arith.constant(ir.IntegerType.get_signless(1), 1)
        for column, axis in enumerate(axes.scattered_dims_to_operand_dims):
            at = [*which[:vector_axis], index(column), *which[vector_axis:]][: starts.type.rank]
            target[axis] = arith.addi(target[axis], to_index(ir.IndexType.get(), _read(starts, at)))
            fits = arith.cmpi(arith.CmpIPredicate.ult, target[axis], sizes[axis])
            is_inside = arith.andi(is_inside, fits)

        choice = scf.IfOp(is_inside, [x.type for x in state], has_else=True)
        with ir.InsertionPoint(choice.then_block):
            given = [_read(x, target) for x in state] + [_read(x, here) for x in updates]
            merged = zip(_apply(op.regions[0], given), state, strict=True)
            scf.YieldOp([tensor.insert(element, x, target) for element, x in merged])
        with ir.InsertionPoint(choice.else_block):
            scf.YieldOp(state)
        return list(choice.results)

    return nest(extents(updates[0]), [*map(_signless, originals)], update)


def _sort(op: ir.Operation) -> Values:
    """A stable bubble sort of all operands together. The region says whether a < b."""
    sizes = extents(op.operands[0])
    axis = op.attributes["dimension"].value if "dimension" in op.attributes else -1
    axis %= len(sizes)

    def order_pair(indices: Values, state: Values) -> Values:
        here = indices[1:]
        after = replaced(here, axis, arith.addi(here[axis], index(1)))
        pairs = [(_read(x, after), _read(x, here)) for x in state]
        (swaps,) = _apply(op.regions[0], [element for pair in pairs for element in pair])
        state = [
            tensor.insert(arith.select(swaps, second, first), x, here)
            for x, (second, first) in zip(state, pairs, strict=True)
        ]
        return [
            tensor.insert(arith.select(swaps, first, second), x, after)
            for x, (second, first) in zip(state, pairs, strict=True)
        ]

    neighbours = arith.subi(sizes[axis], index(1))
    counts = [neighbours, *replaced(sizes, axis, neighbours)]
    return nest(counts, [*map(_signless, op.operands)], order_pair)


REWRITES = {
    "stablehlo.case": _branch,
    "stablehlo.if": _branch,
    "stablehlo.scatter": _scatter,
    "stablehlo.sort": _sort,
    "stablehlo.while": _while,
}


def rewrite(op: ir.Operation) -> None:
    with op.context, op.location, ir.InsertionPoint(op):
        for old, new in zip(op.results, REWRITES[op.name](op), strict=True):
            old.replace_all_uses_with(_retyped(new, old.type))
    op.erase()
