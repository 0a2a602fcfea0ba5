// The forward kernels on mma.sync. The build sets FLASHRT_ELEMENT, and FLASHRT_TILINGS to a list.
#include "Forward.cuh"
#include "KeyRows.cuh"
#include "Products.cuh"

namespace flashrt::cuda {

/// Shared memory holds one tile each of Q, K and V. V arrives while the scores are computed, and
/// the next K during the softmax and the second product.
template <Element E, Tiling kTiling>
class TensorCoreEngine {
public:
  static constexpr int kWarpRows = kTiling.rows / kTiling.warps;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kValueWidth = kTiling.valueWidth;
  static constexpr bool kGeneral = kTiling.general;
  static constexpr bool kExact = false;

  FLASHRT_DEVICE TensorCoreEngine(const WorkItem &work, int firstRow)
      : work(work), problem(work.args.problem), layout(work.args.keyLayout),
        heldSource(KeySource::of(work, bytes())), firstRow(firstRow) {
    if constexpr (!kGeneral) {
      if (threadIdx.x == 0)
        parked() = {work, heldSource};
      __syncthreads();
    }
  }

  static FLASHRT_DEVICE int bytes() { return 2; }
  static FLASHRT_DEVICE int firstColumn() { return 0; }

  FLASHRT_DEVICE WorkItem recallWork() const {
    return kGeneral ? work : WorkItem(work.args, parked().place);
  }

  FLASHRT_DEVICE void start(KeySpan span, bool withPadding) {
    end = span.end;
    readsPadding = withPadding;
    page = source().pageOf(layout, laneKey(span.begin), end);
    const int index = firstRow + laneIndex();
    const char *query = work.address(problem.query, work.row(index), bytes());
    queries.template startGather<kWarpRows>(firstRow, index < work.rows ? query : nullptr,
                                            problem.key_width);
    startLoad(keys, source().keys(layout), span.begin, problem.key_width);
  }

  FLASHRT_DEVICE void score(Fragment<kWarpRows, kKeys> &tile, int key, bool active) {
    const Gaps gaps = kGeneral && !readsPadding ? Gaps::ofPadding(work, laneKey(key)) : Gaps{};
    awaitCopies();
    __syncthreads(); // K is here, and every warp is done with the previous V.
    startLoad(values, source().values(layout), key, problem.value_width, gaps);
    page = source().pageOf(layout, laneKey(key + kKeys), end);
    if (active) {
      tile = {};
      addProductTransposed<E>(tile, queries, firstRow, keys);
    }

    awaitCopies();
    __syncthreads(); // V is here, and every warp is done with K.
    if (key + kKeys < end)
      startLoad(keys, source().keys(layout), key + kKeys, problem.key_width);
  }

  FLASHRT_DEVICE void accumulate(Fragment<kWarpRows, kValueWidth> &sums,
                                 const Fragment<kWarpRows, kKeys> &weights) const {
    addProduct<E>(sums, weights, values);
  }

  /// No other warp touches this one's rows of Q, so they can carry its output.
  FLASHRT_DEVICE void store(const Fragment<kWarpRows, kValueWidth> &sums, char *target) const {
    static_assert(kValueWidth <= kKeyWidth);
    const SharedTile<kRows, kValueWidth> staging{queries.base};
    staging.template store<E>(sums, firstRow, target, problem.value_width);
  }

private:
  static constexpr int kRows = kTiling.rows;
  static constexpr int kKeyWidth = kTiling.keyWidth;
  static constexpr int kWarpKeys = kKeys / kTiling.warps; ///< The rows of K and V that it copies.

  /// A tall tiling has no registers to carry these through the main loop.
  struct Parked {
    WorkPlace place;
    KeySource source;
  };
  static_assert(sizeof(Parked) <= kControlBytes);

  FLASHRT_DEVICE Parked &parked() const { return sharedAt<Parked>(values.base + values.kBytes); }
  FLASHRT_DEVICE const KeySource &source() const { return kGeneral ? heldSource : parked().source; }

  FLASHRT_DEVICE int firstKeyRow() const { return unsigned(firstRow) / kWarpRows * kWarpKeys; }

  FLASHRT_DEVICE int laneKey(int firstKey) const {
    return firstKey + firstKeyRow() + laneIndex() % kWarpKeys;
  }

  /// Keys from `end` on are never read, so they may hold anything. Nor are the gaps.
  template <class Tile>
  FLASHRT_DEVICE void startLoad(Tile tile, const KeyRows &rows, int firstKey, int width,
                                Gaps gaps = {}) const {
    if (layout.paged || firstKey + kKeys > end || gaps.inWarp)
      tile.template startGather<kWarpKeys>(
          firstKeyRow(), rows.at(laneKey(firstKey), gaps.atLane ? 0 : end, page), width);
    else
      tile.template startLoad<kWarpKeys>(firstKeyRow(), rows.unpaged(firstKey + firstKeyRow()),
                                         rows.strides.row, width);
  }

  const WorkItem &work;
  const Problem &problem;
  const KeyLayout &layout;
  const KeySource heldSource;
  const int firstRow;
  const SharedTile<kRows, kKeyWidth> queries{sharedBase()};
  const SharedTile<kKeys, kKeyWidth> keys{queries.base + queries.kBytes};
  const SharedTile<kKeys, kValueWidth> values{keys.base + keys.kBytes};
  int end;
  bool readsPadding;
  int page; ///< Of this lane's key, in the tile that is loaded next.
};

#define FLASHRT_DEFINE_KERNEL(NAME, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(32 * Tiling{__VA_ARGS__}.warps,                     \
                                               Tiling{__VA_ARGS__}.blocks)                         \
      NAME(const __grid_constant__ Arguments args) {                                               \
    forward<TensorCoreEngine<Element::FLASHRT_ELEMENT, Tiling{__VA_ARGS__}>>(args);                \
  }

FLASHRT_TILINGS(FLASHRT_DEFINE_KERNEL)

} // namespace flashrt::cuda
