#include "cuda/Plan.h"

#include "cuda/Images.h"
#include "cuda/TensorMaps.h"

#include <algorithm>

namespace flashrt::cuda {
namespace {

KeyLayout keyLayoutOf(const Problem &problem) {
  // The stride of an axis with one element may be any number, so this must not overflow.
  const auto inBytes = [](const flashrt_view &view, int axis) {
    return int64_t(uint64_t(view.strides[axis]) * elementSize(view.dtype));
  };
  const bool paged = problem.paged();
  return {{inBytes(problem.key, 2), inBytes(problem.key, 0)},
          {inBytes(problem.value, 2), inBytes(problem.value, 0)},
          paged,
          Divisor::of(paged ? problem.page_size : 1),
          paged ? uint32_t(problem.page_count - 1) : 0,
          problem.atoms ? int64_t{sizeof(int32_t)} : inBytes(problem.page_table, 1)};
}

} // namespace

Status Plan::prepare(const Problem &problem, const CardProperties &card, uint64_t workspaceSize) {
  FLASHRT_TRY(chooseVariant(problem, card, variant));
  args.problem = problem;
  args.keyLayout = keyLayoutOf(problem);
  FLASHRT_TRY(scheduleTiles(card));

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

Status Plan::scheduleTiles(const CardProperties &card) {
  const Problem &problem = args.problem;
  const int64_t heads = variant->isHopper() ? 1 : problem.groupSize();
  const int tileRows = variant->tiling.rows;
  int64_t tiles = ceilDiv(problem.query_length * heads, tileRows);
  int64_t stacks = problem.batch * (problem.query_heads / heads);

  const int64_t raggedTiles = problem.query_tokens * heads / tileRows + problem.batch;
  const bool ragged = problem.query_starts.data && raggedTiles < problem.batch * tiles;
  if (ragged) {
    tiles = raggedTiles;
    stacks /= problem.batch;
  }
  if (tiles > INT32_MAX / 2 / stacks)
    return failure(FLASHRT_UNSUPPORTED, "on CUDA a call can have at most 2^30 tiles of ", tileRows,
                   " rows, but this one has ", stacks, " x ", tiles);

  // Each half of an A100's or H100's cache keeps its own copy of what its multiprocessors read.
  const int64_t kvHeadBytes = std::max<int64_t>(problem.key_length, 1) *
                              (problem.key_width + problem.value_width) *
                              elementSize(problem.key.dtype);
  const int64_t kvHeadsInCache = std::max<int64_t>(card.l2Cache / 2 / kvHeadBytes, 1);
  const int64_t section = std::min(kvHeadsInCache * (problem.groupSize() / heads), stacks);
  args.schedule = {Divisor::of(heads), tileRows, int(tiles), int(stacks), int(section), ragged};
  return {};
}

/// With few work items, splitting aims at two rounds of two blocks on each multiprocessor. A part
/// keeps at least 16 keys for each row, so that its result is small beside its keys and values.
int64_t Plan::chooseSplits(const CardProperties &card) const {
  const Problem &problem = args.problem;
  const int64_t inSight = std::min(problem.key_length, problem.window_left + problem.window_right +
                                                           problem.query_length);
  const int64_t most = inSight / std::max<int64_t>(kMinSplitKeys, 16 * rowsPerItem());
  return std::max<int64_t>(
      std::min<int64_t>(4 * card.multiprocessors / args.schedule.items(), most), 1);
}

int64_t Plan::totalRows() const {
  const Problem &problem = args.problem;
  return problem.query_heads *
         (problem.packedQueries() ? problem.query_tokens : problem.batch * problem.query_length);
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
  return partials.splits > 1 ? totalRows() * (partials.splits * perSplit + sizeof(float)) : 0;
}

void Plan::layOutPartials() {
  Partials &partials = args.partials;
  const int64_t slots = totalRows() * partials.splits;
  partials.sums = static_cast<float *>(args.problem.workspace);
  partials.stats = reinterpret_cast<RowStats *>(partials.sums + slots * partials.pitch);
  partials.peaks = reinterpret_cast<float *>(partials.stats + slots);
}

Status Plan::launchForward(const Card &card, int64_t blocks, void *parameter) const {
  const Problem &problem = args.problem;
  const Tiling &tiling = variant->tiling;
  const std::array<int64_t, 3> grid{blocks, args.partials.splits,
                                    ceilDiv(problem.value_width, tiling.valueWidth)};
  return card.launch({variant->image(problem.query.dtype), variant->name, grid, tiling.warps,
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

Status Plan::run(const Card &card) {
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
