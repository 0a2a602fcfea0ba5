#include "cuda/Plan.h"

#include "cuda/Images.h"
#include "cuda/KeyNormPass.h"
#include "cuda/Schedule.h"
#include "cuda/TensorMaps.h"
#include "cuda/TileMapPass.h"

namespace flashrt::cuda {
namespace {

Status scheduleFor(const Variant &variant, const CardProperties &card, Arguments &args) {
  const Problem &problem = args.problem;
  const bool stacksHeads = variant.family != Family::Hopper && problem.dropout == 0;
  FLASHRT_TRY(scheduleTiles(problem, card, stacksHeads ? problem.groupSize() : 1,
                            variant.tiling.rows, args.schedule));
  if (variant.family == Family::Ampere && !variant.tiling.general)
    args.schedule.fewRows = variant.tiling.rows / 2;
  args.partials = {.wholeBlocks = args.schedule.items(), .splits = 1};
  return {};
}

/// `args` is the kernel's parameter, so it may be of a derived type.
Status launchForward(const Card &card, const Variant &variant, int64_t blocks, Arguments &args) {
  const Problem &problem = args.problem;
  const std::array<int64_t, 3> grid{blocks, 1,
                                    ceilDiv(problem.value_width, variant.tiling.valueWidth)};
  return card.launch({imageOf(variant, problem.query.dtype), variant.name, grid,
                      variant.tiling.warps, variant.sharedBytes(), variant.leastRegisters()},
                     &args, problem.stream);
}

} // namespace

Status Plan::choose(const Problem &problem, const CardProperties &card, Tilings among) {
  FLASHRT_TRY(chooseVariant(problem, card, variant, among));
  args = argumentsFor(problem, variant->family);
  return scheduleFor(*variant, card, args);
}

Status Plan::prepare(const Problem &problem, const CardProperties &card, uint64_t available) {
  FLASHRT_TRY(choose(problem, card, Tilings::Any));
  normBytes = keyNormBytes(problem) <= available ? keyNormBytes(problem) : 0;
  available -= normBytes;
  mapBytes = tileMapBytes(problem) <= available ? tileMapBytes(problem) : 0;
  available -= mapBytes;
  const uint64_t ownLse = problem.lse.data ? 0 : 16 * ceilDiv(totalRows(problem), 4);
  const bool canRecheck = ownLse <= available;
  if (problem.hasSecondPass() && !canRecheck)
    FLASHRT_TRY(choose(problem, card, Tilings::General));

  // A general kernel rounds scores in its first pass, even over a part of the keys.
  const bool general = variant->tiling.general;
  const bool leavesRows = general ? problem.weighsHiddenKeys() : problem.hasSecondPass();
  if (leavesRows)
    available = canRecheck ? available - ownLse : 0;
  if (variant->family == Family::Hopper)
    persistent = args.schedule.items() > card.multiprocessors && available >= sizeof(int);
  else
    splits.prepare(args, card.multiprocessors * variant->residentBlocks(card.shared), available);

  if (!leavesRows || (general && args.partials.slots == 0))
    return {};
  lseBytes = ownLse;
  return chooseVariant(problem, card, rechecker, Tilings::General);
}

Status Plan::storeProbabilities(const Card &card) const {
  const Problem &problem = args.problem;
  Arguments own = args;
  own.partials = {};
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

Status Plan::runTiled(const Card &card, char *memory) {
  const Partials &partials = args.partials;
  if (partials.slots == 0)
    return launchForward(card, *variant, partials.wholeBlocks, args);
  FLASHRT_TRY(splits.begin(card, memory, args));
  FLASHRT_TRY(launchForward(card, *variant, partials.wholeBlocks + partials.slots, args));
  return SplitPlan::merge(card, args);
}

Status Plan::recheck(const Card &card) const {
  Arguments own = args;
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
  if (mapBytes > 0)
    FLASHRT_TRY(launchTileMap(card, memory, args));
  memory += mapBytes;
  if (lseBytes > 0) { // Rows lie in the order of WorkItem::serial.
    const int64_t heads = problem.query_heads;
    problem.lse = {memory, FLASHRT_F32, 0, {problem.query_length * heads, 1, heads, 0}};
  }
  memory += lseBytes;

  if (problem.probabilities.data)
    FLASHRT_TRY(storeProbabilities(card));
  FLASHRT_TRY(variant->family == Family::Hopper ? runHopper(card, memory) : runTiled(card, memory));
  return rechecker ? recheck(card) : Status{};
}

} // namespace flashrt::cuda
