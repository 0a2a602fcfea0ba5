// A warp's matrix products on mma.sync.
#ifndef FLASHRT_CUDA_KERNELS_PRODUCTS_CUH
#define FLASHRT_CUDA_KERNELS_PRODUCTS_CUH

#include "SharedTile.cuh"

namespace flashrt::cuda {

/// sum += A . transpose(B), where A is the rows of `a` from `firstRow`, and B those of `b` from
/// `firstColumn`.
template <Element E, int kRows, int kColumns, int kHeightOfA, int kHeightOfB, int kDepth>
FLASHRT_DEVICE void addProductTransposed(const LanePlaces &lane, Fragment<kRows, kColumns> &sum,
                                         SharedTile<kHeightOfA, kDepth> a, int firstRow,
                                         SharedTile<kHeightOfB, kDepth> b, int firstColumn = 0) {
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    Matrices left[kRows / 16];
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m)
      left[m] = loadMatrices(a.at(lane.down, firstRow + 16 * m, 2 * k));
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n) {
      const Matrices right = loadMatrices(b.at(lane.across, firstColumn + 16 * n, 2 * k));
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m)
        sum.template addBlock<E>(m, n, left[m], right);
    }
  }
}

/// sum += A . B, with A rounded from registers.
template <Element E, int kRows, int kColumns, int kDepth>
FLASHRT_DEVICE void addProduct(const LanePlaces &lane, Fragment<kRows, kColumns> &sum,
                               const Fragment<kRows, kDepth> &a, SharedTile<kDepth, kColumns> b) {
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    Matrices left[kRows / 16];
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m)
      left[m] = a.template operand<E>(m, k);
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n) {
      const Matrices right = loadMatrices</*kTransposed=*/true>(b.at(lane.down, 16 * k, 2 * n));
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m)
        sum.template addBlock<E>(m, n, left[m], right);
    }
  }
}

/// sum += transpose(A) . B, where A is 16 columns of `a` from `half + firstColumn` on. The constant
/// `half` says in which half of the tile they lie.
template <Element E, int kColumns, int kDepth, int kWidth>
FLASHRT_DEVICE void addTransposedProduct(const LanePlaces &lane, Fragment<16, kColumns> &sum,
                                         SharedTile<kDepth, kWidth> a, int half, int firstColumn,
                                         SharedTile<kDepth, kColumns> b) {
  const uint32_t place = lane.across ^ 2 * firstColumn;
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    const Matrices left = loadMatrices</*kTransposed=*/true>(a.at(place, 16 * k, half / 8));
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n)
      sum.template addBlock<E>(0, n, left,
                               loadMatrices</*kTransposed=*/true>(b.at(lane.down, 16 * k, 2 * n)));
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_PRODUCTS_CUH
