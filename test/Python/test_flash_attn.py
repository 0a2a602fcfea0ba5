"""flashrt.flash_attn in programs: under transformers, compiled, and given bad arguments."""

import re
import unittest
from unittest import mock

import torch
from flashrt import UnsupportedError, flash_attn
from flashrt.flash_attn import (
    bert_padding,
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
)
from flashrt.flash_attn.bert_padding import pad_input, unpad_input
from test_docs import run_examples
from test_torch import assert_same_function, leaves
from test_transformers import GREEDY, LEFT_PADDED, TOKENS, twins
from torch.testing import assert_close
from transformers import modeling_flash_attention_utils as utils

STARTS = torch.tensor([0, 4, 9], dtype=torch.int32)


class Transformers(unittest.TestCase):
    """Its own path for FlashAttention 2, with these functions where it would import that."""

    def setUp(self):
        self.dense = mock.create_autospec(flash_attn_func, side_effect=flash_attn_func)
        self.varlen = mock.create_autospec(
            flash_attn_varlen_func, side_effect=flash_attn_varlen_func
        )
        functions = self.dense, self.varlen, flash_attn_with_kvcache, pad_input, unpad_input
        self.enterContext(mock.patch.object(utils, "_lazy_imports", return_value=functions))
        self.enterContext(mock.patch.object(utils, "_loaded_implementation", None))

    def pairs(self):
        for kind in ("llama", "mistral", "gemma2"):
            eager, flash = twins(kind)
            flash.config._attn_implementation = "flash_attention_2"
            yield eager, flash

    def assert_same_training(self, models, logits):
        results = []
        for model, function in zip(models, logits, strict=True):
            found = function(model)
            results.append((found, torch.autograd.grad(found.sin().mean(), model.parameters())))
        assert_close(*results, atol=1e-4, rtol=1e-4)

    def test_padded_batch(self):
        for models in self.pairs():
            for mask in (LEFT_PADDED, LEFT_PADDED.flip(1)):

                def logits(model, mask=mask):
                    return model(TOKENS, attention_mask=mask).logits[mask.bool()]

                self.assert_same_training(models, [logits] * 2)
        self.assertEqual((self.dense.call_count, self.varlen.call_count), (0, 12))

    def test_packed_batch(self):
        def apart(model):
            return torch.cat([model(part).logits for part in TOKENS[:1].split([2, 7], 1)], 1)

        def packed(model):
            positions = torch.tensor([[*range(2), *range(7)]])
            return model(TOKENS[:1], position_ids=positions, use_cache=False).logits

        for models in self.pairs():
            self.assert_same_training(models, [apart, packed])
        self.assertEqual((self.dense.call_count, self.varlen.call_count), (0, 6))

    def test_generation(self):
        for models in self.pairs():
            for mask in (LEFT_PADDED, torch.ones_like(LEFT_PADDED)):
                results = [
                    model.generate(TOKENS, attention_mask=mask, max_new_tokens=5, **GREEDY)
                    for model in models
                ]
                assert_close(*((x.sequences, x.logits) for x in results), atol=1e-4, rtol=1e-4)
        self.assertTrue(self.dense.called and self.varlen.called)


class Programs(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def test_examples(self):
        run_examples("FlashAttention", "libraries.md")

    def test_padding(self):
        (states,) = leaves((3, 4, 2, 5))
        mask = torch.tensor([[0, 1, 1, 0], [0, 0, 0, 0], [1, 0, 1, 0]])
        spare = torch.tensor([[0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]).bool()
        packed, indices, starts, longest, used = unpad_input(states, mask, spare)
        assert_close(indices, torch.tensor([1, 2, 3, 8, 10]))
        assert_close(
            (starts, used), (torch.tensor([0, 3, 3, 5]).int(), torch.tensor([2, 0, 2]).int())
        )
        self.assertIs(longest, 3)
        assert_close(packed, bert_padding.index_first_axis(states.flatten(0, 1), indices.int()))
        expected = states * (mask + spare)[..., None, None]
        assert_same_function([pad_input(packed, indices, 3, 4)], [expected], [states], 0)
        with self.assertRaisesRegex(
            ValueError, r"attention_mask must be \[3, 4\], but is \[3, 3\]"
        ):
            unpad_input(states, mask[:, 1:])

    def test_training_compiles_whole(self):
        def layer(qkv):
            dense, lse, _ = flash_attn_qkvpacked_func(qkv, causal=True, return_attn_probs=True)
            packed, indices, starts, longest, _ = unpad_input(qkv, LEFT_PADDED)
            packed = flash_attn_varlen_qkvpacked_func(packed, starts, longest, window_size=(2, -1))
            return dense, lse, pad_input(packed, indices, *qkv.shape[:2])

        inputs = leaves((2, 9, 3, 2, 8))
        compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
        assert_same_function(compiled(*inputs), layer(*inputs), inputs)

    def test_decoding_compiles_whole(self):
        def step(q, caches, kv, angles, lengths):
            return flash_attn_with_kvcache(q, *caches, *kv, *angles, lengths, causal=True)

        q, caches, kv = (
            torch.randn(2, 1, 4, 8),
            torch.randn(2, 2, 9, 2, 8),
            torch.randn(2, 2, 1, 2, 8),
        )
        rest, copies = (kv, torch.randn(2, 9, 4), torch.tensor([3, 8])), caches.clone()
        compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
        assert_close(compiled(q, list(copies), *rest), step(q, caches, *rest))
        assert_close(copies, caches)

    def test_autocast_does_not_apply(self):
        qkv = torch.randn(2, 9, 3, 2, 8).half()
        (q, k, v), angles = qkv.unbind(2), torch.randn(2, 9, 2).half()

        def calls():
            caches = torch.zeros(2, *k.shape).half()
            step = flash_attn_with_kvcache(q, *caches, k, v, *angles, 0, causal=True)
            return flash_attn_qkvpacked_func(qkv), step, caches

        with torch.autocast("cpu", torch.bfloat16):
            inside = calls()
        assert_close(inside, calls(), atol=0, rtol=0)

    def test_dropout_drops_its_share(self):
        marked = flash_attn_qkvpacked_func(
            torch.randn(2, 50, 3, 2, 8), 0.3, return_attn_probs=True
        )[2]
        self.assertAlmostEqual((marked < 0).float().mean().item(), 0.3, delta=0.02)


class BadArguments(unittest.TestCase):
    def test_training(self):
        x, packed, slopes = torch.randn(2, 9, 2, 8), torch.randn(9, 2, 8), leaves((2,))[0]
        paged = {"block_table": torch.tensor([[0], [1]])}
        varlen = (STARTS, STARTS, 5, 5)
        for kind, message, call in [
            (ValueError, "k must be [batch, tokens", lambda: flash_attn_func(x, packed, x)),
            (TypeError, "v must be a torch.Tensor", lambda: flash_attn_func(x, x, x.numpy())),
            (TypeError, "window_size must be", lambda: flash_attn_func(x, x, x, window_size=4)),
            (ValueError, "cap must be finite", lambda: flash_attn_func(x, x, x, softcap=torch.nan)),
            (
                UnsupportedError,
                "slopes requires",
                lambda: flash_attn_func(x, x, x, alibi_slopes=slopes),
            ),
            (
                ValueError,
                "kv must be [batch, tokens, 2, heads, width], but is [2, 9, 3, 2, 8]",
                lambda: flash_attn.flash_attn_kvpacked_func(x, torch.randn(2, 9, 3, 2, 8)),
            ),
            (
                ValueError,
                "sequence 1",
                lambda: flash_attn_varlen_func(*[packed] * 3, *varlen[:3], 4),
            ),
            (
                Exception,
                "dropout",
                lambda: flash_attn_varlen_func(packed, x, x, *varlen, 0.5, **paged),
            ),
        ]:
            with self.subTest(message), self.assertRaisesRegex(kind, re.escape(message)):
                call()

    def test_the_cache_is_left_alone(self):
        new, angles = torch.ones(2, 2, 2, 8), torch.ones(9, 4)
        table, rotary = torch.tensor([[0], [1]]), {"rotary_cos": angles, "rotary_sin": angles}
        for change, message in [
            ({"cache_seqlens": torch.tensor([0, 8])}, "no room in the cache"),
            ({"cache_seqlens": -2}, "cache_seqlens is negative"),
            ({"cache_seqlens": torch.tensor([1])}, "cache_seqlens has 1 sequences but q has 2"),
            ({"cache_seqlens": torch.ones(2)}, "cache_seqlens must be int32 or int64"),
            ({"cache_seqlens": None}, "give all of k, v and cache_seqlens"),
            ({"cache_leftpad": torch.tensor([0, 4])}, "cache_leftpad must be from 0 to"),
            ({"cache_leftpad": torch.tensor([-1, 3])}, "cache_leftpad must be from 0 to"),
            ({"v": None}, "give all of k, v and cache_seqlens"),
            ({"k": None, "v": None, **rotary}, "give all of k, v and cache_seqlens"),
            ({"v": new[:, :, :1]}, "v must be [2, 2, 2, 8], but is [2, 2, 1, 8]"),
            ({"v": new.half()}, "q, v and v_cache must have one type"),
            ({"cache_batch_idx": torch.tensor([0, -1])}, "page or row that the cache lacks"),
            ({"block_table": table + 1}, "page or row that the cache lacks"),
            ({"block_table": table, "cache_batch_idx": table[:, 0]}, "give only one"),
            ({"rotary_cos": angles}, "must be given together"),
            (dict.fromkeys(rotary, angles[:4]), "rotary_cos has no row"),
            (dict.fromkeys(rotary, torch.ones(9, 5)), "[positions, at most 4]"),
        ]:
            caches = torch.zeros(2, 2, 9, 2, 8)
            with self.subTest(message), self.assertRaisesRegex(Exception, re.escape(message)):
                given = {"k": new, "v": new, "cache_seqlens": 3} | change
                flash_attn_with_kvcache(new, *caches, **given)
            self.assertFalse(caches.any())
