// Vector clocks: which accesses to shared memory are known to have happened before now.
//
// An agent is anything that accesses memory in its own time. A warp's time advances whenever it
// synchronises. An asynchronous unit's time counts the groups or phases that it has completed, and
// a warp learns of it only by waiting. A race is then a property of the synchronisation that the
// kernel has, not of the order in which its warps happened to run.
#pragma once

#include <algorithm>
#include <cstdint>

namespace flashsim {

// Agents below kFirstWarpgroup are warps. Only those below kFirstTensorLoad ever read.
inline constexpr unsigned kFirstWarpgroup = 32;   ///< A warpgroup's wgmma operations.
inline constexpr unsigned kFirstTensorStore = 40; ///< A thread's TMA stores.
inline constexpr unsigned kFirstTensorLoad = 64;  ///< The TMA loads that signal one mbarrier.
inline constexpr unsigned kAgents = 128;

struct Clock {
  uint32_t known[kAgents];
  /// For each warp, the part of `known` that a proxy fence has shown to asynchronous units.
  uint32_t fenced[kFirstWarpgroup];

  void join(const Clock &other) {
    for (unsigned i = 0; i < kAgents; ++i)
      known[i] = std::max(known[i], other.known[i]);
    for (unsigned i = 0; i < kFirstWarpgroup; ++i)
      fenced[i] = std::max(fenced[i], other.fenced[i]);
  }
};

inline constexpr unsigned kMaxInstructions = 1 << 18;

struct Access {
  static constexpr uint32_t kInFlight = ~0u; ///< The time of a copy that has not landed.
  static constexpr unsigned kWholeWarp = 32, kSeveralLanes = 33;

  uint32_t time;
  uint8_t agent;
  uint32_t lane : 6;
  uint32_t pc : 18;
};
static_assert(sizeof(Access) == 8);

} // namespace flashsim
