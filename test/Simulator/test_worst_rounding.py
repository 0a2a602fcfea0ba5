"""The arithmetic of --worst-rounding, against values worked out by hand. Runs under flash-sim."""

import math
import unittest

from test_instructions import evaluate, f32, setUpModule  # noqa: F401


def product_sum(a, b, start):
    """`start` plus eight times the product of two f16, given by their bits."""
    [result] = set(
        evaluate(
            f"mov.b32 %r1, {a << 16 | a}; mov.b32 %r2, {b << 16 | b}; mov.b32 %r3, {f32(start)};"
            "{ .reg .b32 %x<3>; mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%r0, %x0, %x1, %x2}, {%r1, %r1}, {%r2}, {%r3, %r3, %r3, %r3}; }"
        )
    )
    return result


def power(exponent):
    """A power of two in f16."""
    return exponent + 15 << 10


class WorstRounding(unittest.TestCase):
    def test_small_products_are_cut_off_before_they_are_summed(self):
        self.assertEqual(product_sum(power(-12), power(-12), 1), f32(1 + 2**-21))
        self.assertEqual(product_sum(power(-12), power(-13), 1), f32(1))

    def test_the_sum_is_cut_toward_zero(self):
        # The sum is 8 and seven eighths of a last place.
        for sign, bit in ((1, 0), (-1, 0x8000)):
            self.assertEqual(
                product_sum(power(0) | bit, power(0), sign * 7 * 2**-23), f32(sign * 8)
            )

    def test_infinity_passes(self):
        self.assertEqual(product_sum(0x7C00, power(0), 1), f32(math.inf))

    def test_approximations_err_both_ways_by_all_that_is_permitted(self):
        for name, exact, places in (("ex2", lambda x: 2**x, 2), ("rcp", lambda x: 1 / x, 1)):
            snippet = f"add.u32 %r1, %t, 1; cvt.rn.f32.u32 %r1, %r1; {name}.approx.ftz.f32 %r0, %r1"
            errors = {bits - f32(exact(t + 1)) for t, bits in enumerate(evaluate(snippet))}
            self.assertEqual(errors, {places, -places})
        self.assertEqual(set(evaluate("ex2.approx.ftz.f32 %r0, 0f00000000")), {f32(1)})
