// The small kernels around a main one: those that prepare its map of tiles, its bound on the keys
// and its splits, and those that merge its parts and round its sums.
#include "Bounds.cuh"
#include "ExactSum.cuh"
#include "Shares.cuh"
#include "TileMap.cuh"
#include "common/TableFault.h"

namespace flashrt::cuda {

/// Block (x, y) takes part y of the keys of sequence x / kv_heads and KV head x % kv_heads.
extern "C" __global__ void __launch_bounds__(32 * KeyNorms::kWarps)
    key_norms(const __grid_constant__ Arguments args) {
  const Problem &problem = args.problem;
  const unsigned kvHeads = problem.kv_heads;
  const int b = blockIdx.x / kvHeads;
  const int firstHead = blockIdx.x % kvHeads * args.headsPerKvHead.value;
  const WorkItem work(args, {narrowSequenceOf(problem, b), b, firstHead});
  const float norm = greatestKeyNorm(work, work.allKeys().part(blockIdx.y, gridDim.y, 1));
  if (threadIdx.x == 0)
    args.keyNorms.norms[int64_t{blockIdx.x} * gridDim.y + blockIdx.y] = norm;
}

/// Block x fills Partials::realKeys for sequence x. Shared memory holds a span for each warp.
extern "C" __global__ void __launch_bounds__(32 * kMostWaves)
    find_real_keys(const __grid_constant__ Arguments args) {
  const int b = blockIdx.x;
  const WorkItem work(args, {narrowSequenceOf(args.problem, b), b});
  const KeySpan own = realKeysIn(work, work.allKeys().part(warpIndex(), kMostWaves, 32));
  auto *spans = reinterpret_cast<KeySpan *>(sharedMemory);
  if (laneIndex() == 0)
    spans[threadIdx.x / 32] = own;
  __syncthreads();
  if (threadIdx.x != 0)
    return;
  KeySpan all{work.allKeys().end, 0};
  for (int warp = 0; warp < kMostWaves; ++warp)
    if (!spans[warp].empty())
      all = {min(all.begin, spans[warp].begin), max(all.end, spans[warp].end)};
  args.partials.realKeys[b] = {all.begin, all.end};
}

/// The work items of one sequence, taken to be alike.
struct SequenceLoad {
  int items = 0;
  int keys = 0;
  bool fitsSlot = false;

  /// None past the last sequence.
  static FLASHRT_DEVICE SequenceLoad of(const Arguments &args, int b) {
    if (b >= args.problem.batch)
      return {};
    const WorkItem work(args, {narrowSequenceOf(args.problem, b), b});
    const int queries = work.sequence.queries.count;
    const unsigned rows = queries * args.schedule.stackedHeads.value;
    const KeySpan seen = keysToSplit(work, work.keysSeenBy(0, queries - 1));
    return {
        int((rows + args.schedule.tileRows - 1) / args.schedule.tileRows * stacksPerSequence(args)),
        rows > 0 ? max(seen.end - seen.begin, 0) : 0, int(rows) <= args.partials.rows};
  }

  FLASHRT_DEVICE int parts(const SplitRule &rule, int64_t total, int waves) const {
    return fitsSlot ? rule.partsOf(keys, total, waves) : 1;
  }
};

/// Fills Partials::firstSlots. There is one block, whose warp w tries w + 1 waves. Shared memory
/// holds a float for each warp.
extern "C" __global__ void __launch_bounds__(32 * kMostWaves)
    plan_splits(const __grid_constant__ Arguments args) {
  const Partials &partials = args.partials;
  const SplitRule &rule = partials.rule;
  const int batch = args.problem.batch, waves = warpIndex() + 1;
  int64_t total = 0;
#pragma unroll 1
  for (int first = 0; first < batch; first += 32) {
    const SequenceLoad own = SequenceLoad::of(args, first + laneIndex());
    total += int64_t{own.items} * own.keys;
  }
  total = warpSum(total);

  SplitLoad load{0, 0};
#pragma unroll 1
  for (int first = 0; first < batch; first += 32) {
    const SequenceLoad own = SequenceLoad::of(args, first + laneIndex());
    const int parts = own.parts(rule, total, waves);
    load = {load.blocks + own.items * parts, max(load.longest, own.keys / parts)};
  }
  load.blocks = max(warpSum(load.blocks), int64_t{1});
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    load.longest = max(load.longest, __shfl_xor_sync(kAllLanes, load.longest, distance));

  auto *costs = reinterpret_cast<float *>(sharedMemory);
  if (laneIndex() == 0)
    costs[waves - 1] = rule.cost(load, total, waves);
  __syncthreads();
  int best = 0;
#pragma unroll 1
  for (int other = 1; other < rule.waves; ++other)
    best = costs[other] < costs[best] ? other : best;
  if (best != waves - 1)
    return;

  int taken = 0;
#pragma unroll 1
  for (int first = 0; first <= batch; first += 32) {
    const SequenceLoad own = SequenceLoad::of(args, first + laneIndex());
    const int parts = own.parts(rule, total, waves), slots = parts > 1 ? own.items * parts : 0;
    int upToOwn = slots;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      if (const int below = __shfl_up_sync(kAllLanes, upToOwn, distance); laneIndex() >= distance)
        upToOwn += below;
    if (first + laneIndex() <= batch)
      partials.firstSlots[first + laneIndex()] = taken + upToOwn - slots;
    taken += fromLane(upToOwn, 31);
  }
}

/// Block (x, y, z) merges 32 columns from 32 z on, of the rows from kMergeWarps * y on, for the
/// item whose first part is in slot x * Partials::splits, if there is one. A warp takes a row.
extern "C" __global__ void __launch_bounds__(32 * kMergeWarps)
    merge(const __grid_constant__ Arguments args) {
  const Problem &problem = args.problem;
  const Partials &partials = args.partials;
  const Share share = Share::ofBlock(args, partials.wholeBlocks + blockIdx.x * partials.splits);
  const WorkItem work(args, share.place);
  const int index = blockIdx.y * kMergeWarps + warpIndex();
  if (share.part != 0 || index >= work.rows)
    return;
  const Row row = work.row(index);
  const int column = blockIdx.z * 32 + laneIndex();
  const auto placeOf = [&](int part) { return partials.placeOf(work.slot + part, index); };

  RowStats total{-CUDART_INF_F, 0};
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < share.parts; first += 32) { // Each lane weighs one split.
    const int count = min(share.parts - first, 32);
    const RowStats part = laneIndex() < count ? partials.stats[placeOf(first + laneIndex())]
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
      sum +=
          theirs * (present ? partials.sums[placeOf(first + split) * partials.pitch + column] : 0);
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

/// Each thread adds one sum to its element of a capture's gradient, or NaN if the call was bad.
extern "C" __global__ void __launch_bounds__(32 * RoundingArguments::kWarps)
    round_sums(const __grid_constant__ RoundingArguments args) {
  const Problem &problem = args.problem;
  bool bad = *problem.functionFault != 0;
#pragma unroll 1
  for (int b = threadIdx.x; b < problem.batch && problem.hasTables(); b += blockDim.x)
    bad |= bool(lengthFault(problem, b));
  bad = anyThread(bad);
  const unsigned element = blockIdx.x * blockDim.x + threadIdx.x;
  if (element >= unsigned(args.elements))
    return;
  float *target = args.gradient;
#pragma unroll 1
  for (unsigned axis = 0, rest = element; axis < unsigned(args.rank); rest /= args.sizes[axis++])
    target += rest % args.sizes[axis] * args.strides[axis];
  *target += bad ? CUDART_NAN_F : rounded(args.sums[element]);
}

} // namespace flashrt::cuda
