// The kernels that take any element type, width and strides, in f32 arithmetic: the plain forward
// kernel, and the probabilities.
#include "PlainTile.cuh"
#include "Probabilities.cuh"
#include "Recall.cuh"

namespace flashrt::cuda {

/// Shared memory holds a piece of Q's width, and a piece of either K's or V's.
class PlainEngine : public PlainWarp {
public:
  static constexpr int kValueWidth = kWidth;
  static constexpr int kSlices = 1;
  static constexpr bool kGeneral = true;

  using Sums = Fragment<kWarpRows, kValueWidth>;

  using Recall = RecallFromRegisters;

  FLASHRT_DEVICE PlainEngine(const Recall &recall, int firstRow)
      : PlainWarp(recall.args.problem, firstRow), recall(recall) {}

  FLASHRT_DEVICE void start(Step) { hasQueries = false; }

  FLASHRT_DEVICE void score(Tile &tile, Step step, Step, bool active) {
    const WorkItem work = recall();
    const KeyLayout &layout = work.args.keyLayout;
    const int key = laneKey(step.position());
    const int page = recall.source().pageOf(layout, key, work.keys.end);
    const bool gap = !work.reads(key);
    const auto rowsOf = [&](const flashrt_view &view, KeyRows rows, const flashrt_view &scales) {
      return CacheRows{LaneRows{view, rows.at(key, page)}.unless(gap),
                       gap ? 0 : scaleOfRow(work, scales, key, page)};
    };
    const CacheRows keys = rowsOf(problem.key, recall.source().keys(layout), problem.key_scale);
    const CacheRows values =
        rowsOf(problem.value, recall.source().values(layout), problem.value_scale);
    const char *query = work.address(problem.query, work.row(firstRow + laneIndex()), bytes());
    multiplyPieces(tile, {problem.query, query}, keys, problem.key_width,
                   firstRow < work.rows && !hasQueries, active);
    hasQueries = problem.key_width <= kWidth;
    replaceKeys(values, piece());
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, const Tile &weights) const {
    addProduct(sums, weights, PlainTile::ofKeys(), piece().count);
  }

  /// No other warp touches this one's rows of Q, so they can carry its output.
  FLASHRT_DEVICE void store(const Sums &sums, char *target) const {
    ownRows().store(sums, problem.output, target, piece());
  }

private:
  FLASHRT_DEVICE Piece piece() const { return Piece::from(firstColumn(), problem.value_width); }

  const Recall &recall;
  bool hasQueries; ///< Whether shared memory still holds all of Q's rows.
};

extern "C" __global__ void __launch_bounds__(32 * kPlainTiling.warps, 1)
    plain(const __grid_constant__ Arguments args) {
  forward<PlainEngine>(args);
}

extern "C" __global__ void clear_probabilities(const __grid_constant__ Arguments args) {
  clearProbabilities(args.problem);
}

extern "C" __global__ void __launch_bounds__(32 * kPlainTiling.warps, 1)
    probabilities(const __grid_constant__ Arguments args) {
  storeProbabilities<PlainEngine>(args);
}

} // namespace flashrt::cuda
