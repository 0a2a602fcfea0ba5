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
  const WorkItem work(args);
  if (work.rows == 0)
    return;
  const int firstRow = warpIndex() * kRows;
  const Bounds<kRows> bounds(work, firstRow);
  const Draws draws(problem);
  const KeySpan keys = work.allKeys();
  Engine engine(work, firstRow);
  engine.start(keys, /*withPadding=*/true);

  RowSet chosen = RowSet::all<kRows>(work, firstRow);
  for (bool again = false; chosen.anyInBlock(); again = true) {
    const bool mean = again && problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
    const ScoreRule<true, Engine::kExact> rule(args, again);
    const Mask<kRows, kKeys, true> mask(work, firstRow, keys.end, again);
    Softmax<kRows> softmax(rule.unit());
#pragma unroll 1
    for (int stores = 0; stores < 2; ++stores) {
      const Softmax<kRows> whole = softmax;
#pragma unroll 1
      for (int key = 0; key < keys.end; key += kKeys) {
        Fragment<kRows, kKeys> tile;
        engine.score(tile, key, firstRow < work.rows);
        rule.scaleAndCap(tile);
        finishScores(tile, rule, mask, work, key);
        softmax.absorb(tile); // The second time, no peak moves.
        if (!stores)
          continue;
        const Kept kept = draws.on() && !mean ? draws.draw<kKeys>(work, firstRow, key) : Kept{};
#pragma unroll
        for (int r = 0; r < tile.kRows; ++r) {
          const Row row = work.row(firstRow + fragmentRow(r));
          const float factor =
              finishRow(whole.stats(r), mean ? -CUDART_INF_F : sinkOf(problem, row)).factor;
#pragma unroll
          for (int c = 0; c < tile.kColumns; ++c)
            if (const int column = key + fragmentColumn(c); chosen.has(r) && column < keys.end)
              probabilityAt(problem, work.b, row, column) =
                  copysignf(tile.at[r][c] * factor, kept.has(r, c) ? 1 : -1);
        }
      }
    }
    if (again || !problem.weighsHiddenKeys())
      return;
    chosen = bounds.rowsOverAllKeys(softmax, work, firstRow);
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_PROBABILITIES_CUH
