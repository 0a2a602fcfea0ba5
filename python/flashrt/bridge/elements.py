"""Evaluates scalar ops. Inside a linalg op, each scalar is an array over the loops that it varies along."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from . import ir
from .arrays import Array, Arrays
from .scalars import MATH
from .writer import Function


@dataclass
class Number:
    """A scalar that needs no array: a constant, or something computed from sizes."""

    value: Any

    @property
    def may_wrap(self) -> bool:
        """Whether arithmetic on it may pass the ends of int64, as Python's would not notice."""
        return isinstance(self.value, int) and abs(self.value) > 2**62

    @classmethod
    def parse(cls, item: Any) -> Self:
        return cls(float(item) if isinstance(item, str) else item)


# NumPy's name for each op.
FUNCTIONS = {
    **dict.fromkeys(["arith.addf", "arith.addi"], "add"),
    **dict.fromkeys(["arith.subf", "arith.subi"], "subtract"),
    **dict.fromkeys(["arith.mulf", "arith.muli"], "multiply"),
    **dict.fromkeys(["arith.maximumf", "arith.maxsi"], "maximum"),
    **dict.fromkeys(["arith.minimumf", "arith.minsi"], "minimum"),
    **dict.fromkeys(["math.absf", "math.absi"], "abs"),
    **dict.fromkeys(["arith.remf", "arith.remsi"], "fmod"),
    **{f"math.{name}": name for name in MATH},
    **{f"arith.{name}i": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "arith.divf": "divide",
    "arith.floordivsi": "floor_divide",
    "arith.maxnumf": "fmax",
    "arith.negf": "negative",
    "arith.select": "where",
    "arith.shli": "bitwise_left_shift",
    "arith.shrsi": "bitwise_right_shift",
    "math.atan2": "atan2",
    "math.powf": "power",
    "math.roundeven": "round",
}
_CASTS = {
    f"arith.{name}"
    for name in (
        "extf",
        "truncf",
        "extsi",
        "extui",
        "trunci",
        "sitofp",
        "uitofp",
        "fptosi",
        "index_cast",
    )
}

# By the number of the predicate. Those of floats are true of NaN from 8 on, as `une` is.
_INTEGER_TESTS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
_ORDERED_TESTS = {1: "equal", 2: "greater", 3: "greater_equal", 4: "less", 5: "less_equal"}
_ONE, _ORD, _UEQ, _UNE, _UNO = 6, 7, 8, 13, 14

# What Python computes on sizes.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    **dict(
        zip(
            _INTEGER_TESTS,
            [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge],
            strict=True,
        )
    ),
}


class Elements:
    def __init__(self, arrays: Arrays, functions: Sequence[Function]) -> None:
        self.arrays, self._functions = arrays, functions
        self.values: dict[int, Any] = {}
        self.types: dict[int, ir.Defined] = {}
        self._speculates = False  # Both sides of a branch are computed, so an index may be wild.

    def bind(self, defined: Iterable[ir.Defined], values: Iterable[Any]) -> None:
        for kind, value in zip(defined, values, strict=True):
            self.types[kind.number], self.values[kind.number] = kind, value

    def array(self, number: int) -> Array:
        value = self.values[number]
        if isinstance(value, Number):
            return self.arrays.full((), value.value, self.types[number].element)
        return value

    def run(self, ops: Iterable[ir.Op], index: Callable[[int], Array]) -> None:
        """`index` gives the array of a loop's indices."""
        for op in ops:
            if op.name == "linalg.index":
                self.bind(op.results, [index(op.attributes["dim"])])
            elif op.name == "cf.assert":
                holds = self.arrays.reshape(self.array(op.operands[0]), [-1])
                self.arrays.require(
                    self.arrays.reduce("all", holds, [0]), op.attributes["msg"], True
                )
            elif op.name == "scf.if":
                self.bind(op.results, self._branch(op, index))
            else:
                self.bind(op.results, self.compute(op))

    def _branch(self, op: ir.Op, index: Callable[[int], Array]) -> list[Array]:
        speculated, self._speculates = self._speculates, True
        for block in op.blocks:
            self.run(block.ops[:-1], index)
        self._speculates = speculated
        sides = zip(*(block.ops[-1].operands for block in op.blocks), strict=True)
        return [
            self.arrays.apply("where", *map(self.array, [*op.operands, *pair])) for pair in sides
        ]

    def compute(self, op: ir.Op) -> Sequence[Any]:
        arrays, result = self.arrays, op.results[0]
        if op.name == "arith.constant":
            return [self._constant(op)]
        function = FUNCTIONS.get(op.name)
        if op.name == "arith.cmpi":
            function = _INTEGER_TESTS[op.attributes["predicate"]]

        given = [self.values[number] for number in op.operands]
        if all(isinstance(x, Number) and not x.may_wrap for x in given) and op.name[-1] != "f":
            if op.name == "arith.index_cast":
                return given
            if function in _ON_NUMBERS:
                return [Number(_ON_NUMBERS[function](*(x.value for x in given)))]
            if function in ("bitwise_and", "bitwise_or") and result.element == "i1":
                join = operator.and_ if function == "bitwise_and" else operator.or_
                return [Number(join(*(x.value for x in given)))]
            if function == "where" and result.element == "index":
                return [Number(arrays.choose(*(x.value for x in given)))]
        if op.name == "tensor.dim":
            return [Number(arrays.size(given[0], given[1].value))]

        operands = [*map(self.array, op.operands)]
        if function:
            return [arrays.apply(function, *operands)]
        if op.name in _CASTS:
            return [arrays.cast(operands[0], result.element)]
        if op.name == "arith.cmpf":
            return [self._compare(op.attributes["predicate"], *operands)]
        if op.name == "arith.divsi":
            whole = arrays.apply("subtract", operands[0], arrays.apply("fmod", *operands))
            return [arrays.apply("floor_divide", whole, operands[1])]
        if op.name == "tensor.extract":
            return [self._load(operands[0], op.operands[1:])]
        if op.name == "bridge.call":
            (found,) = self._functions[op.attributes["function"]](arrays, *operands)
            return [arrays.cast(found, result.element)]
        raise NotImplementedError(f"{op.name} cannot be read back")

    def _constant(self, op: ir.Op) -> Any:
        (result,), value = op.results, op.attributes["value"]
        if result.shape is None:
            return Number.parse(value)
        if not isinstance(value, list):
            return self.arrays.full(result.shape, Number.parse(value).value, result.element)
        numbers = [Number.parse(item).value for item in value]
        return self.arrays.reshape(self.arrays.constant(numbers, result.element), result.shape)

    def _compare(self, predicate: int, x: Array, y: Array) -> Array:
        apply = self.arrays.apply
        if predicate in _ORDERED_TESTS:
            return apply(_ORDERED_TESTS[predicate], x, y)
        if predicate == _ONE:
            return apply("bitwise_or", apply("less", x, y), apply("greater", x, y))
        if predicate == _ORD:
            return apply("bitwise_and", apply("equal", x, x), apply("equal", y, y))
        # Each of the others is the opposite of one of those.
        opposites = {_UEQ: _ONE, 9: 5, 10: 4, 11: 3, 12: 2, _UNE: 1, _UNO: _ORD}
        return apply("logical_not", self._compare(opposites[predicate], x, y))

    def _load(self, tensor: Array, indices: Sequence[int]) -> Array:
        """Every index is made an array: a framework may take one of rank 0 for a number, and wait for it."""
        arrays, at = self.arrays, []
        if (
            all(isinstance(self.values[number], Number) for number in indices)
            and not self._speculates
        ):
            return tensor[tuple(self.values[number].value for number in indices)]
        for axis, number in enumerate(indices):
            index = self.array(number)
            if self._speculates:
                first, last = (
                    arrays.full((), n, "index") for n in (0, arrays.size(tensor, axis) - 1)
                )
                index = arrays.apply("maximum", arrays.apply("minimum", index, last), first)
            at.append(index[None])
        return tensor[tuple(at)][0]
