// A block's shared memory, and the record of accesses that finds races in it.
#pragma once

#include "machine/Clock.h"

#include <bit>
#include <cstddef>
#include <memory>
#include <vector>

namespace flashsim {

class Warp;

/// Who is accessing shared memory, and what they know.
struct Accessor {
  Warp &warp;
  const Clock &clock;
  Access access;
  bool asyncProxy = false;     ///< wgmma and TMA see ordinary writes only through a proxy fence.
  const void *value = nullptr; ///< What a store writes. Rewriting the same bytes is harmless.
};

/// Each cell remembers its last write and each agent's last read since. A cell is a 16-byte chunk,
/// the unit in which tensor-core kernels move data, until a smaller access splits it.
class SharedMemory {
public:
  static constexpr uint32_t kChunk = 16;

  /// Addresses run from `begin` up to `end`.
  SharedMemory(uint32_t begin, uint32_t end);
  /// Forgets all accesses, and fills the memory with NaN.
  void reset();

  std::byte *data(uint32_t address) { return bytes.data() + address; }

  bool holds(uint32_t address, uint32_t size) const {
    return address >= begin && uint64_t(address) + size <= end;
  }
  /// Faults unless the range is inside the memory and aligned.
  void checkBounds(Warp &warp, int lane, uint32_t address, uint32_t size,
                   uint32_t alignment) const {
    if (!holds(address, size) || address & (alignment - 1))
      reportBounds(warp, lane, address, size, alignment);
  }

  // In these, `size` is a power of two up to a chunk, and the range has passed checkBounds.
  [[gnu::always_inline]] void read(const Accessor &by, uint32_t address, uint32_t size) {
    const Access access = by.access;
    const uint64_t bit = uint64_t(1) << access.agent;
    Access *lastReads = readsOf(access.agent);
    forCells(address, size, [&](uint32_t index) __attribute__((always_inline)) {
      Cell &cell = cells[index];
      if (!sees(by, cell.write))
        conflict(by, false, cell.write, true, address, size);
      Access &last = lastReads[index];
      if (!(cell.readers & bit) || last.time < access.time)
        last = access;
      else if (last.lane != access.lane && access.lane != Access::kWholeWarp)
        last.lane = last.lane == Access::kWholeWarp ? access.lane : Access::kSeveralLanes;
      cell.readers |= bit;
    });
  }

  [[gnu::always_inline]] void write(const Accessor &by, uint32_t address, uint32_t size) {
    forCells(address, size, [&](uint32_t index) __attribute__((always_inline)) {
      Cell &cell = cells[index];
      if (!sees(by, cell.write))
        conflict(by, true, cell.write, true, address, size);
      for (uint64_t readers = cell.readers; readers; readers &= readers - 1)
        if (const Access &last = reads[std::countr_zero(readers)][index]; !follows(by, last))
          conflict(by, true, last, false, address, size);
      cell = {by.access, 0};
    });
    if (size == kChunk)
      grains[address / kChunk] = kChunk;
  }

  /// As `read` of each whole chunk, for an access that has no single lane. This is the hot path.
  void readChunks(const Accessor &by, const uint32_t *addresses, unsigned count);

  /// Gives a copy that was written as in flight the time at which it landed.
  void land(Access access, uint32_t address, uint32_t size) {
    forCells(address, size, [&](uint32_t index) { cells[index].write = access; });
  }

private:
  struct Cell {
    Access write;
    uint64_t readers; ///< A bit for each agent.
  };

  static bool follows(const Accessor &by, const Access &earlier) {
    if (earlier.time <= by.clock.known[earlier.agent]) [[likely]]
      return true;
    return earlier.agent == by.access.agent && earlier.time != Access::kInFlight &&
           (earlier.lane == by.access.lane || earlier.lane == Access::kWholeWarp);
  }

  static bool sees(const Accessor &by, const Access &write) {
    if (by.asyncProxy && write.agent < kFirstWarpgroup)
      return write.time <= by.clock.fenced[write.agent];
    return follows(by, write);
  }

  /// The cells of whole chunks are adjacent, so that the usual case is dense.
  uint32_t cellIndex(uint32_t address) const {
    return address % kChunk * chunks + address / kChunk;
  }

  template <class Visit>
  [[gnu::always_inline]] void forCells(uint32_t address, uint32_t size, Visit visit) {
    if (grains[address / kChunk] > size) [[unlikely]]
      split(address / kChunk, size);
    const uint32_t grain = grains[address / kChunk];
    uint32_t offset = 0;
    do
      visit(cellIndex(address + offset));
    while ((offset += grain) < size);
  }

  Access *readsOf(unsigned agent) {
    if (!reads[agent]) [[unlikely]]
      reads[agent] = std::make_unique_for_overwrite<Access[]>(chunks * kChunk);
    return reads[agent].get();
  }

  void split(uint32_t chunk, uint32_t grain);
  /// Faults, unless the two accesses turn out to be harmless together.
  [[gnu::cold]] void conflict(const Accessor &by, bool writes, Access earlier, bool earlierWrote,
                              uint32_t address, uint32_t size);
  [[noreturn]] void reportBounds(Warp &warp, int lane, uint32_t address, uint32_t size,
                                 uint32_t alignment) const;

  uint32_t begin, end, chunks;
  std::vector<std::byte> bytes;
  std::vector<uint16_t> grains; ///< The size of each chunk's cells.
  std::unique_ptr<Cell[]> cells;
  std::unique_ptr<Access[]> reads[kFirstTensorLoad]; ///< Valid where Cell::readers says so.
};

} // namespace flashsim
