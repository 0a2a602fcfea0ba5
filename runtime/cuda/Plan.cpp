#include "cuda/Plan.h"

#include "cuda/Images.h"

#include <algorithm>

namespace flashrt::cuda {

Status Plan::prepare(const Problem &problem, const CardProperties &card, uint64_t workspaceSize) {
  FLASHRT_TRY(chooseVariant(problem, card, variant));
  args.problem = problem;
  args.pageSize = Divisor::of(problem.paged() ? problem.page_size : 1);
  FLASHRT_TRY(scheduleTiles(card));

  args.partials.pitch = 2 * ceilDiv(problem.value_width, 2);
  args.partials.splits = chooseSplits(card);
  while (this->workspaceSize() > workspaceSize)
    --args.partials.splits;
  return {};
}

Status Plan::scheduleTiles(const CardProperties &card) {
  const Problem &problem = args.problem;
  const int64_t heads = problem.groupSize();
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
  const int64_t stackBytes = std::max<int64_t>(problem.key_length, 1) *
                             (problem.key_width + problem.value_width) *
                             elementSize(problem.key.dtype);
  const int64_t section = std::clamp<int64_t>(card.l2Cache / 2 / stackBytes, 1, stacks);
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

Status Plan::run(const Card &card) {
  const Problem &problem = args.problem;
  const int64_t items = args.schedule.items();
  const auto forward = [&] {
    const Tiling &tiling = variant->tiling;
    return card.launch(
        {variant->image(problem.query.dtype),
         variant->name,
         {items, args.partials.splits, ceilDiv(problem.value_width, tiling.valueWidth)},
         tiling.warps,
         variant->sharedBytes()},
        &args, problem.stream);
  };
  if (args.partials.splits == 1)
    return forward();

  layOutPartials();
  FLASHRT_TRY(forward());
  const std::array grid{items, ceilDiv(rowsPerItem(), kMergeWarps),
                        ceilDiv(problem.value_width, 32)};
  FLASHRT_TRY(
      card.launch({flashrt_image_plain, "merge", grid, kMergeWarps, 0}, &args, problem.stream));
  if (problem.empty_rows == FLASHRT_EMPTY_ROWS_ZERO)
    return {};

  // Only now is it known which rows are starved.
  args.partials.splits = 1;
  args.onlyStarvedRows = true;
  return forward();
}

} // namespace flashrt::cuda
