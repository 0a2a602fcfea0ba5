#include "cuda/BackwardPlan.h"

#include "cuda/CaptureSums.h"
#include "cuda/Images.h"
#include "cuda/KeyNormPass.h"
#include "cuda/Schedule.h"
#include "cuda/Tables.h"
#include "cuda/TileMapPass.h"

#include <algorithm>

namespace flashrt::cuda {
namespace {

/// Multiplies counts that are each below 2^30.
Status countBlocks(const char *result, const std::array<int64_t, 4> &counts, int64_t &blocks) {
  constexpr int64_t tooMany = int64_t{1} << 31;
  blocks = 1;
  for (int64_t count : counts)
    blocks = std::min(blocks * count, tooMany);
  if (blocks == tooMany)
    return failure(FLASHRT_UNSUPPORTED, "on CUDA ", result, " must have fewer than 2^31 tiles");
  return {};
}

} // namespace

Status BackwardPlan::prepare(const Problem &problem, const CardProperties &card,
                             uint64_t available) {
  FLASHRT_TRY(chooseVariant(problem, card, variant));
  args = {argumentsFor(problem, variant->family), int(problem.groupSize())};
  args.schedule.stackedHeads = Divisor::of(1);
  if (hasRows(problem))
    FLASHRT_TRY(scheduleTiles(problem, card, 1, kBackwardRows, args.schedule));

  const int64_t keyTiles = ceilDiv(problem.key_length, variant->tiling.keys);
  FLASHRT_TRY(countBlocks("grad_key", {problem.batch, problem.kv_heads, keyTiles, 1}, keyBlocks));
  if (problem.grad_bias.data) {
    std::array counts{problem.batch, problem.query_heads,
                      ceilDiv(problem.query_length, kBackwardRows), keyTiles};
    for (int axis = 0; axis < 4; ++axis)
      counts[axis] = problem.grad_bias.strides[axis] == 0 ? 1 : counts[axis];
    FLASHRT_TRY(countBlocks("grad_bias", counts, biasBlocks));
  }

  FLASHRT_TRY(countCaptureSums(args));
  if (const uint64_t taken = problem.hasFunctions() ? kFunctionBytes : 0; available < neededBytes())
    return invalid("the backward pass needs a workspace of ", taken + neededBytes(),
                   " bytes, but has ", taken + available);
  available -= neededBytes();
  normBytes = keyNormBytes(problem) <= available ? keyNormBytes(problem) : 0;
  mapBytes = tileMapBytes(problem) <= available - normBytes ? tileMapBytes(problem) : 0;
  return {};
}

uint64_t BackwardPlan::neededBytes() const {
  const Problem &problem = args.problem;
  return captureSumBytes(args) +
         totalRows(problem) * (sizeof(RowTerms) + (problem.grad_sinks.data ? sizeof(float) : 0));
}

Status BackwardPlan::run(const Card &card) {
  const Problem &problem = args.problem;
  char *memory = static_cast<char *>(problem.workspace);
  if (normBytes > 0)
    FLASHRT_TRY(launchKeyNorms(card, memory, args));
  if (mapBytes > 0)
    FLASHRT_TRY(launchTileMap(card, memory + normBytes, args));
  memory += normBytes + mapBytes;
  args.captureSums = reinterpret_cast<ExactSum *>(memory);
  args.terms = reinterpret_cast<RowTerms *>(memory + captureSumBytes(args));
  // These come last, as only their size may not be a multiple of 16.
  args.sinkTerms = reinterpret_cast<float *>(args.terms + totalRows(problem));

  const char *image = imageOf(*variant, problem.query.dtype);
  const int64_t keyPieces = ceilDiv(problem.key_width, variant->tiling.width);
  const int64_t pieces = std::max(keyPieces, ceilDiv(problem.value_width, variant->tiling.width));
  const int rowBytes = variant->rowSharedBytes(), keyBytes = variant->keySharedBytes();
  const int64_t sinks = problem.grad_sinks.data ? problem.query_heads : 0;
  const Launch launches[] = {
      {image, variant->gradQuery, {args.schedule.items(), 1, keyPieces}, kBackwardWarps, rowBytes},
      {image, variant->gradKeyValue, {keyBlocks, 1, pieces}, kBackwardWarps, keyBytes},
      {image, variant->terms().gradBias, {biasBlocks, 1, 1}, kBackwardWarps, rowBytes},
      {flashrt_image_plain_backward,
       "dsinks",
       {sinks, 1, 1},
       kSinkWarps,
       kSinkWarps * sizeof(float)}};
  for (const Launch &launch : launches)
    if (launch.grid[0] > 0)
      FLASHRT_TRY(card.launch(launch, &args, problem.stream));
  const int64_t items = args.schedule.items();
  if (args.captureElements == 0 || items == 0)
    return {};
  return launchCaptureSums(
      card, {image, variant->terms().gradCaptures, {items, 1, 1}, kBackwardWarps, rowBytes}, args);
}

} // namespace flashrt::cuda
