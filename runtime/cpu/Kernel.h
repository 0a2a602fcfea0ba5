// What the CPU backend and its kernel, which is compiled once for each instruction set, share.
#ifndef FLASHRT_CPU_KERNEL_H
#define FLASHRT_CPU_KERNEL_H

#include "cpu/ReplayPlan.h"
#include "cpu/Tiling.h"

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>

namespace flashrt::cpu {

/// With more rows than this for a KV head, the tall tile is faster than the short one.
constexpr int fewRows = 12;
/// The rows of a short tile, over all its KV heads.
constexpr int maxBundleRows = 8 * fewRows;

/// A row's softmax statistics over some keys: `mass` is the sum of exp(score - peak).
struct RowStats {
  float peak;
  float mass;
};

constexpr int lineBytes = 64;
constexpr int lineFloats = lineBytes / sizeof(float);

struct Free {
  void operator()(void *memory) const { std::free(memory); }
};
using AlignedFloats = std::unique_ptr<float, Free>;

/// Starts at a cache line. It is null if there is no memory.
inline AlignedFloats allocateFloats(int64_t count) {
  return AlignedFloats(
      static_cast<float *>(std::aligned_alloc(lineBytes, ceilDiv(count, lineFloats) * lineBytes)));
}

/// The results of rows over one part of their keys each.
class Partials {
public:
  Partials(int64_t rows, int64_t width)
      : pitch(ceilDiv(width, lineFloats) * lineFloats), stats(rows),
        sums(std::make_unique_for_overwrite<float[]>(rows * pitch)) {}

  RowStats &statsOf(int64_t row) { return stats[row]; }
  /// Of exp(score - peak) * value, at the padded width.
  float *sumOf(int64_t row) { return &sums[row * pitch]; }

private:
  const int64_t pitch;
  std::vector<RowStats> stats;
  std::unique_ptr<float[]> sums;
};

/// The greatest norm among the keys of one sequence and KV head that a mask may hide.
struct KeyNorm {
  std::once_flag measured;
  float value = 0;
};
using KeyNorms = std::vector<KeyNorm>; // [b, g]

/// Only penalty needs them.
inline KeyNorms makeKeyNorms(const Problem &problem) {
  const bool needed = problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY;
  return KeyNorms(needed ? problem.batch * problem.kv_heads : 0);
}

/// One call's work, from which every thread takes items until none is left.
struct Job {
  const Problem &problem;
  const Plan &plan;
  const bool hasDotProducts;
  Partials partials{plan.partialRows, problem.value_width};
  /// Of a split tile, at the index of its first item.
  std::vector<std::atomic<int32_t>> finishedParts =
      decltype(finishedParts)(plan.partialRows > 0 ? plan.items.size() : 0);
  std::atomic<size_t> nextItem = 0;
  KeyNorms keyNorms = makeKeyNorms(problem);
};

/// The same for the backward pass, and for writing probabilities, which needs only the first four.
struct ReplayJob {
  ReplayJob(const Problem &problem, ReplayPlan newPlan)
      : problem(problem), plan(std::move(newPlan)), progress(plan.items.size()),
        groupSums(plan.groups) {}

  const Problem &problem;
  const ReplayPlan plan;
  std::atomic<size_t> nextTask = 0;
  KeyNorms keyNorms = makeKeyNorms(problem);
  std::atomic<bool> lackedMemory = false;
  /// For each item, the key below which it and all before it in its chain have added their share.
  std::vector<std::atomic<int64_t>> progress;
  /// dK and dV in f32, held only while a group is being worked on.
  std::vector<AlignedFloats> groupSums;
  std::vector<double> sinkSums; // [b, h], if their gradient is wanted.
};

/// Its functions take no work if they cannot get memory.
struct InstructionSet {
  const char *name;
  int64_t stripRows;
  void (*work)(Job &) noexcept;
  void (*workOnGradients)(ReplayJob &) noexcept;
  void (*workOnProbabilities)(ReplayJob &) noexcept;
  bool hasDotProducts = false; // Of bf16 and of bytes, for PairedTile and ByteProducts.
};

/// Those that are built and that this machine can run, best first.
std::vector<InstructionSet> runnableInstructionSets();

} // namespace flashrt::cpu

#endif // FLASHRT_CPU_KERNEL_H
