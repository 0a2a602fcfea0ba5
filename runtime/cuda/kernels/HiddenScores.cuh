// The last steps to a tile's scores: ALiBi and bias, the score function, masks, and in a general
// kernel what `empty_rows` gives a hidden key, and `score_type`.
//
// A hidden key scores -infinity, except in the rows that are computed over all keys:
//
//   empty_rows       its score                        whose gradient reaches
//   mean             0, and every other -infinity     nothing
//   fill             c                                nothing
//   fill_then_bias   c + ALiBi + bias                 the bias
//   penalty          product + ALiBi + bias + c       the bias, Q and K
#ifndef FLASHRT_CUDA_KERNELS_HIDDENSCORES_CUH
#define FLASHRT_CUDA_KERNELS_HIDDENSCORES_CUH

#include "Mask.cuh"
#include "RowSet.cuh"
#include "Scores.cuh"

#include <math_constants.h>

namespace flashrt::cuda {

/// Under `mean`, a bias of -infinity hides a key as a mask does.
template <int kColumns>
FLASHRT_DEVICE Columns withoutKeysHiddenByBias(Columns visible, const WorkItem &work, Row row,
                                               int firstKey) {
  const flashrt_view &bias = work.args.problem.bias;
  if (!bias.data)
    return visible;
  withFormat(bias.dtype, [&](auto format) {
#pragma unroll 1
    for (int c = 0; c < kColumns; ++c) {
      const int64_t at = offsetOf(bias, work.b, row.head, row.query, firstKey + fragmentColumn(c));
      if (visible & 1U << c && loadReal(format, bias.data, at) == -CUDART_INF_F)
        visible &= ~(1U << c);
    }
  });
  return visible;
}

/// Gives a row's hidden keys the scores of the table above, but for fill_then_bias, whose scores
/// they have already. Returns those keys, and takes from `visible` any that lose their own scores.
template <int kColumns>
FLASHRT_DEVICE Columns scoreHiddenKeys(float (&scores)[kColumns], Columns &visible,
                                       const WorkItem &work, int index, int firstKey) {
  const Problem &problem = work.args.problem;
  const bool mean = problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
  const bool penalty = problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY;
  if (mean)
    visible = withoutKeysHiddenByBias<kColumns>(visible, work, work.row(index), firstKey);
  const Columns hidden = columnsBelow<4 * kColumns>(work.keys.end, firstKey) & ~visible;
  visible = mean ? 0 : visible;
  if (problem.empty_rows != FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS) {
#pragma unroll
    for (int c = 0; c < kColumns; ++c)
      if (hidden & 1U << c)
        scores[c] = (penalty ? scores[c] : 0) + (mean ? 0 : problem.hidden_score);
  }
  return hidden;
}

/// Turns scaled and capped products into scores. The rows in `overAllKeys` follow the table above,
/// and a tile that has one must be cut anyhow. In a partial tile this calls `onCut(r, visible,
/// hidden)` for each of the lane's rows, with the columns that keep their own scores and those that
/// are given one. Under `mean` all are given. `applyFunction()` runs the score function, if any.
template <int kRows, int kKeys, bool kExact, class Recall, class ApplyFunction, class OnCut>
FLASHRT_DEVICE void finishScores(Fragment<kRows, kKeys> &tile, const ScoreRule<true, kExact> &rule,
                                 const Recall &recall, TilePlace place, RowSet overAllKeys,
                                 ApplyFunction applyFunction, OnCut onCut) {
  const Problem &problem = recall.args.problem;
  const bool cut = place.kind.has(TileClass::kCutAnyhow);
  Mask<kRows, kKeys> mask{};
  if (cut) {
    mask = mask.of(recall(), place);
    if (rule.overAllKeys && problem.empty_rows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS)
      tile.transform([&](float product, int r, int c) {
        return mask.visible[r] & 1U << c ? product : problem.hidden_score;
      });
  }
  if (rule.hasTerms())
    rule.addTerms(tile, recall(), place.firstRow, place.firstKey);
  applyFunction();

  if (cut) {
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      Columns hidden = 0;
      if (overAllKeys.has(r))
        hidden = scoreHiddenKeys(tile.at[r], mask.visible[r], recall(),
                                 unhoisted(place.firstRow) + fragmentRow(r), place.firstKey);
      keepColumns(tile.at[r], mask.visible[r] | hidden, -CUDART_INF_F);
      onCut(r, mask.visible[r], hidden);
    }
    __syncwarp();
  }
  rule.round(tile);
}

/// All the way from products to scores, in a kernel that is not general. `findMask()` gives the
/// Mask of a partial tile.
template <int kRows, int kKeys, int kBiasKeys, class Recall, class FindMask>
FLASHRT_DEVICE void makeScores(Fragment<kRows, kKeys> &tile,
                               const ScoreRule<false, false, kBiasKeys> &rule, const Recall &recall,
                               TilePlace place, FindMask findMask) {
  if (place.kind.isFull() && rule.leavesProducts())
    return;
  if (!rule.onlyAddsBias())
    rule.scaleAndCap(tile);
  if (rule.hasTerms())
    rule.addTerms(tile, recall(), place.firstRow, place.firstKey, rule.onlyAddsBias());
  applyScoreFunction(tile, recall, place.firstRow, place.firstKey);
  if (place.kind.isFull())
    return;
  const Mask<kRows, kKeys> mask = findMask();
#pragma unroll
  for (int r = 0; r < kRows / 8; ++r)
    keepColumns(tile.at[r], mask.visible[r], -CUDART_INF_F);
}

/// The same in any forward kernel, which treats all its rows alike.
template <int kRows, int kKeys, bool kGeneral, bool kExact, class Recall>
FLASHRT_DEVICE void makeScores(Fragment<kRows, kKeys> &tile,
                               const ScoreRule<kGeneral, kExact> &rule, const Recall &recall,
                               int firstRow, Step step) {
  const TilePlace place{firstRow, step.position(), step.kind()};
  if constexpr (!kGeneral) {
    makeScores(tile, rule, recall, place, [&] { return Mask<kRows, kKeys>::of(recall(), place); });
  } else if (!place.kind.isFull() || !rule.leavesProducts()) {
    rule.scaleAndCap(tile);
    finishScores(
        tile, rule, recall, place, RowSet{rule.overAllKeys ? ~0U : 0},
        [&] { applyScoreFunction(tile, recall, firstRow, place.firstKey); },
        [](int, Columns, Columns) {});
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_HIDDENSCORES_CUH
