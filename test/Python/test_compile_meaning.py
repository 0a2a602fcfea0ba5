"""Around fused attention, all else in a graph keeps its meaning."""

import math

import torch
from compiling import B, CompileTest, D, H, S, attend, causal, kernel_calls, qkv
from flashrt.torch import compile as flash
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Meaning(CompileTest):
    def setUp(self):
        super().setUp()
        self.without_inductor()


class Mutation(Meaning):
    def test_scores_and_result_changed_in_place(self):
        def function(q, k, v):
            scores = q @ k.mT
            scores *= 0.3
            mask = torch.zeros(S, S)
            mask[:, 9:] = -math.inf
            scores += mask
            scores.masked_fill_(torch.ones(S, S).triu_(1).bool(), -math.inf)
            out = scores.softmax(-1) @ v
            out += q
            return out

        self.assert_like_eager(function, *qkv())
        self.assertIn("causal", self.fused[0].mask)

    def test_result_changed_through_a_view(self):
        def function(q, k, v):
            out = attend(q, k, v)
            first = out[:, 0]
            first.mul_(2)
            return out, first + 1

        self.assert_like_eager(function, *qkv())

    def test_keys_changed_after_the_scores(self):
        def function(q, k, v):
            scores = causal(q @ k.mT)
            k.mul_(3)
            v.add_(1)
            return scores.softmax(-1) @ v

        self.assert_like_eager(function, *(x.detach() for x in qkv()))

    def test_a_static_cache_is_not_read_past_its_length(self):
        def step(q, new, cache, position):
            cache.index_copy_(3, position, new)
            k, v = cache[:, :, :, None].expand(-1, -1, -1, 2, -1, -1).flatten(2, 3)
            return functional.scaled_dot_product_attention(
                q, k, v, torch.arange(S) <= position[:, None]
            )

        q, new, cache = (
            torch.randn(B, H, 1, D),
            torch.randn(2, B, 2, 1, D),
            torch.randn(2, B, 2, S, D),
        )
        compiled = self.assert_like_eager(step, q, new, cache, torch.tensor([5]))
        self.assertEqual(self.fused[0].shape["Hkv"], 2)
        cache[:, :, :, 6:] = math.nan
        self.assertTrue(compiled(q, new, cache, torch.tensor([5])).isfinite().all())

    def test_a_shape_changed_in_place(self):
        def function(q, k, v):
            return attend((q * 2).transpose_(1, 2), k, v)

        self.assert_like_eager(function, qkv(B, S, H, D)[0], *qkv()[1:], fused=0)
        self.assertIn("make a new tensor", self.reports[0].left_alone[0].reason)

    def test_a_copy_of_the_result_is_a_copy(self):
        def function(q, k, v):
            out = attend(q, k, v)
            return out, out.clone()

        first, second = self.assert_like_eager(function, *(x.detach() for x in qkv()))(
            *(x.detach() for x in qkv())
        )
        self.assertNotEqual(first.data_ptr(), second.data_ptr())


class Gradients(Meaning):
    def test_changes_in_place_around_no_grad(self):
        def clamped(q, k, v, _):
            y = q * 2
            with torch.no_grad():
                y.clamp_(-1, 1)
            return attend(y, k, v)

        def revived(q, k, v, factor):
            with torch.no_grad():
                y = q * 2
            y *= factor
            z = (k * 2).detach()
            z *= factor
            return attend(y, z, v)

        def detached_later(q, k, v, _):
            y = q * 2
            return attend(y, k, v) + y.detach_()

        for count, function in (1, clamped), (2, revived), (2, detached_later):
            self.assert_like_eager(function, *qkv(), torch.rand(D, requires_grad=True), fused=count)

    def test_a_hook_sees_the_whole_gradient(self):
        def function(x, k, v):
            q = (x * 2).transpose(1, 2)
            q.register_hook(lambda gradient: gradient * 5)
            return attend(q, k, v)

        self.assert_like_eager(function, torch.randn(B, S, H, D, requires_grad=True), *qkv()[1:])

    def test_a_hook_on_the_probabilities_keeps_them(self):
        def function(q, k, v):
            weights = (q @ k.mT).softmax(-1)
            weights.register_hook(lambda gradient: gradient * 5)
            return weights @ v

        self.assert_like_eager(function, *qkv(), fused=0)

    def test_a_custom_derivative(self):
        class Reversed(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.view_as(x)

            @staticmethod
            def backward(ctx, gradient):
                return -gradient

        self.assert_like_eager(
            lambda q, k, v: Reversed.apply(attend(Reversed.apply(q), k, v)), *qkv()
        )

    def test_detached_operands(self):
        def function(q, k, v):
            with torch.no_grad():
                frozen = attend(q, k, v)
                values = v * 2
            return attend(q.detach(), k, values) + frozen

        self.assert_like_eager(function, *qkv(), fused=2)

    def test_detached_probabilities(self):
        self.assert_like_eager(
            lambda q, k, v: (q @ k.mT).softmax(-1).detach() @ v + q, *qkv(), fused=0
        )

    def test_a_detached_maximum(self):
        def function(q, k, v):
            scores = q @ k.mT
            return (scores - scores.amax(-1, keepdim=True).detach()).softmax(-1) @ v

        self.assert_like_eager(function, *qkv())

    def test_an_added_mask_passes_gradients_in_a_row_with_no_key(self):
        def function(q, k, v, real):
            visible = torch.ones(S, S, dtype=torch.bool).tril() & real[:, None, None]
            return (q @ k.mT + torch.where(visible, 0, torch.finfo().min)).softmax(-1) @ v

        self.assert_like_eager(function, *qkv(), torch.arange(S) >= torch.tensor([[0], [4]]))

    def test_learned_terms(self):
        def function(q, k, v, scale, slopes, sinks):
            distance = (torch.arange(S)[:, None] - torch.arange(S)).abs()
            scores = q @ k.mT * scale - slopes[:, None, None] * distance
            column = sinks[:, None, None].expand(B, H, S, 1)
            return torch.cat([causal(scores), column], -1).softmax(-1)[..., :-1] @ v

        terms = (torch.rand(shape, requires_grad=True) for shape in [(), H, H])
        self.assert_like_eager(function, *qkv(), *terms, tolerance=1e-4)

    def test_a_checkpoint(self):
        compiled = self.assert_like_eager(
            lambda *x: checkpoint(attend, *x, use_reentrant=False).sin(), *qkv()
        )
        self.assertEqual(kernel_calls(lambda: compiled(*qkv()).sum().backward()), 3)

    def test_a_mask_from_outside_a_checkpoint(self):
        def function(q, k, v):
            mask = torch.ones(S, S, dtype=torch.bool).tril()
            return checkpoint(
                functional.scaled_dot_product_attention, q, k, v, mask, use_reentrant=False
            )

        self.assert_like_eager(function, *qkv())


class Modes(Meaning):
    def test_autocast_around_the_call(self):
        self.assert_like_eager(attend, *qkv(), mode=torch.autocast("cpu"), tolerance=5e-2)
        self.assertEqual(self.fused[0].element, "bf16")

    def test_a_region_without_autocast(self):
        def function(q, k, v):
            with torch.autocast("cpu", enabled=False):
                out = attend(q, k, v)
            return out

        self.assert_like_eager(function, *qkv(), mode=torch.autocast("cpu"))
        self.assertEqual(self.fused[0].element, "f32")

    def test_inference_mode(self):
        self.assert_like_eager(attend, *qkv(), mode=torch.inference_mode())

    def test_vmap_and_doubles_are_left_alone(self):
        self.assert_like_eager(torch.vmap(attend), *qkv(), fused=0)
        self.assert_like_eager(attend, *qkv(dtype=torch.float64), fused=0)

    def test_dynamic_sizes_compile_once(self):
        def function(q, k, v):
            rows = torch.arange(q.shape[2])[:, None] + k.shape[2] - q.shape[2]
            return functional.scaled_dot_product_attention(
                q, k, v, torch.arange(k.shape[2]) <= rows
            )

        compiled = self.assert_like_eager(function, qkv(B, H, 5, D)[0], *qkv()[1:], dynamic=True)
        self.assertEqual(self.fused[0].mask, ["causal", "bottom right"])
        with torch.compiler.set_stance("fail_on_recompile"):
            for queries, keys in (7, 40), (9, 9), (300, 301):
                inputs = qkv(3, H, queries, D)[0], *qkv(3, H, keys, D)[1:]
                torch.testing.assert_close(compiled(*inputs), function(*inputs))

    def test_layers_keep_sizes_dynamic(self):
        layer, dropout = nn.Linear(D, D), nn.Dropout(0.1)
        layer.cap = 30.0

        def function(x):
            scores = layer(x) @ x.mT
            scores /= layer.cap
            return dropout(causal(scores.tanh() * layer.cap).softmax(-1)) @ x

        compiled = torch.compile(function, backend=flash.backend, dynamic=True)
        compiled(torch.randn(3, 5, D))
        with torch.compiler.set_stance("fail_on_recompile"):
            compiled(torch.randn(4, 21, D))
        self.assertEqual(self.fused[-1].features[:2], ["cap 30", "dropout 0.1"])

    def test_dropout_is_the_kernels(self):
        def function(q, k, v):
            return functional.dropout(causal(q @ k.mT).softmax(-1), 0.25) @ v

        q, k, _ = qkv()
        identity = torch.eye(S).expand(B, H, S, S).clone().requires_grad_()
        compiled = torch.compile(function, backend=flash.backend)
        outputs = []
        for seed in 1, 1, 2:
            torch.manual_seed(seed)
            outputs.append(compiled(q, k, identity))
        self.assertIn("dropout 0.25", self.fused[0].features)
        self.assertTrue(outputs[0].equal(outputs[1]) and not outputs[0].equal(outputs[2]))

        weights, kept = causal(q @ k.mT).softmax(-1), outputs[0] != 0
        self.assertAlmostEqual(kept.sum() / (weights != 0).sum(), 0.75, delta=0.06)
        expected = (weights * kept / 0.75) @ identity
        gradients = (
            torch.autograd.grad(x.square().sum(), (q, k, identity)) for x in (outputs[0], expected)
        )
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)

    def test_dropout_inside_pytorchs_attention(self):
        layer, x = nn.MultiheadAttention(32, 4, dropout=0.5), torch.randn(S, B, 32)
        torch.compile(layer, backend=flash.backend)(x, x, x, need_weights=False)
        self.assertIn("dropout 0.5", self.fused[0].features)


class StoredMask(Meaning):
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("triangle", torch.ones(1, 1, 20, 20).tril())

        def forward(self, q, k, v):
            hidden = self.triangle[:, :, : q.shape[2], : q.shape[2]] == 0
            return (q @ k.mT).masked_fill(hidden, -math.inf).softmax(-1) @ v

    def test_is_recovered_until_it_changes(self):
        layer, inputs = self.Layer(), qkv()
        compiled = self.assert_like_eager(layer, *inputs)
        self.assertEqual(self.fused[0].mask, ["causal"])
        for column in 3, 4, 5:
            layer.triangle.data[..., column] = 1
            torch.testing.assert_close(compiled(*inputs), layer(*inputs))
        self.assertEqual(len(self.reports), 2)
