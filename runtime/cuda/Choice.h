// The choice among the compiled kernels.
#ifndef FLASHRT_CUDA_CHOICE_H
#define FLASHRT_CUDA_CHOICE_H

#include "common/Problem.h"
#include "cuda/Card.h"
#include "cuda/Variants.h"

namespace flashrt::cuda {

enum class Tilings { Any, General };

/// Picks the fastest kernel that can run the problem on the card. If the environment variable
/// FLASHRT_CUDA_KERNEL is set, a kernel whose name contains its value wins whenever it can run.
Status chooseVariant(const Problem &problem, const CardProperties &card, const Variant *&chosen,
                     Tilings among = Tilings::Any);

/// The same for a backward problem, where the variable matters only if it is "plain".
Status chooseVariant(const Problem &problem, const CardProperties &card,
                     const BackwardVariant *&chosen);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_CHOICE_H
