"""Each function of flashrt.flash_attn against plain attention, over seeded random arguments.

    test_flash_attn_sweep.py [--cases N] [--device cuda]     runs a longer sweep

A result may be twice as far from the one in double precision as plain attention in its own type is,
plus the conformance suite's floor.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import unittest
from functools import partial
from itertools import accumulate
from pathlib import Path
from unittest import mock

import torch
from flashrt import flash_attn
from flashrt.flash_attn import _conventions

BUILD = Path(os.environ.get("FLASH_BUILD_DIR") or Path(__file__).resolve().parents[2] / "build")
# Those of test/Runtime/Judge.cpp, as fractions of the largest element.
FLOORS = {"output": 2e-6, "lse": 4e-6}
GRADIENT_FLOORS = {torch.float32: 8e-6, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def plain(q, k, v, settings, sequence, kept=1):
    """The output, lse and probabilities of one sequence's [tokens, heads, width], in their type."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scale = settings.get("softmax_scale", q.shape[2] ** -0.5)
    scores = torch.einsum("ihd,jhd->hij", q, k) * scale
    if cap := settings.get("softcap"):
        scores = torch.tanh(scores / cap) * cap
    ahead = torch.arange(len(k)) - (torch.arange(len(q))[:, None] + len(k) - len(q))
    if (slopes := settings.get("alibi_slopes")) is not None:
        slopes = slopes[sequence] if slopes.ndim == 2 else slopes
        scores = scores - slopes.to(q.dtype)[:, None, None] * ahead.abs()
    left, right = settings.get("window_size", (-1, -1))
    right = 0 if settings.get("causal") else right
    hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    empty = hidden.all(-1, keepdim=True)
    scores = scores.masked_fill(hidden & ~empty, -math.inf)
    weights = scores.softmax(-1) * ~empty
    lse = scores.logsumexp(-1).masked_fill(empty[:, 0], math.inf)
    return torch.einsum("hij,jhd->ihd", weights * kept, v), lse, weights


def turned(tokens, positions, cos, sin, interleaved):
    """Each pair is a complex number, which is multiplied by its angle's."""
    pairs, result = cos.shape[1], tokens.double().clone()
    real = torch.arange(pairs) * (2 if interleaved else 1)
    imaginary = real + (1 if interleaved else pairs)
    angles = torch.complex(cos.double(), sin.double())[positions, None]
    numbers = torch.complex(result[..., real], result[..., imaginary]) * angles
    result[..., real], result[..., imaginary] = numbers.real, numbers.imag
    return result.to(tokens.dtype)


class Case:
    worst = 0.0  # The largest error so far, as a fraction of what is allowed.

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.random = random.Random(seed)
        self.pick = pick = lambda *choices: self.random.choice(choices)
        self.dtype = (torch.float16, torch.bfloat16, torch.float32)[seed % 3]
        self.batch, self.width = pick(1, 2, 3), pick(8, 20, 32, 64, 128)
        self.heads, self.kv_heads = pick((1, 1), (2, 2), (4, 1), (6, 2))

    def noise(self, *shape):
        return torch.randn(*shape, self.width).to(self.dtype)

    def length(self, least=1):
        return self.pick(least, 1, 2, 7, 17, 33, 64, 70, 131)

    def settings(self):
        pick = self.pick
        choices = {
            "softmax_scale": pick(0.05, 0.3),
            "causal": True,
            "window_size": (pick(-1, 0, 3, 40), pick(-1, 0, 5, 200)),
            "softcap": pick(0.0, 2.0, 30.0),
            "alibi_slopes": torch.rand(pick((self.heads,), (self.batch, self.heads))) / 2,
        }
        return {name: value for name, value in choices.items() if pick(False, True)}

    def pages(self, longest):
        """A pool of NaN for keys and one for values, and a table that scatters the sequences."""
        size = self.pick(1, 5, 16, 256)
        each = -(-max(longest, 1) // size)
        pools = torch.full((2, self.batch * each + 2, size, self.kv_heads, self.width), math.nan)
        table = torch.randperm(pools.shape[1])[2:].view(self.batch, each).int()
        return pools.to(self.dtype), table

    def judge(self, name, actual, same_type, exact):
        assert actual.shape == exact.shape, f"{name} is {actual.shape}, not {exact.shape}"
        assert actual.dtype == (torch.float32 if name == "lse" else self.dtype), name
        finite = exact.isfinite()
        assert torch.equal(actual[~finite].double(), exact[~finite]), f"{name} of an empty row"
        if finite.any():
            error, yardstick = ((x - exact)[finite].abs().max().item() for x in (actual, same_type))
            floor = FLOORS.get(name, GRADIENT_FLOORS[self.dtype])
            allowed = 2 * yardstick + floor * max(exact[finite].abs().max().item(), 1)
            assert error <= allowed, f"{name} is off by {error}; plain attention by {yardstick}"
            Case.worst = max(Case.worst, error / allowed)

    def check_training(self, varlen, stacked):
        """`stacked` is how many of q, k and v are one tensor: 0, 2 or 3."""
        batch, pick = self.batch, self.pick
        queries, keys = (
            [self.length(least=0) for _ in range(batch)] if varlen else [self.length()] * batch
            for _ in range(2)
        )
        if stacked == 3:
            keys, self.kv_heads = queries, self.heads
        q = self.noise(sum(queries), self.heads)
        kv = self.noise(sum(keys), 2, self.kv_heads)
        inputs = {0: [q, *kv.unbind(1)], 2: [q, kv]}.get(stacked) or [
            torch.cat([q[:, None], kv], 1)
        ]
        inputs = [x.requires_grad_() for x in inputs]
        settings, dropout = self.settings(), pick(0.0, 0.0, 0.25)

        name = {0: "", 2: "kvpacked_", 3: "qkvpacked_"}[stacked]
        function = getattr(flash_attn, f"flash_attn_{'varlen_' * varlen}{name}func")
        if varlen:
            sides = [queries] if stacked == 3 else [queries, keys]
            starts = [torch.tensor([0, *accumulate(side)], dtype=torch.int32) for side in sides]
            arguments = [*inputs, *starts, *(max(side) + pick(0, 3) for side in sides)]
        else:
            arguments = [x.unflatten(0, (batch, -1)) for x in inputs]
        output, lse, marked = function(
            *arguments, dropout, **settings, deterministic=pick(False, True), return_attn_probs=True
        )
        assert output.is_contiguous() and lse.is_contiguous()
        assert dropout or marked.shape == (0,)
        if not varlen:
            output, lse = output.flatten(0, 1), lse.transpose(0, 1).flatten(1)
        upstream = torch.randn_like(output)

        def expected(dtype):
            leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
            q, k, v = (part for x in leaves for part in (x.unbind(1) if x.ndim == 4 else [x]))
            rows = []
            for b, qkv in enumerate(
                zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
            ):
                marks = marked[b, :, : queries[b], : keys[b]] if dropout else torch.zeros(())
                kept = (~marks.signbit()).to(dtype) / (1 - dropout)
                rows.append(plain(*qkv, settings, b, kept))
                if dropout and dtype == torch.float64:
                    torch.testing.assert_close(marks.abs(), rows[-1][2].to(self.dtype))
            output, lse = torch.cat([x[0] for x in rows]), torch.cat([x[1] for x in rows], 1)
            return output, lse, *torch.autograd.grad(output, leaves, upstream.to(dtype))

        actual = output, lse, *torch.autograd.grad(output, inputs, upstream)
        names = "output", "lse", *(f"gradient {n}" for n in range(len(inputs)))
        for row in zip(names, actual, expected(self.dtype), expected(torch.float64), strict=True):
            self.judge(*row)

    def judge_sequences(self, output, lse, sequences, settings):
        """`sequences` gives each one's q, k and v in a type."""
        same_type, exact = (
            [plain(*qkv, settings, b) for b, qkv in enumerate(sequences(dtype))]
            for dtype in (self.dtype, torch.float64)
        )
        self.judge("output", output, *(torch.cat([x[0] for x in y]) for y in (same_type, exact)))
        self.judge("lse", lse, *(torch.cat([x[1] for x in y], 1) for y in (same_type, exact)))

    def check_paged_varlen(self):
        queries, keys = ([self.length(least=0) for _ in range(self.batch)] for _ in range(2))
        q, (pools, table) = self.noise(sum(queries), self.heads), self.pages(max(keys))
        kvs = [self.noise(2, length, self.kv_heads) for length in keys]
        for row, kv in zip(table, kvs, strict=True):
            slots = torch.arange(kv.shape[1])
            pools[:, row[slots // pools.shape[2]], slots % pools.shape[2]] = kv
        starts = [torch.tensor([0, *accumulate(side)]).int() for side in (queries, keys)]
        settings, longest = self.settings(), (max(queries), max(keys) + self.pick(0, 999))
        output, lse, _ = flash_attn.flash_attn_varlen_func(
            q, *pools, *starts, *longest, **settings, return_attn_probs=True, block_table=table
        )

        def sequences(dtype):
            return [
                (x.to(dtype), *kv.to(dtype)) for x, kv in zip(q.split(queries), kvs, strict=True)
            ]

        self.judge_sequences(output, lse, sequences, settings)

    def check_kvcache(self):
        batch, pick = self.batch, self.pick
        q, new = self.noise(batch, pick(1, 1, 3, 20), self.heads), pick(0, 1, 1, 3, 20)
        form = pick("tensor", "tensor", "int", "tensor" if new else None)
        lengths = [self.length(least=0) for _ in range(batch)]
        lengths = lengths if form == "tensor" else [self.length()] * batch
        settings, given = self.settings(), {"num_splits": pick(0, 1, 4)}
        if form:
            given["cache_seqlens"] = torch.tensor(lengths).int() if form == "tensor" else lengths[0]
        if form and pick(False, True):
            caches, table = self.pages(max(lengths) + new)
            given["block_table"] = table
        else:
            room = max(lengths) + new + (pick(0, 9) if form else 0)
            caches = self.noise(2, batch + 2, max(room, 1), self.kv_heads).fill_(math.nan)
            table = torch.arange(batch)[:, None]
            if pick(False, True):
                table = torch.randperm(batch + 2)[2:, None].int()
                given["cache_batch_idx"] = table[:, 0]
        firsts = [0] * batch
        if pick(False, False, True):
            firsts = [self.random.randint(0, length) for length in lengths]
            given["cache_leftpad"] = torch.tensor(firsts).int()

        def places(b, start, stop):
            slots = torch.arange(start, stop)
            return slice(None), table[b, slots // caches.shape[2]], slots % caches.shape[2]

        for b in range(batch):
            held = self.noise(2, lengths[b] - firsts[b], self.kv_heads)
            caches[places(b, firsts[b], lengths[b])] = held
        kv, rotary = self.noise(2, batch, new, self.kv_heads), None
        if new:
            given["k"], given["v"] = kv
        if new and pick(False, True):
            angles = torch.rand(max(lengths) + 20, pick(2, self.width // 2)) * 2 * math.pi
            rotary = angles.cos().to(self.dtype), angles.sin().to(self.dtype), pick(False, True)
            given["rotary_cos"], given["rotary_sin"], given["rotary_interleaved"] = rotary

        def updated(dtype):
            queries, after, added = (x.to(dtype, copy=True) for x in (q, caches, kv))
            in_order = settings.get("causal") or settings.get("window_size", (-1, -1)) != (-1, -1)
            for b, length in enumerate(lengths):
                if rotary:
                    steps = torch.arange(q.shape[1]) * bool(in_order)
                    queries[b] = turned(queries[b], length + steps, *rotary)
                    added[0, b] = turned(added[0, b], length + torch.arange(new), *rotary)
                after[places(b, length, length + new)] = added[:, b]
            return queries, after

        states = {dtype: updated(dtype) for dtype in (self.dtype, torch.float64)}
        output, lse = flash_attn.flash_attn_with_kvcache(
            q, *caches, **given, **settings, return_softmax_lse=True
        )
        torch.testing.assert_close(caches, states[self.dtype][1], equal_nan=True)
        assert form != "tensor" or given["cache_seqlens"].tolist() == lengths

        def sequences(dtype):
            queries, after = states[dtype]
            return [
                (queries[b], *after[places(b, firsts[b], lengths[b] + new)]) for b in range(batch)
            ]

        self.judge_sequences(
            output.flatten(0, 1), lse.transpose(0, 1).flatten(1), sequences, settings
        )


CHECKS = [
    *(
        partial(Case.check_training, varlen=varlen, stacked=stacked)
        for varlen in (False, True)
        for stacked in (0, 2, 3)
    ),
    Case.check_paged_varlen,
    *[Case.check_kvcache] * 3,
]


def sweep(cases, device):
    """With "cuda", each call's tensors are copied to the card and back."""
    on_device = partial(_conventions.attention_with_lse, device=device)
    failures = []
    with mock.patch.object(_conventions, "attention_with_lse", on_device):
        for seed in range(cases):
            try:
                CHECKS[seed % len(CHECKS)](Case(seed))
            except Exception as error:
                failures.append(f"seed {seed}: {type(error).__name__}: {error}")
    return failures


class Sweep(unittest.TestCase):
    def test_cpu(self):
        self.assertEqual(sweep(150, "cpu"), [])

    def test_simulator(self):
        """The package under test may have no CUDA kernels, so this loads the build's library."""
        simulator = BUILD / "bin/flash-sim"
        if not simulator.exists() and not os.environ.get("FLASH_REQUIRE_CUDA"):
            self.skipTest(f"there is no {simulator}")
        command = [simulator, "--arch", "sm_80", "--", sys.executable, "-B", __file__]
        library = {"FLASHRT_LIBRARY": str(BUILD / "lib/libflashrt.so")}
        command += ["--cases", "30", "--device", "cuda"]
        subprocess.run(command, env=os.environ | library, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    failures = sweep(args.cases, args.device)
    print(*failures, f"{len(failures)} of {args.cases} cases failed on {args.device}", sep="\n")
    print(f"the largest error that passed is {Case.worst:.2f} of what is allowed")
    sys.exit(bool(failures))
