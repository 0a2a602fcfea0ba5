// Which keys of a partial tile a warp's rows see.
#ifndef FLASHRT_CUDA_KERNELS_MASK_CUH
#define FLASHRT_CUDA_KERNELS_MASK_CUH

#include "Fragment.cuh"
#include "OperandMask.cuh"
#include "Tiles.cuh"

namespace flashrt::cuda {

/// Bit c stands for a lane's column c of a Fragment.
using Columns = uint32_t;

template <int kColumns>
FLASHRT_DEVICE void keepColumns(float (&row)[kColumns], Columns kept, float otherwise) {
#pragma unroll
  for (int c = 0; c < kColumns; ++c)
    row[c] = kept & 1U << c ? row[c] : otherwise;
}

/// The columns before `key`, in a tile of `kKeys` from `firstKey`.
template <int kKeys>
FLASHRT_DEVICE Columns columnsBelow(int key, int firstKey) {
  const int distance = min(max(key - firstKey - fragmentColumn(0), 0), kKeys);
  return Columns((uint64_t{1} << (2 * (distance / 8) + min(distance % 8, 2))) - 1);
}

/// A warp's part of a tile.
struct TilePlace {
  int firstRow; ///< Within the work item.
  int firstKey;
  TileClass kind;
};

/// What each of a lane's rows sees of a tile of `kRows` by `kKeys`.
template <int kRows, int kKeys>
struct Mask {
  static_assert(kKeys <= 128, "Columns has 32 bits");

  Columns visible[kRows / 8];

  /// The whole warp calls this.
  static FLASHRT_DEVICE Mask of(const WorkItem &work, TilePlace tile) {
    const int firstRow = unhoisted(tile.firstRow);
    Mask mask;
#pragma unroll
    for (Columns &columns : mask.visible)
      columns = ~Columns{0};
    if (tile.kind.has(TileClass::kCutByOperands))
      mask.cutByOperands(work, firstRow, tile.firstKey);
    if (tile.kind.has(TileClass::kCutByPositions))
      mask.cutByPositions(work, firstRow, tile.firstKey);
    return mask;
  }

private:
  FLASHRT_DEVICE void cutByPositions(const WorkItem &work, int firstRow, int firstKey) {
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      const int query = work.row(firstRow + fragmentRow(r)).query;
      const KeySpan seen = work.keysSeenBy(query, query).within(work.keys);
      visible[r] &=
          columnsBelow<kKeys>(seen.end, firstKey) & ~columnsBelow<kKeys>(seen.begin, firstKey);
    }
  }

  FLASHRT_DEVICE void cutByOperands(const WorkItem &work, int firstRow, int firstKey) {
    const OperandMask<kRows> operands(work, work.row(firstRow + laneIndex() % kRows));
#pragma unroll 1
    for (int key = 0; key < kKeys; key += 32) {
      const uint32_t hidden = ~operands.allowedKeys(firstKey + key);
#pragma unroll
      for (int r = 0; r < kRows / 8; ++r) {
        // The lane's columns are two bits of each byte. The product lines them up in the top byte.
        const uint32_t pairs = fromLane(hidden, fragmentRow(r)) >> fragmentColumn(0) & 0x03030303;
        visible[r] &= ~(pairs * 0x01041040 >> 24 << key / 4);
      }
    }
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_MASK_CUH
