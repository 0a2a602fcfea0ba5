#include "cuda/Card.h"

#include "cuda/Splice.h"

#include <mutex>

namespace flashrt::cuda {
namespace {

std::optional<Target> targetOf(int major, int minor) {
  static constexpr std::pair<int, Target> oldest[] = {
      {120, Target::Sm120}, {100, Target::Sm100}, {90, Target::Sm90}, {89, Target::Sm89},
      {86, Target::Sm86},   {80, Target::Sm80},   {75, Target::Sm75}};
  for (auto [capability, target] : oldest)
    if (10 * major + minor >= capability)
      return target;
  return std::nullopt;
}

Status describeCurrentCard(CardProperties &card) {
  CUdevice device = 0;
  FLASHRT_TRY_DRIVER(cuCtxGetDevice, &device);
  int major = 0, minor = 0;
  const std::pair<int *, CUdevice_attribute> attributes[] = {
      {&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {&card.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {&card.shared.perBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {&card.shared.perMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
      {&card.l2Cache, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE}};
  for (auto [value, attribute] : attributes)
    FLASHRT_TRY_DRIVER(cuDeviceGetAttribute, value, attribute, device);

  const std::optional<Target> target = targetOf(major, minor);
  if (!target)
    return failure(FLASHRT_NO_DEVICE, "the CUDA card is too old: its compute capability is ", major,
                   ".", minor, ", and the kernels need 7.5 or later");
  card.target = *target;
  return {};
}

/// It is retained for the life of the process, or each call would have to load its kernels again.
Status retainFirstContext(CUcontext &context) {
  static std::mutex mutex;
  static CUcontext retained = nullptr;
  const std::lock_guard lock(mutex);
  if (!retained) {
    CUdevice device = 0;
    if (const Status found = driver().check("cuDeviceGet", driver().cuDeviceGet(&device, 0));
        found.failed())
      return failure(FLASHRT_NO_DEVICE, "no CUDA card: ", found.reason);
    FLASHRT_TRY_DRIVER(cuDevicePrimaryCtxRetain, &retained, device);
  }
  context = retained;
  return {};
}

/// Warps that trade registers wait for ever if the block did not start with enough, and how many it
/// starts with is up to the ptxas that compiled it, which may be the driver's.
Status checkRegisters(const Launch &launch, CUfunction function) {
  if (launch.leastRegisters == 0)
    return {};
  int registers = 0;
  FLASHRT_TRY_DRIVER(cuFuncGetAttribute, &registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
  if (registers < launch.leastRegisters)
    return failure(FLASHRT_DEVICE_ERROR, launch.kernel, " needs ", launch.leastRegisters,
                   " registers a thread, but was compiled to ", registers,
                   "; build it with nvcc 13.0, or set FLASHRT_CUDA_HOPPER=0");
  return {};
}

/// The driver keeps what it has compiled in its own cache on disk.
Status compile(const std::string &text, const char *kernel, CUmodule &module) {
  char log[400] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, reinterpret_cast<void *>(sizeof log - 1)};
  const Status status = driver().check(
      "cuModuleLoadDataEx", driver().cuModuleLoadDataEx(&module, text.c_str(), 2, options, values));
  if (!status.failed())
    return {};
  return failure(status.code, "the functions do not compile into ", kernel, ": ",
                 *log ? log : status.reason);
}

} // namespace

/// Modules are never unloaded; they go with their context.
struct Card::Context {
  CardProperties properties{};
  std::mutex mutex;
  std::map<const char *, CUmodule> modules;
  Kernels kernels;
  std::map<std::string, Kernels> splicedKernels; ///< By spliceKey().

  /// The caller holds the mutex.
  Status load(const char *image, CUmodule &found) {
    CUmodule &module = modules[image];
    if (!module)
      FLASHRT_TRY_DRIVER(cuModuleLoadData, &module, image);
    found = module;
    return {};
  }
};

Card::~Card() {
  if (CUcontext popped = nullptr; pushed)
    driver().cuCtxPopCurrent(&popped);
}

Status Card::pushContext(void *stream, CUcontext &chosen) {
  if (!stream || driver().cuStreamGetCtx(static_cast<CUstream>(stream), &chosen) != CUDA_SUCCESS)
    FLASHRT_TRY(retainFirstContext(chosen));
  FLASHRT_TRY_DRIVER(cuCtxPushCurrent, chosen);
  pushed = true;
  return {};
}

Status Card::open(void *stream) {
  FLASHRT_TRY(driver().loaded);
  CUcontext current = nullptr;
  FLASHRT_TRY_DRIVER(cuCtxGetCurrent, &current);
  if (!current)
    FLASHRT_TRY(pushContext(stream, current));

  // A context's address may be reused after it is destroyed, but not its id.
  unsigned long long id = 0;
  FLASHRT_TRY_DRIVER(cuCtxGetId, current, &id);
  static std::mutex mutex;
  static std::map<unsigned long long, Context> contexts;
  const std::lock_guard lock(mutex);
  if (!contexts.contains(id)) {
    CardProperties card{};
    FLASHRT_TRY(describeCurrentCard(card));
    contexts[id].properties = card;
  }
  context = &contexts[id];
  kernels = &context->kernels;
  return {};
}

const CardProperties &Card::properties() const { return context->properties; }

void Card::useFunctions(const flashrt_ptx &functions, std::vector<int64_t> words) {
  ptx = functions;
  frame = std::move(words);
  const std::lock_guard lock(context->mutex);
  kernels = &context->splicedKernels[spliceKey(ptx, frame.size())];
}

Status Card::findModule(const Launch &launch, CUmodule &module) const {
  const std::string text =
      frame.empty() ? "" : splice(launch.image, launch.kernel, ptx, frame.size());
  return text.empty() ? context->load(launch.image, module) : compile(text, launch.kernel, module);
}

Status Card::findKernel(const Launch &launch, CUfunction &found) const {
  const std::lock_guard lock(context->mutex);
  CUfunction &function = (*kernels)[{launch.image, launch.kernel}];
  if (!function) {
    CUmodule module = nullptr;
    FLASHRT_TRY(findModule(launch, module));
    FLASHRT_TRY_DRIVER(cuModuleGetFunction, &found, module, launch.kernel);
    FLASHRT_TRY_DRIVER(cuFuncSetAttribute, found, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                       launch.sharedBytes);
    FLASHRT_TRY(checkRegisters(launch, found));
    function = found;
  }
  found = function;
  return {};
}

Status Card::launch(const Launch &launch, void *parameter, void *stream) const {
  CUfunction function = nullptr;
  FLASHRT_TRY(findKernel(launch, function));
  const auto [x, y, z] = launch.grid;
  // The driver reads as many parameters as the kernel has, and writes none.
  void *parameters[] = {parameter, const_cast<int64_t *>(frame.data())};
  FLASHRT_TRY_DRIVER(cuLaunchKernel, function, x, y, z, 32 * launch.warps, 1, 1, launch.sharedBytes,
                     static_cast<CUstream>(stream), parameters, nullptr);
  return {};
}

Status Card::findVariable(const char *image, const char *name, CUdeviceptr &address) const {
  const std::lock_guard lock(context->mutex);
  CUmodule module = nullptr;
  FLASHRT_TRY(context->load(image, module));
  FLASHRT_TRY_DRIVER(cuModuleGetGlobal, &address, nullptr, module, name);
  return {};
}

} // namespace flashrt::cuda
