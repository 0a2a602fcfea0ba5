// The buffer pool's dealings with the rest of the library, and with arrays read from files.
#ifndef FLASH_RUNNER_LIBRARY_MEMORY_H
#define FLASH_RUNNER_LIBRARY_MEMORY_H

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace flashhost {

/// Identifies the running flash_host_call() of this thread; 0 outside one.
uint64_t currentCall();

/// Frees the buffers that were allocated during `call` and are still in use.
void freeBuffersOf(uint64_t call);

/// Allocates memory for std::free, in huge pages if it is large. Returns null on failure.
inline void *allocatePages(uint64_t bytes, uint64_t alignment = 64) {
  constexpr uint64_t kHugePage = 2 << 20;
  const bool huge = bytes >= 2 * kHugePage;
  void *memory = nullptr;
  if (posix_memalign(&memory, std::max<uint64_t>(alignment, huge ? kHugePage : 64),
                     std::max<uint64_t>(bytes, 1)) != 0)
    return nullptr;
  if (huge)
    madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

} // namespace flashhost

#endif // FLASH_RUNNER_LIBRARY_MEMORY_H
