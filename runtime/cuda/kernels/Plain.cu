// The kernels that take any element type, width and strides, in f32 arithmetic: the plain forward
// kernel, and the merge of split keys.
#include "Forward.cuh"
#include "KeyRows.cuh"

namespace flashrt::cuda {

FLASHRT_DEVICE float loadReal(const char *row, flashrt_dtype dtype, int64_t offset) {
  if (dtype == FLASHRT_F32)
    return __ldg(reinterpret_cast<const float *>(row) + offset);
  const uint16_t bits = __ldg(reinterpret_cast<const uint16_t *>(row) + offset);
  return dtype == FLASHRT_F16 ? widenF16(bits) : widenBF16(bits);
}

FLASHRT_DEVICE void storeReal(char *row, flashrt_dtype dtype, int64_t offset, float value) {
  if (dtype == FLASHRT_F32)
    __stwb(reinterpret_cast<float *>(row) + offset, value);
  else
    __stwb(reinterpret_cast<uint16_t *>(row) + offset,
           dtype == FLASHRT_F16 ? roundOne<Element::f16>(value) : roundOne<Element::bf16>(value));
}

/// Shared memory holds a piece of Q's width, and a piece of either K's or V's. Block z takes piece
/// z of the output's width. Fragments are laid out as on the tensor cores, so masks and softmax are
/// the same code.
class PlainEngine {
public:
  static constexpr int kWarpRows = kPlainTiling.rows / kPlainTiling.warps;
  static constexpr int kKeys = kPlainTiling.keys;
  static constexpr int kValueWidth = kPlainTiling.valueWidth;
  static constexpr bool kGeneral = true;
  static constexpr bool kExact = true;

  using Tile = Fragment<kWarpRows, kKeys>;
  using Sums = Fragment<kWarpRows, kValueWidth>;

  FLASHRT_DEVICE PlainEngine(const WorkItem &work, int firstRow)
      : work(work), problem(work.args.problem), layout(work.args.keyLayout),
        source(KeySource::of(work, bytes())), firstRow(firstRow) {}

  FLASHRT_DEVICE int bytes() const { return problem.query.dtype == FLASHRT_F32 ? 4 : 2; }
  static FLASHRT_DEVICE int firstColumn() { return blockIdx.z * kValueWidth; }

  FLASHRT_DEVICE WorkItem recallWork() const { return work; }

  FLASHRT_DEVICE void start(KeySpan span) { keys = span; }

  FLASHRT_DEVICE void score(Tile &tile, int key, bool active) {
    const int firstKeyRow = firstRow / kWarpRows * kWarpKeys;
    const int laneKey = key + firstKeyRow + laneIndex() % kWarpKeys;
    const int page = source.pageOf(layout, laneKey, keys.end);
    tile = {};
    const int width = problem.key_width;
    for (int piece = 0; piece < width; piece += kPiece) {
      const int columns = min(width - piece, kPiece);
      __syncthreads(); // Every warp is done with the previous piece, or with V.
      if (firstRow < work.rows && (key == keys.begin || width > kPiece))
        load(queryRow(firstRow), kWarpRows, problem.query,
             work.address(problem.query, work.row(firstRow + laneIndex()), bytes()), piece,
             columns);
      load(keyRow(firstKeyRow), kWarpKeys, problem.key,
           source.keys(layout).at(laneKey, keys.end, page), piece, columns);
      __syncthreads();
      if (active)
        addProducts(tile, columns);
    }
    __syncthreads(); // Every warp is done with K.
    load(keyRow(firstKeyRow), kWarpKeys, problem.value,
         source.values(layout).at(laneKey, keys.end, page), firstColumn(), valueColumns());
    __syncthreads();
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, const Tile &weights) const {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) { // The lane of the quad whose keys these are.
      Tile theirs = weights;
      theirs.transform([&](float w, int, int) { return __shfl_sync(kAllLanes, w, owner, 4); });
      const float *values = keyRow(2 * owner) + fragmentColumn(0);
#pragma unroll
      for (int group = 0; group < kValueWidth; group += kGroup) {
        if (group >= valueColumns())
          break;
#pragma unroll
        for (int k = 0; k < Tile::kColumns; ++k)
#pragma unroll
          for (int c = group / 4; c < (group + kGroup) / 4; c += 2) {
            const float2 pair = *reinterpret_cast<const float2 *>(
                values + columnStep(k) * kPlainPitch + columnStep(c));
#pragma unroll
            for (int r = 0; r < Tile::kRows; ++r) {
              sums.at[r][c] += theirs.at[r][k] * pair.x;
              sums.at[r][c + 1] += theirs.at[r][k] * pair.y;
            }
          }
      }
    }
  }

  /// No other warp touches this one's rows of Q, so they can carry its output.
  FLASHRT_DEVICE void store(const Sums &sums, char *target) const {
    __syncwarp();
#pragma unroll
    for (int r = 0; r < Sums::kRows; ++r)
#pragma unroll
      for (int c = 0; c < Sums::kColumns; c += 2)
        *reinterpret_cast<float2 *>(queryRow(firstRow + fragmentRow(r)) +
                                    fragmentColumn(c)) = {sums.at[r][c], sums.at[r][c + 1]};
    __syncwarp();
#pragma unroll 1
    for (int r = 0; r < min(kWarpRows, work.rows - firstRow); ++r) {
      char *row = fromLane(target, r);
#pragma unroll 1
      for (int column = laneIndex(); row && column < valueColumns(); column += 32)
        storeReal(row, problem.output.dtype, (firstColumn() + column) * problem.output.strides[3],
                  queryRow(firstRow + r)[column]);
    }
  }

private:
  static constexpr int kPiece = kPlainTiling.keyWidth;
  static constexpr int kWarpKeys = kKeys / kPlainTiling.warps; ///< The rows of K and V it copies.
  static constexpr int kGroup = 32; ///< Columns are loaded, and summed, in groups of so many.
  static constexpr int kRows = kPlainTiling.rows;
  static_assert(kValueWidth == kPiece);

  static FLASHRT_DEVICE float *queryRow(int row) {
    return reinterpret_cast<float *>(sharedMemory) + row * kPlainPitch;
  }
  static FLASHRT_DEVICE float *keyRow(int row) { return queryRow(kRows + row); }

  FLASHRT_DEVICE int valueColumns() const {
    return min(int(problem.value_width) - firstColumn(), kValueWidth);
  }

  /// Copies `columns` columns from `first` on, of rows whose sources the lanes give in turn. Null
  /// rows, and the rest of the last group, become zero.
  static FLASHRT_DEVICE void load(float *to, int rows, const flashrt_view &view,
                                  const char *laneRow, int first, int columns) {
#pragma unroll 1
    for (int group = 0; group < columns; group += kGroup) {
      const int column = group + laneIndex();
      const int64_t offset = (first + column) * view.strides[3];
#pragma unroll kWarpKeys
      for (int r = 0; r < rows; ++r) {
        const char *row = fromLane(laneRow, r);
        to[r * kPlainPitch + column] =
            row && column < columns ? loadReal(row, view.dtype, offset) : 0;
      }
    }
  }

  FLASHRT_DEVICE void addProducts(Tile &tile, int columns) const {
#pragma unroll 1
    for (int d = 0; d < columns; d += 4) {
      float4 queries[Tile::kRows];
#pragma unroll
      for (int r = 0; r < Tile::kRows; ++r)
        queries[r] = *reinterpret_cast<const float4 *>(queryRow(firstRow + fragmentRow(r)) + d);
#pragma unroll
      for (int c = 0; c < Tile::kColumns; ++c) {
        const float4 k = *reinterpret_cast<const float4 *>(keyRow(fragmentColumn(c)) + d);
#pragma unroll
        for (int r = 0; r < Tile::kRows; ++r) {
          const float4 q = queries[r];
          // Summing in fours costs a fifth instruction, and halves the rounding error.
          tile.at[r][c] += q.x * k.x + q.y * k.y + q.z * k.z + q.w * k.w;
        }
      }
    }
  }

  const WorkItem &work;
  const Problem &problem;
  const KeyLayout &layout;
  const KeySource source;
  const int firstRow;
  KeySpan keys;
};

extern "C" __global__ void __launch_bounds__(32 * kPlainTiling.warps, 1)
    plain(const __grid_constant__ Arguments args) {
  forward<PlainEngine>(args);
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
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    total.mass += __shfl_xor_sync(kAllLanes, total.mass, distance);

  const RowResult result = finishRow(total, sinkOf(problem, row));
  const flashrt_view &output = problem.output;
  if (column < problem.value_width)
    storeReal(work.address(output, row, elementSize(output.dtype)), output.dtype,
              column * output.strides[3], sum * result.factor);
  if (column == 0) {
    storeLse(work, row, result.lse);
    partials.peaks[work.serial(row)] = total.peak;
  }
}

} // namespace flashrt::cuda
