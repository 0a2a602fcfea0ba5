// From a row's statistics and weighted sum to its output and lse, or to a partial result.
#ifndef FLASHRT_CUDA_KERNELS_EPILOGUE_CUH
#define FLASHRT_CUDA_KERNELS_EPILOGUE_CUH

#include "RowSet.cuh"
#include "Softmax.cuh"
#include "common/EmptyRows.h"

namespace flashrt::cuda {

struct RowResult {
  float factor; ///< Turns the weighted sum of values into the output.
  float lse;
  float sinkWeight;
};

FLASHRT_DEVICE float sinkOf(const Problem &problem, Row row) {
  const auto *sinks = static_cast<const float *>(problem.sinks.data);
  return sinks ? sinks[offsetOf(problem.sinks, row.head)] : -CUDART_INF_F;
}

FLASHRT_DEVICE float expOf(float x) { return fastExp2(x * kLog2E); }

FLASHRT_DEVICE RowResult finishRow(RowStats stats, float sink) {
  if (stats.mass == 0)
    return {0, sink, float(sink != -CUDART_INF_F)};
  const float peak = fmaxf(stats.peak, sink);
  const float share = expOf(stats.peak - peak);
  const float mass = stats.mass * share + expOf(sink - peak);
  // A step of Newton's makes the mean of equal weights exact wherever f32 can hold it.
  const float rough = fastReciprocal(mass), inverse = fmaf(fmaf(-mass, rough, 1), rough, rough);
  return {share * inverse, peak + logf(mass), expOf(sink - peak) * inverse};
}

FLASHRT_DEVICE void storeLse(const WorkItem &work, Row row, float lse) {
  if (const flashrt_view &view = work.args.problem.lse; view.data)
    *reinterpret_cast<float *>(work.address(view, row, sizeof(float))) = lse;
}

/// A row's element of lse or of its gradient. An absent view holds zeros.
FLASHRT_DEVICE float rowValue(const WorkItem &work, const flashrt_view &view, Row row) {
  return view.data ? *reinterpret_cast<const float *>(work.address(view, row, sizeof(float))) : 0;
}

/// Divides a warp's sums by their mass, and stores the lse of the chosen rows. A `mean` row has
/// seen no key, whatever its statistics say.
template <int kHeight, int kWidth, bool kExact>
FLASHRT_DEVICE void normalize(Fragment<kHeight, kWidth> &sums,
                              const Softmax<kHeight, kExact> &softmax, const WorkItem &work,
                              int firstRow, RowSet chosen, bool mean = false) {
#pragma unroll
  for (int r = 0; r < kHeight / 8; ++r) {
    const Row row = work.row(firstRow + fragmentRow(r));
    const float sink = sinkOf(work.args.problem, row);
    const RowResult result = finishRow(softmax.stats(r), mean ? -CUDART_INF_F : sink);
    if (chosen.has(r) && laneIndex() % 4 == 0)
      storeLse(work, row, mean ? sink : result.lse);
    // A row that weighs no key owes nothing to the values, even if they hold NaN.
    const float weightless = weightlessOutput(work.args.problem, work.sequence, sink);
#pragma unroll
    for (float &sum : sums.at[r])
      sum = result.factor == 0 ? weightless : sum * result.factor;
  }
}

/// Leaves one part's sums, whose columns begin at `firstColumn`, for the merge.
template <int kHeight, int kWidth, bool kExact>
FLASHRT_DEVICE void storePartial(const Fragment<kHeight, kWidth> &sums,
                                 const Softmax<kHeight, kExact> &softmax, const WorkItem &work,
                                 int firstRow, int firstColumn) {
  const Partials &partials = work.args.partials;
#pragma unroll
  for (int r = 0; r < kHeight / 8; ++r) {
    const RowStats stats = softmax.stats(r);
    const int index = firstRow + fragmentRow(r);
    if (index >= work.rows)
      continue;
    const int64_t place = partials.placeOf(work.slot, index);
    const int column = firstColumn + fragmentColumn(0);
    if (column == 0)
      partials.stats[place] = stats;
    float *target = partials.sums + place * partials.pitch + column;
    const int remaining = stats.mass == 0 ? 0 : partials.pitch - column;
#pragma unroll
    for (int c = 0; c < kWidth / 4; c += 2)
      if (columnStep(c) < remaining)
        __stwb(reinterpret_cast<float2 *>(target + columnStep(c)),
               float2{sums.at[r][c], sums.at[r][c + 1]});
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_EPILOGUE_CUH
