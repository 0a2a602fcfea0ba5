// A warp's part in copying tiles of K and V to shared memory.
#ifndef FLASHRT_CUDA_KERNELS_KEYCOPIER_CUH
#define FLASHRT_CUDA_KERNELS_KEYCOPIER_CUH

#include "KeyRows.cuh"
#include "SharedTile.cuh"
#include "Tiles.cuh"

namespace flashrt::cuda {

/// Each warp copies `kWarpKeys` rows of a tile.
template <int kWarpKeys, bool kMayBePaged, class Recall>
class KeyCopier {
public:
  FLASHRT_DEVICE KeyCopier(const Recall &recall, int warp)
      : recall(recall), layout(recall.args.keyLayout), firstRow(warp * kWarpKeys) {}

  /// Reads the page ids for the copies of `step`, so that those need not wait for them.
  FLASHRT_DEVICE void lookUpPages(Step step) {
    if (isPaged())
      page = recall.source().pageOf(layout, laneKey(step), recall().keys.end);
  }

  template <class Lane, class Tile>
  FLASHRT_DEVICE void startKeys(const Lane &own, Tile tile, Step step) const {
    start(own, tile, recall.source().keys(layout), step, recall.args.problem.key_width);
  }

  template <class Lane, class Tile>
  FLASHRT_DEVICE void startValues(const Lane &own, Tile tile, Step step) const {
    start(own, tile, recall.source().values(layout), step, recall.args.problem.value_width);
  }

private:
  FLASHRT_DEVICE bool isPaged() const { return kMayBePaged && layout.paged; }
  FLASHRT_DEVICE int laneKey(Step step) const {
    return step.position() + unhoisted(firstRow) + laneIndex() % kWarpKeys;
  }

  /// Gaps become zeros, because even a weight of zero would pass on a NaN.
  template <class Lane, class Tile>
  FLASHRT_DEVICE void start(const Lane &own, Tile tile, const KeyRows &rows, Step step,
                            int width) const {
    const bool gaps = step.kind().has(TileClass::kHasGaps);
    if (isPaged() || gaps) {
      const int key = laneKey(step);
      const bool present = !gaps || recall().reads(key);
      const char *row = kMayBePaged ? rows.at(key, page) : rows.unpaged(key);
      tile.template startGather<kWarpKeys>(firstRow, present ? row : nullptr, width);
    } else {
      const LanePlaces lane = own.places();
      const char *row = rows.unpaged(step.position() + firstRow + lane.copiedRow());
      tile.template startLoad<kWarpKeys>(lane, firstRow, row + lane.copiedByte, rows.strides.row,
                                         width);
    }
  }

  const Recall &recall;
  const KeyLayout &layout;
  const int firstRow;
  int page = 0; ///< Of this lane's key.
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_KEYCOPIER_CUH
