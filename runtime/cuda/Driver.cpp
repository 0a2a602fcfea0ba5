#include "cuda/Driver.h"

#include <dlfcn.h>

namespace flashrt::cuda {
namespace {

template <typename Function>
Status resolve(void *library, const char *name, Function &entry) {
  entry = reinterpret_cast<Function>(dlsym(library, name));
  return entry ? Status{}
               : failure(FLASHRT_NO_DEVICE, "the CUDA driver is too old: it lacks ", name);
}

Status load(Driver &driver) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return failure(FLASHRT_NO_DEVICE, "no CUDA driver: ", dlerror());

  // cuda.h maps names to their current versions by macros, which are expanded before the quoting.
#define FLASHRT_QUOTE(NAME) #NAME
#define FLASHRT_RESOLVE(NAME) FLASHRT_TRY(resolve(library, FLASHRT_QUOTE(NAME), driver.NAME));
  FLASHRT_DRIVER_ENTRIES(FLASHRT_RESOLVE)

  int version = 0;
  if (driver.cuDriverGetVersion(&version) != CUDA_SUCCESS || version / 1000 < CUDA_VERSION / 1000)
    return failure(FLASHRT_NO_DEVICE, "the CUDA driver is too old: it runs CUDA ", version / 1000,
                   ".", version % 1000 / 10, ", and the kernels need ", CUDA_VERSION / 1000);

  const Status started = driver.check("cuInit", driver.cuInit(0));
  return started.failed() ? failure(FLASHRT_NO_DEVICE, "no CUDA card: ", started.reason) : Status{};
}

} // namespace

Status Driver::check(const char *what, CUresult result) const {
  if (result == CUDA_SUCCESS)
    return {};
  const char *text = nullptr;
  cuGetErrorString(result, &text);
  return failure(result == CUDA_ERROR_OUT_OF_MEMORY ? FLASHRT_OUT_OF_MEMORY : FLASHRT_DEVICE_ERROR,
                 what, " failed with error ", int(result), ": ", text ? text : "unknown error");
}

const Driver &driver() {
  static const Driver instance = [] {
    Driver driver;
    driver.loaded = load(driver);
    return driver;
  }();
  return instance;
}

} // namespace flashrt::cuda
