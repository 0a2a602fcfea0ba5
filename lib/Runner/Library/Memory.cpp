// A pool of buffers. malloc returns large blocks to the kernel, and faulting them in again on every
// call costs as much as the element-wise work that fills them.
#include "Memory.h"

#include "flash/Runner/flashhost.h"

#include <cinttypes>
#include <map>
#include <mutex>
#include <unordered_map>

namespace flashhost {
namespace {

class Pool {
public:
  ~Pool() { shrinkTo(0); }

  void *take(uint64_t bytes, uint64_t alignment) {
    const std::lock_guard lock(mutex);
    void *buffer = nullptr;
    auto fit = idle.lower_bound(bytes);
    if (fit != idle.end() && fit->first / 2 <= bytes &&
        reinterpret_cast<uintptr_t>(fit->second) % alignment == 0) {
      std::tie(bytes, buffer) = *fit;
      idleBytes -= bytes;
      idle.erase(fit);
    } else {
      // Shapes that keep changing must not grow the pool without bound.
      shrinkTo(2 * peakBytes);
      buffer = allocatePages(bytes, alignment);
      if (!buffer)
        return nullptr;
    }
    live[buffer] = {bytes, currentCall()};
    liveBytes += bytes;
    peakBytes = std::max(peakBytes, liveBytes);
    return buffer;
  }

  void give(void *buffer) {
    const std::lock_guard lock(mutex);
    if (auto entry = live.find(buffer); entry != live.end())
      retire(entry);
  }

  void giveAllOf(uint64_t call) {
    const std::lock_guard lock(mutex);
    for (auto entry = live.begin(); entry != live.end();)
      entry = entry->second.call == call ? retire(entry) : std::next(entry);
  }

private:
  struct Use {
    uint64_t bytes;
    uint64_t call;
  };
  using Uses = std::unordered_map<void *, Use>;

  Uses::iterator retire(Uses::iterator entry) {
    const uint64_t bytes = entry->second.bytes;
    // First among its equals, so that the buffer most likely in cache is the next one taken.
    idle.emplace_hint(idle.lower_bound(bytes), bytes, entry->first);
    idleBytes += bytes;
    liveBytes -= bytes;
    return live.erase(entry);
  }

  void shrinkTo(uint64_t bytes) {
    while (!idle.empty() && (idleBytes > bytes || bytes == 0)) {
      idleBytes -= idle.begin()->first;
      std::free(idle.begin()->second);
      idle.erase(idle.begin());
    }
  }

  std::mutex mutex;
  Uses live;
  std::multimap<uint64_t, void *> idle;
  uint64_t liveBytes = 0;
  uint64_t idleBytes = 0;
  uint64_t peakBytes = 0;
};

Pool pool;

} // namespace

void freeBuffersOf(uint64_t call) { pool.giveAllOf(call); }

} // namespace flashhost

void *flash_host_alloc(uint64_t alignment, uint64_t bytes) {
  void *buffer = flashhost::pool.take(bytes, alignment);
  if (!buffer)
    flash_host_fail("cannot allocate a tensor of %" PRId64 " bytes", static_cast<int64_t>(bytes));
  return buffer;
}

void flash_host_free(void *buffer) { flashhost::pool.give(buffer); }
