// The exact sums in which the gradients of a score function's captures are gathered.
#ifndef FLASHRT_CUDA_CAPTURESUMS_H
#define FLASHRT_CUDA_CAPTURESUMS_H

#include "cuda/Card.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

/// Tells `args` how many there are, which may be none.
Status countCaptureSums(BackwardArguments &args);

/// The workspace that they take: a multiple of 16.
inline uint64_t captureSumBytes(const BackwardArguments &args) {
  return 16 * ceilDiv(int64_t{args.captureElements} * int64_t{sizeof(ExactSum)}, 16);
}

/// Clears the sums, runs the kernel that adds to them, and adds them to the gradients.
Status launchCaptureSums(const Card &card, const Launch &gather, BackwardArguments &args);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_CAPTURESUMS_H
