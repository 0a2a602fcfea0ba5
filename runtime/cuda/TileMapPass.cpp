#include "cuda/TileMapPass.h"

#include "common/Operands.h"
#include "cuda/Images.h"
#include "cuda/Schedule.h"

namespace flashrt::cuda {
namespace {

using operand::Axis;

bool functionVariesAlong(const Problem &problem, Axis axis) {
  return problem.hasMaskFunction() &&
         !(axis == Axis::Batch && problem.functions->visible_ignores_sequence) &&
         !(axis == Axis::QueryHeads && problem.functions->visible_ignores_head);
}

/// Whether something that hides keys differs along the axis.
bool variesAlong(const Problem &problem, Axis axis) {
  bool varies = functionVariesAlong(problem, axis);
  forEachView(problem, [&](const operand::Row &row, const flashrt_view &view) {
    for (size_t index = 0; index < row.axes.size(); ++index)
      varies |= row.role == operand::Role::Mask && view.data && row.axes[index] == axis &&
                view.strides[index] != 0;
  });
  return varies;
}

TileMap shapeOf(const Problem &problem) {
  constexpr int side = TileMap::kSide, group = TileMap::kCellsPerWarp;
  const bool bySequence =
      variesAlong(problem, Axis::Batch) || problem.hasTables() || problem.offsets.data;
  const bool byQuery = variesAlong(problem, Axis::Queries);
  Problem withoutSegments = problem;
  withoutSegments.query_segments = withoutSegments.key_segments = {};
  return {.sequences = bySequence ? int(problem.batch) : 1,
          .heads = variesAlong(problem, Axis::QueryHeads) ? int(problem.query_heads) : 1,
          .rows = byQuery ? int(ceilDiv(problem.query_length, side)) : 1,
          .columns = int(group * ceilDiv(problem.key_length, int64_t{side} * group)),
          .variesByQuery = byQuery,
          .readsFlags = masksByOperands(withoutSegments)};
}

double cellsOf(const TileMap &map) {
  return double(map.sequences) * map.heads * map.rows * map.columns;
}

int64_t cellBytes(const TileMap &map) { return 16 * ceilDiv(int64_t(cellsOf(map)), 16); }

int64_t spansOf(const Problem &problem, const TileMap &map) {
  return problem.key_segments.data ? int64_t{map.sequences} * map.spansPerSequence() : 0;
}

} // namespace

uint64_t tileMapBytes(const Problem &problem) {
  if ((!masksByOperands(problem) && !problem.hasMaskFunction()) || !hasRows(problem))
    return 0;
  // A step of decoding waits for memory, not for its mask, and itself trims padding off both ends.
  const bool onlyPadding =
      !problem.mask.data && !problem.key_segments.data && !problem.hasMaskFunction();
  if (onlyPadding && problem.query_length * problem.groupSize() <= TileMap::kSide)
    return 0;
  const TileMap map = shapeOf(problem);
  if (cellsOf(map) == 0 || cellsOf(map) >= INT32_MAX || spansOf(problem, map) >= INT32_MAX)
    return 0;
  return cellBytes(map) + spansOf(problem, map) * sizeof(SegmentSpan);
}

Status launchTileMap(const Card &card, void *memory, Arguments &args) {
  TileMap &map = args.tileMap = shapeOf(args.problem);
  map.cells = static_cast<uint8_t *>(memory);
  const auto cells = int64_t(cellsOf(map)), spans = spansOf(args.problem, map);
  const auto launch = [&](const char *kernel, int64_t warps) {
    const int64_t blocks = ceilDiv(warps, TileMap::kWarps);
    return card.launch({flashrt_image_auxiliary, kernel, {blocks, 1, 1}, TileMap::kWarps, 0}, &args,
                       args.problem.stream);
  };
  if (spans > 0) {
    map.spans = reinterpret_cast<SegmentSpan *>(map.cells + cellBytes(map));
    FLASHRT_TRY(launch("span_segments", spans));
  }
  if (map.spans || args.masksByFunction)
    FLASHRT_TRY(launch("bound_tiles", ceilDiv(cells, 32)));
  return launch("map_tiles", cells / TileMap::kCellsPerWarp);
}

} // namespace flashrt::cuda
