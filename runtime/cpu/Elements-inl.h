// Moves rows of f32, f16 or bf16 elements, at any stride, to and from vectors of f32, and reads
// those of 8 bits.
#if defined(FLASHRT_CPU_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_ELEMENTS_INL_H
#undef FLASHRT_CPU_ELEMENTS_INL_H
#else
#define FLASHRT_CPU_ELEMENTS_INL_H
#endif

#include "cpu/Kernel.h"
#include "cpu/Simd-inl.h"

#include <cstdlib>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

using F16 = hwy::float16_t;
using BF16 = hwy::bfloat16_t;
enum class F8 : int8_t {}; // E4M3FN

constexpr hn::Rebind<uint16_t, decltype(f32)> u16;
using Bits = hn::Vec<decltype(i32)>;

/// Calls `body` with a value of the C++ type that stands for `dtype`.
template <typename Body>
HWY_INLINE void withElement(flashrt_dtype dtype, const Body &body) {
  switch (Dtype(dtype)) {
  case FLASHRT_F32:
    return body(float{});
  case FLASHRT_F16:
    return body(F16{});
  case FLASHRT_BF16:
    return body(BF16{});
  case FLASHRT_BOOL:
  case FLASHRT_I32:
  case FLASHRT_I64:
  case FLASHRT_I8:
  case FLASHRT_F8E4M3FN:
    break;
  }
  std::abort(); // Validation lets only floats through.
}

/// The same where the elements may be those of an 8-bit cache, which are only ever read.
template <typename Body>
HWY_INLINE void withReadElement(flashrt_dtype dtype, const Body &body) {
  if (dtype == FLASHRT_I8)
    return body(int8_t{});
  if (dtype == FLASHRT_F8E4M3FN)
    return body(F8{});
  withElement(dtype, body);
}

HWY_INLINE Bits bits(int32_t value) { return hn::Set(i32, value); }

HWY_INLINE Bits loadShorts(const void *from) {
  return hn::PromoteTo(i32, hn::LoadU(u16, static_cast<const uint16_t *>(from)));
}

/// Stores a short float's `magnitude` with the sign of `source`, or a NaN if that is one.
HWY_INLINE void storeShorts(Bits magnitude, Vector source, void *to) {
  magnitude = hn::IfThenElse(hn::RebindMask(i32, hn::Eq(source, source)), magnitude, bits(0x7fff));
  const Bits sign = hn::And(hn::ShiftRight<16>(hn::BitCast(i32, source)), bits(0x8000));
  hn::StoreU(hn::DemoteTo(u16, hn::Or(magnitude, sign)), u16, static_cast<uint16_t *>(to));
}

/// Drops the low `Count` bits, rounding to nearest and ties to even.
template <int Count>
HWY_INLINE Bits roundOff(Bits value) {
  const Bits odd = hn::And(hn::ShiftRight<Count>(value), bits(1));
  return hn::ShiftRight<Count>(hn::Add(hn::Add(value, odd), bits((1 << (Count - 1)) - 1)));
}

HWY_INLINE Vector load(const BF16 *from) {
  return hn::BitCast(f32, hn::ShiftLeft<16>(loadShorts(from)));
}

// Highway's own conversion to bf16 truncates.
HWY_INLINE void store(Vector vector, BF16 *to) {
  storeShorts(roundOff<16>(hn::BitCast(i32, hn::Abs(vector))), vector, to);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr hn::Rebind<F16, decltype(f32)> f16;

HWY_INLINE Vector load(const F16 *from) { return hn::PromoteTo(f32, hn::LoadU(f16, from)); }
HWY_INLINE void store(Vector vector, F16 *to) { hn::StoreU(hn::DemoteTo(f16, vector), f16, to); }
#else
// Without hardware for it, Highway's conversion truncates and loses infinity and NaN.
constexpr int32_t f16Rebias = (127 - 15) << 23, f16Infinity = 0x7c00, f16LeastNormal = 0x400;

HWY_INLINE Vector load(const F16 *from) {
  const Bits all = loadShorts(from), magnitude = hn::And(all, bits(0x7fff));
  const Bits rebias =
      hn::IfThenElse(hn::Lt(magnitude, bits(f16Infinity)), bits(f16Rebias), bits(2 * f16Rebias));
  const Bits normal = hn::Add(hn::ShiftLeft<13>(magnitude), rebias);
  const Bits small = hn::BitCast(i32, hn::Mul(hn::ConvertTo(f32, magnitude), splat(0x1p-24F)));
  const Bits value = hn::IfThenElse(hn::Lt(magnitude, bits(f16LeastNormal)), small, normal);
  return hn::BitCast(f32, hn::Or(value, hn::ShiftLeft<16>(hn::Xor(all, magnitude))));
}

HWY_INLINE void store(Vector vector, F16 *to) {
  const Vector size = hn::Abs(vector);
  const Bits normal = roundOff<13>(hn::Sub(hn::BitCast(i32, size), bits(f16Rebias)));
  // Floats near a half are as far apart as the subnormals of f16.
  const Bits small = hn::And(hn::BitCast(i32, hn::Add(size, splat(0.5F))), bits(0x7fff));
  const auto isSmall = hn::RebindMask(i32, hn::Lt(size, splat(0x1p-14F)));
  storeShorts(hn::IfThenElse(isSmall, small, hn::Min(normal, bits(f16Infinity))), vector, to);
}
#endif

constexpr hn::Rebind<int8_t, decltype(f32)> i8;

HWY_INLINE Vector load(const int8_t *from) {
  return hn::ConvertTo(f32, hn::PromoteTo(i32, hn::LoadU(i8, from)));
}

/// Seven bits up, exponent and fraction are those of an f16 that is 256 times too small, subnormals
/// included. That leaves a copy of the sign in the exponent's top bit. Adding 1 to the fraction
/// carries into that bit just for NaN, so the two differ where it should be set.
HWY_INLINE Vector load(const F8 *from) {
  constexpr hn::Rebind<int16_t, decltype(f32)> i16;
  const auto moved =
      hn::ShiftLeft<7>(hn::PromoteTo(i16, hn::LoadU(i8, reinterpret_cast<const int8_t *>(from))));
  const auto carried = hn::And(hn::Add(moved, hn::Set(i16, 0x80)), hn::Set(i16, 0x4000));
  HWY_ALIGN int16_t halves[lanes]; // It stays in a register.
  hn::Store(hn::Xor(moved, carried), i16, halves);
  return hn::Mul(load(reinterpret_cast<const F16 *>(halves)), splat(256));
}

/// Rows of f32 are padded with zeros to a multiple of this.
constexpr int widthStep = std::max(lanes, 4);

/// The shape of a view's rows, which run along its last axis.
struct RowFormat {
  flashrt_dtype dtype;
  int64_t stride;
  int width;

  RowFormat(const flashrt_view &view, int64_t width)
      : dtype(view.dtype), stride(view.strides[3]), width(int(width)) {}

  int paddedWidth() const { return roundUp(width, widthStep); }

  /// How many elements can be moved in whole vectors.
  int vectorWidth() const { return stride == 1 ? width / lanes * lanes : 0; }
};

HWY_INLINE char *addressOf(const flashrt_view &view, int64_t i0, int64_t i1, int64_t i2,
                           int64_t i3 = 0) {
  return static_cast<char *>(view.data) + offsetOf(view, i0, i1, i2, i3) * elementSize(view.dtype);
}

/// A row's elements from `d` on, at any stride, with zeros past its width.
template <typename Element>
HWY_INLINE Vector gather(RowFormat format, const Element *row, int d) {
  Element gathered[lanes] = {};
  for (int lane = 0; lane < std::min(lanes, format.width - d); ++lane)
    gathered[lane] = row[(d + lane) * format.stride];
  return load(gathered);
}

/// Widens `count` rows, times `factor` or their own `factors`. In `to` they are `pitch` apart.
HWY_NOINLINE void readRows(RowFormat format, const char *const *rows, int count, float *to,
                           int pitch, float factor = 1, const float *factors = nullptr) {
  withReadElement(format.dtype, [&]<typename Element>(Element) {
    const int whole = format.vectorWidth(), padded = format.paddedWidth();
    for (int row = 0; row < count; ++row, to += pitch) {
      const auto *from = reinterpret_cast<const Element *>(rows[row]);
      factor = factors ? factors[row] : factor;
#pragma GCC unroll 1
      for (int d = 0; d < whole; d += lanes)
        store(hn::Mul(load(from + d), splat(factor)), to + d);
      for (int d = whole; d < padded; d += lanes)
        store(hn::Mul(gather(format, from, d), splat(factor)), to + d);
    }
  });
}

/// Writes `factor` times a padded row.
HWY_INLINE void writeRow(RowFormat format, const float *from, float factor, char *row) {
  withElement(format.dtype, [&]<typename Element>(Element) {
    auto *to = reinterpret_cast<Element *>(row);
    const int whole = format.vectorWidth();
    for (int d = 0; d < whole; d += lanes)
      store(hn::Mul(load(from + d), splat(factor)), to + d);
    for (int d = whole; d < format.width; d += lanes) {
      Element narrowed[lanes];
      store(hn::Mul(load(from + d), splat(factor)), narrowed);
      for (int lane = 0; lane < std::min(lanes, format.width - d); ++lane)
        to[(d + lane) * format.stride] = narrowed[lane];
    }
  });
}

/// sum += factor * row, over a padded width.
HWY_INLINE void addRow(const float *row, float factor, int width, float *sum) {
  for (int d = 0; d < width; d += lanes)
    store(hn::MulAdd(load(row + d), splat(factor), load(sum + d)), sum + d);
}

/// The Euclidean norm of a padded row.
HWY_INLINE float normOf(const float *row, int width) {
  Vector squares = splat(0);
  for (int d = 0; d < width; d += lanes)
    squares = hn::MulAdd(load(row + d), load(row + d), squares);
  return std::sqrt(hn::GetLane(hn::SumOfLanes(f32, squares)));
}

/// The squared norms of `lanes` rows.
HWY_INLINE Vector squaredNorms(RowFormat format, const char *const *rows) {
  Vector squares[lanes];
  withReadElement(format.dtype, [&]<typename Element>(Element) {
    const int whole = format.vectorWidth();
    for (int row = 0; row < lanes; ++row) {
      const auto *from = reinterpret_cast<const Element *>(rows[row]);
      Vector sum = splat(0);
      for (int d = 0; d < format.width; d += lanes) {
        const Vector elements = d < whole ? load(from + d) : gather(format, from, d);
        sum = hn::MulAdd(elements, elements, sum);
      }
      squares[row] = sum;
    }
  });
  return sumEach(squares);
}

/// A row of zeros in any type.
alignas(64) constexpr float zeroRow[maxWidth] = {};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_ELEMENTS_INL_H
