// The kernels that take any element type, width and strides, in f32 arithmetic: the plain forward
// kernel, the probabilities, the norms of keys, and the merge of split keys.
#include "KeyRows.cuh"
#include "PlainTile.cuh"
#include "Probabilities.cuh"

namespace flashrt::cuda {

/// Shared memory holds a piece of Q's width, and a piece of either K's or V's.
class PlainEngine : public PlainWarp {
public:
  static constexpr int kValueWidth = kWidth;
  static constexpr bool kGeneral = true;

  using Sums = Fragment<kWarpRows, kValueWidth>;

  FLASHRT_DEVICE PlainEngine(const WorkItem &work, int firstRow)
      : PlainWarp(work.args.problem, firstRow), work(work), layout(work.args.keyLayout),
        source(KeySource::of(work, bytes())) {}

  FLASHRT_DEVICE WorkItem recallWork() const { return work; }

  FLASHRT_DEVICE void start(KeySpan span, bool withPadding) {
    keys = span;
    readsPadding = withPadding;
  }

  FLASHRT_DEVICE void score(Tile &tile, int key, bool active) {
    const int page = source.pageOf(layout, laneKey(key), keys.end);
    const char *query = work.address(problem.query, work.row(firstRow + laneIndex()), bytes());
    const int width = problem.key_width;
    multiplyPieces(tile, {problem.query, query},
                   {problem.key, source.keys(layout).at(laneKey(key), keys.end, page)}, width,
                   firstRow < work.rows && (key == keys.begin || width > kWidth), active);
    const int end = !readsPadding && work.isPadding(laneKey(key)) ? 0 : keys.end;
    replaceKeys({problem.value, source.values(layout).at(laneKey(key), end, page)}, piece());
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

  const WorkItem &work;
  const KeyLayout &layout;
  const KeySource source;
  KeySpan keys;
  bool readsPadding;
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

/// Block (x, y) takes part y of the keys of sequence x / kv_heads and KV head x % kv_heads.
extern "C" __global__ void __launch_bounds__(32 * KeyNorms::kWarps)
    key_norms(const __grid_constant__ Arguments args) {
  const Problem &problem = args.problem;
  const unsigned kvHeads = problem.kv_heads;
  const int b = blockIdx.x / kvHeads;
  const int firstHead = blockIdx.x % kvHeads * (unsigned(problem.query_heads) / kvHeads);
  const WorkItem work(args, {narrowSequenceOf(problem, b), b, firstHead});
  const float norm = greatestKeyNorm(work, work.allKeys().part(blockIdx.y, gridDim.y, 1));
  if (threadIdx.x == 0)
    args.keyNorms.norms[int64_t{blockIdx.x} * gridDim.y + blockIdx.y] = norm;
}

/// Block (x, y, z) merges 32 columns from 32 z on, of work item x's rows from kMergeWarps * y on.
/// A warp takes a row.
extern "C" __global__ void __launch_bounds__(32 * kMergeWarps)
    merge(const __grid_constant__ Arguments args) {
  const Problem &problem = args.problem;
  const Partials &partials = args.partials;
  const WorkItem work(args);
  const int index = blockIdx.y * kMergeWarps + warpIndex();
  if (index >= work.rows)
    return;
  const Row row = work.row(index);
  const int64_t firstSlot = work.serial(row) * partials.splits;
  const int column = blockIdx.z * 32 + laneIndex();
  const float *sums = partials.sums + firstSlot * partials.pitch + column;

  RowStats total{-CUDART_INF_F, 0};
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < partials.splits; first += 32) { // Each lane weighs one split.
    const int count = min(partials.splits - first, 32);
    const RowStats part = laneIndex() < count ? partials.stats[firstSlot + first + laneIndex()]
                                              : RowStats{-CUDART_INF_F, 0};
    float peak = fmaxf(total.peak, part.peak);
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
      peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, distance));
    const float origin = peak == -CUDART_INF_F ? 0 : peak;
    const float decay = expOf(total.peak - origin);
    const float weight = expOf(part.peak - origin);
    total = {peak, total.mass * decay + part.mass * weight};
    sum *= decay;
#pragma unroll 8
    for (int split = 0; split < count; ++split) {
      const float theirs = __shfl_sync(kAllLanes, weight, split);
      const bool present = theirs != 0 && column < problem.value_width;
      sum += theirs * (present ? sums[int64_t{first + split} * partials.pitch] : 0);
    }
  }
  total.mass = warpSum(total.mass);

  const float sink = sinkOf(problem, row);
  const RowResult result = finishRow(total, sink);
  const float value =
      result.factor == 0 ? weightlessOutput(problem, work.sequence, sink) : sum * result.factor;
  const flashrt_view &output = problem.output;
  if (column < problem.value_width)
    withFormat(output.dtype, [&](auto format) {
      storeReal(format, work.address(output, row, elementSize(output.dtype)),
                column * output.strides[3], value);
    });
  if (column == 0)
    storeLse(work, row, result.lse);
}

} // namespace flashrt::cuda
