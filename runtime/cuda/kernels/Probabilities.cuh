// The `probabilities` output. It is for debugging, so it has kernels of its own and costs the
// forward kernels nothing.
#ifndef FLASHRT_CUDA_KERNELS_PROBABILITIES_CUH
#define FLASHRT_CUDA_KERNELS_PROBABILITIES_CUH

#include "Forward.cuh"

namespace flashrt::cuda {

FLASHRT_DEVICE float &probabilityAt(const Problem &problem, int b, Row row, int key) {
  const flashrt_view &view = problem.probabilities;
  return static_cast<float *>(view.data)[offsetOf(view, b, row.head, row.query, key)];
}

/// Any grid will do. Elements past a sequence's lengths keep this zero.
FLASHRT_DEVICE void clearProbabilities(const Problem &problem) {
  const int64_t rows = problem.batch * problem.query_heads * problem.query_length;
  for (int64_t index = blockIdx.x; index < rows; index += gridDim.x) {
    const int64_t stack = index / problem.query_length;
    const Row row{int(index % problem.query_length), int(stack % problem.query_heads)};
    for (int key = threadIdx.x; key < problem.key_length; key += blockDim.x)
      probabilityAt(problem, stack / problem.query_heads, row, key) = 0;
  }
}

/// Block x goes over work item x's keys once for the rows' statistics, and once more to store. It
/// does both again if it has rows that are not clear.
template <class Engine>
FLASHRT_DEVICE void storeProbabilities(const Arguments &args) {
  constexpr int kRows = Engine::kWarpRows;
  constexpr int kKeys = Engine::kKeys;

  const Problem &problem = args.problem;
  WorkItem work(args, blockIdx.x);
  if (work.rows == 0)
    return;
  const int firstRow = warpIndex() * kRows;
  Passes<kRows, true> passes(work, firstRow);
  work.keys = work.allKeys();
  typename Engine::Recall recall(work);
  Engine engine(recall, firstRow);
  engine.start({});

  while (true) {
    const ScoreRule<true, Engine::kExact> rule(args, passes.isSecond());
    const Draws draws(problem, !passes.averages());
    const RowSet chosen = passes.rows(work);
    Softmax<kRows, Engine::kExact> softmax(rule.unit());
#pragma unroll 1
    for (int stores = 0; stores < 2; ++stores) {
      const Softmax<kRows, Engine::kExact> whole = softmax;
#pragma unroll 1
      for (int key = 0; key < work.keys.end; key += kKeys) {
        const Step step{key + TileClass::kCutAnyhow}; // Hidden elements bear dropout's mark too.
        Fragment<kRows, kKeys> tile;
        engine.score(tile, step, {}, firstRow < work.rows);
        makeScores(tile, rule, recall, firstRow, step);
        softmax.raisePeaks(tile); // The second time, none moves.
        softmax.weigh(tile);
        if (!stores)
          continue;
        const Kept kept = draws.on() ? draws.draw<kKeys>(work, firstRow, key) : Kept{};
#pragma unroll
        for (int r = 0; r < tile.kRows; ++r) {
          const Row row = work.row(firstRow + fragmentRow(r));
          const float sink = passes.averages() ? -CUDART_INF_F : sinkOf(problem, row);
          const float factor = finishRow(whole.stats(r), sink).factor;
#pragma unroll
          for (int c = 0; c < tile.kColumns; ++c)
            if (const int column = key + fragmentColumn(c); chosen.has(r) && column < work.keys.end)
              probabilityAt(problem, work.b, row, column) =
                  copysignf(tile.at[r][c] * factor, kept.has(r, c) ? 1 : -1);
        }
      }
    }
    if (!passes.repeat(softmax, recall, /*readsPadding=*/true))
      return;
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_PROBABILITIES_CUH
