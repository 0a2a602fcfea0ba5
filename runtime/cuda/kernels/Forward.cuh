// The forward main loop. An engine supplies the two products and the copies that feed them:
//
//   start(keys, readsPadding)    begins a pass over a span of keys; unless it reads padding, the
//                                values that `key_valid` hides count as zeros;
//   score(tile, key, active)     computes Q . K^T for the tile at `key`, if the warp is active,
//                                and readies that tile of V; the whole block calls it;
//   accumulate(sums, weights)    adds weights . V;
//   recallWork()                 gives the work item again, wherever the engine has kept it;
//   store(sums, target)          writes the warp's row l where lane l says, unless that is null.
#ifndef FLASHRT_CUDA_KERNELS_FORWARD_CUH
#define FLASHRT_CUDA_KERNELS_FORWARD_CUH

#include "Bounds.cuh"
#include "Draws.cuh"
#include "HiddenScores.cuh"
#include "Tilings.h"

namespace flashrt::cuda {

/// Block (x, y) computes work item x over part y of its keys.
template <class Engine>
FLASHRT_DEVICE void forward(const Arguments &args) {
  constexpr int kRows = Engine::kWarpRows;
  constexpr int kKeys = Engine::kKeys;
  constexpr bool kGeneral = Engine::kGeneral;

  const Problem &problem = args.problem;
  const WorkItem work(args);
  if (work.rows == 0)
    return;
  const int firstRow = warpIndex() * kRows;
  const bool finishesRows = kGeneral && args.partials.splits == 1;
  const Bounds<kRows> bounds = finishesRows ? Bounds<kRows>(work, firstRow) : Bounds<kRows>();
  if (kGeneral && args.rechecks && !bounds.doubtfulRows(work, firstRow).anyInBlock())
    return;
  const Draws draws(problem);
  Engine engine(work, firstRow);

  // A block with rows that are not clear runs again over all the keys, and stores only those rows.
  // A tall tiling, or a block with a part of the keys, leaves that to a launch that rechecks.
  RowSet chosen = RowSet::all<kRows>(work, firstRow);
  for (bool again = false; !again || chosen.anyInBlock(); again = true) {
    KeySpan keys = work.allKeys();
    if (!again) {
      keys = kGeneral ? draws.aligned(work.keysInSight()) : work.keysInSight();
      keys = keys.part(blockIdx.y, args.partials.splits, kKeys);
      keys = kGeneral ? draws.aligned(withoutPadding(work, keys)) : keys;
    }
    const bool mean = again && problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
    const bool drops = kGeneral && draws.on() && !mean;
    const bool idle = again && !chosen.anyInWarp();
    const ScoreRule<kGeneral, Engine::kExact> rule(args, again);
    const Mask<kRows, kKeys, kGeneral> mask(work, firstRow, idle ? 0 : keys.end, again);
    Softmax<kRows> softmax(rule.unit());
    Fragment<kRows, Engine::kValueWidth> sums{};

    if (!keys.empty())
      engine.start(keys, again);
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; key += kKeys) {
      const bool active = mask.reaches(key);
      Fragment<kRows, kKeys> tile;
      engine.score(tile, key, active);
      if (!active)
        continue;
      rule.scaleAndCap(tile);
      if constexpr (kGeneral)
        finishScores(tile, rule, mask, work, key);
      else if (mask.cuts(key))
        mask.apply(tile, engine.recallWork(), key);
      softmax.absorb(tile);
      softmax.rescale(sums);
      if constexpr (kGeneral)
        if (drops)
          drop(tile, draws.draw<kKeys>(work, firstRow, key));
      engine.accumulate(sums, tile);
    }
    if (drops)
      sums.transform([scale = draws.keptScale()](float sum, int, int) { return sum * scale; });

    const WorkItem done = engine.recallWork();
    // Hoisted out of this loop, what follows from the row would be spilled.
    const int ownRow = kGeneral ? unhoisted(firstRow) : firstRow;
    if (args.partials.splits > 1)
      return storePartial(sums, softmax, done, ownRow, engine.firstColumn(), blockIdx.y);
    if (!kGeneral) // The same rows as before, which is cheaper than to remember them.
      chosen = RowSet::all<kRows>(done, ownRow);
    normalize(sums, softmax, done, ownRow, engine.firstColumn() == 0 ? chosen : RowSet{}, mean);
    char *target = done.address(problem.output, done.row(ownRow + laneIndex()), engine.bytes());
    engine.store(sums, chosen.hasLaneRow() ? target : nullptr);

    if (!kGeneral || again || !problem.weighsHiddenKeys())
      return;
    chosen = bounds.rowsOverAllKeys(softmax, work, ownRow);
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_FORWARD_CUH
