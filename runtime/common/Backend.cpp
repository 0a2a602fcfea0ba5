#include "common/Backend.h"

#include "common/Operands.h"

namespace flashrt {

ProblemKind kindOf(const Problem &problem) {
  Features features;
  features.insert(Feature::GroupedHeads, problem.query_heads != problem.kv_heads);
  features.insert(Feature::Causal, problem.causal != 0);
  features.insert(Feature::Window,
                  problem.window_left != FLASHRT_UNBOUNDED ||
                      (problem.window_right != FLASHRT_UNBOUNDED && !problem.causal));
  features.insert(Feature::Cap, problem.cap != 0);
  features.insert(Feature::EmptyRowsMean, problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN);
  features.insert(Feature::EmptyRowsFinite, problem.scoresHiddenKeys());
  features.insert(Feature::EmptyRowsNan, problem.empty_rows == FLASHRT_EMPTY_ROWS_NAN);
  features.insert(Feature::ScoreType, problem.roundsScores());
  features.insert(Feature::ScoreFunction, problem.hasScoreFunction());
  features.insert(Feature::MaskFunction, problem.hasMaskFunction());
  features.insert(Feature::Dropout, problem.dropout > 0);
  features.insert(Feature::QuantizedCache, problem.quantized());
  features.insert(Feature::Backward, problem.backward);
  if (problem.atoms)
    features = features.with({Feature::Atoms, Feature::Packed, Feature::Paged});
  forEachView(problem, [&](const operand::Row &row, const flashrt_view &view) {
    if (view.data && row.feature && row.role != operand::Role::Seed)
      features.insert(*row.feature);
  });
  return {problem.query.dtype, problem.key_width, problem.value_width, features,
          problem.valuesInKeys()};
}

Status chooseKernel(Target target, const Problem &problem, const Kernel *&kernel) {
  const ProblemKind kind = kindOf(problem);
  kernel = findKernel(target, kind);
  return kernel ? Status{} : failure(FLASHRT_UNSUPPORTED, whyNoKernel(target, kind));
}

} // namespace flashrt
