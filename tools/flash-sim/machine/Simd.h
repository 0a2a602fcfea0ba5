// The few operations that compilers do not find in a plain loop over lanes.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#if defined(__AVX2__) && defined(__F16C__) && defined(__FMA__)
#define FLASH_SIM_X86 1
#include <immintrin.h>
#endif

namespace flashsim::simd {

#if defined(FLASH_SIM_X86) && defined(__AVX512F__)
inline constexpr int kWidth = 16;
#elif defined(FLASH_SIM_X86)
inline constexpr int kWidth = 8;
#else
inline constexpr int kWidth = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kWidth)));
using Words = uint32_t __attribute__((vector_size(4 * kWidth)));
using Halves = uint16_t __attribute__((vector_size(2 * kWidth)));

template <class Vector>
Vector load(const void *from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
void store(void *to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// fromF16 and toF16  convert, rounding to nearest.
// repeatQuad         repeats four floats across the vector.
// spreadInQuads<I>   copies element I of each group of four over that group.
// multiplyAdd        may or may not round its product.
#if defined(FLASH_SIM_X86) && defined(__AVX512F__)
// The masked spellings avoid a false warning from g++ 12 about the plain ones.
inline Floats fromF16(Halves h) { return _mm512_maskz_cvtph_ps(0xffff, (__m256i)h); }
inline Halves toF16(Floats f) { return (Halves)_mm512_maskz_cvtps_ph(0xffff, f, 0); }
inline Floats repeatQuad(const float *p) {
  return _mm512_maskz_broadcast_f32x4(0xffff, _mm_loadu_ps(p));
}
template <int I>
Floats spreadInQuads(Floats f) {
  return _mm512_maskz_permute_ps(0xffff, f, I * 0x55);
}
inline Floats multiplyAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
#elif defined(FLASH_SIM_X86)
inline Floats fromF16(Halves h) { return _mm256_cvtph_ps((__m128i)h); }
inline Halves toF16(Floats f) { return (Halves)_mm256_cvtps_ph(f, 0); }
inline Floats repeatQuad(const float *p) {
  return _mm256_broadcast_ps(reinterpret_cast<const __m128 *>(p));
}
template <int I>
Floats spreadInQuads(Floats f) {
  return _mm256_permute_ps(f, I * 0x55);
}
inline Floats multiplyAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
#else
inline Floats fromF16(Halves h) {
  Floats f = {};
  for (int i = 0; i < kWidth; ++i)
    f[i] = std::bit_cast<_Float16, uint16_t>(+h[i]);
  return f;
}
inline Halves toF16(Floats f) {
  Halves h = {};
  for (int i = 0; i < kWidth; ++i)
    h[i] = std::bit_cast<uint16_t>(_Float16(f[i]));
  return h;
}
inline Floats repeatQuad(const float *p) { return load<Floats>(p); }
template <int I>
Floats spreadInQuads(Floats f) {
  return Floats{f[I], f[I], f[I], f[I]};
}
inline Floats multiplyAdd(Floats a, Floats b, Floats c) { return a * b + c; }
#endif

/// The low (0) or high (1) half of each word, as a float.
template <bool BFloat>
Floats widen(Words words, int element) {
  if constexpr (BFloat)
    return (Floats)(element ? words & 0xffff0000 : words << 16);
  else
    return fromF16(__builtin_convertvector(element ? words >> 16 : words, Halves));
}

/// The top bits of 32 words.
inline uint32_t signBits(const uint32_t *words) {
  uint32_t bits = 0;
#ifdef FLASH_SIM_X86
  for (int i = 0; i < 32; i += 8)
    bits |= uint32_t(_mm256_movemask_ps(load<__m256>(words + i))) << i;
#else
  for (int i = 0; i < 32; ++i)
    bits |= words[i] >> 31 << i;
#endif
  return bits;
}

/// Which of 32 words equal `value`.
inline uint32_t equalBits(const uint32_t *words, uint32_t value) {
  uint32_t equal[32];
  for (int i = 0; i < 32; ++i)
    equal[i] = -uint32_t(words[i] == value);
  return signBits(equal);
}

/// Transposes 4 rows of 8 words into 8 rows of 4, taking the columns in the order 0 4 1 5 2 6 3 7.
inline void transposeWords(const uint32_t *from, uint32_t *to) {
  const auto source = [](int i) { return 8 * (i % 4) + 4 * (i / 4 % 2) + i / 8; };
#if defined(FLASH_SIM_X86) && defined(__AVX512F__)
  for (int first = 0; first < 32; first += kWidth) {
    Words indices = {};
    for (int i = 0; i < kWidth; ++i)
      indices[i] = source(first + i);
    store(to + first, _mm512_permutex2var_epi32(load<__m512i>(from), (__m512i)indices,
                                                load<__m512i>(from + kWidth)));
  }
#else
  for (int i = 0; i < 32; ++i)
    to[i] = from[source(i)];
#endif
}

/// Transposes an 8 x 8 matrix of 16-bit elements in place.
inline void transposeHalves(uint32_t *matrix) {
  using Row = uint16_t __attribute__((vector_size(16)));
  Row rows[8], mixed[8];
  for (int i = 0; i < 8; ++i)
    rows[i] = load<Row>(matrix + 4 * i);
  for (int round = 0; round < 3; ++round) { // Each rotates an element's 6-bit index by one.
    for (int i = 0; i < 4; ++i) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    for (int i = 0; i < 8; ++i)
      rows[i] = mixed[i];
  }
  for (int i = 0; i < 8; ++i)
    store(matrix + 4 * i, rows[i]);
}

} // namespace flashsim::simd
