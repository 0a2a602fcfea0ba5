// What `empty_rows` and `score_type` ask of a kernel. Device code may use all of this header.
//
// A kernel's first pass over a row visits its visible keys only, and rounds no score. That is the
// whole answer if the row is *clear*. Any other row needs a *second pass* over all its keys:
//
//   empty_rows       a row is clear if its best score   a hidden key's score in the second pass
//   zero, nan        is anything                        none
//   mean             is above -infinity                 the same for all, below every finite score
//   fill             exceeds c by the margin            c
//   fill-then-bias   exceeds hiddenBound() by it        c plus its ALiBi and bias
//   penalty          likewise                           its own score plus c
//
// Under `score_type` a row must also have a best score above `unroundedPeak`, or none at all.
#ifndef FLASHRT_COMMON_EMPTYROWS_H
#define FLASHRT_COMMON_EMPTYROWS_H

#include "common/Problem.h"
#include "flashrt/thresholds.h"

#include <math.h>

namespace flashrt {

/// The greater of two bounds, or NaN if either is.
FLASHRT_HOST_DEVICE float maxOrNan(float a, float b) { return a > b || a != a ? a : b; }

/// Bounds a row's scaled and capped products, given the Euclidean norm of its query and the
/// greatest of any key. It is NaN unless both are finite, since even infinity times zero is.
FLASHRT_HOST_DEVICE float productBound(const Problem &problem, float scale, float queryNorm,
                                       float keyNorm) {
  const float bound = productSlack * fabsf(scale) * queryNorm * keyNorm;
  if (!(bound < INFINITY))
    return NAN;
  return problem.cap != 0 && problem.cap < bound ? problem.cap : bound;
}

/// Bounds what ALiBi adds to query i's scores. Only a negative slope adds anything.
FLASHRT_HOST_DEVICE float alibiBound(const Sequence &sequence, int64_t i, float slope) {
  if (slope >= 0)
    return 0;
  const float first = fabsf(distanceAhead(sequence, i, 0));
  const float last = fabsf(distanceAhead(sequence, i, sequence.keys.count - 1));
  return -slope * productSlack * fmaxf(first, last);
}

/// Bounds the scores of a row's hidden keys. `ownBound` is ignored under fill. Otherwise it is
/// alibiBound() plus the greatest bias of a hidden key, and under penalty plus productBound().
FLASHRT_HOST_DEVICE float hiddenBound(const Problem &problem, float ownBound) {
  return problem.biasesHiddenKeys() ? ownBound + problem.hidden_score : problem.hidden_score;
}

/// Whether `score_type` can change a row whose best visible score is `peak`.
FLASHRT_HOST_DEVICE bool roundingMatters(const Problem &problem, float peak) {
  return problem.roundsScores() && peak <= unroundedPeak && peak != -INFINITY;
}

/// Whether the first pass is the whole answer for a row whose best visible score is `peak`. Any
/// lower estimate of `peak` will do, at the price of needless second passes.
FLASHRT_HOST_DEVICE bool isClear(const Problem &problem, float peak, float ownBound) {
  if (roundingMatters(problem, peak))
    return false;
  if (problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN)
    return peak != -INFINITY;
  return !problem.scoresHiddenKeys() || peak - hiddenBound(problem, ownBound) > underflowMargin;
}

/// The output of a row that gives no key a weight, even in the second pass: 0 or NaN. `sink` is
/// -infinity if there is none. Without any key a graph sums nothing, and gets 0; but a packed or
/// paged sequence without keys stands for one whose keys are all padding.
FLASHRT_HOST_DEVICE float weightlessOutput(const Problem &problem, const Sequence &sequence,
                                           float sink) {
  if (problem.empty_rows == FLASHRT_EMPTY_ROWS_ZERO || sink != -INFINITY)
    return 0;
  const bool ragged = problem.packedKeys() || problem.paged();
  const bool allPadding = ragged && problem.empty_rows == FLASHRT_EMPTY_ROWS_NAN;
  return sequence.keys.count > 0 || allPadding ? NAN : 0;
}

} // namespace flashrt

#endif // FLASHRT_COMMON_EMPTYROWS_H
