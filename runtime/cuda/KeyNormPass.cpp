#include "cuda/KeyNormPass.h"

#include "cuda/Images.h"
#include "cuda/Schedule.h"

namespace flashrt::cuda {
namespace {

int64_t partsOf(const Problem &problem) {
  return clampIndex(ceilDiv(problem.key_length, kMinSplitKeys), 0, KeyNorms::kMostParts);
}

} // namespace

uint64_t keyNormBytes(const Problem &problem) {
  if (problem.empty_rows != FLASHRT_EMPTY_ROWS_PENALTY || !hasRows(problem))
    return 0;
  return 16 * ceilDiv(problem.batch * problem.kv_heads * partsOf(problem), 16 / sizeof(float));
}

Status launchKeyNorms(const Card &card, void *memory, Arguments &args) {
  const Problem &problem = args.problem;
  args.keyNorms = {static_cast<float *>(memory), int(partsOf(problem))};
  const std::array<int64_t, 3> grid{problem.batch * problem.kv_heads, args.keyNorms.parts, 1};
  return card.launch({flashrt_image_auxiliary, "key_norms", grid, KeyNorms::kWarps,
                      KeyNorms::kWarps * sizeof(float)},
                     &args, problem.stream);
}

} // namespace flashrt::cuda
