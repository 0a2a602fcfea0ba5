// Named barriers, fences and setmaxnreg.

#include "instructions/Lanewise.h"
#include "machine/Block.h"
#include "machine/Simd.h"

namespace flashsim {
namespace {

enum BarrierMode : uint32_t { Sync, Arrive, CountVotes, AllVoted, AnyVoted };

/// The sources are the barrier's number, the count of threads, and a vote.
void arriveAtBarrier(Warp &warp, const Instruction &in, LaneMask mask) {
  const int lane = firstLane(mask);
  const Slot *sources = in.operands + in.results;
  const uint32_t number = warp.lanes(sources[0])[lane], expected = warp.lanes(sources[1])[lane];
  if (number >= warp.block.barriers.size() || expected % kLanes != 0)
    warp.fault(lane, {"invalid barrier: number ", number, " for ", expected, " threads"});
  NamedBarrier &barrier = warp.block.barriers[number];
  const auto threads = [&](uint32_t count) {
    return count ? count : warp.block.liveWarps() * kLanes;
  };
  if (barrier.arrived && threads(barrier.expected) != threads(expected))
    warp.fault(lane, {"invalid barrier: number ", number, " is in use for ",
                      threads(barrier.expected), " threads, not ", threads(expected)});

  barrier.expected = expected;
  barrier.arrived += kLanes;
  barrier.voters += std::popcount(mask);
  barrier.votes += std::popcount(mask & simd::signBits(warp.lanes(sources[2])));
  warp.tick();
  barrier.clock.join(warp.clock);
  if (in.mode != Arrive) {
    barrier.waitingWarps |= 1u << warp.index;
    warp.suspend(Warp::State::AtBarrier);
  }
  warp.block.noteProgress();
  releaseIfComplete(warp.block, barrier);
}

void syncWarp(Warp &warp, const Instruction &, LaneMask) { warp.tick(); }

/// Shows asynchronous units every write that this warp has made or been ordered after.
void fenceProxy(Warp &warp, const Instruction &, LaneMask) {
  warp.tick();
  std::copy_n(warp.clock.known, kFirstWarpgroup, warp.clock.fenced);
}

/// `offset` is the new count, and `mode` is set for an increase.
void setRegisterLimit(Warp &warp, const Instruction &in, LaneMask) {
  const int64_t change = in.offset - warp.registerLimit;
  if (warp.registerLimit == 0)
    warp.fault(0, {"invalid setmaxnreg: it is ignored in a kernel without launch bounds"});
  if (in.offset < 24 || in.offset > 256 || in.offset % 8 || (in.mode ? change < 0 : change > 0))
    warp.fault(0, {"invalid setmaxnreg: cannot ", in.mode ? "raise " : "lower ", warp.registerLimit,
                   " registers to ", in.offset});
  if (change > warp.block.spareRegisters) {
    warp.retry();
    return;
  }
  warp.block.spareRegisters -= change;
  warp.registerLimit = in.offset;
  warp.block.noteProgress();
}

void decodeNamedBarrier(Decoder &d) {
  d.ignore({"cta", "aligned"});
  uint32_t mode = d.expectOneOf({"sync", "arrive", "red"});
  const bool votes = mode == CountVotes;
  if (votes) {
    mode += d.expectOneOf({"popc", "and", "or"});
    d.takeType();
  }
  const bool counted = d.operandCount() == (votes ? 4 : 2);
  d.emit(arriveAtBarrier, votes ? Decoder::Regs{d.result(0)} : Decoder::Regs{},
         {d.source(votes), counted ? d.source(votes + 1) : d.constant(0),
          votes ? d.source(d.operandCount() - 1, kPredicate) : d.constant(0)},
         Instruction::Aligned)
      .mode = mode;
}

void decodeFence(Decoder &d) {
  if (d.take("proxy")) {
    d.expect("async");
    if (d.takeSpace() != Space::Global)
      d.emit(fenceProxy, {}, {});
    return;
  }
  // The others order only what is already ordered here, and do not synchronise by themselves.
  d.ignore({"sc", "acq_rel", "acquire", "release", "mbarrier_init", "cta", "cluster", "gl", "gpu",
            "sys"});
}

} // namespace

void releaseIfComplete(Block &block, NamedBarrier &barrier) {
  const uint32_t expected = barrier.expected ? barrier.expected : block.liveWarps() * kLanes;
  if (barrier.arrived == 0 || barrier.arrived < expected)
    return;
  forLanes(barrier.waitingWarps, [&](int index) {
    Warp &warp = block.warps[index];
    warp.clock.join(barrier.clock);
    warp.state = Warp::State::Ready;
    if (const Instruction &in = block.program.code[warp.at]; in.results)
      warp.fill(in.operands[0],
                in.mode == CountVotes ? barrier.votes
                : in.mode == AllVoted ? truth(barrier.votes == barrier.voters)
                                      : truth(barrier.votes != 0),
                warp.active);
  });
  barrier = {};
}

bool decodeBarrier(Decoder &d) {
  const std::string_view op = d.opcode();
  if (op == "bar" && d.take("warp")) {
    d.expect("sync");
    d.emit(syncWarp, {}, {d.source(0)}, Instruction::MemberMask);
  } else if (op == "bar" || op == "barrier") {
    decodeNamedBarrier(d);
  } else if (op == "fence" || op == "membar") {
    decodeFence(d);
  } else if (op == "setmaxnreg") {
    d.ignore({"sync", "aligned", "u32"});
    Step &step = d.emit(setRegisterLimit, {}, {}, Instruction::Aligned);
    step.mode = d.expectOneOf({"dec", "inc"});
    step.offset = d.immediate(0);
  } else if (op == "nanosleep" || op == "griddepcontrol") {
    d.ignore({"u32", "wait", "launch_dependents"}); // There is no time, and grids never overlap.
  } else {
    return false;
  }
  return true;
}

} // namespace flashsim
