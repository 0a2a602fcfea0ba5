// Splitting keys across blocks. kernels/Splits.h has the rule, and Partials the result.
#ifndef FLASHRT_CUDA_SPLITPLAN_H
#define FLASHRT_CUDA_SPLITPLAN_H

#include "cuda/Card.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

class SplitPlan {
public:
  /// Sets `args.partials`, as far as splitting helps and as `available` bytes allow. The card runs
  /// `blocksPerWave` blocks at once.
  void prepare(Arguments &args, int blocksPerWave, uint64_t available);

  uint64_t workspaceSize() const { return bytes; }

  /// These go before and after the forward kernel, if there are slots.
  Status begin(const Card &card, char *memory, Arguments &args) const;
  static Status merge(const Card &card, Arguments &args);

private:
  uint64_t bytes = 0;
  bool onCard = false; ///< Whether the card decides.
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_SPLITPLAN_H
