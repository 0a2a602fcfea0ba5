// The forward kernels for keys and values of 8 bits. The build sets FLASHRT_ELEMENT, and
// FLASHRT_TILINGS to a list.
//
// Both 16-bit types hold every i8 and every f8E4M3FN exactly. So rows are widened on their way to
// shared memory, and the products are those of the other kernels. The scales stay in f32, and
// multiply the columns of the scores and of the weights.
#include "Forward.cuh"
#include "Products.cuh"
#include "Recall.cuh"

namespace flashrt::cuda {

/// Bytes `first` and `first + 1` of a word of i8. With its sign flipped, a byte that ends the float
/// 2^23 adds 128 more than its value. That takes no conversion instruction, which would be slow.
template <Element E>
FLASHRT_DEVICE uint32_t widenInt8(uint32_t word, int first) {
  const auto one = [&](int byte) {
    return __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4b000000, 0x7440 + byte)) -
           (0x1p23F + 128);
  };
  return roundPair<E>(one(first), one(first + 1));
}

/// The same of f8E4M3FN, kFloat8Unit times too small.
template <Element E>
FLASHRT_DEVICE uint32_t widenFloat8(uint32_t word, int first) {
  const uint32_t halves = float8AsHalves(__byte_perm(word, 0, 0x1404 + 0x1010 * first));
  if constexpr (E == Element::f16)
    return halves;
  const float2 pair = widenPair<Element::f16>(halves);
  return roundPair<E>(pair.x, pair.y);
}

/// A warp's `kRows` rows of a tile of K or V, in registers from their loads until they are widened.
/// As in SharedTile, eight lanes share a panel's row.
template <int kRows, int kWidth>
struct ByteRows {
  static constexpr int kPanels = kWidth / 64;

  uint2 chunks[kRows / 4][kPanels];
  float scale; ///< Of row `laneIndex() % kRows`.

  /// Lane l gives row l, or null for zeros. Nothing waits for the loads.
  FLASHRT_DEVICE void load(const char *laneRow, int width) {
    const int lane = laneIndex();
#pragma unroll
    for (int step = 0; step < kRows / 4; ++step) {
      const auto *row = reinterpret_cast<const uint2 *>(fromLane(laneRow, 4 * step + lane / 8));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const int chunk = 8 * panel + lane % 8;
        chunks[step][panel] = row && 8 * chunk < width ? __ldg(row + chunk) : uint2{};
      }
    }
  }

  /// `widen(word, first)` makes a pair of 16-bit elements.
  template <class Tile, class Widen>
  FLASHRT_DEVICE void put(Tile tile, int firstRow, Widen widen) const {
    const int lane = laneIndex();
#pragma unroll
    for (int step = 0; step < kRows / 4; ++step) {
      const uint32_t place = swizzled(firstRow + 4 * step + lane / 8, lane % 8);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const auto [low, high] = chunks[step][panel];
        sharedAt<uint4>(tile.at(place, 0, 8 * panel)) = {widen(low, 0), widen(low, 2),
                                                         widen(high, 0), widen(high, 2)};
      }
    }
  }
};

/// Shared memory holds one tile each of Q, K and V, and the scales of the latter two. The next
/// step's rows arrive in registers during all of this one.
template <Element E, Tiling kTiling>
class QuantizedEngine {
  using Queries = SharedTile<kTiling.rows, kTiling.keyWidth>;
  using Keys = SharedTile<kTiling.keys, kTiling.keyWidth>;
  using Values = SharedTile<kTiling.keys, kTiling.valueWidth>;
  static constexpr int kTileBytes = Queries::kBytes + Keys::kBytes + Values::kBytes;
  static constexpr int kWarpKeys = kTiling.keys / kTiling.warps;

public:
  static constexpr int kWarpRows = kTiling.rows / kTiling.warps;
  static constexpr int kSlices = 1;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kValueWidth = kTiling.valueWidth;
  static constexpr bool kGeneral = true;
  static constexpr bool kExact = false;

  using Recall = RecallFromShared<kTileBytes + kTiling.scaleBytes(), /*kKeyElementBytes=*/1>;
  using Tile = Fragment<kWarpRows, kKeys>;
  using Sums = Fragment<kWarpRows, kValueWidth>;

  FLASHRT_DEVICE QuantizedEngine(const Recall &recall, int firstRow)
      : recall(recall), problem(recall.args.problem), firstRow(firstRow) {}

  static FLASHRT_DEVICE int bytes() { return 2; }
  static FLASHRT_DEVICE int firstColumn() { return 0; }

  FLASHRT_DEVICE void start(Step step) {
    const int page = lookUpPage(step);
    const WorkItem work = recall();
    const int index = unhoisted(firstRow) + laneIndex();
    const char *query = work.address(problem.query, work.row(index), bytes());
    queries.template startGather<kWarpRows>(firstRow, index < work.rows ? query : nullptr,
                                            problem.key_width);
    fetch(step, page);
  }

  FLASHRT_DEVICE void score(Tile &tile, Step, Step next, bool active) {
    const int page = lookUpPage(next);
    awaitCopies();
    __syncthreads(); // Every warp is done with the previous step's tiles.
    if (problem.key.dtype == FLASHRT_I8)
      put([](uint32_t word, int first) { return widenInt8<E>(word, first); }, 1);
    else
      put([](uint32_t word, int first) { return widenFloat8<E>(word, first); }, kFloat8Unit);
    if (next)
      fetch(next, page);
    __syncthreads();
    if (!active)
      return tile.discard();
    tile = {};
    addProductTransposed<E>(LanePlaces{}, tile, queries, firstRow, keys);
    scaleColumns(tile, keyScales());
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, Tile weights) const {
    scaleColumns(weights, valueScales());
    if constexpr (E == Element::bf16)
      return addProduct<E>(LanePlaces{}, sums, weights, values);

    // A scaled weight may lie outside the range of f16. So for this product, each row's weights and
    // sums are multiplied by the power of two that brings its greatest weight between 1 and 2.
    float up[Tile::kRows], down[Tile::kRows];
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r) {
      float greatest = 0x1p-60F;
#pragma unroll
      for (float weight : weights.at[r])
        greatest = fmaxf(greatest, fabsf(weight));
      const uint32_t exponent = __float_as_uint(fminf(quadMax(greatest), 0x1p126F)) & 0x7f800000;
      down[r] = __uint_as_float(exponent);
      up[r] = __uint_as_float(0x7f000000 - exponent);
    }
    weights.transform([&](float weight, int r, int) { return weight * up[r]; });
    sums.transform([&](float sum, int r, int) { return sum * up[r]; });
    addProduct<E>(LanePlaces{}, sums, weights, values);
    sums.transform([&](float sum, int r, int) { return sum * down[r]; });
  }

  /// No other warp touches this one's rows of Q, so they can carry its output.
  FLASHRT_DEVICE void store(const Sums &sums, char *target) const {
    queries.template store<E>(sums, firstRow, target, problem.value_width);
  }

private:
  FLASHRT_DEVICE int firstKeyRow() const { return unsigned(firstRow) / kWarpRows * kWarpKeys; }
  FLASHRT_DEVICE int laneKey(Step step) const {
    return step.position() + firstKeyRow() + laneIndex() % kWarpKeys;
  }
  FLASHRT_DEVICE uint32_t keyScales() const { return queries.base + kTileBytes; }
  FLASHRT_DEVICE uint32_t valueScales() const { return keyScales() + kTiling.scaleBytes() / 2; }

  FLASHRT_DEVICE int lookUpPage(Step step) const {
    return recall.source().pageOf(recall.args.keyLayout, laneKey(step), recall().keys.end);
  }

  /// Gaps become zeros, and so do their scales, because even a weight of zero would pass on a NaN.
  FLASHRT_DEVICE void fetch(Step step, int page) {
    const WorkItem work = recall();
    const KeyLayout &layout = work.args.keyLayout;
    const int key = laneKey(step);
    const bool present = !step.kind().has(TileClass::kHasGaps) || work.reads(key);
    const KeySource &source = recall.source();
    nextKeys.load(present ? source.keys(layout).at(key, page) : nullptr, problem.key_width);
    nextValues.load(present ? source.values(layout).at(key, page) : nullptr, problem.value_width);
    const bool readsScales = present && laneIndex() < kWarpKeys;
    nextKeys.scale = readsScales ? scaleOfRow(work, problem.key_scale, key, page) : 0;
    nextValues.scale = readsScales ? scaleOfRow(work, problem.value_scale, key, page) : 0;
  }

  /// What `widen` gives must be multiplied by `unit`.
  template <class Widen>
  FLASHRT_DEVICE void put(Widen widen, float unit) const {
    nextKeys.put(keys, firstKeyRow(), widen);
    nextValues.put(values, firstKeyRow(), widen);
    if (const int lane = laneIndex(); lane < kWarpKeys) {
      const uint32_t place = sizeof(float) * (firstKeyRow() + lane);
      // A key with an infinite scale has products of both signs, whose sum is NaN.
      sharedAt<float>(keyScales() + place) = fmaf(nextKeys.scale, 0, nextKeys.scale * unit);
      sharedAt<float>(valueScales() + place) = nextValues.scale * unit;
    }
  }

  static FLASHRT_DEVICE void scaleColumns(Tile &tile, uint32_t scales) {
    const uint32_t first = scales + sizeof(float) * fragmentColumn(0);
#pragma unroll
    for (int c = 0; c < Tile::kColumns; c += 2) {
      const float2 pair = sharedAt<float2>(first + sizeof(float) * columnStep(c));
#pragma unroll
      for (auto &row : tile.at) {
        row[c] *= pair.x;
        row[c + 1] *= pair.y;
      }
    }
  }

  const Recall &recall;
  const Problem &problem;
  const int firstRow;
  ByteRows<kWarpKeys, kTiling.keyWidth> nextKeys;
  ByteRows<kWarpKeys, kTiling.valueWidth> nextValues;
  const Queries queries{sharedBase()};
  const Keys keys{queries.base + queries.kBytes};
  const Values values{keys.base + keys.kBytes};
};

#define FLASHRT_DEFINE_KERNEL(NAME, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(32 * Tiling{__VA_ARGS__}.warps)                     \
      NAME(const __grid_constant__ Arguments args) {                                               \
    forward<QuantizedEngine<Element::FLASHRT_ELEMENT, Tiling{__VA_ARGS__}>>(args);                 \
  }

FLASHRT_TILINGS(FLASHRT_DEFINE_KERNEL)

} // namespace flashrt::cuda
