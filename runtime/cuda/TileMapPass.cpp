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
  return {.sequences = bySequence ? int(problem.batch) : 1,
          .heads = variesAlong(problem, Axis::QueryHeads) ? int(problem.query_heads) : 1,
          .rows = byQuery ? int(ceilDiv(problem.query_length, side)) : 1,
          .columns = int(group * ceilDiv(problem.key_length, int64_t{side} * group)),
          .variesByQuery = byQuery,
          .onlyByFunction = !masksByOperands(problem)};
}

double cellsOf(const TileMap &map) {
  return double(map.sequences) * map.heads * map.rows * map.columns;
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
  const double cells = cellsOf(shapeOf(problem));
  return cells < INT32_MAX ? 16 * ceilDiv(int64_t(cells), 16) : 0;
}

Status launchTileMap(const Card &card, void *memory, Arguments &args) {
  args.tileMap = shapeOf(args.problem);
  args.tileMap.cells = static_cast<uint8_t *>(memory);
  const auto launch = [&](const char *kernel, int64_t cellsPerWarp) {
    const int64_t blocks = ceilDiv(int64_t(cellsOf(args.tileMap)), cellsPerWarp * TileMap::kWarps);
    return card.launch({flashrt_image_auxiliary, kernel, {blocks, 1, 1}, TileMap::kWarps, 0}, &args,
                       args.problem.stream);
  };
  if (args.masksByFunction)
    FLASHRT_TRY(launch("bound_tiles", 32));
  return launch("map_tiles", TileMap::kCellsPerWarp);
}

} // namespace flashrt::cuda
