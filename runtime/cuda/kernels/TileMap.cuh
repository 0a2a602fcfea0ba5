// The kernels that fill the map of tiles. Intervals settle most cells, and only the rest are
// examined score by score, so the work follows the mask's outline:
//
//   span_segments   the least and the greatest segment id of each 64 queries, and of each 64 keys;
//   bound_tiles     what those, and the bounds of the mask function, say of each cell;
//   map_tiles       the cells that are still open.
#ifndef FLASHRT_CUDA_KERNELS_TILEMAP_CUH
#define FLASHRT_CUDA_KERNELS_TILEMAP_CUH

#include "OperandMask.cuh"

namespace flashrt::cuda {

/// Some neighbouring cells of one row of the map.
struct CellRun {
  int b;
  int head;
  int row;
  int column;

  /// Run number `index` of those with `length` cells. Past the last, `b` is.
  static FLASHRT_DEVICE CellRun of(const TileMap &map, unsigned index, int length) {
    const auto takeDigit = [&](unsigned base) {
      const unsigned digit = index % base;
      index /= base;
      return int(digit);
    };
    const int column = length * takeDigit(map.columns / length);
    const int row = takeDigit(map.rows), head = takeDigit(map.heads);
    return {int(index), head, row, column};
  }

  FLASHRT_DEVICE uint8_t *cells(const TileMap &map) const {
    return map.rowAt(b, head, row) + column;
  }
  FLASHRT_DEVICE int firstQuery() const { return TileMap::kSide * row; }
  FLASHRT_DEVICE int endOfQueries(const WorkItem &work) const {
    return min(work.args.tileMap.variesByQuery ? firstQuery() + TileMap::kSide : 1,
               int(work.sequence.queries.count));
  }

  /// The keys of `length` cells that the causal mask and the window let some of its queries see.
  FLASHRT_DEVICE KeySpan keys(const WorkItem &work, int length) const {
    const KeySpan seen = work.args.tileMap.variesByQuery
                             ? work.keysSeenBy(firstQuery(), endOfQueries(work) - 1)
                             : work.allKeys();
    return seen.within({TileMap::kSide * column, TileMap::kSide * (column + length)});
  }
};

/// Each warp fills one of TileMap::spans. Those past the end of a sequence stay empty.
extern "C" __global__ void __launch_bounds__(32 * TileMap::kWarps)
    span_segments(const __grid_constant__ Arguments args) {
  const TileMap &map = args.tileMap;
  const unsigned index = blockIdx.x * TileMap::kWarps + warpIndex();
  const int b = index / map.spansPerSequence(), stretch = index % map.spansPerSequence();
  if (b >= map.sequences)
    return;
  const bool ofKeys = stretch >= map.rows;
  const auto sequence = narrowSequenceOf(args.problem, b);
  const int first = TileMap::kSide * (ofKeys ? stretch - map.rows : stretch);
  const int end =
      min(first + TileMap::kSide, int((ofKeys ? sequence.keys : sequence.queries).count));
  SegmentSpan span{INT64_MAX, INT64_MIN};
  for (int token = first + laneIndex(); token < end; token += 32) {
    const int64_t id =
        loadIndex(ofKeys ? args.problem.key_segments : args.problem.query_segments, b, token);
    span = {min(span.least, id), max(span.greatest, id)};
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    span = {min(span.least, __shfl_xor_sync(kAllLanes, span.least, distance)),
            max(span.greatest, __shfl_xor_sync(kAllLanes, span.greatest, distance))};
  if (laneIndex() == 0)
    map.spans[index] = span;
}

FLASHRT_DEVICE flashrt_coverage coverageOfSegments(const TileMap &map, const CellRun &cell) {
  if (!map.spans)
    return FLASHRT_FULL;
  const SegmentSpan *spans = map.spans + cell.b * map.spansPerSequence();
  const SegmentSpan queries = spans[cell.row], keys = spans[map.rows + cell.column];
  if (queries.greatest < keys.least || keys.greatest < queries.least)
    return FLASHRT_HIDDEN;
  const bool isOne = queries.least == queries.greatest && keys.least == keys.greatest;
  return isOne ? FLASHRT_FULL : FLASHRT_PARTIAL;
}

/// Each thread takes one cell, and leaves there what may be in it: both bits if it is still open.
extern "C" __global__ void __launch_bounds__(32 * TileMap::kWarps)
    bound_tiles(const __grid_constant__ Arguments args) {
  const TileMap &map = args.tileMap;
  const CellRun cell = CellRun::of(map, blockIdx.x * blockDim.x + threadIdx.x, 1);
  if (cell.b >= map.sequences)
    return;
  const WorkItem work(args, {narrowSequenceOf(args.problem, cell.b), cell.b});
  const KeySpan keys = cell.keys(work, 1);
  const int end = cell.endOfQueries(work);
  if (cell.firstQuery() >= end || keys.empty()) {
    *cell.cells(map) = 0; // Beyond sight, so the kernels have no need to mask it by operands.
    return;
  }
  const flashrt_coverage bySegments = coverageOfSegments(map, cell);
  flashrt_coverage byFunction = FLASHRT_FULL;
  if (hasMaskFunction() && bySegments != FLASHRT_HIDDEN)
    byFunction =
        Functions(work).classify({cell.firstQuery(), cell.head}, end - 1, keys.begin, keys.end - 1);
  const bool isHidden = bySegments == FLASHRT_HIDDEN || byFunction == FLASHRT_HIDDEN;
  const bool isFull = bySegments == FLASHRT_FULL && byFunction == FLASHRT_FULL && !map.readsFlags;
  *cell.cells(map) = (isHidden ? 0 : TileMap::kSomeVisible) | (isFull ? 0 : TileMap::kSomeHidden);
}

/// Each warp fills TileMap::kCellsPerWarp cells. It examines every score of those that bound_tiles
/// has not settled.
extern "C" __global__ void __launch_bounds__(32 * TileMap::kWarps)
    map_tiles(const __grid_constant__ Arguments args) {
  constexpr int kSide = TileMap::kSide, kCells = TileMap::kCellsPerWarp;
  const TileMap &map = args.tileMap;
  const unsigned index = blockIdx.x * TileMap::kWarps + warpIndex();
  if (index >= unsigned(map.sequences * map.heads * map.rows * map.warpsPerRow()))
    return;

  uint32_t &cells = reinterpret_cast<uint32_t *>(map.cells)[index];
  uint32_t settled = 0; // A byte for each cell, as in `found`; zero where it is open.
  if (map.spans || args.masksByFunction) {
    const uint32_t bounds = cells, open = bounds & bounds >> 1 & 0x01010101;
    if (open == 0)
      return;
    settled = bounds & ~(open * 0xff);
  }

  const CellRun run = CellRun::of(map, index, kCells);
  const WorkItem work(args, {narrowSequenceOf(args.problem, run.b), run.b});
  const int end = run.endOfQueries(work);
  const KeySpan keys = run.keys(work, kCells);
  uint32_t found = settled;
#pragma unroll 1
  for (int first = run.firstQuery(); first < end && !keys.empty(); first += 32) {
    const OperandMask<32> operands(work, {min(first + laneIndex(), end - 1), run.head});
#pragma unroll 1
    for (int key = keys.begin & -32; key < keys.end; key += 32) {
      const int shift = 8 * (unsigned(key) / kSide % kCells);
      if ((settled >> shift & 0xff) != 0)
        continue;
      const uint32_t allowed = operands.allowedKeys(key);
      const uint32_t cell =
          (allowed != 0 ? TileMap::kSomeVisible : 0) | (allowed != ~0U ? TileMap::kSomeHidden : 0);
      found |= cell << shift;
    }
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    found |= __shfl_xor_sync(kAllLanes, found, distance);
  if (laneIndex() == 0)
    cells = found;
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_TILEMAP_CUH
