#include "cuda/Schedule.h"

#include "common/Operands.h"

#include <algorithm>
#include <numbers>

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

/// Whether each row of a view over [b, h, i, j] is contiguous, and aligned to 16 bytes.
bool isWide(const Problem &problem, const flashrt_view &view) {
  if (!view.data)
    return false;
  const int64_t sizes[] = {problem.batch, problem.query_heads, problem.query_length};
  bool wide = reinterpret_cast<uintptr_t>(view.data) % 16 == 0 && view.strides[3] == 1;
  for (int axis = 0; axis < 3; ++axis)
    wide &= sizes[axis] == 1 || view.strides[axis] % (16 / elementSize(view.dtype)) == 0;
  return wide;
}

} // namespace

bool masksByOperands(const Problem &problem) {
  bool masks = false;
  forEachView(problem, [&](const operand::Row &row, const flashrt_view &view) {
    masks |= row.role == operand::Role::Mask && view.data;
  });
  return masks;
}

Arguments argumentsFor(const Problem &problem, Family family) {
  // A cap so small that its inverse is cut makes every score all but zero, either way.
  const double inverseCap = 1 / std::max(double(problem.cap), 0x1p-120);
  return {.problem = problem,
          .headsPerKvHead = Divisor::of(std::max<int64_t>(problem.groupSize(), 1)),
          .keyLayout = keyLayoutOf(problem),
          .capRate = float(2 * std::numbers::log2e * inverseCap),
          .inverseCap = float(inverseCap),
          .biasBytes = problem.bias.data ? int(elementSize(problem.bias.dtype)) : 0,
          .rowsAreAligned = family != Family::Plain,
          .biasIsWide = isWide(problem, problem.bias),
          .maskIsWide = isWide(problem, problem.mask),
          .masksByOperands = masksByOperands(problem) || problem.hasMaskFunction(),
          .masksByFunction = problem.hasMaskFunction()};
}

bool hasRows(const Problem &problem) {
  return problem.batch > 0 && problem.query_heads > 0 && problem.query_length > 0;
}

int64_t totalRows(const Problem &problem) {
  return problem.query_heads *
         (problem.packedQueries() ? problem.query_tokens : problem.batch * problem.query_length);
}

Status scheduleTiles(const Problem &problem, const CardProperties &card, int64_t heads,
                     int tileRows, Schedule &schedule) {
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
  schedule = {Divisor::of(heads), tileRows, int(tiles), int(stacks), int(section), ragged};
  return {};
}

} // namespace flashrt::cuda
