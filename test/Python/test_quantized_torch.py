"""Keys and values of 8 bits in flashrt.torch, and a graph's own dequantisation under torch.compile."""

import flashrt.torch
import torch
from compiling import B, CompileTest, D, H, S, attend

TYPES = (torch.int8, torch.float8_e4m3fn)


def cache(dtype, heads=H):
    return (40 * torch.randn(B, heads, S, D)).clamp(-127, 127).to(dtype)


def scales(*shape):
    return (1 + torch.rand(shape)) / 80


class Operator(CompileTest):
    def test_results_and_gradients(self):
        for dtype in TYPES:
            k, v = cache(dtype), cache(dtype)
            leaves = [
                x.requires_grad_() for x in (torch.randn(B, H, S, D), scales(B, H, S), scales(H, 1))
            ]
            q, ks, vs = leaves
            expected = attend(q, k.float() * ks[..., None], v.float() * vs[..., None])
            found = flashrt.torch.attention(q, k, v, key_scale=ks, value_scale=vs, causal=True)
            torch.testing.assert_close(
                *(torch.autograd.grad(y.sin().sum(), leaves) for y in (found, expected)),
                atol=1e-3,
                rtol=1e-4,
            )
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
                found = flashrt.torch.attention(q, k, v, key_scale=ks, value_scale=vs, causal=True)
            torch.testing.assert_close(found.float(), expected, atol=0.05, rtol=0.05)

    def test_vmap(self):
        q, k, ks = torch.randn(3, B, H, S, D), cache(torch.int8), scales(3, H, 1)

        def call(q, ks):
            return flashrt.torch.attention(q, k, k, key_scale=ks, value_scale=ks)

        torch.testing.assert_close(torch.vmap(call)(q, ks), torch.stack([*map(call, q, ks)]))


class Compiled(CompileTest):
    def setUp(self):
        super().setUp()
        self.without_inductor()

    def check(self, function, *inputs, feature, **settings):
        torch.compiler.reset()
        self.reports.clear()
        self.assert_like_eager(function, *inputs, **settings)
        self.assertEqual(
            [x for x in self.fused[0].features if "cache" in x], [feature] if feature else []
        )

    def test_dequantisation_is_folded(self):
        def layer(q, ks, vs):
            k, v = (
                (x.to(q.dtype) * s).repeat_interleave(2, 1)
                for x, s in zip(codes, (ks, vs), strict=True)
            )
            return attend(q, k, v)

        for dtype, name in zip(TYPES, ("i8 cache", "f8E4M3FN cache"), strict=True):
            codes = cache(dtype, H // 2), cache(dtype, H // 2)
            rest = scales(B, H // 2, S, 1), scales(H // 2, 1, 1)
            self.check(layer, torch.randn(B, H, S, D), *rest, feature=name)
        self.check(
            layer, torch.randn(B, H, S, D), *rest, feature=name, options={"kernels": "native"}
        )
        self.check(
            layer, torch.randn(B, H, S, D, requires_grad=True), *rest, feature=None, tolerance=1e-4
        )

    def test_a_step_that_quantises_its_own_token(self):
        def step(q, new, codes, scale):
            size = new.abs().amax(-1, keepdim=True) / 127
            codes = torch.cat([codes, (new / size).round().to(torch.int8)], 2)
            scale = torch.cat([scale, size], 2)
            rows = (codes.float() * scale).to(q.dtype)
            return torch.nn.functional.scaled_dot_product_attention(q, rows, rows), codes.float()

        q, new = torch.randn(B, H, 1, D).bfloat16(), torch.randn(B, H, 1, D)
        self.check(
            step, q, new, cache(torch.int8), scales(B, H, S, 1), feature="i8 cache", tolerance=0.02
        )
