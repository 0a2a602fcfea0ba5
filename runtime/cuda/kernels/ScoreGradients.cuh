// What every backward kernel does to a warp's tile between its products. With weights P, dropout's
// factors Z and each row's delta = dO . O - dlse, the gradient of the scores is
//
//   dS = P * (Z * (dO . V^T) - delta).
#ifndef FLASHRT_CUDA_KERNELS_SCOREGRADIENTS_CUH
#define FLASHRT_CUDA_KERNELS_SCOREGRADIENTS_CUH

#include "Draws.cuh"
#include "Epilogue.cuh"
#include "HiddenScores.cuh"

namespace flashrt::cuda {

constexpr int kGradientRows = 16; ///< Of a warp's tile.

/// The terms of a lane's rows.
struct LaneTerms {
  RowTerms at[kGradientRows / 8];

  /// Rows past the last get no weight.
  static FLASHRT_DEVICE LaneTerms load(const BackwardArguments &args, const WorkItem &work,
                                       int firstRow) {
    LaneTerms terms;
#pragma unroll
    for (int r = 0; r < kGradientRows / 8; ++r) {
      const int index = firstRow + fragmentRow(r);
      terms.at[r] = index < work.rows ? args.terms[work.serial(work.row(index))]
                                      : RowTerms{0, 0, 0, RowTerms::kWeightless};
    }
    return terms;
  }

  /// Whether any of the warp's rows has a flag.
  FLASHRT_DEVICE bool anyFlag() const { return __any_sync(kAllLanes, at[0].flags | at[1].flags); }

  /// The rows that have one of RowTerms' flags.
  FLASHRT_DEVICE RowSet with(uint32_t flag) const {
    return {uint32_t{(at[0].flags & flag) != 0} | uint32_t{(at[1].flags & flag) != 0} << 1};
  }
};

struct RowStarts {
  float at[kGradientRows / 8];
};

template <int kKeys>
struct TilePair {
  Fragment<kGradientRows, kKeys> scores;    ///< Q . K^T, then the scores, then P.
  Fragment<kGradientRows, kKeys> grads;     ///< dO . V^T, then dS / P, then dS.
  Fragment<kGradientRows, kKeys> arguments; ///< Of the score function, under Reach::Scores.

  FLASHRT_DEVICE void weighGrads() {
    grads.transform([&](float grad, int r, int c) { return grad * scores.at[r][c]; });
  }
};

/// How far back dS is taken: to the final scores, through the score function to what it is given,
/// or on through the cap to the scaled products.
enum class Reach { Scores, Bias, Products };

template <int kKeys, bool kExact, Reach kReach>
struct ScoreGradients {
  const Arguments &args;
  const Problem &problem = args.problem;
  const ScoreRule<true, kExact> rule{args, /*overAllKeys=*/problem.scoresHiddenKeys()};
  const Draws draws{problem};
  /// Whether the products of a full tile need nothing done to them.
  const bool idle = __all_sync(kAllLanes, !kExact && rule.leavesProducts() && !draws.on());

  /// What the sum for dO . V^T starts from. Tensor cores take off delta for free, unless dropout
  /// must come first.
  FLASHRT_DEVICE RowStarts startsOf(const LaneTerms &terms) const {
    const bool early = !kExact && !draws.on();
    return {{early ? -terms.at[0].delta : 0, early ? -terms.at[1].delta : 0}};
  }

  /// From the products to the scores and dS / P. Of `terms` it reads only `delta` and `flags`.
  template <class Recall>
  FLASHRT_DEVICE Kept differentiate(TilePair<kKeys> &tiles, const LaneTerms &terms,
                                    const Recall &recall, TilePlace place) const {
    Kept kept;
    if (idle && place.kind.isFull())
      return kept;
    if (draws.on()) {
      kept = draws.draw<kKeys>(recall(), place.firstRow, place.firstKey);
      drop(tiles.grads, kept, draws.keptScale());
    }
    if (kExact || draws.on())
      tiles.grads.transform([&](float grad, int r, int) { return grad - terms.at[r].delta; });

    rule.scaleAndCap(tiles.scores);
    if (kReach == Reach::Products && problem.cap != 0) {
      const float inverse = args.inverseCap;
      tiles.grads.transform([&](float grad, int r, int c) {
        const float score = tiles.scores.at[r][c];
        return grad * ((problem.cap - score) * inverse) * ((problem.cap + score) * inverse);
      });
    }

    // A score that is a constant has no gradient, even where the key or the value holds NaN.
    const bool hiddenScoresVary =
        problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY ||
        (kReach != Reach::Products && problem.empty_rows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS);
    const auto applyFunction = [&] {
      if constexpr (kReach == Reach::Scores) {
        tiles.arguments = tiles.scores;
        applyScoreFunction(tiles.scores, recall, place.firstRow, place.firstKey);
      } else {
        applyScoreFunction(tiles.scores, tiles.grads, recall, place.firstRow, place.firstKey);
      }
    };
    finishScores(tiles.scores, rule, recall, place, terms.with(RowTerms::kOverAllKeys),
                 applyFunction, [&](int r, Columns visible, Columns hidden) {
                   keepColumns(tiles.grads.at[r], hiddenScoresVary ? visible | hidden : visible, 0);
                 });
    return kept;
  }

  /// From there to P and dS, for rows whose terms are complete. `flagged` is their anyFlag().
  FLASHRT_DEVICE void weigh(TilePair<kKeys> &tiles, const LaneTerms &terms, bool flagged) const {
    const float rate = rule.unit() * kLog2E;
    if (flagged)
      tiles.scores.transform([&](float score, int r, int) { return score - terms.at[r].origin; });
    tiles.scores.transform(
        [&](float score, int r, int) { return fastExp2(fmaf(score, rate, terms.at[r].exponent)); });
    tiles.weighGrads();
  }

  /// For a key with all its row's weight, Z * (dO . V^T) is dO . O, and dS is zero. But dropout's
  /// factor has had O rounded. The margin covers the rounding of a weight.
  FLASHRT_DEVICE void cancelSoleKeys(TilePair<kKeys> &tiles, RowSet rows = {~0U}) const {
    constexpr float kWhole = 1 - (kExact ? 0x1p-21F : 0x1p-16F);
    if (!problem.grad_lse.data)
      tiles.grads.transform([&](float grad, int r, int c) {
        return rows.has(r) && tiles.scores.at[r][c] > kWhole ? grad * 0 : grad;
      });
  }

  /// The output of a row without weights may be NaN, and then so is likely to be its gradient.
  static FLASHRT_DEVICE void clearWeightless(TilePair<kKeys> &tiles, const LaneTerms &terms) {
    const RowSet weightless = terms.with(RowTerms::kWeightless);
    const auto clear = [&](float x, int r, int) { return weightless.has(r) ? 0 : x; };
    tiles.scores.transform(clear);
    tiles.grads.transform(clear);
  }

  /// From P to Z * P. The mean that an empty row gives is not dropped.
  FLASHRT_DEVICE void dropWeights(TilePair<kKeys> &tiles, const LaneTerms &terms, Kept kept) const {
    if (!draws.on())
      return;
    cancelSoleKeys(tiles);
    const float scale = draws.keptScale();
    tiles.scores.transform([&](float weight, int r, int c) {
      const bool mean = terms.at[r].flags & RowTerms::kOverAllKeys &&
                        problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
      return weight * (mean ? 1 : kept.has(r, c) ? scale : 0);
    });
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SCOREGRADIENTS_CUH
