"""Arithmetic and ordering, mostly as they concern NaN, infinities and negative numbers."""

import math
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from .rule import Op, rule

aten = torch.ops.aten


def _promoted(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.result_type(x, y)
    x, y = (
        z.to(dtype) if isinstance(z, Tensor) else torch.full((), z, dtype=dtype) for z in (x, y)
    )
    return x, y


@rule("gelu")
def _gelu(op: Op, x: Tensor, approximate: str = "none") -> Any:
    """torch-mlir's tanh form takes pi for 3.14, which costs a model 1e-4."""
    if approximate == "none":
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    inner = math.sqrt(2 / math.pi) * (wide + 0.044715 * wide * wide * wide)
    return (0.5 * wide * (1 + torch.tanh(inner))).to(x.dtype)


@rule("fmod")
def _fmod(op: Op, x: Tensor, y: Any) -> Tensor:
    """For floats, `x - trunc(x / y) * y` would lose all digits once the quotient is large."""
    x, y = _promoted(x, y)
    if not x.is_floating_point():
        return x - x.div(y, rounding_mode="trunc") * y
    rest = x.abs() % y.abs()
    return torch.where(x < 0, -rest, rest)


@rule("floor_divide div.Tensor_mode div.Scalar_mode")
def _floor_divide(op: Op, x: Any, y: Any, rounding_mode: str | None = "floor") -> Any:
    """Floors the exact quotient, not the rounded one: 1 // 0.1 is 9."""
    if rounding_mode != "floor":
        return NotImplemented
    x, y = _promoted(x, y)
    if not x.is_floating_point():
        return x.div(y, rounding_mode="trunc") - _signs_differ(x.fmod(y), y)
    dtype, wide = x.dtype, torch.promote_types(x.dtype, torch.float32)
    x, y = x.to(wide), y.to(wide)
    rest = x.fmod(y)
    whole = ((x - rest) / y).round() - _signs_differ(rest, y)
    return torch.where(y == 0, x / y, whole).to(dtype)


def _signs_differ(rest: Tensor, divisor: Tensor) -> Tensor:
    return ((rest != 0) & ((rest < 0) != (divisor < 0))).to(rest.dtype)


@rule("pow.Tensor_Scalar")
def _power(op: Op, x: Tensor, exponent: Any) -> Any:
    """PyTorch takes a square root for these, which unlike a power is NaN at minus infinity."""
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return x.sqrt() if exponent > 0 else x.rsqrt()
    return NotImplemented


@rule("pow.Scalar pow.Tensor_Tensor")
def _whole_power(op: Op, x: Any, exponent: Any) -> Any:
    """torch-mlir lacks integers to the power of a tensor. Each bit of that is one factor."""
    x, exponent = _promoted(x, exponent)
    if x.is_floating_point() or x.is_complex():
        return NotImplemented
    is_short = (exponent < 64) | (x == 0) | (x.abs() == 1)
    aten._assert_async.msg(is_short.all(), "a power of integers has an exponent above 63")
    power, square = torch.ones_like(x), x
    for bit in range(6):
        power, square = (
            torch.where(exponent & (1 << bit) != 0, power * square, power),
            square * square,
        )
    return torch.where(((exponent < 0) & (x.abs() != 1)) | ((x == 0) & (exponent != 0)), 0, power)


@rule("__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift")
def _shift(op: Op, x: Any, count: Any) -> Any:
    """A count out of range shifts every bit out, where MLIR leaves the result undefined."""
    x, count = _promoted(x, count)
    is_left = op.overloadpacket in (aten.__lshift__, aten.bitwise_left_shift)
    last = torch.iinfo(x.dtype).bits - 1
    is_beyond = (count < 0) | (count > last)
    shift = aten.bitwise_left_shift if is_left else aten.bitwise_right_shift
    shifted = shift.Tensor(x.long(), torch.where(is_beyond, last, count).long()).to(x.dtype)
    return shifted if x.dtype.is_signed and not is_left else torch.where(is_beyond, 0, shifted)


@rule("hypot")
def _hypotenuse(op: Op, x: Tensor, y: Tensor) -> Any:
    """torch-mlir lacks it. No square of a narrower type overflows in f64."""
    x, y = _promoted(x, y)
    if x.dtype == torch.float64:
        return NotImplemented
    length = (x.double().square() + y.double().square()).sqrt().to(x.dtype)
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


@rule("bucketize.Tensor")
def _bucket(
    op: Op, x: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Any:
    """NaN comes after every boundary. As a count, it can also be part of a mask or score function."""
    is_before = x[..., None] < boundaries if right else x[..., None] <= boundaries
    return (~is_before).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


@rule("_cdist_forward")
def _distances(op: Op, x: Tensor, y: Tensor, p: float, compute_mode: Any = None) -> Tensor:
    """torch-mlir lacks it."""
    return torch.linalg.vector_norm(x[..., None, :] - y[..., None, :, :], p, dim=-1)


@rule("sign")
def _sign(op: Op, x: Tensor) -> Any:
    """That of NaN is zero, where ONNX's is NaN."""
    return op(torch.where(x.isnan(), 0, x)) if x.is_floating_point() else NotImplemented


@rule("fmax fmin")
def _extreme_of_numbers(op: Op, x: Tensor, y: Tensor) -> Tensor:
    """torch.onnx lacks these."""
    x, y = _promoted(x, y)
    extreme = x.maximum(y) if op is aten.fmax.default else x.minimum(y)
    return torch.where(x.isnan(), y, torch.where(y.isnan(), x, extreme))


@rule("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar")
def _compare(op: Op, x: Tensor, number: Any) -> Any:
    """torch-mlir folds these wrongly on a constant, unless the number is of the tensor's type."""
    dtype = torch.result_type(x, number)
    if not (dtype.is_floating_point and isinstance(number, int | float)):
        return NotImplemented
    name = str(dtype).removeprefix("torch.")
    with np.errstate(over="ignore"):
        rounded = np.float64(number).astype(getattr(ml_dtypes, name, name))
    return op(x.to(dtype), float(rounded))


@rule("isclose")
def _is_close(
    op: Op, x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    same = (x == y) | (x.isnan() & y.isnan()) if equal_nan else x == y
    if not x.is_floating_point():
        x, y = x.float(), y.float()
    error = (x - y).abs()
    return same | ((error < math.inf) & (error <= atol + (rtol * y).abs()))


@rule("var.correction std.correction var_mean.correction std_mean.correction")
def _variance(op: Op, x: Tensor, dim: Any = None, *, correction: Any = None, **kwargs: Any) -> Any:
    """The divisor does not fall below zero."""
    if correction is None or correction <= 1:
        return NotImplemented
    count = math.prod(x.shape[axis] for axis in dim) if dim else x.numel()
    return op(x, dim, correction=correction if correction <= count else count, **kwargs)


@rule("argmax argmin")
def _first_extreme(op: Op, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """A NaN is both the greatest and the least."""
    if not x.is_floating_point():
        return op(x.long(), dim, keepdim)
    best = (x.amax if op is aten.argmax.default else x.amin)(() if dim is None else dim, True)
    return ((x == best) | x.isnan()).long().argmax(dim, keepdim)


@rule("max.dim min.dim")
def _extreme_and_index(op: Op, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    find = aten.argmax.default if op is aten.max.dim else aten.argmin.default
    return op(x, dim, keepdim)[0], find(x, dim, keepdim)


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def _pooled_indices(op: Op, x: Tensor, *window: Any, **kwargs: Any) -> Any:
    """A window with a NaN gives its last one, and a window of minus infinity its first place."""
    if not x.is_floating_point():
        return NotImplemented
    plane = x.shape[-2 if op is aten.max_pool2d_with_indices.default else -3 :]
    places = torch.arange(math.prod(plane), dtype=torch.float64).reshape(plane).expand(x.shape)
    values, indices = op(x, *window, **kwargs)
    last_nan = op(torch.where(x.isnan(), places, -1), *window, **kwargs)[0]
    first = -op(-places, *window, **kwargs)[0]
    indices = torch.where(values == -math.inf, first.long(), indices)
    return values, torch.where(values.isnan(), last_nan.long(), indices)


@rule("sort.stable")
def _stable_sort(op: Op, x: Tensor, *, stable: Any, dim: int = -1, descending: bool = False) -> Any:
    """Our sort is always stable."""
    return aten.sort.default(x, dim, descending)


@rule("argsort.stable")
def _stable_order(
    op: Op, x: Tensor, *, stable: Any, dim: int = -1, descending: bool = False
) -> Any:
    return aten.sort.default(x, dim, descending)[1]


@rule("topk")
def _top(
    op: Op, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    """Any order will do where none is asked for, and torch-mlir has only the sorted one."""
    return op(x, k, dim, largest, True)


@rule("kthvalue")
def _kth_value(op: Op, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """Spares us a rewrite of tm_tensor.topk."""
    picked = tuple(part.narrow(dim, k - 1, 1) for part in torch.sort(x, dim))
    return picked if keepdim else tuple(part.squeeze(dim) for part in picked)


RULES = [
    _gelu,
    _fmod,
    _floor_divide,
    _power,
    _whole_power,
    _shift,
    _hypotenuse,
    _bucket,
    _distances,
    _sign,
    _extreme_of_numbers,
    _compare,
    _is_close,
    _variance,
    _first_extreme,
    _extreme_and_index,
    _pooled_indices,
    _stable_sort,
    _stable_order,
    _top,
    _kth_value,
]
