"""Each option and each kind of addressing, against the formula."""

import sys
import tracemalloc
import unittest
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from unittest import mock

import flashrt
import numpy as np
from formula import RANDOM, assert_close, attend, distances, noise

# Every size differs, so that no two axes can be mistaken.
Q, K, V = noise(2, 6, 5, 8), noise(2, 3, 7, 8), noise(2, 3, 7, 4)
BEHIND = distances(5, 7)
SEED = np.array([11, 3])


class Foreign:
    """A tensor of some other library, which offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Dense(unittest.TestCase):
    def test_each_option(self):
        bias, sinks, slopes, offsets = noise(6, 1, 7), noise(6), abs(noise(6)), np.array([1, -2])
        mask, queries, keys = noise(2, 1, 5, 7) > 0, noise(2, 5) > -0.5, noise(2, 7) > -0.5
        left, right = RANDOM.integers(2, size=(2, 5)), RANDOM.integers(2, size=(2, 7))
        for options, meaning in [
            ({}, {}),
            ({"device": "reference", "cap": None}, {}),
            ({"scale": 0.7, "threads": 1}, {"scale": 0.7}),
            ({"scale": np.array(0.5, np.float32)}, {"scale": 0.5}),
            ({"scale": np.float32(0.5)}, {"scale": 0.5}),
            ({"cap": 1.5, "bias": bias}, {"cap": 1.5, "bias": bias}),
            ({"sinks": sinks}, {"sinks": sinks}),
            ({"slopes": slopes}, {"bias": -slopes[:, None, None] * abs(BEHIND)}),
            ({"causal": True}, {"visible": BEHIND >= 0}),
            ({"causal": True, "alignment": "bottom_right"}, {"visible": BEHIND >= -2}),
            (
                {"causal": True, "offsets": offsets},
                {"visible": BEHIND + offsets[:, None, None, None] >= 0},
            ),
            ({"window": (1, 2)}, {"visible": (BEHIND <= 1) & (BEHIND >= -2)}),
            ({"window": (0, None)}, {"visible": BEHIND <= 0}),
            ({"mask": mask}, {"visible": mask}),
            ({"query_valid": queries}, {"visible": queries[:, None, :, None]}),
            ({"key_valid": keys}, {"visible": keys[:, None, None, :]}),
            (
                {"query_segments": left, "key_segments": right},
                {"visible": left[:, None, :, None] == right[:, None, None, :]},
            ),
        ]:
            with self.subTest(list(options)):
                output, lse = flashrt.attention_with_lse(Q, K, V, **options)
                expected_output, expected_lse = attend(Q, K, V, **meaning)
                assert_close(output, expected_output)
                assert_close(lse, expected_lse)

    def test_empty_rows(self):
        hidden = {"mask": np.array(False)}
        mean, plain = attend(0 * Q, K, V)[0], attend(Q, K, V)[0]
        assert_close(flashrt.attention(Q, K, V, **hidden), 0 * plain)
        assert_close(flashrt.attention(Q, K, V, **hidden, empty_rows="mean"), mean)
        self.assertTrue(np.isnan(flashrt.attention(Q, K, V, **hidden, empty_rows="nan")).all())
        hidden["hidden_score"] = -1e4
        assert_close(flashrt.attention(Q, K, V, **hidden, empty_rows="fill"), mean)
        bias = np.arange(7, dtype=np.float32)
        biased = flashrt.attention(Q, K, V, **hidden, bias=bias, empty_rows="fill_then_bias")
        assert_close(biased, attend(0 * Q, K, V, bias=bias)[0], 2e-3)
        # Beside 1e4, float32 resolves a score to 1e-3.
        assert_close(flashrt.attention(Q, K, V, **hidden, empty_rows="penalty"), plain, 2e-3)

    def test_score_type(self):
        """Beside -10000, float16 has steps of 8, which these scores do not reach."""
        options = {"bias": np.array(-1e4, np.float32), "scale": 0.25}
        for score_type in ("float16", np.float16, np.dtype("float16")):
            output = flashrt.attention(Q, K, V, **options, score_type=score_type)
            assert_close(output, attend(0 * Q, K, V)[0])
        output = flashrt.attention(Q, K, V, **options, score_type="float32")
        assert_close(output, attend(Q, K, V, 0.25)[0], 2e-3)

    def test_dropout(self):
        draws = np.empty((2, 6, 5, 7), np.float32)
        options = {"dropout": 0.25, "dropout_seed": SEED}
        output = flashrt.attention(Q, K, V, **options, probabilities=draws)
        kept = ~np.signbit(draws)
        self.assertAlmostEqual(kept.mean(), 0.75, delta=0.1)
        assert_close(output, attend(Q, K, V, kept=kept / 0.75)[0])
        last_heads = flashrt.attention(Q[:, 4:], K[:, 2:], V[:, 2:], **options, first_head=4)
        assert_close(last_heads, output[:, 4:])

    def test_half_precision(self):
        inputs = [x.astype(np.float16) for x in (Q, K, V)]
        output = flashrt.attention(*inputs)
        self.assertEqual(output.dtype, np.float16)
        assert_close(output, attend(*inputs)[0], 2e-3)

    def test_nothing_to_attend_to(self):
        self.assertEqual(flashrt.attention(Q[:0], K[:0], V[:0]).shape, (0, 6, 5, 4))
        assert_close(flashrt.attention(Q, K[:, :, :0], V[:, :, :0]), np.zeros((2, 6, 5, 4)))

    def test_queries_about_the_runtime(self):
        self.assertTrue(flashrt.is_available("cpu"))
        self.assertIn("cpu", flashrt.kernel_name(Q, K, V))
        self.assertIn("reference", flashrt.kernel_name(Q, K, V, device="reference"))

    def test_callers_in_threads(self):
        scales = [0.1 * n for n in range(1, 17)]
        with ThreadPoolExecutor(8) as pool:
            outputs = pool.map(lambda scale: flashrt.attention(Q, K, V, scale=scale), scales)
        for scale, output in zip(scales, outputs, strict=True):
            assert_close(output, attend(Q, K, V, scale)[0])


class Sharing(unittest.TestCase):
    def test_any_strides(self):
        query = noise(2, 5, 6, 16).swapaxes(1, 2)[..., ::2]
        key, value = K[:, :, ::-1], np.broadcast_to(V[:1], V.shape)
        room = np.zeros((2, 5, 6, 6), np.float32)
        out = room.swapaxes(1, 2)[..., 1:5]
        self.assertIs(flashrt.attention(query, key, value, out=out), out)
        assert_close(out, attend(query, key, value)[0])
        self.assertFalse(room[..., ::5].any())

    def test_foreign_tensors_are_read_written_and_released(self):
        key, out = K[:, :, ::-1], np.empty((2, 6, 5, 4), np.float32)
        tensors = [Foreign(x) for x in (Q, key, V, out)]
        references = sys.getrefcount(key)
        flashrt.attention(*tensors[:3], out=tensors[3])
        assert_close(out, attend(Q, key, V)[0])
        assert_close(flashrt.attention(*tensors[:3]), out)
        self.assertEqual(sys.getrefcount(key), references)

    def test_nothing_is_copied(self):
        query, cache = noise(1, 2, 1, 64), noise(1, 4096, 2, 64).swapaxes(1, 2)
        for keys in (cache, Foreign(cache)):
            tracemalloc.start()
            flashrt.attention(query, keys, keys)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            self.assertLess(peak, cache.nbytes / 20)


class Addressing(unittest.TestCase):
    def test_packed(self):
        query, key, value = noise(10, 6, 8), noise(12, 3, 8), noise(12, 3, 4)
        query_starts, key_starts = np.array([0, 3, 3, 9]), np.array([0, 4, 5, 12], np.int32)
        bias = noise(3, 1, 6, 7)
        output, lse = flashrt.attention_with_lse(
            *(query, key, value),
            query_starts=query_starts,
            key_starts=key_starts,
            max_query_length=6,
            max_key_length=7,
            bias=bias,
        )
        spans = zip(pairwise(query_starts), pairwise(key_starts), strict=True)
        for b, ((i, i_end), (j, j_end)) in enumerate(spans):
            parts = (x.swapaxes(0, 1) for x in (query[i:i_end], key[j:j_end], value[j:j_end]))
            expected = attend(*parts, bias=bias[b, :, : i_end - i, : j_end - j])
            assert_close(output[i:i_end], expected[0].swapaxes(0, 1))
            assert_close(lse[i:i_end], expected[1].T)

    def test_tokens_in_no_sequence(self):
        tokens, starts, stray = noise(6, 2, 8), np.array([1, 4]), [0, 4, 5]
        qkv, packing = [tokens] * 3, {"query_starts": starts, "key_starts": starts}
        for allocate in (None, np.zeros):
            with mock.patch("numpy.empty", lambda shape, dtype: np.full(shape, 7, dtype)):
                output, lse = flashrt.attention_with_lse(*qkv, **packing, allocate=allocate)
                gradients = flashrt.attention_backward(*qkv, output, lse, tokens, **packing)
            self.assertFalse(any(result[stray].any() for result in (output, *gradients[:3])))
            self.assertTrue(np.isneginf(lse[stray]).all() and np.isfinite(lse[1:4]).all())
        out = flashrt.attention(*qkv, **packing, out=np.ones_like(tokens))
        self.assertTrue((out[stray] == 1).all())

    def test_paged(self):
        table, lengths = np.array([[4, 0, 2], [1, 3, -1]]), np.array([7, 5])
        keys, values = (np.full((5, 3, 3, width), np.nan, np.float32) for width in (8, 4))
        for b, length in enumerate(lengths):
            for j in range(length):
                slot = np.s_[table[b, j // 3], :, j % 3]
                keys[slot], values[slot] = K[b, :, j], V[b, :, j]
        options = {"page_table": table, "key_lengths": lengths}
        options |= {"causal": True, "alignment": "bottom_right"}
        expected = attend(Q, K, V, visible=BEHIND + lengths[:, None, None, None] - 5 >= 0)[0]
        assert_close(flashrt.attention(Q, keys, values, **options), expected)

        packed = Q.swapaxes(1, 2).reshape(10, 6, 8)
        output = flashrt.attention(packed, keys, values, query_starts=np.r_[0, 5, 10], **options)
        assert_close(output, expected.swapaxes(1, 2).reshape(10, 6, 4))


class Backward(unittest.TestCase):
    def test_against_finite_differences(self):
        inputs = {"query": Q, "key": K, "value": V, "bias": noise(6, 1, 7), "sinks": noise(6)}
        output, lse = flashrt.attention_with_lse(**inputs, causal=True)
        weights = {"grad_output": noise(*output.shape), "grad_lse": noise(*lse.shape)}
        gradients = flashrt.attention_backward(
            **inputs, **weights, output=output, lse=lse, causal=True, also=["bias", "sinks"]
        )

        def loss(name, change):
            results = attend(**inputs | {name: inputs[name] + change}, visible=BEHIND >= 0)
            return sum((x * w).sum() for x, w in zip(results, weights.values(), strict=True))

        for name, gradient in gradients._asdict().items():
            with self.subTest(name):
                self.assertEqual(gradient.shape, inputs[name].shape)
                direction = RANDOM.standard_normal(gradient.shape)
                slope = (loss(name, 1e-6 * direction) - loss(name, -1e-6 * direction)) / 2e-6
                self.assertAlmostEqual((gradient * direction).sum(), slope, delta=1e-4)
