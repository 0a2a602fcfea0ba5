// The one pass over K that bounds the scores of hidden keys under a penalty.
#ifndef FLASHRT_CUDA_KEYNORMPASS_H
#define FLASHRT_CUDA_KEYNORMPASS_H

#include "cuda/Card.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

/// The workspace that its results take: a multiple of 16, and zero if the problem needs no pass.
uint64_t keyNormBytes(const Problem &problem);

/// Launches the pass, and tells `args` that its results lie in `memory`.
Status launchKeyNorms(const Card &card, void *memory, Arguments &args);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KEYNORMPASS_H
