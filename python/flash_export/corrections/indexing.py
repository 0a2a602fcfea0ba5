"""Indices that are negative or out of range.

torch-mlir folds the indices of a scatter into one offset of 32 bits, so one that is out of range can
land on another element. They are therefore checked first. A gather checks its own.
"""

from typing import Any

import torch
from torch import Tensor

from .rule import Op, rule

aten = torch.ops.aten


def _require_within(op: Op, index: Tensor, least: Any, size: Any) -> None:
    inside = (index >= least) & (index < size)
    aten._assert_async.msg(inside.all(), f"an index of {op.overloadpacket} is out of range")


@rule("index_put")
def _index_put(op: Op, x: Tensor, indices: Any, *args: Any, **kwargs: Any) -> Tensor:
    counted, axis = [], 0
    for index in indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            axis += index.dim() - 1
        elif index is not None:
            index, size = index.long(), x.shape[axis]
            _require_within(op, index, -size, size)
            index = torch.where(index < 0, index + size, index)
        counted.append(index)
        axis += 1
    return op(x, counted, *args, **kwargs)


@rule("index_fill")
def _index_fill(op: Op, x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """Takes negative indices, unlike the `index_copy` that it decomposes to."""
    size = x.shape[dim] if x.dim() else 1
    return op(x, dim, torch.where(index < 0, index + size, index), value)


@rule("index.Tensor")
def _index(op: Op, x: Tensor, indices: Any) -> Tensor:
    """torch-mlir never finishes with a mask of several axes, and fills the memory as it tries."""
    positions: list[Tensor | None] = []
    for axis, index in enumerate(indices):
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            x = x.flatten(axis, axis + index.dim() - 1) if index.dim() else x.unsqueeze(axis)
            positions.append(index.flatten().nonzero()[:, 0])
        else:
            positions.append(None if index is None else index.long())
    return op(x, positions)


@rule("masked_select")
def _masked_select(op: Op, x: Tensor, mask: Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x[mask]


@rule("scatter scatter_add scatter_reduce index_add index_copy")
def _scatter(op: Op, x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Unlike `index_put`, these take no negative index."""
    if not x.dim():
        return NotImplemented
    _require_within(op, index, 0, x.shape[dim])
    return op(x, dim % x.dim(), index, *args, **kwargs)


@rule("scatter_reduce")
def _scattered_mean(
    op: Op, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **kwargs: Any
) -> Any:
    """The mean of integers is rounded down, not towards zero."""
    if reduce != "mean" or x.is_floating_point():
        return NotImplemented
    count = op(torch.ones_like(x), dim, index, torch.ones_like(source), "sum", **kwargs)
    return op(x, dim, index, source, "sum", **kwargs) // count


@rule("one_hot")
def _one_hot(op: Op, x: Tensor, num_classes: int = -1) -> Any:
    if isinstance(num_classes, int) and num_classes < 0:
        return NotImplemented
    _require_within(op, x, 0, num_classes)
    return op(x, num_classes)


@rule("roll")
def _roll(op: Op, x: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    """torch-mlir does not wrap a shift that is longer than the axis."""
    if not dims:
        return _roll.apply(op, x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        if isinstance(size + shift, int):
            x = op(x, [shift % max(size, 1)], [dim])
        else:
            x = x.index_select(dim, (torch.arange(size) - shift) % size)
    return x


@rule("constant_pad_nd")
def _pad(op: Op, x: Tensor, pads: Any, *args: Any, **kwargs: Any) -> Tensor:
    """A negative pad cuts."""
    cuts = [-pad if isinstance(pad, int) and pad < 0 else 0 for pad in pads]
    x = op(x, [pad + cut for pad, cut in zip(pads, cuts, strict=True)], *args, **kwargs)
    for back, (before, after) in enumerate(zip(cuts[::2], cuts[1::2], strict=True), 1):
        if before or after:
            x = x.narrow(-back, before, x.shape[-back] - before - after)
    return x


RULES = [
    _index_put,
    _index_fill,
    _index,
    _masked_select,
    _scatter,
    _scattered_mean,
    _one_hot,
    _roll,
    _pad,
]
