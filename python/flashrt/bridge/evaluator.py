"""Evaluates ops on tensors by a framework's array functions. structured.py does those of linalg."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from . import ir
from .arrays import Array, Arrays, Size
from .elements import Elements, Number
from .structured import run_structured
from .writer import Writer

_DYNAMIC = -(2**63)  # Stands for an operand in an op's list of sizes.


@dataclass
class Uniform:
    """A tensor that is filled, or empty. Most are only ever the start of a linalg op."""

    shape: Sequence[Size]
    number: Number


class Evaluator:
    def __init__(self, writer: Writer, arrays: Arrays) -> None:
        self.arrays = arrays
        self.elements = Elements(arrays, writer.functions)
        self.values: dict[int, Any] = self.elements.values  # An array, a Uniform or a Number.
        self.types: dict[int, ir.Defined] = self.elements.types
        self._writer = writer

    def bind(self, defined: Iterable[ir.Defined], values: Iterable[Any]) -> None:
        self.elements.bind(defined, values)

    def is_tensor(self, number: int) -> bool:
        return self.types[number].shape is not None and not isinstance(self.values[number], list)

    def is_zero(self, number: int) -> bool:
        value = self.values[number]
        return (
            isinstance(value, Uniform)
            and isinstance(value.number.value, float)
            and value.number.value == 0
        )

    def array(self, number: int) -> Array:
        value = self.values[number]
        if isinstance(value, Uniform):
            return self.arrays.full(value.shape, value.number.value, self.types[number].element)
        return self.elements.array(number)

    def size(self, number: int, axis: int) -> Size:
        value, static = self.values[number], (self.types[number].shape or [])[axis]
        if static is not None:
            return static
        return value.shape[axis] if isinstance(value, Uniform) else self.arrays.size(value, axis)

    def shape(self, number: int) -> list[Size]:
        return [self.size(number, axis) for axis in range(len(self.types[number].shape or ()))]

    def run(self, op: ir.Op) -> None:
        rule: Callable[[Evaluator, ir.Op], Sequence[Any]] | None = _RULES.get(op.name)
        if not rule and "maps" in op.attributes:
            rule = run_structured
        if not rule and any(x.shape is not None for x in op.results):
            raise NotImplementedError(f"{op.name} cannot be read back")
        results = rule(self, op) if rule else self.elements.compute(op)
        if op.place in self._writer.detached and rule is run_structured:
            results = [*map(self.arrays.detach, results)]
        self.bind(op.results, results)

    def _numbers(self, operands: Iterable[int]) -> list[Size]:
        return [self.values[number].value for number in operands]

    def _mixed(self, op: ir.Op, first: int, *lists: str) -> list[list[Size]]:
        """Lists of sizes, whose dynamic members are the operands from `first` on."""
        dynamic = iter(self._numbers(op.operands[first:]))
        return [
            [next(dynamic) if n == _DYNAMIC else n for n in op.attributes[name]] for name in lists
        ]

    def _call(self, op: ir.Op) -> Sequence[Any]:
        operands = [
            self.array(n) if self.is_tensor(n) else self.values[n].value for n in op.operands
        ]
        results = self._writer.functions[op.attributes["function"]](self.arrays, *operands)
        return [
            Number(x) if kind.shape is None else x
            for x, kind in zip(results, op.results, strict=True)
        ]

    def _assert(self, op: ir.Op) -> Sequence[Any]:
        condition = self.values[op.operands[0]]
        is_array = not isinstance(condition, Number)
        self.arrays.require(
            condition if is_array else condition.value, op.attributes["msg"], is_array
        )
        return []

    def _empty(self, op: ir.Op) -> Sequence[Any]:
        dynamic = iter(self._numbers(op.operands))
        return [
            Uniform(
                [next(dynamic) if n is None else n for n in op.results[0].shape or ()], Number(0)
            )
        ]

    def _fill(self, op: ir.Op) -> Sequence[Any]:
        filler, shape = self.values[op.operands[0]], self.shape(op.operands[1])
        return [
            Uniform(shape, filler)
            if isinstance(filler, Number)
            else self.arrays.broadcast(filler, shape)
        ]

    def _dim(self, op: ir.Op) -> Sequence[Any]:
        return [Number(self.size(op.operands[0], self.values[op.operands[1]].value))]

    def _extract(self, op: ir.Op) -> Sequence[Any]:
        self.values[op.operands[0]] = self.array(op.operands[0])
        return self.elements.compute(op)

    def _reshape(self, op: ir.Op) -> Sequence[Any]:
        source = op.operands[0]
        if op.name == "tensor.reshape":
            shape = self.values[op.operands[1]]
        elif op.name == "tensor.expand_shape":
            (shape,) = self._mixed(op, 1, "static_output_shape")
        else:
            groups = op.attributes["reassociation"]
            shape = [math.prod(self.size(source, axis) for axis in group) for group in groups]
        return [self.arrays.reshape(self.array(source), shape)]

    def _ranges(
        self, op: ir.Op, whole: int, first: int
    ) -> tuple[list[tuple[int, Size, Size, Size]], list[Size]]:
        """The axes along which a slice is not the whole, with its start, size and step; and its shape."""
        starts, sizes, steps = self._mixed(
            op, first, "static_offsets", "static_sizes", "static_strides"
        )
        known = self.types[whole].shape or ()
        cuts = [
            (axis, *cut) for axis, cut in enumerate(zip(starts, sizes, steps, strict=True))
            if op.attributes["static_sizes"][axis] != known[axis]
        ]  # fmt: skip
        return cuts, sizes

    def _extract_slice(self, op: ir.Op) -> Sequence[Any]:
        x, (cuts, sizes) = self.array(op.operands[0]), self._ranges(op, op.operands[0], 1)
        for cut in cuts:
            x = self.arrays.slice(x, *cut)
        rank = len(op.results[0].shape or ())
        if rank == len(sizes):
            return [x]
        dynamic = (n for n in sizes if not isinstance(n, int))
        return [
            self.arrays.reshape(
                x, [next(dynamic) if n is None else n for n in op.results[0].shape or ()]
            )
        ]

    def _insert_slice(self, op: ir.Op) -> Sequence[Any]:
        cuts, sizes = self._ranges(op, op.operands[1], 2)

        def insert(whole: Array, rest: Sequence[tuple[int, Size, Size, Size]]) -> Array:
            if not rest:
                return self.arrays.reshape(self.array(op.operands[0]), sizes)
            axis, start, *_ = rest[0]
            return self.arrays.update(
                whole, insert(self.arrays.slice(whole, *rest[0]), rest[1:]), axis, start
            )

        return [insert(self.array(op.operands[1]), cuts)]

    def _widen(self, op: ir.Op) -> Sequence[Any]:
        """tensor.pad, with which --flash-legalize adds zeros to the end of a width."""
        x, shape = self.array(op.operands[0]), self.shape(op.operands[0])
        for axis, extra in enumerate(op.attributes["static_high"]):
            if extra:
                zeros = self.arrays.full(
                    [*shape[:axis], extra, *shape[axis + 1 :]], 0, op.results[0].element
                )
                x = self.arrays.concat([x, zeros], axis)
        return [x]

    def _unpad(self, op: ir.Op) -> Sequence[Any]:
        axes, rank = op.attributes.get("axes", [0, 1]), len(self.types[op.operands[0]].shape or ())
        padded, tokens = map(self.array, op.operands)
        order = [*axes, *(axis for axis in range(rank) if axis not in axes)]
        return [self.arrays.transpose(padded, order)[tokens[:, 0], tokens[:, 1]]]

    def _pad(self, op: ir.Op) -> Sequence[Any]:
        """A slot of -1 finds the row of zeros that is put last."""
        axes, rest = op.attributes.get("axes", [0, 1]), self.shape(op.operands[0])[1:]
        packed, slots = map(self.array, op.operands)
        zeros = self.arrays.full([1, *rest], 0, op.results[0].element)
        order = [*axes, *(axis for axis in range(len(rest) + 2) if axis not in axes)]
        padded = self.arrays.concat([packed, zeros], 0)[slots]
        return [self.arrays.transpose(padded, [*map(order.index, range(len(order)))])]

    def _index_tokens(self, op: ir.Op) -> Sequence[Any]:
        *tables, longest = self.arrays.index_tokens(self.array(op.operands[0]))
        return [*tables, Number(longest)]

    def _attention(self, op: ir.Op) -> Sequence[Any]:
        def usual(layout: str) -> str:
            return "thd" if "t" in layout else "bhsd"

        layouts, settings, operands = op.attributes["layouts"], dict(op.attributes["settings"]), {}
        for name, position in op.attributes["operands"].items():
            number = op.operands[position]
            if not self.is_tensor(number):
                settings[f"max_{name}"] = self.values[number].value
            elif layout := layouts.get(name):
                operands[name] = self.arrays.transpose(
                    self.array(number), [*map(layout.index, usual(layout))]
                )
            else:
                operands[name] = self.array(number)
        captures = [self.array(op.operands[position]) for position in op.attributes["captures"]]
        orders = {name: [*map(usual(own).index, own)] for name, own in layouts.items()}
        output, lse = self.arrays.attention(operands, settings, captures, orders)
        if "t" in layouts["output"]:  # The op's lse is [heads, tokens].
            lse = self.arrays.transpose(lse, [1, 0])
        return [self.arrays.transpose(output, orders["output"]), lse][: len(op.results)]


_RULES: dict[str, Callable[[Evaluator, ir.Op], Sequence[Any]]] = {
    "arith.constant": lambda e, op: e.elements.compute(op),
    "bridge.call": Evaluator._call,
    "cf.assert": Evaluator._assert,
    "flash.attention": Evaluator._attention,
    "flash.index_tokens": Evaluator._index_tokens,
    "flash.pad": Evaluator._pad,
    "flash.unpad": Evaluator._unpad,
    "flash.varlen_attention": Evaluator._attention,
    "linalg.fill": Evaluator._fill,
    "linalg.softmax": lambda e, op: [
        e.arrays.softmax(e.array(op.operands[0]), op.attributes["dimension"])
    ],
    "tensor.cast": lambda e, op: [e.values[op.operands[0]]],
    "tensor.collapse_shape": Evaluator._reshape,
    "tensor.concat": lambda e, op: [
        e.arrays.concat([*map(e.array, op.operands)], op.attributes["dim"])
    ],
    "tensor.dim": Evaluator._dim,
    "tensor.empty": Evaluator._empty,
    "tensor.expand_shape": Evaluator._reshape,
    "tensor.extract": Evaluator._extract,
    "tensor.extract_slice": Evaluator._extract_slice,
    "tensor.from_elements": lambda e, op: [e._numbers(op.operands)],
    "tensor.insert_slice": Evaluator._insert_slice,
    "tensor.pad": Evaluator._widen,
    "tensor.reshape": Evaluator._reshape,
}
