// What the CPU backend and its kernel, which is compiled once for each instruction set, share.
#ifndef FLASHRT_CPU_KERNEL_H
#define FLASHRT_CPU_KERNEL_H

#include "common/Plan.h"

#include <atomic>

namespace flashrt::cpu {

constexpr int maxWidth = 256;
constexpr int maxTileRows = 576;

/// With more rows than this for a KV head, the tall tile is faster than the short one.
constexpr int fewRows = 12;
/// The rows of a short tile, over all its KV heads.
constexpr int maxBundleRows = 8 * fewRows;

/// The keys in one step of the main loop.
constexpr int blockKeys = 128;

/// A row's softmax statistics over some keys: `mass` is the sum of exp(score - peak).
struct RowStats {
  float peak;
  float mass;
};

/// A row's result over one part of its keys.
struct Partial {
  alignas(64) float sum[maxWidth]; // Of exp(score - peak) * value.
  RowStats stats;
};

/// One call's work, from which every thread takes items until none is left.
struct Job {
  const Problem &problem;
  const Plan &plan;
  Partial *partials;
  std::atomic<int32_t> *finishedParts; // Of a split tile, at the index of its first item.
  std::atomic<size_t> nextItem = 0;
};

struct InstructionSet {
  const char *name;
  int64_t stripRows;
  void (*work)(Job &) noexcept; // Takes no item if it cannot get memory.
};

/// Those that are built and that this machine can run, best first.
std::vector<InstructionSet> runnableInstructionSets();

} // namespace flashrt::cpu

#endif // FLASHRT_CPU_KERNEL_H
