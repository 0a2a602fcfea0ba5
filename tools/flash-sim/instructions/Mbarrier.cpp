// mbarrier. Its state is kept beside shared memory, whose eight bytes hold only a mark that shows
// whether something else has overwritten them. The address is each instruction's first source.

#include "instructions/Lanewise.h"
#include "instructions/Memory.h"

#include <cstring>

namespace flashsim {
namespace {

constexpr uint32_t kMbarrierBytes = 8;
constexpr uint64_t kMark = 0x7ffe7ffe7ffe7ffe; // NaN in every floating-point type.
constexpr uint32_t kMaxCount = (1 << 20) - 1;

enum Mode : uint32_t { GenericAddress = 1, ByParity = 2, Drops = 4 };

uint32_t addressOf(Warp &warp, const Instruction &in, int lane) {
  return sharedAddress(warp, in.operands[in.results], in.offset, in.mode & GenericAddress, lane);
}

uint32_t argument(Warp &warp, const Instruction &in, int index, int lane) {
  return warp.lanes(in.operands[in.results + 1 + index])[lane];
}

void initialize(Warp &warp, const Instruction &in, LaneMask mask) {
  forLanes(mask, [&](int lane) {
    SharedMemory &shared = warp.block.shared;
    const uint32_t address = addressOf(warp, in, lane), count = argument(warp, in, 0, lane);
    if (count == 0 || count > kMaxCount)
      warp.fault(lane, {"invalid mbarrier: it cannot expect ", count, " arrivals"});
    shared.checkBounds(warp, lane, address, kMbarrierBytes, kMbarrierBytes);
    shared.write(warp.accessor(lane), address, kMbarrierBytes);
    std::memcpy(shared.data(address), &kMark, kMbarrierBytes);
    Mbarrier &barrier = warp.block.mbarriers[address];
    barrier = {.valid = true,
               .expected = count,
               .pending = count,
               .agent = barrier.agent,
               .agentTime = barrier.agentTime};
  });
}

void invalidate(Warp &warp, const Instruction &in, LaneMask mask) {
  forLanes(mask,
           [&](int lane) { findMbarrier(warp, lane, addressOf(warp, in, lane)).valid = false; });
}

/// The arguments are the arrivals to count and the bytes to expect first. Returns the phase.
void arrive(Warp &warp, const Instruction &in, LaneMask mask) {
  warp.tick();
  warp.block.noteProgress();
  forLanes(mask, [&](int lane) {
    const uint32_t address = addressOf(warp, in, lane), count = argument(warp, in, 0, lane);
    Mbarrier &barrier = findMbarrier(warp, lane, address);
    barrier.transactionBytes += argument(warp, in, 1, lane);
    if (barrier.transactionBytes > kMaxCount)
      warp.fault(lane, {"invalid mbarrier: it cannot expect ", barrier.transactionBytes, " bytes"});
    if (count > barrier.pending)
      warp.fault(lane, {"wrong barrier phase: phase ", barrier.phase, " of the mbarrier at ",
                        Hex{address}, " already has all its arrivals",
                        warp.block.describeEarlyWait(warp)});
    if (count && !barrier.observed)
      warp.fault(lane,
                 {"wrong barrier phase: arrival in phase ", barrier.phase, " of the mbarrier at ",
                  Hex{address}, " before any wait has seen the last phase end",
                  warp.block.describeEarlyWait(warp)});
    setLaneValue<uint64_t>(warp.lanes(in.operands[0]), lane, barrier.phase);
    barrier.pending -= count;
    barrier.expected -= in.mode & Drops ? count : 0;
    if (count && barrier.gathered.known[warp.index] != warp.clock.known[warp.index])
      barrier.gathered.join(warp.clock);
    advanceIfComplete(barrier);
  });
}

bool hasCompleted(Warp &warp, const Instruction &in, int lane) {
  const uint32_t address = addressOf(warp, in, lane), wanted = argument(warp, in, 0, lane);
  Mbarrier &barrier = findMbarrier(warp, lane, address);
  if (in.mode & ByParity && wanted > 1)
    warp.fault(lane, {"wrong barrier phase: a parity is 0 or 1, not ", wanted});
  if (wanted == (in.mode & ByParity ? barrier.phase % 2 : barrier.phase)) {
    barrier.polled = true;
    return false;
  }
  barrier.observed = true;
  const bool early = std::exchange(barrier.phaseSeen[warp.index], barrier.phase) == barrier.phase;
  warp.earlyWait = {early, warp.at, address, barrier.phase};
  warp.clock.join(barrier.released);
  return true;
}

void testWait(Warp &warp, const Instruction &in, LaneMask mask) {
  Plane result = {};
  bool allCompleted = true;
  const uint32_t *bases = warp.lanes(in.operands[1]), *phases = warp.lanes(in.operands[2]);
  int last = -1; // Lanes usually all ask the same question.
  forLanes(mask, [&](int lane) {
    const bool same = last >= 0 && bases[lane] == bases[last] && phases[lane] == phases[last];
    result.lanes[lane] = same ? result.lanes[last] : truth(hasCompleted(warp, in, lane));
    allCompleted &= result.lanes[lane] != 0;
    last = lane;
  });
  warp.write(in.operands[0], result.lanes, mask);
  if (!allCompleted)
    warp.suspend(Warp::State::Polling);
}

} // namespace

Mbarrier &findMbarrier(Warp &warp, int lane, uint32_t address) {
  SharedMemory &shared = warp.block.shared;
  shared.checkBounds(warp, lane, address, kMbarrierBytes, kMbarrierBytes);
  const auto found = warp.block.mbarriers.find(address);
  if (found == warp.block.mbarriers.end() || !found->second.valid ||
      std::memcmp(shared.data(address), &kMark, kMbarrierBytes) != 0)
    warp.fault(lane, {"invalid mbarrier: the one at ", Hex{address},
                      " is not initialised, or has been overwritten"});
  shared.read(warp.accessor(lane), address, kMbarrierBytes);
  return found->second;
}

void advanceIfComplete(Mbarrier &barrier) {
  if (barrier.pending != 0 || barrier.transactionBytes != 0)
    return;
  ++barrier.phase;
  barrier.pending = barrier.expected;
  barrier.observed = barrier.polled = false;
  if (barrier.agent)
    barrier.gathered.known[barrier.agent] = ++barrier.agentTime;
  barrier.released = barrier.gathered;
}

bool decodeMbarrier(Decoder &d) {
  if (d.opcode() != "mbarrier")
    return false;
  enum { Init, Inval, Arrive, ArriveDrop, TestWait, TryWait, ExpectTx };
  const int op = d.expectOneOf(
      {"init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "expect_tx"});
  d.ignore({"release", "acquire", "cta", "cluster", "b64"});
  const bool returns = op >= Arrive && op <= TryWait;
  const Address address = d.address(returns, d.takeSpace());
  uint32_t mode = address.space == Space::Shared ? 0 : uint32_t(GenericAddress);

  Step *step;
  if (op == Init) {
    step = &d.emit(initialize, {}, {address.base, d.source(1)});
  } else if (op == Inval) {
    step = &d.emit(invalidate, {}, {address.base});
  } else if (op == ExpectTx) {
    d.ignore({"relaxed"});
    step = &d.emit(arrive, {d.temporary(true)}, {address.base, d.constant(0), d.source(1)});
  } else if (op == Arrive || op == ArriveDrop) {
    const bool expects = d.take("expect_tx"), counts = !expects && d.operandCount() > 2;
    mode |= op == ArriveDrop ? uint32_t(Drops) : 0;
    step = &d.emit(arrive, {d.result(0, kB64)},
                   {address.base, counts ? d.source(2) : d.constant(1),
                    expects ? d.source(2) : d.constant(0)});
  } else {
    mode |= d.take("parity") ? uint32_t(ByParity) : 0;
    step = &d.emit(testWait, {d.result(0)}, {address.base, d.source(2)});
  }
  step->mode = mode;
  step->offset = address.offset;
  return true;
}

} // namespace flashsim
