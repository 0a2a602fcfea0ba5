// The product at the heart of mma and wgmma, computed in the layout of their register fragments.
//
// A plane of packed 16-bit values is an 8 x 8 matrix in row-major order: lane 4g + t holds columns
// 2t and 2t + 1 of row g. For each 8 steps of k,
//   A has two such planes, for rows 0-7 and 8-15, whose columns are k;
//   B has one, whose rows are n and whose columns are k;
//   D has four planes of f32: lane 4g + t of plane 2h + j holds row 8h + g, column 2t + j.
#pragma once

#include "Settings.h"
#include "instructions/WorstRounding.h"
#include "machine/Simd.h"
#include "machine/Warp.h"

namespace flashsim {

/// The accumulator of a 16 x 8 tile.
class Accumulator {
public:
  static constexpr int kVectors = kLanes / simd::kWidth;

  /// A plane of A as floats: [k % 2] holds column k of each row at lane 4g + k / 2.
  struct Rows {
    simd::Floats columns[2][kVectors];
  };

  /// A plane of B as floats: the four values at [k % 2][8 * (k / 2) + 4j] are B(2t + j, k).
  struct alignas(Plane) Columns {
    float values[2][kLanes];
  };

  template <bool BFloat>
  static Rows widenA(const uint32_t *plane) {
    Rows rows;
    for (int v = 0; v < kVectors; ++v)
      for (int element = 0; element < 2; ++element)
        rows.columns[element][v] =
            simd::widen<BFloat>(simd::load<simd::Words>(plane + v * simd::kWidth), element);
    return rows;
  }

  template <bool BFloat>
  static Columns widenB(const uint32_t *plane) {
    Plane ordered;
    simd::transposeWords(plane, ordered.lanes);
    return std::bit_cast<Columns>(widenA<BFloat>(ordered.lanes));
  }

  void load(int plane, const uint32_t *from) {
    for (int v = 0; v < kVectors; ++v)
      sums[plane][v] = simd::load<simd::Floats>(from + v * simd::kWidth);
  }

  void store(int plane, uint32_t *to) const {
    for (int v = 0; v < kVectors; ++v)
      simd::store(to + v * simd::kWidth, sums[plane][v]);
  }

  /// Adds the products of 8 steps of k.
  [[gnu::always_inline]] void multiply(const Rows (&a)[2], const Columns &b) {
    if (truncates)
      return multiplyTruncating(a, b);
    for (int v = 0; v < kVectors; ++v) {
      multiplyPair<0>(a, b, v);
      multiplyPair<1>(a, b, v);
      multiplyPair<2>(a, b, v);
      multiplyPair<3>(a, b, v);
    }
  }

private:
  template <int Pair>
  [[gnu::always_inline]] void multiplyPair(const Rows (&a)[2], const Columns &b, int v) {
    for (int element = 0; element < 2; ++element)
      for (int half = 0; half < 2; ++half)
        for (int j = 0; j < 2; ++j)
          sums[2 * half + j][v] = simd::multiplyAdd(
              simd::spreadInQuads<Pair>(a[half].columns[element][v]),
              simd::repeatQuad(&b.values[element][8 * Pair + 4 * j]), sums[2 * half + j][v]);
  }

  [[gnu::always_inline]] void multiplyTruncating(const Rows (&a)[2], const Columns &b) {
    for (int v = 0; v < kVectors; ++v)
      for (int plane = 0; plane < 4; ++plane) {
        simd::Floats terms[9] = {sums[plane][v]};
        for (int element = 0; element < 2; ++element) {
          const simd::Floats row = a[plane / 2].columns[element][v];
          const float *column = &b.values[element][4 * (plane % 2)];
          terms[1 + element] = simd::spreadInQuads<0>(row) * simd::repeatQuad(column);
          terms[3 + element] = simd::spreadInQuads<1>(row) * simd::repeatQuad(column + 8);
          terms[5 + element] = simd::spreadInQuads<2>(row) * simd::repeatQuad(column + 16);
          terms[7 + element] = simd::spreadInQuads<3>(row) * simd::repeatQuad(column + 24);
        }
        sums[plane][v] = truncatedSum(terms);
      }
  }

  const bool truncates = settings().worstRounding;
  simd::Floats sums[4][kVectors];
};

} // namespace flashsim
