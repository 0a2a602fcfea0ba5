// The gradient of the bias, on a row engine (GradQuery.cuh). A block owns one tile of the result,
// and itself walks over every axis that is summed, so the order of each sum is fixed.
#ifndef FLASHRT_CUDA_KERNELS_GRADBIAS_CUH
#define FLASHRT_CUDA_KERNELS_GRADBIAS_CUH

#include "GradQuery.cuh"

namespace flashrt::cuda {

/// A block's part of one axis of the bias.
struct BiasAxis {
  int begin;
  int end;
  bool summed;

  /// Takes this axis's digit off `block`.
  static FLASHRT_DEVICE BiasAxis take(unsigned &block, int size, int64_t stride, int step) {
    if (stride == 0)
      return {0, size, true};
    const unsigned parts = unsigned(size + step - 1) / step;
    const int begin = block % parts * step;
    block /= parts;
    return {begin, min(begin + step, size), false};
  }

  FLASHRT_DEVICE int results() const { return summed ? 1 : end - begin; }
};

/// Takes one tile of rows, whose terms are complete, over those of `keys` that it may weigh. Calls
/// `use(tiles, recall, place)` with each tile's dS.
template <class Engine, class Gradients, class Use>
FLASHRT_DEVICE void forEachGradientTile(const BackwardArguments &args, const Gradients &gradients,
                                        WorkItem work, KeySpan keys, Use use) {
  constexpr int kKeys = Engine::kKeys;
  const int firstRow = warpIndex() * kGradientRows;
  const LaneTerms terms = LaneTerms::load(args, work, firstRow);
  const RowSet overAllKeys = terms.with(RowTerms::kOverAllKeys);
  work.overAllKeys = args.problem.scoresHiddenKeys() && overAllKeys.anyInBlock();
  work.readsPadding = true;
  work.keys = (work.overAllKeys ? work.allKeys() : work.keysInSight()).within(keys);
  if (work.keys.empty())
    return;
  const typename Engine::Recall recall(work);
  Engine engine(recall, firstRow);
  forEachKeyTile(engine, recall, gradients, terms, firstRow, firstRow < work.rows,
                 overAllKeys.anyInWarp() ? TileClass::kCutAnyhow : 0,
                 [&](TilePair<kKeys> &tiles, TilePlace place) {
                   gradients.weigh(tiles, terms, /*flagged=*/true);
                   if (gradients.draws.on())
                     gradients.cancelSoleKeys(tiles);
                   gradients.clearWeightless(tiles, terms);
                   use(tiles, recall, place);
                 });
  __syncthreads(); // Every warp is done with shared memory.
}

template <class Engine>
FLASHRT_DEVICE void gradBias(const BackwardArguments &args) {
  constexpr int kRows = Engine::kRows;
  constexpr int kKeys = Engine::kKeys;

  const Problem &problem = args.problem;
  const flashrt_view &view = problem.grad_bias;
  unsigned block = blockIdx.x;
  const BiasAxis keys = BiasAxis::take(block, problem.key_length, view.strides[3], kKeys);
  const BiasAxis rows = BiasAxis::take(block, problem.query_length, view.strides[2], kRows);
  const BiasAxis heads = BiasAxis::take(block, problem.query_heads, view.strides[1], 1);
  const BiasAxis batch = BiasAxis::take(block, problem.batch, view.strides[0], 1);

  const ScoreGradients<kKeys, Engine::kExact, Reach::Bias> gradients{args};
  Fragment<kGradientRows, kKeys> sums{};
#pragma unroll 1
  for (int b = batch.begin; b < batch.end; ++b) {
    const Sequence sequence = narrowSequenceOf(problem, b);
    const int end = min(rows.end, int(sequence.queries.count));
#pragma unroll 1
    for (int head = heads.begin; head < heads.end; ++head)
#pragma unroll 1
      for (int row = rows.begin; row < end; row += kRows)
        forEachGradientTile<Engine>(
            args, gradients, WorkItem(args, {sequence, b, head, row, min(end - row, kRows)}),
            {keys.begin, keys.end}, [&](const TilePair<kKeys> &tiles, const auto &, TilePlace) {
              sums.transform([&](float sum, int r, int c) { return sum + tiles.grads.at[r][c]; });
            });
  }

  // What is left of the sums over queries or keys lies within the tile.
  constexpr int kPitch = kKeys + 8;
  auto *tile = reinterpret_cast<float *>(sharedMemory);
  sums.put(tile + warpIndex() * kGradientRows * kPitch, kPitch);
  __syncthreads();
#pragma unroll 1
  for (int index = threadIdx.x; index < rows.results() * kKeys; index += blockDim.x) {
    const int i = index / kKeys, j = index % kKeys;
    if (j >= keys.results())
      continue;
    float total = 0;
#pragma unroll 1
    for (int down = 0; down < (rows.summed ? kRows : 1); ++down) {
      float part = 0;
#pragma unroll 1
      for (int across = 0; across < (keys.summed ? kKeys : 1); ++across)
        part += tile[(i + down) * kPitch + j + across];
      total += part;
    }
    static_cast<float *>(
        view.data)[offsetOf(view, batch.begin, heads.begin, rows.begin + i, keys.begin + j)] =
        total;
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_GRADBIAS_CUH
