// The first backward kernel: dQ, and the terms that the others need of each row. It is the forward
// loop with dS for weights and K for values. A row engine supplies:
//
//   dot(output, gradOutput)       this lane's part of the product of two rows in global memory;
//   start(keys, readsPadding)     begins a pass over a span of keys; unless it reads padding, the
//                                 keys that `key_valid` hides count as zeros;
//   multiply(tiles, key, active)  computes Q . K^T and dO . V^T for the tile at `key`, if the warp
//                                 is active; the whole block calls it;
//   accumulate(sums, grads)       adds dS . K;
//   store(sums, target)           writes the warp's row l where lane l says, unless that is null.
#ifndef FLASHRT_CUDA_KERNELS_GRADQUERY_CUH
#define FLASHRT_CUDA_KERNELS_GRADQUERY_CUH

#include "Bounds.cuh"
#include "ScoreGradients.cuh"

namespace flashrt::cuda {

/// Block x computes work item x.
template <class Engine>
FLASHRT_DEVICE void gradQuery(const BackwardArguments &args) {
  constexpr int kRows = kGradientRows;
  constexpr int kKeys = Engine::kKeys;

  const Problem &problem = args.problem;
  const WorkItem work(args);
  if (work.rows == 0)
    return;
  const int firstRow = warpIndex() * kRows;
  const ScoreGradients<kKeys, Engine::kExact, /*kPastCap=*/true> gradients{args};
  const Bounds<kRows> bounds(work, firstRow);
  Engine engine(work, firstRow);

  LaneTerms terms;
#pragma unroll
  for (int r = 0; r < kRows / 8; ++r) {
    const Row row = work.row(firstRow + fragmentRow(r));
    const float part = engine.dot(work.address(problem.output, row, engine.bytes()),
                                  work.address(problem.grad_output, row, engine.bytes()));
    terms.at[r].delta = quadSum(part) - rowValue(work, problem.grad_lse, row);
  }

  // As in the forward pass, a block with rows that are not clear runs again, and stores only those.
  const bool penalty = problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY;
  RowSet chosen = RowSet::all<kRows>(work, firstRow);
  RowSet seesNoKey;
  for (bool again = false; !again || chosen.anyInBlock(); again = true) {
    const KeySpan keys =
        again ? work.allKeys() : gradients.draws.aligned(withoutPadding(work, work.keysInSight()));
    const bool idle = again && !chosen.anyInWarp();
    const Mask<kRows, kKeys, true> mask(work, firstRow, idle ? 0 : keys.end, again);
    Softmax<kRows> softmax(gradients.rule.unit());
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      terms.at[r].flags = again ? RowTerms::kOverAllKeys : 0;
      // Beside a large sink, the lse does not tell whether a row is the mean.
      if (problem.empty_rows != FLASHRT_EMPTY_ROWS_MEAN)
        softmax.expect(r, rowValue(work, problem.lse, work.row(firstRow + fragmentRow(r))));
    }
    Fragment<kRows, Engine::kWidth> sums{};

    if (!keys.empty())
      engine.start(keys, again && penalty);
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; key += kKeys) {
      const bool active = mask.reaches(key);
      TilePair<kKeys> tiles;
      engine.multiply(tiles, key, active);
      if (!active)
        continue;
      gradients.differentiate(tiles, terms, mask, work, firstRow, key);
      softmax.absorb(tiles.scores);
      softmax.rescale(sums);
      tiles.weighGrads();
      engine.accumulate(sums, tiles.grads);
    }

    const bool mean = again && problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      const Row row = work.row(unhoisted(firstRow) + fragmentRow(r));
      const float sink = sinkOf(problem, row);
      const RowResult result = finishRow(softmax.stats(r), mean ? -CUDART_INF_F : sink);
      const bool weightless = result.factor == 0;
      seesNoKey.bits |= uint32_t{weightless} << r;
      if (chosen.has(r) && laneIndex() % 4 == 0 && engine.firstColumn() == 0) {
        const float delta =
            mean || weightless ? -rowValue(work, problem.grad_lse, row) : terms.at[r].delta;
        const float sinkWeight = mean ? sink != -CUDART_INF_F : result.sinkWeight;
        const bool ignoresQuery = weightless || (seesNoKey.has(r) && !penalty);
        const uint32_t flags = terms.at[r].flags | (ignoresQuery ? RowTerms::kIgnoresQuery : 0) |
                               (weightless ? RowTerms::kWeightless : 0);
        args.terms[work.serial(row)] = {softmax.origin(r), log2f(result.factor), delta, flags};
        if (problem.grad_sinks.data)
          args.sinkTerms[work.serial(row)] = sinkWeight == 0 ? 0 : -sinkWeight * delta;
      }
      const float factor = result.factor * gradients.rule.scale;
#pragma unroll
      for (float &sum : sums.at[r])
        sum = weightless ? 0 : sum * factor;
    }
    char *target =
        work.address(problem.grad_query, work.row(firstRow + laneIndex()), engine.bytes());
    engine.store(sums, chosen.hasLaneRow() ? target : nullptr);

    if (again || !problem.weighsHiddenKeys())
      return;
    chosen = bounds.rowsOverAllKeys(softmax, work, unhoisted(firstRow));
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_GRADQUERY_CUH
