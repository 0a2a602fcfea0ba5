// The second backward kernel: dK and dV. A block keeps one tile of keys, and walks over the rows of
// a group's heads in a fixed order. Each warp differentiates 16 rows, as in the other kernels; the
// results cross through shared memory to the warps that sum them, 16 keys each. A key engine
// supplies these, all of which the whole block calls:
//
//   start(rows)                     begins with the walk's first tile;
//   multiply(tiles, starts, rows)   computes Q . K^T, and dO . V^T on top of `starts`, for the
//                                   warp's kWarpKeys keys;
//   ignore(queries, gradOutputs)    makes these of the warp's rows of Q and dO count as zeros; only
//                                   warps that have such rows call it;
//   accumulate(sums, tiles, rows)   adds P^T . dO and dS^T . Q, when the walk has moved on;
//   store(sums, keyRow, valueRow)   writes the warp's key l where lane l says, unless null.
#ifndef FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH
#define FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH

#include "RowWalk.cuh"

namespace flashrt::cuda {

/// Whether any row of a KV head's group is computed over all keys. The whole block calls this.
FLASHRT_DEVICE bool anyRowIsOverAllKeys(const BackwardArguments &args, const WorkItem &work) {
  const int queries = work.sequence.queries.count;
  uint32_t flags = 0;
#pragma unroll 1
  for (int head = work.firstHead; head < work.firstHead + args.groupSize; ++head)
#pragma unroll 1
    for (int first = 0; first < queries; first += blockDim.x)
      flags |= args.terms[work.serial({min(first + int(threadIdx.x), queries - 1), head})].flags;
  return anyThread(flags & RowTerms::kOverAllKeys);
}

/// Where a key's row begins in K, V or their gradients; null unless the key is in `span`.
FLASHRT_DEVICE char *keyAddress(const WorkItem &work, const flashrt_view &view, int key,
                                KeySpan span, int elementBytes) {
  const Tokens &tokens = work.sequence.keys;
  char *row = static_cast<char *>(view.data) +
              elementBytes * offsetOf(view, tokens.batch, work.kvHead(), tokens.first + key);
  return key >= span.begin && key < span.end ? row : nullptr;
}

/// A block's tile of keys, and a work item without rows for its group of heads.
template <int kKeys>
struct KeyTile {
  /// The first keys start first, since under a causal mask the most rows see them.
  static FLASHRT_DEVICE int firstKey(const Problem &problem) {
    return blockIdx.x % tilesOf(problem) * kKeys;
  }

  /// Its keys are those of the tile that some row may weigh. The whole block calls this.
  static FLASHRT_DEVICE WorkItem group(const BackwardArguments &args) {
    const Problem &problem = args.problem;
    const unsigned stack = blockIdx.x / tilesOf(problem), kvHeads = problem.kv_heads;
    const int b = stack / kvHeads, firstHead = stack % kvHeads * args.headsPerKvHead.value;
    WorkItem work(args, WorkPlace{narrowSequenceOf(problem, b), b, firstHead}.asUniform());
    const int first = firstKey(problem);
    work.keys = work.allKeys().within({first, first + kKeys});
    work.overAllKeys =
        problem.weighsHiddenKeys() && !work.keys.empty() && anyRowIsOverAllKeys(args, work);
    if (args.groupSize == 0)
      work.keys = {};
    if (!work.overAllKeys)
      work.keys = withoutPadding(
          work, work.keys.within(work.keysSeenBy(0, int(work.sequence.queries.count) - 1)));
    return work;
  }

private:
  static FLASHRT_DEVICE unsigned tilesOf(const Problem &problem) {
    return unsigned(problem.key_length + kKeys - 1) / kKeys;
  }
};

/// A warp's share of dK and dV: 16 keys, and as many columns as leave some for every warp.
template <int kKeys, int kWidth, int kWarps>
struct KeySums {
  static constexpr int kKeyGroups = kKeys / 16;
  static constexpr int kColumns = kWidth * kKeyGroups / kWarps;

  static FLASHRT_DEVICE int firstKey(int warp) { return unsigned(warp) % kKeyGroups * 16; }
  static FLASHRT_DEVICE int firstColumn(int warp) {
    return kColumns == kWidth ? 0 : unsigned(warp) / kKeyGroups * kColumns;
  }

  Fragment<16, kColumns> keys;
  Fragment<16, kColumns> values;
};

template <class Engine>
FLASHRT_DEVICE void gradKeyValue(const BackwardArguments &args) {
  constexpr int kKeys = Engine::kKeys;

  const Problem &problem = args.problem;
  const WorkItem group = KeyTile<kKeys>::group(args);
  const int firstKey = KeyTile<kKeys>::firstKey(problem);
  if (firstKey >= group.allKeys().end)
    return;
  const int warp = warpIndex();
  const ScoreGradients<Engine::kWarpKeys, Engine::kExact, Reach::Products> gradients{args};
  const typename Engine::Recall recall(group);
  Engine engine(problem, warp, firstKey);
  RowWalk<Engine::kRows, kKeys, typename Engine::Recall> rows(args, recall, engine.firstRow);
  typename Engine::Sums sums{};

  if (rows.step) {
    engine.start(rows);
#pragma unroll 1
    do {
      const LaneTerms &terms = rows.terms;
      TilePair<Engine::kWarpKeys> tiles;
      engine.multiply(tiles, gradients.startsOf(terms), rows);
      const TilePlace place{engine.firstRow, unhoisted(engine.firstKey()), rows.step.kind()};
      const Kept kept = gradients.differentiate(tiles, terms, rows, place);
      const bool flagged = terms.anyFlag();
      gradients.weigh(tiles, terms, flagged);
      gradients.dropWeights(tiles, terms, kept);
      if (flagged) { // Even a factor of zero would pass on a NaN.
        gradients.clearWeightless(tiles, terms);
        engine.ignore(terms.with(RowTerms::kIgnoresQuery), terms.with(RowTerms::kWeightless));
      }
      rows.advance();
      engine.accumulate(sums, tiles, rows);
    } while (rows.step);
  }

  // Padding that no row weighs has no gradient, even beside a row that holds NaN.
  const WorkItem work = recall();
  const int ownKey = firstKey + sums.firstKey(warp);
  const bool unused[] = {!work.overAllKeys && work.isPadding(ownKey + fragmentRow(0)),
                         !work.overAllKeys && work.isPadding(ownKey + fragmentRow(1))};
  const float scale = gradients.rule.scale;
  sums.keys.transform([&](float sum, int r, int) { return unused[r] ? 0 : sum * scale; });
  sums.values.transform([&](float sum, int r, int) { return unused[r] ? 0 : sum; });
  const auto target = [&](const flashrt_view &view) {
    return keyAddress(work, view, ownKey + laneIndex(), work.allKeys(), engine.bytes());
  };
  engine.store(sums, target(problem.grad_key), target(problem.grad_value));
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH
