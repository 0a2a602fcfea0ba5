// The work of the backward pass. How rows are cut and in what order their sums are added depends on
// the problem alone; the number of threads decides only who does what.
#ifndef FLASHRT_CPU_REPLAY_PLAN_H
#define FLASHRT_CPU_REPLAY_PLAN_H

#include "common/Plan.h"

#include <cstddef>

namespace flashrt::cpu {

/// A group is the items of one sequence and KV head, and has at least one, if only of no rows. A
/// chain is the groups that add to the same elements of grad_bias, or else one group.
struct ReplayItem : WorkItem {
  size_t group;
  bool opensChain, opensGroup, closesGroup;
};

struct ReplayPlan {
  std::vector<ReplayItem> items;
  /// Runs of items for one thread: a whole chain, or one item where chains are too few.
  std::vector<Range> tasks;
  size_t groups = 0;
  int64_t workers = 1;
};

/// An item has at most `maxRows` rows, and a multiple of `rowStep` but for a sequence's last.
ReplayPlan makeReplayPlan(const Problem &problem, int64_t maxRows, int64_t rowStep,
                          int64_t workers);

} // namespace flashrt::cpu

#endif // FLASHRT_CPU_REPLAY_PLAN_H
