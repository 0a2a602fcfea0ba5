// What the formula does to a scaled product before the softmax.
#if defined(FLASHRT_CPU_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_SCORES_INL_H
#undef FLASHRT_CPU_SCORES_INL_H
#else
#define FLASHRT_CPU_SCORES_INL_H
#endif

#include "cpu/Operands-inl.h"
#include "flashrt/thresholds.h"

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// Also stores the cap's derivative at each score, unless `slopes` is null.
HWY_NOINLINE void capScores(float *scores, int count, float cap, float *slopes = nullptr) {
  for (int index = 0; index < count; index += lanes) {
    const Vector score = load(scores + index), ratio = hn::Div(score, splat(cap));
    const Vector tanh = hn::Tanh(f32, lesser(hn::Abs(ratio), splat(16))); // That gives 1.
    // A tiny ratio is its own tanh, and under a vast cap it may have underflowed. NaN stays too.
    const auto bends = hn::Gt(hn::Abs(ratio), splat(0x1p-12F));
    store(hn::IfThenElse(bends, hn::CopySignToAbs(hn::Mul(tanh, splat(cap)), score), score),
          scores + index);
    if (slopes)
      store(hn::NegMulAdd(tanh, tanh, splat(1)), slopes + index);
  }
}

/// Rounds the scores that `score_type` applies to.
HWY_NOINLINE void roundScores(float *scores, int count, flashrt_dtype type) {
  withElement(type, [&]<typename Element>(Element) {
    for (int index = 0; index < count; index += lanes) {
      const Vector score = load(scores + index);
      Element rounded[lanes];
      store(score, rounded);
      store(hn::IfThenElse(hn::Le(score, splat(roundedScore)), load(rounded), score),
            scores + index);
    }
  });
}

HWY_INLINE bool hasTerms(const Problem &problem) {
  return problem.bias.data || problem.slopes.data;
}

HWY_INLINE void readBias(const SequenceOperands &operands, Row row, Range keys, float *to) {
  const flashrt_view &view = operands.problem.bias;
  const char *bias = addressOf(view, operands.b, row.head, row.query, keys.begin);
  readRows({view, keys.size()}, &bias, 1, to, 0);
}

HWY_INLINE float slopeOf(const SequenceOperands &operands, Row row) {
  const flashrt_view &slopes = operands.problem.slopes;
  return static_cast<const float *>(slopes.data)[offsetOf(slopes, operands.b, row.head)];
}

/// Stores what bias and ALiBi add to a row's score for each of `keys`.
HWY_INLINE void computeTerms(const SequenceOperands &operands, Row row, Range keys, float *terms) {
  const Problem &problem = operands.problem;
  const int count = int(keys.size());
  if (problem.bias.data)
    readBias(operands, row, keys, terms);
  if (!problem.slopes.data)
    return;
  const float slope = slopeOf(operands, row);
  const float first = distanceAhead(operands.sequence, row.query, keys.begin);
  if (std::abs(first) > 0x1p23F) { // Too far to count on in floats.
    for (int key = 0; key < count; ++key)
      terms[key] = (problem.bias.data ? terms[key] : 0) -
                   slope * std::abs(distanceAhead(operands.sequence, row.query, keys.begin + key));
    return;
  }
  Vector behind = hn::Iota(f32, -first);
  for (int key = 0; key < count; key += lanes, behind = hn::Add(behind, splat(lanes))) {
    const Vector bias = problem.bias.data ? load(terms + key) : splat(0);
    store(hn::NegMulAdd(splat(slope), hn::Abs(behind), bias), terms + key);
  }
}

HWY_INLINE void applyScoreFunction(const SequenceOperands &operands, Row row, Range keys,
                                   float *scores) {
  const flashrt_functions &functions = *operands.problem.functions;
  functions.score(functions.context, operands.b, row.head, row.query, keys.begin, keys.size(),
                  scores);
}

/// The two passes of common/EmptyRows.h.
enum class Pass { First, Second };

/// What becomes of a hidden key's score. By default the key is excluded.
struct Hiding {
  float score = -INFINITY;
  bool addsOwnScore = false;
  bool precedesTerms = false; // ALiBi and the bias are added afterwards.

  static Hiding in(Pass pass, const Problem &problem) {
    if (pass == Pass::First || !problem.scoresHiddenKeys())
      return {};
    return {problem.hidden_score, problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY,
            problem.empty_rows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS};
  }

  bool excludes() const { return score == -INFINITY; }

  /// Hides the lanes in which `flags` lacks `flag`.
  HWY_INLINE void apply(Bits flags, Bits flag, float *scores) const {
    const Vector own = load(scores);
    const Vector hidden = addsOwnScore ? hn::Add(own, splat(score)) : splat(score);
    store(hn::IfThenElse(hn::RebindMask(f32, hn::TestBit(flags, flag)), own, hidden), scores);
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_SCORES_INL_H
