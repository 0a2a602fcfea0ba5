"""A call that repeats an earlier one's signature gives what a first call would, errors included."""

import unittest
import weakref
from unittest import mock

import flashrt
import numpy as np
from flashrt import _attention, _plans
from flashrt._problem import Problem
from formula import assert_close, attend, distances, noise


def inputs():
    return noise(2, 6, 5, 8), noise(2, 3, 7, 8), noise(2, 3, 7, 4)


def no_checks():
    return mock.patch.object(Problem, "__init__", side_effect=AssertionError("checked again"))


class Repeats(unittest.TestCase):
    def test_other_memory(self):
        def step():
            qkv, bias, scale = inputs(), noise(5, 7), abs(noise(1)).reshape(())
            options = {"bias": bias, "scale": scale, "window": (2, None)}
            actual = flashrt.attention_with_lse(*qkv, **options)
            expected = attend(*qkv, scale=scale, bias=bias, visible=distances(5, 7) <= 2)
            assert_close(actual[0], expected[0])
            assert_close(actual[1], expected[1])
            arguments = (*qkv, *actual, noise(2, 6, 5, 4))
            options["also"] = ["bias"]
            return arguments, options, flashrt.attention_backward(*arguments, **options)

        step()
        with no_checks():
            arguments, options, gradients = step()
        expected = flashrt.attention_backward(*arguments, **options, device="reference")
        for index in range(4):
            assert_close(gradients[index], expected[index])

    def test_tables_are_read_again(self):
        tokens = noise(6, 2, 8)

        def packed(*starts):
            table = np.array(starts)
            return flashrt.attention_with_lse(*[tokens] * 3, query_starts=table, key_starts=table)

        packed(0, 6)
        with no_checks():
            output, lse = packed(1, 4)
            with self.assertRaisesRegex(ValueError, "sequence 0"):
                packed(0, 7)
        self.assertFalse(output[[0, 4, 5]].any())
        self.assertTrue(np.isneginf(lse[[0, 4, 5]]).all())

    def test_destinations(self):
        query, key, _ = inputs()
        room = np.zeros((3, *query.shape[1:]), np.float32)
        flashrt.attention(query, key, key, out=room[:2])
        with no_checks():
            out = room[1:]
            self.assertIs(flashrt.attention(query, key, key, out=out), out)
        assert_close(out, attend(query, key, key)[0])
        with self.assertRaisesRegex(ValueError, "out overlaps the range of memory of query"):
            flashrt.attention(room[:2], key, key, out=out)
        out.flags.writeable = False
        with self.assertRaisesRegex(ValueError, "out is read-only"):
            flashrt.attention(query, key, key, out=out)

    def test_settings_that_are_equal_but_not_valid(self):
        for good, bad in [
            ({"causal": True}, {"causal": 1}),
            ({"window": (1, 0)}, {"window": (1.0, 0)}),
        ]:
            flashrt.attention(*inputs(), **good)
            with self.assertRaises(TypeError):
                flashrt.attention(*inputs(), **bad)

    def test_an_array_as_a_number_is_read_again(self):
        tokens, starts = noise(6, 2, 8), np.array([0, 6])
        options = {"query_starts": starts, "key_starts": starts}
        flashrt.attention(*[tokens] * 3, **options, max_key_length=np.array(6))
        with self.assertRaisesRegex(ValueError, "sequence 0"):
            flashrt.attention(*[tokens] * 3, **options, max_key_length=np.array(5))

    def test_memory_is_bounded(self):
        query, cache = noise(1, 1, 1, 8), noise(1, 1, _plans._CAPACITY + 9, 8)
        for length in range(1, cache.shape[2]):
            output = flashrt.attention(query, cache[:, :, :length], cache[:, :, :length])
        self.assertLessEqual(len(_attention._forward._plans), _plans._CAPACITY)
        held = [weakref.ref(array) for array in (query, cache, output)]
        del query, cache, output
        self.assertEqual([reference() for reference in held], [None] * 3)
