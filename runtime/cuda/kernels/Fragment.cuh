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

FLASHRT_DEVICE float warpSum(float x) {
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
