// What the formula does to a scaled product, short of hiding it.
#if defined(FLASHRT_CPU_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_SCORES_INL_H
#undef FLASHRT_CPU_SCORES_INL_H
#else
#define FLASHRT_CPU_SCORES_INL_H
#endif

#include "cpu/Operands-inl.h"

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

HWY_NOINLINE void capScores(float *scores, int count, float cap) {
  const Vector inverse = splat(1 / cap);
  for (int index = 0; index < count; index += lanes) {
    const Vector ratio = hn::Mul(load(scores + index), inverse);
    store(hn::Mul(hn::Tanh(f32, ratio), splat(cap)), scores + index);
  }
}

HWY_INLINE bool hasTerms(const Problem &problem) {
  return problem.bias.data || problem.slopes.data;
}

/// Stores what bias and ALiBi add to a row's score for each of `keys`.
HWY_INLINE void computeTerms(const SequenceOperands &operands, Row row, Range keys, float *terms) {
  const Problem &problem = operands.problem;
  const int count = int(keys.size());
  if (problem.bias.data) {
    const char *bias = addressOf(problem.bias, operands.b, row.head, row.query, keys.begin);
    readRows({problem.bias, count}, &bias, 1, terms, 0);
  }
  if (!problem.slopes.data)
    return;
  const float slope = static_cast<const float *>(
      problem.slopes.data)[offsetOf(problem.slopes, operands.b, row.head)];
  Vector ahead = hn::Iota(f32, -distanceAhead(operands.sequence, row.query, keys.begin));
  for (int key = 0; key < count; key += lanes, ahead = hn::Add(ahead, splat(lanes))) {
    const Vector bias = problem.bias.data ? load(terms + key) : splat(0);
    store(hn::NegMulAdd(splat(slope), hn::Abs(ahead), bias), terms + key);
  }
}

/// What becomes of a hidden key's score. By default the key is excluded.
struct Hiding {
  float score = -INFINITY;
  bool addsOwnScore = false;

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
