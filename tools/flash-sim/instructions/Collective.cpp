// Instructions that exchange values among a warp's lanes. The member mask is the last source.

#include "instructions/Lanewise.h"
#include "machine/Simd.h"

namespace flashsim {
namespace {

enum ShuffleMode { ShuffleUp, ShuffleDown, Butterfly, Indexed };

template <ShuffleMode Mode>
void shuffle(Warp &warp, const Instruction &in, LaneMask mask) {
  const uint32_t *values = warp.lanes(in.operands[2]), *selectors = warp.lanes(in.operands[3]),
                 *limits = warp.lanes(in.operands[4]);
  Plane sources, inRange, result;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int b = selectors[lane] & 31, segment = limits[lane] >> 8 & 31;
    const int first = lane & segment, bound = first | (limits[lane] & 31 & ~segment);
    const int from = Mode == ShuffleUp     ? lane - b
                     : Mode == ShuffleDown ? lane + b
                     : Mode == Butterfly   ? lane ^ b
                                           : first | (b & ~segment);
    const bool valid = Mode == ShuffleUp ? from >= bound : from <= bound;
    sources.lanes[lane] = valid ? from : lane;
    inRange.lanes[lane] = truth(valid);
  }
  // The value of a lane that does not take part is undefined, which here is NaN.
  for (int lane = 0; lane < kLanes; ++lane)
    result.lanes[lane] = values[sources.lanes[lane]] | ((mask >> sources.lanes[lane] & 1) - 1);
  warp.write(in.operands[0], result.lanes, mask);
  warp.write(in.operands[1], inRange.lanes, mask);
}

/// Gives each lane `combine(members, lane)`, where `members` are the lanes that it acts with.
template <class Combine>
void combineMembers(Warp &warp, const Instruction &in, LaneMask mask, Combine combine) {
  const uint32_t *members = warp.lanes(in.operands[2]);
  Plane result = {};
  forLanes(mask, [&](int lane) { result.lanes[lane] = combine(members[lane] & mask, lane); });
  warp.write(in.operands[0], result.lanes, mask);
}

void vote(Warp &warp, const Instruction &in, LaneMask mask) {
  const LaneMask ballot = simd::signBits(warp.lanes(in.operands[1]));
  combineMembers(warp, in, mask, [&](LaneMask members, int) {
    const bool all = (ballot & members) == members, any = ballot & members;
    const uint32_t outcomes[] = {truth(all), truth(any), truth(all || !any), ballot & members};
    return outcomes[in.mode];
  });
}

/// `offset` is the sign bit for signed values, which makes them compare as unsigned ones.
void reduce(Warp &warp, const Instruction &in, LaneMask mask) {
  const uint32_t *values = warp.lanes(in.operands[1]), sign = in.offset;
  combineMembers(warp, in, mask, [&](LaneMask members, int own) {
    uint32_t total = values[own];
    forLanes(members & ~(1u << own), [&](int lane) {
      const uint32_t value = values[lane];
      const bool less = (value ^ sign) < (total ^ sign);
      const uint32_t outcomes[] = {total + value, less ? value : total, less ? total : value,
                                   total & value, total | value,        total ^ value};
      total = outcomes[in.mode];
    });
    return total;
  });
}

void matchAny(Warp &warp, const Instruction &in, LaneMask mask) {
  const uint32_t *values = warp.lanes(in.operands[1]);
  combineMembers(warp, in, mask, [&](LaneMask members, int own) {
    LaneMask same = 0;
    forLanes(members, [&](int lane) { same |= LaneMask(values[lane] == values[own]) << lane; });
    return same;
  });
}

void elect(Warp &warp, const Instruction &in, LaneMask mask) {
  warp.fill(in.operands[0], firstLane(mask), mask);
  warp.fill(in.operands[1], truth(false), mask);
  warp.lanes(in.operands[1])[firstLane(mask)] = truth(true);
}

void activeMask(Warp &warp, const Instruction &in, LaneMask mask) {
  warp.fill(in.operands[0], mask, mask);
}

} // namespace

bool decodeCollective(Decoder &d) {
  const std::string_view op = d.opcode();
  const auto emitCombining = [&](Handler handler, int mode) -> Step & {
    Step &step =
        d.emit(handler, {d.result(0)}, {d.source(1), d.source(2)}, Instruction::MemberMask);
    step.mode = mode;
    return step;
  };
  if (op == "shfl") {
    constexpr Handler kShuffles[] = {shuffle<ShuffleUp>, shuffle<ShuffleDown>, shuffle<Butterfly>,
                                     shuffle<Indexed>};
    const auto [value, inRange] = d.resultPair(0, d.takeType());
    d.emit(kShuffles[d.expectOneOf({"up", "down", "bfly", "idx"})], {value, inRange},
           {d.source(1), d.source(2), d.source(3), d.source(4)}, Instruction::MemberMask);
  } else if (op == "vote") {
    d.takeType();
    emitCombining(vote, d.expectOneOf({"all", "any", "uni", "ballot"}));
  } else if (op == "redux") {
    const bool isSigned = d.expectOneOf({"s32", "u32", "b32"}) == 0;
    emitCombining(reduce, d.expectOneOf({"add", "min", "max", "and", "or", "xor"})).offset =
        isSigned ? 0x80000000 : 0;
  } else if (op == "match") {
    d.expect("any");
    d.expect("b32");
    emitCombining(matchAny, 0);
  } else if (op == "elect") {
    const auto [leader, elected] = d.resultPair(0, kB32);
    d.emit(elect, {leader, elected}, {d.source(1)}, Instruction::MemberMask);
  } else if (op == "activemask") {
    d.emit(activeMask, {d.result(0, d.takeType())}, {});
    return true;
  } else {
    return false;
  }
  d.expect("sync");
  return true;
}

} // namespace flashsim
