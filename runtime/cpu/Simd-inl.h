// The vector vocabulary of the CPU kernel. Like every -inl.h header, this is compiled once for each
// instruction set.
#if defined(FLASHRT_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_SIMD_INL_H
#undef FLASHRT_CPU_SIMD_INL_H
#else
#define FLASHRT_CPU_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

/// HWY_INLINE for a lambda. It follows the parameters.
#define FLASHRT_INLINED __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> f32;
constexpr hn::RebindToSigned<decltype(f32)> i32;
using Vector = hn::Vec<decltype(f32)>;

constexpr int lanes = int(hn::MaxLanes(f32));
constexpr bool has32Registers = lanes == 16 || HWY_ARCH_ARM_A64;

constexpr int roundUp(int value, int step) { return (value + step - 1) / step * step; }

HWY_INLINE Vector splat(float value) { return hn::Set(f32, value); }
HWY_INLINE Vector load(const float *from) { return hn::LoadU(f32, from); }
HWY_INLINE void store(Vector vector, float *to) { hn::StoreU(vector, f32, to); }

enum class Cache { L1 = 3, L2 = 2 };

/// Asks a cache for a line. Any address will do.
template <Cache Level>
HWY_INLINE void prefetch(const void *address) {
  __builtin_prefetch(address, 0, int(Level));
#ifndef __clang__
  asm volatile(""); // Otherwise g++ drops any call of a lambda that does nothing more.
#endif
}

// The greater and the lesser of two, but `b` if either is NaN. x86 does that in one instruction;
// elsewhere Highway's Max and Min drop a NaN.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_INLINE Vector greater(Vector a, Vector b) { return hn::Max(a, b); }
HWY_INLINE Vector lesser(Vector a, Vector b) { return hn::Min(a, b); }
#else
HWY_INLINE Vector greater(Vector a, Vector b) { return hn::IfThenElse(hn::Gt(a, b), a, b); }
HWY_INLINE Vector lesser(Vector a, Vector b) { return hn::IfThenElse(hn::Lt(a, b), a, b); }
#endif

/// The product, but zero where `weight` is, whatever the other holds.
HWY_INLINE Vector weighted(Vector weight, Vector other) {
  return hn::IfThenZeroElse(hn::Eq(weight, splat(0)), hn::Mul(weight, other));
}

/// Calls `body` with each of 0 to Count - 1. Arrays indexed so are certain to live in registers.
template <int Count, typename Body>
HWY_INLINE void unrolled(const Body &body) {
#pragma GCC unroll 32
  for (int index = 0; index < Count; ++index)
    body(index);
}

/// Has `vector` computed before any later load starts. Where a tile fills all sixteen registers,
/// clang would otherwise hoist a load and spill a sum to make room, which halves the speed.
/// g++ needs no such help, and given it would keep every sum in memory.
HWY_INLINE void keepInOrder([[maybe_unused]] Vector &vector) {
#if HWY_TARGET == HWY_AVX2 && defined(__clang__)
  asm volatile("" : "+x"(vector.raw) : : "memory");
#endif
}

/// Calls `body` with `count`, which is from 1 to Max, as a compile-time constant.
template <int Max, typename Body>
HWY_INLINE void withConstant(int count, const Body &body) {
  if constexpr (Max > 1) {
    if (count < Max)
      return withConstant<Max - 1>(count, body);
  }
  body(std::integral_constant<int, Max>());
}

/// Replaces each x, which is at most 0, by exp(x), to a relative error of 2e-7. That is exactly one
/// at 0 and zero at minus infinity. Each is a long chain of dependent steps, so several take their
/// steps together.
template <int Count>
HWY_INLINE void exponentiate(Vector (&x)[Count]) {
  // exp(x) = 2^n * 2^f for a whole n. The polynomials are minimax fits of 2^f.
  const Vector log2e = splat(1.44269504F);
  Vector f[Count], power[Count];
  const auto evaluate = [&](const float (&coefficients)[6]) {
    unrolled<Count>([&](int i) { power[i] = splat(coefficients[0]); });
    unrolled<5>([&](int step) {
      unrolled<Count>(
          [&](int i) { power[i] = hn::MulAdd(power[i], f[i], splat(coefficients[step + 1])); });
    });
  };
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // With 0 <= f < 1, one instruction gives f and one applies n.
  unrolled<Count>([&](int i) {
    x[i] = hn::Mul(x[i], log2e);
    f[i] = Vector{_mm512_reduce_ps(x[i].raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  });
  evaluate({0.00186714449F, 0.00901699997F, 0.055799935F, 0.240164444F, 0.693151295F, 1});
  unrolled<Count>([&](int i) { x[i] = Vector{_mm512_scalef_ps(power[i].raw, x[i].raw)}; });
#else
  // Here |f| <= 1/2. Adding `shifter` rounds to n and leaves its biased exponent in the low bits;
  // the lowest n, -127, gives the bits of zero.
  const Vector shifter = splat(0x1.8p23F + 127);
  unrolled<Count>([&](int i) {
    const Vector clamped = greater(splat(-88), x[i]); // In this order a NaN survives.
    x[i] = hn::MulAdd(clamped, log2e, shifter);
    f[i] = hn::MulSub(clamped, log2e, hn::Sub(x[i], shifter));
  });
  evaluate({0.00132647424F, 0.00967151765F, 0.0555073358F, 0.240222424F, 0.693147004F, 1});
  unrolled<Count>([&](int i) {
    x[i] = hn::Mul(power[i], hn::BitCast(f32, hn::ShiftLeft<23>(hn::BitCast(i32, x[i]))));
  });
#endif
}

/// score - peak, but minus infinity for a score of minus infinity even if that is the peak. The
/// peak comes off before any change of base, which would overflow the lowest floats.
HWY_INLINE Vector below(Vector score, Vector peak) {
  return hn::Sub(score, greater(peak, splat(std::numeric_limits<float>::lowest())));
}

/// exp(score - peak) for a score of at most `peak`.
HWY_INLINE Vector weigh(Vector score, Vector peak) {
  Vector x[] = {below(score, peak)};
  exponentiate(x);
  return x[0];
}

HWY_INLINE float weigh(float score, float peak) {
  return hn::GetLane(weigh(splat(score), splat(peak)));
}

/// Deals the lanes of `first`, then of `second`, alternately to `even` and `odd`. Transposes and
/// sums do that once for each bit of a lane's number. AVX2 is slow across its halves, so it deals
/// within them twice, and in the last `round` deals the halves, which comes to the same.
HWY_INLINE void deal([[maybe_unused]] int round, Vector first, Vector second, Vector &even,
                     Vector &odd) {
#if HWY_TARGET == HWY_SCALAR
  even = first;
  odd = second;
#elif HWY_TARGET == HWY_AVX2
  even = round < 2 ? Vector{_mm256_shuffle_ps(first.raw, second.raw, 0x88)}
                   : hn::ConcatLowerLower(f32, second, first);
  odd = round < 2 ? Vector{_mm256_shuffle_ps(first.raw, second.raw, 0xdd)}
                  : hn::ConcatUpperUpper(f32, second, first);
#else
  even = hn::ConcatEven(f32, second, first);
  odd = hn::ConcatOdd(f32, second, first);
#endif
}

constexpr int laneBits = __builtin_ctz(lanes);

/// Transposes a square of `lanes` rows. Each round rotates the bits of an element's index by one.
HWY_INLINE void transpose(const float *from, int fromPitch, float *to, int toPitch) {
  Vector rows[lanes], dealt[lanes];
  unrolled<lanes>([&](int row) { rows[row] = load(from + row * fromPitch); });
  unrolled<laneBits>([&](int round) {
    unrolled<lanes / 2>([&](int pair) {
      deal(round, rows[2 * pair], rows[2 * pair + 1], dealt[pair], dealt[lanes / 2 + pair]);
    });
    unrolled<lanes>([&](int row) { rows[row] = dealt[row]; });
  });
  unrolled<lanes>([&](int row) { store(rows[row], to + row * toPitch); });
}

/// Reduces each of the vectors to `lanes / Count` neighbouring lanes of one.
template <int Count, typename Combine>
HWY_INLINE Vector reduceEach(const Vector *vectors, const Combine &combine) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    Vector even, odd;
    deal(__builtin_ctz(Count) - 1, reduceEach<Count / 2>(vectors, combine),
         reduceEach<Count / 2>(vectors + Count / 2, combine), even, odd);
    return combine(even, odd);
  }
}

/// The vector whose lane k is the sum of the lanes of vectors[k].
HWY_INLINE Vector sumEach(const Vector *vectors) {
  return reduceEach<lanes>(vectors, [](Vector a, Vector b) { return hn::Add(a, b); });
}

/// While this lives, results too small to be normal are zero, or are not.
template <bool Flushes>
class SubnormalMode {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
public:
  SubnormalMode() { _mm_setcsr(Flushes ? saved | _MM_FLUSH_ZERO_ON : saved & ~_MM_FLUSH_ZERO_ON); }
  ~SubnormalMode() { _mm_setcsr(saved); }

private:
  const unsigned saved = _mm_getcsr();
#endif
};

/// For the kernels. Far keys have such weights, on which Intel's cores spend a hundred cycles each.
using FlushToZero = SubnormalMode<true>;

/// For score and mask functions, in which a tiny number may matter, as in `exp(-d) > 0`.
using KeepSubnormals = SubnormalMode<false>;

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_SIMD_INL_H
