"""Attention as researchers write it: a mask or a change of the scores, on broadcast indices.

`visible(i, j, *tables)` and `score(s, h, i, j, *tables)` also serve flex_attention, on scalars.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

HEADS = 4


class Variant(NamedTuple):
    visible: Callable | None = None
    score: Callable | None = None
    tables: tuple = ()

    def attend(self, q, k, v, *tables):
        h, i, j = (torch.arange(n) for n in (q.shape[1], q.shape[2], k.shape[2]))
        s = q @ k.mT / math.sqrt(q.shape[-1])
        if self.score:
            s = self.score(s, h[:, None, None], i[:, None], j, *tables)
        if self.visible:
            s = s.masked_fill(~self.visible(i[:, None], j, *tables), -math.inf)
        return s.softmax(-1) @ v


def make(n):
    """The variants for n tokens, by name."""
    tokens, side, block = torch.arange(n), math.isqrt(n), max(n // 32, 2)
    documents = torch.bucketize(tokens, torch.tensor([n // 9, n // 4, n // 3, n * 3 // 5]))
    blocks = -(-n // block)

    def causal(i, j, *_):
        return j <= i

    def learned(*values):
        return tuple(x.requires_grad_() for x in values)

    return {
        "prefix_lm": Variant(
            lambda i, j, prefix: (j <= i) | (j < prefix[0]), tables=(torch.tensor([n // 5]),)
        ),
        "first_keys_and_window": Variant(lambda i, j: (j <= i) & ((j < 4) | (i - j < n // 16))),
        "global_tokens_and_band": Variant(
            lambda i, j, g: ((i - j).abs() <= n // 32) | g[i] | g[j],
            tables=(tokens % (n // 3) == 0,),
        ),
        "neighbourhood_2d": Variant(
            lambda i, j: ((i // side - j // side).abs() <= 3) & ((i % side - j % side).abs() <= 3)
        ),
        "images_in_text": Variant(
            lambda i, j, m: ((j <= i) & (i - j < n // 8)) | ((m[i] == m[j]) & (m[i] >= 0)),
            tables=(torch.where(documents % 2 == 1, documents, -1),),
        ),
        "chosen_blocks": Variant(
            lambda i, j, chosen: chosen[i // block, j // block],
            tables=((torch.rand(blocks, blocks) < 0.15) | torch.eye(blocks, dtype=torch.bool),),
        ),
        "relative_table": Variant(
            score=lambda s, h, i, j, t: s + t[h, (j - i).clamp(-8, 8) + 8],
            tables=learned(torch.randn(HEADS, 17)),
        ),
        "forget_gate": Variant(
            causal,
            lambda s, h, i, j, c: s + c[h, i] - c[h, j],
            learned(functional.logsigmoid(torch.randn(HEADS, n) + 3).cumsum(-1)),
        ),
        "log_distance": Variant(
            causal,
            lambda s, h, i, j, r: s - r[h] * torch.log(1 + 0.5 * (i - j).abs()),
            learned(torch.rand(HEADS) + 0.5),
        ),
        "cap_after_bias": Variant(
            score=lambda s, h, i, j, t: 5 * torch.tanh((s + t[h, j]) / 5),
            tables=learned(torch.randn(HEADS, n)),
        ),
        "clipped_scores": Variant(causal, lambda s, h, i, j: s.clamp(-1.5, 1.5)),
        "scaled_by_distance": Variant(score=lambda s, h, i, j: s / (1 + 0.01 * (i - j).abs())),
    }


def unusual(n):
    """Variants that reduce over a few numbers for each query and key, or use rarer ops."""

    def geometry(s, h, i, j, p, w):
        gaps = p[i] - p[j]
        return s - w[h] * gaps.norm(dim=-1) + torch.cos(9 * gaps).mean(-1) - torch.cdist(p, p + 1)

    def embedded(s, h, i, j, times, table):
        by_distance = torch.bucketize((j - i).abs(), torch.tensor([1, 2, 4, 8, 16]))
        by_time = ((times[i] - times[j]).abs() + 1).log2().floor().long().clamp(max=5)
        terms = functional.embedding(by_distance, table) - functional.embedding(by_time, table)
        return s + terms.permute(2, 0, 1)

    def network(s, h, i, j, first, second):
        hidden = functional.silu(((i - j) / (i + 9))[..., None] @ first)
        return s + (hidden @ second).permute(2, 0, 1)

    def bits(s, h, i, j, ancestors, hashes):
        is_near = ((i - j).abs() <= 2**h) | torch.isin(i - j, torch.tensor([16, 32]))
        is_related = ((ancestors[i] >> 2 * j) & 1 == 1) & (hashes[i] == hashes[j]).any(-1)
        return torch.where(is_near | is_related, s, -math.inf)

    def learned(*shapes):
        return tuple(torch.randn(shape).requires_grad_() for shape in shapes)

    return {
        "geometry": Variant(
            lambda i, j, p, w: ((p[i] - p[j]) ** 2).sum(-1) < 6, geometry, learned((n, 3), (HEADS,))
        ),
        "embedded": Variant(
            score=embedded, tables=(torch.randint(5, (n,)).cumsum(0), *learned((6, HEADS)))
        ),
        "network": Variant(score=network, tables=learned((1, 12), (12, HEADS))),
        "bits": Variant(
            score=bits, tables=(torch.randint(-(2**62), 2**62, (n,)), torch.randint(4, (n, 3)))
        ),
    }
