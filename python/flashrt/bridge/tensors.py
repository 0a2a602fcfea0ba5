"""The ops on whole tensors in which a framework's rules are written. Shapes broadcast as in NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .scalars import FLOATS, INTEGERS, Body, Number, Scalar, literal
from .writer import Loops, Shape, Size, Type, Value, Writer, names, types

Operand = Value | Number  # A Value may be a scalar too.


def _aligned(x: Value, shape: Shape) -> Loops:
    first = len(shape) - len(x.shape)
    return [None if n == 1 and shape[first + k] != 1 else first + k for k, n in enumerate(x.shape)]


def _identity(function: str, element: str) -> Number:
    if function in ("add", "or", "and"):
        return function == "and"
    greatest = math.inf if element in FLOATS else 2 ** (INTEGERS[element] - 1) - 1
    return greatest if function == "minimum" else -greatest - 1


class Tensors(Writer):
    def map(self, kind: Type, compute: Callable[..., Scalar | Number], *operands: Operand) -> Value:
        """A tensor with the elements `compute(body, *elements of the operands)`, cast to its type."""
        shape = kind.shape or ()
        tensors = [x for x in operands if isinstance(x, Value) and x.type.shape is not None]

        def per_element(body: Body, *elements: Scalar) -> Scalar:
            def element_of(x: Operand) -> Scalar | Number:
                if not isinstance(x, Value):
                    return x
                return elements[tensors.index(x)] if x in tensors else Scalar(x.name, x.element)

            return body.cast(compute(body, *map(element_of, operands)), kind.element)

        inputs = [(x, _aligned(x, shape)) for x in tensors]
        return self.generic(inputs, (self.empty(kind), range(len(shape))), per_element)

    def apply(self, function: str, kind: Type, *operands: Operand, computed_in: str = "") -> Value:
        def compute(body: Body, *elements: Scalar | Number) -> Scalar:
            return body.apply(
                function, *(body.cast(x, computed_in or kind.element) for x in elements)
            )

        return self.map(kind, compute, *operands)

    def convert(self, x: Operand, kind: Type) -> Value:
        """Casts and broadcasts."""
        if isinstance(x, Value):
            return x if x.type == kind else self.map(kind, lambda _, element: element, x)
        suffix = "" if kind.element == "i1" else f" : {kind.element}"
        scalar = self.emit(f"arith.constant {literal(x, kind.element)}{suffix}", Type(kind.element))
        empty = self.empty(kind)
        operands = f"ins({scalar.name} : {kind.element}) outs({empty.name} : {kind})"
        return self.emit(f"linalg.fill {operands} -> {kind}", kind)

    def cast(self, x: Value, element: str) -> Value:
        return self.convert(x, Type(element, x.shape))

    def constant(self, numbers: Any, kind: Type) -> Value:
        """From a number, or from nested lists of them."""

        def spell(item: Any) -> str:
            is_list = isinstance(item, list)
            return f"[{', '.join(map(spell, item))}]" if is_list else literal(item, kind.element)

        return self.emit(f"arith.constant dense<{spell(numbers)}> : {kind}", kind)

    def copy(self, x: Value, shape: Shape, loops: Loops) -> Value:
        """Axis k of `x` becomes axis `loops[k]`. It is repeated along the others."""
        output = self.empty(Type(x.element, shape)), range(len(shape))
        return self.generic([(x, loops)], output, lambda _, element, unused: element)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        shape = tuple(x.shape[axis] for axis in order)
        return self.copy(x, shape, [order.index(axis) for axis in range(len(order))])

    def reshape(self, x: Value, shape: Shape) -> Value:
        if shape == x.shape:
            return x
        kind, listed = Type(x.element, shape), Type("index", (len(shape),))
        sizes = self.emit(
            f"tensor.from_elements {names([*map(self.size, shape)])} : {listed}", listed
        )
        return self.emit(
            f"tensor.reshape {x.name}({sizes.name}) : ({x.type}, {listed}) -> {kind}", kind
        )

    def _range(self, shape: Shape, axis: int, start: Size, step: Size = 1) -> str:
        def along(value: Size, other: int) -> str:
            return self.mixed(value if k == axis else other for k in range(len(shape)))

        return f"[{along(start, 0)}] [{self.mixed(shape)}] [{along(step, 1)}]"

    def slice(self, x: Value, axis: int, start: Size, size: Size, step: Size = 1) -> Value:
        kind = Type(x.element, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
        if kind == x.type:
            return x
        part = self._range(kind.shape or (), axis, start, step)
        return self.emit(f"tensor.extract_slice {x.name}{part} : {x.type} to {kind}", kind)

    def update(self, x: Value, part: Value, axis: int, start: Size) -> Value:
        """`x`, with `part` in place of the slice at `start`."""
        if part.shape == x.shape:
            return part
        where = self._range(part.shape, axis, start)
        text = f"tensor.insert_slice {part.name} into {x.name}{where} : {part.type} into {x.type}"
        return self.emit(text, x.type)

    def concat(self, parts: Sequence[Value], axis: int, kind: Type) -> Value:
        if len(parts) == 1:
            return parts[0]
        return self.emit(
            f"tensor.concat dim({axis}) {names(parts)} : ({types(parts)}) -> {kind}", kind
        )

    def read(self, body: Body, x: Value, indices: Sequence[Scalar]) -> Scalar:
        at = names([body.cast(index, "index") for index in indices])
        return body.emit(f"tensor.extract {x.name}[{at}] : {x.type}", x.element)

    def gather(
        self,
        x: Value,
        shape: Shape,
        find: Callable[..., Sequence[Scalar]],
        *indices: tuple[Value, Loops],
    ) -> Value:
        """Each element is that of `x` at `find(body, *elements of the indices)`."""

        def read(body: Body, *elements: Scalar) -> Scalar:
            return self.read(body, x, find(body, *elements[:-1]))

        return self.generic(indices, (self.empty(Type(x.element, shape)), range(len(shape))), read)

    def reduce(self, function: str, x: Value, axes: Sequence[int]) -> Value:
        """`function` is add, maximum, minimum, and, or or."""
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        kind = Type(x.element, tuple(x.shape[axis] for axis in kept))
        start = self.convert(_identity(function, x.element), kind)
        inputs = [(x, range(len(x.shape)))]
        return self.generic(
            inputs, (start, kept), lambda body, e, total: body.apply(function, total, e)
        )

    def contract(self, x: tuple[Value, Loops], y: tuple[Value, Loops], kind: Type) -> Value:
        """The result follows the first loops, and the sum runs over the others."""

        def accumulate(body: Body, left: Scalar, right: Scalar, total: Scalar) -> Scalar:
            factors = body.cast(left, kind.element), body.cast(right, kind.element)
            return body.apply("add", total, body.apply("multiply", *factors))

        return self.generic(
            [x, y], (self.convert(0, kind), range(len(kind.shape or ()))), accumulate
        )

    def softmax(self, x: Value, axis: int) -> Value:
        empty = self.empty(x.type)
        operands = f"ins({x.name} : {x.type}) outs({empty.name} : {x.type})"
        return self.emit(f"linalg.softmax dimension({axis}) {operands} -> {x.type}", x.type)

    def detach(self, x: Value) -> Value:
        """The same elements without a gradient, which nothing may look through."""

        def compute(body: Body, element: Scalar) -> Scalar:
            return self.call_in(body, [element], x.element, lambda arrays, y: [arrays.detach(y)])

        return self.map(x.type, compute, x)
