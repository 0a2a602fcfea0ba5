#include "machine/GlobalMemory.h"

#include "Message.h"

#include <algorithm>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

namespace flashsim {
namespace {

constexpr uint64_t kTileBytes = 4 << 20;
/// All that the driver promises, so allocations have no more.
constexpr uint64_t kAlignment = 256;

uint64_t roundUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

/// A file of one tile of NaN, or -1.
int nanTile() {
  static const int file = [] {
    const std::vector<std::byte> tile(kTileBytes, kNanByte);
    const int descriptor = memfd_create("flash-sim", MFD_CLOEXEC);
    return write(descriptor, tile.data(), kTileBytes) == kTileBytes ? descriptor : -1;
  }();
  return file;
}

/// Maps the one tile over and over, copy-on-write.
std::byte *mapNan(uint64_t size) {
  size = roundUp(size, kTileBytes);
  void *area = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (area == MAP_FAILED)
    return nullptr;
  auto *data = static_cast<std::byte *>(area);
  for (uint64_t offset = 0; offset < size; offset += kTileBytes)
    if (mmap(data + offset, kTileBytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, nanTile(), 0) == MAP_FAILED) {
      munmap(area, size);
      return nullptr;
    }
  return data;
}

std::byte *allocateNan(uint64_t size) {
  auto *data = static_cast<std::byte *>(std::aligned_alloc(kAlignment, roundUp(size, kAlignment)));
  if (data)
    std::fill_n(data, size, kNanByte);
  return data;
}

} // namespace

const Allocation *GlobalMemory::allocate(uint64_t size, bool onHost) {
  std::byte *data = size > kTileBytes ? mapNan(size) : allocateNan(size);
  if (!data)
    return nullptr;
  uint64_t address = reinterpret_cast<uint64_t>(data);
  if (!onHost) {
    address = nextAddress + kAlignment;
    nextAddress = roundUp(address + size, kGapBytes) + kGapBytes;
    used += size;
  }
  return &(allocations[address] = {address, size, data, onHost});
}

void GlobalMemory::release(uint64_t address) {
  const Allocation allocation = allocations.at(address);
  allocations.erase(address);
  used -= allocation.onHost ? 0 : allocation.size;
  if (allocation.size > kTileBytes)
    munmap(allocation.data, roundUp(allocation.size, kTileBytes));
  else
    std::free(allocation.data);
}

const Allocation *GlobalMemory::find(uint64_t address, uint64_t bytes) const {
  const auto after = allocations.upper_bound(address);
  if (after == allocations.begin())
    return nullptr;
  const Allocation &nearest = std::prev(after)->second;
  return nearest.holds(address, bytes) ? &nearest : nullptr;
}

std::string GlobalMemory::describe(uint64_t address, uint64_t bytes) const {
  const std::string range = cat({bytes, " bytes at global address ", Hex{address}});
  for (const auto &[start, allocation] : allocations)
    if (!allocation.onHost && address - start + kGapBytes / 2 < allocation.size + kGapBytes)
      return cat({range, ", which is offset ", int64_t(address - start), " of an allocation of ",
                  allocation.size, " bytes"});
  return cat({range, ", which is near no live allocation"});
}

GlobalMemory &globalMemory() {
  static auto *memory = new GlobalMemory; // Never destroyed: programs free memory as they exit.
  return *memory;
}

} // namespace flashsim
