// The forward kernel for sm_90a, after FlashAttention-3. The build sets FLASHRT_ELEMENT.
//
// A block's first warpgroup is the producer (HopperProducer.cuh). The others are consumers with 64
// rows each.
#include "Epilogue.cuh"
#include "HiddenScores.cuh"
#include "HopperProducer.cuh"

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
    transposeInQuad(pairs);
    if (const int first = column + 8 * (laneIndex() % 4); first < width)
      __stwb(reinterpret_cast<uint4 *>(target + 2 * first),
             {pairs[0], pairs[1], pairs[2], pairs[3]});
  }
}

template <Element E, Tiling kTiling>
class Consumer : Pipeline<kTiling> {
  using Base = Pipeline<kTiling>;
  using Base::keys, Base::kKeys, Base::order, Base::queries, Base::values;
  using typename Base::KeyTile, typename Base::QueryTile, typename Base::ValueTile;

public:
  FLASHRT_DEVICE explicit Consumer(const HopperArguments &args) : args(args) {}

  FLASHRT_DEVICE void run(unsigned warp) {
    const Turns<kConsumers> turns(warp / 4);
    const ScoreRule<false, false, kConsumers == 2 ? kKeys : 32> rule(args); // As registers allow.
    const int firstRow = 16 * warp;
    while (true) {
      const QueryTile tile = queries.awaitFull();
      const Order &given = order();
      if (uniform(given.place.rows) == 0)
        return;
      const Step first = asUniform(given.first);
      const auto recall = [&] { return WorkItem(args, given.place); };

      Softmax<16> softmax(rule.unit());
      // A mask is found while the scores' registers are free, and the consumer waits for its turn.
      Mask<16, kKeys> mask{};
      const auto prepare = [&](Step step) {
        if (!step.kind().isFull())
          mask = mask.of(recall(), {firstRow, step.position(), step.kind()});
      };
      const auto weigh = [&](Scores &scores, Step step) {
        makeScores(scores, rule, recall, {firstRow, step.position(), step.kind()},
                   [&] { return mask; });
        softmax.raisePeaks(scores);
        softmax.weigh(scores);
      };
      Sums sums{};
      if (first)
        sweep(sums, Descriptor::at(tile.base + warp / 4 * 64 * tile.kRowBytes), first, turns,
              softmax, prepare, weigh);
      else
        queries.release();

      const WorkItem work = recall();
      normalize(sums, softmax, work, firstRow, RowSet::all<16>(work, firstRow));
      store(sums.at[0], work, firstRow + fragmentRow(0));
      store(sums.at[1], work, firstRow + fragmentRow(1));
      __syncwarp(); // Shows ptxas that the loop is convergent, so it can use uniform registers.
    }
  }

private:
  static constexpr int kConsumers = kTiling.rows / 64;
  static constexpr int kWidth = kTiling.valueWidth;

  using Scores = Fragment<16, kKeys>;
  using Sums = Fragment<16, kWidth>;
  using Weights = Matrices[kKeys / 16];

  static FLASHRT_DEVICE Step asUniform(Step step) { return {int(warpMin(step.bits))}; }

  FLASHRT_DEVICE void store(const float *sums, const WorkItem &work, int index) const {
    storeRow<E, kWidth>(sums, work.address(args.problem.output, work.row(index), 2),
                        index < work.rows ? args.problem.value_width : 0);
  }

  /// The main loop. Each step issues one tile's scores together with the previous tile's weighted
  /// sum, and `weigh` turns the scores into weights while that sum is still running.
  template <class Prepare, class Weigh>
  FLASHRT_DEVICE void sweep(Sums &sums, Descriptor query, Step step, const Turns<kConsumers> &turns,
                            const Softmax<16> &softmax, Prepare prepare, Weigh weigh) {
    Scores scores;
    Weights weights;
    prepare(step);
    KeyTile tile = keys.awaitFull();
    turns.take();
    startScores(scores, query, tile);
    turns.pass();
    Step next = asUniform(Base::stepAfter());
    awaitProducts<0>(scores);
    keys.release();
    weigh(scores, step);
    round(weights, scores);
    if (next)
      tile = keys.awaitFull();

#pragma unroll 1
    while (next) {
      step = next;
      prepare(step);
      turns.take();
      if (kWidth > 128) // Its sixteen descriptors would be held, and one of them spilled.
        query.low = unhoisted(query.low);
      startScores(scores, query, tile);
      startSum(sums, weights, values.awaitFull());
      turns.pass();
      next = asUniform(Base::stepAfter());

      awaitProducts<1>(scores);
      keys.release();
      weigh(scores, step);
      pin(scores);
      // The branch here also keeps ptxas from moving the wait below above the exponentials.
      if (next)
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
    if constexpr (kStep + 1 < kTiling.keyWidth / 16)
      startScores<kStep + 1>(scores, query, tile);
    else
      commitProducts();
  }

  static FLASHRT_DEVICE void startSum(Sums &sums, Weights &weights, ValueTile tile) {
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

  const HopperArguments &args;
};

template <Tiling kTiling>
constexpr int kAllRegisters = kTiling.allRegisters();

template <Element E, Tiling kTiling>
FLASHRT_DEVICE void runBlock(const HopperArguments &args) {
  constexpr int kConsumers = kTiling.rows / 64;
  constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32;
  constexpr int kConsumerRegisters = kConsumers == 2 ? 232 : 160;
  static_assert(kTiling.warps == 4 * (kConsumers + 1));
  // Together they take what the launch gave, which the host checks.
  static_assert(kProducerRegisters + kConsumers * kConsumerRegisters ==
                (kConsumers + 1) * kAllRegisters<kTiling>);

  if (threadIdx.x == 0)
    Pipeline<kTiling>().initialize(4 * kConsumers);
  __syncthreads();

  const int warp = warpIndex();
  if (warp < 4) {
    shrinkRegistersTo<kProducerRegisters>();
    if (warp == 0)
      Producer<kTiling>(args).run();
  } else {
    growRegistersTo<kConsumerRegisters>();
    Consumer<E, kTiling>(args).run(warp - 4);
  }
}

// setmaxnreg is ignored unless the launch bounds also give the number of blocks.
#define FLASHRT_DEFINE_KERNEL(NAME, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(32 * Tiling{__VA_ARGS__}.warps, 1)                  \
      NAME(const __grid_constant__ HopperArguments args) {                                         \
    runBlock<Element::FLASHRT_ELEMENT, Tiling{__VA_ARGS__}>(args);                                 \
  }

FLASHRT_HOPPER_TILINGS(FLASHRT_DEFINE_KERNEL)

} // namespace flashrt::cuda
