// Entry points for allocating, copying and filling memory.

#include "Settings.h"
#include "driver/Driver.h"
#include "driver/Statistics.h"
#include "machine/GlobalMemory.h"

#include <cstring>
#include <vector>

namespace flashsim {
namespace {

uint64_t totalBytes() { return settings().architecture->memoryGiB << 30; }

DevicePointer allocate(size_t bytes, bool onHost) {
  require(bytes > 0);
  require(onHost || bytes <= totalBytes() - globalMemory().bytesInUse(), OutOfMemory);
  const Allocation *allocation = globalMemory().allocate(bytes, onHost);
  require(allocation, OutOfMemory);
  ++hostCounts().allocations;
  return allocation->address;
}

void requireAllocationStart(DevicePointer address, bool onHost) {
  const Allocation *allocation = globalMemory().find(address);
  if (!allocation || allocation->address != address || allocation->onHost != onHost)
    refuse(InvalidValue, {"cannot free ", Hex{address}, ": no such allocation starts there"});
}

Result freeNow(DevicePointer address, bool onHost, const char *caller) {
  return enter([&] {
    if (!address)
      return;
    forbidDuringCapture(caller);
    requireAllocationStart(address, onHost);
    finishAllWork();
    globalMemory().release(address);
  });
}

void requireRange(DevicePointer address, size_t bytes) {
  if (!globalMemory().find(address, bytes))
    refuse(InvalidValue, {"cannot copy or fill ", globalMemory().describe(address, bytes)});
}

/// For queued work, whose memory may have been freed since it was checked.
std::byte *bytesAt(DevicePointer address, size_t bytes) {
  const Allocation *allocation = globalMemory().find(address, bytes);
  if (!allocation)
    stop({"out-of-bounds access: a queued copy uses ", globalMemory().describe(address, bytes)});
  return allocation->at(address);
}

bool isPageable(const void *host) { return !globalMemory().find(reinterpret_cast<uint64_t>(host)); }

bool isOnDevice(DevicePointer address) {
  const Allocation *allocation = globalMemory().find(address);
  return allocation && !allocation->onHost;
}

/// `blocker` names the entry point if it returns only once the copy is done.
void copyToDevice(DevicePointer to, const void *from, size_t bytes, Stream *stream,
                  const char *blocker) {
  if (bytes == 0)
    return;
  requireRange(to, bytes);
  require(from && !isOnDevice(reinterpret_cast<uint64_t>(from)));
  if (blocker)
    forbidDuringCapture(blocker);
  // The driver stages pageable memory before it returns.
  std::shared_ptr<std::vector<char>> staged;
  if (!blocker && isPageable(from) && !isCapturing(stream)) {
    const char *first = static_cast<const char *>(from);
    staged = std::make_shared<std::vector<char>>(first, first + bytes);
  }
  enqueue(stream, [=] {
    std::memcpy(bytesAt(to, bytes), staged ? staged->data() : from, bytes);
    ++hostCounts().copiesToDevice;
    hostCounts().bytesToDevice += bytes;
  });
  if (blocker)
    synchronize(stream, blocker);
}

void copyToHost(void *to, DevicePointer from, size_t bytes, Stream *stream, const char *blocker) {
  if (bytes == 0)
    return;
  requireRange(from, bytes);
  require(to && !isOnDevice(reinterpret_cast<uint64_t>(to)));
  if (!blocker && isPageable(to) && !isCapturing(stream))
    blocker = "a copy to pageable memory";
  if (blocker)
    forbidDuringCapture(blocker);
  enqueue(stream, [=] {
    std::memcpy(to, bytesAt(from, bytes), bytes);
    ++hostCounts().copiesToHost;
    hostCounts().bytesToHost += bytes;
  });
  if (blocker)
    synchronize(stream, blocker);
}

void copyOnDevice(DevicePointer to, DevicePointer from, size_t bytes, Stream *stream) {
  if (bytes == 0)
    return;
  requireRange(to, bytes);
  requireRange(from, bytes);
  enqueue(stream, [=] {
    std::memmove(bytesAt(to, bytes), bytesAt(from, bytes), bytes);
    ++hostCounts().copiesOnDevice;
  });
}

Result copyAnyway(DevicePointer to, DevicePointer from, size_t bytes, Stream *stream,
                  const char *blocker) {
  return enter([&] {
    if (!isOnDevice(from))
      copyToDevice(to, reinterpret_cast<const void *>(from), bytes, stream, blocker);
    else if (!isOnDevice(to))
      copyToHost(reinterpret_cast<void *>(to), from, bytes, stream, blocker);
    else
      copyOnDevice(to, from, bytes, stream);
  });
}

template <class T>
Result fill(DevicePointer to, T value, size_t count, Stream *stream) {
  return enter([&] {
    require(to % sizeof(T) == 0 && count <= totalBytes());
    if (count == 0)
      return;
    requireRange(to, count * sizeof(T));
    enqueue(stream, [=] {
      std::fill_n(reinterpret_cast<T *>(bytesAt(to, count * sizeof(T))), count, value);
    });
  });
}

} // namespace

FLASH_SIM_API cuMemAlloc_v2(DevicePointer *address, size_t bytes) {
  return enter([&] {
    forbidDuringCapture("cuMemAlloc");
    require(address);
    *address = allocate(bytes, false);
  });
}

FLASH_SIM_API cuMemFree_v2(DevicePointer address) { return freeNow(address, false, "cuMemFree"); }

FLASH_SIM_API cuMemAllocAsync(DevicePointer *address, size_t bytes, Stream *stream) {
  return enter([&] {
    if (isCapturing(stream)) // A card would add a node to the graph.
      synchronize(stream, "in the simulator, cuMemAllocAsync");
    require(address);
    *address = allocate(bytes, false);
  });
}

FLASH_SIM_API cuMemFreeAsync(DevicePointer address, Stream *stream) {
  return enter([&] {
    if (isCapturing(stream))
      synchronize(stream, "in the simulator, cuMemFreeAsync");
    requireAllocationStart(address, false);
    enqueue(stream, [=] {
      bytesAt(address, 1);
      globalMemory().release(address);
    });
  });
}

FLASH_SIM_API cuMemHostAlloc(void **pointer, size_t bytes, unsigned) {
  return enter([&] {
    forbidDuringCapture("cuMemHostAlloc");
    require(pointer);
    *pointer = reinterpret_cast<void *>(allocate(bytes, true));
  });
}

FLASH_SIM_API cuMemAllocHost_v2(void **pointer, size_t bytes) {
  return cuMemHostAlloc(pointer, bytes, 0);
}

FLASH_SIM_API cuMemFreeHost(void *pointer) {
  return freeNow(reinterpret_cast<uint64_t>(pointer), true, "cuMemFreeHost");
}

FLASH_SIM_API cuMemHostGetDevicePointer_v2(DevicePointer *address, void *host, unsigned) {
  return enter([&] {
    require(!isPageable(host));
    give(address, reinterpret_cast<uint64_t>(host));
  });
}

FLASH_SIM_API cuMemGetInfo_v2(size_t *available, size_t *total) {
  return enter([&] {
    give(available, totalBytes() - globalMemory().bytesInUse());
    give(total, totalBytes());
  });
}

FLASH_SIM_API cuPointerGetAttribute(void *value, int attribute, DevicePointer address) {
  return enter<Needs::Initialization>([&] {
    const Allocation *allocation = globalMemory().find(address);
    require(allocation);
    switch (attribute) {
    case 2: // MEMORY_TYPE
      return give(static_cast<int *>(value), allocation->onHost ? 1 : 2);
    case 3: // DEVICE_POINTER
      return give(static_cast<uint64_t *>(value), address);
    case 9: // DEVICE_ORDINAL
      return give(static_cast<int *>(value), 0);
    case 11: // RANGE_START_ADDR
      return give(static_cast<uint64_t *>(value), allocation->address);
    case 12: // RANGE_SIZE
      return give(static_cast<uint64_t *>(value), allocation->size);
    default:
      refuse(InvalidValue, {"pointer attribute ", attribute, " is not simulated"});
    }
  });
}

FLASH_SIM_API cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t bytes) {
  return enter([&] { copyToDevice(to, from, bytes, nullptr, "cuMemcpyHtoD"); });
}

FLASH_SIM_API cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t bytes,
                                   Stream *stream) {
  return enter([&] { copyToDevice(to, from, bytes, stream, nullptr); });
}

FLASH_SIM_API cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t bytes) {
  return enter([&] { copyToHost(to, from, bytes, nullptr, "cuMemcpyDtoH"); });
}

FLASH_SIM_API cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t bytes, Stream *stream) {
  return enter([&] { copyToHost(to, from, bytes, stream, nullptr); });
}

FLASH_SIM_API cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t bytes,
                                   Stream *stream) {
  return enter([&] { copyOnDevice(to, from, bytes, stream); });
}

FLASH_SIM_API cuMemcpyDtoD_v2(DevicePointer to, DevicePointer from, size_t bytes) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, nullptr);
}

FLASH_SIM_API cuMemcpy(DevicePointer to, DevicePointer from, size_t bytes) {
  return copyAnyway(to, from, bytes, nullptr, "cuMemcpy");
}

FLASH_SIM_API cuMemcpyAsync(DevicePointer to, DevicePointer from, size_t bytes, Stream *stream) {
  return copyAnyway(to, from, bytes, stream, nullptr);
}

FLASH_SIM_API cuMemsetD8_v2(DevicePointer to, uint8_t value, size_t count) {
  return fill(to, value, count, nullptr);
}

FLASH_SIM_API cuMemsetD8Async(DevicePointer to, uint8_t value, size_t count, Stream *stream) {
  return fill(to, value, count, stream);
}

FLASH_SIM_API cuMemsetD32_v2(DevicePointer to, uint32_t value, size_t count) {
  return fill(to, value, count, nullptr);
}

FLASH_SIM_API cuMemsetD32Async(DevicePointer to, uint32_t value, size_t count, Stream *stream) {
  return fill(to, value, count, stream);
}

} // namespace flashsim
