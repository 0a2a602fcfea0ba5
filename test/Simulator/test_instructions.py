"""Scalar and warp instructions against values worked out from the ISA. Runs under flash-sim."""

import math
import struct
import unittest

import driver

KERNEL = """.version 8.0
.target sm_90
.address_size 64
.const .align 4 .b8 table[8] = {7, 0, 0, 0, 9};
.func (.param .b32 result) twice_if_odd(.param .b32 argument) {
  .reg .b32 %r<2>; .reg .pred %p;
  ld.param.b32 %r0, [argument]; and.b32 %r1, %r0, 1; setp.eq.u32 %p, %r1, 0;
  st.param.b32 [result], %r0; @%p ret;
  add.u32 %r0, %r0, %r0; st.param.b32 [result], %r0; ret;
}
.entry snippet(.param .u64 output) {
  .reg .b16 %h<4>; .reg .b32 %r<4>, %t; .reg .b64 %d<4>, %out; .reg .pred %p<4>;
  .shared .align 16 .b8 common[256]; .local .align 16 .b8 own[16];
  mov.u32 %t, %tid.x; mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %d0, 0; mov.pred %p0, 0;
  SNIPPET;
  // The result is whichever of %h0, %r0, %d0 and %p0 the snippet wrote.
  cvt.u64.u16 %d1, %h0; or.b64 %d0, %d0, %d1; cvt.u64.u32 %d1, %r0; or.b64 %d0, %d0, %d1;
  @%p0 or.b64 %d0, %d0, 1;
  ld.param.u64 %out, [output]; mad.wide.u32 %out, %t, 8, %out; st.global.u64 [%out], %d0;
}"""
ONES32, ONES64 = 2**32 - 1, 2**64 - 1
NAN = "0f7FFFFFFF"


def f32(value):
    return struct.unpack("I", struct.pack("f", value))[0]


def f64(value):
    return struct.unpack("Q", struct.pack("d", value))[0]


def setUpModule():
    driver.start()


def evaluate(snippet, threads=32):
    output = driver.allocate(8 * threads)
    kernel = driver.load(KERNEL.replace("SNIPPET", snippet), "snippet")
    driver.launch(kernel, [output], block=(threads, 1, 1))
    return driver.download(output, threads, "Q")


class Instructions(unittest.TestCase):
    def check(self, cases, threads=32):
        """An expected value is a number, or a function of the thread."""
        for snippet, value in cases.items():
            with self.subTest(snippet):
                expected = [value(t) if callable(value) else value for t in range(threads)]
                self.assertEqual(evaluate(snippet, threads), expected)

    def test_integer_arithmetic(self):
        self.check(
            {
                "add.s64 %d0, 0xffffffff, 1": 2**32,
                "sub.s16 %h0, 1, 2": 0xFFFF,
                "add.cc.u32 %r0, -16, %t; addc.u32 %r0, 5, 1": lambda t: 6 + (t >= 16),
                "sub.cc.u32 %r0, 16, %t; subc.u32 %r0, 5, 1": lambda t: 4 - (t > 16),
                "add.cc.s64 %d0, -1, 1; addc.cc.s64 %d0, -1, 0; addc.s64 %d0, %d0, 0": 1,
                "sub.cc.s64 %d0, 0, 1; subc.cc.s64 %d0, 7, 7; subc.s64 %d0, %d0, 0": ONES64 - 1,
                "mul.hi.s32 %r0, -2, 3": ONES32,
                "mul.hi.u32 %r0, -2, 3": 2,
                "mul.hi.u64 %d0, -1, -1": ONES64 - 1,
                "mul.wide.s16 %r0, -2, 300": 2**32 - 600,
                "mad.wide.s32 %d0, -2, 3, 1": 2**64 - 5,
                "div.s32 %r0, -7, 2": 2**32 - 3,
                "div.u32 %r0, -1, 3": ONES32 // 3,
                "div.s64 %d0, 0x8000000000000000, -1": 2**63,
                "rem.s32 %r0, -7, 2": ONES32,
                "rem.u64 %d0, -1, 10": 5,
                "min.s32 %r0, -1, 1": ONES32,
                "min.u32 %r0, -1, 1": 1,
                "max.s16 %h0, 0x8000, 1": 1,
                "abs.s32 %r0, -5": 5,
            }
        )

    def test_bits(self):
        self.check(
            {
                "shl.b32 %r0, 1, 32": 0,
                "shl.b64 %d0, 1, %t": lambda t: 1 << t,
                "shr.s32 %r0, -8, 40": ONES32,
                "shr.u32 %r0, -8, 32": 0,
                "shr.s16 %h0, 0x8000, 4": 0xF800,
                "bfe.u32 %r0, 0xabcd, 4, 8": 0xBC,
                "bfe.s32 %r0, 0xabcd, 4, 8": 0xFFFFFFBC,
                "bfe.s32 %r0, 0x80000000, 28, 8": 0xFFFFFFF8,
                "bfi.b32 %r0, 0xf, 0x1001, 4, 2": 0x1031,
                "popc.b64 %r0, -1": 64,
                "clz.b32 %r0, 1": 31,
                "brev.b32 %r0, 3": 0xC0000000,
                "bfind.s32 %r0, -5": 2,
                "bfind.shiftamt.u32 %r0, 16": 27,
                "prmt.b32 %r0, 0x33221100, 0x77665584, 0xc741": 0xFF778411,
                "lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a": 0x6A,
                "shf.l.wrap.b32 %r0, 0xf0000000, 1, 36": 0x1F,
                "shf.r.clamp.b32 %r0, 5, 6, 40": 6,
                "mov.b64 %d0, {1, 2}": 2 << 32 | 1,
                "mov.b64 {_, %r0}, 0x500000004": 5,
                "mov.b32 {%h1, %h2}, 0x20001; mov.b32 %r0, {%h2, %h1}": 0x10002,
            }
        )

    def test_floating_point(self):
        self.check(
            {
                "fma.rn.f32 %r0, 0f3F800001, 0f3F7FFFFE, -1.0": f32(-(2.0**-46)),
                "add.rp.f32 %r0, 1.0, 0f00800000": f32(1) + 1,
                "fma.rm.f32 %r0, -1.0, 0f00800000, 1.0": f32(1) - 1,
                "mul.f32 %r0, 0f00800000, 0.5": 0x400000,
                "mul.ftz.f32 %r0, 0f00800000, -0.5": 0x80000000,
                "add.sat.f32 %r0, 1.0, 0.5": f32(1),
                f"max.f32 %r0, {NAN}, 2.0": f32(2),
                f"min.f32 %r0, 2.0, {NAN}": f32(2),
                f"max.NaN.f32 %r1, {NAN}, 2.0; testp.notanumber.f32 %p0, %r1": 1,
                "min.f32 %r0, 0.0, -0.0": 0x80000000,
                "copysign.f32 %r0, -1.0, 2.0": f32(-2),
                "div.rn.f64 %d0, 1.0, 3.0": f64(1 / 3),
                "ex2.approx.ftz.f32 %r0, 0fFF800000": 0,
                "ex2.approx.f32 %r0, -149.0": 1,
                "ex2.approx.ftz.f32 %r0, -127.0": 0,
                "ex2.approx.f32 %r0, 128.0": f32(math.inf),
                f"ex2.approx.f32 %r1, {NAN}; testp.notanumber.f32 %p0, %r1": 1,
                "lg2.approx.f32 %r0, 8.0": f32(3),
                "rsqrt.approx.f32 %r0, 4.0": f32(0.5),
                "add.f16x2 %r0, 0x40003c00, 0x3c003c00": 0x42004000,
                "fma.rn.relu.bf16x2 %r0, 0xbf804000, 0x40004000, 0x3f803f80": 0x40A0,
            }
        )

    def test_exponential_is_within_two_units(self):
        results = evaluate(
            "cvt.rn.f32.u32 %r1, %t; mul.f32 %r1, %r1, -0.03125; ex2.approx.f32 %r0, %r1"
        )
        for thread, bits in enumerate(results):
            self.assertLessEqual(abs(bits - f32(2 ** (-thread / 32))), 2)

    def test_comparisons(self):
        self.check(
            {
                "setp.lt.s32 %p0, -1, 0": 1,
                "setp.lo.u32 %p0, -1, 0": 0,
                "setp.gt.s64 %p0, 0x100000000, 1": 1,
                f"setp.ne.f32 %p0, {NAN}, 1.0": 0,
                f"setp.geu.f32 %p0, {NAN}, 1.0": 1,
                "setp.lt.u32 %p1|%p0, %t, 3": lambda t: t >= 3,
                "setp.lt.u32 %p1, %t, 3; setp.lt.and.u32 %p0, %t, 5, !%p1": lambda t: 3 <= t < 5,
                "set.gt.f32.s32 %r0, 2, 1": f32(1),
                "set.eq.u32.f16x2 %r0, 0x3c000000, 0x3c003c00": 0xFFFF0000,
                "setp.eq.u32 %p1, %t, 2; selp.b64 %d0, -1, 4, %p1": lambda t: (
                    ONES64 if t == 2 else 4
                ),
            }
        )

    def test_conversions(self):
        self.check(
            {
                "cvt.s64.s32 %d0, -2": ONES64 - 1,
                "cvt.u64.u32 %d0, -2": ONES32 - 1,
                "cvt.s32.s8 %r0, 0x180": 0xFFFFFF80,
                "cvt.sat.u8.s32 %r0, 300": 255,
                "cvt.sat.s16.s32 %h0, -40000": 0x8000,
                "cvt.rni.s32.f32 %r0, 2.5": 2,
                "cvt.rmi.f32.f32 %r0, -0.5": f32(-1),
                "cvt.rzi.u32.f32 %r0, -3.0": 0,
                "cvt.rzi.s32.f32 %r0, 0f7F800000": 2**31 - 1,
                f"cvt.rzi.s32.f32 %r0, {NAN}": 0,
                "cvt.rz.f32.u32 %r0, -1": f32(2**32) - 1,
                "cvt.rn.f32.s64 %r0, -3": f32(-3),
                "cvt.rn.f16.f32 %h0, 65520.0": 0x7C00,
                "cvt.rn.f16.f64 %h0, 0d3FF0020000000001": 0x3C01,
                "cvt.rn.bf16.f32 %h0, 0f3F808000": 0x3F80,
                "cvt.rn.bf16.f32 %h0, 0f3F818000": 0x3F82,
                "cvt.rn.bf16.f32 %h0, 0fFFFFFFFF": 0x7FFF,
                "cvt.rn.f16x2.f32 %r0, 2.0, 1.0": 0x40003C00,
                "cvt.f32.f16 %r0, 1": f32(2**-24),
                "cvt.f64.f32 %d0, 0.5": f64(0.5),
                "cvt.sat.f32.f32 %r0, -2.0": 0,
            }
        )

    def test_memory(self):
        self.check(
            {
                "ld.shared.u32 %r0, [common]": ONES32,
                "ld.local.u32 %r0, [own]": ONES32,
                "ld.const.u32 %r0, [table+4]": 9,
                "st.local.u8 [own], 0x80; ld.local.s8 %d0, [own]": ONES64 - 127,
                "st.local.v2.u64 [own], {1, 0x300000002}; ld.local.u32 %r0, [own+12]": 3,
                "cvta.local.u64 %d1, own; st.u32 [%d1], %t; ld.local.u32 %r0, [own]": lambda t: t,
                "cvta.shared.u64 %d1, common; st.u32 [%d1], 6; bar.sync 0;"
                "ld.shared.u32 %r0, [common]": 6,
                "cvta.shared.u64 %d1, common; isspacep.shared %p0, %d1": 1,
                "atom.shared.add.u32 %r0, [common], 2": lambda t: (2 * t - 1) % 2**32,
                "red.shared.max.s32 [common], %t; bar.sync 0; ld.shared.u32 %r0, [common]": 63,
                "atom.shared.cas.b32 %r0, [common], -1, %t": lambda t: 0 if t else ONES32,
            },
            threads=64,
        )

    def test_collectives(self):
        self.check(
            {
                "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1": lambda t: t ^ 5,
                "shfl.sync.idx.b32 %r0, %t, 6, 0x1c1f, -1": lambda t: t & ~3 | 2,
                "shfl.sync.up.b32 %r0, %t, 2, 0x1800, -1": lambda t: t - 2 if t % 8 >= 2 else t,
                "shfl.sync.down.b32 %r1|%p0, %t, 3, 31, -1": lambda t: t < 29,
                "setp.lt.u32 %p1, %t, 4; vote.sync.ballot.b32 %r0, !%p1, -1": 0xFFFFFFF0,
                "setp.lt.u32 %p1, %t, 4; vote.sync.all.pred %p0, %p1, -1": 0,
                "setp.lt.u32 %p1, %t, 4; vote.sync.any.pred %p0, %p1, -1": 1,
                "redux.sync.add.u32 %r0, %t, -1": 496,
                "sub.s32 %r1, %t, 3; redux.sync.min.s32 %r0, %r1, -1": 2**32 - 3,
                "and.b32 %r1, %t, 1; match.any.sync.b32 %r0, %r1, -1": lambda t: (
                    0x55555555 << t % 2
                ),
                "elect.sync _|%p0, -1": lambda t: t == 0,
                "mov.u32 %r0, %lanemask_lt": lambda t: 2**t - 1,
            }
        )

    def test_barrier_reductions_in_a_block_with_a_partial_warp(self):
        self.check(
            {
                "setp.gt.u32 %p1, %t, 9; bar.red.popc.u32 %r0, 0, %p1": 30,
                "setp.eq.u32 %p1, %t, 39; bar.red.or.pred %p0, 0, %p1": 1,
                "setp.lt.u32 %p1, %t, 39; bar.red.and.pred %p0, 0, %p1": 0,
                "setp.lt.u32 %p1, %t, 40; bar.red.and.pred %p0, 0, %p1": 1,
            },
            threads=40,
        )

    def test_control_flow(self):
        self.check(
            {
                # Lanes leave a loop one by one, and are together again after it.
                "mov.u32 %r1, 0; Loop: add.u32 %r1, %r1, 1; setp.le.u32 %p1, %r1, %t; @%p1 bra Loop;"
                "activemask.b32 %r2; mov.b64 %d0, {%r1, %r2}": lambda t: ONES32 << 32 | t + 1,
                # A shuffle waits for lanes that took a detour through later code.
                "mov.u32 %r1, 1; setp.eq.u32 %p1, %t, 7; @%p1 bra Far;"
                "Back: shfl.sync.idx.b32 %r0, %r1, 7, 31, -1; bra End;"
                "Far: mov.u32 %r1, 5; bra Back; End:": 5,
                # A value written in one turn of a loop is read in the next.
                "mov.u32 %r1, 0; Loop: setp.ne.u32 %p1, %r1, 0; @%p1 add.u32 %r0, %r0, %r2;"
                "add.u32 %r2, %r1, 10; add.u32 %r3, %r1, 1; mov.u32 %r1, %r3;"
                "setp.lt.u32 %p2, %r1, 3; @%p2 bra Loop": 21,
                "{ .param .b32 a; .param .b32 b; st.param.b32 [a], %t;"
                "call (b), twice_if_odd, (a); ld.param.b32 %r0, [b]; }": lambda t: t << t % 2,
            }
        )
