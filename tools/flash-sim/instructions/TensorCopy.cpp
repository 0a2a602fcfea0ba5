// cp.async.bulk.tensor: the TMA unit's copies of a box between a tensor and shared memory.

#include "instructions/Memory.h"

#include <cstring>

namespace flashsim {
namespace {

constexpr uint32_t kChunk = SharedMemory::kChunk;
constexpr uint32_t kSharedAlignment = 128;

uint32_t rowBytes(const TensorMap &map) { return map.box[0] * map.strides[0]; }

uint32_t boxBytes(const TensorMap &map) {
  uint32_t bytes = rowBytes(map);
  for (unsigned axis = 1; axis < map.rank; ++axis)
    bytes *= map.box[axis];
  return bytes;
}

/// One innermost run of a box. Bytes `begin` up to `end` of it lie inside the tensor.
struct Row {
  uint32_t shared;  ///< Before swizzling.
  uint64_t address; ///< Of byte `begin`.
  uint32_t begin, end;
};

template <class Visit>
void forRows(const TensorCopy &copy, Visit visit) {
  const TensorMap &map = copy.map;
  const int64_t element = map.strides[0], length = rowBytes(map), x = copy.origin[0];
  const uint32_t begin = std::clamp<int64_t>(-x * element, 0, length);
  const uint32_t end = std::clamp<int64_t>((int64_t(map.sizes[0]) - x) * element, begin, length);
  uint32_t index[TensorMap::kMaxRank + 1] = {};
  for (uint32_t offset = 0, bytes = boxBytes(map); offset < bytes; offset += length) {
    Row row{copy.shared + offset, map.address + x * element + begin, begin, end};
    for (unsigned axis = 1; axis < map.rank; ++axis) {
      const int64_t coordinate = int64_t(copy.origin[axis]) + index[axis];
      row.address += coordinate * map.strides[axis];
      if (uint64_t(coordinate) >= map.sizes[axis])
        row.begin = row.end = 0;
    }
    visit(row);
    for (unsigned axis = 1; axis < map.rank && ++index[axis] == map.box[axis]; ++axis)
      index[axis] = 0;
  }
}

template <class Visit>
void forChunks(const TensorCopy &copy, Visit visit) {
  for (uint32_t offset = 0, bytes = boxBytes(copy.map); offset < bytes; offset += kChunk)
    visit(swizzle(copy.shared + offset, copy.map.swizzleBytes));
}

/// Moves the bytes, which were all checked when the copy issued.
void transfer(Block &block, const TensorCopy &copy, bool loads) {
  Warp &warp = block.warps[copy.thread / kLanes];
  const int fill = copy.map.fillsWithNan ? int(kNanByte) : 0;
  forRows(copy, [&](const Row &row) {
    std::byte *global =
        row.begin == row.end ? nullptr : locateGlobal(warp, 0, row.address, row.end - row.begin, 1);
    for (uint32_t at = 0; at < rowBytes(copy.map); at += kChunk) {
      std::byte *chunk = block.shared.data(swizzle(row.shared + at, copy.map.swizzleBytes));
      const uint32_t from = std::max(at, row.begin), to = std::min(at + kChunk, row.end);
      if (loads && to == from + kChunk) {
        std::memcpy(chunk, global + (from - row.begin), kChunk);
        continue;
      }
      if (loads)
        std::memset(chunk, fill, kChunk);
      if (from < to && loads)
        std::memcpy(chunk + (from - at), global + (from - row.begin), to - from);
      else if (from < to)
        std::memcpy(global + (from - row.begin), chunk + (from - at), to - from);
    }
  });
}

void useForms(Warp &warp, int lane, const TensorCopy &copy, bool loads, bool clipped) {
  const TensorMap &map = copy.map;
  const char *direction = loads ? "TMA load" : "TMA store";
  const LaneMask mask = 1u << lane;
  warp.useForm(0, mask, [&] { return cat({direction, ", ", map.rank, "d"}); });
  const bool narrow = rowBytes(map) < map.swizzleBytes;
  warp.useForm(std::countr_zero(map.swizzleBytes) + 4 * narrow, mask, [&] {
    return cat({direction, ", ", swizzleName(map.swizzleBytes), narrow ? ", narrow box" : ""});
  });
  if (std::ranges::min(copy.origin) < 0)
    warp.useForm(3, mask, [] { return "TMA load, negative coordinates"; });
  if (clipped)
    warp.useForm(1 + map.fillsWithNan, mask, [&] {
      return cat({direction, ", out of bounds", loads && map.fillsWithNan ? ", NaN fill" : ""});
    });
}

/// The sources are the shared address, the tensor map's address and its offset, the mbarrier's
/// address and its offset, and the coordinates.
TensorCopy prepare(Warp &warp, const Instruction &in, int lane, bool loads) {
  TensorCopy copy{.shared = uint32_t(warp.lanes(in.operands[0])[lane] + in.offset),
                  .pc = warp.at,
                  .thread = warp.index * kLanes + lane};
  const uint64_t address = warp.wide(in.operands[1], lane) + warp.wide(in.operands[2], lane);
  const Space space = spaceOf(address);
  if (space != Space::Global && space != Space::Param)
    warp.fault(lane, {"invalid tensor map: it must be a __grid_constant__ parameter, or in "
                      "constant or global memory"});
  std::memcpy(&copy.map,
              locate(warp, lane, space, address - windowOf(space), TensorMap::kBytes,
                     TensorMap::kAlignment),
              sizeof copy.map);
  const TensorMap &map = copy.map;
  const unsigned rank = in.sources - 5;
  if (map.magic != TensorMap::kMagic || map.rank != rank)
    warp.fault(lane, {"invalid tensor map: it was not encoded for ", rank, " dimensions"});
  for (unsigned axis = 0; axis < rank; ++axis) {
    copy.origin[axis] = warp.lanes(in.operands[5 + axis])[lane];
    if (!loads && copy.origin[axis] < 0)
      warp.fault(lane, {"out-of-bounds access: a TMA store cannot start at ", copy.origin[axis]});
  }
  if (copy.origin[0] * map.strides[0] % kChunk != 0)
    warp.fault(lane, {"misaligned access: the box starts at element ", copy.origin[0],
                      ", which is not a multiple of 16 bytes"});
  warp.block.shared.checkBounds(warp, lane, copy.shared, boxBytes(map), kSharedAlignment);

  Traffic &traffic = loads ? warp.program.profile.globalRead : warp.program.profile.globalWritten;
  bool clipped = false;
  uint64_t lastSector = 0;
  forRows(copy, [&](const Row &row) {
    const uint32_t bytes = row.end - row.begin;
    clipped |= bytes != rowBytes(map);
    if (bytes == 0)
      return;
    locateGlobal(warp, lane, row.address, bytes, 1);
    const uint64_t first = row.address / kSectorBytes,
                   last = (row.address + bytes - 1) / kSectorBytes;
    traffic.bytes += bytes;
    traffic.sectors += last - first + (first != std::exchange(lastSector, last));
  });
  useForms(warp, lane, copy, loads, clipped);
  return copy;
}

void load(Warp &warp, const Instruction &in, LaneMask mask) {
  Block &block = warp.block;
  forLanes(mask, [&](int lane) {
    TensorCopy copy = prepare(warp, in, lane, true);
    copy.signal = warp.lanes(in.operands[3])[lane] + warp.lanes(in.operands[4])[lane];
    Mbarrier &barrier = findMbarrier(warp, lane, copy.signal);
    if (!barrier.agent)
      barrier.agent = kFirstTensorLoad + block.loadAgents++;
    if (barrier.agent >= kAgents)
      warp.fault(lane, {"the simulator follows TMA loads on at most ", kAgents - kFirstTensorLoad,
                        " mbarriers"});
    Accessor by = warp.accessor(lane);
    by.access.time = Access::kInFlight;
    by.asyncProxy = true;
    forChunks(copy, [&](uint32_t chunk) { block.shared.write(by, chunk, kChunk); });
    block.tensorLoads.push_back(copy);
  });
}

void store(Warp &warp, const Instruction &in, LaneMask mask) {
  Block &block = warp.block;
  forLanes(mask, [&](int lane) {
    TensorCopy copy = prepare(warp, in, lane, false);
    TensorStores &stores = block.tensorStores[copy.thread];
    if (!stores.agent)
      stores.agent = kFirstTensorStore + block.tensorStores.size() - 1;
    if (stores.agent >= kFirstTensorLoad)
      warp.fault(lane, {"the simulator follows the TMA stores of at most ",
                        kFirstTensorLoad - kFirstTensorStore, " threads"});
    copy.signal = stores.committed + 1;
    const Accessor by{
        warp, warp.clock, {copy.signal, uint8_t(stores.agent), unsigned(lane), warp.at}, true};
    forChunks(copy, [&](uint32_t chunk) { block.shared.read(by, chunk, kChunk); });
    stores.pending.push_back(copy);
  });
}

/// Visits the stores of those lanes that have ever made one.
template <class Visit>
void forStores(Warp &warp, LaneMask mask, Visit visit) {
  for (auto &[thread, stores] : warp.block.tensorStores)
    if (thread / kLanes == warp.index && mask >> thread % kLanes & 1)
      visit(stores);
}

void commit(Warp &warp, const Instruction &, LaneMask mask) {
  forStores(warp, mask, [](TensorStores &stores) { ++stores.committed; });
}

/// `offset` is the number of groups that may stay in flight.
void wait(Warp &warp, const Instruction &in, LaneMask mask) {
  forStores(warp, mask, [&](TensorStores &stores) {
    while (!stores.pending.empty() && stores.pending[0].signal + in.offset <= stores.committed) {
      transfer(warp.block, stores.pending[0], false);
      warp.clock.known[stores.agent] = stores.pending[0].signal;
      stores.pending.erase(stores.pending.begin());
    }
  });
}

void decodeCopy(Decoder &d) {
  d.expect("tensor");
  const size_t rank = 1 + d.expectOneOf({"1d", "2d", "3d", "4d", "5d"});
  const bool loads = d.expectOneOf({"bulk_group", "mbarrier::complete_tx::bytes"});
  d.expectOneOf({"shared::cluster", "shared::cta"});
  d.expect("global");
  d.ignore({"tile", "L2::cache_hint"});
  const Address shared = d.address(!loads, Space::Shared), map = d.address(loads, Space::Generic);
  const Address barrier = loads ? d.address(2, Space::Shared) : shared;
  if (d.operand(loads).items.size() != 2)
    Decoder::reject({"a tensor map needs coordinates"});
  Decoder::Regs sources = {shared.base, map.base, d.constant(map.offset + windowOf(map.space)),
                           barrier.base, d.constant(barrier.offset)};
  for (const Reg coordinate : d.sources(d.operand(loads).items[1], rank))
    sources.push_back(coordinate);
  d.emit(loads ? load : store, {}, sources).offset = shared.offset;
}

} // namespace

bool landAwaitedTensorLoad(Block &block) {
  const auto copy = std::ranges::find_if(block.tensorLoads, [&](const TensorCopy &candidate) {
    return block.mbarriers[candidate.signal].polled;
  });
  if (copy == block.tensorLoads.end())
    return false;
  Mbarrier &barrier = block.mbarriers[copy->signal];
  transfer(block, *copy, true);
  const Access access{barrier.agentTime + 1, uint8_t(barrier.agent), Access::kWholeWarp, copy->pc};
  forChunks(*copy, [&](uint32_t chunk) { block.shared.land(access, chunk, kChunk); });
  barrier.transactionBytes -= boxBytes(copy->map);
  advanceIfComplete(barrier);
  block.tensorLoads.erase(copy);
  return true;
}

bool decodeTensorCopy(Decoder &d) {
  if (d.opcode() != "cp" || !d.take("bulk"))
    return false;
  d.expect("async");
  if (d.take("commit_group")) {
    d.emit(commit, {}, {});
  } else if (d.take("wait_group")) {
    d.ignore({"read"});
    d.emit(wait, {}, {}).offset = d.immediate(0);
  } else {
    decodeCopy(d);
  }
  return true;
}

} // namespace flashsim
