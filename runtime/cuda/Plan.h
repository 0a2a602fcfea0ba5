// How a forward problem is spread over the card.
#ifndef FLASHRT_CUDA_PLAN_H
#define FLASHRT_CUDA_PLAN_H

#include "cuda/Variants.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

class Plan {
public:
  /// Splits the keys as far as that helps, and as `workspaceSize` bytes allow.
  Status prepare(const Problem &problem, const CardProperties &card, uint64_t workspaceSize);

  /// How much of the workspace the plan uses.
  uint64_t workspaceSize() const;

  Status run(const Card &card);

private:
  int64_t chooseSplits(const CardProperties &card) const;
  void layOutPartials();
  Status launchForward(const Card &card, int64_t blocks, void *parameter) const;
  Status runHopper(const Card &card) const;
  Status storeProbabilities(const Card &card) const;

  int64_t rowsPerItem() const;

  const Variant *variant = nullptr;
  Arguments args{};
  bool persistent = false;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_PLAN_H
