"""FlashAttention's arguments as Flash's options, and Flash's results as FlashAttention's."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._options import Options
from ..torch import attention_with_lse

DENSE = ("batch", "tokens", "heads", "width")
PACKED = ("tokens", "heads", "width")
PAGED = ("pages", "slots", "heads", "width")


def check_axes(axes: Sequence[str], **tensors: object) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, but is a {type(tensor).__name__}")
        if tensor.ndim != len(axes):
            raise ValueError(f"{name} must be [{', '.join(axes)}], but is {list(tensor.shape)}")


def unstack(name: str, tensor: Tensor, count: int, axes: Sequence[str]) -> tuple[Tensor, ...]:
    """Views of the tensors that are stacked just before the heads."""
    stacked = (*axes[:-2], str(count), *axes[-2:])
    check_axes(stacked, **{name: tensor})
    if tensor.shape[-3] != count:
        raise ValueError(f"{name} must be [{', '.join(stacked)}], but is {list(tensor.shape)}")
    return tuple(tensor.unbind(-3))


def as_number(length: int | Tensor) -> Any:
    """Callers often pass `lengths.max()`."""
    return length.item() if isinstance(length, Tensor) else length


def score_options(
    scale: float | None,
    causal: bool,
    window_size: Sequence[int],
    softcap: float,
    alibi_slopes: Tensor | None,
) -> Options:
    if not isinstance(window_size, (tuple, list)) or len(window_size) != 2:
        raise TypeError(
            f"window_size must be (left, right), with -1 for no bound, but is {window_size!r}"
        )
    left, right = (None if side < 0 else side for side in window_size)
    return {
        "scale": scale,
        "causal": bool(causal),
        "alignment": "bottom_right",
        "window": (left, right),
        "cap": None if softcap <= 0 else softcap,
        "slopes": alibi_slopes,
    }


def attend(q: Tensor, k: Tensor, v: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """Takes and gives tokens before heads. The second result is `lse` as Flash has it."""
    q, k, v = (x.transpose(1, 2) if x.ndim == 4 else x for x in (q, k, v))
    device = q.device.type
    casting = device != "meta" and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if casting else contextlib.nullcontext():
        output, lse = attention_with_lse(q, k, v, **options)
    return (output.transpose(1, 2) if q.ndim == 4 else output).contiguous(), lse


def their_lse(lse: Tensor) -> Tensor:
    """Heads come before tokens even when those are packed, and a row with no key has +infinity."""
    lse = lse.masked_fill(lse == -math.inf, math.inf)
    return lse.t().contiguous() if lse.ndim == 2 else lse
