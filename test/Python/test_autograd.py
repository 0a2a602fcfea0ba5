"""Holds the reference and the CPU kernel to PyTorch's autograd over the formula in float64.

Dropout is drawn here from the words of docs/training.md, with none of the runtime's code.
"""

import itertools
import unittest

import torch
from flashrt.torch import attention_with_lse

WORD = 2**32
BATCH, HEADS, KV_HEADS, QUERIES, KEYS = 2, 4, 2, 19, 27


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c0, WORD)
        high1, low1 = divmod(0xCD9E8D57 * c2, WORD)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return c0, c1, c2, c3


def kept(shape, dropout, dropout_seed, first_head=0, **_):
    seed, offset = ((x % WORD, x // WORD % WORD) for x in dropout_seed.tolist())
    key = philox((*offset, 0, 0), seed)[:2]

    def draw(b, h, i, j):
        word = philox((j & ~9, i & ~8, first_head + h, b), key)[2 * (i // 8 % 2) + j // 8 % 2]
        return word >> 16 if j % 2 else word % 65536

    draws = torch.tensor([draw(*at) for at in itertools.product(*map(range, shape))])
    return draws.view(shape) >= int(dropout * 65536)


def formula(query, key, value, **options):
    get = options.get
    key, value = (x.repeat_interleave(HEADS // KV_HEADS, 1) for x in (key, value))
    ahead = torch.arange(KEYS) - torch.arange(QUERIES)[:, None]
    scores = query @ key.mT * get("scale", query.shape[-1] ** -0.5)
    if cap := get("cap"):
        scores = cap * torch.tanh(scores / cap)
    if "slopes" in options:
        scores = scores - get("slopes")[..., None, None] * ahead.abs()
    scores = scores + get("bias", 0)

    left, right = get("window", (KEYS, 0 if get("causal") else KEYS))
    visible = (-left <= ahead) & (ahead <= right) & get("mask", True)
    empty = ~visible.any(-1, keepdim=True)
    mode = get("empty_rows", "zero")
    hidden = scores + get("hidden_score") if mode == "penalty" else get("hidden_score", 0.0)
    scores = torch.where(visible, scores, torch.where(empty, hidden, -torch.inf))

    columns = [scores]
    if "sinks" in options:
        columns.append(get("sinks").view(-1, 1, 1).expand(BATCH, HEADS, QUERIES, 1))
    lse = torch.cat(columns, -1).logsumexp(-1)
    weights = (scores - lse[..., None]).exp()
    if dropout := get("dropout"):
        weights = weights * kept(weights.shape, **options) / (1 - dropout)
    if mode in ("zero", "mean"):
        weights = torch.where(empty, 1 / KEYS if mode == "mean" else 0, weights)
    return weights @ value, lse


class Autograd(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def check(self, through_lse=True, tolerance=1e-5, **options):
        options["query"] = torch.randn(BATCH, HEADS, QUERIES, 8)
        options["key"] = torch.randn(BATCH, KV_HEADS, KEYS, 8)
        options["value"] = torch.randn(BATCH, KV_HEADS, KEYS, 5)
        grads = [torch.randn(BATCH, HEADS, QUERIES, 5), torch.randn(BATCH, HEADS, QUERIES)]
        names = [name for name in ("query", "key", "value", "bias", "sinks") if name in options]

        def run(function, dtype, **more):
            leaves = {name: options[name].to(dtype).requires_grad_() for name in names}
            results = function(**(options | leaves), **more)[: 1 + through_lse]
            loss = sum((result * grad).sum() for result, grad in zip(results, grads, strict=False))
            return [x.double() for x in (*results, *torch.autograd.grad(loss, leaves.values()))]

        expected = run(formula, torch.float64)
        for device, bound in [("reference", 5e-7), ("cpu", tolerance)]:
            with self.subTest(device=device):
                actual = run(attention_with_lse, torch.float32, device=device)
                torch.testing.assert_close(actual, expected, rtol=bound, atol=bound)

    def test_causal(self):
        self.check(causal=True)

    def test_every_term(self):
        self.check(
            scale=0.75,
            cap=2.0,
            window=(6, 3),
            slopes=torch.rand(BATCH, HEADS),
            bias=torch.randn(BATCH, HEADS, QUERIES, KEYS),
            sinks=torch.randn(HEADS),
        )

    def test_broadcast_bias(self):
        for shape in [(1, HEADS, QUERIES, KEYS), (BATCH, 1, 1, KEYS), (1, 1, QUERIES, 1)]:
            self.check(bias=torch.randn(shape))

    def test_dropout(self):
        self.check(dropout=0.375, dropout_seed=torch.tensor([-5, 3 << 40]), first_head=3)

    def test_rows_that_see_no_key(self):
        mask = (torch.rand(BATCH, 1, QUERIES, KEYS) < 0.5) & (torch.arange(QUERIES) % 3 > 0)[
            :, None
        ]
        common = {"mask": mask, "bias": torch.randn(HEADS, QUERIES, KEYS), "through_lse": False}
        self.check(**common)
        self.check(**common, empty_rows="mean")
        self.check(**common, empty_rows="fill", hidden_score=-1e4)
        # Beside -10000, an f32 score is a multiple of 2**-10.
        self.check(**common, empty_rows="penalty", hidden_score=-1e4, tolerance=2e-3)
