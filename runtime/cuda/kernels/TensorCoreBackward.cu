// The backward kernels on mma.sync. The build sets FLASHRT_ELEMENT.
#include "GradCaptures.cuh"
#include "GradKeyValue.cuh"
#include "GradQuery.cuh"
#include "KeyCopier.cuh"
#include "Products.cuh"
#include "Recall.cuh"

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
  static constexpr int kCopiedKeys = kKeys / kBackwardWarps; ///< By each warp.
  static constexpr int kCopiedRows = kRows / kBackwardWarps;
  static constexpr int kTileBytes =
      2 * (SharedTile<kRows, kWidth>::kBytes + SharedTile<kKeys, kWidth>::kBytes);

  /// Starts to copy the warp's share of a work item's rows, from `first` on.
  static FLASHRT_DEVICE void gatherRows(SharedTile<kRows, kWidth> tile, const WorkItem &work,
                                        const flashrt_view &view, int first, int width) {
    const int index = unhoisted(first) + laneIndex();
    const char *source = work.address(view, work.row(index), bytes());
    tile.template startGather<kCopiedRows>(first, index < work.rows ? source : nullptr, width);
  }

  /// grads = starts + dO . V^T
  template <Element E, int kColumns>
  FLASHRT_DEVICE void multiplyGrads(Fragment<kGradientRows, kColumns> &grads, RowStarts starts,
                                    int firstRow, int firstKey = 0) const {
    grads.transform([&](float, int r, int) { return starts.at[r]; });
    addProductTransposed<E>(lane.places(), grads, gradOutputs, firstRow, values, firstKey);
  }

  /// scores = Q . K^T
  template <Element E, int kColumns>
  FLASHRT_DEVICE void multiplyScores(Fragment<kGradientRows, kColumns> &scores, int firstRow,
                                     int firstKey = 0) const {
    scores = {};
    addProductTransposed<E>(lane.places(), scores, queries, firstRow, keys, firstKey);
  }

  const Lane<true> lane;
  const SharedTile<kRows, kWidth> queries{sharedBase()};
  const SharedTile<kRows, kWidth> gradOutputs{queries.base + queries.kBytes};
  const SharedTile<kKeys, kWidth> keys{gradOutputs.base + gradOutputs.kBytes};
  const SharedTile<kKeys, kWidth> values{keys.base + keys.kBytes};
};

/// K arrives during dO . V^T, and the next V during the two products with K.
template <Element E, BackwardTiling kTiling>
class RowEngine : public OperandTiles<kBackwardRows, kTiling> {
  using Tiles = OperandTiles<kBackwardRows, kTiling>;
  using Tiles::gradOutputs, Tiles::keys, Tiles::lane, Tiles::queries, Tiles::values;

public:
  using Tiles::kKeys;
  using Sums = Fragment<kGradientRows, kTiling.width>;

  using Recall = RecallFromShared<Tiles::kTileBytes>;

  FLASHRT_DEVICE RowEngine(const Recall &recall, int firstRow)
      : recall(recall), problem(recall.args.problem), firstRow(firstRow),
        copier(recall, unsigned(firstRow) / kGradientRows) {}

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

  FLASHRT_DEVICE void start(Step step) const {
    const WorkItem work = recall();
    Tiles::gatherRows(queries, work, problem.query, firstRow, problem.key_width);
    Tiles::gatherRows(gradOutputs, work, problem.grad_output, firstRow, problem.value_width);
    copier.startValues(lane, values, step);
  }

  FLASHRT_DEVICE void multiply(TilePair<kKeys> &tiles, RowStarts starts, Step step, Step next,
                               bool active) const {
    awaitCopies();
    __syncthreads(); // V is here, and every warp is done with the previous K.
    copier.startKeys(lane, keys, step);
    if (active)
      Tiles::template multiplyGrads<E>(tiles.grads, starts, firstRow);
    else
      tiles.grads.discard();

    awaitCopies();
    __syncthreads(); // K is here, and every warp is done with V.
    if (next)
      copier.startValues(lane, values, next);
    if (active)
      Tiles::template multiplyScores<E>(tiles.scores, firstRow);
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, const Fragment<kGradientRows, kKeys> &grads) const {
    addProduct<E>(lane.places(), sums, grads, keys);
  }

  /// No other warp touches this one's rows of Q, so they can carry its result.
  FLASHRT_DEVICE void store(const Sums &sums, char *target) const {
    queries.template store<E>(sums, firstRow, target, problem.key_width);
  }

private:
  const Recall &recall;
  const Problem &problem;
  const int firstRow;
  const KeyCopier<Tiles::kCopiedKeys, /*kMayBePaged=*/false, Recall> copier;
};

/// K and V stay. Q arrives during dO . V^T, and the next dO during dS^T . Q. Where a tile has too
/// few rows to give each warp 16, the warps that share rows divide the keys.
template <Element E, BackwardTiling kTiling>
class KeyEngine : public OperandTiles<kTiling.walkedRows, kTiling> {
  using Tiles = OperandTiles<kTiling.walkedRows, kTiling>;
  using Tiles::gradOutputs, Tiles::keys, Tiles::lane, Tiles::queries, Tiles::values;

public:
  using Tiles::kKeys, Tiles::kRows;
  using Sums = KeySums<kKeys, kTiling.width, kBackwardWarps>;

  using Crossing = SharedTile<kRows, 2 * kKeys>; ///< P beside dS.
  using Recall = RecallFromShared<Tiles::kTileBytes + Crossing::kBytes>;

  static constexpr int kRowGroups = kRows / kGradientRows;
  static constexpr int kWarpKeys = kKeys * kRowGroups / kBackwardWarps;

  FLASHRT_DEVICE KeyEngine(const Problem &problem, int warp, int firstKeyOfTile)
      : firstRow((kWarpKeys == kKeys ? warp : warp % kRowGroups) * kGradientRows), problem(problem),
        warp(warp), firstKeyOfTile(firstKeyOfTile) {}

  const int firstRow;
  FLASHRT_DEVICE int firstKey() const { return firstKeyOfTile + keyOffset(); }

  template <class Rows>
  FLASHRT_DEVICE void start(const Rows &rows) const {
    const WorkItem work = rows();
    const int first = warp * Tiles::kCopiedKeys;
    const auto source = [&](const flashrt_view &view) {
      return keyAddress(work, view, firstKeyOfTile + first + laneIndex(), work.keys, 2);
    };
    keys.template startGather<Tiles::kCopiedKeys>(first, source(problem.key), problem.key_width);
    values.template startGather<Tiles::kCopiedKeys>(first, source(problem.value),
                                                    problem.value_width);
    startGradOutputs(rows);
  }

  template <class Rows>
  FLASHRT_DEVICE void multiply(TilePair<kWarpKeys> &tiles, RowStarts starts,
                               const Rows &rows) const {
    awaitCopies();
    __syncthreads(); // dO is here, and every warp is done with the previous Q and dS.
    startRows(queries, rows, rows.queries, problem.query, problem.key_width);
    Tiles::template multiplyGrads<E>(tiles.grads, starts, firstRow, keyOffset());

    awaitCopies();
    __syncthreads(); // Q is here.
    Tiles::template multiplyScores<E>(tiles.scores, firstRow, keyOffset());
    if (kWarpKeys < kKeys)
      __syncthreads(); // The other warp has read these rows, so ignore() may clear them.
  }

  /// So far only this warp has read its rows. A row whose dO is ignored has its Q ignored too,
  /// unless it lies past the last and is zeros already.
  FLASHRT_DEVICE void ignore(RowSet ofQueries, RowSet ofGradOutputs) const {
    if (keyOffset() > 0)
      return;
    __syncwarp();
#pragma unroll 1
    for (int r = 0; r < kGradientRows / 8; ++r) {
      if (ofQueries.has(r))
        queries.clear(unhoisted(firstRow) + fragmentRow(r));
      if (ofQueries.has(r) && ofGradOutputs.has(r))
        gradOutputs.clear(unhoisted(firstRow) + fragmentRow(r));
    }
    __syncwarp();
  }

  template <class Rows>
  FLASHRT_DEVICE void accumulate(Sums &sums, const TilePair<kWarpKeys> &tiles,
                                 const Rows &rows) const {
    crossing.template put<E>(tiles.scores, firstRow, keyOffset());
    crossing.template put<E>(tiles.grads, firstRow, kKeys + keyOffset());
    __syncthreads(); // P and dS are here.
    const int first = Sums::firstKey(warp);
    addTransposedProduct<E>(lane.places(), sums.values, crossing, 0, first, own(gradOutputs));

    __syncthreads(); // Every warp is done with dO.
    if (rows.step)
      startGradOutputs(rows);
    addTransposedProduct<E>(lane.places(), sums.keys, crossing, kKeys, first, own(queries));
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
  FLASHRT_DEVICE int keyOffset() const {
    return kWarpKeys == kKeys ? 0 : unsigned(warp) / kRowGroups * kWarpKeys;
  }

  /// `origin` is where the walk's tile begins in `view`.
  template <class Rows>
  FLASHRT_DEVICE void startRows(SharedTile<kRows, kTiling.width> tile, const Rows &rows,
                                const char *origin, const flashrt_view &view, int width) const {
    const int first = warp * Tiles::kCopiedRows;
    if (rows.step.kind().has(TileClass::kHasGaps))
      return Tiles::gatherRows(tile, rows(), view, first, width);
    const LanePlaces places = lane.places();
    const int64_t stride = view.strides[2] * Tiles::bytes();
    const char *row = origin + (first + places.copiedRow()) * stride;
    tile.template startLoad<Tiles::kCopiedRows>(places, first, row + places.copiedByte, stride,
                                                width);
  }

  template <class Rows>
  FLASHRT_DEVICE void startGradOutputs(const Rows &rows) const {
    startRows(gradOutputs, rows, rows.gradOutputs, problem.grad_output, problem.value_width);
  }

  /// The columns that this warp sums.
  template <int kHeight>
  FLASHRT_DEVICE SharedTile<kHeight, Sums::kColumns>
  own(SharedTile<kHeight, kTiling.width> whole) const {
    return {whole.base + Sums::firstColumn(warp) / 64 * whole.kPanelBytes};
  }

  const Problem &problem;
  const int warp;
  const int firstKeyOfTile;
  const Crossing crossing{values.base + values.kBytes};
};

#define FLASHRT_DEFINE_KERNEL(NAME, LOOP, ENGINE, ...)                                             \
  extern "C" __global__ void __launch_bounds__(32 * kBackwardWarps, 2)                             \
      NAME(const __grid_constant__ BackwardArguments args) {                                       \
    LOOP<ENGINE<Element::FLASHRT_ELEMENT, BackwardTiling{__VA_ARGS__}>>(args);                     \
  }
#define FLASHRT_DEFINE_KERNELS(NAME, ...)                                                          \
  FLASHRT_DEFINE_KERNEL(NAME##_dq, gradQuery, RowEngine, __VA_ARGS__)                              \
  FLASHRT_DEFINE_KERNEL(NAME##_dkv, gradKeyValue, KeyEngine, __VA_ARGS__)
#define FLASHRT_DEFINE_BIAS_KERNEL(NAME, ...)                                                      \
  FLASHRT_DEFINE_KERNEL(NAME##_dbias, gradBias, RowEngine, __VA_ARGS__)                            \
  FLASHRT_DEFINE_KERNEL(NAME##_dcaptures, gradCaptures, RowEngine, __VA_ARGS__)

FLASHRT_BACKWARD_TILINGS(FLASHRT_DEFINE_KERNELS)
FLASHRT_BIAS_GRADIENT_TILINGS(FLASHRT_DEFINE_BIAS_KERNEL)

} // namespace flashrt::cuda
