// The first backward kernel: dQ, and the terms that the others need of each row. It is the forward
// loop with dS for weights and K for values. A row engine supplies:
//
//   dot(output, gradOutput)       this lane's part of the product of two rows in global memory;
//   start(step)                   begins a pass at this tile;
//   multiply(tiles, starts, step, next, active)
//                                 computes Q . K^T, and dO . V^T on top of `starts`, if the warp is
//                                 active; the whole block calls it;
//   accumulate(sums, grads)       adds dS . K;
//   store(sums, target)           writes the warp's row l where lane l says, unless that is null.
#ifndef FLASHRT_CUDA_KERNELS_GRADQUERY_CUH
#define FLASHRT_CUDA_KERNELS_GRADQUERY_CUH

#include "Passes.cuh"
#include "ScoreGradients.cuh"

namespace flashrt::cuda {

/// Takes a warp's rows over the work item's keys, and calls `use(tiles, place)` with each tile's
/// scores and dS / P. Every tile is taken to have `forcedCuts`.
template <class Engine, class Gradients, class Use>
FLASHRT_DEVICE void forEachKeyTile(Engine &engine, const typename Engine::Recall &recall,
                                   const Gradients &gradients, const LaneTerms &terms, int firstRow,
                                   bool hasRows, int forcedCuts, Use use) {
  constexpr int kKeys = Engine::kKeys;
  const RowStarts starts = gradients.startsOf(terms);
  forEachStep<kGradientRows>(
      engine, recall, firstRow, hasRows, [&](Step step, Step next, bool active) {
        TilePair<kKeys> tiles;
        engine.multiply(tiles, starts, step, next, active);
        if (!active)
          return;
        const TilePlace place{firstRow, step.position(), {step.kind().bits | forcedCuts}};
        gradients.differentiate(tiles, terms, recall, place);
        use(tiles, place);
      });
}

/// Block x computes work item x.
template <class Engine>
FLASHRT_DEVICE void gradQuery(const BackwardArguments &args) {
  constexpr int kRows = kGradientRows;
  constexpr int kKeys = Engine::kKeys;

  const Problem &problem = args.problem;
  WorkItem item(args, blockIdx.x);
  if (item.rows == 0)
    return;
  const int firstRow = warpIndex() * kRows;
  const ScoreGradients<kKeys, Engine::kExact, Reach::Products> gradients{args};
  Passes<kRows, true> passes(item, firstRow);
  item.keys = withoutPadding(item, item.keysInSight());
  typename Engine::Recall recall(item);
  Engine engine(recall, firstRow);

  LaneTerms terms;
#pragma unroll
  for (int r = 0; r < kRows / 8; ++r) {
    const Row row = item.row(firstRow + fragmentRow(r));
    const float part = engine.dot(item.address(problem.output, row, engine.bytes()),
                                  item.address(problem.grad_output, row, engine.bytes()));
    terms.at[r].delta = quadSum(part) - rowValue(item, problem.grad_lse, row);
  }

  const bool penalty = problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY;
  RowSet seesNoKey;
  while (true) {
    Softmax<kRows, Engine::kExact> softmax(gradients.rule.unit());
    // Beside a large sink, the lse does not tell whether a row is the mean.
    const bool trustsLse = problem.empty_rows != FLASHRT_EMPTY_ROWS_MEAN || !problem.sinks.data;
    bool known = trustsLse;
    RowSet exact; // The rows whose lse is so small that its rounding leaves their weights whole.
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      terms.at[r].flags = passes.isSecond() ? RowTerms::kOverAllKeys : 0;
      if (const WorkItem work = recall(); trustsLse) {
        const float lse = rowValue(work, problem.lse, work.row(firstRow + fragmentRow(r)));
        const bool isUsable = softmax.expect(r, lse);
        known &= isUsable;
        exact.bits |= uint32_t{isUsable && fabsf(lse) < (Engine::kExact ? 16 : 256)} << r;
      }
    }
    const bool peaksAreKnown = __all_sync(kAllLanes, known);
    Fragment<kRows, Engine::kWidth> sums{};
    forEachKeyTile(engine, recall, gradients, terms, firstRow, passes.warpHasRows(), 0,
                   [&](TilePair<kKeys> &tiles, TilePlace) {
                     if (!peaksAreKnown) {
                       softmax.raisePeaks(tiles.scores);
                       softmax.rescale(sums);
                     }
                     softmax.weigh(tiles.scores);
                     tiles.weighGrads();
                     if (gradients.draws.on())
                       gradients.cancelSoleKeys(tiles, exact);
                     engine.accumulate(sums, tiles.grads);
                   });

    const WorkItem work = recall();
    const RowSet chosen = passes.rows(work);
    const bool mean = passes.averages();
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
        const float exponent = log2f(result.factor), shift = softmax.shift(r);
        args.terms[work.serial(row)] =
            Engine::kExact || fabsf(shift) > kNearOrigin
                ? RowTerms{softmax.origin(r), exponent, delta, flags | RowTerms::kFarOrigin}
                : RowTerms{0, exponent + shift, delta, flags};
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
    if (!passes.repeat(softmax, recall, /*readsPadding=*/penalty))
      return;
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_GRADQUERY_CUH
