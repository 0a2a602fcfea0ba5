// A warp's f32 matrix in registers, laid out as the tensor cores leave it.
#ifndef FLASHRT_CUDA_KERNELS_FRAGMENT_CUH
#define FLASHRT_CUDA_KERNELS_FRAGMENT_CUH

#include "Instructions.cuh"

namespace flashrt::cuda {

/// Each row is spread over a quad of neighbouring lanes. A lane's row `r` is this row of the warp.
FLASHRT_DEVICE int fragmentRow(int r) { return 8 * r + laneIndex() / 4; }

/// A lane holds two columns out of every eight. Its column `c` lies this far past its first.
FLASHRT_DEVICE constexpr int columnStep(int c) { return 8 * (c / 2) + c % 2; }

/// A lane's column `c` is this column of the matrix.
FLASHRT_DEVICE int fragmentColumn(int c) { return 2 * (laneIndex() % 4) + columnStep(c); }

FLASHRT_DEVICE float quadMax(float x) {
  x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, 1));
  return fmaxf(x, __shfl_xor_sync(kAllLanes, x, 2));
}

FLASHRT_DEVICE float quadSum(float x) {
  x += __shfl_xor_sync(kAllLanes, x, 1);
  return x + __shfl_xor_sync(kAllLanes, x, 2);
}

/// Word i of the quad's lane t changes places with word t of its lane i.
FLASHRT_DEVICE void transposeInQuad(uint32_t (&words)[4]) {
  const int lane = laneIndex();
#pragma unroll
  for (int trade = 0; trade < 4; ++trade) { // First between neighbours, then between twos.
    const int distance = trade < 2 ? 1 : 2;
    uint32_t &low = words[trade < 2 ? 2 * trade : trade - 2];
    uint32_t &high = (&low)[distance];
    const bool isHigh = lane & distance;
    const uint32_t received = __shfl_xor_sync(kAllLanes, isHigh ? low : high, distance);
    low = isHigh ? received : low;
    high = isHigh ? high : received;
  }
}

template <class Number>
FLASHRT_DEVICE Number warpSum(Number x) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    x += __shfl_xor_sync(kAllLanes, x, distance);
  return x;
}

template <int kHeight, int kWidth>
struct Fragment {
  static constexpr int kRows = kHeight / 8;   ///< Per lane.
  static constexpr int kColumns = kWidth / 4; ///< Per lane.

  float at[kRows][kColumns];

  /// Replaces each element by `function(element, r, c)`.
  template <class Function>
  FLASHRT_DEVICE void transform(Function function) {
#pragma unroll
    for (int r = 0; r < kRows; ++r)
#pragma unroll
      for (int c = 0; c < kColumns; ++c)
        at[r][c] = function(at[r][c], r, c);
  }

  /// For the branch of a warp that skips a product. Left unset there, the last step's elements
  /// would count as live through all of a loop; and plain zeros would be set ahead of the branch.
  FLASHRT_DEVICE void discard() {
#pragma unroll
    for (int index = 0; index < kRows * kColumns; ++index)
      asm volatile("mov.b32 %0, 0;" : "=f"(at[index / kColumns][index % kColumns]));
  }

  /// Writes the matrix to rows that lie an even `pitch` apart.
  FLASHRT_DEVICE void put(float *rows, int pitch) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r)
#pragma unroll
      for (int c = 0; c < kColumns; c += 2)
        *reinterpret_cast<float2 *>(rows + fragmentRow(r) * pitch +
                                    fragmentColumn(c)) = {at[r][c], at[r][c + 1]};
  }

  /// Rounds the 16 x 16 block at (16 * down, 16 * across) into the left operand of a product. The
  /// two layouts agree, so no element changes lane.
  template <Element E>
  FLASHRT_DEVICE Matrices operand(int down, int across) const {
    Matrices block;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const float *pair = &at[2 * down + quarter % 2][4 * across + 2 * (quarter / 2)];
      block.at[quarter] = roundPair<E>(pair[0], pair[1]);
    }
    return block;
  }

  /// Adds a product of two 16 x 16 matrices to the block at (16 * down, 16 * across).
  template <Element E>
  FLASHRT_DEVICE void addBlock(int down, int across, const Matrices &left, const Matrices &right) {
    float *upper = &at[2 * down][4 * across];
    float *lower = &at[2 * down + 1][4 * across];
    multiplyAdd<E>(upper, lower, left, right.at[0], right.at[1]);
    multiplyAdd<E>(upper + 2, lower + 2, left, right.at[2], right.at[3]);
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_FRAGMENT_CUH
