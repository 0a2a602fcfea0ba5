// What ByteProducts needs of AVX-512. A vector is a line of 64 bytes, in four quarters of four
// words. On Zen 5, a shuffle within quarters runs beside the dot products, and one across them
// takes a dot product's place.
#if defined(FLASHRT_CPU_BYTE_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_BYTE_VECTORS_INL_H
#undef FLASHRT_CPU_BYTE_VECTORS_INL_H
#else
#define FLASHRT_CPU_BYTE_VECTORS_INL_H
#endif

#include "cpu/Elements-inl.h"

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// sums += the products of the lane's four unsigned bytes in `a` and its four signed ones in `b`.
/// It is volatile because a compiler that reorders these spills their sums.
HWY_INLINE void addDots(Bits &sums, Bits a, Bits b) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
}

HWY_INLINE Vector toFloat(Bits whole) { return hn::ConvertTo(f32, whole); }

/// The number that limbs stand for, lowest first. The two highest limbs' sums of up to 256 products
/// fit one integer.
template <int Limbs>
HWY_INLINE Vector joinLimbs(const Bits (&limbs)[Limbs]) {
  const Vector high = toFloat(hn::Add(hn::ShiftLeft<8>(limbs[Limbs - 1]), limbs[Limbs - 2]));
  return Limbs == 2 ? high : hn::MulAdd(high, splat(256), toFloat(limbs[0]));
}

/// Adds each two neighbouring quarters of `a`, and then of `b`.
HWY_INLINE Vector addQuarters(Vector a, Vector b) {
  return hn::Add(Vector{_mm512_shuffle_f32x4(a.raw, b.raw, 0x88)},
                 Vector{_mm512_shuffle_f32x4(a.raw, b.raw, 0xdd)});
}

/// In each four lanes, lane n gets byte n of all four.
HWY_INLINE Bits toLimbs(Bits words) {
  return Bits{_mm512_shuffle_epi8(
      words.raw, _mm512_set4_epi32(0x0f0b0703, 0x0e0a0602, 0x0d090501, 0x0c080400))};
}

/// Transposes 4 x 4 words in each quarter.
HWY_INLINE void transposeInQuarters(Bits (&rows)[4]) {
  const __m512i a = _mm512_unpacklo_epi32(rows[0].raw, rows[1].raw);
  const __m512i b = _mm512_unpackhi_epi32(rows[0].raw, rows[1].raw);
  const __m512i c = _mm512_unpacklo_epi32(rows[2].raw, rows[3].raw);
  const __m512i d = _mm512_unpackhi_epi32(rows[2].raw, rows[3].raw);
  rows[0].raw = _mm512_unpacklo_epi64(a, c);
  rows[1].raw = _mm512_unpackhi_epi64(a, c);
  rows[2].raw = _mm512_unpacklo_epi64(b, d);
  rows[3].raw = _mm512_unpackhi_epi64(b, d);
}

/// Transposes 4 x 4 quarters.
HWY_INLINE void transposeQuarters(Bits (&rows)[4]) {
  const __m512i a = _mm512_shuffle_i32x4(rows[0].raw, rows[1].raw, 0x44);
  const __m512i b = _mm512_shuffle_i32x4(rows[0].raw, rows[1].raw, 0xee);
  const __m512i c = _mm512_shuffle_i32x4(rows[2].raw, rows[3].raw, 0x44);
  const __m512i d = _mm512_shuffle_i32x4(rows[2].raw, rows[3].raw, 0xee);
  rows[0].raw = _mm512_shuffle_i32x4(a, c, 0x88);
  rows[1].raw = _mm512_shuffle_i32x4(a, c, 0xdd);
  rows[2].raw = _mm512_shuffle_i32x4(b, d, 0x88);
  rows[3].raw = _mm512_shuffle_i32x4(b, d, 0xdd);
}

/// In each quarter, lane l of vector v gets byte 4 v + l of each of the four.
HWY_INLINE void interleaveBytes(Bits (&rows)[4]) {
  const __m512i a = _mm512_unpacklo_epi8(rows[0].raw, rows[1].raw);
  const __m512i b = _mm512_unpackhi_epi8(rows[0].raw, rows[1].raw);
  const __m512i c = _mm512_unpacklo_epi8(rows[2].raw, rows[3].raw);
  const __m512i d = _mm512_unpackhi_epi8(rows[2].raw, rows[3].raw);
  rows[0].raw = _mm512_unpacklo_epi16(a, c);
  rows[1].raw = _mm512_unpackhi_epi16(a, c);
  rows[2].raw = _mm512_unpacklo_epi16(b, d);
  rows[3].raw = _mm512_unpackhi_epi16(b, d);
}

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif // FLASHRT_CPU_BYTE_VECTORS_INL_H
