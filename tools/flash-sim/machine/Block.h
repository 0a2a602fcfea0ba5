// A thread block: its warps, what they share, and the order in which they run.
#pragma once

#include "machine/GlobalMemory.h"
#include "machine/TensorMap.h"
#include "machine/Warp.h"

#include <array>
#include <map>

namespace flashsim {

struct Dim3 : std::array<uint32_t, 3> {
  uint64_t count() const { return uint64_t((*this)[0]) * (*this)[1] * (*this)[2]; }
  /// The coordinates of the `index`th element of a box of this size.
  Dim3 position(uint64_t index) const {
    const auto [x, y, z] = static_cast<const array &>(*this);
    return {{uint32_t(index % x), uint32_t(index / x % y), uint32_t(index / x / y)}};
  }
  std::string text() const { return cat({"(", (*this)[0], ",", (*this)[1], ",", (*this)[2], ")"}); }
};

struct Launch {
  std::shared_ptr<Program> program;
  Dim3 grid, block;
  uint32_t dynamicSharedBytes;
  std::vector<std::byte> parameters;
};

/// Runs the blocks one after another, in index order.
void runGrid(const Launch &launch);

/// The registers per thread that ptxas gives a kernel which uses setmaxnreg; zero if it cannot
/// tell.
uint32_t registersAtLaunch(const Function &kernel);

/// One of the sixteen barriers of `bar`.
struct NamedBarrier {
  uint32_t expected = 0; ///< In threads; zero for all that have not exited.
  uint32_t arrived = 0;
  uint32_t waitingWarps = 0;
  uint32_t voters = 0, votes = 0;
  Clock clock = {};
};

struct Mbarrier {
  bool valid = false;
  uint32_t expected = 0, pending = 0; ///< Arrivals.
  int64_t transactionBytes = 0;
  uint32_t phase = 0;
  bool observed = true; ///< Some wait has seen the last phase complete.
  bool polled = false;  ///< Some wait has found this phase incomplete.
  unsigned agent = 0;   ///< Of the TMA loads that signal it, if there are any.
  uint32_t agentTime = 0;
  Clock gathered = {}, released = {};
  uint32_t phaseSeen[kFirstWarpgroup] = {}; ///< By each warp's last successful wait.
};

/// One cp.async.bulk.tensor in flight.
struct TensorCopy {
  TensorMap map;
  int32_t origin[TensorMap::kMaxRank];
  uint32_t shared, pc;
  unsigned thread;
  uint32_t signal; ///< A load's mbarrier, or a store's group.
};

/// The TMA stores of one thread.
struct TensorStores {
  unsigned agent = 0;
  uint32_t committed = 0;
  std::vector<TensorCopy> pending;
};

class Block {
public:
  explicit Block(const Launch &launch);
  void run(uint64_t index);

  /// Call on each change that could end another warp's polling.
  void noteProgress() { ++progress; }
  void warpFinished();
  unsigned liveWarps() const { return warps.size() - finishedWarps; }

  std::string describeThread(unsigned thread) const;
  /// A note for a fault that follows a suspicious mbarrier wait; otherwise empty.
  std::string describeEarlyWait(const Warp &warp) const;

  const Launch &launch;
  Program &program;
  const bool counting; ///< Whether bank conflicts and sectors are wanted.
  Dim3 position = {};
  SharedMemory shared;
  std::vector<Warp> warps;
  AllocationCache allocations;

  std::array<NamedBarrier, 16> barriers;
  std::map<uint32_t, Mbarrier> mbarriers; ///< By address.
  std::vector<TensorCopy> tensorLoads;
  std::map<unsigned, TensorStores> tensorStores; ///< By thread.
  unsigned loadAgents = 0;
  uint32_t spareRegisters = 0; ///< Per lane, given up by setmaxnreg.

private:
  bool runRound();
  void checkNothingInFlight();
  [[noreturn]] void reportDeadlock();

  std::vector<unsigned> order;
  uint64_t random, progress = 0;
  unsigned finishedWarps = 0;
};

// Defined with the instructions that they serve.

/// Lets the barrier's warps go, if all that it expects have arrived.
void releaseIfComplete(Block &block, NamedBarrier &barrier);
/// Lands the oldest TMA load that some warp is waiting for. Returns false if there is none.
bool landAwaitedTensorLoad(Block &block);
/// Faults unless a live mbarrier is at `address`.
Mbarrier &findMbarrier(Warp &warp, int lane, uint32_t address);
void advanceIfComplete(Mbarrier &barrier);

} // namespace flashsim
