"""flashrt.jax.fuse gives what the function gives, under each of JAX's transformations."""

import os
import unittest

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}

import jax
import jax.numpy as jnp
import numpy as np
from flashrt.jax import explain, fuse
from jax.sharding import PartitionSpec
from test_docs import run_examples

S = 13
random = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(random.standard_normal(shape, np.float32))


def qkv(*batch):
    return [normal(*batch or (2,), S, 4, 8) for _ in "qkv"]


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def by_hand(q, k, v, change=lambda scores: scores):
    weights = jax.nn.softmax(change(jnp.einsum("bihd,bjhd->bhij", q, k)))
    return jnp.einsum("bhij,bjhd->bihd", weights, v)


class Fuse(unittest.TestCase):
    def assert_same(self, function, *inputs, around=lambda f: f, tolerance=1e-4, linear=True):
        floats = [n for n, x in enumerate(inputs) if jnp.issubdtype(x.dtype, jnp.floating)]

        def step(f):
            return jax.jit(
                jax.value_and_grad(
                    lambda *x: jnp.sin(around(f)(*x).astype("float32")).sum(), floats
                )
            )

        compiled = step(fuse(function, strict=True)).lower(*inputs).compile()
        for got, want in zip(
            *map(jax.tree.leaves, (compiled(*inputs), step(function)(*inputs))), strict=True
        ):
            np.testing.assert_allclose(
                np.float32(got), np.float32(want), atol=tolerance * np.abs(want).max()
            )
        self.assertIn("buffer_python", compiled.as_text())
        if linear:
            self.assertNotIn(f"{S},{S}]", compiled.as_text())

    def test_grouped_heads_and_a_window(self):
        def function(q, kv):
            return jax.nn.dot_product_attention(q, *kv, is_causal=True, local_window_size=(3, 0))

        inputs = qkv()[0], normal(2, 2, S, 2, 8)
        self.assert_same(function, *inputs)
        (row,) = explain(function, *inputs).fused
        self.assertEqual((row.mask, row.shape["Hkv"]), (["causal", "window 3/0"], 2))
        self.assertIn(f"{__file__}:", row.location)

    def test_layouts(self):
        sizes = {"b": 2, "h": 3, "i": S, "j": S, "d": 8}
        for q, k, v, out in ("ibhd", "jhbd", "bjhd", "hibd"), ("bhid", "bhdj", "djbh", "bdih"):

            def function(*x, scores=f"{q},{k}->bhij", result=f"bhij,{v}->{out}"):
                return jnp.einsum(result, jax.nn.softmax(jnp.einsum(scores, *x[:2])), x[2])

            with self.subTest(query=q):
                self.assert_same(function, *(normal(*map(sizes.get, x)) for x in (q, k, v)))

    def test_no_array_is_copied_to_reach_the_kernels(self):
        step = jax.jit(jax.grad(lambda *x: jnp.sin(fuse(causal)(*x)).sum(), (0, 1, 2)))
        self.assertNotRegex(step.lower(*qkv()).compile().as_text(), r" (transpose|copy)\(")

    def test_the_spellings_of_a_softmax(self):
        def by(softmax):
            return lambda q, k, v: softmax(q @ k.mT) @ v

        keep = jnp.arange(4) < 3
        for name, function in {
            "no mask, under vmap": jax.nn.dot_product_attention,
            "where": by(lambda s: jax.nn.softmax(s, where=keep)),
            "log_softmax": by(lambda s: jnp.exp(jax.nn.log_softmax(s))),
            "logsumexp": by(lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True))),
        }.items():
            with self.subTest(name):
                self.assert_same(function, *qkv())

    def test_a_model_with_other_softmaxes(self):
        def loss(table, router, tokens):
            x = table[tokens].reshape(2, S, 4, 8)
            x = (x + causal(x, x, x)).reshape(2, S, 32)
            x *= jax.lax.top_k(jax.nn.softmax(x @ router), 2)[0].sum(-1, keepdims=True)
            logits = 0.1 * x @ table.T
            likelihood = jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[..., None], -1)
            return jax.nn.logsumexp(logits, -1).mean() - likelihood.mean()

        tokens = jnp.asarray(random.integers(20, size=(2, S)))
        self.assert_same(loss, normal(20, 32), 0.1 * normal(32, 3), tokens)

    def test_the_docs(self):
        run_examples("Example", "jax.md")

    def test_bfloat16(self):
        self.assert_same(causal, *(x.astype("bfloat16") for x in qkv()), tolerance=5e-2)

    def test_vmap_inside_and_outside(self):
        self.assert_same(jax.vmap(causal), *qkv(3, 2))
        self.assert_same(causal, *qkv(3, 2), around=jax.vmap)

    def test_scan_over_checkpoints_and_a_branch(self):
        @jax.checkpoint
        def layer(x, scale):
            return jax.lax.cond(scale > 0, lambda: causal(x * scale, x, x), lambda: x), None

        self.assert_same(
            lambda x, scales: jax.lax.scan(layer, x, scales)[0],
            qkv()[0],
            jnp.array([0.5, -1, 0.25]),
        )

    def test_shard_map_inside_and_outside(self):
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "x")

        def over(spec):
            return lambda f: jax.shard_map(f, mesh=mesh, in_specs=spec, out_specs=spec)

        self.assert_same(over(PartitionSpec("x"))(causal), *qkv())
        self.assert_same(causal, *qkv(), around=over(PartitionSpec(None, None, "x")))

    def test_the_users_derivatives(self):
        reverse = jax.custom_vjp(lambda x: x)
        reverse.defvjp(lambda x: (x, None), lambda _, gradient: (-gradient,))
        self.assert_same(
            lambda q, k, v: causal(reverse(q), jax.lax.stop_gradient(k) + 0 * k, v) + k, *qkv()
        )

    def test_the_users_rules_are_traced_in_their_own_precision(self):
        noisy = jax.custom_vjp(lambda x: x)
        noisy.defvjp(
            lambda x: (x + jax.random.uniform(jax.random.key(0), x.shape), None), lambda _, g: (g,)
        )
        self.assert_same(lambda q, k, v: causal(noisy(q), k, v), *qkv())

    def test_references_and_results_that_are_no_arrays(self):
        inputs, factor = qkv(), jax.new_ref(jnp.float32(3))
        out, label = fuse(lambda *x: (causal(*x) * factor[...], "label"), strict=True)(*inputs)
        np.testing.assert_allclose(out, 3 * causal(*inputs), atol=1e-5)
        self.assertEqual(label, "label")

    def test_attention_with_its_own_derivative_is_reported(self):
        own = jax.custom_vjp(causal)
        own.defvjp(lambda *x: (causal(*x), None), lambda _, g: (g, g, g))
        self.assertIn("derivative of its own", explain(own, *qkv()).left_alone[0].reason)

    def test_learned_terms(self):
        def function(q, k, v, scale, slopes, bias):
            distances = jnp.abs(jnp.arange(S)[:, None] - jnp.arange(S))
            return by_hand(q, k, v, lambda s: s * scale - slopes[:, None, None] * distances + bias)

        self.assert_same(function, *qkv(), jnp.float32(0.3), normal(4), normal(S), linear=False)

    def test_score_and_mask_functions(self):
        i, j, h = np.arange(S)[:, None], np.arange(S), np.arange(4)[:, None, None]

        def function(q, k, v, table, gates, chosen):
            def change(s):
                at, to = jnp.asarray(i), jnp.asarray(j)
                s = 3 * jnp.tanh(s + table[h, jnp.clip(to - at, -2, 2) + 2]) - gates[:, None] ** 2
                seen = chosen[at // 4, to // 4] | (abs(at % 5 - to % 5) < 1)
                return jnp.where(seen, s + jnp.take(gates[0], at + to, fill_value=0.5), -jnp.inf)

            return by_hand(q, k, v, change)

        inputs = *qkv(), normal(4, 5), normal(4, S), normal(4, 4) > 0
        self.assert_same(function, *inputs)
        (row,) = explain(function, *inputs).fused
        self.assertEqual((row.mask, row.features[0]), (["function"], "score function"))

    def test_rarer_ops_in_functions(self):
        def function(q, k, v, points, table, times):
            def change(s):
                i, j, h = jnp.arange(S)[:, None], jnp.arange(S), jnp.arange(4)[:, None, None]
                gaps = points[:, None] - points
                bucket = jnp.log2(jnp.abs(times[:, None] - times)).astype("int32").clip(0, 4)
                s = jax.nn.silu(s) + jnp.sign(s) * (1 + s * s) ** -2 + table[h, bucket]
                s += jnp.cos(gaps).sum(-1) + jnp.round(gaps[..., 0])
                return jnp.where(
                    (abs(i - j) <= 1 << h) | (times[:, None] >> 3 * j & 1 == 1), s, -jnp.inf
                )

            return by_hand(q, k, v, change)

        times = jnp.asarray(random.integers(-20, 20, S), "int32")
        self.assert_same(function, *qkv(), normal(S, 3), normal(4, 5), times)

    def test_the_derivative_of_abs_at_zero(self):
        def function(q, k, v, x):
            return by_hand(q, k, v, lambda s: s * jnp.abs(x[:, None] - x))

        self.assert_same(function, *qkv(), jnp.arange(S) % 3 * 0.5)

    def test_scores_with_their_own_derivative_fail_a_strict_call(self):
        with self.assertRaisesRegex(RuntimeError, "scores pass through another op"):
            fuse(lambda *x: by_hand(*x, jax.nn.relu), strict=True)(*qkv())

    def test_a_stored_mask_and_positions_that_must_not_wrap(self):
        def function(q, k, v, reach):
            near = jnp.arange(S)[:, None] - jnp.arange(S) < reach
            return by_hand(q, k, v, lambda s: jnp.where(np.tri(S, dtype=bool) & near, s, -1e9))

        for reach in 4, 2**31 - 1:
            self.assert_same(function, *qkv(), jnp.int32(reach), linear=False)
        self.assertIn("causal", explain(function, *qkv(), jnp.int32(4)).fused[0].mask)

    def test_an_offset_that_wraps_is_an_error(self):
        def function(q, k, v, past):
            return by_hand(
                q,
                k,
                v,
                lambda s: jnp.where(jnp.arange(S) <= jnp.arange(S)[:, None] + past, s, -1e9),
            )

        self.assert_same(function, *qkv(), jnp.int32(2))
        with self.assertRaisesRegex(Exception, "beyond what i32 holds"), self.assertLogs("jax"):
            jax.block_until_ready(fuse(function)(*qkv(), jnp.int32(2**31 - 1)))

    def test_options(self):
        def with_weights(q, k):
            weights = jax.nn.softmax(q @ k.T)
            return {"out": weights @ k, "weights": weights}

        inputs = normal(S, 8), normal(S, 8)
        np.testing.assert_allclose(
            fuse(with_weights)(*inputs)["out"], with_weights(*inputs)["out"], atol=1e-6
        )
        with self.assertRaisesRegex(RuntimeError, "reaches no kernel"):
            fuse(with_weights, strict=True)(*inputs)
        with self.assertRaisesRegex(ValueError, "'keep' or 'zero'"):
            fuse(causal, padded_rows="drop")
        self.assertNotIn("callback", str(jax.make_jaxpr(fuse(causal, kernels="native"))(*qkv())))

    def test_a_function_that_holds_its_derivative_is_told_so(self):
        def loss(f):
            return lambda *x: f(*x).sum()

        for name, function in {
            "all": jax.grad(loss(causal), (0, 1, 2)),
            "queries, under jit": jax.grad(jax.jit(loss(by_hand))),
            "values": jax.value_and_grad(loss(by_hand), 2),
            "a checkpoint": jax.grad(loss(jax.checkpoint(by_hand))),
            "forward": lambda *x: jax.jvp(by_hand, x, x),
        }.items():
            with self.subTest(name):
                (miss,) = explain(function, *qkv()).left_alone
                self.assertIn("write jax.grad(fuse(f))", miss.reason)


def with_dropout(drop):
    """The values are an identity, so the result is the probabilities after dropout."""

    def function(q, k, key):
        weights = jax.nn.softmax(jnp.einsum("bihd,bjhd->bhij", q, k))
        return drop(weights, key) @ jnp.broadcast_to(jnp.eye(S), weights.shape)

    return function


def shared_draws(x, key):
    """As Flax's attention has it."""
    return x * (jax.random.bernoulli(key, 0.75, (1, 1, S, S)).astype(x.dtype) / 0.75)


def selected_draws(x, key):
    return jnp.where(jax.random.bernoulli(key, 0.75, x.shape), x / 0.75, 0)


class Dropout(unittest.TestCase):
    def setUp(self):
        self.q, self.k, self.key = *qkv()[:2], jax.random.key(1)

    def test_by_default_the_draws_are_jaxs(self):
        function, inputs = with_dropout(shared_draws), (self.q, self.k, self.key)
        np.testing.assert_allclose(fuse(function)(*inputs), function(*inputs), atol=1e-6)
        self.assertIn("dropout='kernel'", explain(function, *inputs).left_alone[0].reason)

    def test_the_kernels_draws(self):
        plain, upstream = with_dropout(lambda x, key: x), normal(2, 4, S, S)
        for drop in shared_draws, selected_draws:
            with self.subTest(drop.__name__):
                fused = jax.jit(fuse(with_dropout(drop), dropout="kernel", strict=True))
                kept = fused(self.q, self.k, self.key) != 0
                self.assertAlmostEqual(kept.mean(), 0.75, delta=0.04)
                self.assertTrue(((fused(self.q, self.k, jax.random.key(2)) != 0) != kept).any())
                found = [
                    (out, *pull_back(upstream))
                    for f in (fused, lambda *x, kept=kept: plain(*x) * kept / 0.75)
                    for out, pull_back in [jax.vjp(lambda *x, f=f: f(*x, self.key), self.q, self.k)]
                ]
                for got, want in zip(*found, strict=True):
                    np.testing.assert_allclose(got, want, atol=1e-4)

    def test_other_dropout_keeps_jaxs_draws(self):
        def elsewhere(q, k, key):
            return causal(selected_draws(q, key), k, k)

        def seen(q, k, key):
            keep = jax.random.bernoulli(key, 0.75, (2, 4, S, S))
            return with_dropout(lambda x, _: x * keep)(q, k, key) + keep

        for function in elsewhere, seen:
            inputs = self.q, self.k, self.key
            got = fuse(function, dropout="kernel")(*inputs)
            np.testing.assert_allclose(got, function(*inputs), atol=1e-5)
