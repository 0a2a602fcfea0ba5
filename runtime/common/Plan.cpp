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

/// A part of a split item has at least this many steps of keys, to pay for its merge.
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

/// Adds the tile, split along its keys if it is over budget and its rows could not be cut further.
void appendParts(WorkItem tile, const TileLimits &limits, double budget, Plan &plan) {
  const Range keys = tile.keys;
  const int64_t wanted = std::min(int64_t(costOf(tile) / budget), mostParts(tile, limits));
  if (wanted < 2 || tile.rows.size() > limits.rowStep) {
    plan.items.push_back(tile);
    return;
  }
  // The parts differ by a step at most, and the last takes what is short of a step.
  const int64_t steps = keys.size() / limits.keyStep;
  const auto edge = [&](int64_t part) {
    const int64_t before = steps / wanted * part + std::min(part, steps % wanted);
    return part == wanted ? keys.end : keys.begin + before * limits.keyStep;
  };
  for (tile.parts = int32_t(wanted); tile.part < tile.parts; ++tile.part) {
    tile.keys = {edge(tile.part), edge(tile.part + 1)};
    tile.firstPartial = plan.partialRows;
    plan.partialRows += tile.kvHeads.size() * tile.rows.size();
    plan.items.push_back(tile);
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
  for (const WorkItem &whole : sequences) {
    appendTiles(problem, whole, limits, budget, tiles);
    const int64_t bundle = bundleSize(whole, limits, budget);
    for (int64_t g = 0; g < problem.kv_heads; g += bundle) {
      for (WorkItem tile : tiles) {
        tile.kvHeads = {g, std::min(g + bundle, problem.kv_heads)};
        appendParts(tile, limits, budget, plan);
      }
    }
  }
  plan.workers = clampIndex(int64_t(plan.items.size()), 1, plan.workers);
  return plan;
}

} // namespace flashrt
