"""Element-wise ops that MLIR lacks, spelled out so that they can be part of a score function.

Each is written with selects. So it keeps PyTorch's gradient where its pieces meet, and no arm that
is dropped overflows.
"""

from collections.abc import Callable
from typing import Any

from ....bridge.scalars import FLOATS, Body, Scalar
from ....bridge.writer import Value
from .site import Site, rule


def _spell(site: Site, x: Value, compute: Callable[[Body, Scalar], Scalar]) -> Value:
    precision = "f32" if FLOATS.get(site.element) == 16 else site.element
    return site.writer.map(site.type, lambda body, y: compute(body, body.cast(y, precision)), x)


def _are_numbers(*items: Any) -> bool:
    return all(isinstance(item, (int, float)) for item in items)


def _decay(body: Body, x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether x is negative, and exp(-|x|)."""
    is_negative = body.apply("less", x, 0)
    return is_negative, body.apply(
        "exp", body.where(is_negative, x, body.apply("negative", x), x.element)
    )


def bound(body: Body, x: Scalar, least: Any, greatest: Any, passes_ties: bool) -> Scalar:
    """Either bound may be None.

    It compares opposites, or the analysis would see a maximum, whose gradient differs at a tie.
    """

    def opposite(y: Any) -> Scalar:
        return body.apply("negative", body.cast(y, x.element))

    for limit, test in (least, "greater"), (greatest, "less"):
        if limit is not None:
            test += "" if passes_ties else "_equal"
            is_beyond = body.apply(test, opposite(x), opposite(limit))
            x = body.where(is_beyond, limit, x, x.element)
    return x


@rule("relu")
def _relu(site: Site, x: Value) -> Value | None:
    return _hardtanh(site, x, 0, None)


@rule("hardtanh")
def _hardtanh(site: Site, x: Value, least: Any = -1, greatest: Any = 1) -> Value | None:
    if site.element not in FLOATS or not _are_numbers(least, greatest or 0):
        return None
    return site.writer.map(site.type, lambda body, y: bound(body, y, least, greatest, False), x)


@rule("leaky_relu")
def _leaky_relu(site: Site, x: Value, slope: Any = 0.01) -> Value | None:
    def compute(body: Body, y: Scalar) -> Scalar:
        return body.where(
            body.apply("greater", y, 0), y, body.apply("multiply", y, slope), y.element
        )

    return _spell(site, x, compute) if _are_numbers(slope) else None


@rule("sign")
def _sign(site: Site, x: Value) -> Value | None:
    def compute(body: Body, y: Scalar) -> Scalar:
        otherwise = body.where(body.apply("less", y, 0), -1, 0, y.element)
        return body.where(body.apply("greater", y, 0), 1, otherwise, y.element)

    # Of a float, it would have a gradient of zero, and this has none at all.
    is_plain = site.element != "i1" and not (site.trains and site.step.args[0].requires_grad)
    return site.writer.map(site.type, compute, x) if is_plain else None


@rule("sigmoid")
def _sigmoid(site: Site, x: Value) -> Value:
    def compute(body: Body, y: Scalar) -> Scalar:
        is_negative, decay = _decay(body, y)
        above = body.where(is_negative, decay, 1, y.element)
        return body.apply("divide", above, body.apply("add", decay, 1))

    return _spell(site, x, compute)


@rule("log_sigmoid_forward")
def _log_sigmoid(site: Site, x: Value) -> Value:
    def compute(body: Body, y: Scalar) -> Scalar:
        is_negative, decay = _decay(body, y)
        linear = body.where(is_negative, y, 0, y.element)
        return body.apply("subtract", linear, body.apply("log1p", decay))

    return _spell(site, x, compute)


@rule("softplus")
def _softplus(site: Site, x: Value, beta: Any = 1, threshold: Any = 20) -> Value | None:
    def compute(body: Body, y: Scalar) -> Scalar:
        scaled = body.apply("multiply", y, beta)
        is_linear = body.apply("greater", scaled, threshold)
        grown = body.apply("exp", body.where(is_linear, 0, scaled, y.element))
        curve = body.apply("divide", body.apply("log1p", grown), beta)
        return body.where(is_linear, y, curve, y.element)

    return _spell(site, x, compute) if _are_numbers(beta, threshold) else None
