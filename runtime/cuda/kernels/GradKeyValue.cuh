// The second backward kernel: dK and dV. A block keeps one tile of keys, and walks over the rows of
// a group's heads in a fixed order. Each warp differentiates 16 rows, as in the other kernels; the
// results cross through shared memory to the warps that sum them, 16 keys each. A key engine
// supplies these, all of which the whole block calls:
//
//   start(work)                          begins with the first tile of rows;
//   multiply(tiles, work, active)        computes Q . K^T and dO . V^T, if the warp is active;
//   ignore(queries, gradOutputs)         makes these of the warp's rows of Q and dO count as zeros;
//   accumulate(sums, tiles, work, next)  adds P^T . dO and dS^T . Q;
//   store(sums, keyRow, valueRow)        writes the warp's key l where lane l says, unless null.
#ifndef FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH
#define FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH

#include "ScoreGradients.cuh"

namespace flashrt::cuda {

/// Whether any row of a KV head's group is computed over all keys. The whole block calls this.
FLASHRT_DEVICE bool anyRowIsOverAllKeys(const BackwardArguments &args, const WorkItem &work,
                                        int kvHead) {
  const int queries = work.sequence.queries.count;
  uint32_t flags = 0;
#pragma unroll 1
  for (int head = kvHead * args.groupSize; head < (kvHead + 1) * args.groupSize; ++head)
#pragma unroll 1
    for (int first = 0; first < queries; first += blockDim.x)
      flags |= args.terms[work.serial({min(first + int(threadIdx.x), queries - 1), head})].flags;
  return anyThread(flags & RowTerms::kOverAllKeys);
}

/// A block's tile of keys.
struct KeyTile {
  Sequence sequence;
  int b;
  int kvHead;
  int first;
  KeySpan live;              ///< Those of its keys that a row may see. The others are not read.
  bool weighsHidden = false; ///< Whether some row is computed over all keys.

  /// The first keys start first, since under a causal mask the most rows see them.
  static FLASHRT_DEVICE KeyTile ofBlock(const BackwardArguments &args, int size) {
    const Problem &problem = args.problem;
    const unsigned tiles = unsigned(problem.key_length + size - 1) / size;
    const unsigned stack = blockIdx.x / tiles;
    const int b = stack / unsigned(problem.kv_heads);
    const int first = blockIdx.x % tiles * size;
    const WorkItem work(args, WorkPlace{narrowSequenceOf(problem, b), b}.asUniform());
    const Sequence &sequence = work.sequence;
    KeySpan live{first, min(first + size, int(sequence.keys.count))};
    const int kvHead = stack % unsigned(problem.kv_heads);
    const bool weighsHidden =
        problem.weighsHiddenKeys() && !live.empty() && anyRowIsOverAllKeys(args, work, kvHead);
    if (!weighsHidden)
      live = withoutPadding(work, live.within(work.keysSeenBy(0, int(sequence.queries.count) - 1)));
    return {sequence, b, kvHead, first, live.asUniform(), weighsHidden};
  }

  /// Where a key's row begins in K, V or their gradients; null unless the key is in `span`.
  FLASHRT_DEVICE char *address(const flashrt_view &view, int key, KeySpan span,
                               int elementBytes) const {
    const Tokens &tokens = sequence.keys;
    char *row = static_cast<char *>(view.data) +
                elementBytes * offsetOf(view, tokens.batch, kvHead, tokens.first + key);
    return key >= span.begin && key < span.end ? row : nullptr;
  }
};

/// The tiles of `kRows` rows that have a part in a tile of keys: those in sight of it, and those
/// with a row that is computed over all keys. Every warp takes the same steps.
template <int kRows>
class RowWalk {
public:
  FLASHRT_DEVICE RowWalk(const BackwardArguments &args, const KeyTile &keys)
      : args(args), keys(keys) {
    const Range rows = queriesSeeingAny(keys.sequence, {keys.live.begin, keys.live.end});
    begin = uniform(int(rows.begin) & ~15); // See Draws.
    end = uniform(int(rows.end));
  }

  /// This and `after` give a tile of no rows at the end.
  FLASHRT_DEVICE WorkPlace first() const {
    const WorkPlace before{keys.sequence, keys.b, keys.kvHead * args.groupSize - 1, lastRow(), 0};
    return keys.live.empty() || lastRow() <= firstRow() ? before : after(before);
  }

  FLASHRT_DEVICE WorkPlace after(WorkPlace place) const {
    do {
      place.firstRow += kRows;
      if (place.firstRow >= lastRow()) {
        place.firstRow = firstRow();
        ++place.firstHead;
      }
      const bool done = place.firstHead == (keys.kvHead + 1) * args.groupSize;
      place.rows = done ? 0 : min(lastRow() - place.firstRow, kRows);
    } while (keys.weighsHidden && place.rows > 0 && !takesPart(WorkItem(args, place)));
    return place;
  }

private:
  FLASHRT_DEVICE int firstRow() const { return keys.weighsHidden ? 0 : begin; }
  FLASHRT_DEVICE int lastRow() const {
    return keys.weighsHidden ? int(keys.sequence.queries.count) : end;
  }

  FLASHRT_DEVICE bool takesPart(const WorkItem &work) const {
    if (work.firstRow < end && work.firstRow + kRows > begin)
      return true;
    uint32_t flags = 0;
#pragma unroll 1
    for (int index = laneIndex(); index < work.rows; index += 32)
      flags |= args.terms[work.serial(work.row(index))].flags;
    return __any_sync(kAllLanes, flags & RowTerms::kOverAllKeys);
  }

  const BackwardArguments &args;
  const KeyTile &keys;
  int begin; ///< Of the rows in sight.
  int end;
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
  const KeyTile keys = KeyTile::ofBlock(args, kKeys);
  const KeySpan present{0, int(keys.sequence.keys.count)};
  if (keys.first >= present.end)
    return;
  const int warp = warpIndex();
  const int firstRow = warp * kGradientRows;
  const ScoreGradients<kKeys, Engine::kExact, /*kPastCap=*/true> gradients{args};
  const RowWalk<Engine::kRows> walk(args, keys);
  Engine engine(problem, keys, warp);
  typename Engine::Sums sums{};

  WorkPlace place = walk.first();
  if (place.rows > 0)
    engine.start(WorkItem(args, place));
#pragma unroll 1
  while (place.rows > 0) {
    const WorkItem work(args, place);
    const LaneTerms terms = LaneTerms::load(args, work, firstRow);
    const bool overAllKeys =
        problem.weighsHiddenKeys() && terms.with(RowTerms::kOverAllKeys).anyInWarp();
    const Mask<kGradientRows, kKeys, true> mask(work, firstRow, keys.live.end, overAllKeys);
    const bool active = mask.reaches(keys.first);
    TilePair<kKeys> tiles{};
    engine.multiply(tiles, work, active);
    if (active) {
      const Kept kept =
          gradients.differentiate(tiles, terms, mask, work, firstRow, unhoisted(keys.first));
      gradients.weigh(tiles, terms);
      gradients.dropWeights(tiles, terms, kept);
    }
    // Even a factor of zero would pass on a NaN.
    engine.ignore(terms.with(RowTerms::kIgnoresQuery), terms.with(RowTerms::kWeightless));
    place = walk.after(place);
    engine.accumulate(sums, tiles, work, WorkItem(args, place));
  }

  // Padding that no row weighs has no gradient, even beside a row that holds NaN.
  const WorkItem work(args, place);
  const int firstKey = keys.first + sums.firstKey(warp);
  const bool unused[] = {!keys.weighsHidden && work.isPadding(firstKey + fragmentRow(0)),
                         !keys.weighsHidden && work.isPadding(firstKey + fragmentRow(1))};
  const float scale = gradients.rule.scale;
  sums.keys.transform([&](float sum, int r, int) { return unused[r] ? 0 : sum * scale; });
  sums.values.transform([&](float sum, int r, int) { return unused[r] ? 0 : sum; });
  const int key = firstKey + laneIndex();
  engine.store(sums, keys.address(problem.grad_key, key, present, engine.bytes()),
               keys.address(problem.grad_value, key, present, engine.bytes()));
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH
