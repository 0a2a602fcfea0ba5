// How a backward problem is spread over the card.
#ifndef FLASHRT_CUDA_BACKWARDPLAN_H
#define FLASHRT_CUDA_BACKWARDPLAN_H

#include "cuda/Choice.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

/// One block owns each element of each result, so every sum has a fixed order; those of
/// captures are exact instead. The kernel for dQ goes first, and leaves each row's terms in the
/// workspace.
class BackwardPlan {
public:
  /// Fails unless `available` bytes hold the captures' sums and the rows' terms. The norms of the
  /// keys and the map of tiles can do without.
  Status prepare(const Problem &problem, const CardProperties &card, uint64_t available);

  uint64_t workspaceSize() const { return normBytes + mapBytes + neededBytes(); }

  Status run(const Card &card);

private:
  uint64_t neededBytes() const;

  const BackwardVariant *variant = nullptr;
  BackwardArguments args{};
  int64_t keyBlocks = 0;
  int64_t biasBlocks = 0;
  uint64_t normBytes = 0;
  uint64_t mapBytes = 0;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_BACKWARDPLAN_H
