// Entry points for modules, their kernels, and launches.

#include "Settings.h"
#include "driver/Driver.h"
#include "driver/Statistics.h"
#include "machine/Block.h"
#include "ptx/Image.h"

#include <cstring>
#include <fstream>

namespace flashsim {

struct Kernel {
  std::shared_ptr<const Module> module;
  const Function *function;
  std::shared_ptr<Program> decoded = nullptr;
  int dynamicSharedLimit = -1; ///< Negative until the program opts in to more.

  Program &program() {
    try {
      if (!decoded)
        decoded = decodeKernel(module, *function);
    } catch (const PtxError &error) {
      stop({"cannot read the PTX of kernel ", function->name, ": ", error.what()});
    }
    return *decoded;
  }

  uint32_t maxThreads() const {
    return function->maxThreads ? function->maxThreads : kMaxThreadsPerBlock;
  }

  uint32_t maxDynamicShared() {
    const uint32_t fixed = program().staticSharedBytes;
    const auto beside = [&](uint32_t total) { return total - std::min(total, fixed); };
    return dynamicSharedLimit < 0
               ? beside(kDefaultSharedPerBlock)
               : std::min<uint32_t>(dynamicSharedLimit,
                                    beside(settings().architecture->sharedPerBlock()));
  }
};

struct LoadedModule {
  std::shared_ptr<Module> module = std::make_shared<Module>();
  std::map<std::string_view, Kernel> kernels;
};

/// CUlaunchConfig.
struct LaunchConfig {
  Dim3 grid, block;
  unsigned dynamicSharedBytes;
  Stream *stream;
  struct Attribute {
    int id;
    alignas(8) uint32_t value[16];
  } *attributes;
  unsigned attributeCount;
};

namespace {

/// It is named after its first kernel.
void save(const LoadedModule &loaded, const char *folder) {
  const std::string path = cat({folder, "/", loaded.kernels.begin()->first, ".ptx"});
  if (!(std::ofstream(path) << loaded.module->source << std::flush))
    stop({"cannot write ", path});
}

LoadedModule *load(const void *image) {
  require(image);
  auto loaded = std::make_unique<LoadedModule>();
  Module &module = *loaded->module;
  try {
    module.source = selectPtx(image, settings().architecture->capability);
    if (module.source.empty())
      refuse(NoBinaryForGpu, {"the module has no PTX for ", settings().architecture->name});
    module.syntax = parseModule(module.source);
  } catch (const PtxError &error) {
    refuse(InvalidPtx, {"cannot load a module: ", error.what()});
  }
  for (const Variable &variable : module.syntax.variables) {
    if (variable.space != Space::Global || variable.bytes == 0)
      continue;
    const Allocation *allocation = globalMemory().allocate(variable.bytes);
    require(allocation, OutOfMemory);
    std::memset(allocation->data, 0, variable.bytes);
    std::ranges::copy(variable.initial, allocation->data);
    module.addresses[variable.name] = allocation->address;
  }
  for (const Function &function : module.syntax.functions)
    if (function.isKernel)
      loaded->kernels.emplace(function.name, Kernel{loaded->module, &function});
  const bool isText = module.source == static_cast<const char *>(image);
  if (settings().ptxFolder && isText && !loaded->kernels.empty())
    save(*loaded, settings().ptxFolder);
  return loaded.release();
}

void checkLimits(Kernel &kernel, const Launch &launch) {
  const Architecture &card = *settings().architecture;
  const auto check = [&](bool holds, Pieces reason) {
    if (!holds)
      stop({"launch beyond the limits of ", card.name, ": ", cat(reason), "\n  in kernel ",
            kernel.function->name, ", grid ", launch.grid.text(), ", block ", launch.block.text()});
  };
  for (int axis = 0; axis < 3; ++axis) {
    const std::string_view name = std::string_view("xyz").substr(axis, 1);
    check(launch.grid[axis] >= 1 && launch.grid[axis] <= kMaxGrid[axis],
          {"the grid's ", name, " must be 1 to ", kMaxGrid[axis]});
    check(launch.block[axis] >= 1 && launch.block[axis] <= kMaxBlock[axis],
          {"the block's ", name, " must be 1 to ", kMaxBlock[axis]});
    const uint32_t required = kernel.function->requiredBlock[axis];
    check(!required || launch.block[axis] == required,
          {"the kernel requires the block's ", name, " to be ", required});
  }
  check(launch.block.count() <= std::min(kernel.maxThreads(), kMaxThreadsPerBlock),
        {launch.block.count(), " threads, but at most ", kernel.maxThreads(), " are allowed"});
  check(kernel.function->maxRegisters * launch.block.count() <= kRegistersPerMultiprocessor,
        {"the block needs more than ", kRegistersPerMultiprocessor, " registers"});
  const uint32_t fixed = kernel.program().staticSharedBytes;
  check(fixed <= kDefaultSharedPerBlock, {fixed, " bytes of static shared memory, but at most ",
                                          kDefaultSharedPerBlock, " are allowed"});
  check(launch.dynamicSharedBytes <= kernel.maxDynamicShared(),
        {launch.dynamicSharedBytes, " bytes of dynamic shared memory, but the kernel is allowed ",
         kernel.maxDynamicShared(), " and a block at most ", card.sharedPerBlock()});
}

/// Parameters come as a pointer to each, or through `extra` as one packed buffer.
std::vector<std::byte> packParameters(const Program &program, void **parameters, void **extra) {
  std::vector<std::byte> packed(program.parameterBytes);
  require(!(parameters && extra));
  if (parameters) {
    for (size_t i = 0; i < program.parameterOffsets.size(); ++i)
      std::memcpy(&packed[program.parameterOffsets[i]], parameters[i],
                  program.function->parameters[i].bytes);
    return packed;
  }
  const std::byte *buffer = nullptr;
  size_t size = 0;
  for (; extra && extra[0]; extra += 2) {
    if (extra[0] == reinterpret_cast<void *>(1)) // CU_LAUNCH_PARAM_BUFFER_POINTER
      buffer = static_cast<const std::byte *>(extra[1]);
    else
      size = *static_cast<const size_t *>(extra[1]);
  }
  require(packed.empty() || (buffer && size >= packed.size()));
  std::copy_n(buffer, packed.size(), packed.data());
  return packed;
}

} // namespace

FLASH_SIM_API cuModuleLoadData(LoadedModule **module, const void *image) {
  return enter([&] {
    require(module);
    *module = load(image);
  });
}

FLASH_SIM_API cuModuleLoadDataEx(LoadedModule **module, const void *image, unsigned, void *,
                                 void *) {
  return cuModuleLoadData(module, image);
}

FLASH_SIM_API cuModuleLoadFatBinary(LoadedModule **module, const void *image) {
  return cuModuleLoadData(module, image);
}

FLASH_SIM_API cuModuleUnload(LoadedModule *loaded) {
  return enter([&] {
    require(loaded, InvalidHandle);
    finishAllWork();
    for (const auto &[name, address] : loaded->module->addresses)
      globalMemory().release(address);
    delete loaded;
  });
}

FLASH_SIM_API cuModuleGetFunction(Kernel **kernel, LoadedModule *module, const char *name) {
  return enter([&] {
    require(module, InvalidHandle);
    require(name);
    const auto found = module->kernels.find(name);
    require(found != module->kernels.end(), NotFound);
    give(kernel, &found->second);
  });
}

FLASH_SIM_API cuModuleGetGlobal_v2(DevicePointer *address, size_t *bytes, LoadedModule *loaded,
                                   const char *name) {
  return enter([&] {
    require(loaded, InvalidHandle);
    require(name);
    const auto found = loaded->module->addresses.find(name);
    require(found != loaded->module->addresses.end(), NotFound);
    if (address)
      *address = found->second;
    if (bytes)
      *bytes = globalMemory().find(found->second)->size;
  });
}

FLASH_SIM_API cuFuncGetAttribute(int *value, int attribute, Kernel *kernel) {
  return enter([&] {
    require(kernel, InvalidHandle);
    switch (attribute) {
    case 0: // MAX_THREADS_PER_BLOCK
      return give(value, kernel->maxThreads());
    case 1: // SHARED_SIZE_BYTES
      return give(value, kernel->program().staticSharedBytes);
    case 4: // NUM_REGS
      return give(value, registersAtLaunch(*kernel->function));
    case 8: // MAX_DYNAMIC_SHARED_SIZE_BYTES
      return give(value, kernel->maxDynamicShared());
    default:
      refuse(InvalidValue, {"function attribute ", attribute, " is not simulated"});
    }
  });
}

FLASH_SIM_API cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
  return enter([&] {
    require(kernel, InvalidHandle);
    if (attribute == 9) // PREFERRED_SHARED_MEMORY_CARVEOUT is a hint.
      return;
    require(attribute == 8); // MAX_DYNAMIC_SHARED_SIZE_BYTES
    const Architecture &card = *settings().architecture;
    if (uint32_t(value) > card.sharedPerBlock())
      refuse(InvalidValue,
             {"kernel ", kernel->function->name, " asks for ", value,
              " bytes of shared memory, but ", card.name, " has ", card.sharedPerBlock()});
    kernel->dynamicSharedLimit = value;
  });
}

/// An upper bound: how many registers a kernel needs is known only to ptxas.
FLASH_SIM_API cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Kernel *kernel, int threads,
                                                          size_t dynamicSharedBytes) {
  return enter([&] {
    require(kernel && threads > 0);
    const Architecture &card = *settings().architecture;
    const size_t shared =
        card.reservedShared() + kernel->program().staticSharedBytes + dynamicSharedBytes;
    give(blocks, std::min({card.blocksPerMultiprocessor, card.threadsPerMultiprocessor / threads,
                           int(card.sharedPerMultiprocessor() / std::max<size_t>(shared, 1))}));
  });
}

FLASH_SIM_API cuLaunchKernelEx(const LaunchConfig *config, Kernel *kernel, void **parameters,
                               void **extra) {
  return enter([&] {
    require(config);
    require(kernel, InvalidHandle);
    for (unsigned i = 0; i < config->attributeCount; ++i) {
      const auto &[id, value] = config->attributes[i];
      const bool cooperative = id == 2 && value[0];
      const bool clustered = id == 4 && value[0] * value[1] * value[2] > 1;
      if (cooperative || clustered)
        refuse(NotSupported, {"clusters and cooperative launches are not simulated"});
    }
    std::vector<std::byte> packed = packParameters(kernel->program(), parameters, extra);
    Launch launch{kernel->decoded, config->grid, config->block, config->dynamicSharedBytes,
                  std::move(packed)};
    checkLimits(*kernel, launch);
    enqueue(config->stream, [launch = std::move(launch)] { runAndCount(launch); });
  });
}

FLASH_SIM_API cuLaunchKernel(Kernel *kernel, unsigned gridX, unsigned gridY, unsigned gridZ,
                             unsigned blockX, unsigned blockY, unsigned blockZ,
                             unsigned dynamicSharedBytes, Stream *stream, void **parameters,
                             void **extra) {
  const LaunchConfig config{
      {{gridX, gridY, gridZ}}, {{blockX, blockY, blockZ}}, dynamicSharedBytes, stream};
  return cuLaunchKernelEx(&config, kernel, parameters, extra);
}

} // namespace flashsim
