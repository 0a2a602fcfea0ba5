"""The seven attention functions. The first defines the arguments that they share."""

from typing import TypeAlias

import torch
from torch import Tensor

from .._options import Options
from . import _cache
from ._conventions import (
    DENSE,
    PACKED,
    PAGED,
    as_number,
    attend,
    check_axes,
    score_options,
    their_lse,
    unstack,
)

Result: TypeAlias = Tensor | tuple[Tensor, Tensor, Tensor]


def _run(
    qkv: tuple[Tensor, ...], options: Options, dropout_p: float, return_attn_probs: bool
) -> Result:
    q, k, v = qkv
    options["dropout"] = dropout_p
    if not return_attn_probs:
        return attend(q, k, v, options)[0]
    shape: tuple[int | None, ...] = (0,)  # Without dropout, callers are after `lse` alone.
    if dropout_p and (starts := options.get("query_starts")) is not None:
        lengths = options["max_query_length"], options["max_key_length"]
        shape = (starts.shape[0] - 1, q.shape[1], *lengths)
    elif dropout_p:
        shape = (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    probabilities = torch.empty(shape, dtype=torch.float32, device=q.device)
    options["probabilities"] = probabilities if dropout_p else None
    output, lse = attend(q, k, v, options)
    return output, their_lse(lse), probabilities.to(q.dtype)


def _packing(starts_q: Tensor, starts_k: Tensor, longest_q: int, longest_k: int) -> Options:
    check_axes(["batch + 1"], cu_seqlens_q=starts_q, cu_seqlens_k=starts_k)
    return {
        "query_starts": starts_q,
        "key_starts": starts_k,
        "max_query_length": as_number(longest_q),
        "max_key_length": as_number(longest_k),
    }


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """Attention on [batch, tokens, heads, width]. Keys and values may have fewer heads.

    The last query stands at the last key. `causal` hides what follows that position, `window_size`
    is the greatest distance before and after it or -1, and `alibi_slopes`, [heads] or
    [batch, heads], is the penalty for each step from it. A row that sees no key is zero.
    A positive `softcap` bounds the scores by a tanh. Gradients are always `deterministic`.

    `return_attn_probs` adds two results: each row's log-sum-exp, [batch, heads, queries]; and the
    probabilities, negated where they are dropped, which have no elements unless there is dropout.
    """
    check_axes(DENSE, q=q, k=k, v=v)
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run((q, k, v), options, dropout_p, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """`flash_attn_func` on the three slices of [batch, tokens, 3, heads, width]."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run(unstack("qkv", qkv, 3, DENSE), options, dropout_p, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """`flash_attn_func` with keys and values in one [batch, tokens, 2, heads, width]."""
    check_axes(DENSE, q=q)
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run((q, *unstack("kv", kv, 2, DENSE)), options, dropout_p, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Result:
    """`flash_attn_func` on sequences that lie end to end in [tokens, heads, width].

    Sequence b runs from cu_seqlens[b] to cu_seqlens[b + 1], and none is longer than `max_seqlen`.
    The log-sum-exp is [heads, tokens]. With a `block_table`, [batch, pages], keys and values are
    [pages, slots, heads, width], and there is neither dropout nor a gradient.
    """
    check_axes(PACKED, q=q)
    check_axes(PACKED if block_table is None else PAGED, k=k, v=v)
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options.update(_packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k))
    if block_table is not None:
        check_axes(["batch", "pages"], block_table=block_table)
        room = block_table.shape[1] * k.shape[1]
        options["page_table"], options["key_lengths"] = block_table, cu_seqlens_k.diff()
        options["key_starts"] = None
        options["max_key_length"] = torch.sym_min(options["max_key_length"], room)
    return _run((q, k, v), options, dropout_p, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """`flash_attn_varlen_func` on the three slices of [tokens, 3, heads, width]."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    longest = as_number(max_seqlen)
    options.update(_packing(cu_seqlens, cu_seqlens, longest, longest))
    return _run(unstack("qkv", qkv, 3, PACKED), options, dropout_p, return_attn_probs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """`flash_attn_varlen_func` with keys and values in one [tokens, 2, heads, width]."""
    check_axes(PACKED, q=q)
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options.update(_packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k))
    return _run((q, *unstack("kv", kv, 2, PACKED)), options, dropout_p, return_attn_probs)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Writes `k` and `v` into the caches, if they are given, and attends to those. No gradient.

    Sequence b lives in row cache_batch_idx[b] of [rows, slots, heads, width], or in the pages that
    row b of `block_table` lists. It fills the slots from cache_leftpad[b] up to cache_seqlens[b],
    and the new tokens come next. The caller advances `cache_seqlens`.

    `rotary_cos` and `rotary_sin`, [slots, pairs], turn each new key by the angles of its slot.
    Queries turn likewise under `causal` or a window, and otherwise all as the first new key does.
    A pair is two neighbours if `rotary_interleaved`, and otherwise lies `pairs` apart.
    `num_splits` is a hint that Flash does not need: its kernels choose how to split the keys.
    """
    check_axes(DENSE, q=q)
    check_axes(DENSE if block_table is None else PAGED, k_cache=k_cache, v_cache=v_cache)
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    batch = q.shape[0]
    table = _cache.page_table(batch, k_cache, cache_batch_idx, block_table)
    room = table.shape[1] * k_cache.shape[1]
    lengths = room if cache_seqlens is None else cache_seqlens
    lengths = _cache.per_sequence("cache_seqlens", lengths, batch, q.device)
    if cache_leftpad is not None:
        options["key_valid"] = _cache.past_padding(cache_leftpad, lengths, room)

    rotates = rotary_cos is not None or rotary_sin is not None
    if k is not None and v is not None and cache_seqlens is not None:
        _cache.check_new_tokens(q, k_cache, v_cache, k, v)
        positions = _cache.positions_from(lengths, k.shape[1])
        places = _cache.locate(positions, table, k_cache)
        if rotates:
            rotary = _cache.Rotary(rotary_cos, rotary_sin, rotary_interleaved, q.shape[3])
            in_order = causal or options["window"] != (None, None)
            q = rotary.turn(q, _cache.positions_from(lengths, q.shape[1] if in_order else 1))
            k = rotary.turn(k, positions)
        k_cache.index_put_(places, k)
        v_cache.index_put_(places, v)
        lengths = lengths + k.shape[1]
    elif rotates or k is not None or v is not None:
        raise ValueError("to append or to rotate, give all of k, v and cache_seqlens")

    options["page_table"], options["key_lengths"] = table, lengths
    output, lse = attend(q, k_cache, v_cache, options)
    return (output, their_lse(lse)) if return_softmax_lse else output
