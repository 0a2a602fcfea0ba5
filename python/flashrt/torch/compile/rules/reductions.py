"""Products, reductions, and the softmaxes and norms that are made of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ....bridge.scalars import FLOATS, Body, Scalar
from ....bridge.writer import Type, Value
from ..sizes import ELEMENTS
from .site import Site, rule

# The most that the recogniser spells out in a function.
_SHORT_TABLE, _FEW_COORDINATES = 64, 8

_REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "amax": "maximum",
    "max": "maximum",
    "amin": "minimum",
    "any": "or",
    "all": "and",
}


def _widened(site: Site, x: Value) -> Value:
    """PyTorch's reductions compute in f32 at least, and round once."""
    return site.writer.cast(x, "f32" if FLOATS.get(site.element) == 16 else site.element)


def _rows(site: Site, function: str, x: Value, axes: Sequence[int]) -> Value:
    """A reduction that keeps its axes, with size 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return site.writer.reshape(site.writer.reduce(function, x, axes), shape)


def _mean(site: Site, x: Value, axes: Sequence[int]) -> Value:
    total, count = _rows(site, "add", x, axes), math.prod(x.shape[axis] for axis in axes)
    return site.writer.apply(
        "divide", total.type, total, count if isinstance(count, int) else site.writer.size(count)
    )


@rule("mm", "bmm")
def _product(site: Site, x: Value, y: Value, *_: Any) -> Value | None:
    if site.element not in FLOATS or x.element != site.element or 0 in x.shape:
        return None
    *batch, row, column, inner = range(len(site.shape) + 1)
    return site.writer.contract((x, [*batch, row, inner]), (y, [*batch, inner, column]), site.type)


@rule("addmm", "baddbmm")
def _product_plus(
    site: Site, start: Value, x: Value, y: Value, *_: Any, beta: Any = 1, alpha: Any = 1
) -> Value | None:
    def times(term: Value, factor: Any) -> Value:
        if isinstance(factor, (int, float)) and factor == 1:
            return term
        precision = "f64" if term.element == "f64" else "f32"
        return site.writer.apply(
            "multiply", term.type, term, site.operand(factor), computed_in=precision
        )

    if not (product := _product(site, x, y)) or not isinstance(beta, (int, float)):
        return None
    if beta == 0:  # Then even a NaN in `start` is ignored.
        return times(product, alpha)
    return site.writer.apply("add", site.type, times(product, alpha), times(start, beta))


@rule(*_REDUCTIONS)
def _reduce(
    site: Site, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value | None:
    """`max` gives one of several equal elements the gradient, and this shares it among them."""
    function = _REDUCTIONS[site.name]
    if (
        not x.shape
        or 0 in x.shape
        or isinstance(dim, Value)
        or (dim == [] and function in ("or", "and"))
    ):
        return None
    if site.element == "i1" and function not in ("or", "and"):
        return None
    axes = sorted(
        n % len(x.shape) for n in ([dim] if isinstance(dim, int) else dim or range(len(x.shape)))
    )
    x = _widened(site, x) if function == "add" else site.writer.cast(x, site.element)
    total = _mean(site, x, axes) if site.name == "mean" else site.writer.reduce(function, x, axes)
    return site.writer.cast(site.writer.reshape(total, site.shape), site.element)


def _length(site: Site, x: Value, order: Any, axes: Sequence[int]) -> Value | None:
    """The norm of order 1 or 2. At zero, its gradient is zero."""

    def root(body: Body, total: Scalar) -> Scalar:
        is_zero = body.apply("equal", total, 0)
        positive = body.where(is_zero, 1, total, total.element)
        return body.where(is_zero, 0, body.apply("sqrt", positive), total.element)

    if not isinstance(order, (int, float)) or order not in (1, 2) or not x.shape or 0 in x.shape:
        return None
    writer, x = site.writer, _widened(site, x)
    terms = writer.apply("abs", x.type, x) if order == 1 else writer.apply("multiply", x.type, x, x)
    total = writer.reduce("add", terms, sorted(n % len(x.shape) for n in axes))
    total = writer.reshape(total, site.shape)
    return writer.cast(total, site.element) if order == 1 else writer.map(site.type, root, total)


@rule("linalg_vector_norm")
def _norm(
    site: Site, x: Value, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value | None:
    return _length(site, x, ord, dim or range(len(x.shape)))


@rule("_cdist_forward", "_euclidean_dist")
def _distances(site: Site, x: Value, y: Value, p: Any = 2, *_: Any) -> Value | None:
    writer, count = site.writer, x.shape[-1]
    if not isinstance(count, int) or count > _FEW_COORDINATES:
        return None
    rows = writer.reshape(x, (*x.shape[:-1], 1, count))
    columns = writer.reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
    gaps = writer.apply("subtract", Type(x.element, (*site.shape, count)), rows, columns)
    return _length(site, gaps, p, [-1])


def _search(
    site: Site, x: Any, table: Any, test: Callable[..., Scalar], function: str
) -> Value | None:
    """Reduces by `function` the tests of each element against all the entries of a short table."""
    if not (isinstance(x, Value) and isinstance(table, Value) and len(table.shape) == 1):
        return None
    (count,), common = table.shape, ELEMENTS[torch.result_type(*site.step.args[:2])]
    if not isinstance(count, int) or not 0 < count <= _SHORT_TABLE or common == "i1":
        return None

    def compute(body: Body, *elements: Scalar) -> Scalar:
        return test(body, *(body.cast(element, common) for element in elements))

    writer, kind = site.writer, Type(site.element, (*x.shape, count))
    tests = writer.map(kind, compute, writer.reshape(x, (*x.shape, 1)), table)
    return writer.reduce(function, tests, [len(x.shape)])


@rule("bucketize")
def _bucketize(site: Site, x: Any, boundaries: Any, right: bool = False, **_: Any) -> Value | None:
    def is_past(body: Body, item: Scalar, boundary: Scalar) -> Scalar:
        """NaN is past every boundary."""
        return body.apply(
            "xor", body.apply("less" if right else "less_equal", item, boundary), True
        )

    return _search(site, x, boundaries, is_past, "add")


@rule("isin")
def _is_in(site: Site, x: Any, table: Any, invert: bool = False, **_: Any) -> Value | None:
    found = _search(site, x, table, lambda body, *pair: body.apply("equal", *pair), "or")
    return site.writer.apply("xor", site.type, found, True) if found and invert else found


@rule("_softmax", "_safe_softmax")
def _softmax(site: Site, x: Value, dim: int, *_: Any, **__: Any) -> Value | None:
    if not x.shape:
        return None
    writer, axis, logits = site.writer, dim % len(x.shape), _widened(site, x)
    weights = writer.softmax(logits, axis)
    if site.name == "_softmax":
        return writer.cast(weights, site.element)
    is_hidden = writer.apply(
        "equal", Type("i1", x.shape), logits, -math.inf, computed_in=logits.element
    )

    def guard(body: Body, is_empty: Scalar, weight: Scalar) -> Scalar:
        return body.where(is_empty, 0, weight, weight.element)

    return writer.map(site.type, guard, _rows(site, "and", is_hidden, [axis]), weights)


@rule("_log_softmax")
def _log_softmax(site: Site, x: Value, dim: int, *_: Any) -> Value | None:
    if not x.shape:
        return None
    writer, axes, logits = site.writer, [dim % len(x.shape)], _widened(site, x)
    shifted = writer.apply("subtract", logits.type, logits, _rows(site, "maximum", logits, axes))
    total = _rows(site, "add", writer.apply("exp", logits.type, shifted), axes)
    return writer.apply(
        "subtract",
        site.type,
        shifted,
        writer.apply("log", total.type, total),
        computed_in=logits.element,
    )


@rule("logsumexp")
def _log_sum_exp(site: Site, x: Value, dim: Sequence[int], keepdim: bool = False) -> Value | None:
    if not x.shape or not dim or 0 in x.shape:
        return None
    writer, axes, logits = site.writer, sorted(n % len(x.shape) for n in dim), _widened(site, x)

    def unless_infinite(body: Body, peak: Scalar) -> Scalar:
        is_infinite = body.apply("equal", body.apply("abs", peak), math.inf)
        return body.where(is_infinite, 0, peak, peak.element)

    peaks = _rows(site, "maximum", logits, axes)
    shifts = writer.map(peaks.type, unless_infinite, peaks)
    shifted = writer.apply("subtract", logits.type, logits, shifts)
    total = _rows(site, "add", writer.apply("exp", logits.type, shifted), axes)
    rows = writer.apply("add", total.type, writer.apply("log", total.type, total), shifts)
    return writer.cast(writer.reshape(rows, site.shape), site.element)


@rule("native_layer_norm")
def _layer_norm(
    site: Site, x: Value, shape: Sequence[Any], weight: Value | None, bias: Value | None, eps: Any
) -> Value:
    writer, axes, x = site.writer, range(len(x.shape) - len(shape), len(x.shape)), _widened(site, x)
    centred = writer.apply("subtract", x.type, x, _mean(site, x, axes))
    variance = _mean(site, writer.apply("multiply", x.type, centred, centred), axes)
    spread = writer.apply("add", variance.type, variance, site.operand(eps))
    y = writer.apply("multiply", x.type, centred, writer.apply("rsqrt", spread.type, spread))
    for function, parameter in ("multiply", weight), ("add", bias):
        y = writer.apply(function, x.type, y, parameter) if parameter else y
    return writer.cast(y, site.element)
