// The forward kernel for sm_90a. The build sets FLASHRT_ELEMENT.
//
// A block's first warpgroup is the producer: one of its threads takes work items and feeds rings of
// Q, K and V by the tensor copy engine. The others are consumers with 64 rows each.
#include "Epilogue.cuh"
#include "Mask.cuh"
#include "Ring.cuh"
#include "Tilings.h"

namespace flashrt::cuda {

/// Consumers issue their products in a fixed rotation, so that while one's are running the others
/// are busy with their softmax. Consumer c waits at named barrier c + 1 for the one before it.
template <int kConsumers>
class Turns {
public:
  FLASHRT_DEVICE explicit Turns(int consumer) : consumer(consumer) {
    if (consumer == kConsumers - 1)
      pass();
  }

  FLASHRT_DEVICE ~Turns() {
    if (consumer == 0)
      take();
  }

  FLASHRT_DEVICE void take() const { waitAtNamedBarrier<kThreads>(consumer + 1); }
  FLASHRT_DEVICE void pass() const {
    arriveAtNamedBarrier<kThreads>(consumer == kConsumers - 1 ? 1 : consumer + 2);
  }

private:
  static constexpr int kThreads = 2 * kWarpgroupThreads;
  const int consumer;
};

/// Writes one row of a fragment. A quad trades pairs until each lane has 16 bytes in a row.
template <Element E, int kWidth>
FLASHRT_DEVICE void storeRow(const float *sums, char *target, int width) {
#pragma unroll
  for (int column = 0; column < kWidth; column += 32) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[i] = roundPair<E>(sums[column / 4 + 2 * i], sums[column / 4 + 2 * i + 1]);
#pragma unroll
    for (int trade = 0; trade < 4; ++trade) { // Transposes: first neighbours, then twos.
      const int distance = trade < 2 ? 1 : 2;
      uint32_t &low = pairs[trade < 2 ? 2 * trade : trade - 2];
      uint32_t &high = (&low)[distance];
      const bool isHigh = laneIndex() & distance;
      const uint32_t received = __shfl_xor_sync(kAllLanes, isHigh ? low : high, distance);
      low = isHigh ? received : low;
      high = isHigh ? high : received;
    }
    if (const int first = column + 8 * (laneIndex() % 4); first < width)
      __stwb(reinterpret_cast<uint4 *>(target + 2 * first),
             {pairs[0], pairs[1], pairs[2], pairs[3]});
  }
}

template <Element E, Tiling kTiling>
class HopperBlock {
public:
  FLASHRT_DEVICE explicit HopperBlock(const HopperArguments &args) : args(args) {}

  FLASHRT_DEVICE void run() {
    if (threadIdx.x == 0) {
      queries.initialize(4 * kConsumers);
      keys.initialize(4 * kConsumers);
      values.initialize(4 * kConsumers);
      Barrier::publish();
    }
    __syncthreads();

    const int warp = warpIndex();
    if (warp < 4) {
      shrinkRegistersTo<kProducerRegisters>();
      if (warp == 0 && isElected())
        produce();
    } else {
      growRegistersTo<kConsumerRegisters>();
      consume(warp - 4);
    }
  }

private:
  static constexpr int kRows = kTiling.rows;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kWidth = kTiling.keyWidth;
  static constexpr int kConsumers = kRows / 64;
  static_assert(kTiling.valueWidth == kWidth && kTiling.warps == 4 * (kConsumers + 1));

  // Together they take what the launch gave: 168 registers a thread, or 128 with three consumers.
  static constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers == 2 ? 232 : 160;

  using QueryTile = SharedTile<kRows, kWidth>;
  using KeyTile = SharedTile<kKeys, kWidth>;
  using QueryRing = Ring<QueryTile, 1>;
  using KeyRing = Ring<KeyTile, kTiling.stages>;
  using Scores = Fragment<16, kKeys>;
  using Sums = Fragment<16, kWidth>;
  using Weights = Matrices[kKeys / 16];

  /// What the producer tells the consumers. It comes with the tile of Q. There are two in turn,
  /// because the epilogue still needs one after the tile has been released.
  struct Order {
    WorkPlace place;
    KeySpan keys;
  };

  /// Tiles are counted back from the end of the keys, so the ragged one is the first, and hangs
  /// over the front. The copy engine makes rows before the sequence's first zero, and no row from
  /// the end on is read: another sequence's rows, or unused slots, may hold anything.
  static FLASHRT_DEVICE int firstKeyOf(KeySpan span) {
    return span.end - unsigned(max(span.end - span.begin, 0) + kKeys - 1) / kKeys * kKeys;
  }

  FLASHRT_DEVICE void produce() {
    const int items = args.schedule.items();
    for (int item = blockIdx.x; item < items;) {
      const WorkItem work(args, WorkPlace::of(args, item));
      if (work.rows > 0)
        feed(work);
      item = args.itemsTaken ? gridDim.x + atomicAdd(args.itemsTaken, 1) : items;
    }
    queries.awaitFree();
    order().place.rows = 0;
    queries.close();
  }

  /// Tiles go out in the order of their use, in which V lags K by one. The first K needs no room in
  /// the ring of Q, so it can leave while the previous item is still running.
  FLASHRT_DEVICE void feed(const WorkItem &work) {
    const KeySpan span = work.keysInSight();
    const Tokens &queryTokens = work.sequence.queries, &keyTokens = work.sequence.keys;
    const int kvHead = work.kvHead();
    const int outer = keyTokens.batch + keyTokens.first; // One is zero. See TensorMaps.cpp.
    const auto send = [&](KeyRing &ring, const TensorMap &map, int key) {
      ring.awaitFree();
      ring.fill(map, key, kvHead, outer);
    };

    const int firstKey = firstKeyOf(span);
    if (!span.empty())
      send(keys, args.keyMap, firstKey);
    queries.awaitFree();
    order() = {work, span};
    queries.fill(args.queryMap, queryTokens.first + work.firstRow, work.firstHead,
                 queryTokens.batch);
#pragma unroll 1
    for (int key = firstKey; key < span.end; key += kKeys) {
      if (key + kKeys < span.end)
        send(keys, args.keyMap, key + kKeys);
      send(values, args.valueMap, key);
    }
  }

  FLASHRT_DEVICE void consume(unsigned warp) {
    const Turns<kConsumers> turns(warp / 4);
    const ScoreRule<false> rule(args);
    const int firstRow = 16 * warp;
    while (true) {
      const QueryTile tile = queries.awaitFull();
      const Order &given = order();
      if (uniform(given.place.rows) == 0)
        return;
      const KeySpan span{uniform(given.keys.begin), uniform(given.keys.end)};

      // Only boundary tiles and the epilogue need the work item, so it stays in shared memory.
      const Mask<16, kKeys, false> mask({args, given.place}, firstRow, span.end);
      Softmax<16> softmax(rule.unit());
      const auto weigh = [&](Scores &scores, int key) {
        rule.scaleAndCap(scores);
        if (mask.cuts(key))
          mask.apply(scores, {args, given.place}, key);
        softmax.absorb(scores);
      };

      Sums sums{};
      if (span.empty())
        queries.release();
      else
        sweep(sums, Descriptor::at(tile.base + warp / 4 * 64 * tile.kRowBytes), span, turns,
              softmax, weigh);

      const WorkItem work(args, given.place);
      const RowSet live = RowSet::all<16>(work, firstRow);
      normalize(sums, softmax, work, firstRow, live);
      store(sums.at[0], work, firstRow + fragmentRow(0));
      store(sums.at[1], work, firstRow + fragmentRow(1));
      __syncwarp(); // Shows ptxas that the loop is convergent, so it can use uniform registers.
    }
  }

  FLASHRT_DEVICE void store(const float *sums, const WorkItem &work, int index) const {
    storeRow<E, kWidth>(sums, work.address(args.problem.output, work.row(index), 2),
                        index < work.rows ? args.problem.value_width : 0);
  }

  /// The main loop. Each step issues one tile's scores together with the previous tile's weighted
  /// sum, and `weigh` turns the scores into weights while that sum is still running.
  template <class Weigh>
  FLASHRT_DEVICE void sweep(Sums &sums, Descriptor query, KeySpan span,
                            const Turns<kConsumers> &turns, const Softmax<16> &softmax,
                            Weigh weigh) {
    Scores scores;
    Weights weights;
    int key = firstKeyOf(span);
    KeyTile tile = keys.awaitFull();
    turns.take();
    startScores(scores, query, tile);
    turns.pass();
    awaitProducts<0>(scores);
    keys.release();
    weigh(scores, key);
    round(weights, scores);
    if (key + kKeys < span.end)
      tile = keys.awaitFull();

#pragma unroll 1
    for (key += kKeys; key < span.end; key += kKeys) {
      turns.take();
      startScores(scores, query, tile);
      startSum(sums, weights, values.awaitFull());
      turns.pass();

      awaitProducts<1>(scores);
      keys.release();
      weigh(scores, key);
      pin(scores);
      // The branch here also keeps ptxas from moving the wait below above the exponentials.
      if (key + kKeys < span.end)
        tile = keys.awaitFull();

      awaitProducts<0>(sums, weights);
      values.release();
      softmax.rescale(sums);
      round(weights, scores);
    }

    queries.release();
    startSum(sums, weights, values.awaitFull());
    awaitProducts<0>(sums, weights);
    values.release();
  }

  template <int kStep = 0>
  static FLASHRT_DEVICE void startScores(Scores &scores, Descriptor query, KeyTile tile) {
    if constexpr (kStep == 0)
      beginProducts();
    constexpr int panel = kStep / 4, bytes = kStep % 4 * 32;
    startMultiplyTransposed<E, kKeys, kStep != 0>(
        scores.at[0], scores.at[1], query.moved(panel * QueryTile::kPanelBytes + bytes),
        Descriptor::at(tile.base).moved(panel * KeyTile::kPanelBytes + bytes));
    if constexpr (kStep + 1 < kWidth / 16)
      startScores<kStep + 1>(scores, query, tile);
    else
      commitProducts();
  }

  static FLASHRT_DEVICE void startSum(Sums &sums, Weights &weights, KeyTile tile) {
    constexpr int kColumns = kWidth < 128 ? kWidth : 128; // In one instruction.
    const Descriptor value = Descriptor::at(tile.base, tile.kPanelBytes);
    beginProducts(sums, weights);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
#pragma unroll
      for (int column = 0; column < kWidth; column += kColumns)
        startMultiplyAdd<E, kColumns>(
            sums.at[0] + column / 4, sums.at[1] + column / 4, weights[step],
            value.moved(16 * step * tile.kRowBytes + column / 64 * tile.kPanelBytes));
    commitProducts();
  }

  static FLASHRT_DEVICE void round(Weights &weights, const Scores &scores) {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
      weights[step] = scores.template operand<E>(0, step);
  }

  // Shared memory holds the tiles, then the barriers, then the orders.
  static constexpr int kKeysAt = QueryRing::kTileBytes;
  static constexpr int kValuesAt = kKeysAt + KeyRing::kTileBytes;
  static constexpr int kQueryBarriersAt = kValuesAt + KeyRing::kTileBytes;
  static constexpr int kKeyBarriersAt = kQueryBarriersAt + QueryRing::kBarrierBytes;
  static constexpr int kValueBarriersAt = kKeyBarriersAt + KeyRing::kBarrierBytes;
  static constexpr int kOrdersAt = kValueBarriersAt + KeyRing::kBarrierBytes;
  static_assert(kOrdersAt + 2 * sizeof(Order) <= kQueryBarriersAt + kControlBytes);

  FLASHRT_DEVICE Order &order() const {
    return sharedAt<Order>(sharedBase() + kOrdersAt + queries.lap() * uint32_t{sizeof(Order)});
  }

  const HopperArguments &args;
  QueryRing queries{sharedBase(), sharedBase() + kQueryBarriersAt};
  KeyRing keys{sharedBase() + kKeysAt, sharedBase() + kKeyBarriersAt};
  KeyRing values{sharedBase() + kValuesAt, sharedBase() + kValueBarriersAt};
};

// setmaxnreg is ignored unless the launch bounds also give the number of blocks.
#define FLASHRT_DEFINE_KERNEL(NAME, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(32 * Tiling{__VA_ARGS__}.warps, 1)                  \
      NAME(const __grid_constant__ HopperArguments args) {                                         \
    HopperBlock<Element::FLASHRT_ELEMENT, Tiling{__VA_ARGS__}>(args).run();                        \
  }

FLASHRT_HOPPER_TILINGS(FLASHRT_DEFINE_KERNEL)

} // namespace flashrt::cuda
