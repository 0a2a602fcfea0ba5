// Lanes that diverge are parked with their program counter. The lowest counter runs first, which
// brings them together again where their paths join; an instruction that needs absent lanes waits.

#include "machine/Warp.h"

#include "Settings.h"
#include "machine/Block.h"
#include "machine/Simd.h"

namespace flashsim {
namespace {

/// Backward branches that a warp takes before others get a turn.
constexpr uint32_t kLoopsPerSlice = 4096;

constexpr std::string_view kCalibratedForms[] = {
#include "CalibratedForms.inc"
};

} // namespace

Warp::Warp(Block &block, unsigned index)
    : block(block), program(block.program), index(index), file(program.planes),
      localMemory(kLanes * program.localBytes) {
  for (Slot slot = 0; slot < program.planes; ++slot)
    fill(slot, ~0u, kAllLanes);
  for (const auto &[slot, value] : program.constants) {
    fill(slot, value, kAllLanes);
    fill(slot + 1, value >> 32, kAllLanes);
  }
}

uint32_t Warp::specialValue(const Program::SpecialRegister &special, int lane) const {
  const LaneMask own = 1u << lane;
  switch (special.which) {
  case Special::ThreadIndex:
    return block.launch.block.position(index * kLanes + lane)[special.axis];
  case Special::BlockSize:
    return block.launch.block[special.axis];
  case Special::BlockIndex:
    return block.position[special.axis];
  case Special::GridSize:
    return block.launch.grid[special.axis];
  case Special::Lane:
    return lane;
  case Special::WarpIndex:
    return index;
  case Special::LanesBelow:
    return own - 1;
  case Special::LanesUpTo:
    return own | (own - 1);
  case Special::LanesAbove:
    return ~(own | (own - 1));
  case Special::LanesFrom:
    return ~(own - 1);
  case Special::OwnLane:
    return own;
  case Special::DynamicSharedSize:
    return block.launch.dynamicSharedBytes;
  }
  return 0;
}

void Warp::reset() {
  const uint64_t threads = block.launch.block.count() - index * kLanes;
  alive = active = threads >= kLanes ? kAllLanes : (1u << threads) - 1;
  state = State::Ready;
  pc = at = 0;
  clock = {};
  copies.clear();
  std::ranges::fill(copyGroups, 0);
  wgmma = {.registers = std::vector<WgmmaState::Register>(program.watchedPlanes)};
  registerLimit = registersAtLaunch(*program.function);
  earlyWait = {};
  lastStateHash = 0;
  std::ranges::fill(localMemory, kNanByte);
  for (const Program::SpecialRegister &special : program.specials)
    for (int lane = 0; lane < kLanes; ++lane)
      lanes(special.slot)[lane] = specialValue(special, lane);
}

void Warp::run() {
  constexpr uint16_t kNeedsAdmission =
      Instruction::Guarded | Instruction::Aligned | Instruction::MemberMask | Instruction::Watched;
  const Instruction *code = program.code.data();
  uint64_t *executed = program.profile.executed.data();
  state = State::Ready;
  loopsLeft = kLoopsPerSlice;
  watchForJoin();
  if (!active)
    choosePath();
  while (true) {
    if (pc >= attentionPc) [[unlikely]] {
      if (state != State::Ready || loopsLeft == 0)
        return;
      choosePath();
    }
    const Instruction &in = code[at = pc++];
    LaneMask mask = active;
    if (in.flags & kNeedsAdmission && !admit(in, mask))
      continue;
    ++executed[at];
    in.run(*this, in, mask);
  }
}

/// Narrows `mask` by the guard, and says whether the instruction runs now.
[[gnu::always_inline]] inline bool Warp::admit(const Instruction &in, LaneMask &mask) {
  if (in.flags & Instruction::Guarded) {
    const LaneMask truth = simd::signBits(lanes(in.guard));
    mask &= in.flags & Instruction::GuardNegated ? ~truth : truth;
    if (!mask)
      return false;
  }
  if (in.flags & (Instruction::Aligned | Instruction::MemberMask) && mask != alive) {
    LaneMask needed = alive;
    if (in.flags & Instruction::MemberMask) {
      const uint32_t *members = lanes(in.operands[in.results + in.sources - 1]);
      LaneMask named = 0;
      forLanes(mask, [&](int lane) { named |= members[lane]; });
      needed &= named;
    }
    if (needed & active & ~mask)
      fault(firstLane(needed & active & ~mask),
            {"deadlock: this thread skips an instruction that others of its warp wait at"});
    if (needed & ~active) {
      park({at, std::exchange(active, 0), true});
      return false;
    }
  }
  if (in.flags & Instruction::Watched)
    checkWgmmaRegisters(*this, in, mask);
  return true;
}

void Warp::park(Path path) {
  attentionPc = 0;
  const auto same = std::ranges::find(parked, path.pc, &Path::pc);
  if (same == parked.end())
    parked.push_back(path);
  else
    *same = {path.pc, same->lanes | path.lanes, false};
}

void Warp::resume(size_t path) {
  pc = parked[path].pc;
  active = parked[path].lanes;
  parked.erase(parked.begin() + path);
  watchForJoin();
}

void Warp::watchForJoin() {
  attentionPc = ~0u;
  for (const Path &other : parked)
    if (other.pc >= pc)
      attentionPc = std::min(attentionPc, other.pc);
}

void Warp::choosePath() {
  if (active)
    park({pc, active, false});
  const auto next = std::ranges::min_element(
      parked, {}, [](const Path &path) { return std::pair(path.waiting, path.pc); });
  if (next->waiting) {
    at = next->pc;
    const Path &other = parked[next == parked.begin() ? parked.size() - 1 : 0];
    fault(firstLane(next->lanes), {"deadlock: the warp has diverged, and lanes ", Hex{other.lanes},
                                   " wait at ", describeSite(program, other.pc)});
  }
  resume(next - parked.begin());
}

void Warp::switchPath() {
  const auto next = std::ranges::find(parked, false, &Path::waiting);
  if (next == parked.end() || !active)
    return;
  const Path polling{pc, active, false};
  resume(next - parked.begin());
  park(polling);
}

void Warp::branch(uint32_t target, LaneMask taken) {
  if (taken == active) {
    pc = target;
  } else {
    active &= ~taken;
    park({target, taken, false});
  }
  if (target > at)
    return;
  if (!parked.empty())
    attentionPc = 0;
  if (--loopsLeft == 0)
    endTimeSlice();
}

/// A warp that ends two slices in the same state is spinning on memory.
void Warp::endTimeSlice() {
  uint64_t hash = pc;
  for (const Plane &plane : file) {
    uint32_t sum = 0;
    for (int lane = 0; lane < kLanes; ++lane)
      sum += plane.lanes[lane] * (2 * lane + 1);
    hash = hash * 0x9e3779b97f4a7c15 + sum;
  }
  suspend(std::exchange(lastStateHash, hash) == hash ? State::Polling : State::Ready);
}

void Warp::exit(LaneMask mask) {
  alive &= ~mask;
  active &= ~mask;
  attentionPc = 0;
  for (Path &path : parked)
    path.waiting = false;
  if (!alive) {
    suspend(State::Finished);
    block.warpFinished();
  }
}

void Warp::suspend(State until) {
  state = until;
  loopsLeft = attentionPc = 0;
}

void Warp::retry() {
  pc = at;
  --program.profile.executed[at];
  suspend(State::Polling);
}

void Warp::writeSome(Slot slot, const uint32_t *values, LaneMask mask) {
  uint32_t *to = lanes(slot);
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t keep = (mask >> lane & 1) - 1;
    to[lane] = (to[lane] & keep) | (values[lane] & ~keep);
  }
}

void Warp::fill(Slot slot, uint32_t value, LaneMask mask) {
  Plane values;
  std::ranges::fill(values.lanes, value);
  write(slot, values.lanes, mask);
}

void Warp::recordForm(unsigned variant, LaneMask mask, const std::string &form) {
  if (!settings().lenient && std::ranges::count(kCalibratedForms, form) == 0)
    fault(firstLane(mask), {"uncalibrated form: no calibration case covers '", form, "'"});
  site().variantsSeen |= uint64_t(1) << variant;
  program.profile.forms.insert(form);
}

void Warp::fault(int lane, Pieces message) const {
  stop({cat(message), "\n  in kernel ", program.function->name, ", block ", block.position.text(),
        ", ", block.describeThread(index * kLanes + lane), "\n  at ", describeSite(program, at)});
}

size_t lineOf(const Program &program, uint32_t pc) {
  const std::string_view body = program.function->body;
  const char *end = pc + 1 == program.code.size() ? &body.back() : program.sites[pc].text.data();
  return 1 + std::count(program.module->source.data(), end, '\n');
}

std::string textOf(const Program &program, uint32_t pc) {
  std::string text;
  for (const char c : program.sites[pc].text)
    if (c > ' ' || !text.ends_with(' '))
      text += std::max(c, ' ');
  const size_t open = text.find('{'), close = text.find('}');
  if (close != text.npos && open < close && close - open > 80)
    text.replace(text.find(',', open), close - text.find(',', open), ", ...");
  return text;
}

std::string describeSite(const Program &program, uint32_t pc) {
  return cat({"PTX line ", lineOf(program, pc), ": ", textOf(program, pc)});
}

} // namespace flashsim
