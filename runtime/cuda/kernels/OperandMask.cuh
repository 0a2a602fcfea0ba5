// What padding, segments, the boolean mask and the mask function let a row see. No other code reads
// them to that end: the map of tiles and the masking of a partial tile both ask here.
#ifndef FLASHRT_CUDA_KERNELS_OPERANDMASK_CUH
#define FLASHRT_CUDA_KERNELS_OPERANDMASK_CUH

#include "Functions.cuh"

namespace flashrt::cuda {

/// Each of the first `kRows` lanes stands for a row, and the others repeat them. The whole warp
/// calls everything.
template <int kRows>
class OperandMask {
public:
  FLASHRT_DEVICE OperandMask(const WorkItem &work, Row row)
      : work(work), row(row), args(work.args), problem(args.problem), b(work.b),
        count(work.allKeys().end) {
    if (problem.query_valid.data)
      valid = loadFlag(problem.query_valid, b, row.query);
    if (problem.key_segments.data)
      segment = loadIndex(problem.query_segments, b, row.query);
    if (problem.mask.data)
      flags = static_cast<const uint8_t *>(problem.mask.data) +
              offsetOf(problem.mask, b, row.head, row.query);
  }

  /// Bit k says whether the lane's row may see key `first + k`, where `first` is a multiple of 16.
  /// The sequence must have a key, and those past its last repeat that one's bit.
  FLASHRT_DEVICE uint32_t allowedKeys(int first) const {
    const int laneKey = min(first + laneIndex(), count - 1);
    uint32_t allowed = valid ? ~0U : 0;
    if (problem.key_valid.data)
      allowed &= __ballot_sync(kAllLanes, loadFlag(problem.key_valid, b, laneKey));
    if (problem.key_segments.data)
      allowed &= inOwnSegment(laneKey);
    if (problem.mask.data) {
      const bool wide = args.maskIsWide && __all_sync(kAllLanes, first + 32 <= count);
      allowed &= wide ? wideFlags(first) : narrowFlags(laneKey);
    }
    if (hasMaskFunction())
      allowed &= functionFlags(first);
    return allowed;
  }

private:
  /// The lanes that stand for one row divide the keys.
  FLASHRT_DEVICE uint32_t functionFlags(int first) const {
    const int own = laneIndex() / kRows * kRows;
    uint32_t bits = 0;
    {
      Functions functions(work);
#pragma unroll 4
      for (int key = kRows - 1; key >= 0; --key)
        bits = 2 * bits + functions.visible(row, min(first + own + key, count - 1));
    }
    bits <<= own;
#pragma unroll
    for (int distance = kRows; distance < 32; distance *= 2)
      bits |= __shfl_xor_sync(kAllLanes, bits, distance);
    return bits;
  }

  /// One vote for each segment among the rows, of which there are seldom more than two.
  FLASHRT_DEVICE uint32_t inOwnSegment(int laneKey) const {
    const int64_t ofKey = loadIndex(problem.key_segments, b, laneKey);
    uint32_t own = 0, waiting = kAllLanes;
#pragma unroll 1
    do {
      const int64_t asked = fromLane(segment, 31 - __clz(waiting));
      const uint32_t keys = __ballot_sync(kAllLanes, ofKey == asked);
      own = segment == asked ? keys : own;
      waiting &= ~__ballot_sync(kAllLanes, segment == asked);
    } while (waiting != 0);
    return own;
  }

  /// Each lane reads one sector of its own row.
  FLASHRT_DEVICE uint32_t wideFlags(int first) const {
    uint32_t bits = 0;
#pragma unroll
    for (int half = 1; half >= 0; --half) {
      const uint4 words = __ldg(reinterpret_cast<const uint4 *>(flags + first) + half);
#pragma unroll
      for (uint32_t four :
           {words.w, words.z, words.y, words.x}) // The product lines them up on top.
        bits = __funnelshift_l((four & 0x01010101) * 0x10204080, bits, 4);
    }
    return bits;
  }

  /// The warp reads one row at a time.
  FLASHRT_DEVICE uint32_t narrowFlags(int laneKey) const {
    const int64_t offset = laneKey * problem.mask.strides[3];
    uint32_t own = 0;
#pragma unroll 4
    for (int lane = 0; lane < kRows; ++lane) {
      const uint32_t keys = __ballot_sync(kAllLanes, __ldg(fromLane(flags, lane) + offset) & 1);
      own = lane == laneIndex() % kRows ? keys : own;
    }
    return own;
  }

  const WorkItem &work;
  const Row row;
  const Arguments &args;
  const Problem &problem;
  const int b;
  const int count;
  bool valid = true;
  int64_t segment = 0;
  const uint8_t *flags = nullptr;
};

/// A span of keys without the padding at its ends. The whole warp calls this.
FLASHRT_DEVICE KeySpan realKeysIn(const WorkItem &work, KeySpan keys) {
  const flashrt_view &valid = work.args.problem.key_valid;
  KeySpan found{keys.end, 0};
#pragma unroll 1
  for (int first = keys.begin; first < keys.end; first += 32)
    if (const int key = min(first + laneIndex(), keys.end - 1); loadFlag(valid, work.b, key))
      found = {min(found.begin, key), key + 1};
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    found = {min(found.begin, __shfl_xor_sync(kAllLanes, found.begin, distance)),
             max(found.end, __shfl_xor_sync(kAllLanes, found.end, distance))};
  return found.asUniform();
}

/// The same, unless there is no padding or a map of tiles will skip it.
FLASHRT_DEVICE KeySpan withoutPadding(const WorkItem &work, KeySpan keys) {
  const bool isNeedless = !work.args.problem.key_valid.data || work.args.tileMap.cells;
  return isNeedless ? keys : realKeysIn(work, keys);
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_OPERANDMASK_CUH
