// A warp's matrix products on mma.sync.
#ifndef FLASHRT_CUDA_KERNELS_PRODUCTS_CUH
#define FLASHRT_CUDA_KERNELS_PRODUCTS_CUH

#include "SharedTile.cuh"

namespace flashrt::cuda {

/// sum += A . transpose(B), where A is the warp's rows of `a`, which begin at `firstRow`.
template <Element E, int kRows, int kColumns, int kHeight, int kDepth>
FLASHRT_DEVICE void addProductTransposed(Fragment<kRows, kColumns> &sum,
                                         SharedTile<kHeight, kDepth> a, int firstRow,
                                         SharedTile<kColumns, kDepth> b) {
  const int lane = laneIndex();
  const uint32_t aRow = a.address(firstRow + lane % 16, lane / 16);
  const uint32_t bRow = b.address(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    Matrices left[kRows / 16];
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m)
      left[m] = loadMatrices(a.moved(aRow, 16 * m, 2 * k));
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n) {
      const Matrices right = loadMatrices(b.moved(bRow, 16 * n, 2 * k));
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m)
        sum.template addBlock<E>(m, n, left[m], right);
    }
  }
}

/// sum += A . B, with A rounded from registers.
template <Element E, int kRows, int kColumns, int kDepth>
FLASHRT_DEVICE void addProduct(Fragment<kRows, kColumns> &sum, const Fragment<kRows, kDepth> &a,
                               SharedTile<kDepth, kColumns> b) {
  const uint32_t bRow = b.address(laneIndex() % 16, laneIndex() / 16);
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    Matrices left[kRows / 16];
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m)
      left[m] = a.template operand<E>(m, k);
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n) {
      const Matrices right = loadMatrices</*kTransposed=*/true>(b.moved(bRow, 16 * k, 2 * n));
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m)
        sum.template addBlock<E>(m, n, left[m], right);
    }
  }
}

/// sum += transpose(A) . B, where A is 16 columns of `a` from `half + firstColumn` on. The constant
/// `half` says in which half of the tile they lie.
template <Element E, int kColumns, int kDepth, int kWidth>
FLASHRT_DEVICE void addTransposedProduct(Fragment<16, kColumns> &sum, SharedTile<kDepth, kWidth> a,
                                         int half, int firstColumn,
                                         SharedTile<kDepth, kColumns> b) {
  const int lane = laneIndex();
  const uint32_t aRow = a.address(lane % 8 + lane / 16 * 8, firstColumn / 8 + lane / 8 % 2);
  const uint32_t bRow = b.address(lane % 16, lane / 16);
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    const Matrices left = loadMatrices</*kTransposed=*/true>(a.moved(aRow, 16 * k, half / 8));
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n)
      sum.template addBlock<E>(0, n, left,
                               loadMatrices</*kTransposed=*/true>(b.moved(bRow, 16 * k, 2 * n)));
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_PRODUCTS_CUH
