// The Hopper kernel's shared memory, and the warp that fills it. That warp takes work items, walks
// along their keys, and feeds rings of Q, K and V by the tensor copy engine.
#ifndef FLASHRT_CUDA_KERNELS_HOPPERPRODUCER_CUH
#define FLASHRT_CUDA_KERNELS_HOPPERPRODUCER_CUH

#include "KeyRows.cuh"
#include "OperandMask.cuh"
#include "Ring.cuh"
#include "Tiles.cuh"
#include "Tilings.h"

namespace flashrt::cuda {

/// What the producer tells the consumers with a tile of Q. It has no rows at the end.
struct Order {
  WorkPlace place;
  Step first;
};

/// The producer and each consumer go round the rings with a copy of their own.
template <Tiling kTiling>
class Pipeline {
public:
  /// For one thread.
  FLASHRT_DEVICE void initialize(int consumerWarps) const {
    queries.initialize(consumerWarps);
    keys.initialize(consumerWarps);
    values.initialize(consumerWarps);
    landing().initialize(1);
    Barrier::publish();
  }

protected:
  static constexpr int kKeys = kTiling.keys;
  using QueryTile = SharedTile<kTiling.rows, kTiling.keyWidth>;
  using KeyTile = SharedTile<kKeys, kTiling.keyWidth>;
  using ValueTile = SharedTile<kKeys, kTiling.valueWidth>;
  using QueryRing = Ring<QueryTile, 1>;
  using KeyRing = Ring<KeyTile, kTiling.stages>;
  using ValueRing = Ring<ValueTile, kTiling.stages>;

  /// There are two in turn, because the epilogue still needs one after Q has been released.
  FLASHRT_DEVICE Order &order() const {
    return sharedAt<Order>(sharedBase() + kOrdersAt + queries.lap() * uint32_t{sizeof(Order)});
  }

  /// Comes with the current tile of K, and names the next.
  FLASHRT_DEVICE Step &stepAfter() const {
    return sharedAt<Step>(sharedBase() + kStepsAt + keys.slotIndex() * uint32_t{sizeof(Step)});
  }

  /// These two are the producer's own: its work item, and where it waits for a tile with gaps.
  static FLASHRT_DEVICE WorkPlace &current() {
    return sharedAt<WorkPlace>(sharedBase() + kCurrentAt);
  }
  static FLASHRT_DEVICE Barrier landing() { return {sharedBase() + kLandingAt}; }

  QueryRing queries{sharedBase(), sharedBase() + kQueryBarriersAt};
  KeyRing keys{sharedBase() + kKeysAt, sharedBase() + kKeyBarriersAt};
  ValueRing values{sharedBase() + kValuesAt, sharedBase() + kValueBarriersAt};

private:
  static constexpr int kKeysAt = QueryRing::kTileBytes;
  static constexpr int kValuesAt = kKeysAt + KeyRing::kTileBytes;
  static constexpr int kQueryBarriersAt = kValuesAt + ValueRing::kTileBytes;
  static constexpr int kKeyBarriersAt = kQueryBarriersAt + QueryRing::kBarrierBytes;
  static constexpr int kValueBarriersAt = kKeyBarriersAt + KeyRing::kBarrierBytes;
  static constexpr int kLandingAt = kValueBarriersAt + ValueRing::kBarrierBytes;
  static constexpr int kOrdersAt = kLandingAt + Barrier::kBytes;
  static constexpr int kCurrentAt = kOrdersAt + 2 * sizeof(Order);
  static constexpr int kStepsAt = kCurrentAt + sizeof(WorkPlace);
  static_assert(kStepsAt + kTiling.stages * sizeof(Step) <= kQueryBarriersAt + kControlBytes);
};

/// The whole warp calls everything, and its first lane writes and copies.
template <Tiling kTiling>
class Producer : Pipeline<kTiling> {
  using Base = Pipeline<kTiling>;
  using Base::current, Base::keys, Base::kKeys, Base::order, Base::queries, Base::values;

public:
  FLASHRT_DEVICE explicit Producer(const HopperArguments &args) : args(args) {}

  FLASHRT_DEVICE void run() {
#pragma unroll 1
    for (int item = blockIdx.x; item < args.schedule.items(); item = takeItem())
      if (begin(item))
        feed();
    queries.awaitFree();
    if (leads()) {
      order().place.rows = 0;
      queries.whenFull().arrive();
    }
  }

private:
  static FLASHRT_DEVICE bool leads() { return laneIndex() == 0; }
  FLASHRT_DEVICE WorkItem recall() const { return {args, current()}; }

  FLASHRT_DEVICE int takeItem() const {
    int item = INT32_MAX;
    if (args.itemsTaken && leads())
      item = gridDim.x + atomicAdd(args.itemsTaken, 1);
    __syncwarp();
    return warpMin(item);
  }

  /// Makes an item the current one, and says whether it has rows.
  FLASHRT_DEVICE bool begin(int item) const {
    __syncwarp();
    if (leads())
      current() = WorkPlace::of(args, TileIndex::ofItem(args, item));
    __syncwarp();
    if (__any_sync(kAllLanes, current().rows == 0))
      return false;
    const KeySpan span = withoutPadding(recall(), recall().keysInSight().asUniform());
    __syncwarp();
    if (leads())
      current().keys = span;
    __syncwarp();
    return true;
  }

  /// Tiles go out in the order of their use, in which V lags K by one. The first K needs no room in
  /// the ring of Q, so it can leave while the previous item is still running.
  FLASHRT_DEVICE void feed() {
    KeyWalk<kKeys> walk;
    Step last, step = walk.first(recall());
    bool isFirst = true;
#pragma unroll 1
    do {
      Step next;
      if (step) {
        next = walk.after(step, [&] { return recall(); });
        sendKeys(step, next);
      }
      if (isFirst)
        sendQueries(step);
      else
        sendValues(last);
      isFirst = false;
      last = step;
      step = next;
    } while (last);
  }

  FLASHRT_DEVICE void sendQueries(Step first) {
    queries.awaitFree();
    if (leads()) {
      const WorkPlace &place = current();
      const Tokens &tokens = place.sequence.queries;
      order() = {place, first};
      queries.whenFull().arriveExpecting(Base::QueryTile::kBytes);
      startRows(queries.tile(), 0, args.queryMap, tokens.first + place.firstRow, place.firstHead,
                tokens.batch, queries.whenFull());
    }
    queries.advance();
  }

  FLASHRT_DEVICE void sendKeys(Step step, Step next) {
    const int outer = outerOf(step);
    keys.awaitFree();
    if (leads())
      Base::stepAfter() = next;
    startTile(keys.tile(), args.keyMap, step, outer, keys.whenFull());
    keys.advance();
  }

  /// The copy engine reads gaps like any other rows. A mask deals with those of K; but even a
  /// weight of zero would pass on a NaN, so those of V are cleared before the consumers hear of the
  /// tile.
  FLASHRT_DEVICE void sendValues(Step step) {
    const int outer = outerOf(step);
    const bool gaps = step.kind().has(TileClass::kHasGaps);
    values.awaitFree();
    startTile(values.tile(), args.valueMap, step, outer,
              gaps ? Base::landing() : values.whenFull());
    if (gaps) {
      Base::landing().wait(landings++ % 2);
#pragma unroll 1
      for (int first = 0; first < kKeys; first += 32)
        if (const int row = first + laneIndex(); !recall().reads(step.position() + row))
          values.tile().clearAlone(row);
      Barrier::publish();
      __syncwarp();
      if (leads())
        values.whenFull().arrive();
    }
    values.advance();
  }

  /// The last coordinate of the tile's copy number `laneIndex()`: the sequence, or the page. A copy
  /// past the last key names a page that does not exist, and brings zeros.
  FLASHRT_DEVICE int outerOf(Step step) const {
    const WorkItem work = recall();
    const KeyLayout &layout = args.keyLayout;
    if (!layout.paged)
      return work.sequence.keys.batch;
    const int key = step.position() + min(laneIndex() * args.keysPerCopy, kKeys - 1);
    const unsigned page = KeySource::pageOf(KeySource::pageIdsOf(work), layout, key, work.keys.end);
    return key < work.keys.end ? min(page, layout.lastPage) : layout.lastPage + 1;
  }

  template <class Tile>
  FLASHRT_DEVICE void startTile(Tile tile, const TensorMap &map, Step step, int outers,
                                Barrier done) const {
    const WorkItem work = recall();
    if (leads())
      done.arriveExpecting(Tile::kBytes);
#pragma unroll 1
    for (int copy = 0, row = 0; row < kKeys; ++copy, row += args.keysPerCopy) {
      const int outer = fromLane(outers, copy);
      const int token = args.keyLayout.slotOf(step.position() + row) + work.sequence.keys.first;
      if (leads())
        startRows(tile, row, map, token, work.kvHead(), outer, done);
      __syncwarp();
    }
  }

  /// Fills the tile from `row` on, as far as the map's box reaches.
  template <class Tile>
  static FLASHRT_DEVICE void startRows(Tile tile, int row, const TensorMap &map, int token,
                                       int head, int outer, Barrier done) {
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel)
      startTensorCopy(tile.at(0, row, 8 * panel), map, {64 * panel, token, head, outer}, done);
  }

  const HopperArguments &args;
  uint32_t landings = 0;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_HOPPERPRODUCER_CUH
