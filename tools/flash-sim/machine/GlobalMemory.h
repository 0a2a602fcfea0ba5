// The card's memory. Its addresses are not valid on the host, and are never used twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace flashsim {

/// Fresh memory is all ones, which is NaN in every floating-point type.
inline constexpr std::byte kNanByte{0xff};

struct Allocation {
  uint64_t address = 0, size = 0;
  std::byte *data = nullptr;
  bool onHost = false; ///< Page-locked host memory, which has one address on both sides.

  bool holds(uint64_t at, uint64_t bytes) const {
    return at - address < size && bytes <= size - (at - address);
  }
  std::byte *at(uint64_t where) const { return data + (where - address); }
};

/// Allocations lie this far apart, so that an index which wrapped at 32 bits finds no neighbour.
inline constexpr uint64_t kGapBytes = uint64_t(1) << 36;

/// Remembers what GlobalMemory::find returned during one launch.
class AllocationCache {
public:
  Allocation &entryFor(uint64_t address) { return entries[address / (2 * kGapBytes) % kEntries]; }

private:
  static constexpr size_t kEntries = 32;
  Allocation entries[kEntries];
};

class GlobalMemory {
public:
  /// Returns null if the host has no room. A large allocation costs only the pages written.
  const Allocation *allocate(uint64_t size, bool onHost = false);
  /// `address` is the start of an allocation.
  void release(uint64_t address);

  /// The allocation that holds the whole range, or null.
  const Allocation *find(uint64_t address, uint64_t bytes = 1) const;
  /// Says where a range that `find` refused lies.
  std::string describe(uint64_t address, uint64_t bytes) const;
  uint64_t bytesInUse() const { return used; }

private:
  std::map<uint64_t, Allocation> allocations;
  uint64_t nextAddress = uint64_t(1) << 48, used = 0;
};

GlobalMemory &globalMemory();

} // namespace flashsim
