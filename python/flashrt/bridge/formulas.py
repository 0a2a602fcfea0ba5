"""Element-wise functions that MLIR lacks, spelled out so that they can be part of a score function.

Each is written with selects. So it keeps the frameworks' gradient where its pieces meet, and no arm
that is dropped overflows.
"""

import math
from typing import Any

from .scalars import INTEGERS, Body, Scalar


def _decay(body: Body, x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether x is negative, and exp(-|x|)."""
    is_negative = body.apply("less", x, 0)
    return is_negative, body.apply(
        "exp", body.where(is_negative, x, body.apply("negative", x), x.element)
    )


def bound(body: Body, x: Scalar, least: Any, greatest: Any, passes_ties: bool) -> Scalar:
    """Either bound may be None. One that is NaN gives NaN."""
    for limit, test in (least, "less"), (greatest, "greater"):
        if limit is not None:
            number = body.cast(limit, x.element)
            is_beyond = body.apply(test if passes_ties else f"{test}_equal", x, number)
            is_taken = body.apply("or", is_beyond, body.apply("not_equal", number, number))
            x = body.where(is_taken, number, x, x.element)
    return x


def sigmoid(body: Body, x: Scalar) -> Scalar:
    is_negative, decay = _decay(body, x)
    above = body.where(is_negative, decay, 1, x.element)
    return body.apply("divide", above, body.apply("add", decay, 1))


def log_sigmoid(body: Body, x: Scalar) -> Scalar:
    is_negative, decay = _decay(body, x)
    linear = body.where(is_negative, x, 0, x.element)
    return body.apply("subtract", linear, body.apply("log1p", decay))


def softplus(body: Body, x: Scalar, beta: Any = 1, threshold: Any = 20) -> Scalar:
    scaled = body.apply("multiply", x, beta)
    is_linear = body.apply("greater", scaled, threshold)
    grown = body.apply("exp", body.where(is_linear, 0, scaled, x.element))
    curve = body.apply("divide", body.apply("log1p", grown), beta)
    return body.where(is_linear, x, curve, x.element)


def silu(body: Body, x: Scalar) -> Scalar:
    return body.apply("multiply", x, sigmoid(body, x))


def mish(body: Body, x: Scalar) -> Scalar:
    return body.apply("multiply", x, body.apply("tanh", softplus(body, x)))


def elu(body: Body, x: Scalar, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Scalar:
    is_positive = body.apply("greater", x, 0)
    negative = body.apply("multiply", body.where(is_positive, 0, x, x.element), input_scale)
    curve = body.apply("multiply", body.apply("expm1", negative), alpha)
    return body.apply("multiply", body.where(is_positive, x, curve, x.element), scale)


def lerp(body: Body, start: Scalar, end: Scalar, weight: Scalar) -> Scalar:
    """From the nearer end, so that a weight of 1 is exact."""
    is_near = body.apply("less", body.apply("abs", weight), 0.5)
    share = body.where(is_near, weight, body.apply("subtract", weight, 1), weight.element)
    step = body.apply("multiply", share, body.apply("subtract", end, start))
    return body.apply("add", body.where(is_near, start, end, start.element), step)


def log_add_exp(body: Body, x: Scalar, y: Scalar) -> Scalar:
    is_infinite = body.apply("equal", body.apply("abs", x), math.inf)
    is_same_infinity = body.apply("and", is_infinite, body.apply("equal", x, y))
    is_less, decay = _decay(
        body, body.where(is_same_infinity, 0, body.apply("subtract", x, y), x.element)
    )
    return body.apply("add", body.where(is_less, y, x, x.element), body.apply("log1p", decay))


def gelu(body: Body, x: Scalar) -> Scalar:
    return _gate(body, x, body.apply("erf", body.apply("multiply", x, math.sqrt(0.5))))


def tanh_gelu(body: Body, x: Scalar) -> Scalar:
    cube = body.apply("multiply", body.apply("multiply", x, x), x)
    bent = body.apply("add", x, body.apply("multiply", cube, 0.044715))
    return _gate(body, x, body.apply("tanh", body.apply("multiply", bent, math.sqrt(2 / math.pi))))


def _gate(body: Body, x: Scalar, step: Scalar) -> Scalar:
    """`step` rises from -1 to 1."""
    return body.apply("multiply", body.apply("multiply", x, 0.5), body.apply("add", step, 1))


def shift(function: str, body: Body, x: Scalar, count: Scalar) -> Scalar:
    """A count out of range shifts every bit out, where MLIR leaves the result undefined."""
    last = INTEGERS[x.element] - 1
    is_beyond = body.apply("or", body.apply("less", count, 0), body.apply("greater", count, last))
    shifted = body.apply(function, x, body.where(is_beyond, last, count, x.element))
    return body.where(is_beyond, 0, shifted, x.element) if function == "shift_left" else shifted


def saturate(body: Body, x: Scalar, element: str) -> Scalar:
    """From a float to the nearest integer of that type towards zero, and from NaN to zero."""
    x, limit = (
        body.cast(x, "f32" if x.element in ("f16", "bf16") else x.element),
        2 ** (INTEGERS[element] - 1),
    )
    fits = body.apply("less", body.apply("abs", x), limit)
    whole = body.cast(body.where(fits, x, 0, x.element), element)
    whole = body.where(body.apply("greater_equal", x, limit), limit - 1, whole, element)
    return body.where(body.apply("less_equal", x, -limit), -limit, whole, element)
