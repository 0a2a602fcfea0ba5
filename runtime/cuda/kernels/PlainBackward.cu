// The backward kernels that take any element type, width and strides, in f32 arithmetic, and the
// sum that gives the gradient of the sinks.
#include "GradCaptures.cuh"
#include "GradKeyValue.cuh"
#include "GradQuery.cuh"
#include "PlainTile.cuh"
#include "Recall.cuh"

namespace flashrt::cuda {

/// Nothing stays in shared memory from one product to the next.
class PlainProducts : public PlainWarp {
public:
  using Recall = RecallFromRegisters;

protected:
  using PlainWarp::PlainWarp;

  FLASHRT_DEVICE LaneRows rowsOf(const WorkItem &work, const flashrt_view &view) const {
    return {view, work.address(view, work.row(firstRow + laneIndex()), bytes())};
  }

  FLASHRT_DEVICE LaneRows keysOf(const WorkItem &work, const flashrt_view &view, int first) const {
    return {view, keyAddress(work, view, laneKey(first), work.keys, bytes())};
  }

  FLASHRT_DEVICE void multiplyBoth(TilePair<kKeys> &tiles, const WorkItem &work, LaneRows keys,
                                   LaneRows values, bool active) const {
    multiplyPieces(tiles.grads, rowsOf(work, problem.grad_output), values, problem.value_width,
                   active, active);
    multiplyPieces(tiles.scores, rowsOf(work, problem.query), keys, problem.key_width, active,
                   active);
  }
};

class PlainRowEngine : public PlainProducts {
public:
  using Sums = Fragment<kWarpRows, kWidth>;

  FLASHRT_DEVICE PlainRowEngine(const Recall &recall, int firstRow)
      : PlainProducts(recall.args.problem, firstRow), recall(recall) {}

  FLASHRT_DEVICE float dot(const char *output, const char *gradOutput) const {
    float sum = 0;
    withFormat(problem.output.dtype, [&](auto format) {
#pragma unroll 1
      for (int d = laneIndex() % 4; d < int(problem.value_width); d += 4)
        sum += loadReal(format, output, d * problem.output.strides[3]) *
               loadReal(format, gradOutput, d * problem.grad_output.strides[3]);
    });
    return sum;
  }

  FLASHRT_DEVICE void start(Step) const {}

  FLASHRT_DEVICE void multiply(TilePair<kKeys> &tiles, RowStarts, Step step, Step,
                               bool active) const {
    const WorkItem work = recall();
    const int first = step.position();
    const LaneRows keys = keysOf(work, problem.key, first).unless(!work.reads(laneKey(first)));
    multiplyBoth(tiles, work, keys, keysOf(work, problem.value, first), active);
    if (problem.key_width > kWidth) // Or the one piece of K is still there.
      replaceKeys(keys, piece());
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, const Tile &grads) const {
    addProduct(sums, grads, PlainTile::ofKeys(), piece().count);
  }

  FLASHRT_DEVICE void store(const Sums &sums, char *target) const {
    ownRows().store(sums, problem.grad_query, target, piece());
  }

private:
  FLASHRT_DEVICE Piece piece() const { return Piece::from(firstColumn(), problem.key_width); }

  const Recall &recall;
};

/// P and dS cross between the warps side by side, where the tile of keys was.
class PlainKeyEngine : public PlainProducts {
public:
  using Sums = KeySums<kKeys, kWidth, kPlainTiling.warps>;

  using PlainWarp::firstRow;
  static constexpr int kWarpKeys = kKeys;

  FLASHRT_DEVICE PlainKeyEngine(const Problem &problem, int warp, int first)
      : PlainProducts(problem, warp * kWarpRows), warp(warp), first(first) {}

  FLASHRT_DEVICE int firstKey() const { return first; }

  template <class Rows>
  FLASHRT_DEVICE void start(const Rows &) const {}

  template <class Rows>
  FLASHRT_DEVICE void multiply(TilePair<kKeys> &tiles, RowStarts, const Rows &rows) {
    const WorkItem work = rows();
    multiplyBoth(tiles, work, keysOf(work, problem.key, first), keysOf(work, problem.value, first),
                 firstRow < work.rows);
    place = work;
    ignoresQuery = ignoresGradOutput = false;
  }

  FLASHRT_DEVICE void ignore(RowSet ofQueries, RowSet ofGradOutputs) {
    ignoresQuery = ofQueries.hasLaneRow();
    ignoresGradOutput = ofGradOutputs.hasLaneRow();
  }

  template <class Rows>
  FLASHRT_DEVICE void accumulate(Sums &sums, const TilePair<kKeys> &tiles, const Rows &rows) const {
    const WorkItem work(rows.args, place);
    float *crossing = PlainTile::ofKeys().base;
    __syncthreads(); // Every warp is done with K.
    tiles.scores.put(crossing + firstRow * kPitch, kPitch);
    tiles.grads.put(crossing + firstRow * kPitch + kKeys, kPitch);
    addTransposedProduct(sums.values, crossing, work,
                         rowsOf(work, problem.grad_output).unless(ignoresGradOutput),
                         problem.value_width);
    addTransposedProduct(sums.keys, crossing + kKeys, work,
                         rowsOf(work, problem.query).unless(ignoresQuery), problem.key_width);
  }

  FLASHRT_DEVICE void store(const Sums &sums, char *keyRow, char *valueRow) const {
    ownRows().store(sums.keys, problem.grad_key, keyRow, ownPiece(problem.key_width));
    ownRows().store(sums.values, problem.grad_value, valueRow, ownPiece(problem.value_width));
  }

private:
  static constexpr int kPitch = 2 * kKeys + 2;
  static_assert(kRows * kPitch <= kKeys * kPlainPitch);

  FLASHRT_DEVICE Piece ownPiece(int width) const {
    return Piece::from(firstColumn() + Sums::firstColumn(warp), width, Sums::kColumns);
  }

  /// sum += transpose(A) . (the work item's rows of `source`). The whole block calls this.
  FLASHRT_DEVICE void addTransposedProduct(Fragment<16, Sums::kColumns> &sum, const float *a,
                                           const WorkItem &work, LaneRows source, int width) const {
    if (firstRow < work.rows)
      ownRows().load(kWarpRows, source, Piece::from(firstColumn(), width));
    __syncthreads();
    const int rows = ownPiece(width).count > 0 ? work.rows : 0;
    Fragment<16, Sums::kColumns> part{}; // Summing tile by tile keeps the rounding error low.
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      const float *left = a + row * kPitch + Sums::firstKey(warp);
      const float *right = PlainTile::ofRows().row(row) + Sums::firstColumn(warp);
      part.transform([&](float total, int r, int c) {
        return total + left[fragmentRow(r)] * right[fragmentColumn(c)];
      });
    }
    sum.transform([&](float total, int r, int c) { return total + part.at[r][c]; });
    __syncthreads();
  }

  const int warp;
  const int first;
  WorkPlace place;   ///< Of the tile that was multiplied last.
  bool ignoresQuery; ///< Of the warp's row number `laneIndex()`.
  bool ignoresGradOutput;
};

extern "C" __global__ void __launch_bounds__(32 * kBackwardWarps, 1)
    plain_dq(const __grid_constant__ BackwardArguments args) {
  gradQuery<PlainRowEngine>(args);
}

extern "C" __global__ void __launch_bounds__(32 * kBackwardWarps, 1)
    plain_dkv(const __grid_constant__ BackwardArguments args) {
  gradKeyValue<PlainKeyEngine>(args);
}

extern "C" __global__ void __launch_bounds__(32 * kBackwardWarps, 1)
    plain_dbias(const __grid_constant__ BackwardArguments args) {
  gradBias<PlainRowEngine>(args);
}

extern "C" __global__ void __launch_bounds__(32 * kBackwardWarps, 1)
    plain_dcaptures(const __grid_constant__ BackwardArguments args) {
  gradCaptures<PlainRowEngine>(args);
}

/// Block x sums the terms of head x. Shared memory holds a float for each warp.
extern "C" __global__ void __launch_bounds__(32 * kSinkWarps)
    dsinks(const __grid_constant__ BackwardArguments args) {
  const Problem &problem = args.problem;
  float sum = 0;
#pragma unroll 1
  for (int b = 0; b < problem.batch; ++b) {
    const WorkItem work(args, {narrowSequenceOf(problem, b)});
#pragma unroll 1
    for (int query = threadIdx.x; query < work.sequence.queries.count; query += blockDim.x)
      sum += args.sinkTerms[work.serial({query, int(blockIdx.x)})];
  }
  auto *parts = reinterpret_cast<float *>(sharedMemory);
  sum = warpSum(sum);
  if (laneIndex() == 0)
    parts[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warpSum(laneIndex() < kSinkWarps ? parts[laneIndex()] : 0);
  if (threadIdx.x == 0)
    static_cast<float *>(problem.grad_sinks.data)[offsetOf(problem.grad_sinks, blockIdx.x)] = sum;
}

} // namespace flashrt::cuda
