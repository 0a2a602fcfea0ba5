#include "cuda/Plan.h"

#include "cuda/Images.h"
#include "cuda/KeyNormPass.h"
#include "cuda/Schedule.h"
#include "cuda/TensorMaps.h"

#include <algorithm>

namespace flashrt::cuda {
namespace {

Status scheduleFor(const Variant &variant, const CardProperties &card, Arguments &args) {
  const Problem &problem = args.problem;
  const bool stacksHeads = variant.family != Family::Hopper && problem.dropout == 0;
  return scheduleTiles(problem, card, stacksHeads ? problem.groupSize() : 1, variant.tiling.rows,
                       args.schedule);
}

/// `args` is the kernel's parameter, so it may be of a derived type.
Status launchForward(const Card &card, const Variant &variant, int64_t blocks, Arguments &args) {
  const Problem &problem = args.problem;
  const std::array<int64_t, 3> grid{blocks, args.partials.splits,
                                    ceilDiv(problem.value_width, variant.tiling.valueWidth)};
  return card.launch({imageOf(variant, problem.query.dtype), variant.name, grid,
                      variant.tiling.warps, variant.sharedBytes()},
                     &args, problem.stream);
}

} // namespace

Status Plan::choose(const Problem &problem, const CardProperties &card, Tilings among) {
  FLASHRT_TRY(chooseVariant(problem, card, variant, among));
  args = argumentsFor(problem, variant->family);
  args.partials = {.splits = 1, .pitch = int(2 * ceilDiv(problem.value_width, 2))};
  return scheduleFor(*variant, card, args);
}

Status Plan::prepare(const Problem &problem, const CardProperties &card, uint64_t available) {
  FLASHRT_TRY(choose(problem, card, Tilings::Any));
  normBytes = keyNormBytes(problem) <= available ? keyNormBytes(problem) : 0;
  available -= normBytes;
  const uint64_t ownLse = problem.lse.data ? 0 : 16 * ceilDiv(totalRows(problem), 4);
  const bool canRecheck = ownLse <= available;
  if (problem.hasSecondPass() && !canRecheck)
    FLASHRT_TRY(choose(problem, card, Tilings::General));

  // A general kernel rounds scores in its first pass, even over a part of the keys.
  const bool general = variant->tiling.general;
  const bool leavesRows = general ? problem.weighsHiddenKeys() : problem.hasSecondPass();
  if (leavesRows)
    available = canRecheck ? available - ownLse : 0;
  if (variant->family == Family::Hopper) {
    persistent = args.schedule.items() > card.multiprocessors && available >= sizeof(int);
  } else {
    args.partials.splits = chooseSplits(card);
    while (scheduleBytes() > available)
      --args.partials.splits;
  }

  if (!leavesRows || (general && args.partials.splits == 1))
    return {};
  lseBytes = ownLse;
  return chooseVariant(problem, card, rechecker, Tilings::General);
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

uint64_t Plan::scheduleBytes() const {
  if (persistent)
    return sizeof(int);
  const Partials &partials = args.partials;
  const uint64_t perSplit = partials.pitch * sizeof(float) + sizeof(RowStats);
  return partials.splits > 1 ? totalRows(args.problem) * partials.splits * perSplit : 0;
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

/// Persistent blocks take their items from a counter in `memory`. Without one there is a block for
/// each item, and the card's own scheduler balances them.
Status Plan::runHopper(const Card &card, char *memory) const {
  HopperArguments hopper{args};
  FLASHRT_TRY(encodeTensorMaps(hopper, variant->tiling));
  if (!persistent)
    return launchForward(card, *variant, args.schedule.items(), hopper);
  hopper.itemsTaken = reinterpret_cast<int *>(memory);
  FLASHRT_TRY_DRIVER(cuMemsetD32Async, reinterpret_cast<CUdeviceptr>(memory), 0, 1,
                     static_cast<CUstream>(args.problem.stream));
  return launchForward(card, *variant, card.properties().multiprocessors, hopper);
}

Status Plan::runSplit(const Card &card, char *memory) {
  const Problem &problem = args.problem;
  Partials &partials = args.partials;
  partials.sums = reinterpret_cast<float *>(memory);
  partials.stats = reinterpret_cast<RowStats *>(
      partials.sums + totalRows(problem) * partials.splits * partials.pitch);
  const int64_t items = args.schedule.items();
  FLASHRT_TRY(launchForward(card, *variant, items, args));
  const std::array grid{items, ceilDiv(rowsPerItem(), kMergeWarps),
                        ceilDiv(problem.value_width, 32)};
  return card.launch({flashrt_image_plain, "merge", grid, kMergeWarps, 0}, &args, problem.stream);
}

Status Plan::recheck(const Card &card) const {
  Arguments own = args;
  own.partials.splits = 1;
  own.rechecks = true;
  FLASHRT_TRY(scheduleFor(*rechecker, card.properties(), own));
  return launchForward(card, *rechecker, own.schedule.items(), own);
}

Status Plan::run(const Card &card) {
  Problem &problem = args.problem;
  char *memory = static_cast<char *>(problem.workspace);
  if (normBytes > 0)
    FLASHRT_TRY(launchKeyNorms(card, memory, args));
  memory += normBytes;
  if (lseBytes > 0) { // Rows lie in the order of WorkItem::serial.
    const int64_t heads = problem.query_heads;
    problem.lse = {memory, FLASHRT_F32, 0, {problem.query_length * heads, 1, heads, 0}};
  }
  memory += lseBytes;

  if (problem.probabilities.data)
    FLASHRT_TRY(storeProbabilities(card));
  if (variant->family == Family::Hopper)
    FLASHRT_TRY(runHopper(card, memory));
  else if (args.partials.splits > 1)
    FLASHRT_TRY(runSplit(card, memory));
  else
    FLASHRT_TRY(launchForward(card, *variant, args.schedule.items(), args));
  return rechecker ? recheck(card) : Status{};
}

} // namespace flashrt::cuda
