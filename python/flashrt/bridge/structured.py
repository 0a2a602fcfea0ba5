"""Evaluates a linalg op: its operands are given one axis for each loop, and its body broadcasts."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import ir
from .arrays import Array, Size
from .elements import FUNCTIONS

if TYPE_CHECKING:
    from .evaluator import Evaluator

_REDUCTIONS = {
    "add": "sum",
    "maximum": "amax",
    "minimum": "amin",
    "bitwise_or": "any",
    "bitwise_and": "all",
}


class _Structured:
    def __init__(self, evaluator: "Evaluator", op: ir.Op) -> None:
        self.evaluator, self.elements, self.arrays = evaluator, evaluator.elements, evaluator.arrays
        self.op, self.body = op, op.blocks[0]
        self.maps: list[list[int | None]] = op.attributes["maps"]
        self.loops = range(len(op.attributes["reduces"]))
        self.reduced = [loop for loop in self.loops if op.attributes["reduces"][loop]]
        self.size = functools.cache(self._find_size)
        if len(op.results) != 1 or any(isinstance(x, str) for loops in self.maps for x in loops):
            raise NotImplementedError(f"{op.name} with the maps {self.maps} cannot be read back")

    def _find_size(self, loop: int) -> Size:
        axes = [
            (n, loops.index(loop))
            for n, loops in zip(self.op.operands, self.maps, strict=True)
            if loop in loops
        ]
        static = [
            (n, axis) for n, axis in axes if (self.evaluator.types[n].shape or [])[axis] is not None
        ]
        return self.evaluator.size(*(static or axes)[-1])

    def _operand(self, position: int, order: Sequence[int]) -> Array:
        """With an axis for each loop in `order` that it follows, in that order."""
        x, loops = self.evaluator.array(self.op.operands[position]), self.maps[position]
        if None in loops:
            x = x[tuple(0 if loop is None else slice(None) for loop in loops)]
        own = [loop for loop in loops if loop is not None]
        return self.arrays.transpose(x, [own.index(loop) for loop in order if loop in own])

    def _spread(self, x: Array, own: Sequence[int | None], loops: Sequence[int | None]) -> Array:
        """Adds axes of 1 for those of `loops` that it lacks."""
        key = tuple(slice(None) if loop is not None and loop in own else None for loop in loops)
        return x[key] if None in key else x

    def _to_result(self, x: Array, own: Sequence[int]) -> Array:
        loops = self.maps[-1]
        x = self.arrays.transpose(x, [own.index(loop) for loop in loops if loop is not None])
        return self._spread(x, own, loops)

    def _compute(self, ops: Sequence[ir.Op], number: int) -> Array:
        """A scalar of the body, at every point of the loops."""
        used = {number}

        def note_uses(inner: Sequence[ir.Op]) -> None:
            for op in inner:
                used.update(op.operands)
                for block in op.blocks:
                    note_uses(block.ops)

        note_uses(ops)
        for position, argument in enumerate(self.body.arguments):
            if argument.number in used:
                x, loops = self._operand(position, self.loops), self.maps[position]
                self.elements.bind([argument], [self._spread(x, loops, self.loops) if loops else x])
        for captured in used.intersection(self.op.reads):
            if self.evaluator.is_tensor(captured):
                self.evaluator.values[captured] = self.evaluator.array(captured)

        needed = [op for op in ops if op.name != "linalg.index" or op.results[0].number in used]
        self.elements.run(
            needed, lambda loop: self._spread(self.arrays.iota(self.size(loop)), [loop], self.loops)
        )
        return self.arrays.broadcast(self.elements.array(number), [*map(self.size, self.loops)])

    def _multiply(self) -> Array | None:
        """The sum as one matrix product, if it is that of two operands' elements."""
        names = [op.name for op in self.body.ops]
        factors = {x.number for x in self.body.arguments[:2]}
        if names != ["arith.mulf", "arith.addf", "linalg.yield"] or len(self.maps) != 3:
            return None
        if set(self.body.ops[0].operands) != factors or any(
            n not in loops for loops in self.maps[:2] for n in self.reduced
        ):
            return None

        def following(left: bool, right: bool) -> list[int]:
            kept = (loop for loop in self.loops if loop not in self.reduced)
            return [n for n in kept if (n in self.maps[0], n in self.maps[1]) == (left, right)]

        batch, rows, columns = following(True, True), following(True, False), following(False, True)
        if following(False, False):
            return None

        def matrices(position: int, first: Sequence[int], second: Sequence[int]) -> Array:
            x, groups = (
                self._operand(position, [*batch, *first, *second]),
                [*([n] for n in batch), first, second],
            )
            if len(first) == len(second) == 1:
                return x
            return self.arrays.reshape(x, [math.prod(map(self.size, group)) for group in groups])

        product = self.arrays.apply(
            "matmul", matrices(0, rows, self.reduced), matrices(1, self.reduced, columns)
        )
        order = [*batch, *rows, *columns]
        if not len(rows) == len(columns) == 1:
            product = self.arrays.reshape(product, [*map(self.size, order)])
        return self._to_result(product, order)

    def run(self) -> Array:
        *ops, end = self.body.ops
        if not self.reduced:
            return self._to_result(self._compute(ops, end.operands[0]), self.loops)

        *ops, combine = ops
        function, running = FUNCTIONS.get(combine.name, ""), self.body.arguments[-1].number
        if function not in _REDUCTIONS or running not in combine.operands:
            raise NotImplementedError(f"a reduction by {combine.name} cannot be read back")
        total = self._multiply()
        if total is None:
            (term,) = set(combine.operands) - {running}
            total = self.arrays.reduce(
                _REDUCTIONS[function], self._compute(ops, term), self.reduced
            )
            total = self.arrays.cast(total, self.op.results[0].element)
            total = self._to_result(
                total, [loop for loop in self.loops if loop not in self.reduced]
            )
        if function == "add" and self.evaluator.is_zero(self.op.operands[-1]):
            return total
        return self.arrays.apply(function, self.evaluator.array(self.op.operands[-1]), total)


def run_structured(evaluator: "Evaluator", op: ir.Op) -> Sequence[Any]:
    return [_Structured(evaluator, op).run()]
