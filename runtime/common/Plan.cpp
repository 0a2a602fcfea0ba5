#include "common/Plan.h"

#include "common/TileMap.h"

#include <algorithm>

namespace flashrt {
namespace {

// Costs count scores. Reading a key costs about as much as scoring it against `fetchRows` rows, and
// reading and writing a row as much as scoring it against `setUpKeys` keys.
constexpr int64_t fetchRows = 8;
constexpr int64_t setUpKeys = 16;

/// Waking a thread takes microseconds, so it should get at least this many multiply-adds.
constexpr double leastWorkerShare = 1 << 19;

/// With so many items each, workers that take the next when they are free finish close together.
constexpr int64_t itemsPerWorker = 8;
constexpr int64_t leastItemsPerWorker = 2;

/// A part of a split item has at least this many steps of keys over all its heads, to pay for its
/// merge.
constexpr int64_t leastPartSteps = 2;

/// Cuts a sequence's rows into tiles that cost about `budget` at most, dearest first.
void appendTiles(const Problem &problem, const WorkItem &whole, const TileLimits &limits,
                 double budget, std::vector<WorkItem> &tiles) {
  const Sequence sequence = sequenceOf(problem, whole.sequence);
  const int64_t rows = whole.rows.size();
  const int64_t maxRows = std::max(limits.maxRows / limits.rowStep, int64_t{1}) * limits.rowStep;
  const auto wanted = int64_t(costOf(whole) / budget);
  const int64_t pieces = std::max({ceilDiv(rows, maxRows), std::min(wanted, rows / limits.goodRows),
                                   wanted * leastItemsPerWorker / itemsPerWorker});
  const int64_t length = pieceLength(rows, pieces, limits.rowStep);
  tiles.clear();
  for (int64_t row = 0; row < rows; row += length)
    tiles.push_back(
        makeTile(problem, whole.sequence, sequence, {row, std::min(row + length, rows)}));
  std::ranges::sort(tiles, std::greater(), costOf);
}

int64_t mostParts(const WorkItem &tile, const TileLimits &limits) {
  const int64_t shortest = leastPartSteps * limits.keyStep;
  return shortest > 0 ? std::max(tile.keys.size() / shortest, int64_t{1}) : 1;
}

/// How many KV heads a sequence's tiles cover: as many as still allow parts within the budget.
int64_t bundleSize(const WorkItem &whole, const TileLimits &limits, double budget) {
  if (whole.rows.size() > limits.fewRows)
    return 1;
  const auto affordable = int64_t(budget * double(mostParts(whole, limits)) / costOf(whole));
  return clampIndex(affordable, 1, limits.maxBundleRows / whole.rows.size());
}

/// Says what each part should cost. A part begins by waiting for memory, so parts should be few,
/// but long ones leave workers idle at the end. So they come in rounds of one for each worker, and
/// a round takes three quarters of what is left: Hummel, Schonberg and Flynn's factoring.
class Rounds {
public:
  Rounds(double total, int64_t workers) : left(total), workers(workers) { begin(); }

  double share() const { return roundCost / double(workers); }

  void take(double cost) {
    left -= cost;
    if (left < roundEnd + share() / 2)
      begin();
  }

private:
  void begin() {
    roundCost = left * 0.75;
    roundEnd = left - roundCost;
  }

  double left, roundCost = 0, roundEnd = 0;
  int64_t workers;
};

/// Adds the tile, split along its keys if it is too dear and its rows could not be cut further.
void appendParts(WorkItem tile, const TileLimits &limits, double budget, Rounds &rounds,
                 Plan &plan) {
  if (plan.workers == 1 || tile.rows.size() > limits.rowStep || limits.keyStep == 0) {
    plan.items.push_back(tile);
    rounds.take(costOf(tile));
    return;
  }
  const size_t first = plan.items.size();
  const Range keys = tile.keys;
  const double cost = costOf(tile);
  const double stepCost = cost * double(limits.keyStep) / double(keys.size() + setUpKeys);
  const auto stepsIn = [&](double share) {
    return int64_t(std::clamp(share, 0.0, cost) / stepCost);
  };
  const int64_t least = std::max(ceilDiv(leastPartSteps, tile.kvHeads.size()), stepsIn(budget / 2));
  do {
    const int64_t steps = std::max(least, stepsIn(rounds.share()));
    const int64_t end = tile.keys.begin + steps * limits.keyStep;
    tile.keys.end = end + least * limits.keyStep > keys.end ? keys.end : end;
    plan.items.push_back(tile);
    rounds.take(stepCost * double(tile.keys.size()) / double(limits.keyStep));
    tile.keys.begin = tile.keys.end;
  } while (tile.keys.end < keys.end);

  const auto parts = int32_t(plan.items.size() - first);
  for (int32_t part = 0; part < parts && parts > 1; ++part) {
    WorkItem &item = plan.items[first + part];
    item.part = part;
    item.parts = parts;
    item.firstPartial = plan.partialRows;
    plan.partialRows += tile.kvHeads.size() * tile.rows.size();
  }
}

} // namespace

double costOf(const WorkItem &item) {
  return double(item.kvHeads.size() * (item.rows.size() + fetchRows)) *
         double(item.keys.size() + setUpKeys);
}

int64_t pieceLength(int64_t total, int64_t pieces, int64_t step) {
  return ceilDiv(ceilDiv(total, pieces), step) * step;
}

WorkItem makeTile(const Problem &problem, int64_t b, const Sequence &sequence, Range rows) {
  const int64_t group = problem.groupSize();
  const Range queries{rows.begin / group, ceilDiv(rows.end, group)};
  Range keys = keysSeenByAny(sequence, queries);
  if (problem.tiles && !queries.empty())
    keys = intersect(keys, problem.tiles->span(b, queries));
  return {b, {0, 1}, rows, keys.empty() ? Range{} : keys};
}

int64_t usefulWorkers(const Problem &problem, double cost, int64_t workers) {
  const double products = cost * double(problem.key_width + problem.value_width);
  return int64_t(std::clamp(products / leastWorkerShare, 1.0, double(workers)));
}

Plan makePlan(const Problem &problem, const TileLimits &limits, int64_t workers) {
  std::vector<WorkItem> sequences;
  double total = 0;
  for (int64_t b = 0; b < problem.batch; ++b) {
    const Sequence sequence = sequenceOf(problem, b);
    if (sequence.queries.count == 0)
      continue;
    sequences.push_back(
        makeTile(problem, b, sequence, {0, sequence.queries.count * problem.groupSize()}));
    total += costOf(sequences.back()) * double(problem.kv_heads);
  }
  std::ranges::sort(sequences, [](const WorkItem &a, const WorkItem &b) {
    return std::pair(costOf(b), a.sequence) < std::pair(costOf(a), b.sequence);
  });

  Plan plan;
  plan.workers = usefulWorkers(problem, total, workers);
  const double budget = plan.workers > 1 ? total / double(plan.workers * itemsPerWorker) : total;

  std::vector<WorkItem> tiles;
  Rounds rounds(total, plan.workers);
  for (const WorkItem &whole : sequences) {
    appendTiles(problem, whole, limits, budget, tiles);
    const int64_t bundle = bundleSize(whole, limits, budget);
    for (int64_t g = 0; g < problem.kv_heads; g += bundle) {
      for (WorkItem tile : tiles) {
        tile.kvHeads = {g, std::min(g + bundle, problem.kv_heads)};
        appendParts(tile, limits, budget, rounds, plan);
      }
    }
  }
  plan.workers = clampIndex(int64_t(plan.items.size()), 1, plan.workers);
  return plan;
}

} // namespace flashrt
