"""The steps of `flash_attn_with_kvcache` before attention. None of them waits for a card.

Every cache is taken as paged: one with a row for each sequence has a single, long page for each.
"""

import torch
from torch import Tensor

from ._conventions import DENSE, check_axes


def _require(holds: Tensor, message: str) -> None:
    """Raises at once on the CPU. A card stops before it runs the work that follows."""
    torch._assert_async(holds.all(), message)


def _check_integers(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, but is {tensor.dtype}")


def per_sequence(name: str, value: int | Tensor, batch: int, device: torch.device) -> Tensor:
    if isinstance(value, (int, torch.SymInt)):
        return torch.full((batch,), value, dtype=torch.int64, device=device)
    check_axes(["batch"], **{name: value})
    _check_integers(name, value)
    if value.shape[0] != batch:
        raise ValueError(f"{name} has {value.shape[0]} sequences but q has {batch}")
    return value


def page_table(batch: int, cache: Tensor, rows: Tensor | None, table: Tensor | None) -> Tensor:
    if table is not None:
        if rows is not None:
            raise ValueError("block_table takes the place of cache_batch_idx; give only one")
        check_axes(["batch", "pages"], block_table=table)
        _check_integers("block_table", table)
        if table.shape[0] != batch:
            raise ValueError(f"block_table has {table.shape[0]} sequences but q has {batch}")
        return table
    if rows is not None:
        return per_sequence("cache_batch_idx", rows, batch, cache.device)[:, None]
    if cache.shape[0] < batch:
        raise ValueError(f"k_cache has {cache.shape[0]} sequences but q has {batch}")
    return torch.arange(batch, device=cache.device)[:, None]


def past_padding(leftpad: Tensor, lengths: Tensor, room: int) -> Tensor:
    """[batch, room]. Padding that ran past a sequence's end would hide its new tokens."""
    first = per_sequence("cache_leftpad", leftpad, lengths.shape[0], lengths.device)
    _require((first >= 0) & (first <= lengths), "cache_leftpad must be from 0 to cache_seqlens")
    return torch.arange(room, device=lengths.device) >= first[:, None]


def check_new_tokens(q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor) -> None:
    """Writing would broadcast a tensor that is too small, or fail between keys and values."""
    check_axes(DENSE, k=k, v=v)
    if k_cache.shape[:3] != v_cache.shape[:3]:
        raise ValueError(
            f"v_cache is {list(v_cache.shape)} but k_cache is {list(k_cache.shape)}; "
            "only their widths may differ"
        )
    if q.shape[3] != k_cache.shape[3]:
        raise ValueError(f"k_cache has width {k_cache.shape[3]} but q has {q.shape[3]}")
    for name, new, cache in (("k", k, k_cache), ("v", v, v_cache)):
        if new.shape != (shape := (q.shape[0], k.shape[1], *cache.shape[2:])):
            raise ValueError(f"{name} must be {list(shape)}, but is {list(new.shape)}")
        if not q.dtype == new.dtype == cache.dtype:
            raise TypeError(
                f"q, {name} and {name}_cache must have one type, "
                f"but are {q.dtype}, {new.dtype} and {cache.dtype}"
            )


def positions_from(first: Tensor, count: int) -> Tensor:
    """[batch, count]"""
    return first[:, None] + torch.arange(count, device=first.device)


def locate(positions: Tensor, table: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
    """The page and the slot of each position. A negative one must not count from the end."""
    page_count, page_size = cache.shape[:2]
    _require(
        (positions >= 0) & (positions < table.shape[1] * page_size),
        "cache_seqlens is negative, or leaves no room in the cache for the new tokens",
    )
    pages = table.gather(1, positions // page_size)
    _require(
        (pages >= 0) & (pages < page_count),
        "block_table or cache_batch_idx sends a new token to a page or row that the cache lacks",
    )
    return pages, positions % page_size


class Rotary:
    """Rotary position embedding (Su et al., arXiv:2104.09864), from tables of angles."""

    def __init__(
        self, cos: Tensor | None, sin: Tensor | None, interleaved: bool, width: int
    ) -> None:
        if cos is None or sin is None:
            raise ValueError("rotary_cos and rotary_sin must be given together")
        check_axes(["positions", "pairs"], rotary_cos=cos, rotary_sin=sin)
        if cos.shape != sin.shape or 2 * cos.shape[1] > width:
            raise ValueError(
                f"rotary_cos and rotary_sin must both be [positions, at most {width // 2}], "
                f"but are {list(cos.shape)} and {list(sin.shape)}"
            )
        self._cos, self._sin, self._interleaved = cos, sin, interleaved

    def turn(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Computes in float32 and rounds once. `positions` is [batch, tokens or 1]."""
        count, pairs = self._cos.shape
        _require(
            (positions >= 0) & (positions < count), "rotary_cos has no row for a token's position"
        )
        cos, sin = (table[positions][:, :, None].float() for table in (self._cos, self._sin))
        shape, axis = ((pairs, 2), -1) if self._interleaved else ((2, pairs), -2)
        wide = tokens.float()  # To the end: under autocast, `cat` refuses the other 16-bit type.
        x, y = wide[..., : 2 * pairs].unflatten(-1, shape).unbind(axis)
        turned = torch.stack([x * cos - y * sin, x * sin + y * cos], axis).flatten(-2)
        return torch.cat([turned, wide[..., 2 * pairs :]], -1).to(tokens.dtype)
