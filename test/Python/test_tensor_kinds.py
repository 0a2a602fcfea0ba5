"""Tensors whose values are not simply at their address, and memory that changes behind autograd."""

import re
import warnings

import flashrt
import numpy as np
import torch
from flashrt.torch import attention
from test_plans import no_checks
from test_torch import Base, assert_same_function, formula, leaves
from torch._subclasses import FakeTensorMode
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

CHANGED = "modified by an inplace operation"


def negated(tensor):
    """The same values, as a view with the negative bit."""
    return torch.complex(tensor, -tensor).conj().imag


class Values(Base):
    def setUp(self):
        super().setUp()
        self.query, self.key, self.value = (x.detach() for x in self.qkv)

    def test_lazy_inputs(self):
        for key in (negated(self.key), torch._efficientzerotensor(self.key.shape)):
            expected = formula(self.query, key.clone(), self.value)[0]
            assert_close(attention(self.query, key, self.value, causal=True), expected)

    def test_lazy_gradients(self):
        for finish in (torch.sgn, lambda x: (torch.complex(0 * x, x).conj() * (1 + 2j)).real):
            actual, expected = attention(*self.qkv, causal=True), formula(*self.qkv)[0]
            assert_same_function([finish(actual)], [finish(expected)], self.qkv)

    def test_a_subclass_sees_the_operator(self):
        both = attention(*(TwoTensor(x, 2 * x) for x in (self.query, self.key, self.value)))
        assert_close(both.b, attention(2 * self.query, 2 * self.key, 2 * self.value))

    def test_memory_that_cannot_be_read(self):
        freed = torch.randn(3, 3, 7, 8)[1:]
        freed.untyped_storage().resize_(0)
        with warnings.catch_warnings(action="ignore"):
            nested = torch.nested.nested_tensor(list(self.key))
        flashrt.attention(self.query, self.key, self.value)  # None of them may pass for this call.
        for key, kind, message in [
            (self.key.double(), TypeError, "key is float64"),
            (self.key.cfloat().conj(), TypeError, "key is complex64"),
            (negated(self.key), ValueError, "key is negated lazily"),
            (self.key.to("meta"), BufferError, "a shape but no memory"),
            (torch._efficientzerotensor(self.key.shape), BufferError, "a shape but no memory"),
            (self.key.to_sparse(), BufferError, "its layout is torch.sparse_coo"),
            (nested, BufferError, "it is nested"),
            (freed, BufferError, "its storage has been freed"),
            (FakeTensorMode().from_tensor(self.key), BufferError, "it is a FakeTensor"),
            (TwoTensor(self.key, self.key), BufferError, "it is a TwoTensor"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                flashrt.attention(self.query, key, self.value)
        with self.assertRaisesRegex(BufferError, "a transform of torch.func"):
            torch.vmap(lambda key: flashrt.attention(self.query, key, self.value))(self.key[None])

    def test_what_the_operator_refuses(self):
        for change, kind, message in [
            ({"key": self.key.double()}, TypeError, "key is float64"),
            ({"key": self.key.numpy()}, TypeError, "key must be a torch.Tensor, but is a ndarray"),
            ({"key": self.key.to_sparse()}, BufferError, "key cannot be shared"),
            (
                {"bias": torch.empty(7, device="meta")},
                ValueError,
                "bias is on meta but query is on",
            ),
            ({"bias": causal_lower_right(5, 7)}, BufferError, "it is a CausalBias"),
            ({"mask": np.ma.masked_all(7, bool)}, TypeError, "but is a MaskedArray"),
            ({"cap": torch.tensor(2.0)}, TypeError, "cap must be a number"),
            ({"window": (2**64 + 1, 0)}, ValueError, "below 2**63"),
            ({"first_head": 2**32}, ValueError, "below 2**31"),
            ({"stream": 0}, TypeError, "there is no `stream`"),
            ({"probabilities": torch.empty(3, 2, 6, 5, 7)}, ValueError, "must be [2, 6, 5, 7]"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(kind, re.escape(message)):
                attention(**{"query": self.query, "key": self.key, "value": self.value} | change)
        with self.assertRaisesRegex(ValueError, "first_head must be at least 0 and below 2"):
            torch.ops.flashrt.attention(*self.qkv, first_head=2**32)

    def test_a_repeated_call(self):
        def step():
            query, *others = leaves((2, 5, 6, 8), (2, 3, 7, 8), (2, 3, 7, 4), (5, 7))
            qkv, bias = (query.transpose(1, 2), *others[:2]), others[2]
            actual = attention(*qkv, causal=True, bias=bias)
            self.assertTrue(actual.transpose(1, 2).is_contiguous())
            assert_same_function([actual], formula(*qkv, bias)[:1], [query, *others])

        step()
        with no_checks():
            step()
        with torch.no_grad():
            flashrt.attention(*self.qkv)
        with self.assertRaisesRegex(ValueError, "query requires a gradient"):
            flashrt.attention(*self.qkv)

    def test_inference_mode(self):
        with torch.inference_mode():
            out = torch.empty(2, 6, 5, 4)
            flashrt.attention(*self.qkv, causal=True, out=out)
            assert_close(attention(*self.qkv, causal=True), out)
        assert_close(out, formula(*self.qkv)[0])

    def test_tokens_in_no_sequence(self):
        # PyTorch then fills every new tensor with NaN.
        torch.use_deterministic_algorithms(True)
        self.addCleanup(torch.use_deterministic_algorithms, False)
        tokens, starts = torch.randn(6, 2, 8, requires_grad=True), torch.tensor([1, 4])
        packing = {"query_starts": starts, "key_starts": starts}
        output, lse = flashrt.torch.attention_with_lse(tokens, tokens, tokens, **packing)
        (gradient,) = torch.autograd.grad(output.sum(), tokens)
        stray = [0, 4, 5]
        self.assertFalse(output[stray].any() or gradient[stray].any())
        self.assertTrue(lse[stray].isneginf().all())


class Changes(Base):
    def test_writing_to_a_saved_tensor(self):
        weight = torch.ones((), requires_grad=True)
        saved = {"out": torch.ones(2, 6, 5, 4), "probabilities": torch.ones(2, 6, 5, 7)}
        for attend, name in [
            (flashrt.attention, "out"),
            (flashrt.attention, "probabilities"),
            (attention, "probabilities"),
        ] * 2:  # The second call of each follows a plan.
            loss = (weight * saved[name]).sum()
            with torch.no_grad():
                attend(*self.qkv, **{name: saved[name]})
            with self.assertRaisesRegex(RuntimeError, CHANGED):
                loss.backward()

    def test_changing_what_attention_saved(self):
        options = {"mask": torch.ones(5, 7, dtype=bool), "dropout_seed": torch.tensor([1, 2])}
        for name in ("output", *options):
            output = attention(*self.qkv, dropout=0.5, **options)
            options.get(name, output).detach().zero_()
            with self.assertRaisesRegex(RuntimeError, CHANGED):
                output.sum().backward()

    def test_arrays_are_copied(self):
        valid = np.arange(7) != 2
        options = {"key_valid": valid, "mask": np.broadcast_to(valid[::-1], (2, 6, 5, 7))}
        bias = torch.where(torch.tensor(valid & valid[::-1]), 0, -torch.inf)
        actual = attention(*self.qkv, causal=True, **options)
        valid[:] = True
        assert_same_function([actual], formula(*self.qkv, bias)[:1], self.qkv)
