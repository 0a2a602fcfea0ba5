"""flashrt.torch against PyTorch's own autograd on the formula."""

import unittest
from itertools import pairwise

import flashrt
import torch
from flashrt.torch import attention, attention_with_lse
from test_docs import run_examples
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def formula(query, key, value, bias=0, sinks=None, cap=None, kept=1):
    """Causal attention on [..., heads, tokens, width], in double precision."""
    group = query.shape[-3] // key.shape[-3]
    key, value = (x.double().repeat_interleave(group, -3) for x in (key, value))
    scores = query.double() @ key.mT * query.shape[-1] ** -0.5
    scores = (cap * torch.tanh(scores / cap) if cap else scores) + bias
    scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=bool).triu(1), -torch.inf)
    lse = scores.logsumexp(-1)
    if sinks is not None:
        lse = torch.logaddexp(lse, sinks.double()[:, None])
    return ((scores - lse[..., None]).exp() * kept @ value).to(query.dtype), lse.float()


def assert_same_function(actual, expected, inputs, tolerance=1e-5):
    """Compares results, and the gradients of a random weighting of them."""
    weights = [torch.randn_like(result) for result in expected]
    gradients = [torch.autograd.grad(results, inputs, weights) for results in (actual, expected)]
    assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    assert_close(*gradients, atol=tolerance, rtol=tolerance)


class Base(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.qkv = leaves((2, 6, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4))


class CpuGradients(Base):
    device = "cpu"

    def attend(self, *qkv, **options):
        return attention_with_lse(*qkv, device=self.device, **options)

    def test_dense_with_bias_and_sinks(self):
        for shape in [(2, 6, 5, 7), (6, 1, 7), (5, 7), (2, 1, 5, 1)]:
            with self.subTest(shape):
                bias, sinks = leaves(shape, (6,))
                terms = {"bias": bias, "sinks": sinks, "cap": 2.0}
                actual = self.attend(*self.qkv, causal=True, **terms)
                assert_same_function(actual, formula(*self.qkv, **terms), [*self.qkv, bias, sinks])

    def test_expanded_inputs(self):
        key, bias, sink = inputs = leaves((1, 3, 7, 8), (1, 7), ())
        arguments = (self.qkv[0], key.expand(2, -1, -1, -1), self.qkv[2])
        actual = self.attend(*arguments, causal=True, bias=bias.expand(5, 7), sinks=sink)
        assert_same_function(actual, formula(*arguments, bias, sink.expand(6)), inputs)

    def test_only_lse_is_used(self):
        actual = self.attend(*self.qkv, causal=True)[1:]
        assert_same_function(actual, formula(*self.qkv)[1:], self.qkv[:2])

    def test_half_precision(self):
        for dtype in (torch.float16, torch.bfloat16):
            *qkv, bias, sinks = inputs = leaves(*[(1, 2, 9, 16)] * 3, (9, 9), (2,), dtype=dtype)
            actual = self.attend(*qkv, causal=True, bias=bias, sinks=sinks)
            expected = formula(*qkv, bias, sinks)
            assert_same_function(actual, expected, inputs, 4 * torch.finfo(dtype).eps)

    def test_packed_with_dropout(self):
        *qkv, bias, sinks = inputs = leaves((10, 4, 8), (10, 2, 8), (10, 2, 4), (4, 6, 6), (4,))
        starts, draws = torch.tensor([0, 3, 3, 9]), torch.empty(3, 4, 6, 6)
        options = {"query_starts": starts, "key_starts": starts, "causal": True, "dropout": 0.5}
        options |= {"max_query_length": 6, "max_key_length": 6, "probabilities": draws}
        actual, _ = self.attend(*qkv, bias=bias, sinks=sinks, **options)
        parts = []
        for b, (start, end) in enumerate(pairwise(starts.tolist())):
            square = (..., slice(end - start), slice(end - start))
            sequence = (x[start:end].transpose(0, 1) for x in qkv)
            kept = 2 * ~draws[b][square].signbit()
            parts.append(formula(*sequence, bias[square], sinks, kept=kept)[0].transpose(0, 1))
        assert_same_function([actual], [torch.cat([*parts, torch.zeros(1, 4, 4)])], inputs)

    def test_dense_with_dropout(self):
        draws = torch.empty(2, 6, 5, 7)
        actual = self.attend(*self.qkv, causal=True, dropout=0.25, probabilities=draws)
        assert_same_function(actual, formula(*self.qkv, kept=~draws.signbit() / 0.75), self.qkv)

    def test_slopes_window_and_padding(self):
        slopes, valid = torch.rand(6), torch.tensor([[1] * 7, [1, 0, 1, 0, 1, 1, 1]]).bool()
        behind = torch.arange(5)[:, None] - torch.arange(7)
        visible = (behind <= 2) & valid[:, None, None]
        bias = torch.where(visible, -slopes[:, None, None] * behind.abs(), -torch.inf)
        actual = self.attend(*self.qkv, window=(2, 0), slopes=slopes, key_valid=valid)
        assert_same_function(actual, formula(*self.qkv, bias), self.qkv)


class ReferenceGradients(CpuGradients):
    """The reference judges every kernel's gradients in the conformance suite."""

    device = "reference"


class Integration(Base):
    def test_dropout_follows_the_generator(self):
        def dropped(*qkv):
            return attention(*qkv, dropout=0.5)

        torch.manual_seed(1)
        first, second = dropped(*self.qkv), dropped(*self.qkv)
        self.assertFalse(torch.equal(first, second))
        torch.manual_seed(1)
        again = checkpoint(dropped, *self.qkv, use_reentrant=False)
        expected = torch.autograd.grad(first.sum(), self.qkv, retain_graph=True)
        assert_same_function([again], [first], self.qkv, 0)
        torch.manual_seed(1)
        checkpoint(dropped, *self.qkv, use_reentrant=True).sum().backward()
        assert_close([x.grad for x in self.qkv], expected, atol=0, rtol=0)

    def test_fused_qkv_needs_no_copy(self):
        (fused,) = leaves((2, 5, 3, 4, 8))
        qkv = fused.permute(2, 0, 3, 1, 4)
        actual = attention_with_lse(*qkv, causal=True)
        self.assertTrue(actual[0].transpose(1, 2).is_contiguous())
        assert_same_function(actual, formula(*qkv), [fused])

    def test_paged(self):
        pages = {"page_table": torch.tensor([[1], [0]]), "key_lengths": torch.tensor([7, 7])}
        query, key, value = self.qkv
        with torch.no_grad():
            actual = attention(*self.qkv, causal=True, **pages)
            assert_close(actual, formula(query, key.flip(0), value.flip(0))[0])
        with self.assertRaisesRegex(flashrt.UnsupportedError, "paged attention has no gradient"):
            attention(*self.qkv, **pages)

    def test_autocast(self):
        with torch.autocast("cpu", torch.bfloat16):
            actual = attention(*self.qkv[:2], self.qkv[2].bfloat16())
        assert_close(actual, attention(*(x.bfloat16() for x in self.qkv)), atol=0, rtol=0)

    def test_autocast_leaves_other_types(self):
        (bias,) = leaves((5, 7))
        halves = [x.half() for x in self.qkv]
        expected = attention(*halves, bias=bias)
        with torch.autocast("cpu", torch.float16):
            assert_close(attention(*self.qkv, bias=bias), expected, atol=0, rtol=0)
            with self.assertRaisesRegex(TypeError, "query is float64"):
                attention(*(x.double() for x in self.qkv))

    def test_the_call_on_arrays_drops_no_gradient(self):
        with self.assertRaisesRegex(ValueError, "query requires a gradient; use flashrt.torch"):
            flashrt.attention(*self.qkv)

    def test_examples(self):
        run_examples("PyTorch")
