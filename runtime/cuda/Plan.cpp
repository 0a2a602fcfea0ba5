#include "cuda/Plan.h"

#include "cuda/Images.h"
#include "cuda/Schedule.h"
#include "cuda/TensorMaps.h"

#include <algorithm>

namespace flashrt::cuda {

Status Plan::prepare(const Problem &problem, const CardProperties &card, uint64_t workspaceSize) {
  FLASHRT_TRY(chooseVariant(problem, card, variant));
  args.problem = problem;
  args.keyLayout = keyLayoutOf(problem);
  const bool stacksHeads = !variant->isHopper() && problem.dropout == 0;
  FLASHRT_TRY(scheduleTiles(problem, card, stacksHeads ? problem.groupSize() : 1,
                            variant->tiling.rows, args.schedule));

  if (variant->isHopper()) {
    persistent = args.schedule.items() > card.multiprocessors && workspaceSize >= sizeof(int);
    args.partials.splits = 1;
    return {};
  }
  args.partials.pitch = 2 * ceilDiv(problem.value_width, 2);
  args.partials.splits = chooseSplits(card);
  while (this->workspaceSize() > workspaceSize)
    --args.partials.splits;
  return {};
}

/// With few work items, splitting aims at two rounds of two blocks on each multiprocessor. A part
/// keeps at least 16 keys for each row, so that its result is small beside its keys and values.
int64_t Plan::chooseSplits(const CardProperties &card) const {
  const Problem &problem = args.problem;
  const int64_t inSight = mostKeysSeen(problem, problem.query_length);
  const int64_t most = inSight / std::max<int64_t>(kMinSplitKeys, 16 * rowsPerItem());
  return std::max<int64_t>(
      std::min<int64_t>(4 * card.multiprocessors / args.schedule.items(), most), 1);
}

int64_t Plan::rowsPerItem() const {
  const Schedule &schedule = args.schedule;
  return std::min<int64_t>(schedule.tileRows,
                           args.problem.query_length * schedule.stackedHeads.value);
}

uint64_t Plan::workspaceSize() const {
  if (persistent)
    return sizeof(int);
  const Partials &partials = args.partials;
  const uint64_t perSplit = partials.pitch * sizeof(float) + sizeof(RowStats);
  return partials.splits > 1
             ? totalRows(args.problem) * (partials.splits * perSplit + sizeof(float))
             : 0;
}

void Plan::layOutPartials() {
  Partials &partials = args.partials;
  const int64_t slots = totalRows(args.problem) * partials.splits;
  partials.sums = static_cast<float *>(args.problem.workspace);
  partials.stats = reinterpret_cast<RowStats *>(partials.sums + slots * partials.pitch);
  partials.peaks = reinterpret_cast<float *>(partials.stats + slots);
}

Status Plan::launchForward(const Card &card, int64_t blocks, void *parameter) const {
  const Problem &problem = args.problem;
  const Tiling &tiling = variant->tiling;
  const std::array<int64_t, 3> grid{blocks, args.partials.splits,
                                    ceilDiv(problem.value_width, tiling.valueWidth)};
  return card.launch({variant->family.image(problem.query.dtype), variant->name, grid, tiling.warps,
                      variant->sharedBytes()},
                     parameter, problem.stream);
}

/// Persistent blocks take their items from a counter in the workspace. Without one there is a block
/// for each item, and the card's own scheduler balances them.
Status Plan::runHopper(const Card &card) const {
  const Problem &problem = args.problem;
  HopperArguments hopper{args};
  FLASHRT_TRY(encodeTensorMaps(hopper, variant->tiling));
  if (!persistent)
    return launchForward(card, args.schedule.items(), &hopper);
  hopper.itemsTaken = static_cast<int *>(problem.workspace);
  FLASHRT_TRY_DRIVER(cuMemsetD32Async, reinterpret_cast<CUdeviceptr>(problem.workspace), 0, 1,
                     static_cast<CUstream>(problem.stream));
  return launchForward(card, card.properties().multiprocessors, &hopper);
}

Status Plan::storeProbabilities(const Card &card) const {
  const Problem &problem = args.problem;
  Arguments own = args;
  FLASHRT_TRY(scheduleTiles(problem, card.properties(), 1, kPlainTiling.rows, own.schedule));
  const std::array<int64_t, 3> grid{own.schedule.items(), 1, 1};
  FLASHRT_TRY(card.launch({flashrt_image_plain, "clear_probabilities", grid, kPlainTiling.warps, 0},
                          &own, problem.stream));
  return card.launch(
      {flashrt_image_plain, "probabilities", grid, kPlainTiling.warps, kPlainSharedBytes}, &own,
      problem.stream);
}

Status Plan::run(const Card &card) {
  if (args.problem.probabilities.data)
    FLASHRT_TRY(storeProbabilities(card));
  if (variant->isHopper())
    return runHopper(card);
  const Problem &problem = args.problem;
  const int64_t items = args.schedule.items();
  if (args.partials.splits == 1)
    return launchForward(card, items, &args);

  layOutPartials();
  FLASHRT_TRY(launchForward(card, items, &args));
  const std::array grid{items, ceilDiv(rowsPerItem(), kMergeWarps),
                        ceilDiv(problem.value_width, 32)};
  FLASHRT_TRY(
      card.launch({flashrt_image_plain, "merge", grid, kMergeWarps, 0}, &args, problem.stream));
  if (problem.empty_rows == FLASHRT_EMPTY_ROWS_ZERO)
    return {};

  // Only now is it known which rows are starved.
  args.partials.splits = 1;
  args.onlyStarvedRows = true;
  return launchForward(card, items, &args);
}

} // namespace flashrt::cuda
