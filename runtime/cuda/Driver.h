// The CUDA driver, loaded on first use, so that one library works with or without a GPU.
#ifndef FLASHRT_CUDA_DRIVER_H
#define FLASHRT_CUDA_DRIVER_H

#include "common/Status.h"

#include <cuda.h>

#define FLASHRT_DRIVER_ENTRIES(X)                                                                  \
  X(cuInit)                                                                                        \
  X(cuDriverGetVersion)                                                                            \
  X(cuGetErrorString)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuCtxGetCurrent)                                                                               \
  X(cuCtxPushCurrent)                                                                              \
  X(cuCtxPopCurrent)                                                                               \
  X(cuCtxGetDevice)                                                                                \
  X(cuCtxGetId)                                                                                    \
  X(cuStreamGetCtx)                                                                                \
  X(cuStreamSynchronize)                                                                           \
  X(cuModuleLoadData)                                                                              \
  X(cuModuleLoadDataEx)                                                                            \
  X(cuModuleGetFunction)                                                                           \
  X(cuModuleGetGlobal)                                                                             \
  X(cuFuncGetAttribute)                                                                            \
  X(cuFuncSetAttribute)                                                                            \
  X(cuLaunchKernel)                                                                                \
  X(cuTensorMapEncodeTiled)                                                                        \
  X(cuMemsetD32Async)                                                                              \
  X(cuMemAlloc)                                                                                    \
  X(cuMemFree)                                                                                     \
  X(cuMemcpyHtoD)                                                                                  \
  X(cuMemcpyDtoH)

namespace flashrt::cuda {

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define FLASHRT_DECLARE_ENTRY(NAME) decltype(&::NAME) NAME = nullptr;
  FLASHRT_DRIVER_ENTRIES(FLASHRT_DECLARE_ENTRY)
#undef FLASHRT_DECLARE_ENTRY

  /// The entries may be called only if this is a success.
  Status loaded;

  /// Turns a result of the entry named `what` into a status.
  Status check(const char *what, CUresult result) const;
};

const Driver &driver();

} // namespace flashrt::cuda

/// Calls the driver, and returns from the enclosing function if that fails.
#define FLASHRT_TRY_DRIVER(NAME, ...) FLASHRT_TRY(driver().check(#NAME, driver().NAME(__VA_ARGS__)))

#endif // FLASHRT_CUDA_DRIVER_H
