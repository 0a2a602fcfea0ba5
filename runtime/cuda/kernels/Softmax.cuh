// The online softmax of a warp's rows.
#ifndef FLASHRT_CUDA_KERNELS_SOFTMAX_CUH
#define FLASHRT_CUDA_KERNELS_SOFTMAX_CUH

#include "Scores.cuh"

#include <math_constants.h>

namespace flashrt::cuda {

template <int kHeight>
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
  /// A huge one may lie too far from every score, and is ignored.
  FLASHRT_DEVICE void expect(int r, float lse) {
    if (const float peak = __fdividef(lse, unit); fabsf(lse) < 0x1p16F && isfinite(peak))
      running[r].peak = peak;
  }

  /// What the row's weights are relative to, in the scores' own unit.
  FLASHRT_DEVICE float origin(int r) const { return originFor(running[r].peak); }

  /// Turns a tile of scores into weights relative to each row's new peak. What was summed under the
  /// old peak must then pass through `rescale`.
  template <int kKeys>
  FLASHRT_DEVICE void absorb(Fragment<kHeight, kKeys> &tile) {
    const float rate = unit * kLog2E;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float peak = running[r].peak;
#pragma unroll
      for (float score : tile.at[r])
        peak = fmaxf(peak, score);
      peak = quadMax(peak);

      // The peak comes off before the change of base, which would overflow on the lowest float.
      const float origin = originFor(peak);
      decay[r] = fastExp2((running[r].peak - origin) * rate);
      running[r] = {peak, running[r].mass * decay[r]};
#pragma unroll
      for (float &score : tile.at[r]) {
        score = fastExp2((score - origin) * rate);
        running[r].mass += score;
      }
    }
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
  /// A row that has seen no key yet must not subtract infinities.
  static FLASHRT_DEVICE float originFor(float peak) { return peak == -CUDART_INF_F ? 0 : peak; }

  const float unit;
  RowStats running[kRows]; ///< The mass is of this lane's columns only.
  float decay[kRows];
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SOFTMAX_CUH
