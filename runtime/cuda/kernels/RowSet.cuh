// A choice among a warp's rows.
#ifndef FLASHRT_CUDA_KERNELS_ROWSET_CUH
#define FLASHRT_CUDA_KERNELS_ROWSET_CUH

#include "Fragment.cuh"
#include "WorkItem.cuh"

namespace flashrt::cuda {

/// Bit r stands for a lane's row r of a Fragment.
struct RowSet {
  uint32_t bits = 0;

  /// Those of the `kHeight` rows from `firstRow` that exist, and for which `predicate(r)` holds.
  template <int kHeight, class Predicate>
  static FLASHRT_DEVICE RowSet where(const WorkItem &work, int firstRow, Predicate predicate) {
    RowSet set;
#pragma unroll
    for (int r = 0; r < kHeight / 8; ++r)
      set.bits |= uint32_t{predicate(r) && firstRow + fragmentRow(r) < work.rows} << r;
    return set;
  }

  template <int kHeight>
  static FLASHRT_DEVICE RowSet all(const WorkItem &work, int firstRow) {
    return where<kHeight>(work, firstRow, [](int) { return true; });
  }

  FLASHRT_DEVICE bool has(int r) const { return bits & 1U << r; }

  /// Whether the warp's row number `laneIndex()` is chosen.
  FLASHRT_DEVICE bool hasLaneRow() const {
    return RowSet{__shfl_sync(kAllLanes, bits, laneIndex() % 8 * 4)}.has(laneIndex() / 8);
  }

  FLASHRT_DEVICE bool anyInWarp() const { return __any_sync(kAllLanes, bits); }

  /// The whole block calls this, and it is a barrier.
  FLASHRT_DEVICE bool anyInBlock() const { return anyThread(bits); }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_ROWSET_CUH
