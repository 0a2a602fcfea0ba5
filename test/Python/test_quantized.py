"""Keys and values of 8 bits, and values that lie in their keys, on NumPy arrays."""

import unittest

import flashrt
import numpy as np
from formula import RANDOM, assert_close, attend, noise

Q = noise(2, 6, 5, 8)
K, V = (RANDOM.integers(-128, 128, (2, 3, 7, width), np.int8) for width in (8, 4))


def scales(*shape):
    return (1 + abs(noise(*shape))) / 100


class Quantized(unittest.TestCase):
    def test_scales_broadcast(self):
        for shape in [(2, 3, 7), (3, 1), (1, 3, 1), (7,), (2, 1, 1), ()]:
            for device in ("cpu", "reference"):
                ks, vs = (np.asarray(scales(*shape or (1,)).reshape(shape)) for _ in "kv")
                found = flashrt.attention(Q, K, V, key_scale=ks, value_scale=vs, device=device)
                assert_close(found, attend(Q, K * ks[..., None], V * vs[..., None])[0])

    def test_without_scales(self):
        assert_close(flashrt.attention(Q, K, V, scale=0.01), attend(Q, K, V, 0.01)[0], 1e-4)

    def test_paged_scales_are_pools(self):
        ks, vs = scales(2, 3, 7), scales(3, 1)
        table, lengths = np.array([[1, 0], [0, -1]]), np.array([10, 6])
        found = flashrt.attention(
            Q, K, V, key_scale=ks, value_scale=vs, page_table=table, key_lengths=lengths
        )
        for b, length in enumerate(lengths):
            key, value = (
                np.concatenate((x * s[..., None])[table[b]], axis=1)[:, :length]
                for x, s in ((K, ks), (V, vs))
            )
            assert_close(found[b], attend(Q[b], key, value)[0])

    def test_packed_scales_have_the_keys_axes(self):
        key, value = (x.swapaxes(1, 2).reshape(14, 3, -1) for x in (K, V))
        ks, vs = scales(14, 3), scales(3)
        found = flashrt.attention(
            Q, key, value, key_scale=ks, value_scale=vs, key_starts=np.array([0, 7, 14])
        )
        each = ks.reshape(2, 7, 3).swapaxes(1, 2)
        assert_close(found, attend(Q, K * each[..., None], V * vs[:, None, None])[0])

    def test_values_in_keys(self):
        query, cache = noise(1, 16, 1, 576), noise(1, 1, 40, 576)
        found = flashrt.attention(query, cache, cache[..., :512])
        assert_close(found, attend(query, cache, cache[..., :512])[0])

    def test_refusals(self):
        with self.assertRaisesRegex(ValueError, r"key_scale is \[6, 1\], which does not broadcast"):
            flashrt.attention(Q, K, V, key_scale=scales(6, 1))
        with self.assertRaisesRegex(ValueError, "are for 8-bit keys and values"):
            flashrt.attention(Q, Q, Q, value_scale=scales(1))
        with self.assertRaisesRegex(ValueError, "value is f32 but key is i8"):
            flashrt.attention(Q, K, V.astype(np.float32))
        output, lse = flashrt.attention_with_lse(Q, K, V)
        with self.assertRaisesRegex(ValueError, "have no backward pass"):
            flashrt.attention_backward(Q, K, V, output, lse, output)
