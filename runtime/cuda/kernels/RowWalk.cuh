// The rows that have a part in one tile of keys, in the order in which the kernel for dK and dV
// takes them: head by head of the group, and within a head from the first query on.
#ifndef FLASHRT_CUDA_KERNELS_ROWWALK_CUH
#define FLASHRT_CUDA_KERNELS_ROWWALK_CUH

#include "ScoreGradients.cuh"

namespace flashrt::cuda {

/// Walks along tiles of `kRows` rows: those that are not hidden, and those with a row that is
/// computed over all keys. What it recalls has the tile's live keys, and the group's first head.
/// Every warp takes the same steps.
///
/// Within a run of like tiles, a step only moves three pointers on. A tile with too few rows has a
/// class of its own, and so starts a run.
template <int kRows, int kKeys, class Recall>
class RowWalk : Walk<kRows> {
public:
  /// The warp differentiates the 16 rows from `firstRow` of each tile.
  FLASHRT_DEVICE RowWalk(const BackwardArguments &args, const Recall &recall, int firstRow)
      : args(args), recall(recall), firstRow(firstRow) {
    jump(0);
  }

  const BackwardArguments &args;
  Step step;
  const char *queries; ///< Where the tile's first row begins, in a tensor of 16-bit elements.
  const char *gradOutputs;
  LaneTerms terms;

  /// The tile as a work item.
  FLASHRT_DEVICE WorkItem operator()() const { return itemAt(step.position()); }

  FLASHRT_DEVICE void advance() {
    if (!this->continues(step))
      return jump(this->endOfRun());
    step = this->within(step);
    queries += args.problem.query.strides[2] * (2 * kRows);
    gradOutputs += args.problem.grad_output.strides[2] * (2 * kRows);
    laneTerms += args.problem.query_heads * kRows;
    terms = {{laneTerms[0], laneTerms[8 * args.problem.query_heads]}};
  }

private:
  FLASHRT_DEVICE WorkItem itemAt(int row) const {
    WorkItem work = recall();
    work.firstHead += head;
    work.firstRow = row;
    work.rows = min(int(work.sequence.queries.count) - row, kRows);
    return work;
  }

  /// Here the gaps are rows past the last. Those of K and V were dealt with at the start.
  FLASHRT_DEVICE TileClass classOf(int row) const {
    WorkItem work = itemAt(row);
    if (__any_sync(kAllLanes, work.overAllKeys)) {
      uint32_t flags = 0;
#pragma unroll 4
      for (int index = 0; index < kRows; ++index)
        flags |= args.terms[work.serial(work.row(index))].flags;
      work.overAllKeys = flags & RowTerms::kOverAllKeys;
    }
    const int bits = classify<kKeys>(work, work.keys.begin & -kKeys).bits & ~TileClass::kHasGaps;
    return {work.rows < kRows && bits != TileClass::kHidden ? bits | TileClass::kHasGaps : bits};
  }

  /// Starts the next run, from `row` of this head on.
  FLASHRT_DEVICE void jump(int row) {
    const WorkItem all = recall();
    const Range seeing = all.overAllKeys
                             ? Range{0, all.sequence.queries.count}
                             : queriesSeeingAny(all.sequence, {all.keys.begin, all.keys.end});
    const int end = all.keys.empty() ? 0 : int(seeing.end);
#pragma unroll 1
    for (;; ++head, row = 0) {
      step = this->seek(max(row, int(seeing.begin)), end, [&](int at) { return classOf(at); });
      if (step || head + 1 >= args.groupSize)
        break;
    }
    WorkItem work = (*this)();
    work.rows = step ? work.rows : 0;
    terms = LaneTerms::load(args, work, firstRow);
    const Row first{work.firstRow, work.firstHead};
    queries = work.address(args.problem.query, first, 2);
    gradOutputs = work.address(args.problem.grad_output, first, 2);
    laneTerms = args.terms + work.serial({first.query + firstRow + fragmentRow(0), first.head});
  }

  const Recall &recall;
  const int firstRow;
  int head = 0; ///< Within the group.
  const RowTerms *laneTerms;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_ROWWALK_CUH
