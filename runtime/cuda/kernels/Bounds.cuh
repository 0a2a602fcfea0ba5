// Bounds on the scores of hidden keys, and from them the rows that are not clear.
// common/EmptyRows.h has the rules. None of this runs within a main loop.
#ifndef FLASHRT_CUDA_KERNELS_BOUNDS_CUH
#define FLASHRT_CUDA_KERNELS_BOUNDS_CUH

#include "Epilogue.cuh"
#include "KeyRows.cuh"
#include "Mask.cuh"

namespace flashrt::cuda {

FLASHRT_DEVICE float warpMaxOrNan(float x) {
  __syncwarp();
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    x = maxOrNan(x, __shfl_xor_sync(kAllLanes, x, distance));
  return x;
}

/// The Euclidean norm of a row of Q or K, which a quad shares; a null row counts as zeros. The
/// whole warp calls this.
FLASHRT_DEVICE float normOf(const Arguments &args, const flashrt_view &view, const char *row) {
  const int width = row ? int(args.problem.key_width) : 0;
  float sum = 0x1p-100F; // More than all the squares that underflow.
  withCacheFormat(view.dtype, [&](auto format) {
    const auto add = [&](float element) { sum += element * element; };
    if (sizeof(typename decltype(format)::Bits) == 2 && args.rowsAreAligned) {
#pragma unroll 1
      for (int chunk = laneIndex() % 4; 8 * chunk < width; chunk += 4) {
        const uint4 pairs = __ldg(reinterpret_cast<const uint4 *>(row) + chunk);
#pragma unroll
        for (uint32_t pair : {pairs.x, pairs.y, pairs.z, pairs.w}) {
          add(format.widen(uint16_t(pair)));
          add(format.widen(uint16_t(pair >> 16)));
        }
      }
    } else {
#pragma unroll 1
      for (int d = laneIndex() % 4; d < width; d += 4)
        add(loadReal(format, row, d * view.strides[3]));
    }
  });
  __syncwarp();
  return fastSquareRoot(quadSum(sum));
}

/// The keys that may be hidden from one of some queries. No other key needs a bound, so that a step
/// of decoding, which hides few, reads few.
class HideableKeys {
public:
  FLASHRT_DEVICE HideableKeys(const WorkItem &work, int firstQuery, int lastQuery) : work(work) {
    const Problem &problem = work.args.problem;
    if (!problem.query_valid.data && !problem.key_segments.data && !problem.mask.data &&
        !work.args.masksByFunction)
      inSight = work.keysSeenBy(lastQuery, firstQuery);
  }

  FLASHRT_DEVICE bool has(int key) const {
    return key < inSight.begin || key >= inSight.end || work.isPadding(key);
  }

private:
  const WorkItem &work;
  KeySpan inSight{0, 0};
};

/// The greatest norm of a hideable key in `keys`, or NaN. The whole block calls this. It borrows a
/// float for each warp at the start of shared memory.
FLASHRT_DEVICE float greatestKeyNorm(const WorkItem &work, KeySpan keys) {
  const Arguments &args = work.args;
  const KeySource source = KeySource::of(work, elementSize(args.problem.key.dtype));
  const HideableKeys hideable(work, 0, int(work.sequence.queries.count) - 1);
  float greatest = 0;
#pragma unroll 1
  for (int first = keys.begin; first < keys.end; first += blockDim.x / 4) {
    const int key = first + threadIdx.x / 4;
    const int page = source.pageOf(args.keyLayout, key, keys.end);
    const bool counts = key < keys.end && hideable.has(key);
    const char *row = counts ? source.keys(args.keyLayout).at(key, page) : nullptr;
    const float scale = counts ? scaleOfRow(work, args.problem.key_scale, key, page) : 1;
    greatest = maxOrNan(greatest, fabsf(scale) * normOf(args, args.problem.key, row));
  }
  greatest = warpMaxOrNan(greatest);

  auto *ofWarps = reinterpret_cast<float *>(sharedMemory);
  if (laneIndex() == 0)
    ofWarps[threadIdx.x / 32] = greatest;
  __syncthreads();
  greatest = laneIndex() < blockDim.x / 32 ? ofWarps[laneIndex()] : 0;
  __syncthreads();
  return warpMaxOrNan(greatest);
}

/// The same over all the item's keys. Without a workspace, each block has to read them itself.
FLASHRT_DEVICE float greatestKeyNorm(const WorkItem &work) {
  const auto [norms, parts] = work.args.keyNorms;
  if (!norms)
    return greatestKeyNorm(work, work.allKeys());
  const int64_t stack = work.b * work.args.problem.kv_heads + work.kvHead();
  return warpMaxOrNan(laneIndex() < parts ? norms[stack * parts + laneIndex()] : 0);
}

/// The greatest bias of a key that may be hidden from a row, or NaN. The whole warp shares the row.
FLASHRT_DEVICE float greatestBias(const WorkItem &work, Row row) {
  const flashrt_view &bias = work.args.problem.bias;
  const HideableKeys hideable(work, row.query, row.query);
  float greatest = -CUDART_INF_F;
  withFormat(bias.dtype, [&](auto format) {
#pragma unroll 1
    for (int key = laneIndex(); key < work.allKeys().end; key += 32)
      if (hideable.has(key))
        greatest = maxOrNan(greatest, loadReal(format, bias.data,
                                               offsetOf(bias, work.b, row.head, row.query, key)));
  });
  return warpMaxOrNan(greatest);
}

/// Tells which of a warp's rows are not clear.
template <int kHeight>
class Bounds {
public:
  /// For a kernel that will ask nothing.
  Bounds() = default;

  /// The whole block calls this, before it puts anything in shared memory.
  FLASHRT_DEVICE Bounds(const WorkItem &work, int firstRow) {
    const Problem &problem = work.args.problem;
    const bool keepsProduct = problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY;
    if (!problem.biasesHiddenKeys())
      return;
    const float keyNorm = keepsProduct ? greatestKeyNorm(work) : 0;

#pragma unroll 1
    for (int group = 0; group < kHeight && firstRow + group < work.rows; group += 8) {
      const Row row = work.row(firstRow + group + fragmentRow(0));
      float bound = 0;
      if (keepsProduct) {
        const char *query = work.address(problem.query, row, elementSize(problem.query.dtype));
        bound = productBound(problem, scaleOf(problem), normOf(work.args, problem.query, query),
                             keyNorm);
      }
      if (problem.slopes.data)
        bound += alibiBound(work.sequence, row.query, slopeOf(work, row));
      const int biasedRows = problem.bias.data ? min(work.rows - firstRow - group, 8) : 0;
#pragma unroll 1
      for (int index = 0; index < biasedRows; ++index) {
        const float bias = greatestBias(work, work.row(firstRow + group + index));
        bound += index == fragmentRow(0) ? bias : 0;
      }
#pragma unroll
      for (int r = 0; r < kHeight / 8; ++r)
        own[r] = group == 8 * r ? bound : own[r];
    }
  }

  /// After a pass over the visible keys, which has rounded its scores: the rows in which a hidden
  /// key may have a weight.
  template <bool kExact>
  FLASHRT_DEVICE RowSet rowsOverAllKeys(const Softmax<kHeight, kExact> &softmax,
                                        const WorkItem &work, int firstRow) const {
    const Problem &problem = work.args.problem;
    return RowSet::where<kHeight>(work, firstRow, [&](int r) {
      const RowStats stats = softmax.stats(r);
      if (problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN)
        return stats.mass == 0; // The peak ignores a score that is NaN, but the mass does not.
      const float hidden = roundScore(problem, hiddenBound(problem, own[r]));
      return !(stats.peak - hidden > underflowMargin);
    });
  }

  /// After a launch that saw only visible keys and may have rounded no score: the rows that its lse
  /// does not show to be clear. A weight is exp(score - lse), so that serves as the best score
  /// does.
  ///
  /// A block that has another piece of the same rows' width may already have replaced their lse.
  /// It then differs by too little to matter, or is NaN.
  FLASHRT_DEVICE RowSet doubtfulRows(const WorkItem &work, int firstRow) const {
    const Problem &problem = work.args.problem;
    return RowSet::where<kHeight>(work, firstRow, [&](int r) {
      const Row row = work.row(firstRow + fragmentRow(r));
      const float lse = rowValue(work, problem.lse, row);
      const bool mayBeEmpty =
          problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN && lse == sinkOf(problem, row);
      return mayBeEmpty || !isClear(problem, lse, own[r]);
    });
  }

private:
  float own[kHeight / 8] = {}; ///< What hiddenBound() takes, for each of the lane's rows.
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_BOUNDS_CUH
