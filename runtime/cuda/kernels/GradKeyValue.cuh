// The second backward kernel: dK and dV. A block keeps one tile of keys, and walks over the rows of
// a group's heads in a fixed order. Each warp differentiates 16 rows, as in the other kernels; the
// results cross through shared memory to the warps that sum them, 16 keys each. A key engine
// supplies these, all of which the whole block calls:
//
//   start(work)                          begins with the first tile of rows;
//   multiply(tiles, work, active)        computes Q . K^T and dO . V^T, if the warp is active;
//   accumulate(sums, tiles, work, next)  adds P^T . dO and dS^T . Q;
//   store(sums, keyRow, valueRow)        writes the warp's key l where lane l says, unless null.
#ifndef FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH
#define FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH

#include "ScoreGradients.cuh"

namespace flashrt::cuda {

/// A block's tile of keys.
struct KeyTile {
  Sequence sequence;
  int b;
  int kvHead;
  int first;
  KeySpan live; ///< Those of its keys that a row may see. The others are not read.

  /// The first keys start first, since under a causal mask the most rows see them.
  static FLASHRT_DEVICE KeyTile ofBlock(const Arguments &args, int size) {
    const Problem &problem = args.problem;
    const unsigned tiles = unsigned(problem.key_length + size - 1) / size;
    const unsigned stack = blockIdx.x / tiles;
    const int b = stack / unsigned(problem.kv_heads);
    const int first = blockIdx.x % tiles * size;
    const WorkItem work(args, WorkPlace{sequenceOf(problem, b), b}.asUniform());
    const Sequence &sequence = work.sequence;
    KeySpan live{first, min(first + size, int(sequence.keys.count))};
    if (problem.empty_rows == FLASHRT_EMPTY_ROWS_ZERO)
      live = withoutPadding(
          work, live.within(KeySpan::of(keysSeenByAny(sequence, {0, sequence.queries.count}))));
    return {sequence,
            b,
            int(stack % unsigned(problem.kv_heads)),
            first,
            {uniform(live.begin), uniform(live.end)}};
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
/// with a starved row. Every warp takes the same steps.
template <int kRows>
class RowWalk {
public:
  FLASHRT_DEVICE RowWalk(const BackwardArguments &args, const KeyTile &keys)
      : args(args), keys(keys) {
    const Problem &problem = args.problem;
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
    } while (mayStarve() && place.rows > 0 && !takesPart(WorkItem(args, place)));
    return place;
  }

private:
  FLASHRT_DEVICE bool mayStarve() const {
    return args.problem.empty_rows != FLASHRT_EMPTY_ROWS_ZERO;
  }
  FLASHRT_DEVICE int firstRow() const { return mayStarve() ? 0 : begin; }
  FLASHRT_DEVICE int lastRow() const { return mayStarve() ? args.problem.query_length : end; }

  FLASHRT_DEVICE bool takesPart(const WorkItem &work) const {
    if (work.firstRow < end && work.firstRow + kRows > begin)
      return true;
    uint32_t starved = 0;
#pragma unroll 1
    for (int index = laneIndex(); index < work.rows; index += 32)
      starved |= args.terms[work.serial(work.row(index))].starved;
    return __any_sync(kAllLanes, starved);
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
  const ScoreGradients<kKeys, Engine::kExact, /*kPastCap=*/true> gradients{problem};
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
    const bool substitutes = problem.empty_rows != FLASHRT_EMPTY_ROWS_ZERO && terms.anyStarved();
    const Mask<kGradientRows, kKeys, true> mask(work, firstRow, keys.live, substitutes);
    const bool active = mask.reaches(keys.first);
    TilePair<kKeys> tiles{};
    engine.multiply(tiles, work, active);
    if (active) {
      const Kept kept =
          gradients.differentiate(tiles, terms, mask, work, firstRow, unhoisted(keys.first));
      gradients.weigh(tiles, terms);
      gradients.dropWeights(tiles, terms, kept);
    }
    place = walk.after(place);
    engine.accumulate(sums, tiles, work, WorkItem(args, place));
  }

  sums.keys.transform([&](float sum, int, int) { return sum * gradients.rule.scale; });
  const int key = keys.first + sums.firstKey(warp) + laneIndex();
  engine.store(sums, keys.address(problem.grad_key, key, present, engine.bytes()),
               keys.address(problem.grad_value, key, present, engine.bytes()));
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_GRADKEYVALUE_CUH
