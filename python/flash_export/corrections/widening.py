"""Ops that PyTorch computes in a wider type than their operands have, or as if it did."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .rule import Op, Rule, rule

_HALVES = torch.float16, torch.bfloat16

# torch-mlir reads a uint8 as signed in many ops, and aborts on either type in some.
_BYTES = torch.uint8, torch.int8


def _dtypes(tree: Any) -> set[torch.dtype]:
    return {leaf.dtype for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)}


def _cast(tree: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda x: x.to(new) if x.dtype == old else x, tree)


def _in_type(wide: torch.dtype, op: Op, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Computes `op` in `wide` in place of x's type. Later results, being indices, stay as they are."""
    args, kwargs = _cast((args, kwargs), x.dtype, wide)
    result = op(x.to(wide), *args, **kwargs)
    return (
        result.to(x.dtype) if isinstance(result, Tensor) else (result[0].to(x.dtype), *result[1:])
    )


@rule(
    "norm linalg_norm linalg_vector_norm rms_norm softmax _softmax log_softmax dot mv "
    "scatter_add scatter_reduce index_add "
    "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d _adaptive_avg_pool2d _adaptive_avg_pool3d"
)
def _sum_of_halves(op: Op, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """A sum of 16-bit floats stalls, and one of f16 overflows long before their mean does."""
    asks_for_type = kwargs.get("dtype") or any(isinstance(arg, torch.dtype) for arg in args)
    if x.dtype not in _HALVES or asks_for_type:
        return NotImplemented
    return _in_type(torch.float32, op, x, *args, **kwargs)


@rule("sum prod cumsum cumprod mean")
def _accumulation(op: Op, x: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """The terms are rounded to the result's type, but the running total is not."""
    dtype = dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64)
    is_scan = op.overloadpacket in (torch.ops.aten.cumsum, torch.ops.aten.cumprod)
    if dtype in _HALVES:
        wide = torch.float32
    elif dtype == torch.float32 and is_scan:
        wide = torch.float64
    elif dtype in _BYTES or x.dtype in _BYTES:
        wide = dtype if dtype.is_floating_point else torch.int64
    else:
        return NotImplemented
    return _in_type(wide, op, x.to(dtype), *args, **kwargs)


@rule("mul.Tensor mul.Scalar div.Tensor div.Scalar")
def _factor_beyond_f16(op: Op, x: Any, factor: Any) -> Any:
    """In `x / 1e5`, the number is not rounded to f16, where it would be infinite."""
    if _dtypes(x) != {torch.float16} or _dtypes(factor) - {torch.float32, torch.float64}:
        return NotImplemented
    limits = torch.finfo(torch.float16)
    if isinstance(factor, int | float) and (not factor or limits.tiny <= abs(factor) <= limits.max):
        return NotImplemented
    if isinstance(factor, Tensor) and (factor.dim() or not x.dim()):
        return NotImplemented  # The result is not f16.
    return _in_type(torch.float32, op, x, factor)


@rule(
    "amax amin max.default max.dim min.default min.dim sort topk constant_pad_nd convolution "
    "max_pool2d max_pool2d_with_indices scatter_add scatter_reduce index_put"
)
def _on_small_integers(op: Op, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Booleans too would be signed, with true below false, and their sum would wrap."""
    if x.dtype not in (*_BYTES, torch.bool):
        return NotImplemented
    if op.overloadpacket is torch.ops.aten.index_put:  # Its booleans may be masks.
        indices, values, *rest = args
        return op(x.long(), indices, values.long(), *rest, **kwargs).to(x.dtype)
    return _in_type(torch.int64, op, x, *args, **kwargs)


@rule("any all")
def _truth_of_bytes(op: Op, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if x.dtype != torch.uint8:
        return NotImplemented
    return _in_type(torch.bool, op, x, *args, **kwargs)


@rule("_to_copy")
def _float_to_byte(op: Op, x: Tensor, **kwargs: Any) -> Any:
    """A float that does not fit wraps around."""
    if kwargs.get("dtype") not in _BYTES or not x.is_floating_point():
        return NotImplemented
    return op(x.long(), **kwargs)


def _elementwise_on_bytes(op: Op, *args: Any, **kwargs: Any) -> Any:
    """Brings the operands to their common type, as PyTorch does, and from a byte on to int64."""
    if not _dtypes(args) & set(_BYTES):
        return NotImplemented
    operands = [x for x in tree_leaves(args) if isinstance(x, Tensor | int | float)]
    if op.overloadpacket in (torch.ops.aten.cat, torch.ops.aten.masked_fill):
        operands = tree_leaves(args[0])
    _, common = elementwise_dtypes(
        *operands, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    )
    # True division converts straight to a float, and an exponent is not converted at all.
    wraps = common in _BYTES and op.overloadpacket not in (torch.ops.aten.cat, torch.ops.aten.pow)
    wraps &= op.overloadpacket is not torch.ops.aten.div or bool(kwargs.get("rounding_mode"))

    def widen(x: Any) -> Any:
        if isinstance(x, Tensor) and x.dtype != torch.bool:
            return x.to(common).long() if common in _BYTES else x.to(common)
        if wraps and type(x) is int:
            return (x - torch.iinfo(common).min) % 256 + torch.iinfo(common).min
        return x

    result = op(*tree_map(widen, args), **kwargs)
    return _cast(result, torch.int64, common) if common in _BYTES else result


def _elementwise_names() -> str:
    names = {"cat", "floor_divide", "masked_fill", "where.self"}
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, name = name.partition("::")
        packet, _, overload = name.partition(".")
        if namespace == "aten":
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.pointwise in op.tags and packet != "clone":
                names.add(op.__name__)
    return " ".join(names)


def rules_for(graph: torch.fx.Graph) -> list[Rule]:
    rules = [_sum_of_halves, _accumulation, _factor_beyond_f16, _on_small_integers]
    # Few graphs have bytes, and finding every element-wise op takes a while.
    if _dtypes([node.meta.get("val") for node in graph.nodes]) & set(_BYTES):
        rules += [
            _truth_of_bytes,
            _float_to_byte,
            rule(_elementwise_names())(_elementwise_on_bytes),
        ]
    return rules
