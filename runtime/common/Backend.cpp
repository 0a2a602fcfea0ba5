#include "common/Backend.h"

namespace flashrt {

ProblemKind kindOf(const Problem &problem) {
  Features features;
  features.insert(Feature::GroupedHeads, problem.query_heads != problem.kv_heads);
  features.insert(Feature::Causal, problem.causal != 0);
  features.insert(Feature::Window,
                  problem.window_left != FLASHRT_UNBOUNDED ||
                      (problem.window_right != FLASHRT_UNBOUNDED && !problem.causal));
  features.insert(Feature::Offsets, problem.offsets.data);
  features.insert(Feature::RuntimeScale, problem.runtime_scale.data);
  features.insert(Feature::Cap, problem.cap != 0);
  features.insert(Feature::Alibi, problem.slopes.data);
  features.insert(Feature::Bias, problem.bias.data);
  features.insert(Feature::Sinks, problem.sinks.data);
  features.insert(Feature::Padding, problem.query_valid.data || problem.key_valid.data);
  features.insert(Feature::Segments, problem.query_segments.data);
  features.insert(Feature::Mask, problem.mask.data);
  features.insert(Feature::EmptyRowsMean, problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN);
  features.insert(Feature::EmptyRowsFinite, problem.scoresHiddenKeys());
  features.insert(Feature::EmptyRowsNan, problem.empty_rows == FLASHRT_EMPTY_ROWS_NAN);
  features.insert(Feature::ScoreType, problem.roundsScores());
  features.insert(Feature::Lse, problem.lse.data);
  features.insert(Feature::Packed, problem.packedQueries() || problem.packedKeys());
  features.insert(Feature::Paged, problem.paged());
  features.insert(Feature::Atoms, problem.atoms);
  features.insert(Feature::Dropout, problem.dropout > 0);
  features.insert(Feature::Probabilities, problem.probabilities.data);
  features.insert(Feature::Backward, problem.backward);
  return {problem.query.dtype, problem.key_width, problem.value_width, features};
}

Status chooseKernel(Target target, const Problem &problem, const Kernel *&kernel) {
  const ProblemKind kind = kindOf(problem);
  kernel = findKernel(target, kind);
  return kernel ? Status{} : failure(FLASHRT_UNSUPPORTED, whyNoKernel(target, kind));
}

} // namespace flashrt
