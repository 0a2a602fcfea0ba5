// The backward kernels on mma.sync. The build sets FLASHRT_ELEMENT.
#include "GradBias.cuh"
#include "GradKeyValue.cuh"
#include "GradQuery.cuh"
#include "KeyRows.cuh"
#include "Products.cuh"
#include "Tilings.h"

namespace flashrt::cuda {

/// Shared memory holds one tile each of Q, dO, K and V.
template <int kHeight, BackwardTiling kTiling>
class OperandTiles {
public:
  static constexpr int kRows = kHeight;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kWidth = kTiling.width;
  static constexpr bool kExact = false;

  static FLASHRT_DEVICE int bytes() { return 2; }

protected:
  static constexpr int kWarpKeys = kKeys / kBackwardWarps; ///< The rows of K and V a warp copies.

  /// Starts to copy the warp's share of a work item's rows, from `first` on.
  static FLASHRT_DEVICE void startRows(SharedTile<kRows, kWidth> tile, const WorkItem &work,
                                       const flashrt_view &view, int first, int width) {
    constexpr int kShare = kRows / kBackwardWarps;
    if (work.rows == kRows) {
      tile.template startLoad<kShare>(first, work.address(view, work.row(first), bytes()),
                                      view.strides[2] * bytes(), width);
    } else {
      const int index = first + laneIndex();
      const char *source = work.address(view, work.row(index), bytes());
      tile.template startGather<kShare>(first, index < work.rows ? source : nullptr, width);
    }
  }

  const SharedTile<kRows, kWidth> queries{sharedBase()};
  const SharedTile<kRows, kWidth> gradOutputs{queries.base + queries.kBytes};
  const SharedTile<kKeys, kWidth> keys{gradOutputs.base + gradOutputs.kBytes};
  const SharedTile<kKeys, kWidth> values{keys.base + keys.kBytes};
};

/// K arrives during dO . V^T, and the next V during the two products with K.
template <Element E, BackwardTiling kTiling>
class RowEngine : public OperandTiles<kBackwardRows, kTiling> {
  using Tiles = OperandTiles<kBackwardRows, kTiling>;
  using Tiles::gradOutputs, Tiles::keys, Tiles::kWarpKeys, Tiles::queries, Tiles::values;

public:
  using Tiles::kKeys;
  using Sums = Fragment<kGradientRows, kTiling.width>;

  FLASHRT_DEVICE RowEngine(const WorkItem &work, int firstRow)
      : work(work), problem(work.args.problem), layout(work.args.keyLayout),
        source(KeySource::of(work, Tiles::bytes())), firstRow(firstRow) {}

  static FLASHRT_DEVICE int firstColumn() { return 0; }

  FLASHRT_DEVICE float dot(const char *left, const char *right) const {
    float sum = 0;
#pragma unroll 2
    for (int chunk = laneIndex() % 4; 8 * chunk < int(problem.value_width); chunk += 4) {
      const uint4 x = __ldg(reinterpret_cast<const uint4 *>(left) + chunk);
      const uint4 y = __ldg(reinterpret_cast<const uint4 *>(right) + chunk);
      const auto pair = [&](uint32_t a, uint32_t b) {
        return widenOne<E>(a) * widenOne<E>(b) + widenOne<E>(a >> 16) * widenOne<E>(b >> 16);
      };
      sum += pair(x.x, y.x) + pair(x.y, y.y) + pair(x.z, y.z) + pair(x.w, y.w);
    }
    return sum;
  }

  FLASHRT_DEVICE void start(KeySpan span, bool withPadding) {
    end = span.end;
    readsPadding = withPadding;
    Tiles::startRows(queries, work, problem.query, firstRow, problem.key_width);
    Tiles::startRows(gradOutputs, work, problem.grad_output, firstRow, problem.value_width);
    startKeys(values, source.values(layout), span.begin, problem.value_width);
  }

  FLASHRT_DEVICE void multiply(TilePair<kKeys> &tiles, int key, bool active) const {
    const Gaps gaps = readsPadding ? Gaps{} : Gaps::ofPadding(work, laneKey(key));
    awaitCopies();
    __syncthreads(); // V is here, and every warp is done with the previous K.
    startKeys(keys, source.keys(layout), key, problem.key_width, gaps);
    tiles = {};
    if (active)
      addProductTransposed<E>(tiles.grads, gradOutputs, firstRow, values);

    awaitCopies();
    __syncthreads(); // K is here, and every warp is done with V.
    if (key + kKeys < end)
      startKeys(values, source.values(layout), key + kKeys, problem.value_width);
    if (active)
      addProductTransposed<E>(tiles.scores, queries, firstRow, keys);
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, const Fragment<kGradientRows, kKeys> &grads) const {
    addProduct<E>(sums, grads, keys);
  }

  /// No other warp touches this one's rows of Q, so they can carry its result.
  FLASHRT_DEVICE void store(const Sums &sums, char *target) const {
    queries.template store<E>(sums, firstRow, target, problem.key_width);
  }

private:
  FLASHRT_DEVICE int firstKeyRow() const { return unsigned(firstRow) / kGradientRows * kWarpKeys; }
  FLASHRT_DEVICE int laneKey(int firstKey) const {
    return firstKey + firstKeyRow() + laneIndex() % kWarpKeys;
  }

  template <class Tile>
  FLASHRT_DEVICE void startKeys(Tile tile, const KeyRows &rows, int firstKey, int width,
                                Gaps gaps = {}) const {
    const int first = firstKeyRow(), key = laneKey(firstKey);
    if (firstKey + kKeys > end || gaps.inWarp)
      tile.template startGather<kWarpKeys>(
          first, key < end && !gaps.atLane ? rows.unpaged(key) : nullptr, width);
    else
      tile.template startLoad<kWarpKeys>(first, rows.unpaged(firstKey + first), rows.strides.row,
                                         width);
  }

  const WorkItem &work;
  const Problem &problem;
  const KeyLayout &layout;
  const KeySource source;
  const int firstRow;
  int end;
  bool readsPadding;
};

/// K and V stay. Q arrives during dO . V^T, and the next dO during dS^T . Q.
template <Element E, BackwardTiling kTiling>
class KeyEngine : public OperandTiles<kTiling.walkedRows, kTiling> {
  using Tiles = OperandTiles<kTiling.walkedRows, kTiling>;
  using Tiles::gradOutputs, Tiles::keys, Tiles::kWarpKeys, Tiles::queries, Tiles::values;

public:
  using Tiles::kKeys, Tiles::kRows;
  using Sums = KeySums<kKeys, kTiling.width, kBackwardWarps>;

  FLASHRT_DEVICE KeyEngine(const Problem &problem, const KeyTile &tile, int warp)
      : problem(problem), tile(tile), warp(warp) {}

  FLASHRT_DEVICE void start(const WorkItem &work) const {
    const int first = warp * kWarpKeys;
    const auto source = [&](const flashrt_view &view) {
      return tile.address(view, tile.first + first + laneIndex(), tile.live, Tiles::bytes());
    };
    keys.template startGather<kWarpKeys>(first, source(problem.key), problem.key_width);
    values.template startGather<kWarpKeys>(first, source(problem.value), problem.value_width);
    startGradOutputs(work);
  }

  FLASHRT_DEVICE void multiply(TilePair<kKeys> &tiles, const WorkItem &work, bool active) const {
    awaitCopies();
    __syncthreads(); // dO is here, and every warp is done with the previous Q and dS.
    Tiles::startRows(queries, work, problem.query, firstCopiedRow(), problem.key_width);
    if (active)
      addProductTransposed<E>(tiles.grads, gradOutputs, firstRow(), values);

    awaitCopies();
    __syncthreads(); // Q is here.
    if (active)
      addProductTransposed<E>(tiles.scores, queries, firstRow(), keys);
  }

  /// So far only this warp has read its rows. A row whose dO is ignored has its Q ignored too,
  /// unless it lies past the last and is zeros already.
  FLASHRT_DEVICE void ignore(RowSet ofQueries, RowSet ofGradOutputs) const {
    if (!ofQueries.anyInWarp())
      return;
    __syncwarp();
#pragma unroll 1
    for (int r = 0; r < kGradientRows / 8; ++r) {
      if (ofQueries.has(r))
        queries.clear(unhoisted(firstRow()) + fragmentRow(r));
      if (ofQueries.has(r) && ofGradOutputs.has(r))
        gradOutputs.clear(unhoisted(firstRow()) + fragmentRow(r));
    }
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, const TilePair<kKeys> &tiles, const WorkItem &,
                                 const WorkItem &next) const {
    if (kRows == kBackwardRows || firstRow() < kRows) {
      crossing.template put<E>(tiles.scores, firstRow());
      crossing.template put<E>(tiles.grads, firstRow(), kKeys);
    }
    __syncthreads(); // P and dS are here.
    addTransposedProduct<E>(sums.values, crossing, 0, Sums::firstKey(warp), own(gradOutputs));

    __syncthreads(); // Every warp is done with dO.
    if (next.rows > 0)
      startGradOutputs(next);
    addTransposedProduct<E>(sums.keys, crossing, kKeys, Sums::firstKey(warp), own(queries));
  }

  /// K and V were last read two barriers ago, so their tiles can carry the results.
  FLASHRT_DEVICE void store(const Sums &sums, char *keyRow, char *valueRow) const {
    const int first = Sums::firstKey(warp), column = Sums::firstColumn(warp);
    const auto moved = [&](char *row) { return row ? row + column * Tiles::bytes() : nullptr; };
    own(keys).template store<E>(sums.keys, first, moved(keyRow), problem.key_width - column);
    own(values).template store<E>(sums.values, first, moved(valueRow),
                                  problem.value_width - column);
  }

private:
  FLASHRT_DEVICE int firstRow() const { return warp * kGradientRows; }
  FLASHRT_DEVICE int firstCopiedRow() const { return unhoisted(warp) * (kRows / kBackwardWarps); }

  FLASHRT_DEVICE void startGradOutputs(const WorkItem &work) const {
    Tiles::startRows(gradOutputs, work, problem.grad_output, firstCopiedRow(), problem.value_width);
  }

  /// The columns that this warp sums.
  template <int kHeight>
  FLASHRT_DEVICE SharedTile<kHeight, Sums::kColumns>
  own(SharedTile<kHeight, kTiling.width> whole) const {
    return {whole.base + Sums::firstColumn(warp) / 64 * whole.kPanelBytes};
  }

  const Problem &problem;
  const KeyTile &tile;
  const int warp;
  const SharedTile<kRows, 2 * kKeys> crossing{values.base + values.kBytes}; ///< P beside dS.
};

#define FLASHRT_DEFINE_KERNEL(NAME, LOOP, ENGINE, ...)                                             \
  extern "C" __global__ void __launch_bounds__(32 * kBackwardWarps, 2)                             \
      NAME(const __grid_constant__ BackwardArguments args) {                                       \
    LOOP<ENGINE<Element::FLASHRT_ELEMENT, BackwardTiling{__VA_ARGS__}>>(args);                     \
  }
#define FLASHRT_DEFINE_KERNELS(NAME, ...)                                                          \
  FLASHRT_DEFINE_KERNEL(NAME##_dq, gradQuery, RowEngine, __VA_ARGS__)                              \
  FLASHRT_DEFINE_KERNEL(NAME##_dkv, gradKeyValue, KeyEngine, __VA_ARGS__)                          \
  FLASHRT_DEFINE_KERNEL(NAME##_dbias, gradBias, RowEngine, __VA_ARGS__)

FLASHRT_BACKWARD_TILINGS(FLASHRT_DEFINE_KERNELS)

} // namespace flashrt::cuda
