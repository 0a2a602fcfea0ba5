#include "common/Plan.h"

#include "common/TileMap.h"

#include <algorithm>
#include <cmath>
#include <queue>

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

/// How many KV heads a sequence's tiles cover: as many as still allow parts of `leastPartSteps` for
/// each head within the budget.
int64_t bundleSize(const WorkItem &whole, const TileLimits &limits, double budget) {
  if (whole.rows.size() > limits.fewRows)
    return 1;
  const int64_t parts = std::max(whole.keys.size() / (leastPartSteps * limits.keyStep), int64_t{1});
  const auto affordable = int64_t(budget * double(parts) / costOf(whole));
  return clampIndex(affordable, 1, limits.maxBundleRows / whole.rows.size());
}

/// Foresees how the workers take items, and so what the next to be free has left to do.
class Forecast {
public:
  Forecast(double total, int64_t workers)
      : left(std::less<double>(), std::vector(workers, total / double(workers))) {}

  double mostLeft() const { return left.top(); }

  void take(double cost) {
    const double most = left.top();
    left.pop();
    left.push(most - cost);
  }

private:
  std::priority_queue<double> left; // Of each worker's share.
};

/// Adds the tile, split along its keys if it is too dear and its rows could not be cut further.
/// A part begins by waiting for memory, so parts should be few, but workers differ in speed. So a
/// part takes three quarters of what its worker has left, and short ones at the end even them out.
void appendParts(WorkItem tile, const TileLimits &limits, double budget, Forecast &forecast,
                 Plan &plan) {
  if (tile.rows.size() > limits.rowStep) {
    plan.items.push_back(tile);
    forecast.take(costOf(tile));
    return;
  }
  const size_t first = plan.items.size();
  const Range keys = tile.keys;
  const double cost = costOf(tile);
  const double stepCost = cost * double(limits.keyStep) / double(keys.size() + setUpKeys);
  const auto stepsIn = [&](double share) -> int64_t {
    return std::llround(std::clamp(share, 0.0, cost) / stepCost);
  };
  const int64_t least = std::max(ceilDiv(leastPartSteps, tile.kvHeads.size()), stepsIn(budget / 4));
  do {
    const int64_t all = stepsIn(forecast.mostLeft()), most = stepsIn(forecast.mostLeft() * 0.75);
    const int64_t steps = std::max(least, all - most < least ? all : most);
    const int64_t end = tile.keys.begin + steps * limits.keyStep;
    tile.keys.end = end + least * limits.keyStep > keys.end ? keys.end : end;
    plan.items.push_back(tile);
    forecast.take(stepCost * double(tile.keys.size()) / double(limits.keyStep));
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

  std::vector<WorkItem> tiles, unsplit;
  double tiledTotal = 0; // Less than `total` under a causal mask.
  for (const WorkItem &whole : sequences) {
    appendTiles(problem, whole, limits, budget, tiles);
    const int64_t bundle = bundleSize(whole, limits, budget);
    for (int64_t g = 0; g < problem.kv_heads; g += bundle) {
      for (WorkItem tile : tiles) {
        tile.kvHeads = {g, std::min(g + bundle, problem.kv_heads)};
        unsplit.push_back(tile);
        tiledTotal += costOf(tile);
      }
    }
  }
  if (plan.workers == 1 || limits.keyStep == 0) {
    plan.items = std::move(unsplit);
  } else {
    Forecast forecast(tiledTotal, plan.workers);
    for (const WorkItem &tile : unsplit)
      appendParts(tile, limits, budget, forecast, plan);
  }
  plan.workers = clampIndex(int64_t(plan.items.size()), 1, plan.workers);
  return plan;
}

} // namespace flashrt
