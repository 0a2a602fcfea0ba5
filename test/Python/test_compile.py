"""The flash backend of torch.compile: what it takes, its options, and explain."""

import math
import warnings
from unittest import mock

import flashrt.torch
import torch
import transformers
from compiling import B, CompileTest, D, H, S, attend, causal, kernel_calls, qkv
from flashrt.torch import compile as flash
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional

REAL = torch.arange(S) < torch.tensor([[S], [7]])


class Decoder(nn.Module):
    def __init__(self, kind, attention, **settings):
        super().__init__()
        sizes = {
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "vocab_size": 50,
        }
        config = transformers.AutoConfig.for_model(
            kind, **sizes, intermediate_size=48, use_cache=False, initializer_range=0.2, **settings
        )
        self.model = transformers.AutoModel.from_config(
            config, attn_implementation=attention
        ).eval()

    def forward(self, tokens, mask):
        return self.model(tokens, attention_mask=mask)[0]


def tokens():
    return torch.randint(50, (B, S))


class UnderInductor(CompileTest):
    def test_a_layer_trains(self):
        self.assertIn("flash", torch.compiler.list_backends())
        compiled = self.assert_like_eager(
            attend, *qkv(), options={"strict": True, "fallback_random": True}
        )
        self.assertEqual(kernel_calls(lambda: compiled(*qkv()).sum().backward()), 2)

    @torch.no_grad()
    def test_an_encoder_on_real_tokens(self):
        model = Decoder("bert", "sdpa")
        compiled = torch.compile(model, backend="flash", options={"padded_rows": "zero"})
        for mask in REAL, REAL.flip(1) & (torch.arange(S) != 9):
            inputs = tokens(), mask.long()
            torch.testing.assert_close(
                compiled(*inputs), model(*inputs) * mask[..., None], atol=1e-4, rtol=1e-4
            )
        self.assertEqual([row.features for row in self.fused], [["packed"]] * 2)

    def test_options_that_are_not_ours_are_inductors(self):
        with self.assertRaisesRegex(Exception, "Unexpected optimization option padded_row"):
            torch.compile(attend, backend="flash", options={"padded_row": "zero"})(*qkv())


class WithoutInductor(CompileTest):
    def setUp(self):
        super().setUp()
        self.without_inductor()


class Models(WithoutInductor):
    def test_a_decoder_with_a_window(self):
        model = Decoder("mistral", "eager", num_key_value_heads=2, sliding_window=4)
        self.assert_like_eager(model, tokens(), REAL.flip(1).long(), fused=2, tolerance=1e-3)
        self.assertEqual(self.fused[0].mask, ["causal", "window 3/0", "key padding"])
        self.assertEqual(self.fused[0].shape["Hkv"], 2)

    def test_torchs_own_layers_by_both_paths(self):
        class Encoder(nn.TransformerEncoderLayer):
            def forward(self, x, padding):
                return super().forward(x, src_key_padding_mask=padding)

        layer, x = (
            Encoder(32, 4, 48, batch_first=True, norm_first=True).eval(),
            torch.randn(B, S, 32),
        )
        self.assert_like_eager(layer, x, ~REAL, mode=torch.no_grad())
        self.assert_like_eager(layer, x, ~REAL, fused=2, tolerance=1e-4)

    def test_training_on_real_tokens(self):
        class Loss(Decoder):
            def forward(self, tokens, mask):
                return (super().forward(tokens, mask) * mask[..., None]).sum(1)

        model = Loss("llama", "sdpa", num_key_value_heads=2, pad_token_id=3)
        options = {"padded_rows": "zero"}
        self.assert_like_eager(
            model, tokens() % 6, REAL.long(), fused=2, tolerance=1e-3, options=options
        )
        self.assertIn("packed", self.fused[0].features)

    def test_padding_stays_across_a_graph_break(self):
        def layer(x):
            return functional.scaled_dot_product_attention(x, x, x, real[:, None, None]).sin()

        def after_a_break(x):
            y = layer(x)
            torch._dynamo.graph_break()
            return y.mean(2)

        def in_a_skipped_frame(x):
            for _ in range(1):
                torch._dynamo.graph_break()
                x = layer(x)
            return x.mean(2)

        real = REAL
        for count, pooled in enumerate([after_a_break, in_a_skipped_frame], 1):
            with self.assertWarnsRegex(UserWarning, "graph break"):
                self.assert_like_eager(
                    pooled, qkv()[0], fused=count, options={"padded_rows": "zero"}
                )

    def test_a_fault_of_ours_leaves_the_model_to_inductor(self):
        with (
            mock.patch.object(flash, "rewrite", side_effect=KeyError("x")),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("default")
            with self.assertWarnsRegex(UserWarning, "Flash left a graph as it was"):
                self.assert_like_eager(attend, *qkv(), fused=0)

    def test_so_does_a_fused_graph_that_inductor_refuses(self):
        def choosy(module, inputs):
            if "flashrt" in module.code:
                raise torch._inductor.exc.InductorError(KeyError("x"), None)
            return module.forward

        wrapper = torch._TorchCompileInductorWrapper
        with (
            mock.patch.object(wrapper, "__call__", staticmethod(choosy)),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("default")
            with self.assertWarnsRegex(UserWarning, "Inductor refused"):
                self.assertEqual(kernel_calls(self.assert_like_eager(attend, *qkv()), *qkv()), 0)


class Strict(WithoutInductor):
    def test_takes_a_softmax_that_is_not_attention(self):
        self.assert_like_eager(lambda *x: attend(*x).softmax(-1), *qkv(), options={"strict": True})

    def test_refuses_attention_that_reaches_no_kernel(self):
        def with_weights(q, k, v):
            weights = (q @ k.mT).softmax(-1)
            return weights @ v, weights

        for function, inputs, reason in (
            (with_weights, qkv(), "also used"),
            (torch.vmap(attend), qkv(), "kind of tensor"),
            (attend, qkv(1, 1, S, 1025), "1024"),
        ):
            with self.assertRaisesRegex(Exception, f"reaches no kernel:\n.*py:\\d+: .*{reason}"):
                torch.compile(function, backend=flash.backend, options={"strict": True})(*inputs)
        self.assert_like_eager(attend, *qkv(1, 1, S, 1025), fused=0)

    def test_bad_options(self):
        for options, message in (
            ({"padded_rows": "drop"}, "'keep' or 'zero'"),
            ({"strict": "no"}, "True or False"),
        ):
            with self.assertRaisesRegex(Exception, message):
                torch.compile(attend, backend=flash.backend, options=options)(*qkv())


class OtherDevices(WithoutInductor):
    def test_native_kernels_are_told_of_causality_and_groups(self):
        def grouped(q, k, v):
            return attend(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1))

        inputs = qkv()[0], *qkv(B, 2, S, D)[1:]
        with mock.patch.object(
            functional,
            "scaled_dot_product_attention",
            wraps=functional.scaled_dot_product_attention,
        ) as native:
            compiled = self.assert_like_eager(grouped, *inputs, options={"kernels": "native"})
        self.assertTrue(
            native.call_args.kwargs["is_causal"] and native.call_args.kwargs["enable_gqa"]
        )
        self.assertEqual(kernel_calls(compiled, *inputs), 0)

    def test_native_kernels_keep_rows_that_see_no_key(self):
        def function(q, k, v, real):
            scores = (
                q @ k.mT
                - 0.1
                * torch.arange(H)[:, None, None]
                * (torch.arange(S)[:, None] - torch.arange(S)).abs()
            )
            hidden = ~real[:, None, None] | torch.ones(S, S, dtype=torch.bool).triu(1)
            masked = (
                scores.masked_fill(hidden, -math.inf),
                scores.masked_fill(hidden, torch.finfo().min),
                scores - 1e4 * hidden,
            )
            return [x.softmax(-1) @ v for x in masked]

        inputs = *(x.detach() for x in qkv()), REAL.flip(1)
        self.assert_like_eager(
            function, *inputs, fused=3, tolerance=4e-3, options={"kernels": "native"}
        )

    def test_what_pytorch_cannot_say_stays_as_it_is(self):
        def capped(q, k, v):
            return (q @ k.mT).tanh().softmax(-1) @ v

        self.assert_like_eager(capped, *qkv(), fused=0, options={"kernels": "native"})
        self.assertIn("cap", self.reports[0].left_alone[0].reason)

    def test_fake_cuda_tensors(self):
        graphs = []

        def rewritten(module, inputs):
            flash._fuse(module, inputs, flash.Options(strict=True))
            graphs.append(module)
            return module.forward

        self.enterContext(mock.patch("flashrt.torch.compile.kernels._target", return_value="sm_80"))
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            inputs = [torch.empty(B, H, S, 20, dtype=torch.float16, device="cuda") for _ in "qkv"]
            out = torch.compile(attend, backend=rewritten)(*inputs)
        self.assertEqual((out.shape, out.device.type), ((B, H, S, 20), "cuda"))
        self.assertNotIn(
            "plain", self.fused[0].kernel
        )  # The width was padded for the tensor cores.
        self.assertIn("torch.ops.flashrt.attention", graphs[0].code)


class Explain(CompileTest):
    def test_names_modules_and_lines(self):
        class Head(nn.Module):
            def forward(self, x):
                return x + causal(x @ x.mT).softmax(-1) @ x

        model = nn.Sequential(Head(), Head(), Head())
        model.add_module("<b>", nn.Softmax(-1))
        report = flashrt.torch.explain(model, torch.randn(B, S, D))
        line = Head.forward.__code__.co_firstlineno + 1
        self.assertEqual(
            [row.location for row in report.fused], [f"{n} at {__file__}:{line}" for n in range(3)]
        )
        self.assertRegex(
            str(report),
            r"3 fused, 1 left alone\n\n3 x \* at .*\n  shape +B=2 .* f32\n  mask +causal\n",
        )
        self.assertIn("&lt;b&gt; at ", report._repr_html_())
