"""The table of JAX's primitives that the analysis can see through.

A rule takes the writer, the type of the first result, the operands and the parameters. It returns
None to leave the equation opaque.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..bridge import formulas
from ..bridge.scalars import FLOATS, MATH, Body, Scalar, op_for
from ..bridge.tensors import Tensors
from ..bridge.writer import Type, Value

ELEMENTS = {
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    "bfloat16": "bf16",
    "bool": "i1",
}
_OTHER_ELEMENT = "ui8"  # No rule takes it, so it stands for all the rest.


def type_of(aval: Any) -> Type:
    """Something that is no array of a known shape, such as a token, passes for a scalar one."""
    shape = getattr(aval, "shape", ())
    if not all(isinstance(size, int) for size in shape):
        return Type(_OTHER_ELEMENT, ())
    return Type(ELEMENTS.get(str(getattr(aval, "dtype", "")), _OTHER_ELEMENT), tuple(shape))


def _function(name: str, writer: Tensors, kind: Type, *operands: Any, **_: Any) -> Value | None:
    element = operands[0].element  # The exponent of `pow` may be an integer.
    return (
        writer.apply(name, kind, *operands, computed_in=element) if op_for(name, element) else None
    )


def _negate(writer: Tensors, kind: Type, x: Value) -> Value:
    return (
        writer.apply("negative", kind, x)
        if x.element in FLOATS
        else writer.apply("subtract", kind, 0, x)
    )


def _absolute(writer: Tensors, kind: Type, x: Value) -> Value:
    """Its derivative at zero is 1, where PyTorch's is 0."""

    def compute(body: Body, y: Scalar) -> Scalar:
        return body.emit(f"math.absf {y.name} {{flash.rises_at_zero}} : {y.element}", y.element)

    return writer.map(kind, compute, x) if x.element in FLOATS else writer.apply("abs", kind, x)


def _is_finite(writer: Tensors, kind: Type, x: Value) -> Value:
    return writer.map(kind, lambda body, y: body.apply("less", body.apply("abs", y), math.inf), x)


def _sign(writer: Tensors, kind: Type, x: Value) -> Value:
    """`//` on integers is written with it. That of NaN is NaN."""

    def compute(body: Body, y: Scalar) -> Scalar:
        if y.element not in FLOATS:
            return body.apply("maximum", body.apply("minimum", y, 1), -1)
        otherwise = body.where(
            body.apply("less", y, 0), -1, body.apply("multiply", y, 0), y.element
        )
        return body.where(body.apply("greater", y, 0), 1, otherwise, y.element)

    return writer.map(kind, compute, x)


def _integer_power(writer: Tensors, kind: Type, x: Value, *, y: int = 2) -> Value | None:
    def compute(body: Body, base: Scalar) -> Scalar:
        return functools.reduce(functools.partial(body.apply, "multiply"), [base] * y)

    if 1 <= y <= 3:
        return writer.map(kind, compute, x)
    return _function("power", writer, kind, x, y) if abs(y) <= 256 else None  # bf16 holds these.


def _logistic(writer: Tensors, kind: Type, x: Value, **_: Any) -> Value:
    precision = "f64" if x.element == "f64" else "f32"
    return writer.map(kind, lambda body, y: formulas.sigmoid(body, body.cast(y, precision)), x)


def _round(writer: Tensors, kind: Type, x: Value, *, rounding_method: Any) -> Value | None:
    return writer.apply("round", kind, x) if rounding_method.name == "TO_NEAREST_EVEN" else None


def _shift(function: str, writer: Tensors, kind: Type, x: Value, count: Value) -> Value:
    return writer.map(kind, functools.partial(formulas.shift, function), x, count)


def _gather(
    writer: Tensors,
    kind: Type,
    x: Value,
    starts: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Value | None:
    """A start that is out of range is clamped, and under `FILL_OR_DROP` gives the fill value."""
    numbers, shape = dimension_numbers, kind.shape or ()
    fills = mode.name == "FILL_OR_DROP"
    if numbers.operand_batching_dims or mode.name == "ONE_HOT" or (fills and fill_value is None):
        return None
    outer = [loop for loop in range(len(shape)) if loop not in numbers.offset_dims]
    sliced = (axis for axis in range(len(x.shape)) if axis not in numbers.collapsed_slice_dims)
    loops = dict(zip(sliced, numbers.offset_dims, strict=True))
    columns = [
        (writer.reshape(writer.slice(starts, len(outer), n, 1), starts.shape[:-1]), outer)
        for n in range(starts.shape[-1])
    ]

    def read(body: Body, *elements: Scalar) -> Scalar:
        at = [
            body.index(loops[n]) if n in loops else body.cast(0, "i64") for n in range(len(x.shape))
        ]
        is_inside = body.cast(True, "i1")
        for axis, given in zip(numbers.start_index_map, elements, strict=False):
            start = body.cast(given, "i64")
            raised = body.apply("maximum", start, 0)
            clamped = body.apply("minimum", raised, x.shape[axis] - slice_sizes[axis])
            is_inside = body.apply("and", is_inside, body.apply("equal", clamped, start))
            at[axis] = body.apply("add", at[axis], clamped)
        found = writer.read(body, x, at)
        return body.where(is_inside, found, fill_value, x.element) if fills else found

    return writer.generic(columns, (writer.empty(kind), range(len(shape))), read)


def _select(writer: Tensors, kind: Type, which: Value, *cases: Value) -> Value | None:
    def choose(body: Body, test: Scalar, no: Scalar, yes: Scalar) -> Scalar:
        return body.where(test, yes, no, kind.element)

    return (
        writer.map(kind, choose, which, *cases)
        if which.element == "i1" and len(cases) == 2
        else None
    )


def _convert(writer: Tensors, kind: Type, x: Value, **_: Any) -> Value:
    """A float that no integer holds saturates here, and is undefined in MLIR."""
    if x.element in FLOATS and kind.element not in (*FLOATS, "i1"):
        return writer.map(kind, lambda body, y: formulas.saturate(body, y, kind.element), x)
    return writer.convert(x, kind)


def _broadcast(
    writer: Tensors,
    kind: Type,
    x: Value,
    *,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    **_: Any,
) -> Value:
    if math.prod(shape) == math.prod(x.shape) and sorted(broadcast_dimensions) == list(
        broadcast_dimensions
    ):
        return writer.reshape(x, tuple(shape))
    loops = [
        axis if size == shape[axis] else None
        for axis, size in zip(broadcast_dimensions, x.shape, strict=True)
    ]
    return writer.copy(x, tuple(shape), loops)


def _reshape(writer: Tensors, kind: Type, x: Value, *, dimensions: Any = None, **_: Any) -> Value:
    return writer.reshape(writer.transpose(x, dimensions) if dimensions else x, kind.shape or ())


def _slice(
    writer: Tensors, kind: Type, x: Value, *, start_indices: Sequence[int], strides: Any, **_: Any
) -> Value:
    for axis, (start, size) in enumerate(zip(start_indices, kind.shape or (), strict=True)):
        x = writer.slice(x, axis, int(start), size, int(strides[axis]) if strides else 1)
    return x


def _split(
    writer: Tensors, kind: Type, x: Value, *, sizes: Sequence[int], axis: int
) -> list[Value]:
    starts = itertools.accumulate(map(int, sizes), initial=0)
    return [
        writer.slice(x, axis, start, int(size)) for start, size in zip(starts, sizes, strict=False)
    ]


def _unstack(writer: Tensors, kind: Type, x: Value, *, axis: int) -> list[Value]:
    return [
        writer.reshape(writer.slice(x, axis, n, 1), kind.shape or ()) for n in range(x.shape[axis])
    ]


def _reduce(
    name: str, writer: Tensors, kind: Type, x: Value, *, axes: Sequence[int], **_: Any
) -> Value | None:
    if (x.element == "i1") != (name in ("and", "or")):
        return None
    wide = writer.cast(x, "f32") if name == "add" and FLOATS.get(x.element) == 16 else x
    return writer.cast(writer.reduce(name, wide, axes), kind.element)


def _product(
    writer: Tensors, kind: Type, x: Value, y: Value, *, dimension_numbers: Any, **_: Any
) -> Value | None:
    """The result has the batch axes, then the others of `x`, then those of `y`."""
    if not all(item.element in FLOATS for item in (kind, x, y)):
        return None
    free = itertools.count(len(dimension_numbers[1][0]))

    def loops(
        operand: Value, summed: Sequence[int], batch: Sequence[int]
    ) -> tuple[Value, list[int]]:
        known = {axis: n for n, axis in enumerate(batch)}
        known |= {axis: len(kind.shape or ()) + n for n, axis in enumerate(summed)}
        return operand, [
            known[axis] if axis in known else next(free) for axis in range(len(operand.shape))
        ]

    left, right = map(loops, (x, y), *dimension_numbers)
    return writer.contract(left, right, kind)


_FUNCTIONS = {
    **{name: name for name in (*MATH, "add", "atan2", "and", "or", "xor")},
    **{"pow": "power", "sub": "subtract", "mul": "multiply", "div": "divide", "rem": "fmod", "max": "maximum", "min": "minimum"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
}  # fmt: skip
_REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum", "and": "and", "or": "or"}

RULES: dict[str, Callable[..., Any]] = {
    **{primitive: functools.partial(_function, name) for primitive, name in _FUNCTIONS.items()},
    **{
        f"reduce_{primitive}": functools.partial(_reduce, name)
        for primitive, name in _REDUCTIONS.items()
    },
    "abs": _absolute,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda writer, kind, *parts, dimension: writer.concat(parts, dimension, kind),
    "convert_element_type": _convert,
    "copy": _convert,
    "dot_general": _product,
    "gather": _gather,
    "integer_pow": _integer_power,
    "iota": lambda writer, kind, *, dimension, **_: writer.map(
        kind, lambda body: body.index(dimension)
    ),
    "is_finite": _is_finite,
    "logistic": _logistic,
    "neg": _negate,
    "not": lambda writer, kind, x: writer.apply("xor", kind, x, -1),
    "pvary": _convert,
    "reshape": _reshape,
    "round": _round,
    "select_n": _select,
    "shift_left": functools.partial(_shift, "shift_left"),
    "shift_right_arithmetic": functools.partial(_shift, "shift_right"),
    "sign": _sign,
    "slice": _slice,
    "split": _split,
    "square": _integer_power,
    "squeeze": lambda writer, kind, x, **_: writer.reshape(x, kind.shape),
    "transpose": lambda writer, kind, x, *, permutation: writer.transpose(x, permutation),
    "unstack": _unstack,
}
