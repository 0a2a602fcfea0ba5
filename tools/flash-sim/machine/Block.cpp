#include "machine/Block.h"

#include "Settings.h"

#include <cfenv>

namespace flashsim {
namespace {

/// Rounds in which every warp only polls, and nothing changes, before that is called a deadlock.
constexpr unsigned kIdleRoundLimit = 256;

/// SplitMix64, so that a seed means the same order with every standard library.
uint64_t nextRandom(uint64_t &state) {
  uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

} // namespace

void runGrid(const Launch &launch) {
  std::fenv_t hostEnvironment; // The program may have chosen to flush subnormal numbers.
  std::fegetenv(&hostEnvironment);
  std::fesetenv(FE_DFL_ENV);
  Block block(launch);
  for (uint64_t index = 0; index < launch.grid.count(); ++index)
    block.run(index);
  ++launch.program->profile.launches;
  launch.program->profile.blocks += launch.grid.count();
  std::fesetenv(&hostEnvironment);
}

uint32_t registersAtLaunch(const Function &kernel) {
  if (kernel.maxRegisters || !kernel.maxThreads)
    return kernel.maxRegisters;
  if (settings().registers)
    return settings().registers;
  return std::min(kRegistersPerMultiprocessor / (kernel.maxThreads * kernel.minBlocks), 256u) / 8 *
         8;
}

Block::Block(const Launch &launch)
    : launch(launch), program(*launch.program), counting(settings().wantsStatistics()),
      shared(settings().architecture->reservedShared(), settings().architecture->reservedShared() +
                                                            program.staticSharedBytes +
                                                            launch.dynamicSharedBytes),
      random(settings().seed << 32 | program.profile.launches) {
  const unsigned count = (launch.block.count() + kLanes - 1) / kLanes;
  warps.reserve(count);
  for (unsigned index = 0; index < count; ++index) {
    warps.emplace_back(*this, index);
    order.push_back(index);
  }
}

void Block::run(uint64_t index) {
  position = launch.grid.position(index);
  shared.reset();
  barriers = {};
  mbarriers.clear();
  tensorStores.clear();
  loadAgents = spareRegisters = finishedWarps = 0;
  for (Warp &warp : warps)
    warp.reset();

  for (unsigned idleRounds = 0; liveWarps() > 0;) {
    // TMA loads land only when nothing else can happen: as late as possible.
    if (runRound() || landAwaitedTensorLoad(*this))
      idleRounds = 0;
    else if (++idleRounds == kIdleRoundLimit)
      reportDeadlock();
    else
      for (Warp &warp : warps)
        if (warp.state == Warp::State::Polling)
          warp.switchPath();
  }
  checkNothingInFlight();
}

/// Gives each warp a turn. Returns whether any got somewhere.
bool Block::runRound() {
  if (settings().seed != 0)
    for (size_t i = order.size(); i > 1; --i)
      std::swap(order[i - 1], order[nextRandom(random) % i]);
  const uint64_t before = progress;
  for (const unsigned index : order) {
    Warp &warp = warps[index];
    if (warp.state != Warp::State::Ready && warp.state != Warp::State::Polling)
      continue;
    warp.run();
    if (warp.state == Warp::State::Ready)
      noteProgress();
  }
  return progress != before;
}

void Block::warpFinished() {
  ++finishedWarps;
  noteProgress();
  for (NamedBarrier &barrier : barriers)
    releaseIfComplete(*this, barrier);
}

/// The next block on a real multiprocessor would be given the memory that such a copy still uses.
void Block::checkNothingInFlight() {
  const auto check = [&](const std::vector<TensorCopy> &copies) {
    if (copies.empty())
      return;
    Warp &warp = warps[copies[0].thread / kLanes];
    warp.at = copies[0].pc;
    warp.fault(copies[0].thread % kLanes,
               {"the block ended with an asynchronous copy not yet waited for"});
  };
  check(tensorLoads);
  for (const auto &[thread, stores] : tensorStores)
    check(stores.pending);
}

void Block::reportDeadlock() {
  std::string details;
  const Warp *first = nullptr;
  for (const Warp &warp : warps) {
    if (warp.state == Warp::State::Finished)
      continue;
    first = first ? first : &warp;
    details += cat({"\n  warp ", warp.index, " waits at ", describeSite(program, warp.at)});
  }
  for (const NamedBarrier &barrier : barriers)
    if (barrier.arrived)
      details += cat({"\n  barrier ", &barrier - barriers.data(), " has ", barrier.arrived, " of ",
                      barrier.expected ? barrier.expected : liveWarps() * kLanes, " threads"});
  for (const auto &[address, barrier] : mbarriers)
    if (barrier.valid && barrier.polled)
      details += cat({"\n  the mbarrier at ", Hex{address}, " is in phase ", barrier.phase,
                      ", which lacks ", barrier.pending, " arrivals and ", barrier.transactionBytes,
                      " bytes; is that the wrong barrier phase to wait for?"});
  first->fault(firstLane(first->active ? first->active : first->alive),
               {"deadlock: no warp can go on", details});
}

std::string Block::describeThread(unsigned thread) const {
  return cat({"thread ", launch.block.position(thread).text()});
}

std::string Block::describeEarlyWait(const Warp &warp) const {
  if (!warp.earlyWait.happened)
    return {};
  return cat({"\n  wrong barrier phase? the mbarrier at ", Hex{warp.earlyWait.address},
              " was still in phase ", warp.earlyWait.phase, " when this warp passed ",
              describeSite(program, warp.earlyWait.pc)});
}

} // namespace flashsim
