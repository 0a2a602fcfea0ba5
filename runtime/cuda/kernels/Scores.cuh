// From products to scores: scale, cap, ALiBi, bias and rounding. Every kernel, forward and
// backward, transforms a score here and nowhere else.
#ifndef FLASHRT_CUDA_KERNELS_SCORES_CUH
#define FLASHRT_CUDA_KERNELS_SCORES_CUH

#include "Bias.cuh"
#include "Functions.cuh"
#include "Tilings.h"
#include "flashrt/thresholds.h"

namespace flashrt::cuda {

constexpr float kLog2E = 1.4426950408889634F;

FLASHRT_DEVICE float scaleOf(const Problem &problem) {
  const auto *given = static_cast<const float *>(problem.runtime_scale.data);
  return given ? *given : problem.scale;
}

FLASHRT_DEVICE float slopeOf(const WorkItem &work, Row row) {
  const flashrt_view &slopes = work.args.problem.slopes;
  return static_cast<const float *>(slopes.data)[offsetOf(slopes, work.b, row.head)];
}

template <class Format>
FLASHRT_DEVICE float roundScore(Format, float score) {
  return score <= roundedScore ? Format::widen(Format::narrow(score)) : score;
}

/// What `score_type` makes of a final score.
FLASHRT_DEVICE float roundScore(const Problem &problem, float score) {
  withFormat(problem.score_type, [&](auto format) { score = roundScore(format, score); });
  return score;
}

/// `kGeneral` is Tiling::general. With `kExact` the cap is computed to f32's full precision.
/// The bias is read `kBiasKeys` keys at a time.
template <bool kGeneral, bool kExact = false, int kBiasKeys = 64>
class ScoreRule {
public:
  /// `overAllKeys` says whether some hidden key will be given a score.
  FLASHRT_DEVICE explicit ScoreRule(const Arguments &args, bool overAllKeys = false)
      : scale(uniform(scaleOf(args.problem))), overAllKeys(kGeneral && overAllKeys), args(args),
        problem(args.problem),
        idle(warpMin(scale > 0x1p-60F && scale < 0x1p60F && problem.cap == 0 && !hasTerms() &&
                     !hasScoreFunction() &&
                     !(kGeneral && (problem.roundsScores() || overAllKeys)))) {}

  const float scale;
  const bool overAllKeys;

  /// Usually there is nothing to do, and the scale rides for free on the softmax's change of base.
  /// One that is far from 1 could overflow there, or the products could in their difference.
  FLASHRT_DEVICE bool leavesProducts() const { return idle; }

  FLASHRT_DEVICE bool hasTerms() const { return problem.slopes.data || problem.bias.data; }

  /// If so, addTerms() can apply the scale for free, in place of scaleAndCap().
  FLASHRT_DEVICE bool onlyAddsBias() const {
    return problem.bias.data && !problem.slopes.data && problem.cap == 0;
  }

  /// What this rule leaves must be multiplied by this positive number to give scores.
  FLASHRT_DEVICE float unit() const { return leavesProducts() ? scale : 1; }

  template <class Tile>
  FLASHRT_DEVICE void scaleAndCap(Tile &tile) const {
    if (leavesProducts())
      return;
    tile.transform([&](float product, int, int) { return product * scale; });
    if (problem.cap == 0)
      return;
    // Most tiles of a trained model lie far below its cap, and need no special function.
    bool allBelow = true;
    tile.transform([&](float score, int, int) {
      const float series = cappedBySeries(score);
      allBelow &= isFarBelowCap(score);
      return isFarBelowCap(score) ? series : score;
    });
    if (!__all_sync(kAllLanes, allBelow))
      tile.transform([&](float score, int, int) {
        const float power = cappedByPower(score);
        return isFarBelowCap(score) ? score : power;
      });
  }

  /// ALiBi and bias. `tile` holds a warp's rows from `firstRow`, and the keys from `firstKey`.
  template <class Tile>
  FLASHRT_DEVICE void addTerms(Tile &tile, const WorkItem &work, int firstRow, int firstKey,
                               bool withScale = false) const {
    firstRow = unhoisted(firstRow);
    if (problem.slopes.data) {
      // As distanceAhead(). No float tells this limit from the end of i64, and no sum overflows.
      constexpr int64_t kFarthest = INT64_MAX - UINT32_MAX;
      const int64_t origin =
          clampIndex(work.sequence.offset, -kFarthest, kFarthest) - (firstKey + fragmentColumn(0));
#pragma unroll
      for (int r = 0; r < Tile::kRows; ++r) {
        const Row row = work.row(firstRow + fragmentRow(r));
        addAlibi(tile.at[r], -slopeOf(work, row), float(origin + row.query));
      }
    }
    if (problem.bias.data)
      addBias<kBiasKeys>(tile, work, firstRow, firstKey, withScale ? scale : 1);
  }

  /// Applies `score_type`. Only tiles with a low score pay for more than finding their lowest.
  template <class Tile>
  FLASHRT_DEVICE void round(Tile &tile) const {
    if (!problem.roundsScores())
      return;
    float lowest = 0;
    tile.transform([&](float score, int, int) {
      lowest = fminf(lowest, score);
      return score;
    });
    if (__any_sync(kAllLanes, lowest <= roundedScore))
      withFormat(problem.score_type, [&](auto format) {
        tile.transform([&](float score, int, int) { return roundScore(format, score); });
      });
  }

private:
  FLASHRT_DEVICE bool isFarBelowCap(float score) const {
    return fabsf(score * args.inverseCap) < 0.25F;
  }

  /// cap * tanh(score / cap), off by about 2^-22 of the cap, which is too much for a score that is
  /// far below it. tanh.approx would save one special-function instruction, but is off by 2^-11,
  /// which a cap of 50 makes 2% of a probability.
  FLASHRT_DEVICE float cappedByPower(float score) const {
    if (kExact)
      return problem.cap * tanhf(score * args.inverseCap);
    const float power = fastExp2(score * args.capRate);
    return problem.cap * (1 - 2 * fastReciprocal(1 + power));
  }

  /// The same far below the cap: the score times Taylor's series for tanh(x) / x, whose next term
  /// is below 2^-26.
  FLASHRT_DEVICE float cappedBySeries(float score) const {
    const float x = score * args.inverseCap, y = x * x;
    return score *
           (1 + y * (-1.0F / 3 + y * (2.0F / 15 + y * (-17.0F / 315 + y * (62.0F / 2835)))));
  }

  /// `distance` is that of the lane's first column.
  template <int kColumns>
  static FLASHRT_DEVICE void addAlibi(float (&scores)[kColumns], float rate, float distance) {
#pragma unroll
    for (int c = 0; c < kColumns; ++c)
      scores[c] = fmaf(rate, fabsf(distance - float(columnStep(c))), scores[c]);
  }

  const Arguments &args;
  const Problem &problem;
  const unsigned idle; ///< A word, which stays in a uniform register.
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SCORES_CUH
