"""What PyTorch's flex_attention op computes, as plain tensor code that the recogniser can read.

The exporter and torch.compile's backend share this file, so it imports nothing but PyTorch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

WHOLE_BLOCK = 2**30  # The block size of a mask that has no lists of blocks.


def _for_all(function: Callable[..., Tensor], scores: int) -> Callable[..., Tensor]:
    """From a function of so many scores and of b, h, i and j, all scalars, to one of arrays."""
    for axis in reversed(range(4)):
        function = torch.vmap(
            function, (*[0] * scores, *(0 if n == axis else None for n in range(4)))
        )
    return function


def _listed(counts: Tensor, numbers: Tensor, blocks: int) -> Tensor:
    """For each block of keys, whether it is among the first `counts` of a row's `numbers`."""
    is_used = torch.arange(numbers.shape[-1], device=numbers.device) < counts[..., None]
    places = torch.where(is_used & (numbers < blocks), numbers.long(), blocks)
    flags = numbers.new_zeros((*numbers.shape[:-1], blocks + 1))
    return flags.scatter(-1, places, torch.ones_like(numbers))[..., :blocks] != 0


def whole_mask(
    block_mask: Sequence[Any], keys: int, captures: Sequence[Any]
) -> Callable[..., Tensor]:
    """As in PyTorch's kernels, `mask_mod` decides only within the blocks that are listed as partial."""
    _, _, counts, numbers, full_counts, full_numbers, *_, height, width, mask_mod = block_mask
    if height == WHOLE_BLOCK:
        return lambda *at: mask_mod(*at, *captures)
    blocks = (keys + width - 1) // width
    partial = _listed(counts, numbers, blocks)
    full = None if full_counts is None else _listed(full_counts, full_numbers, blocks)

    def visible(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        def look_up(table: Tensor) -> Tensor:
            table = table.view(*[1] * (4 - table.ndim), *table.shape)
            shared = [axis for axis in (0, 1) if table.shape[axis] == 1]
            at = [x for axis, x in enumerate((b, h, i // height, j // width)) if axis not in shared]
            return torch.ops.aten.index.Tensor(table.squeeze(shared), at)

        seen = look_up(partial) & mask_mod(b, h, i, j, *captures).bool()
        return seen if full is None else seen | look_up(full)

    return visible


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: Mapping[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each row's log-sum-exp and greatest score, as the op gives them: in base 2."""
    device = query.device
    dtype = query.dtype
    if torch.is_autocast_enabled(device.type) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device.type)
    wide = torch.promote_types(dtype, torch.float32)
    group = query.shape[1] // key.shape[1]

    def for_each_head(x: Tensor) -> Tensor:
        shape = (query.shape[0], x.shape[1], group, *x.shape[2:])
        return x.to(dtype)[:, :, None].expand(shape).flatten(1, 2)

    with torch.autocast(device.type, enabled=False):
        scores = query.to(dtype).to(wide) @ for_each_head(key).to(wide).mT * scale
        indices = [torch.arange(size, device=device) for size in scores.shape]
        mask = whole_mask(block_mask, key.shape[2], mask_captures)
        with TransformGetItemToIndex():
            visible = _for_all(mask, 0)(*indices)
            scores = _for_all(lambda *at: score_mod(*at, *score_captures), 1)(scores, *indices)
        logits = torch.where(visible.bool(), scores.to(wide), -math.inf)
        output = torch._safe_softmax(logits, -1).to(dtype) @ for_each_head(value)
        base = 1 if kernel_options.get("BACKEND") == "FLASH" else math.log(2)
        return output, logits.logsumexp(-1) / base, logits.amax(-1) / base


def with_bodies(function: Callable[..., Any], score_mod: Any, mask_mod: Any) -> Callable[..., Any]:
    """`function`, for the op's arguments with anything in place of those two."""

    def call(query: Tensor, key: Tensor, value: Tensor, _: Any, block_mask: Any, *rest: Any) -> Any:
        return function(query, key, value, score_mod, (*block_mask[:-1], mask_mod), *rest)

    return call
