// The forward pass, after FlashAttention-2. An engine supplies the two products and the copies that
// feed them:
//
//   start(step)                      begins a pass at this tile;
//   score(tile, step, next, active)  computes Q . K^T if the warp is active, and readies that tile
//                                    of V; the whole block calls it;
//   accumulate(sums, weights)        adds weights . V;
//   store(sums, target)              writes the warp's row l where lane l says, unless that is
//                                    null.
//
// `kSlices` successive warps have the same rows and scores, and sums from their own firstColumn().
#ifndef FLASHRT_CUDA_KERNELS_FORWARD_CUH
#define FLASHRT_CUDA_KERNELS_FORWARD_CUH

#include "Draws.cuh"
#include "HiddenScores.cuh"
#include "Passes.cuh"
#include "Shares.cuh"

namespace flashrt::cuda {

/// The main loop: one pass of a warp's rows over the work item's keys.
template <class Engine, class Rule, int kRows = Engine::kWarpRows, int kKeys = Engine::kKeys>
FLASHRT_DEVICE void attend(Fragment<kRows, Engine::kValueWidth> &sums,
                           Softmax<kRows, Engine::kExact> &softmax, Engine &engine,
                           const typename Engine::Recall &recall, const Rule &rule,
                           const Draws &draws, int firstRow, bool hasRows) {
  forEachStep<kRows>(engine, recall, firstRow, hasRows, [&](Step step, Step next, bool active) {
    Fragment<kRows, kKeys> tile;
    engine.score(tile, step, next, active);
    if (!active)
      return;
    makeScores(tile, rule, recall, firstRow, step);
    softmax.absorb(tile, sums);
    if constexpr (Engine::kGeneral)
      if (draws.on())
        drop(tile, draws.draw<kKeys>(recall(), firstRow, step.position()));
    engine.accumulate(sums, tile);
  });
  if (Engine::kGeneral && draws.on())
    sums.transform([scale = draws.keptScale()](float sum, int, int) { return sum * scale; });
}

template <class Engine>
FLASHRT_DEVICE void forward(const Arguments &args) {
  constexpr int kRows = Engine::kWarpRows;
  const Problem &problem = args.problem;
  const Share share = Share::ofBlock(args, blockIdx.x);
  WorkItem work(args, share.place);
  if (work.rows == 0)
    return;
  const int firstRow = warpIndex() / Engine::kSlices * kRows;
  Passes<kRows, Engine::kGeneral> passes(work, firstRow);
  if (passes.areNeedless(work))
    return;

  const KeySpan whole = keysToSplit(work, work.keysInSight()).asUniform();
  work.keys = withoutPadding(work, whole.part(share.part, share.parts, Engine::kKeys));
  typename Engine::Recall recall(work);
  Engine engine(recall, firstRow);
  while (true) {
    const ScoreRule<Engine::kGeneral, Engine::kExact> rule(args, passes.isSecond());
    const Draws draws(problem, Engine::kGeneral && !passes.averages());
    Softmax<kRows, Engine::kExact> softmax(rule.unit());
    Fragment<kRows, Engine::kValueWidth> sums{};
    attend(sums, softmax, engine, recall, rule, draws, firstRow,
           !Engine::kGeneral || passes.warpHasRows());

    const WorkItem done = recall();
    const int ownRow =
        unhoisted(firstRow); // Or what follows from it would be held through the loop.
    if (int(blockIdx.x) >= args.partials.wholeBlocks)
      return storePartial(sums, softmax, done, ownRow, engine.firstColumn());
    const RowSet rows = passes.rows(done);
    normalize(sums, softmax, done, ownRow, engine.firstColumn() == 0 ? rows : RowSet{},
              passes.averages());
    char *target = done.address(problem.output, done.row(ownRow + laneIndex()), engine.bytes());
    engine.store(sums, rows.hasLaneRow() ? target : nullptr);
    if (!passes.repeat(softmax, recall, /*readsPadding=*/true))
      return;
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_FORWARD_CUH
