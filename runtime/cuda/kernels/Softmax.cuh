// The online softmax of a warp's rows.
#ifndef FLASHRT_CUDA_KERNELS_SOFTMAX_CUH
#define FLASHRT_CUDA_KERNELS_SOFTMAX_CUH

#include "Scores.cuh"

#include <math_constants.h>

namespace flashrt::cuda {

/// One fused instruction takes a score to its exponent in base 2, by subtracting the origin after
/// the change of base. Up to this origin, rounding that moves a weight by less than 2^-17.
constexpr float kNearOrigin = 128;

/// With `kExact`, origins always come off before the change of base.
template <int kHeight, bool kExact = false>
class Softmax {
public:
  static constexpr int kRows = kHeight / 8; ///< Per lane.

  /// See ScoreRule::unit.
  FLASHRT_DEVICE explicit Softmax(float unit) : unit(unit) {
#pragma unroll
    for (RowStats &row : running)
      row = {-CUDART_INF_F, 0};
  }

  /// Starts a row from the lse of an earlier pass. No score exceeds it, so the peak stays and the
  /// weights are final. The mass is still counted, which restores what rounding took from the lse.
  /// A huge one may lie too far from every score. It is ignored, and this gives false.
  FLASHRT_DEVICE bool expect(int r, float lse) {
    const float peak = __fdividef(lse, unit);
    const bool usable = fabsf(lse) < 0x1p16F && isfinite(peak);
    running[r].peak = usable ? peak : running[r].peak;
    return usable;
  }

  /// What the row's weights are relative to, in the scores' own unit.
  FLASHRT_DEVICE float origin(int r) const { return originFor(running[r].peak); }
  /// What the origin adds to an exponent in base 2.
  FLASHRT_DEVICE float shift(int r) const { return __fmul_rn(-origin(r), rate()); }

  /// Turns a tile of scores into weights relative to each row's new peak, and brings `sums`, which
  /// were made under the old one, into line.
  template <int kKeys, int kWidth>
  FLASHRT_DEVICE void absorb(Fragment<kHeight, kKeys> &tile, Fragment<kHeight, kWidth> &sums) {
    raisePeaks(tile);
    rescale(sums);
    weigh(tile);
  }

  template <int kKeys>
  FLASHRT_DEVICE void raisePeaks(const Fragment<kHeight, kKeys> &tile) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float peak = running[r].peak;
#pragma unroll
      for (float score : tile.at[r])
        peak = fmaxf(peak, score);
      peak = quadMax(peak);
      decay[r] = fastExp2((running[r].peak - originFor(peak)) * rate());
      running[r] = {peak, running[r].mass * decay[r]};
    }
  }

  /// A far origin comes off first: the lowest float would overflow, and -10000 lose digits.
  template <int kKeys>
  FLASHRT_DEVICE void weigh(Fragment<kHeight, kKeys> &tile) {
    float shifts[kRows], farthest = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      shifts[r] = shift(r);
      farthest = fmaxf(farthest, fabsf(shifts[r]));
    }
    if (kExact || __any_sync(kAllLanes, farthest > kNearOrigin)) {
      tile.transform([&](float score, int r, int) { return score - origin(r); });
#pragma unroll
      for (float &term : shifts)
        term = 0;
    }
    tile.transform([&](float score, int r, int c) {
      // ptxas puts the sum off until after the next product, and holds every weight till then. With
      // 128 weights a lane that spills, so the later ones are made to wait for it.
      if (kRows * kKeys / 4 == 128 && c > 0 && c % 8 == 0)
        shifts[r] = fmaf(running[r].mass, 0, shifts[r]);
      const float weight = fastExp2(fmaf(score, rate(), shifts[r]));
      running[r].mass += weight;
      return weight;
    });
  }

  /// The further a row gets, the more rarely its peak moves.
  template <int kWidth>
  FLASHRT_DEVICE void rescale(Fragment<kHeight, kWidth> &sums) const {
    bool moved = false;
#pragma unroll
    for (float factor : decay)
      moved |= factor != 1;
    if (__any_sync(kAllLanes, moved))
      sums.transform([&](float sum, int r, int) { return sum * decay[r]; });
  }

  /// The whole warp must call this. The product is rounded on its own: fused into a later
  /// subtraction of the peak from itself, it would leave a remainder.
  FLASHRT_DEVICE RowStats stats(int r) const {
    return {__fmul_rn(running[r].peak, unit), quadSum(running[r].mass)};
  }

private:
  FLASHRT_DEVICE float rate() const { return unit * kLog2E; }

  /// A row that has seen no key yet must not subtract infinities.
  static FLASHRT_DEVICE float originFor(float peak) { return peak == -CUDART_INF_F ? 0 : peak; }

  const float unit;
  RowStats running[kRows]; ///< The mass is of this lane's columns only.
  float decay[kRows];
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SOFTMAX_CUH
