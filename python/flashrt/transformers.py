"""Flash as an attention implementation of transformers."""

import functools
import sys
from collections.abc import Collection
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from ._lazy_mask import LazyMask, make_mask
from ._library import UnsupportedError
from ._options import Options
from .torch import attention

__all__ = ["register"]

# A model hands its own keyword arguments down to every layer. These do not concern attention.
_BYSTANDERS = frozenset(
    {
        "cache_position",
        "deterministic",
        "encoder_attention_mask",
        "encoder_hidden_states",
        "labels",
        "logits_to_keep",
        "max_length_k",
        "max_length_q",
        "num_items_in_batch",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "seq_idx",
        "shift_labels",
        "token_type_ids",
        "use_cache",
    }
)


def _from_mask(mask: object, queries: int, keys: int) -> Options:
    if isinstance(mask, LazyMask):
        return mask.options(queries, keys)
    if not isinstance(mask, torch.Tensor):
        raise UnsupportedError(f"Flash cannot read a {type(mask).__name__} as an attention mask")
    if mask.ndim != 4:
        raise UnsupportedError(
            f"the attention mask must be [batch, heads, queries, keys], but is {list(mask.shape)}"
        )
    return {"mask": mask} if mask.dtype == torch.bool else {"bias": mask}


def _without_mask(causal: bool, window: int | None, queries: int, keys: int) -> Options:
    """Only a mask says where the queries stand among the keys of a cache."""
    if causal and queries not in (1, keys):
        raise UnsupportedError(f"causal attention of {queries} queries on {keys} keys needs a mask")
    if window is not None and keys > window:
        raise UnsupportedError(f"a sliding window of {window} on {keys} keys needs a mask")
    return {"causal": causal and queries > 1}


def _segments(starts: torch.Tensor | None, tokens: torch.Tensor) -> torch.Tensor:
    batch, _, length, _ = tokens.shape
    if starts is None or batch != 1:
        raise UnsupportedError("cu_seq_lens_q and cu_seq_lens_k need each other, and a batch of 1")
    positions = torch.arange(length, device=tokens.device)
    return torch.bucketize(positions, starts.to(tokens.device), right=True)


def _attend(
    ignored: frozenset[str],
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    *,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    cu_seq_lens_q: torch.Tensor | None = None,
    cu_seq_lens_k: torch.Tensor | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    if output_attentions:
        raise UnsupportedError("Flash never stores the weights; output_attentions needs 'eager'")
    if unknown := sorted(n for n, item in others.items() if item is not None and n not in ignored):
        raise UnsupportedError(
            f"{type(module).__name__} passes {', '.join(unknown)}, which Flash cannot honour; "
            f"if attention does not depend on that, use register(ignore={unknown})"
        )

    # As in eager attention, a mask holds the causality and the window too.
    if attention_mask is not None:
        options = _from_mask(attention_mask, query.shape[2], key.shape[2])
    else:
        causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        options = _without_mask(bool(causal), sliding_window, query.shape[2], key.shape[2])
    if position_bias is not None:
        bias = options.get("bias")
        options["bias"] = position_bias if bias is None else position_bias + bias
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        options["query_segments"] = _segments(cu_seq_lens_q, query)
        options["key_segments"] = _segments(cu_seq_lens_k, key)
    options.update({"scale": scaling, "cap": softcap, "sinks": s_aux})
    options["dropout"] = dropout if module.training else 0.0

    if query.shape[0] == 1:  # Learned queries serve the whole batch.
        query = query.expand(key.shape[0], -1, -1, -1)
    return attention(query, key, value, **options).transpose(1, 2).contiguous(), None


def _keep_own_attention(name: str) -> None:
    """Has models that pick a layer from a table of their own, as GPT-Neo does, pick the eager one.

    Such a table knows only the built-in names. A model's module is imported on first use, and
    transformers has no hook before its layers are built, so this wraps the check of the name.
    """
    check = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(check)
    def extend_tables(model: PreTrainedModel, *args: Any, **kwargs: Any) -> str:
        chosen = check(model, *args, **kwargs)
        if chosen == name:
            for module in {sys.modules.get(base.__module__) for base in type(model).__mro__}:
                for label, table in getattr(module, "__dict__", {}).items():
                    if label.endswith("_CLASSES") and isinstance(table, dict) and "eager" in table:
                        table.setdefault(name, table["eager"])
        return chosen

    PreTrainedModel.get_correct_attn_implementation = extend_tables


def register(name: str = "frt", *, ignore: Collection[str] = ()) -> str:
    """Registers Flash under `name`, and returns that for use as `attn_implementation`.

    A keyword argument that reaches attention and that Flash does not know is an error, unless
    `ignore` lists it.
    """
    for word in ("flash", "sdpa", "eager", "flex_attention", "paged", "/"):
        if word in name:
            raise ValueError(f"transformers gives a meaning of its own to {word!r} in a name")
    if name not in AttentionMaskInterface():
        _keep_own_attention(name)
    AttentionInterface.register(name, functools.partial(_attend, _BYSTANDERS | set(ignore)))
    AttentionMaskInterface.register(name, make_mask)
    return name
