// Entry points for the driver itself, its one device, and contexts.

#include "Settings.h"
#include "driver/Driver.h"
#include "driver/Statistics.h"

#include <dlfcn.h>

namespace flashsim {

/// Contexts share all memory and modules.
struct Context {
  uint64_t id;
};

namespace {

constexpr int kDriverVersion = 13000;

bool initialized = false;
Context primaryContext{1};
uint64_t lastContextId = 1;

/// Trivially destructible, because programs still call the driver from their exit handlers.
thread_local struct {
  Context *contexts[64];
  size_t depth;
} stack;

void push(Context *context) {
  require(context && stack.depth < std::size(stack.contexts));
  stack.contexts[stack.depth++] = context;
}

/// `attribute` is a CUdevice_attribute.
int deviceAttribute(int attribute) {
  const Architecture &card = *settings().architecture;
  switch (attribute) {
  case 1: // MAX_THREADS_PER_BLOCK
    return kMaxThreadsPerBlock;
  case 2: // MAX_BLOCK_DIM_X, Y and Z
  case 3:
  case 4:
    return kMaxBlock[attribute - 2];
  case 5: // MAX_GRID_DIM_X, Y and Z
  case 6:
  case 7:
    return kMaxGrid[attribute - 5];
  case 8: // MAX_SHARED_MEMORY_PER_BLOCK
    return kDefaultSharedPerBlock;
  case 10: // WARP_SIZE
    return 32;
  case 12: // MAX_REGISTERS_PER_BLOCK
  case 82: // MAX_REGISTERS_PER_MULTIPROCESSOR
    return kRegistersPerMultiprocessor;
  case 16: // MULTIPROCESSOR_COUNT
    return settings().multiprocessors ? settings().multiprocessors : card.multiprocessors;
  case 38: // L2_CACHE_SIZE
    return card.l2MiB << 20;
  case 39: // MAX_THREADS_PER_MULTIPROCESSOR
    return card.threadsPerMultiprocessor;
  case 41:  // UNIFIED_ADDRESSING
  case 115: // MEMORY_POOLS_SUPPORTED
    return 1;
  case 75: // COMPUTE_CAPABILITY_MAJOR
    return card.capability / 10;
  case 76: // COMPUTE_CAPABILITY_MINOR
    return card.capability % 10;
  case 81: // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
    return card.sharedPerMultiprocessor();
  case 97: // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return card.sharedPerBlock();
  case 106: // MAX_BLOCKS_PER_MULTIPROCESSOR
    return card.blocksPerMultiprocessor;
  case 111: // RESERVED_SHARED_MEMORY_PER_BLOCK
    return card.reservedShared();
  case 127: // TENSOR_MAP_ACCESS_SUPPORTED
    return card.capability >= 90;
  default:
    refuse(InvalidValue, {"device attribute ", attribute, " is not simulated"});
  }
}

struct ErrorText {
  Result result;
  const char *name, *text;
};

constexpr ErrorText kErrors[] = {
    {Success, "CUDA_SUCCESS", "no error"},
    {InvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {NotInitialized, "CUDA_ERROR_NOT_INITIALIZED", "the driver is not initialised"},
    {NoDevice, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {InvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {InvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image suits the device"},
    {InvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX could not be compiled"},
    {InvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {IllegalState, "CUDA_ERROR_ILLEGAL_STATE", "the operation is not valid in this state"},
    {NotFound, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {NotSupported, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {CaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
     "the operation is not permitted while a stream is capturing"},
    {CaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
     "an earlier error invalidated the capture"},
    {CaptureUnmatched, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED",
     "the capture did not begin in this stream"},
    {CaptureIsolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION",
     "a capture cannot depend on work outside it"},
    {CaptureImplicit, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
     "the default stream would depend on a capturing stream"},
    {CapturedEvent, "CUDA_ERROR_CAPTURED_EVENT", "the event was last recorded during a capture"},
};

Result describeError(int result, const char **out, const char *ErrorText::*field) {
  return enter<Needs::Nothing>([&] {
    give(out, nullptr);
    for (const ErrorText &error : kErrors)
      if (error.result == result)
        *out = error.*field;
    require(*out);
  });
}

template <class Body>
Result enterDevice(int device, Body body) {
  return enter<Needs::Initialization>([&] {
    require(device == 0, InvalidDevice);
    body();
  });
}

/// Work that nobody waited for can still fault, and counts.
void finishAtExit() {
  enter<Needs::Nothing>([] {
    finishAllWork();
    reportStatistics();
  });
}

} // namespace

std::recursive_mutex &driverMutex() {
  static auto *mutex = new std::recursive_mutex;
  return *mutex;
}

Context *currentContext() { return stack.depth ? stack.contexts[stack.depth - 1] : nullptr; }

void requireState(Needs needs) {
  require(needs == Needs::Nothing || initialized, NotInitialized);
  require(needs != Needs::Context || currentContext(), InvalidContext);
}

FLASH_SIM_API cuInit(unsigned flags) {
  return enter<Needs::Nothing>([&] {
    require(flags == 0);
    require(settings().architecture, NoDevice);
    if (!initialized)
      std::atexit(finishAtExit);
    initialized = true;
  });
}

FLASH_SIM_API cuDriverGetVersion(int *version) {
  const int chosen = settings().driverVersion;
  return enter<Needs::Nothing>([&] { give(version, chosen ? chosen : kDriverVersion); });
}

FLASH_SIM_API cuGetErrorName(int result, const char **name) {
  return describeError(result, name, &ErrorText::name);
}

FLASH_SIM_API cuGetErrorString(int result, const char **text) {
  return describeError(result, text, &ErrorText::text);
}

/// Gives the newest version of each entry point, which is the only one here.
FLASH_SIM_API cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, int *status) {
  return enter<Needs::Nothing>([&] {
    require(name && function);
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    *function = dlsym(self, cat({name, "_v2"}).c_str());
    if (!*function)
      *function = dlsym(self, name);
    if (status)
      *status = *function ? 0 : 1; // CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
  });
}

FLASH_SIM_API cuDeviceGetCount(int *count) {
  return enterDevice(0, [&] { give(count, 1); });
}

FLASH_SIM_API cuDeviceGet(int *device, int ordinal) {
  return enterDevice(ordinal, [&] { give(device, 0); });
}

FLASH_SIM_API cuDeviceGetName(char *name, int capacity, int device) {
  return enterDevice(device, [&] {
    require(name && capacity > 0);
    std::snprintf(name, capacity, "%s", cat({"flash-sim ", settings().architecture->name}).c_str());
  });
}

FLASH_SIM_API cuDeviceGetAttribute(int *value, int attribute, int device) {
  return enterDevice(device, [&] { give(value, deviceAttribute(attribute)); });
}

FLASH_SIM_API cuDeviceTotalMem_v2(size_t *bytes, int device) {
  return enterDevice(device, [&] { give(bytes, settings().architecture->memoryGiB << 30); });
}

FLASH_SIM_API cuDevicePrimaryCtxRetain(Context **context, int device) {
  return enterDevice(device, [&] { give(context, &primaryContext); });
}

FLASH_SIM_API cuDevicePrimaryCtxRelease_v2(int device) {
  return enterDevice(device, [] {});
}

FLASH_SIM_API cuCtxCreate_v2(Context **context, unsigned, int device) {
  return enterDevice(device, [&] {
    require(context);
    push(*context = new Context{++lastContextId});
  });
}

FLASH_SIM_API cuCtxCreate_v4(Context **context, void *, unsigned flags, int device) {
  return cuCtxCreate_v2(context, flags, device);
}

FLASH_SIM_API cuCtxDestroy_v2(Context *context) {
  return enter<Needs::Initialization>([&] {
    require(context && context != &primaryContext, InvalidContext);
    finishAllWork();
    stack.depth -= currentContext() == context;
    delete context;
  });
}

FLASH_SIM_API cuCtxGetCurrent(Context **context) {
  return enter<Needs::Initialization>([&] { give(context, currentContext()); });
}

FLASH_SIM_API cuCtxSetCurrent(Context *context) {
  return enter<Needs::Initialization>([&] {
    stack.depth -= stack.depth > 0;
    if (context)
      push(context);
  });
}

FLASH_SIM_API cuCtxPushCurrent_v2(Context *context) {
  return enter<Needs::Initialization>([&] { push(context); });
}

FLASH_SIM_API cuCtxPopCurrent_v2(Context **context) {
  return enter([&] {
    if (context)
      *context = currentContext();
    --stack.depth;
  });
}

FLASH_SIM_API cuCtxGetDevice(int *device) {
  return enter([&] { give(device, 0); });
}

FLASH_SIM_API cuCtxGetId(Context *context, uint64_t *id) {
  return enter<Needs::Initialization>([&] {
    context = context ? context : currentContext();
    require(context, InvalidContext);
    give(id, context->id);
  });
}

FLASH_SIM_API cuCtxSynchronize() {
  return enter([] { synchronizeAll("cuCtxSynchronize"); });
}

} // namespace flashsim
