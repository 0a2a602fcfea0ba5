// Tables of lengths and pages that lie on the card, which a call cannot read without waiting.
#ifndef FLASHRT_CUDA_TABLES_H
#define FLASHRT_CUDA_TABLES_H

#include "common/Problem.h"
#include "cuda/Card.h"

namespace flashrt::cuda {

/// Launches their check, after the call's own kernels. It fills the results of a bad sequence with
/// NaN, and records the fault unless the context holds one already.
Status launchTableCheck(const Card &card, const Problem &problem);

/// Waits for `stream`, then fails with the fault that the context holds, and forgets it.
Status takeTableFault(const Card &card, void *stream);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_TABLES_H
