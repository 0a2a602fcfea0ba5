// From products to scores: scale, cap, ALiBi and bias.
#ifndef FLASHRT_CUDA_KERNELS_SCORES_CUH
#define FLASHRT_CUDA_KERNELS_SCORES_CUH

#include "Fragment.cuh"
#include "WorkItem.cuh"

namespace flashrt::cuda {

constexpr float kLog2E = 1.4426950408889634F;

/// `kGeneral` is Tiling::general. With `kExact` the cap is computed to f32's full precision.
template <bool kGeneral, bool kExact = false>
class ScoreRule {
public:
  FLASHRT_DEVICE explicit ScoreRule(const Problem &problem)
      : scale(uniform(problem.runtime_scale.data
                          ? *static_cast<const float *>(problem.runtime_scale.data)
                          : problem.scale)),
        problem(problem) {}

  const float scale;

  /// What `apply` leaves must be multiplied by this positive number to give scores. Usually it
  /// leaves the products alone, and the scale rides for free on the softmax's change of base.
  FLASHRT_DEVICE float unit() const { return leavesProducts() ? scale : 1; }

  template <class Tile>
  FLASHRT_DEVICE void scaleAndCap(Tile &tile) const {
    if (leavesProducts())
      return;
    const float factor = problem.cap == 0 ? scale
                         : kExact         ? scale / problem.cap
                                          : scale * fastReciprocal(problem.cap);
    tile.transform([&](float product, int, int) { return product * factor; });
    if (problem.cap != 0)
      tile.transform([&](float x, int, int) { return problem.cap * hyperbolicTangent(x); });
  }

  /// `tile` holds a warp's rows from `firstRow`, and the keys from `firstKey`.
  template <class Tile>
  FLASHRT_DEVICE void apply(Tile &tile, const WorkItem &work, int firstRow, int firstKey) const {
    scaleAndCap(tile);
    addTerms(tile, work, firstRow, firstKey);
  }

  template <class Tile>
  FLASHRT_DEVICE void addTerms(Tile &tile, const WorkItem &work, int firstRow, int firstKey) const {
    if (kGeneral && (problem.slopes.data || problem.bias.data)) {
#pragma unroll
      for (int r = 0; r < Tile::kRows; ++r) {
        const Row row = work.row(unhoisted(firstRow) + fragmentRow(r));
        if (problem.slopes.data)
          addAlibi(tile.at[r], work, row, firstKey);
        if (problem.bias.data)
          addBias(tile.at[r], work, row, firstKey);
      }
    }
  }

private:
  FLASHRT_DEVICE bool leavesProducts() const {
    const bool addsTerms = kGeneral && (problem.slopes.data || problem.bias.data ||
                                        problem.empty_rows >= FLASHRT_EMPTY_ROWS_FILL);
    return scale > 0 && problem.cap == 0 && !addsTerms;
  }

  /// tanh.approx is off by up to 2^-11, which a cap of 50 makes 2% of a probability. This takes one
  /// more special-function instruction and is off by about 2^-22.
  static FLASHRT_DEVICE float hyperbolicTangent(float x) {
    if constexpr (kExact)
      return tanhf(x);
    else
      return 1 - 2 * fastReciprocal(1 + fastExp2(2 * kLog2E * x));
  }

  template <int kColumns>
  FLASHRT_DEVICE void addAlibi(float (&scores)[kColumns], const WorkItem &work, Row row,
                               int firstKey) const {
    const float slope =
        static_cast<const float *>(problem.slopes.data)[offsetOf(problem.slopes, work.b, row.head)];
    const float distance = distanceAhead(work.sequence, row.query, firstKey + fragmentColumn(0));
#pragma unroll
    for (int c = 0; c < kColumns; ++c)
      scores[c] -= slope * fabsf(distance - float(columnStep(c)));
  }

  template <int kColumns>
  FLASHRT_DEVICE void addBias(float (&scores)[kColumns], const WorkItem &work, Row row,
                              int firstKey) const {
    const flashrt_view &bias = problem.bias;
    const int key = firstKey + fragmentColumn(0);
    const int remaining = int(work.sequence.keys.count) - key;
    const int64_t first = offsetOf(bias, work.b, row.head, row.query, key);
    const auto add = [&](const auto *element, auto widen) {
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        scores[c] += widen(columnStep(c) < remaining ? __ldg(element) : 0);
        element += (columnStep(c + 1) - columnStep(c)) * bias.strides[3];
      }
    };
    if (bias.dtype == FLASHRT_F32)
      add(static_cast<const float *>(bias.data) + first, [](float value) { return value; });
    else
      add(static_cast<const uint16_t *>(bias.data) + first, [&](uint16_t bits) {
        return bias.dtype == FLASHRT_F16 ? widenF16(bits) : widenBF16(bits);
      });
  }

  const Problem &problem;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SCORES_CUH
