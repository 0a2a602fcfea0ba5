// Which tiles of scores are hidden, partial or full, and the walk that skips the hidden ones. Every
// main loop, forward and backward, learns that here and nowhere else.
#ifndef FLASHRT_CUDA_KERNELS_TILES_CUH
#define FLASHRT_CUDA_KERNELS_TILES_CUH

#include "WorkItem.cuh"

namespace flashrt::cuda {

/// A full tile has none of these bits, and a partial one some of the first three.
struct TileClass {
  /// The causal mask, the window or the end of the keys hides some of its scores.
  static constexpr int kCutByPositions = 1;
  static constexpr int kCutByOperands = 2; ///< OperandMask may hide some.
  static constexpr int kHasGaps = 4;       ///< Some rows of what is copied for it must not be read.
  static constexpr int kHidden = 8;
  static constexpr int kCutAnyhow = kCutByPositions | kCutByOperands;

  int bits;

  FLASHRT_DEVICE bool isFull() const { return bits == 0; }
  FLASHRT_DEVICE bool has(int some) const { return (bits & some) != 0; }
};

/// The union of the map's cells that hold the item's scores for `keys`, which may be empty.
FLASHRT_DEVICE uint32_t cellsOf(const WorkItem &work, int firstQuery, int lastQuery, KeySpan keys) {
  const TileMap &map = work.args.tileMap;
  if (!map.cells)
    return TileMap::kSomeVisible | TileMap::kSomeHidden;
  const int lastHead = map.heads > 1 ? work.args.schedule.stackedHeads.value - 1 : 0;
  const int left = map.columnOf(keys.empty() ? 0 : keys.begin);
  const int right = map.columnOf(keys.empty() ? 0 : keys.end - 1);
  const int bottom = map.rowOf(lastQuery);
  uint32_t found = 0;
#pragma unroll 1
  for (int row = map.rowOf(firstQuery); __any_sync(kAllLanes, row <= bottom); ++row)
#pragma unroll 1
    for (int head = 0; head <= lastHead; ++head) {
      const uint8_t *cells = map.rowAt(work.b, work.firstHead + head, min(row, bottom));
      found |= __ldg(cells + left) | __ldg(cells + right);
    }
  return found;
}

/// Classifies the tile of the item's rows and the `kKeys` keys from `firstKey`, a multiple of that.
/// The whole warp calls this, each lane for a tile of its own.
template <int kKeys>
FLASHRT_DEVICE TileClass classify(const WorkItem &work, int firstKey) {
  static_assert(kKeys <= 2 * TileMap::kSide, "cellsOf() reads two columns");
  const KeySpan tile{firstKey, firstKey + kKeys}, live = tile.within(work.keys);
  const int first = work.row(0).query, last = work.row(work.rows - 1).query;
  const KeySpan seen = work.overAllKeys ? live : live.within(work.keysSeenBy(first, last));
  uint32_t cells = TileMap::kSomeVisible;
  if (work.args.masksByOperands)
    cells = cellsOf(work, first, last, live);
  cells |= work.overAllKeys ? TileMap::kSomeVisible | TileMap::kSomeHidden : 0;

  const bool padded = work.args.problem.key_valid.data && !work.readsPadding;
  int bits = work.keysSeenBy(last, first).holds(tile) ? 0 : TileClass::kCutByPositions;
  bits |= work.rows > work.args.schedule.fewRows ? 0 : TileClass::kCutByPositions;
  bits |= work.keys.holds(tile) ? 0 : TileClass::kCutByPositions | TileClass::kHasGaps;
  if (cells & TileMap::kSomeHidden)
    bits |= TileClass::kCutByOperands | (padded ? TileClass::kHasGaps : 0);
  return {seen.empty() || !(cells & TileMap::kSomeVisible) ? TileClass::kHidden : bits};
}

/// A tile that a walk has reached, in one register: tiles begin at multiples of 16 at least, which
/// leaves four bits for the class. It is false past the last tile.
struct Step {
  int bits = -1;

  FLASHRT_DEVICE explicit operator bool() const { return bits >= 0; }
  FLASHRT_DEVICE int position() const { return bits & ~15; }
  FLASHRT_DEVICE TileClass kind() const { return {bits & 15}; }
};

/// Walks along tiles of `kSize` keys, or rows. The lanes classify 32 at once, and the walk keeps
/// only where the run of like tiles ends, so a step within a run is an addition and a comparison.
/// The whole warp calls everything.
template <int kSize>
class Walk {
public:
  FLASHRT_DEVICE bool continues(Step step) const { return step.bits + kSize < runEnd; }
  static FLASHRT_DEVICE Step within(Step step) { return {step.bits + kSize}; }
  FLASHRT_DEVICE int endOfRun() const { return runEnd; }

  /// Starts a run at the first tile that is not hidden, from the one that holds `from` up to `end`.
  template <class Classify>
  FLASHRT_DEVICE Step seek(int from, int end, Classify classOf) {
    Step step;
    from &= -kSize;
#pragma unroll 1
    for (; __any_sync(kAllLanes, !step && from < end); from += 32 * kSize) {
      const int position = from + kSize * laneIndex();
      const int kind = classOf(min(position, end - 1) & -kSize).bits;
      const int own = position < end ? kind : TileClass::kHidden;
      step.bits = warpMin(own == TileClass::kHidden ? Step{}.bits : position + own);
      const bool endsRun = position > step.bits && own != step.kind().bits;
      runEnd = warpMin(endsRun ? position : from + 32 * kSize);
    }
    return step;
  }

private:
  int runEnd = 0;
};

/// Walks along a work item's keys.
template <int kKeys>
class KeyWalk : Walk<kKeys> {
public:
  FLASHRT_DEVICE Step first(const WorkItem &work) { return from(work.keys.begin, work); }

  template <class Recall>
  FLASHRT_DEVICE Step after(Step step, const Recall &recall) {
    return this->continues(step) ? this->within(step) : from(this->endOfRun(), recall());
  }

private:
  FLASHRT_DEVICE Step from(int key, const WorkItem &work) {
    return this->seek(key, work.keys.end, [&](int at) { return classify<kKeys>(work, at); });
  }
};

/// Whether a tile that is not hidden from the block has anything for the warp's `kRows` rows.
template <int kRows, int kKeys, class Recall>
FLASHRT_DEVICE bool reaches(Step step, int firstRow, const Recall &recall) {
  if (!step.kind().has(TileClass::kCutByPositions))
    return true;
  const WorkItem work = recall();
  const KeySpan seen =
      work.keysSeenBy(work.row(firstRow).query, work.row(firstRow + kRows - 1).query);
  const KeySpan tile{step.position(), step.position() + kKeys};
  const bool sees = work.overAllKeys || !seen.within(tile).empty();
  return __any_sync(kAllLanes, sees && firstRow < work.rows);
}

/// The head of a main loop over keys. It starts the engine at the first tile that is not hidden,
/// and calls `body(step, next, active)` for each. A warp that is not active only helps to copy.
template <int kRows, class Engine, class Recall, class Body>
FLASHRT_DEVICE void forEachStep(Engine &engine, const Recall &recall, int firstRow, bool hasRows,
                                Body body) {
  KeyWalk<Engine::kKeys> walk;
  Step step = walk.first(recall());
  if (step)
    engine.start(step);
#pragma unroll 1
  for (Step next; step; step = next) {
    next = walk.after(step, recall);
    body(step, next, hasRows && reaches<kRows, Engine::kKeys>(step, firstRow, recall));
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_TILES_CUH
