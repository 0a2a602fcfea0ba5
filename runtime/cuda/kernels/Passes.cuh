// The passes that a block makes over its keys. The first visits only what its rows see. If that
// leaves a row that is not clear (common/EmptyRows.h), a second visits all keys, and only such rows
// take its results. A tall tiling, or a launch that splits keys, leaves that to one that rechecks.
#ifndef FLASHRT_CUDA_KERNELS_PASSES_CUH
#define FLASHRT_CUDA_KERNELS_PASSES_CUH

#include "Bounds.cuh"

namespace flashrt::cuda {

/// For a warp's `kRows` rows. `kGeneral` is Tiling::general. The whole block calls everything.
template <int kRows, bool kGeneral>
class Passes {
public:
  /// Nothing may lie in shared memory yet.
  FLASHRT_DEVICE Passes(const WorkItem &work, int firstRow)
      : problem(work.args.problem), firstRow(firstRow),
        mayRepeat(kGeneral && work.args.partials.slots == 0),
        bounds(mayRepeat ? Bounds<kRows>(work, firstRow) : Bounds<kRows>()),
        busy(warpMin(firstRow < work.rows)) {}

  /// Whether this launch rechecks, and finds that every row is clear.
  FLASHRT_DEVICE bool areNeedless(const WorkItem &work) const {
    return kGeneral && work.args.rechecks && !bounds.doubtfulRows(work, firstRow).anyInBlock();
  }

  FLASHRT_DEVICE bool isSecond() const { return kGeneral && second; }
  /// Whether this pass takes the mean of the values.
  FLASHRT_DEVICE bool averages() const {
    return isSecond() && problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
  }
  /// If not, the warp only helps to copy.
  FLASHRT_DEVICE bool warpHasRows() const { return busy; }

  /// The rows that take this pass's results.
  FLASHRT_DEVICE RowSet rows(const WorkItem &work) const {
    return isSecond() ? unclear : RowSet::all<kRows>(work, unhoisted(firstRow));
  }

  /// Ends a pass, and if another is needed, widens the work item to all keys.
  template <bool kExact, class Recall>
  FLASHRT_DEVICE bool repeat(const Softmax<kRows, kExact> &softmax, Recall &recall,
                             bool readsPadding) {
    if (!mayRepeat || second || !problem.weighsHiddenKeys())
      return false;
    unclear = bounds.rowsOverAllKeys(softmax, recall(), unhoisted(firstRow));
    if (!unclear.anyInBlock())
      return false;
    second = true;
    busy = unclear.anyInWarp();
    recall.change([&](WorkPlace &place) {
      place.keys = place.allKeys();
      place.overAllKeys = true;
      place.readsPadding = readsPadding;
    });
    return true;
  }

private:
  const Problem &problem;
  const int firstRow;
  const bool mayRepeat;
  const Bounds<kRows> bounds;
  unsigned busy; ///< As a word from warpMin() it lies in a uniform register; a bool is spilled.
  bool second = false;
  RowSet unclear;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_PASSES_CUH
