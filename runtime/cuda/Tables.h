// Tables of lengths and pages that lie on the card, which a call cannot read without waiting.
#ifndef FLASHRT_CUDA_TABLES_H
#define FLASHRT_CUDA_TABLES_H

#include "common/Problem.h"
#include "cuda/Card.h"

namespace flashrt::cuda {

/// A call with functions begins its workspace with the word for their fault, and a spare element.
constexpr uint64_t kFunctionBytes = 16;
inline int32_t *faultWordOf(const Problem &problem) {
  return static_cast<int32_t *>(problem.workspace);
}

/// Launches their check, after the call's own kernels. It fills the results of a bad sequence with
/// NaN, and records the fault unless the context holds one already.
Status launchTableCheck(const Card &card, const Problem &problem);

/// Waits for `stream`, then fails with the fault that the context holds, and forgets it.
Status takeTableFault(const Card &card, void *stream);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_TABLES_H
