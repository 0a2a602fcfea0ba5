// From an instruction's address operand to checked host pointers, counting traffic on the way.
#pragma once

#include "instructions/Decoder.h"
#include "machine/Block.h"

namespace flashsim {

/// A generic address is an offset in a space, plus that space's window. Global memory's is zero.
inline constexpr uint64_t windowOf(Space space) {
  return space <= Space::Global ? 0 : uint64_t(0x70 + int(space)) << 56;
}

inline Space spaceOf(uint64_t generic) {
  for (const Space space : {Space::Shared, Space::Local, Space::Param})
    if (generic >> 32 == windowOf(space) >> 32)
      return space;
  return Space::Global;
}

/// The shared address of an operand that may be generic, in which case `slot` is 64 bits wide.
inline uint32_t sharedAddress(Warp &warp, Slot slot, int64_t offset, bool generic, int lane) {
  if (generic && spaceOf(warp.wide(slot, lane) + offset) != Space::Shared)
    warp.fault(lane, {"out-of-bounds access: ", Hex{warp.wide(slot, lane) + offset},
                      " is not in shared memory"});
  return warp.lanes(slot)[lane] + offset;
}

/// Checks bounds and alignment in any space but shared memory.
std::byte *locate(Warp &warp, int lane, Space space, uint64_t address, uint32_t size,
                  uint32_t alignment);

inline std::byte *locateGlobal(Warp &warp, int lane, uint64_t address, uint32_t size,
                               uint32_t alignment) {
  const Allocation &last = warp.block.allocations.entryFor(address);
  if (last.holds(address, size) && !(address & (alignment - 1))) [[likely]]
    return last.at(address);
  return locate(warp, lane, Space::Global, address, size, alignment);
}

/// Faults unless each lane's `size` bytes are inside shared memory and aligned to their size. Adds
/// the request's bank conflicts to the instruction's count.
void checkSharedRequest(Warp &warp, const uint32_t *addresses, LaneMask mask, uint32_t size);

/// Adds the distinct 32-byte sectors of one request, no lane of which crosses a sector.
void countSectors(Traffic &traffic, const uint64_t *addresses, LaneMask mask);

inline constexpr uint32_t kSectorBytes = 32;

} // namespace flashsim
