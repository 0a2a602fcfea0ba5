// cp.async. A copy claims its destination when it issues, and moves its bytes only when a wait
// forces it to.

#include "instructions/Lanewise.h"
#include "instructions/Memory.h"

#include <cstring>

namespace flashsim {
namespace {

/// The sources are the destination, the source, its offset and the bytes to read; `mode` is the
/// size of the copy.
void issue(Warp &warp, const Instruction &in, LaneMask mask) {
  const uint32_t size = in.mode;
  AsyncCopy &copy = warp.copies.emplace_back();
  copy.pending = mask;
  copy.pc = warp.at;
  copy.bytes = size;
  uint64_t sources[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    copy.group[lane] = warp.copyGroups[lane];
    copy.to[lane] = warp.lanes(in.operands[0])[lane] + in.offset;
    copy.bytesRead[lane] = warp.lanes(in.operands[3])[lane];
    sources[lane] = warp.wide(in.operands[1], lane) + warp.wide(in.operands[2], 0);
  }
  warp.useForm(0, mask, [&] { return cat({"cp.async of ", size, " bytes"}); });
  checkSharedRequest(warp, copy.to, mask, size);

  Accessor by = warp.accessor(0);
  by.access.time = Access::kInFlight;
  LaneMask reading = 0;
  uint64_t total = 0;
  forLanes(mask, [&](int lane) {
    const uint32_t bytes = copy.bytesRead[lane];
    if (bytes > size)
      warp.fault(lane, {"out-of-bounds access: a copy of ", size, " bytes cannot read ", bytes});
    if (bytes < size)
      warp.useForm(bytes ? 2 : 1, 1u << lane,
                   [&] { return bytes ? "cp.async, partly zeros" : "cp.async of zeros"; });
    if (bytes) {
      copy.from[lane] = locateGlobal(warp, lane, sources[lane], bytes, size);
      reading |= 1u << lane;
      total += bytes;
    }
    by.access.lane = lane;
    warp.block.shared.write(by, copy.to[lane], size);
  });
  if (warp.block.counting) {
    warp.program.profile.globalRead.bytes += total;
    countSectors(warp.program.profile.globalRead, sources, reading);
  }
}

void commit(Warp &warp, const Instruction &, LaneMask mask) {
  for (int lane = 0; lane < kLanes; ++lane)
    warp.copyGroups[lane] += mask >> lane & 1;
}

/// `offset` is the number of groups that may stay in flight.
void wait(Warp &warp, const Instruction &in, LaneMask mask) {
  SharedMemory &shared = warp.block.shared;
  Access access = warp.accessor(0).access;
  for (AsyncCopy &copy : warp.copies) {
    LaneMask due = 0;
    for (int lane = 0; lane < kLanes; ++lane)
      due |= LaneMask(copy.group[lane] + uint32_t(in.offset) < warp.copyGroups[lane]) << lane;
    access.pc = copy.pc;
    forLanes(due & mask & copy.pending, [&](int lane) {
      std::byte *to = shared.data(copy.to[lane]);
      if (copy.bytesRead[lane] == SharedMemory::kChunk) {
        std::memcpy(to, copy.from[lane], SharedMemory::kChunk);
      } else {
        std::memset(to, 0, copy.bytes);
        std::copy_n(copy.from[lane], copy.bytesRead[lane], to);
      }
      access.lane = lane;
      shared.land(access, copy.to[lane], copy.bytes);
    });
    copy.pending &= ~(due & mask);
  }
  std::erase_if(warp.copies, [](const AsyncCopy &copy) { return !copy.pending; });
}

void decodeIssue(Decoder &d) {
  const bool bypassesL1 = d.expectOneOf({"ca", "cg"}), hinted = d.take("L2::cache_hint");
  d.expectOneOf({"shared", "shared::cta"});
  d.expect("global");
  d.takePrefixed("L2::");
  const int64_t size = d.immediate(2);
  if (size != 16 && (bypassesL1 || (size != 4 && size != 8)))
    Decoder::reject({"it cannot copy ", size, " bytes"});
  Reg bytesRead = d.operandCount() - hinted > 3 ? d.source(3) : d.constant(size);
  if (d.isPredicate(bytesRead)) // ignore-src
    bytesRead = d.compute(lanewise([](uint32_t ignores, uint32_t all) { return all & ~ignores; }),
                          {bytesRead, d.constant(size)});
  const Address to = d.address(0, Space::Shared), from = d.address(1, Space::Global);
  Step &step = d.emit(issue, {}, {to.base, from.base, d.constant(from.offset), bytesRead},
                      Instruction::AsyncCopy);
  step.mode = size;
  step.offset = to.offset;
}

} // namespace

bool decodeAsyncCopy(Decoder &d) {
  if (d.opcode() != "cp")
    return false;
  d.expect("async");
  if (d.take("commit_group")) {
    d.emit(commit, {}, {});
  } else if (d.take("wait_group")) {
    d.emit(wait, {}, {}).offset = d.immediate(0);
  } else if (d.take("wait_all")) {
    d.emit(commit, {}, {});
    d.emit(wait, {}, {});
  } else {
    decodeIssue(d);
  }
  return true;
}

} // namespace flashsim
