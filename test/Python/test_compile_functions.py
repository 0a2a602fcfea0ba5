"""Score and mask functions through the flash backend, whether written out or given to flex_attention."""

import math
import warnings

import flashrt.torch
import torch
import transformers
import variants
from compiling import B, CompileTest, D, H, causal, kernel_calls, qkv
from flashrt.torch import compile as flash
from torch import nn
from torch.nn import functional
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask
from torch.nn.attention.flex_attention import flex_attention as flex
from torch.utils import _pytree as pytree
from variants import Variant

N = 37  # No other size is a multiple of it.
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": 50}


def inputs_for(variant, n=N):
    return *qkv(B, H, n, D), *variant.tables


def matrices(function, *inputs, n=N):
    """The shapes over queries and keys that any op reads, in the forward pass or the backward."""
    with torch.profiler.profile(record_shapes=True) as profile:
        loss = sum(x.sum() for x in pytree.tree_leaves(function(*inputs)))
        if loss.requires_grad:
            loss.backward()
    shapes = (shape for event in profile.events() for shape in event.input_shapes)
    plain = {tuple(shape) for shape in shapes if all(isinstance(size, int) for size in shape)}
    return [shape for shape in plain if math.prod(shape) % n**2 == 0 < min(shape)]


class FunctionTest(CompileTest):
    def assert_linear(self, function, *inputs, n=N, **settings):
        """Like eager in results and gradients, but without a tensor over queries and keys."""
        settings = {"tolerance": 1e-4} | settings
        compiled = self.assert_like_eager(function, *inputs, **settings)
        self.assertEqual(matrices(compiled, *inputs, n=n), [])
        self.assertNotEqual(matrices(function, *inputs, n=n), [])
        return compiled

    def restart(self):
        torch.compiler.reset()
        self.reports.clear()


class UnderInductor(FunctionTest):
    def test_a_table_trains_at_any_length_and_the_graph_is_cached(self):
        variant = Variant(
            lambda i, j, t: (j <= i) | (j < 4),
            variants.make(N)["relative_table"].score,
            variants.make(N)["relative_table"].tables,
        )
        counters = torch._dynamo.utils.counters["aot_autograd"]
        for is_cached in False, True:
            self.restart()
            hits = counters["autograd_cache_hit"]
            compiled = self.assert_linear(variant.attend, *inputs_for(variant), dynamic=True)
            if is_cached:
                self.assertEqual(counters["autograd_cache_hit"], hits + 1)
        longer = inputs_for(variant, 200)
        torch.testing.assert_close(compiled(*longer), variant.attend(*longer))
        self.assertEqual(len(self.reports), 1)


class WithoutInductor(FunctionTest):
    def setUp(self):
        super().setUp()
        self.without_inductor()


class Variants(WithoutInductor):
    def test_each_trains_in_linear_memory(self):
        for name, variant in (variants.make(N) | variants.unusual(N)).items():
            with self.subTest(name):
                self.restart()
                self.assert_linear(variant.attend, *inputs_for(variant))

    def test_gradients_at_ties_and_at_powers_of_zero(self):
        for score, table in (
            (lambda s, h, i, j, t: s * torch.minimum(t[h, i], t[h, j]), torch.ones(H, N)),
            (lambda s, h, i, j, t: s.relu() ** t[h], torch.full((H,), 1.5)),
            (
                lambda s, h, i, j, t: s * torch.where((x := t[i] - t[j] * j) > 0, x, 0),
                torch.zeros(N),
            ),
        ):
            self.restart()
            variant = Variant(lambda i, j, t: j <= i, score, (table.requires_grad_(),))
            self.assert_linear(variant.attend, *inputs_for(variant))

    def test_gradients_where_a_clamp_meets_its_bounds(self):
        """Each head has another order of the number and its two bounds, ties included."""
        table = torch.cartesian_prod(*[torch.arange(3.0)] * 3).T.contiguous().requires_grad_()
        for clamp in (
            lambda x, low, high: x.clamp(0, 2) + x.clamp(min=1),
            lambda x, low, high: x.clamp(low, high),
            lambda x, low, high: x.clamp_min(low) + 2 * x.clamp_max(high),
        ):
            self.restart()

            def score(s, h, i, j, t, clamp=clamp):
                return s * clamp(t[0][h] * (i != j), t[1][h], t[2][h])

            self.assert_linear(Variant(score=score).attend, *qkv(1, 27, N, D), table)

    def test_the_gradient_of_a_divisor(self):
        variant = Variant(score=lambda s, h, i, j, t: s + (i * j).float() % t[h])
        table = torch.tensor([0.1, 0.2, 0.3, 2], requires_grad=True)
        self.assert_like_eager(variant.attend, *qkv(B, H, N, D), table, tolerance=1e-2)

    def test_a_logarithm_picks_the_same_bucket_at_a_boundary(self):
        for base in 2, 3, 5, 10:
            self.restart()

            def score(s, h, i, j, times, table, base=base):
                gaps = (times[i] - times[j]).abs().clamp(min=1).float()
                return s + table[(gaps.log() / math.log(base)).long()]

            times = torch.tensor([0, *(base ** (n % 14) for n in range(N - 1))])
            self.assert_linear(
                Variant(score=score).attend, *qkv(B, H, N, D), times, torch.randn(14)
            )

    def test_a_call_of_the_c_library_is_made_once_for_all_heads(self):
        variant = Variant(score=lambda s, h, i, j, t: s + (t[i] - t[j]) % 0.5)
        self.assert_like_eager(variant.attend, *qkv(B, H, N, D), torch.randn(N))
        self.assertIn("'arith.remf' is too slow", self.reports[0].notes[0])

    def test_a_quotient_of_sizes(self):
        def attend(q, k, v):
            return causal(q @ k.mT * (1 / q.shape[2])).softmax(-1) @ v

        self.assert_linear(attend, *qkv(B, H, N, D), dynamic=True)

    def test_dynamic_lengths_of_several_tiles(self):
        """The numbers that the formulas hold are then symbols too."""
        for name in "neighbourhood_2d", "chosen_blocks", "images_in_text", "log_distance":
            variant = variants.make(293)[name]
            with self.subTest(name):
                self.restart()
                inputs = inputs_for(variant, 293)
                self.assert_linear(variant.attend, *inputs, n=293, dynamic=True, tolerance=5e-4)

    def test_ops_that_mlir_lacks(self):
        def score(s, h, i, j, t):
            bent = s.sigmoid() + s.relu() + functional.softplus(s, 2) + functional.logsigmoid(s)
            bent = bent + functional.leaky_relu(s) + functional.hardtanh(s) + s.square().log1p()
            return bent + s.sin() * t[h, j] + (s.abs() + 1) ** -1.5 + s.erf() * (i - j).sign()

        variant = Variant(
            lambda i, j, t: (i - j) ** 2 < 5 * i + 1, score, (torch.randn(H, N).requires_grad_(),)
        )
        q, *rest = inputs_for(variant)
        q.data[0, 0, :9] = 0  # Scores of zero are where the pieces meet.
        self.assert_linear(variant.attend, q, *rest)

    def test_rarer_ops(self):
        def score(s, h, i, j, t):
            bent = functional.gelu(s) + functional.gelu(s, approximate="tanh") + functional.mish(s)
            bent = bent + functional.elu(s, 0.5) + functional.selu(s) + s.sign() * s.asinh()
            bent = torch.lerp(bent / 4, torch.logaddexp(s, t[h, j]), t[h, i]).addcmul(s, t[h, j])
            gap = t[h, i] - t[h, j]
            angles = gap.tan() + (gap / 2).asin() + (gap / 2).acos() + gap.atan2(t[h, j])
            return bent + angles + gap.sinh() + gap.cosh() + gap % 0.3 + (4 * gap).round()

        variant = Variant(score=score, tables=(torch.rand(H, N).requires_grad_(),))
        q, *rest = inputs_for(variant)
        q.data[0, 0, :9] = 0
        self.assert_linear(variant.attend, q, *rest)

    def test_a_subnormal_number_is_not_zero(self):
        variant = Variant(
            lambda i, j, t: torch.exp(t[j] - t[i]) > 0,
            lambda s, h, i, j, t: s * (torch.exp(t[i] - t[j]) > 0),
            (torch.arange(N) % 3 * 95.0,),
        )
        self.assert_linear(variant.attend, *inputs_for(variant))

    def test_bfloat16_tables(self):
        variant = variants.make(N)["cap_after_bias"]
        inputs = [x.detach().bfloat16().requires_grad_() for x in inputs_for(variant)]
        self.assert_linear(variant.attend, *inputs, tolerance=0.06)

    def test_a_read_out_of_range_is_an_error(self):
        variant = Variant(score=lambda s, h, i, j, t, step: s + t[i + j * step[0]])
        compiled = torch.compile(variant.attend, backend=flash.backend)
        inputs = *qkv(B, H, N, D), torch.randn(2 * N)
        compiled(*inputs, torch.tensor([1]))
        with self.assertRaisesRegex(ValueError, "reads outside"):
            compiled(*inputs, torch.tensor([2]))

    def test_a_formula_that_is_too_large_stays_dense(self):
        def visible(i, j):
            seen = i == j
            for step in range(2, 150):
                seen = seen | (i * step == j + step)
            return seen

        self.assert_like_eager(Variant(visible).attend, *qkv(B, H, N, D))
        self.assertIn("too large", self.fused[0].quadratic)
        self.assertRegex(
            self.reports[0].notes[0], r"variants.py:\d+: the mask stays a query-by-key"
        )

    def test_the_operator_checks_its_captures(self):
        graphs = []

        def rewritten(module, inputs):
            flash._fuse(module, inputs, flash.Options())
            graphs.append(module.graph)
            return module.forward

        variant, operator = variants.make(N)["cap_after_bias"], torch.ops.flashrt.function_attention
        q, k, v, table = inputs_for(variant)
        torch.compile(variant.attend, backend=rewritten)(q, k, v, table)
        (node,) = graphs[0].find_nodes(op="call_function", target=operator.default)
        text = node.kwargs["functions"]
        torch.library.opcheck(operator.default, ([table], q, k, v), {"functions": text})
        for captures, error, message in (
            ([table.half()], TypeError, "types and ranks"),
            ([], TypeError, "types and ranks"),
            ([table[:, 1:]], ValueError, "reads outside"),
        ):
            with self.assertRaisesRegex(error, message):
                operator(captures, q, k, v, functions=text)
        with self.assertRaisesRegex(RuntimeError, "expected one function"):
            operator([], q, k, v, functions="")

    def test_native_kernels_take_a_dense_mask(self):
        variant = variants.make(N)["prefix_lm"]
        inputs, options = inputs_for(variant), {"kernels": "native"}
        compiled = self.assert_like_eager(variant.attend, *inputs, options=options)
        self.assertEqual(kernel_calls(compiled, *inputs), 0)

    def test_explain_shows_the_formulas(self):
        def attend(q, k, v, gates):
            return Variant(visible, lambda s, h, i, j: (s * gates[j]).tanh() + s).attend(q, k, v)

        visible = variants.make(1024)["first_keys_and_window"].visible
        report = flashrt.torch.explain(attend, *qkv(1, 1, 1024, D), torch.rand(1024))
        self.assertIn("s * gates[j]", self.fused[0].score_function)
        self.assertRegex(str(report), r"visible +j <= 3 \|\| i - j <= 63\n +tiles +\d\d% skipped")
        self.assertIn("visible", report._repr_html_())
        self.assertNotIn("quadratic", report._repr_html_())


class Model(nn.Module):
    def __init__(self, kind, build=transformers.AutoModel, **settings):
        super().__init__()
        config = transformers.AutoConfig.for_model(kind, **settings)
        self.model = build.from_config(config, attn_implementation="eager").eval()


class Encoder(Model):
    def forward(self, tokens, mask):
        return self.model(tokens, attention_mask=mask)[0] * mask[..., None]


class Models(WithoutInductor):
    def setUp(self):
        super().setUp()
        self.tokens = torch.randint(50, (3, N))
        self.mask = (torch.arange(N) < torch.tensor([[N], [20], [0]])).long()

    def test_t5_trains_without_a_dense_bias(self):
        class Both(Model):
            def forward(self, tokens, mask):
                return self.model(tokens, mask, decoder_input_ids=tokens, use_cache=False)[0]

        self.assert_linear(Both("t5", **T5), self.tokens, self.mask, fused=6, tolerance=1e-3)

    def test_t5_trains_on_real_tokens(self):
        model = Encoder("t5", transformers.AutoModelForTextEncoding, **T5)
        options = {"padded_rows": "zero"}
        self.assert_linear(model, self.tokens, self.mask, fused=2, tolerance=1e-3, options=options)
        self.assertLessEqual({"packed", "score function"}, {*self.fused[1].features})

    def test_swin_trains_without_a_dense_bias(self):
        class Swin(Model):
            def forward(self, images):
                return self.model(images)[0]

        sizes = {"image_size": 12, "patch_size": 2, "embed_dim": 16, "window_size": 3}
        model = Swin("swin", depths=[2], num_heads=[2], **sizes)
        for weight in model.parameters():
            nn.init.normal_(weight, std=0.3)
        self.assert_like_eager(model, torch.randn(B, 3, 12, 12), fused=2, tolerance=1e-3)
        for row in self.fused:
            self.assertEqual((row.features[0], row.quadratic), ("score function", ""))

    def test_gpt_neo_runs_on_real_tokens(self):
        layers = {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 5}
        sizes = {"hidden_size": 32, "num_heads": 4, "vocab_size": 50, "max_position_embeddings": 64}
        model = Encoder("gpt_neo", use_cache=False, **layers, **sizes)
        options, mode = {"padded_rows": "zero"}, torch.no_grad()
        self.assert_like_eager(model, self.tokens, self.mask, fused=2, mode=mode, options=options)
        self.assertEqual([row.quadratic for row in self.fused], ["", ""])
        self.assertTrue(all("packed" in row.features for row in self.fused))

    def test_a_product_of_flags_is_padding(self):
        def layers(x, m):
            hidden = m[:, None, :, None] * m[:, None, None] == 0
            for _ in range(2):
                y = x.sin().unflatten(2, (H, D)).transpose(1, 2)
                weights = (y @ y.mT).masked_fill(hidden, torch.finfo().min).softmax(-1)
                x = x + (weights @ y).transpose(1, 2).flatten(2)
            return x * m[..., None]

        x, options = torch.randn(3, N, H * D, requires_grad=True), {"padded_rows": "zero"}
        for mask in self.mask, self.mask.float():
            self.restart()
            self.assert_linear(layers, x, mask, fused=2, options=options)
            self.assertEqual(
                [row.features for row in self.fused], [["packed", "empty rows mean"]] * 2
            )

    def test_a_weighted_sum_of_softmaxes(self):
        def differential(q, k, v, weight):
            first, second = ((q[..., n::2] @ k[..., n::2].mT).softmax(-1) for n in (0, 1))
            return (first - weight * second) @ v

        self.assert_linear(
            differential, *qkv(B, H, N, D), torch.tensor(0.3).requires_grad_(), fused=2
        )

    def test_a_log_sum_exp_is_the_ops(self):
        def with_lse(q, k, v, shift):
            """A softmax ignores the shift, and of ALiBi all but the distance. The lse does not."""
            s = causal(q @ k.mT + 0.125 * torch.arange(N) + shift.tanh())
            return s.softmax(-1) @ v, s.logsumexp(-1)

        self.assert_linear(with_lse, *qkv(B, H, N, D), torch.rand(H, 1, 1))
        self.assertEqual(self.reports[0].left_alone, [])


class Flex(WithoutInductor):
    def setUp(self):
        super().setUp()
        warnings.filterwarnings("ignore", "flex_attention called without torch.compile")
        self.qkv = [
            x.detach() for x in qkv(B, H, N, D)
        ]  # PyTorch refuses their gradients on a CPU.

    def test_each_variant(self):
        for name, (visible, score, tables) in variants.make(N).items():
            tables = [x.detach() for x in tables]

            def attend(q, k, v, visible=visible, score=score, tables=tables):
                mask = visible and create_block_mask(
                    lambda b, h, i, j: visible(i, j, *tables), None, None, N, N, "cpu"
                )
                return flex(q, k, v, score and (lambda s, b, *at: score(s, *at, *tables)), mask)

            with self.subTest(name):
                self.restart()
                compiled = torch.compile(attend, backend=flash.backend, options={"strict": True})
                expected = Variant(visible, score).attend(*self.qkv, *tables)
                torch.testing.assert_close(compiled(*self.qkv), expected)
                self.assertEqual(matrices(compiled, *self.qkv), [])

    def test_grouped_heads_empty_rows_and_the_lse(self):
        documents, gains = torch.randint(3, (B, N)), torch.rand(H, 2)

        def visible(b, h, i, j):
            return (documents[b][i] == documents[b, j]) & (j < i - h)

        def attend(q, k, v, mask):
            output, extra = flex(
                q, k, v, lambda s, b, h, i, j: s * gains[h][1], mask, 0.3, True,
                return_aux=AuxRequest(lse=True),
            )  # fmt: skip
            return output, extra.lse

        mask = create_block_mask(visible, B, H, N, N, "cpu", BLOCK_SIZE=8)
        q, k, v = self.qkv
        for dynamic in False, True:
            self.restart()
            inputs = q, k[:, :2].clone(), v[:, :2].clone()
            self.assert_linear(lambda *x: attend(*x, mask), *inputs, dynamic=dynamic)
            self.assertEqual(self.fused[0].shape["Hkv"], 2)

    def test_blocks_that_are_listed_by_hand(self):
        """Eager ignores the lists, so it is no judge here."""
        counts, numbers = torch.tensor([[[1, 0, 2]]]), torch.tensor([[[[0, 1, 2]] * 3]])
        full = torch.tensor([[[1, 1, 0]]]).int(), numbers.flip(-1).int()
        mask = BlockMask.from_kv_blocks(
            counts.int(), numbers.int(), *full, 16, lambda b, h, i, j: (i + j) % 3 == 0, (N, N)
        )
        i, j = torch.arange(N)[:, None], torch.arange(N)
        kinds = torch.tensor([[1, 0, 2], [0, 0, 2], [1, 1, 0]])[i // 16, j // 16]
        visible = (kinds == 2) | ((kinds == 1) & ((i + j) % 3 == 0))
        torch.testing.assert_close(
            torch.compile(flex, backend=flash.backend)(*self.qkv, block_mask=mask),
            functional.scaled_dot_product_attention(*self.qkv, visible),
        )
        self.assertEqual(self.fused[0].mask, ["function"])

    def test_lists_that_are_taken_from_another_mask(self):
        def attend(*inputs):
            made = create_block_mask(lambda b, h, i, j: i // 16 == j // 16, 1, 1, N, N, "cpu", 16)
            mask = BlockMask.from_kv_blocks(
                made.kv_num_blocks, made.kv_indices, BLOCK_SIZE=16, seq_lengths=(N, N)
            )
            return flex(*inputs, block_mask=mask)

        # Only the last block, which the end cuts, is listed as partial.
        i = torch.arange(N) // 16
        expected = functional.scaled_dot_product_attention(*self.qkv, (i[:, None] == 2) & (i == 2))
        torch.testing.assert_close(
            torch.compile(attend, backend=flash.backend)(*self.qkv), expected
        )

    def test_a_captured_table_trains(self):
        variant = variants.make(N)["relative_table"]

        def attend(q, k, v, table):
            return flex(q, k, v, lambda s, b, h, i, j: variant.score(s, h, i, j, table))

        outputs = (
            f(*self.qkv, *variant.tables)
            for f in (torch.compile(attend, backend=flash.backend), variant.attend)
        )
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sin().sum(), variant.tables) for y in outputs),
            atol=1e-4,
            rtol=1e-4,
        )
        self.assertEqual(self.fused[0].features, ["score function"])

    def test_what_would_be_quadratic_stays_with_pytorch(self):
        def long_formula(s, b, h, i, j):
            return s + sum((i * j + step).sin() for step in range(90))

        def attend(q, k, v):
            return flex(q, k, v, long_formula)

        self.assert_like_eager(attend, *self.qkv, fused=0)
        self.assertIn("stays a query-by-key tensor", self.reports[0].left_alone[0].reason)
