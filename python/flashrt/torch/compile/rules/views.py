"""Ops that move elements, and those that make tensors from nothing."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ....bridge.scalars import FLOATS, Body, Scalar
from ....bridge.writer import Size, Type, Value
from .site import Site, rule

_MAX_LITERAL = 4096


def _start(site: Site, axis: int, index: Any) -> Size:
    """Where a slice of the first argument starts. PyTorch has compared the same sizes already."""
    length = site.step.args[0].shape[axis]
    if index is None:
        return 0
    if not isinstance(index, int) and index.node.hint is None:
        return None
    if index < 0:
        index = 0 if index + length < 0 else index + length
    return index if isinstance(index, int) else index.node.expr


@rule("alias", "detach", "clone", "_to_copy", "expand", "contiguous")
def _convert(site: Site, x: Any, *_: Any, **__: Any) -> Value | None:
    """Under vmap, a Python number is converted too."""
    moves = isinstance(x, Value) and site.step.args[0].device != site.step.result.device
    return None if moves else site.writer.convert(site.operand(x), site.type)


@rule("copy")
def _copy(site: Site, destination: Value, source: Value, *_: Any, **__: Any) -> Value | None:
    return site.writer.convert(source, site.type) if len(source.shape) <= len(site.shape) else None


@rule("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
def _reshape(site: Site, x: Value, *_: Any) -> Value | None:
    return site.writer.reshape(x, site.shape) if x.element == site.element else None


@rule("permute")
def _permute(site: Site, x: Value, order: Sequence[int]) -> Value:
    return site.writer.transpose(x, [axis % len(order) for axis in order])


@rule("transpose", "t")
def _transpose(site: Site, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return site.writer.transpose(x, order)


@rule("slice")
def _slice(
    site: Site, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value | None:
    axis, first = dim % len(x.shape), _start(site, dim, start)
    if first is None or not isinstance(step, int):
        return None
    return site.writer.slice(x, axis, first, site.shape[axis], step)


@rule("select")
def _select(site: Site, x: Value, dim: int, index: Any) -> Value | None:
    if (first := _start(site, dim, index)) is None:
        return None
    return site.writer.reshape(site.writer.slice(x, dim % len(x.shape), first, 1), site.shape)


@rule("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(site: Site, x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    axis = dim % len(x.shape)
    lengths = [(kind.shape or ())[axis] for kind in site.results]
    starts = itertools.accumulate(lengths, initial=0)
    return [site.writer.slice(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


@rule("unbind")
def _unbind(site: Site, x: Value, dim: int = 0) -> list[Value]:
    parts = (site.writer.slice(x, dim % len(x.shape), n, 1) for n in range(len(site.results)))
    return [site.writer.reshape(part, site.shape) for part in parts]


@rule("slice_scatter")
def _slice_scatter(
    site: Site,
    x: Value,
    part: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Value | None:
    axis, first = dim % len(x.shape), _start(site, dim, start)
    if first is None or step != 1 or 0 in part.shape or not _agree(x, part, axis):
        return None
    return site.writer.update(x, site.writer.cast(part, x.element), axis, first)


@rule("select_scatter")
def _select_scatter(site: Site, x: Value, part: Value, dim: int, index: Any) -> Value | None:
    axis = dim % len(x.shape)
    return _slice_scatter(
        site, x, site.writer.reshape(part, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), dim, index
    )


def _agree(x: Value, y: Value, axis: int) -> bool:
    return all(m == n for k, (m, n) in enumerate(zip(x.shape, y.shape, strict=True)) if k != axis)


@rule("cat")
def _concat(site: Site, parts: Sequence[Value], dim: int = 0) -> Value | None:
    axis, parts = dim % len(site.shape), [x for x in parts if 0 not in x.shape]
    if not all(_agree(parts[0], x, axis) for x in parts):
        return None
    parts = [site.writer.cast(x, site.element) for x in parts]
    return site.writer.concat(parts, axis, site.type)


@rule("stack")
def _stack(site: Site, parts: Sequence[Value], dim: int = 0) -> Value | None:
    axis = dim % len(site.shape)
    shape = (*site.shape[:axis], 1, *site.shape[axis + 1 :])
    return _concat(site, [site.writer.reshape(x, shape) for x in parts], axis)


@rule("repeat")
def _repeat(site: Site, x: Value, repeats: Sequence[Any]) -> Value:
    x = site.writer.reshape(x, (1,) * (len(repeats) - len(x.shape)) + x.shape)
    counts = [n if isinstance(n, int) else n.node.expr for n in repeats]
    shape = tuple(itertools.chain(*zip(counts, x.shape, strict=True)))
    return site.writer.reshape(site.writer.copy(x, shape, range(1, len(shape), 2)), site.shape)


@rule("constant_pad_nd")
def _pad(site: Site, x: Value, widths: Sequence[Any], value: Any = 0) -> Value | None:
    if not all(isinstance(n, int) and n >= 0 for n in widths) or 0 in x.shape:
        return None
    for number, before in enumerate(widths[::2]):
        axis = len(x.shape) - 1 - number
        kind = Type(x.element, (*x.shape[:axis], *site.shape[axis:]))
        x = site.writer.update(site.writer.convert(site.operand(value), kind), x, axis, before)
    return x


@rule("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty")
def _zeros(site: Site, *_: Any, **__: Any) -> Value:
    return site.writer.convert(0, site.type)


@rule("ones", "ones_like", "new_ones")
def _ones(site: Site, *_: Any, **__: Any) -> Value:
    return site.writer.convert(1, site.type)


@rule("scalar_tensor", "full", "full_like", "new_full", "fill")
def _full(site: Site, *args: Any, **_: Any) -> Value:
    return site.writer.convert(site.operand(args[-1]), site.type)


@rule("lift_fresh", "lift_fresh_copy")
def _literal(site: Site, x: Value | torch.Tensor) -> Value | None:
    if isinstance(x, Value):
        return x
    with torch.utils._mode_utils.no_dispatch():
        return site.writer.constant(x.tolist(), site.type) if x.numel() <= _MAX_LITERAL else None


@rule("arange")
def _arange(site: Site, *args: Any, **_: Any) -> Value | None:
    start, step = (args[0] if len(args) > 1 else 0), (args[2] if len(args) > 2 else 1)
    if not all(
        isinstance(n, torch.SymInt) or (isinstance(n, (int, float)) and n == int(n))
        for n in (start, step)
    ):
        return None

    def count(body: Body, first: Any, stride: Any) -> Scalar:
        steps = body.apply("multiply", body.index(0), body.cast(stride, "i64"))
        position = body.apply("add", steps, body.cast(first, "i64"))
        return body.cast(position, "f32") if FLOATS.get(site.element) == 16 else position

    return site.writer.map(site.type, count, site.operand(start), site.operand(step))


@rule("eye")
def _eye(site: Site, *_: Any, **__: Any) -> Value:
    return site.writer.map(
        site.type, lambda body: body.apply("equal", body.index(0), body.index(1))
    )
