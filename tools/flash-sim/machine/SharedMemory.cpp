#include "machine/SharedMemory.h"

#include "Settings.h"
#include "machine/Block.h"

#include <cstring>

namespace flashsim {

SharedMemory::SharedMemory(uint32_t begin, uint32_t end)
    : begin(begin), end(end), chunks(end / kChunk + 5), bytes(end), grains(chunks),
      cells(std::make_unique_for_overwrite<Cell[]>(chunks * kChunk)) {}

void SharedMemory::reset() {
  std::ranges::fill(bytes, kNanByte);
  std::ranges::fill(grains, kChunk);
  std::memset(cells.get(), 0, chunks * sizeof(Cell));
}

void SharedMemory::readChunks(const Accessor &by, const uint32_t *addresses, unsigned count) {
  const Access access = by.access;
  const uint64_t bit = uint64_t(1) << access.agent;
  const uint32_t *known = by.clock.known, *visible = by.asyncProxy ? by.clock.fenced : known;
  const uint16_t *grainOf = grains.data();
  Access *lastReads = readsOf(access.agent);
  Cell *cellOf = cells.get();
  for (unsigned i = 0; i < count; ++i) {
    const uint32_t chunk = addresses[i] / kChunk;
    Cell &cell = cellOf[chunk];
    const unsigned writer = cell.write.agent;
    if (grainOf[chunk] != kChunk ||
        cell.write.time > (writer < kFirstWarpgroup ? visible : known)[writer]) [[unlikely]] {
      read(by, addresses[i], kChunk);
    } else if (!(cell.readers & bit) || lastReads[chunk].time < access.time) {
      lastReads[chunk] = access;
      cell.readers |= bit;
    }
  }
}

void SharedMemory::split(uint32_t chunk, uint32_t grain) {
  const uint32_t coarse = grains[chunk];
  for (uint32_t address = chunk * kChunk; address < (chunk + 1) * kChunk; address += grain) {
    const uint32_t from = cellIndex(address & -coarse), to = cellIndex(address);
    cells[to] = cells[from];
    for (uint64_t readers = cells[from].readers; readers; readers &= readers - 1) {
      Access *lastReads = reads[std::countr_zero(readers)].get();
      lastReads[to] = lastReads[from];
    }
  }
  grains[chunk] = grain;
}

static std::string describeAgent(const Block &block, Access access) {
  if (access.agent >= kFirstTensorStore)
    return "the TMA unit";
  if (access.agent >= kFirstWarpgroup)
    return cat({"warpgroup ", access.agent - kFirstWarpgroup});
  if (access.lane >= kLanes)
    return cat({"warp ", access.agent});
  return block.describeThread(access.agent * kLanes + access.lane);
}

void SharedMemory::conflict(const Accessor &by, bool writes, Access earlier, bool earlierWrote,
                            uint32_t address, uint32_t size) {
  const Block &block = by.warp.block;
  const uint16_t earlierFlags = block.program.code[earlier.pc].flags;
  const bool inFlight = earlier.time == Access::kInFlight;
  const bool ordered = follows(by, earlier) || earlier.agent == by.warp.index;
  if (earlierWrote && !inFlight) {
    if (earlierFlags & block.program.code[by.access.pc].flags & Instruction::Atomic)
      return;
    if (by.value && std::memcmp(by.value, data(address), size) == 0)
      return;
    if (by.asyncProxy && ordered && earlierFlags & Instruction::AsyncCopy && settings().lenient)
      return;
  }

  const char *verb = writes ? "write" : "read";
  std::string what;
  if (inFlight)
    what = cat({verb, " of an asynchronous copy not yet waited for"});
  else if (earlierWrote && by.asyncProxy && ordered)
    what = cat({"missing proxy fence: no fence.proxy.async orders this ", verb, " after a write"});
  else if (earlier.agent >= kFirstTensorLoad)
    what = cat({verb, " of an asynchronous copy whose mbarrier phase was not waited for"});
  else if (earlier.agent >= kFirstWarpgroup)
    what = "shared memory overwritten while in use by an asynchronous read";
  else
    what = cat({"shared-memory race: no barrier orders this ", verb, " after a ",
                earlierWrote ? "write" : "read"});
  by.warp.fault(by.access.lane % kLanes,
                {what, ", at shared address ", Hex{address}, "\n  the other access is by ",
                 describeAgent(block, earlier), ", ", describeSite(block.program, earlier.pc),
                 block.describeEarlyWait(by.warp)});
}

void SharedMemory::reportBounds(Warp &warp, int lane, uint32_t address, uint32_t size,
                                uint32_t alignment) const {
  if (address & (alignment - 1))
    warp.fault(lane, {"misaligned access: shared address ", Hex{address}, " is not a multiple of ",
                      alignment});
  warp.fault(lane, {"out-of-bounds access: ", size, " bytes at shared address ", Hex{address},
                    ", but the block has ", Hex{begin}, " up to ", Hex{end}});
}

} // namespace flashsim
