// How a forward problem is spread over the card. Its launches are, in this order:
//
//   the norms of the keys   under a penalty;
//   the probabilities       if they are asked for;
//   the forward kernel      for every work item, over one part of its keys or all;
//   the merge               if keys were split;
//   the recheck             if the forward kernel was tall, Hopper's or split, and so could not
//                           finish the rows that are not clear. It is a general kernel, whose
//                           blocks leave at once unless the lse shows such a row.
#ifndef FLASHRT_CUDA_PLAN_H
#define FLASHRT_CUDA_PLAN_H

#include "cuda/Choice.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

class Plan {
public:
  /// Picks the kernels and splits the keys as far as that helps, and as `available` bytes allow.
  Status prepare(const Problem &problem, const CardProperties &card, uint64_t available);

  /// How much of the workspace the plan uses.
  uint64_t workspaceSize() const { return normBytes + lseBytes + scheduleBytes(); }

  Status run(const Card &card);

private:
  Status choose(const Problem &problem, const CardProperties &card, Tilings among);
  int64_t chooseSplits(const CardProperties &card) const;
  int64_t rowsPerItem() const;
  uint64_t scheduleBytes() const;

  Status storeProbabilities(const Card &card) const;
  Status runHopper(const Card &card, char *memory) const;
  Status runSplit(const Card &card, char *memory);
  Status recheck(const Card &card) const;

  const Variant *variant = nullptr;
  const Variant *rechecker = nullptr; ///< Null if there is no recheck.
  Arguments args{};
  bool persistent = false;

  // The workspace holds these two, and then the partial results or Hopper's counter.
  uint64_t normBytes = 0;
  uint64_t lseBytes = 0; ///< For the recheck, if the caller wants no lse.
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_PLAN_H
