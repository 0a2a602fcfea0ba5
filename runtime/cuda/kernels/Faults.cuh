// The first fault that a kernel has met in a table, which flashrt_deferred_error() reports. A
// variable belongs to one image, so only Tables.cu includes this.
#ifndef FLASHRT_CUDA_KERNELS_FAULTS_CUH
#define FLASHRT_CUDA_KERNELS_FAULTS_CUH

#include "Instructions.cuh"
#include "TableArguments.h"

__device__ flashrt::cuda::FaultRecord first_fault;

namespace flashrt::cuda {

FLASHRT_DEVICE void record(const TableFault &fault) {
  if (atomicCAS(&first_fault.state, FaultRecord::kFree, FaultRecord::kClaimed) !=
      FaultRecord::kFree)
    return;
  first_fault.fault = fault;
  __threadfence();
  atomicExch(&first_fault.state, FaultRecord::kWritten);
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_FAULTS_CUH
