// The last steps to a tile's scores in a general kernel: ALiBi and bias, masks, what `empty_rows`
// gives a hidden key, and `score_type`.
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

/// Turns scaled and capped products into scores. The rows in `overAllKeys` follow the table above.
/// If the mask cuts the tile, calls `onCut(r, visible, hidden)` for each of the lane's rows, with
/// the columns that keep their own scores and those that are given one. Under `mean` all are given.
template <int kRows, int kKeys, bool kExact, class OnCut>
FLASHRT_DEVICE void finishScores(Fragment<kRows, kKeys> &tile, const ScoreRule<true, kExact> &rule,
                                 const Mask<kRows, kKeys, true> &mask, const WorkItem &work,
                                 int firstKey, RowSet overAllKeys, OnCut onCut) {
  using Tile = Fragment<kRows, kKeys>;
  const Problem &problem = work.args.problem;
  const flashrt_empty_rows kind = problem.empty_rows;
  const bool cuts = mask.cuts(firstKey);
  if (!cuts && rule.leavesProducts())
    return;

  Columns visible[Tile::kRows] = {};
  if (cuts) {
    mask.forEachRow(work, firstKey, [&](int r, Columns columns) { visible[r] = columns; });
    if (mask.overAllKeys && kind == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS)
      tile.transform([&](float product, int r, int c) {
        return visible[r] & 1U << c ? product : problem.hidden_score;
      });
  }
  rule.addTerms(tile, work, mask.firstRow, firstKey);

  if (cuts) {
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r) {
      Columns hidden = 0;
      if (mask.overAllKeys && overAllKeys.has(r)) {
        const bool mean = kind == FLASHRT_EMPTY_ROWS_MEAN;
        if (mean)
          visible[r] = withoutKeysHiddenByBias<Tile::kColumns>(
              visible[r], work, work.row(unhoisted(mask.firstRow) + fragmentRow(r)), firstKey);
        hidden = mask.present(firstKey) & ~visible[r];
        visible[r] = mean ? 0 : visible[r];
        const bool penalty = kind == FLASHRT_EMPTY_ROWS_PENALTY;
        if (kind != FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS) {
#pragma unroll
          for (int c = 0; c < Tile::kColumns; ++c)
            if (float &score = tile.at[r][c]; hidden & 1U << c)
              score = (penalty ? score : 0) + (mean ? 0 : problem.hidden_score);
        }
      }
      keepColumns(tile.at[r], visible[r] | hidden, -CUDART_INF_F);
      onCut(r, visible[r], hidden);
    }
  }
  rule.round(tile);
}

/// The same in a forward pass, which treats all its rows alike.
template <int kRows, int kKeys, bool kExact>
FLASHRT_DEVICE void finishScores(Fragment<kRows, kKeys> &tile, const ScoreRule<true, kExact> &rule,
                                 const Mask<kRows, kKeys, true> &mask, const WorkItem &work,
                                 int firstKey) {
  WorkItem own =
      work; // Hoisted, each operand's address for this sequence would take two registers.
  own.b = unhoisted(work.b);
  finishScores(tile, rule, mask, own, firstKey, RowSet{~0U}, [](int, Columns, Columns) {});
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_HIDDENSCORES_CUH
