// Splits a batch, however ragged, into pieces of work of similar cost.
#ifndef FLASHRT_COMMON_PLAN_H
#define FLASHRT_COMMON_PLAN_H

#include "common/Problem.h"

#include <vector>

namespace flashrt {

/// Some rows of one sequence, for each of some KV heads, over some of their keys. The query heads
/// of a group are interleaved, so that they share one pass over the keys: row r is query r /
/// groupSize of the group's head r % groupSize.
struct WorkItem {
  int64_t sequence;
  Range kvHeads; // Only one, unless the rows are few.
  Range rows;
  Range keys;
  /// Items with the same rows follow each other, as parts whose results are to be merged.
  int32_t part = 0;
  int32_t parts = 1;
  /// Of a split item: the first of its rows' slots for partial results. The next part's follow.
  int64_t firstPartial = 0;
};

/// The sizes that a kernel handles well.
struct TileLimits {
  int64_t maxRows;
  int64_t goodRows; // Tiles of fewer are slow, and made only to keep every worker busy.
  int64_t rowStep;  // Tiles are multiples of this, but for a sequence's last.
  int64_t keyStep;  // Likewise for parts; zero if keys are not to be split.
  // A tile of at most `fewRows` may be bundled over KV heads, to at most `maxBundleRows` in all.
  int64_t fewRows = 0;
  int64_t maxBundleRows = 0;
};

struct Plan {
  /// Workers should take these in order. Those that read the same keys are adjacent, and the cheap
  /// ones come last.
  std::vector<WorkItem> items;
  int64_t workers = 1; // Fewer than were offered, if there is little to do.
  int64_t partialRows = 0;
};

/// Some rows of sequence `b` for the first KV head, over the keys that they may see.
WorkItem makeTile(const Problem &problem, int64_t b, const Sequence &sequence, Range rows);

/// About the number of scores, with an allowance for fetching rows and keys.
double costOf(const WorkItem &item);

/// How many of `workers` are worth waking for items of this total cost.
int64_t usefulWorkers(const Problem &problem, double cost, int64_t workers);

/// The length of the pieces when `total` is cut into at most `pieces`, rounded up to whole steps.
int64_t pieceLength(int64_t total, int64_t pieces, int64_t step);

/// Reads the problem's tables, which must lie in host memory.
Plan makePlan(const Problem &problem, const TileLimits &limits, int64_t workers);

} // namespace flashrt

#endif // FLASHRT_COMMON_PLAN_H
