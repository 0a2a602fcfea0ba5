"""Moves tokens between a padded batch and a packed one. PyTorch's own rules differentiate these."""

import torch
from torch import Tensor

__all__ = ["index_first_axis", "index_put_first_axis", "pad_input", "unpad_input"]


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """The rows that `indices` lists."""
    return input.index_select(0, indices)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """That many rows of zeros, with `values` in those that `indices` lists."""
    rows = values.new_zeros((first_axis_dim, *values.shape[1:]))
    return rows.index_copy_(0, indices.long(), values)


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Packs the tokens of [batch, tokens, ...] where either [batch, tokens] mask is not zero.

    Gives those tokens, their indices in the flattened batch, `cu_seqlens`, `max_seqlen`, and how
    many of each sequence's tokens `attention_mask` alone marks.
    """
    for name, mask in (("attention_mask", attention_mask), ("unused_mask", unused_mask)):
        if mask is not None and mask.shape != hidden_states.shape[:2]:
            raise ValueError(
                f"{name} must be {list(hidden_states.shape[:2])}, but is {list(mask.shape)}"
            )
    used = attention_mask.bool()
    kept = used if unused_mask is None else used | unused_mask.bool()
    (indices,) = kept.flatten().nonzero(as_tuple=True)
    lengths = torch.nn.functional.pad(kept.sum(1), (1, 0))  # The zero starts the first sequence.
    return (
        index_first_axis(hidden_states.flatten(0, 1), indices),
        indices,
        lengths.cumsum(0, dtype=torch.int32),
        lengths.max().item(),
        used.sum(1, dtype=torch.int32),
    )


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undoes `unpad_input`, with zeros for the padding."""
    rows = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return rows.unflatten(0, (batch, seqlen))
