"""Element-wise ops."""

import functools
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from ....bridge.formulas import bound, shift
from ....bridge.scalars import FLOATS, MATH, Body, Scalar, op_for
from ....bridge.writer import Value
from ..sizes import ELEMENTS
from .site import Site, rule

_LOWEST_F16 = -65504

_FUNCTIONS = {
    **{name: name for name in (*MATH, "abs", "atan2", "maximum", "minimum", "fmod")},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor")},
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _apply(site: Site, function: str, *operands: Any, computed_in: str = "") -> Value | None:
    if not op_for(function, computed_in or site.element) or any(
        isinstance(x, complex) for x in operands
    ):
        return None
    return site.writer.apply(
        function, site.type, *map(site.operand, operands), computed_in=computed_in
    )


def _precision(site: Site, *operands: Any) -> str:
    """PyTorch does not round a number to a 16-bit tensor's type before it multiplies by it."""
    has_number = any(
        not isinstance(x, Value) or (not x.shape and x.element != site.element) for x in operands
    )
    return "f32" if FLOATS.get(site.element) == 16 and has_number else site.element


@rule(*_FUNCTIONS)
def _function(site: Site, *operands: Any) -> Value | None:
    return _apply(site, _FUNCTIONS[site.name], *operands)


@rule(*_COMPARISONS)
def _compare(site: Site, x: Any, y: Any) -> Value | None:
    common = ELEMENTS[
        torch.result_type(
            *(
                0 if isinstance(a, torch.SymInt) else 0.0 if isinstance(a, torch.SymFloat) else a
                for a in site.step.args
            )
        )
    ]
    if isinstance(y, int) and common in ("i8", "i16", "i32"):
        common = "i64"
    return _apply(site, _COMPARISONS[site.name], x, y, computed_in=common)


@rule("logical_and", "logical_or", "logical_xor")
def _logical(site: Site, x: Value, y: Value) -> Value | None:
    return _apply(site, site.name.removeprefix("logical_"), x, y, computed_in="i1")


@rule("logical_not", "bitwise_not")
def _not(site: Site, x: Value) -> Value | None:
    return _apply(site, "xor", x, -1, computed_in="i1" if site.name == "logical_not" else "")


@rule("isnan")
def _is_nan(site: Site, x: Value) -> Value | None:
    return _apply(site, "not_equal", x, x, computed_in=x.element)


@rule("isneginf", "isposinf")
def _is_infinity(site: Site, x: Value) -> Value | None:
    infinity = -torch.inf if site.name == "isneginf" else torch.inf
    return (
        _apply(site, "equal", x, infinity, computed_in=x.element) if x.element in FLOATS else None
    )


@rule("neg")
def _negate(site: Site, x: Value) -> Value | None:
    return _apply(site, "negative", x) if site.element in FLOATS else _apply(site, "subtract", 0, x)


@rule("add", "sub", "rsub")
def _add(site: Site, x: Any, y: Any, alpha: Any = 1) -> Value | None:
    if site.name == "rsub":
        x, y = y, x
    if not isinstance(alpha, (int, float)) or alpha != 1:
        y = _apply(site, "multiply", y, alpha)
    return None if y is None else _apply(site, "add" if site.name == "add" else "subtract", x, y)


@rule("mul")
def _multiply(site: Site, x: Any, y: Any) -> Value | None:
    return _apply(site, "multiply", x, y, computed_in=_precision(site, x, y))


@rule("div", "floor_divide")
def _divide(site: Site, x: Any, y: Any, rounding_mode: str | None = None) -> Value | None:
    if isinstance(y, float) and (draws := site.writer.draws.get((x, y))):
        return site.writer.cast(draws, site.element)
    rounding = "floor" if site.name == "floor_divide" else rounding_mode
    if (rounding is None) != (site.element in FLOATS):
        return None
    return _apply(
        site,
        "floor_divide" if rounding == "floor" else "divide",
        x,
        y,
        computed_in=_precision(site, x, y),
    )


@rule("round")
def _round(site: Site, x: Value, decimals: Any = 0) -> Value | None:
    return _apply(site, "round", x) if decimals == 0 else None


@rule("__lshift__", "__rshift__", "bitwise_left_shift", "bitwise_right_shift")
def _shift(site: Site, x: Any, count: Any) -> Value | None:
    function = "shift_left" if site.name in ("__lshift__", "bitwise_left_shift") else "shift_right"

    def compute(body: Body, *operands: Any) -> Scalar:
        return shift(function, body, *(body.cast(item, site.element) for item in operands))

    if not op_for(function, site.element):
        return None
    return site.writer.map(site.type, compute, site.operand(x), site.operand(count))


@rule("pow")
def _power(site: Site, x: Any, y: Any) -> Value | None:
    """As in PyTorch, some exponents have forms of their own."""
    if isinstance(y, (int, float)) and y in (0.5, -0.5):
        return _apply(site, "sqrt" if y > 0 else "rsqrt", x)
    if isinstance(y, (int, float)) and y == 2:
        return _apply(site, "multiply", x, x)
    return _apply(site, "power", x, y, computed_in=_precision(site, x, y))


@rule("reciprocal")
def _reciprocal(site: Site, x: Value) -> Value | None:
    return _apply(site, "divide", 1, x)


@rule("remainder")
def _remainder(site: Site, x: Any, y: Any) -> Value | None:
    def compute(body: Body, *operands: Any) -> Scalar:
        n, divisor = (body.cast(item, site.element) for item in operands)
        if isinstance(y, int) and site.element not in FLOATS:  # The analysis can bound this form.
            whole = body.apply("multiply", body.apply("floor_divide", n, divisor), divisor)
            return body.apply("subtract", n, whole)
        rest = body.apply("fmod", n, divisor)
        signs_differ = body.apply("xor", *(body.apply("less", item, 0) for item in (rest, divisor)))
        turns = body.apply("and", body.apply("not_equal", rest, 0), signs_differ)
        return body.apply("add", rest, body.where(turns, divisor, 0, site.element))

    # The divisor's gradient is the exact quotient, and that of `fmod` the rounded one.
    if site.trains and getattr(site.step.args[1], "requires_grad", False):
        return None
    return site.writer.map(site.type, compute, site.operand(x), site.operand(y))


@functools.cache
def _clamp_passes_ties() -> bool:
    """Whether a number on its bound gets its gradient. That differs between releases of PyTorch."""
    with unset_fake_temporarily(), torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(x.clamp(min=0), x)[0])


@rule("clamp", "clamp_min", "clamp_max")
def _clamp(site: Site, x: Value, min: Any = None, max: Any = None) -> Value:
    """A maximum and a minimum, except for the gradient at a tie."""
    least, greatest = (
        (None, min if max is None else max) if site.name == "clamp_max" else (min, max)
    )
    has_tensors = any(isinstance(n, Value) and n.type.shape is not None for n in (least, greatest))
    is_floor = greatest is None and isinstance(least, (int, float)) and least <= _LOWEST_F16

    def compute(body: Body, item: Scalar, *limits: Any) -> Scalar:
        y = body.cast(item, site.element)
        low, high = (None if n is None else body.cast(n, site.element) for n in limits)
        if not site.trains or site.element not in FLOATS or is_floor:
            return _extremes(body, y, low, high)
        if _clamp_passes_ties() or not has_tensors:
            return bound(body, y, low, high, _clamp_passes_ties())
        # A tensor that bounds shares the gradient at a tie, unless the other bound is the same.
        shared = _extremes(body, y, low, high)
        if not (low and high):
            return shared
        pinned = bound(body, y, low, high, passes_ties=True)
        return body.where(body.apply("equal", low, high), pinned, shared, site.element)

    return site.writer.map(site.type, compute, x, site.operand(least), site.operand(greatest))


def _extremes(body: Body, x: Scalar, least: Scalar | None, greatest: Scalar | None) -> Scalar:
    raised = body.apply("maximum", x, least) if least else x
    return body.apply("minimum", raised, greatest) if greatest else raised


@rule("where")
def _where(site: Site, test: Value, x: Any, y: Any) -> Value:
    def choose(body: Body, *elements: Any) -> Scalar:
        return body.where(elements[0], elements[1], elements[2], site.element)

    return site.writer.map(site.type, choose, test, site.operand(x), site.operand(y))


@rule("masked_fill")
def _masked_fill(site: Site, x: Value, mask: Value, value: Any) -> Value:
    return _where(site, mask, value, x)


@rule("tril", "triu")
def _triangle(site: Site, x: Value, diagonal: Any = 0) -> Value:
    def compute(body: Body, element: Scalar, offset: Any) -> Scalar:
        row, column = body.index(len(x.shape) - 2), body.index(len(x.shape) - 1)
        test = "less_equal" if site.name == "tril" else "greater_equal"
        return body.where(
            body.apply(test, body.apply("subtract", column, row), offset), element, 0, x.element
        )

    return site.writer.map(site.type, compute, x, site.operand(diagonal))
