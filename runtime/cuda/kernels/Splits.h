// Into how many parts the keys of a work item are cut when too few items fill the card, as in
// Flash-Decoding. The host decides where it knows the lengths, and the card where they lie in
// tables, so device code may use all of this header.
#ifndef FLASHRT_CUDA_KERNELS_SPLITS_H
#define FLASHRT_CUDA_KERNELS_SPLITS_H

#include "common/Problem.h"

namespace flashrt::cuda {

/// A block takes at least this many keys when a range is split.
constexpr int kMinSplitKeys = 256;

/// A wave is the blocks that a card runs at once. Each number of waves up to this is tried.
constexpr int kMostWaves = 8;

/// The blocks that a way of splitting makes.
struct SplitLoad {
  int64_t blocks;
  int longest; ///< In keys.
};

struct SplitRule {
  int blocksPerWave;
  int waves;     ///< The most that are tried.
  int leastKeys; ///< Of a part.

  /// Each item gets its share of `count` waves, rounded down, so the parts of those that are split
  /// never overflow these waves. `total` is the keys of all items together.
  FLASHRT_HOST_DEVICE int partsOf(int keys, int64_t total, int count) const {
    const float share = float(keys) / float(total > 0 ? total : 1) * float(count * blocksPerWave);
    const int parts = int(share * (1 + 0x1p-20F)); // A whole share must not be rounded down.
    return int(clampIndex(parts, 1, keys < leastKeys ? 1 : keys / leastKeys));
  }

  /// Ranks the loads of different counts of waves, in keys that one block could take meanwhile. A
  /// last wave costs a whole one however poorly it is filled. Starting and merging a block is taken
  /// to cost half the least part, and each further wave must gain 3%.
  FLASHRT_HOST_DEVICE float cost(SplitLoad load, int64_t total, int count) const {
    const float overhead = 0.5F * float(leastKeys);
    const float inWaves =
        float(ceilDiv(load.blocks, blocksPerWave)) * (float(total) / float(load.blocks) + overhead);
    const float alone = float(load.longest) + overhead;
    return (inWaves > alone ? inWaves : alone) * (1 + 0.03F * float(count));
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SPLITS_H
