// How a forward problem is spread over the card. Its launches are, in this order:
//
//   the norms of the keys   under a penalty;
//   the map of tiles        under padding, segments, a boolean mask or a mask function;
//   the probabilities       if they are asked for;
//   the choice of splits    if that depends on padding, or on lengths in tables;
//   the forward kernel      for every work item, over one part of its keys or all;
//   the merge               if keys were split;
//   the recheck             if the forward kernel was tall, Hopper's or split, and so could not
//                           finish the rows that are not clear. It is a general kernel, whose
//                           blocks leave at once unless the lse shows such a row.
#ifndef FLASHRT_CUDA_PLAN_H
#define FLASHRT_CUDA_PLAN_H

#include "cuda/Choice.h"
#include "cuda/SplitPlan.h"

namespace flashrt::cuda {

class Plan {
public:
  /// Picks the kernels and splits the keys as far as that helps, and as `available` bytes allow.
  Status prepare(const Problem &problem, const CardProperties &card, uint64_t available);

  /// How much of the workspace the plan uses.
  uint64_t workspaceSize() const {
    return normBytes + mapBytes + lseBytes + (persistent ? sizeof(int) : splits.workspaceSize());
  }

  Status run(const Card &card);

private:
  Status choose(const Problem &problem, const CardProperties &card, Tilings among);

  Status storeProbabilities(const Card &card) const;
  Status runHopper(const Card &card, char *memory) const;
  Status runTiled(const Card &card, char *memory);
  Status recheck(const Card &card) const;

  const Variant *variant = nullptr;
  const Variant *rechecker = nullptr; ///< Null if there is no recheck.
  Arguments args{};
  SplitPlan splits;
  bool persistent = false;

  // The workspace holds these three, and then the partial results or Hopper's counter.
  uint64_t normBytes = 0;
  uint64_t mapBytes = 0;
  uint64_t lseBytes = 0; ///< For the recheck, if the caller wants no lse.
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_PLAN_H
