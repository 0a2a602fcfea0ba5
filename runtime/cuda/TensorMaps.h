// Descriptions of Q, K and V for Hopper's tensor copy engine.
#ifndef FLASHRT_CUDA_TENSORMAPS_H
#define FLASHRT_CUDA_TENSORMAPS_H

#include "common/Status.h"
#include "cuda/kernels/Arguments.h"
#include "cuda/kernels/Tilings.h"

namespace flashrt::cuda {

/// Whether the engine can address Q, K and V, given that their rows are aligned to 16 bytes. It
/// takes no empty tensor, and only positive strides.
bool fitsTensorMaps(const Problem &problem);

Status encodeTensorMaps(HopperArguments &args, const Tiling &tiling);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_TENSORMAPS_H
