"""Activations and the like, by the bridge's formulas."""

from collections.abc import Callable
from typing import Any

from ....bridge import formulas
from ....bridge.scalars import FLOATS, Body, Scalar
from ....bridge.writer import Value
from .site import Site, rule


def _spell(site: Site, compute: Callable[..., Scalar], *operands: Any) -> Value | None:
    """As in PyTorch, 16 bits are computed in 32."""
    precision = "f32" if FLOATS.get(site.element) == 16 else site.element

    def widened(body: Body, *elements: Any) -> Scalar:
        return compute(body, *(body.cast(x, precision) for x in elements))

    if site.element not in FLOATS:
        return None
    return site.writer.map(site.type, widened, *map(site.operand, operands))


def _are_numbers(*items: Any) -> bool:
    return all(isinstance(item, (int, float)) for item in items)


@rule("relu")
def _relu(site: Site, x: Value) -> Value | None:
    return _hardtanh(site, x, 0, None)


@rule("hardtanh")
def _hardtanh(site: Site, x: Value, least: Any = -1, greatest: Any = 1) -> Value | None:
    if site.element not in FLOATS or not _are_numbers(least, greatest or 0):
        return None
    return site.writer.map(
        site.type, lambda body, y: formulas.bound(body, y, least, greatest, False), x
    )


@rule("leaky_relu")
def _leaky_relu(site: Site, x: Value, slope: Any = 0.01) -> Value | None:
    def compute(body: Body, y: Scalar) -> Scalar:
        return body.where(
            body.apply("greater", y, 0), y, body.apply("multiply", y, slope), y.element
        )

    return _spell(site, compute, x) if _are_numbers(slope) else None


@rule("sign")
def _sign(site: Site, x: Value) -> Value | None:
    def compute(body: Body, y: Scalar) -> Scalar:
        zero = body.cast(0, y.element)
        if learns:  # A gradient of zero is not the same as none.
            zero = body.apply("multiply", body.where(body.apply("equal", y, 0), y, 0, y.element), 0)
        otherwise = body.where(body.apply("less", y, 0), -1, zero, y.element)
        return body.where(body.apply("greater", y, 0), 1, otherwise, y.element)

    learns = site.trains and site.step.args[0].requires_grad
    return site.writer.map(site.type, compute, x) if site.element != "i1" else None


# These take all that the op takes, in its order.
_FORMULAS: dict[str, Callable[..., Scalar]] = {
    "elu": formulas.elu,
    "lerp": formulas.lerp,
    "log_sigmoid_forward": formulas.log_sigmoid,
    "logaddexp": formulas.log_add_exp,
    "mish": formulas.mish,
    "sigmoid": formulas.sigmoid,
    "silu": formulas.silu,
    "softplus": formulas.softplus,
}


@rule(*_FORMULAS)
def _formula(site: Site, *operands: Any) -> Value | None:
    return _spell(site, _FORMULAS[site.name], *operands)


@rule("gelu")
def _gelu(site: Site, x: Value, approximate: str = "none") -> Value | None:
    return _spell(site, formulas.gelu if approximate == "none" else formulas.tanh_gelu, x)


@rule("addcmul", "addcdiv")
def _add_product(site: Site, start: Value, x: Value, y: Value, value: Any = 1) -> Value | None:
    def compute(body: Body, first: Scalar, left: Scalar, right: Scalar, factor: Scalar) -> Scalar:
        function = "multiply" if site.name == "addcmul" else "divide"
        term = body.apply(function, body.apply("multiply", factor, left), right)
        return body.apply("add", first, term)

    return _spell(site, compute, start, x, y, value)
